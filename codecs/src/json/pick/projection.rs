//! New rows made of values picked from old ones.

use std::ops::Range;

use super::Picker;
use crate::json::{Key, span};
use crate::short;
use crate::simd::Backend;
use crate::{Block, BlockBuilder};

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
    /// The text that comes before each value, and then padding for [`short::append`].
    text: Vec<u8>,
    prefixes: Vec<Range<usize>>,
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
        text.extend_from_slice(&[0; 32]);
        let paths: Vec<_> = columns.iter().map(|(_, keys)| keys.clone()).collect();
        Self { picker: Picker::new(&paths), text, prefixes }
    }

    /// Runs on `backend` in place of the best one.
    #[must_use]
    pub fn on(self, backend: Backend) -> Self {
        Self { picker: self.picker.on(backend), ..self }
    }

    /// One new row for each row of `block`.
    pub fn apply(&self, block: &Block) -> Block {
        let source = &block.bytes()[..];
        let values = source.len().min(24 * self.prefixes.len() * block.rows());
        let mut rows = BlockBuilder::with_capacity((self.text.len() - 30) * block.rows() + values + 32);
        self.picker.each_row(block, |_, found, spaced| {
            let out = rows.buffer();
            for (prefix, value) in self.prefixes.iter().zip(found) {
                short::append(out, &self.text, prefix.clone());
                match value {
                    None => out.extend_from_slice(b"null"),
                    Some(value @ [b'{' | b'[', ..]) if spaced => span::write_compact(out, value),
                    Some(value) => short::append(out, source, short::place(source, value)),
                }
            }
            if found.is_empty() {
                out.push(b'{');
            }
            out.push(b'}');
            rows.end_row();
        });
        rows.finish()
    }
}
