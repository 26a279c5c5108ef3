//! XML's characters, names and references.

use wide::u8x16;

use crate::json::span::{equal_to, skip_until};
use crate::simd::{Backend, Bits, Kernel, Simd, first};

/// The longest start of `bytes` that is UTF-8 and has only characters that XML allows.
pub(super) fn legal_start(bytes: &[u8]) -> &str {
    let bytes = &bytes[..Backend::detect().run(FirstIllegal(bytes))];
    simdutf8::compat::from_utf8(bytes)
        .or_else(|error| simdutf8::compat::from_utf8(&bytes[..error.valid_up_to()]))
        .unwrap_or_default()
}

/// Finds a control character other than whitespace, U+FFFE or U+FFFF, or else the end.
struct FirstIllegal<'a>(&'a [u8]);

impl Kernel for FirstIllegal<'_> {
    type Output = usize;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> usize {
        for (index, block) in self.0.chunks(64).enumerate() {
            let vector = simd.load_start(block);
            let spaces = simd.between(vector, b'\t', b'\n') | simd.eq(vector, b'\r');
            let suspects = simd.between(vector, 0, 0x1f) & !spaces | simd.eq(vector, 0xef);
            for place in Bits(suspects & first(block.len())) {
                let at = 64 * index + place;
                if matches!(self.0[at..], [..b' ', ..] | [0xef, 0xbf, 0xbe | 0xbf, ..]) {
                    return at;
                }
            }
        }
        self.0.len()
    }
}

/// The index of the first of `stops` from `at` on, or the length.
#[inline(always)]
pub(super) fn find<const N: usize>(text: &str, at: usize, stops: [u8; N]) -> usize {
    let test = |lanes| stops.iter().fold(0, |found, &stop| found | equal_to(lanes, stop));
    at + skip_until(&text.as_bytes()[at..], test)
}

/// Where the name that starts at `at` ends, or has a colon.
#[inline(always)]
pub(super) fn name_end(text: &str, at: usize) -> Option<usize> {
    let between = |lanes: u8x16, low: u8, high: u8| {
        let above = lanes - u8x16::splat(low);
        above.min(u8x16::splat(high - low)).simd_eq(above)
    };
    let bytes = text.as_bytes();
    let end = at
        + skip_until(&bytes[at..], |lanes| {
            let letters = between(lanes | u8x16::splat(0x20), b'a', b'z') | lanes.simd_eq(u8x16::splat(b'_'));
            (letters | between(lanes, b'0', b'9') | between(lanes, b'-', b'.')).to_bitmask() ^ 0xffff
        });
    if !bytes.get(end)?.is_ascii() {
        return unicode_name_end(text, at);
    }
    // Digits, `-` and `.` come before the letters and `_`.
    (end > at && bytes[at] >= b'A').then_some(end)
}

#[inline(never)]
fn unicode_name_end(text: &str, at: usize) -> Option<usize> {
    let starts = |character| {
        matches!(character, 'A'..='Z' | '_' | 'a'..='z' | '\u{c0}'..='\u{d6}' | '\u{d8}'..='\u{f6}'
            | '\u{f8}'..='\u{2ff}' | '\u{370}'..='\u{37d}' | '\u{37f}'..='\u{1fff}' | '\u{200c}'..='\u{200d}'
            | '\u{2070}'..='\u{218f}' | '\u{2c00}'..='\u{2fef}' | '\u{3001}'..='\u{d7ff}'
            | '\u{f900}'..='\u{fdcf}' | '\u{fdf0}'..='\u{fffd}' | '\u{10000}'..='\u{effff}')
    };
    let follows = |character| matches!(character, '-' | '.' | '0'..='9' | '\u{b7}' | '\u{300}'..='\u{36f}' | '\u{203f}'..='\u{2040}');
    let name = text.get(at..).filter(|name| name.starts_with(starts))?;
    Some(at + name.find(|character| !starts(character) && !follows(character))?)
}

/// The character that the reference at `at` stands for, and where it ends. An entity must be one of XML's five.
pub(super) fn reference(text: &str, at: usize) -> Option<(char, usize)> {
    let end = find(text, at, *b";<");
    let number = |digits: &str, radix| {
        let point = u32::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?;
        char::from_u32(point)
            .filter(|found| matches!(found, '\t' | '\n' | '\r' | ' '..='\u{fffd}' | '\u{10000}'..))
    };
    let character = match text.get(at + 1..=end)?.strip_suffix(';')? {
        "amp" => '&',
        "lt" => '<',
        "gt" => '>',
        "quot" => '"',
        "apos" => '\'',
        name => match name.strip_prefix("#x") {
            Some(digits) => number(digits, 16)?,
            None => number(name.strip_prefix('#')?, 10)?,
        },
    };
    Some((character, end + 1))
}

/// Where characters stand, which says how they are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Content {
    Text,
    Cdata,
    Attribute,
}

/// Gives `put` the pieces of what `text` stands for. It gives up at a CR that no LF follows, whose reading beside
/// a reference is the tree's to decide.
#[inline]
pub(super) fn decode(text: &str, content: Content, mut put: impl FnMut(&str)) -> Option<()> {
    let mut start = 0;
    loop {
        let at = match content {
            Content::Text => find(text, start, *b"\r&"),
            Content::Cdata => find(text, start, *b"\r"),
            Content::Attribute => find(text, start, *b"\r&\n\t"),
        };
        put(text.get(start..at)?);
        start = at + 1;
        match text.as_bytes()[at..] {
            [] => return Some(()),
            [b'\r', b'\n', ..] => {}
            [b'\r', ..] => return None,
            [b'&', ..] => {
                let (character, end) = reference(text, at)?;
                put(character.encode_utf8(&mut [0; 4]));
                start = end;
            }
            _ => put(" "),
        }
    }
}
