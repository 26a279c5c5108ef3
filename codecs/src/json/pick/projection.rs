//! New rows made of values picked from old ones.

use std::ops::Range;

use super::Picker;
use crate::Block;
use crate::json::{Key, span};
use crate::short::{self, SLACK};
use crate::simd::Backend;

const NULL: &[u8] = b"null";

/// Turns each row into a compact object of the values at some paths, with `null` where a path finds nothing.
///
/// ```
/// use flumen_codecs::Block;
/// use flumen_codecs::json::{Key, Projection};
///
/// let projection = Projection::new(&[("first".into(), vec![Key::Index(0)])]);
/// assert_eq!(projection.apply(&Block::of(b"[[1.10, 2], 3]")).bytes(), "{\"first\":[1.10,2]}\n");
/// ```
#[derive(Clone, Debug)]
pub struct Projection {
    picker: Picker,
    /// The text that comes before each value and after the last, and then padding for [`short::put`].
    text: Vec<u8>,
    prefixes: Vec<Range<usize>>,
    suffix: Range<usize>,
}

impl Projection {
    /// A projection onto `columns`: each a name, and the path to its value.
    pub fn new(columns: &[(String, Vec<Key>)]) -> Self {
        let (mut text, mut prefixes) = (Vec::new(), Vec::new());
        for (name, _) in columns {
            let start = text.len();
            text.push(if start == 0 { b'{' } else { b',' });
            span::write_string(&mut text, name);
            text.push(b':');
            prefixes.push(start..text.len());
        }
        let start = text.len();
        text.extend_from_slice(if columns.is_empty() { b"{}\n" } else { b"}\n" });
        let suffix = start..text.len();
        text.extend_from_slice(&[0; SLACK]);
        let paths: Vec<_> = columns.iter().map(|(_, keys)| keys.clone()).collect();
        Self { picker: Picker::new(&paths), text, prefixes, suffix }
    }

    /// Runs on `backend` in place of the best one.
    #[must_use]
    pub fn on(self, backend: Backend) -> Self {
        Self { picker: self.picker.on(backend), ..self }
    }

    /// One new row for each row of `block`.
    pub fn apply(&self, block: &Block) -> Block {
        let (source, text) = (&block.bytes()[..], &self.text[..]);
        let values = source.len().min(16 * self.prefixes.len() * block.rows());
        let mut out = vec![0; (text.len() - SLACK) * block.rows() + values + SLACK];
        let (mut len, mut compact) = (0, Vec::new());
        self.picker.each_row(block, |_, found, spaced| {
            let most = found.iter().map(|value| value.map_or(NULL.len(), <[u8]>::len)).sum::<usize>();
            if out.len() < len + most + text.len() {
                out.resize(out.len() + out.len() / 4 + most + text.len(), 0);
            }
            let (out, mut at) = (&mut out[..], len);
            for (prefix, value) in self.prefixes.iter().zip(found) {
                at = short::put(out, at, text, prefix.clone());
                at = match value {
                    None => short::put(out, at, NULL, 0..NULL.len()),
                    Some(value) if spaced && matches!(value, [b'{' | b'[', ..]) => {
                        compact.clear();
                        span::write_compact(&mut compact, value);
                        short::put(out, at, &compact, 0..compact.len())
                    }
                    Some(value) => short::put(out, at, source, short::place(source, value)),
                };
            }
            len = short::put(out, at, text, self.suffix.clone());
        });
        out.truncate(len);
        Block::new(out.into(), block.rows())
    }
}
