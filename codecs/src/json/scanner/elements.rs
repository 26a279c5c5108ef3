//! The copy of an array's elements as rows.

use bytes::BytesMut;

use super::{BLOCKS, Scan, Scratch};
use crate::simd::{LINE_BREAKS, Simd, first, window_mut};

/// Appends the batch `bytes` to `out` with a newline for each comma between elements, and without the
/// whitespace between elements or the line breaks and indentation within them. Counts the commas in `scan`.
#[inline(always)]
pub(super) fn copy<S: Simd>(
    simd: S,
    bytes: &[u8],
    scratch: &Scratch,
    indenting: &mut bool,
    out: &mut BytesMut,
    scan: &mut Scan,
) {
    let start = out.len();
    out.resize(start + bytes.len() + 64, 0);
    let mut copier = Copier {
        scratch,
        out: &mut out[start..],
        written: 0,
        bit: 7,
        indenting: u64::from(*indenting),
        commas: 0,
        last_commas: (0, 0),
    };
    let (blocks, rest) = bytes.as_chunks();
    for (index, block) in blocks.iter().enumerate() {
        copier.block(simd, simd.load(block), 64, index);
    }
    if !rest.is_empty() {
        copier.block(simd, simd.load_partial(rest), rest.len(), blocks.len());
    }

    let Copier { written, commas, last_commas: (index, mask), .. } = copier;
    *indenting = copier.indenting != 0;
    out.truncate(start + written);
    if commas > 0 {
        scan.separators += commas;
        scan.separated = scan.len + 64 * index + 64 - mask.leading_zeros() as usize;
    }
}

struct Copier<'a> {
    scratch: &'a Scratch,
    out: &'a mut [u8],
    written: usize,
    /// The bit of `outermost` for the state at the start of the next block.
    bit: usize,
    indenting: u64,
    commas: usize,
    /// The last block with commas between elements, and their mask.
    last_commas: (usize, u64),
}

impl Copier<'_> {
    #[inline(always)]
    fn block<S: Simd>(&mut self, simd: S, vector: S::Vector, len: usize, index: usize) {
        let tokens = self.scratch.kept[index % BLOCKS];
        let mut states = [0; 16];
        states.copy_from_slice(&self.scratch.outermost[self.bit / 8..][..16]);
        let outermost = simd.spread((u128::from_le_bytes(states) >> (self.bit % 8)) as u64, tokens);
        self.bit += tokens.count_ones() as usize;

        let commas = simd.eq(vector, b',') & tokens & outermost;
        self.commas += commas.count_ones() as usize;
        self.last_commas = std::hint::select_unpredictable(commas != 0, (index, commas), self.last_commas);
        let rows = simd.replace(vector, commas, b'\n');

        let out = window_mut(self.out, self.written);
        let blanks = self.scratch.blanks[index % BLOCKS] & first(len);
        if blanks == 0 {
            simd.store(rows, out);
            self.written += len;
            self.indenting = 0;
            return;
        }
        let breaks = (simd.one_of(vector, &LINE_BREAKS) | self.indenting) & blanks;
        let indentation = (blanks.wrapping_add(breaks) ^ blanks | breaks) & blanks;
        self.indenting = indentation >> (len - 1);
        let kept = !(indentation | blanks & outermost) & first(len);
        simd.compress(rows, kept, out);
        self.written += kept.count_ones() as usize;
    }
}
