//! Compressing in pieces, which is faster and can use several cores: each piece of the text becomes a member.

use std::io::{self, Write};

use crate::store::Compression;
use crate::store::relay::Relay;

/// Large enough that to start each piece without a history costs little.
const PIECE: usize = 1 << 20;
const MOST_THREADS: usize = 4;

/// Makes a piece's member from its text.
type Compress = fn(Compression, &mut Piece) -> io::Result<()>;

/// Its buffers go to a thread and back, and are used again.
#[derive(Default)]
pub(super) struct Piece {
    pub(super) text: Vec<u8>,
    pub(super) member: Vec<u8>,
}

/// Finds out from the start of a member whether its text can do without the history that a piece lacks.
#[derive(Default)]
pub(super) struct Trial {
    text: usize,
    /// What its first pieces were compressed to. The last has all of zstd's window behind it.
    sizes: [usize; 3],
}

impl Trial {
    /// How much text ends the piece.
    pub(super) fn room(&self) -> usize {
        PIECE - self.text % PIECE
    }

    /// Counts text and what was `produced` for it. In the end, says whether the history saved little.
    pub(super) fn count(&mut self, text: usize, produced: usize) -> Option<bool> {
        self.sizes[self.text / PIECE] += produced;
        self.text += text;
        let [first, .., last] = self.sizes;
        (self.text >= self.sizes.len() * PIECE).then_some(last >= first - first / 8)
    }
}

pub(super) struct Spread {
    /// Whole members, in order, for the caller to take.
    pub(super) produced: Vec<u8>,
    compression: Compression,
    compress: Compress,
    piece: Piece,
    /// They take the pieces in turn. Each starts when it is first needed.
    relays: Vec<Relay<Piece, Piece>>,
    threads: usize,
    /// How many pieces have been handed over.
    given: usize,
}

impl Spread {
    pub(super) fn new(compression: Compression, compress: Compress) -> Self {
        let threads = crate::cores().min(MOST_THREADS);
        let (produced, piece, relays) = Default::default();
        Self { produced, compression, compress, piece, relays, threads, given: 0 }
    }

    /// The members that the caller has yet to take. No text at all still makes one.
    pub(super) fn finish(mut self) -> io::Result<Vec<u8>> {
        if self.given == 0 {
            return (self.compress)(self.compression, &mut self.piece).map(|()| self.piece.member);
        }
        self.flush().map(|()| self.produced)
    }

    fn give(&mut self) -> io::Result<()> {
        if self.relays.len() < self.threads {
            let Self { compression, compress, .. } = *self;
            let relay = Relay::start("compress", move |mut piece| {
                Ok(compress(compression, &mut piece).map(|()| piece)?)
            });
            self.relays.push(relay.map_err(io::Error::other)?);
        }
        let len = self.piece.text.len();
        self.relays[self.given % self.threads].give(std::mem::take(&mut self.piece), len);
        self.given += 1;
        Ok(())
    }

    /// Takes the oldest members, until no more than `most` pieces are out. The last becomes the one to fill.
    fn collect(&mut self, most: usize) -> io::Result<()> {
        let out: usize = self.relays.iter().map(Relay::pending).sum();
        for oldest in self.given - out..self.given.saturating_sub(most) {
            if let Some(piece) = self.relays[oldest % self.threads].take(0).map_err(io::Error::other)? {
                self.piece = piece;
                self.piece.text.clear();
                self.produced.append(&mut self.piece.member);
            }
        }
        Ok(())
    }
}

impl Write for Spread {
    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        let len = text.len().min(PIECE - self.piece.text.len());
        // A small file never needs the room, and a large one should not grow into it.
        if self.piece.text.len() + len > PIECE / 16 {
            self.piece.text.reserve_exact(PIECE - self.piece.text.len());
        }
        self.piece.text.extend_from_slice(&text[..len]);
        if self.piece.text.len() == PIECE {
            self.give()?;
            // Each thread has its next piece waiting when it ends one.
            self.collect(2 * self.threads - 1)?;
        }
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        if !self.piece.text.is_empty() {
            self.give()?;
        }
        self.collect(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_piece_comes_back_once_and_in_order() {
        fn bracketed(text: &[u8]) -> Vec<u8> {
            [b"[", text, b"]"].concat()
        }
        let bracket: Compress = |_, piece| piece.member.write_all(&bracketed(&piece.text));
        let mut text = vec![0; 11 * PIECE + 5];
        fastrand::Rng::with_seed(1).fill(&mut text);
        for (len, threads) in [(0, 2), (5, 2), (PIECE, 2), (2 * PIECE + 1, 4), (text.len(), 3)] {
            let mut spread = Spread { threads, ..Spread::new(Compression::Gzip, bracket) };
            let mut members = Vec::new();
            for part in text[..len].chunks(700_001) {
                spread.write_all(part).unwrap();
                members.append(&mut spread.produced);
            }
            members.extend(spread.finish().unwrap());
            let pieces = text[..len].chunks(PIECE).chain((len == 0).then_some(&[][..]));
            let expected: Vec<_> = pieces.map(bracketed).collect();
            assert!(members == expected.concat(), "{len} bytes");
        }
    }
}
