//! The search for the array of records in the document around it.

use crate::json::{Key, span};

/// Follows a path through a document that arrives in pieces. It checks nothing, and any bytes are safe.
#[derive(Debug)]
pub(super) struct Locator {
    keys: Vec<Key>,
    /// How many containers are open.
    depth: usize,
    /// How many of those, from the outermost, lie on the path.
    on_path: usize,
    /// The index of the element at hand, if the innermost container on the path is an array.
    index: usize,
    next: Next,
    string: InString,
    /// The key being read, with its quotes.
    key: Vec<u8>,
    found: bool,
}

/// What the next token is to the path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Next {
    /// A key of an object on the path.
    Key,
    /// A value on the path.
    Wanted,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum InString {
    No,
    Yes,
    AfterBackslash,
}

/// What a [`Locator`] stopped at.
pub(super) enum Found {
    /// The array opens with the byte before this offset.
    Array(usize),
    /// A key on the path comes again, with its value at this offset, although the array has been read.
    Again(usize),
}

impl Locator {
    pub(super) fn new(keys: Vec<Key>) -> Self {
        let (next, string) = (Next::Wanted, InString::No);
        Self { keys, depth: 0, on_path: 0, index: 0, next, string, key: Vec::new(), found: false }
    }

    pub(super) fn keys(&self) -> &[Key] {
        &self.keys
    }

    pub(super) fn has_found(&self) -> bool {
        self.found
    }

    /// Takes more of the document. After [`Found::Array`], that goes on with the array's closing bracket.
    pub(super) fn advance(&mut self, bytes: &[u8]) -> Option<Found> {
        let mut at = 0;
        // Off the path at every level, nothing can lead back to it.
        while at < bytes.len() && (self.on_path > 0 || self.next == Next::Wanted) {
            if self.string != InString::No {
                at += self.take_string(&bytes[at..]);
                continue;
            }
            match bytes[at] {
                b' ' | b'\t' | b'\r' | b'\n' | b':' => {}
                b']' | b'}' => self.close(),
                b',' if self.depth == self.on_path => {
                    self.index += 1;
                    self.start_item();
                }
                _ if self.next == Next::Wanted && self.found => return Some(Found::Again(at)),
                b'[' if self.next == Next::Wanted && self.depth == self.keys.len() => {
                    (self.found, self.next) = (true, Next::Other);
                    self.depth += 1;
                    return Some(Found::Array(at + 1));
                }
                bracket @ (b'[' | b'{') => self.open(bracket),
                b'"' if self.next == Next::Key => {
                    self.key.clear();
                    self.key.push(b'"');
                    self.string = InString::Yes;
                }
                b'"' => (self.string, self.next) = (InString::Yes, Next::Other),
                _ => self.next = Next::Other,
            }
            at += 1;
        }
        None
    }

    /// The step of the path that the innermost container on it must take.
    fn step(&self) -> Option<&Key> {
        self.keys.get(self.on_path.checked_sub(1)?)
    }

    fn open(&mut self, bracket: u8) {
        let step = (self.keys.get(self.depth), bracket);
        let fits = matches!(step, (Some(Key::Name(_)), b'{') | (Some(Key::Index(_)), b'['));
        self.depth += 1;
        if std::mem::replace(&mut self.next, Next::Other) == Next::Wanted && fits {
            (self.on_path, self.index) = (self.depth, 0);
            self.start_item();
        }
    }

    fn close(&mut self) {
        self.depth = self.depth.saturating_sub(1);
        self.next = Next::Other;
        if self.depth < self.on_path {
            self.on_path = self.depth;
            if let Some(&Key::Index(index)) = self.step() {
                self.index = index;
            }
        }
    }

    fn start_item(&mut self) {
        self.next = match self.step() {
            Some(Key::Name(_)) => Next::Key,
            Some(&Key::Index(index)) if index == self.index => Next::Wanted,
            _ => Next::Other,
        };
    }

    /// Takes bytes of a string, up to its next quote or backslash, and tells how many.
    fn take_string(&mut self, bytes: &[u8]) -> usize {
        let (len, string) = match self.string {
            InString::AfterBackslash => (1, InString::Yes),
            _ => match memchr::memchr2(b'"', b'\\', bytes) {
                Some(at) if bytes[at] == b'"' => (at + 1, InString::No),
                Some(at) => (at + 1, InString::AfterBackslash),
                None => (bytes.len(), InString::Yes),
            },
        };
        self.string = string;
        if self.next == Next::Key {
            self.key.extend_from_slice(&bytes[..len]);
            if string == InString::No {
                let wanted = matches!(self.step(), Some(Key::Name(name)) if span::is_named(&self.key, name));
                self.next = if wanted { Next::Wanted } else { Next::Other };
            }
        }
        len
    }
}
