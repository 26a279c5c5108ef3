//! The secrets that are known, and where they stand in a text.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use base64::Engine as _;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use memchr::memmem;

use super::MASK;
use super::escapes::Layer;

/// Shorter secrets are masked only as whole words: `la***` would give `test` away.
const MASK_ANYWHERE: usize = 6;
/// How many secrets issued at run time stay masked once nothing holds them.
pub const REMEMBERED: usize = 256;
/// How many layers of escaping are seen through, as in a URL inside a URL inside JSON.
const ESCAPE_LAYERS: usize = 3;

pub struct Registry {
    kept: Vec<(Entry, Kind)>,
    issued: VecDeque<Entry>,
}

/// Why a secret is kept.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// It may turn out to be a credential, as an environment variable may.
    Private,
    Credential,
    Captured,
}

pub struct Entry {
    pub text: Arc<str>,
    /// Worked out at the first search, which most secrets that come with a row never see.
    spellings: OnceLock<Vec<Vec<u8>>>,
}

impl Registry {
    pub const fn new() -> Self {
        Self { kept: Vec::new(), issued: VecDeque::new() }
    }

    pub fn keep(&mut self, text: &str, kind: Kind) {
        match self.kept.iter_mut().find(|(entry, _)| *entry.text == *text) {
            Some((_, known @ Kind::Private)) => *known = kind,
            Some(_) => {}
            None => self.kept.push((Entry::new(text), kind)),
        }
    }

    pub fn issue(&mut self, text: &str) -> Arc<str> {
        let known = self.issued.iter().rposition(|entry| *entry.text == *text);
        let entry = known.and_then(|at| self.issued.remove(at)).unwrap_or_else(|| Entry::new(text));
        let text = entry.text.clone();
        self.issued.push_back(entry);
        if self.issued.len() > REMEMBERED
            && let Some(unheld) = self.issued.iter().position(|entry| Arc::strong_count(&entry.text) == 1)
        {
            self.issued.remove(unheld);
        }
        text
    }

    fn entries(&self) -> impl Iterator<Item = &Entry> + Clone {
        self.kept.iter().map(|(entry, _)| entry).chain(&self.issued)
    }

    pub fn credentials(&self) -> impl Iterator<Item = &Entry> + Clone {
        self.kept.iter().filter(|(_, kind)| *kind == Kind::Credential).map(|(entry, _)| entry)
    }

    pub fn holds_credential(&self, text: &str) -> bool {
        let kept = self.kept.iter().filter(|(_, kind)| *kind != Kind::Private).map(|(entry, _)| entry);
        !find(kept.chain(&self.issued), text).is_empty()
    }

    pub fn longest(&self) -> usize {
        self.entries().flat_map(Entry::spellings).map(Vec::len).max().unwrap_or(0)
    }

    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let found = self.find(text);
        if found.is_empty() { text.into() } else { replace(text, &found, text.len()).into() }
    }

    pub fn find(&self, text: &str) -> Vec<Range<usize>> {
        find(self.entries(), text).into_iter().map(|(range, _)| range).collect()
    }
}

/// Where `entries` stand in `text`, in order. Those that overlap make one range, under the first.
pub fn find<'a>(
    entries: impl Iterator<Item = &'a Entry> + Clone,
    text: &str,
) -> Vec<(Range<usize>, &'a Entry)> {
    let mut found = Vec::new();
    if entries.clone().next().is_none() {
        return found;
    }
    let layers = std::iter::successors(Some(Layer::new(text)), Layer::unescape);
    for layer in layers.take(1 + ESCAPE_LAYERS) {
        for (entry, spelling) in
            entries.clone().flat_map(|entry| entry.spellings().iter().map(move |one| (entry, one)))
        {
            for start in memmem::find_iter(&layer.bytes, spelling) {
                let end = start + spelling.len();
                if spelling.len() >= MASK_ANYWHERE || layer.is_word(start..end) {
                    let range = text.floor_char_boundary(layer.source(start))
                        ..text.ceil_char_boundary(layer.source(end));
                    found.push((range, entry));
                }
            }
        }
    }
    found.sort_by_key(|(range, _)| range.start);
    found.dedup_by(|(next, _), (first, _)| {
        let overlaps = next.start < first.end;
        if overlaps {
            first.end = first.end.max(next.end);
        }
        overlaps
    });
    found
}

/// `text[..end]` with each of `found` masked.
pub fn replace(text: &str, found: &[Range<usize>], end: usize) -> String {
    let mut out = String::with_capacity(end);
    let mut at = 0;
    for range in found.iter().take_while(|range| range.start < end) {
        out.extend([&text[at..range.start], MASK]);
        at = range.end;
    }
    out + text.get(at..end).unwrap_or_default()
}

impl Entry {
    fn new(text: &str) -> Self {
        Self { text: text.into(), spellings: OnceLock::new() }
    }

    fn spellings(&self) -> &[Vec<u8>] {
        self.spellings.get_or_init(|| Self::spell(self.text.trim()))
    }

    fn spell(text: &str) -> Vec<Vec<u8>> {
        let mut spellings = Vec::new();
        if text.len() > 3 || (text.len() == 3 && !text.bytes().all(|b| b.is_ascii_digit())) {
            spellings.push(text.into());
            spellings.push(text.replace(' ', "+").into());
            spellings.extend(Layer::new(text).unescape().map(|layer| layer.bytes.into_owned()));
            for engine in [&STANDARD_NO_PAD, &URL_SAFE_NO_PAD] {
                spellings.push(engine.encode(text).into());
                // Inside a longer value, the encoding depends on the offset and shares its edges.
                for shift in (0..3).filter(|_| text.len() >= 8) {
                    let inner = &text.as_bytes()[shift..];
                    spellings.push(engine.encode(&inner[..inner.len() / 3 * 3]).into());
                }
            }
            spellings.retain(|spelling: &Vec<u8>| spelling.len() >= 3);
            spellings.sort_unstable();
            spellings.dedup();
        }
        spellings
    }
}
