//! The walk over the brackets.

use super::{FOLD, Scratch};

/// The two bits that stand for an open container, and for none.
pub(super) const NONE: u8 = 0;
pub(super) const ARRAY: u8 = 1;
pub(super) const OBJECT: u8 = 2;

/// How many containers fit a word, with two bits left to show a fault.
const PACKED: usize = 31;

/// For each bracket, what to XOR the stack with once it is rotated. A closing bracket that matches clears the
/// bits that the rotation brought to the top.
static FLIPS: [u64; 256] = {
    let mut flips = [0; 256];
    flips[b'[' as usize] = ARRAY as u64;
    flips[b'{' as usize] = OBJECT as u64;
    flips[b']' as usize] = (ARRAY as u64) << 62;
    flips[b'}' as usize] = (OBJECT as u64) << 62;
    flips
};
/// For each bracket, how far left to rotate the stack.
static TURNS: [u8; 256] = {
    let mut turns = [62; 256];
    turns[b'[' as usize] = 2;
    turns[b'{' as usize] = 2;
    turns
};

/// The stack after `bracket`.
#[inline(always)]
fn step(packed: u64, bracket: u8) -> u64 {
    packed.rotate_left(TURNS[usize::from(bracket)].into()) ^ FLIPS[usize::from(bracket)]
}

/// The open containers.
#[derive(Debug)]
pub(super) struct Nesting {
    /// Two bits for each, the innermost lowest. Not used while `deep` is.
    packed: u64,
    /// One byte for each, the innermost last, while they are too many for `packed`.
    deep: Vec<u8>,
    limit: usize,
}

/// How a walk ended.
pub(super) enum Walk {
    Good(Nesting),
    /// This bracket is a `]` with no container open.
    Left(usize),
    /// A bracket does not match, or is too deep.
    Bad,
}

impl Nesting {
    pub(super) fn new(limit: usize) -> Self {
        Self { packed: 0, deep: Vec::new(), limit }
    }

    pub(super) fn innermost(&self) -> u8 {
        self.deep.last().copied().unwrap_or(self.packed as u8 & 3)
    }

    pub(super) fn is_full(&self) -> bool {
        self.unpacked().len() >= self.limit
    }

    /// Fills `contexts` from the first `count` brackets.
    #[inline(always)]
    pub(super) fn walk(&self, count: usize, scratch: &mut Scratch) -> Walk {
        let (mut packed, mut seen) = (self.packed, 0);
        scratch.contexts[0] = packed as u8;
        for (&bracket, context) in scratch.brackets[..count].iter().zip(&mut scratch.contexts[1..]) {
            packed = step(packed, bracket);
            seen |= packed;
            *context = packed as u8;
        }
        if self.fits(seen) {
            return Walk::Good(Self { packed, ..Self::new(self.limit) });
        }
        let brackets = &scratch.brackets[..count];
        self.find_exit(brackets).map_or_else(|| self.walk_slowly(brackets, &mut scratch.contexts), Walk::Left)
    }

    /// Whether `packed` shows no fault.
    #[inline(always)]
    fn fits(&self, packed: u64) -> bool {
        self.deep.is_empty() && packed >> (2 * self.limit.min(PACKED)) == 0
    }

    /// The first bracket at fault, if it is the one that ends every page's list: a `]` with no container open.
    fn find_exit(&self, brackets: &[u8]) -> Option<usize> {
        let mut packed = self.packed;
        for (index, &bracket) in brackets.iter().enumerate() {
            let next = step(packed, bracket);
            if !self.fits(next) {
                return (self.deep.is_empty() && packed == 0 && bracket == b']').then_some(index);
            }
            packed = next;
        }
        None
    }

    /// Takes any depth, and finds the bracket at fault.
    #[cold]
    fn walk_slowly(&self, brackets: &[u8], contexts: &mut [u8]) -> Walk {
        let mut open = self.unpacked();
        contexts[0] = self.innermost();
        for (index, (&bracket, context)) in brackets.iter().zip(&mut contexts[1..]).enumerate() {
            let container = if bracket & FOLD == 0 { ARRAY } else { OBJECT };
            if bracket | FOLD == b'{' && open.len() < self.limit {
                open.push(container);
            } else if bracket == b']' && open.is_empty() {
                return Walk::Left(index);
            } else if bracket | FOLD == b'{' || open.pop() != Some(container) {
                return Walk::Bad;
            }
            *context = open.last().copied().unwrap_or(NONE);
        }
        if open.len() > PACKED {
            return Walk::Good(Self { deep: open, ..Self::new(self.limit) });
        }
        let packed = open.iter().fold(0, |packed, &container| packed << 2 | u64::from(container));
        Walk::Good(Self { packed, ..Self::new(self.limit) })
    }

    fn unpacked(&self) -> Vec<u8> {
        let packed = (0..PACKED).rev().map(|level| (self.packed >> (2 * level)) as u8 & 3);
        packed.filter(|&container| container != NONE).chain(self.deep.iter().copied()).collect()
    }
}
