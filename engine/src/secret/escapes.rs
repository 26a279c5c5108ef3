//! Sees through the escaping that a server may put on a secret: percent, JSON and XML.

use std::borrow::Cow;
use std::ops::Range;

/// Text with some layers of escaping undone, and the way back to the original.
pub struct Layer<'a> {
    pub bytes: Cow<'a, [u8]>,
    /// The original offset of each byte and of the end. Empty for the original itself.
    sources: Vec<usize>,
}

impl<'a> Layer<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { bytes: text.as_bytes().into(), sources: Vec::new() }
    }

    pub fn source(&self, at: usize) -> usize {
        self.sources.get(at).copied().unwrap_or(at)
    }

    pub fn is_word(&self, range: Range<usize>) -> bool {
        let joined =
            |at: Option<usize>| at.and_then(|at| self.bytes.get(at)).is_some_and(u8::is_ascii_alphanumeric);
        !joined(range.start.checked_sub(1)) && !joined(Some(range.end))
    }

    /// Undoes one more layer, if there is one.
    pub fn unescape(&self) -> Option<Self> {
        memchr::memchr3(b'%', b'\\', b'&', &self.bytes)?;
        let (mut bytes, mut sources) = (Vec::new(), Vec::new());
        let mut at = 0;
        while let rest @ [first, ..] = &self.bytes[at..] {
            let source = self.source(at);
            if let (b'%', Some(byte)) = (first, number(rest.get(1..3), 16)) {
                bytes.push(byte as u8);
                at += 3;
            } else if let Some((c, length)) = json_escape(rest).or_else(|| entity(rest)) {
                bytes.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes());
                at += length;
            } else {
                bytes.push(*first);
                at += 1;
            }
            sources.resize(bytes.len(), source);
        }
        sources.push(self.source(at));
        (bytes.len() < self.bytes.len()).then(|| Self { bytes: bytes.into(), sources })
    }
}

fn number(digits: Option<&[u8]>, radix: u32) -> Option<u32> {
    digits?.iter().try_fold(0u32, |n, &d| n.checked_mul(radix)?.checked_add(char::from(d).to_digit(radix)?))
}

/// The character that a JSON escape at the start of `text` stands for, and the escape's length.
fn json_escape(text: &[u8]) -> Option<(char, usize)> {
    match text {
        [b'\\', b'n', ..] => Some(('\n', 2)),
        [b'\\', b'r', ..] => Some(('\r', 2)),
        [b'\\', b't', ..] => Some(('\t', 2)),
        [b'\\', c @ (b'"' | b'\'' | b'\\' | b'/'), ..] => Some((char::from(*c), 2)),
        [b'\\', b'u', ..] => {
            let units = [2, 8].map(|at| number(text.get(at..at + 4), 16).map(|unit| unit as u16));
            let c = char::decode_utf16(units.into_iter().map_while(|unit| unit)).next()?.ok()?;
            Some((c, 6 * c.len_utf16()))
        }
        _ => None,
    }
}

/// The character that an XML entity at the start of `text` stands for, and the entity's length.
fn entity(text: &[u8]) -> Option<(char, usize)> {
    let rest = text.strip_prefix(b"&")?;
    let name = &rest[..rest.iter().take(9).position(|&b| b == b';')?];
    let c = match name {
        b"amp" => '&',
        b"apos" => '\'',
        b"gt" => '>',
        b"lt" => '<',
        b"quot" => '"',
        [b'#', b'x' | b'X', digits @ ..] => char::from_u32(number(Some(digits), 16)?)?,
        [b'#', digits @ ..] => char::from_u32(number(Some(digits), 10)?)?,
        _ => return None,
    };
    Some((c, name.len() + 2))
}
