//! Writing strings and compact values, 64 bytes at a time.

use std::ops::Range;

use super::skip::skip_plain;
use super::{Kind, kind};
use crate::json::scanner::Strings;
use crate::short;
use crate::simd::{Backend, Bits, Kernel, Simd, first, window, window_mut};

/// Appends `text` as a JSON string.
#[inline]
pub fn write_string(out: &mut Vec<u8>, text: &str) {
    out.push(b'"');
    write_escaped(out, text);
    out.push(b'"');
}

/// Appends `text` as the inside of a JSON string, escaping only what must be.
#[inline]
pub fn write_escaped(out: &mut Vec<u8>, text: &str) {
    let bytes = text.as_bytes();
    if bytes.len() <= 64 && skip_plain(bytes) == bytes.len() {
        out.extend_from_slice(bytes);
    } else {
        escape::<false>(out, bytes);
    }
}

/// As [`write_escaped`], for a `text` that spells each of its quotes as two.
pub(crate) fn write_undoubled(out: &mut Vec<u8>, text: &str) {
    escape::<true>(out, text.as_bytes());
}

/// Appends `text` with each of its quotes spelt as two, as in a quoted cell of CSV.
pub fn write_doubled(out: &mut Vec<u8>, text: &[u8]) {
    Backend::detect().run(Doubling { out, text });
}

#[inline(never)]
fn escape<const DOUBLED: bool>(out: &mut Vec<u8>, bytes: &[u8]) {
    Backend::detect().run(Escaping::<DOUBLED> { out, bytes });
}

/// Appends `value` without any whitespace between its tokens.
#[inline]
pub fn write_compact(out: &mut Vec<u8>, value: &[u8]) {
    match kind(value) {
        Kind::Array | Kind::Object => Backend::detect().run(Compacting { out, value }),
        _ => out.extend_from_slice(value.trim_ascii()),
    }
}

struct Escaping<'a, const DOUBLED: bool> {
    out: &'a mut Vec<u8>,
    bytes: &'a [u8],
}

impl<const DOUBLED: bool> Kernel for Escaping<'_, DOUBLED> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { out, bytes } = self;
        let (mut padded, mut pairs) = ([0; 128], Strings::default());
        for block in bytes.chunks(64) {
            let mut vector = simd.load_start(block);
            let quotes = simd.eq(vector, b'"');
            let mut special = (simd.eq(vector, b'\\') | simd.between(vector, 0, 0x1f)) & first(block.len());
            if DOUBLED {
                // The first quote of a pair escapes the second, as the backslash that takes its place does.
                vector = simd.replace(vector, quotes & !pairs.escapes(quotes, 64), b'\\');
            } else {
                special |= quotes;
            }
            simd.store(vector, window_mut(&mut padded, 0));
            let mut start = 0;
            for at in Bits(special) {
                append(out, &padded, start..at);
                write_escape(out, padded[at]);
                start = at + 1;
            }
            append(out, &padded, start..block.len());
        }
    }
}

#[inline(always)]
fn write_escape(out: &mut Vec<u8>, byte: u8) {
    const HEX: &[u8; 16] = b"0123456789abcdef";
    /// What follows the backslash for each control character.
    const LETTERS: &[u8; 32] = b"uuuuuuuubtnufruuuuuuuuuuuuuuuuuu";
    let letter = LETTERS.get(usize::from(byte)).copied().unwrap_or(byte);
    out.extend_from_slice(&[b'\\', letter]);
    if letter == b'u' {
        out.extend_from_slice(&[b'0', b'0', HEX[usize::from(byte >> 4)], HEX[usize::from(byte & 15)]]);
    }
}

struct Doubling<'a> {
    out: &'a mut Vec<u8>,
    text: &'a [u8],
}

impl Kernel for Doubling<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let (mut padded, mut doubled) = ([0; 128], [0; 192]);
        for block in self.text.chunks(64) {
            let vector = simd.load_start(block);
            simd.store(vector, window_mut(&mut padded, 0));
            simd.store(vector, window_mut(&mut doubled, 0));
            let quotes = simd.eq(vector, b'"');
            // Each quote moves itself and all after it one place further.
            for (before, at) in Bits(quotes).enumerate() {
                *window_mut(&mut doubled, at + before + 1) = *window(&padded, at);
            }
            short::append(self.out, &doubled, 0..block.len() + quotes.count_ones() as usize);
        }
    }
}

struct Compacting<'a> {
    out: &'a mut Vec<u8>,
    value: &'a [u8],
}

impl Kernel for Compacting<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let (mut kept, mut strings) = ([0; 64], Strings::default());
        for block in self.value.chunks(64) {
            let vector = simd.load_start(block);
            let quotes = simd.eq(vector, b'"') & !strings.escapes(simd.eq(vector, b'\\'), 64);
            let spaces = simd.between(vector, 0, b' ') & strings.outside(simd, quotes) & first(block.len());
            match spaces {
                0 => simd.store(vector, &mut kept),
                _ => simd.compress(vector, !spaces, &mut kept),
            }
            append(self.out, &kept, 0..block.len() - spaces.count_ones() as usize);
        }
    }
}

/// Appends `padded[range]` by copying 64 bytes, which takes no branch on its length.
#[inline(always)]
fn append(out: &mut Vec<u8>, padded: &[u8], range: Range<usize>) {
    let len = out.len() + (range.end - range.start);
    out.extend_from_slice(window(padded, range.start));
    out.truncate(len);
}
