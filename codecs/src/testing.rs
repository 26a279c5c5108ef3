//! Random JSON, ways to damage and cut it, and an independent judge of it.

use bytes::Bytes;
use fastrand::Rng;
use serde_json::value::RawValue;

use crate::json::Key;
use crate::{Ending, Error, Frame, Framer};

/// The keys of random objects: few, so that paths find them and they repeat.
pub(crate) const NAMES: [&str; 8] =
    ["a", "b", "id", "", "é", "a\"\\", "a_long_name_ending", "b_long_name_ending"];

/// Writes random JSON.
pub(crate) struct Writer<'a> {
    pub(crate) rng: &'a mut Rng,
    /// What may stand between tokens.
    pub(crate) spaces: &'a [&'a str],
}

pub(crate) const COMPACT: &[&str] = &[""];
pub(crate) const SPACED: &[&str] = &["", "", "", " ", "\t", "   ", "\r"];
pub(crate) const PRETTY: &[&str] =
    &["", "", " ", "\n", "\r\n\t", " \n                                        "];

impl Writer<'_> {
    /// A value nested at most `depth` deep, with whitespace around it.
    pub(crate) fn value(&mut self, depth: usize) -> String {
        let value = match self.rng.usize(..if depth == 0 { 5 } else { 10 }) {
            0 => self.pick(&["true", "false", "null"]).into(),
            1 | 2 => self.number(),
            3 | 4 => self.string(),
            5 | 6 => self.array(depth, 5),
            _ => format!("{{{}}}", self.list(6, |this| format!("{}:{}", this.key(), this.value(depth - 1)))),
        };
        self.padded(&value)
    }

    pub(crate) fn array(&mut self, depth: usize, max_len: usize) -> String {
        format!("[{}]", self.list(max_len, |this| this.value(depth - 1)))
    }

    fn list(&mut self, max_len: usize, mut item: impl FnMut(&mut Self) -> String) -> String {
        let items: Vec<_> = (0..self.rng.usize(..=max_len)).map(|_| item(self)).collect();
        self.padded(&items.join(","))
    }

    fn key(&mut self) -> String {
        let name = self.pick(&NAMES);
        if self.rng.usize(..20) > 0 {
            return self.padded(&serde_json::Value::from(name).to_string());
        }
        let escaped: String = name.encode_utf16().map(|unit| format!("\\u{unit:04X}")).collect();
        self.padded(&format!("\"{escaped}\""))
    }

    fn string(&mut self) -> String {
        const PLAIN: &[&str] =
            &["a", "word ", "0123", "{", "]", ",", ":", "é", "東京", "\x7f", "a longer run of text"];
        const ESCAPED: &[&str] = &["\\\"", "\\\\", "\\/", "\\b\\f\\n\\r\\t", "\\u00e9", "\\uD83D\\ude00"];
        const EDGES: &[&str] =
            &["\u{80}", "\u{7ff}", "\u{800}", "\u{d7ff}", "\u{ffff}", "\u{10000}", "\u{10ffff}"];
        let pieces = self.pick(&[PLAIN, PLAIN, PLAIN, PLAIN, ESCAPED, EDGES]);
        let len = self.pick(&[0, 1, 2, 3, 5, 40]);
        format!("\"{}\"", (0..len).map(|_| self.pick(pieces)).collect::<String>())
    }

    fn number(&mut self) -> String {
        let sign = self.pick(&["", "", "-"]);
        let integer = self.pick(&["0", "7", "10", "100", "9007199254740993"]);
        let fraction = self.pick(&["", "", ".0", ".10", ".000123"]);
        [sign, integer, fraction, self.pick(&["", "", "", "e0", "E+01", "e-12", "e100"])].concat()
    }

    fn padded(&mut self, text: &str) -> String {
        [self.pick(self.spaces), text, self.pick(self.spaces)].concat()
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }
}

/// A path that random values often have.
pub(crate) fn random_path(rng: &mut Rng) -> Vec<Key> {
    let key = |rng: &mut Rng| match rng.usize(..NAMES.len() + 3).checked_sub(3) {
        Some(name) => Key::Name(NAMES[name].into()),
        None => Key::Index(rng.usize(..3)),
    };
    (0..rng.usize(..4)).map(|_| key(rng)).collect()
}

/// Changes, adds or removes one byte.
pub(crate) fn mutate(rng: &mut Rng, bytes: &mut Vec<u8>) {
    const LIKELY: &[u8] = b"{}[],:\"\\ \t\r\n0019.eE+-truefalsn";
    let byte = if rng.usize(..4) == 0 { rng.u8(..) } else { LIKELY[rng.usize(..LIKELY.len())] };
    let at = rng.usize(..=bytes.len());
    let removed = usize::from(at < bytes.len() && rng.usize(..3) > 0);
    bytes.splice(at..at + removed, (rng.usize(..4) > 0).then_some(byte));
}

/// Whether serde_json takes `bytes` as one value.
pub(crate) fn is_json(bytes: &[u8]) -> bool {
    str::from_utf8(bytes).is_ok_and(|text| serde_json::from_str::<&RawValue>(text).is_ok())
}

/// Ways to cut `bytes`: at every place in turn, and into pieces of several sizes.
pub(crate) fn cuts(bytes: &[u8]) -> impl Iterator<Item = Vec<&[u8]>> {
    let halves = (0..=bytes.len()).map(|at| vec![&bytes[..at], &bytes[at..]]);
    halves.chain([1, 2, 3, 7, 63, 65].map(|size| bytes.chunks(size).collect()))
}

/// What a framer made of a body, apart from how it grouped the rows.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Outcome {
    /// The rows as NDJSON, with a line of `!` and its place for each invalid record, and a line for each other
    /// frame.
    pub(crate) text: String,
    /// The error, without the text that it quotes.
    pub(crate) error: Option<Error>,
    pub(crate) envelope: Option<Bytes>,
}

/// Gives `framer` all of `chunks` and then `ending`.
pub(crate) fn frames(
    framer: &mut impl Framer,
    chunks: &[&[u8]],
    ending: Ending,
) -> (Vec<Frame>, Option<Error>) {
    let mut frames = Vec::new();
    let pushed = chunks.iter().try_for_each(|chunk| framer.push(Bytes::copy_from_slice(chunk), &mut frames));
    let error = pushed.and_then(|()| framer.finish(ending, &mut frames)).err();
    (frames, error)
}

/// Frames a whole body.
pub(crate) fn outcome(mut framer: impl Framer, chunks: &[&[u8]]) -> Outcome {
    let (frames, error) = frames(&mut framer, chunks, Ending::Certain);
    let text = frames.iter().map(|frame| match frame {
        Frame::Records(records) => String::from_utf8(records.block.bytes().to_vec()).unwrap(),
        Frame::Invalid(error) => format!("! {}\n", error.place),
        other => format!("{other:?}\n"),
    });
    Outcome {
        text: text.collect(),
        error: error.map(|error| error.quoting(b"")),
        envelope: framer.envelope(),
    }
}

/// Frames `body` cut in every way, checks that the way makes no difference, and returns the outcome.
pub(crate) fn outcome_at_every_cut<F: Framer>(framer: impl Fn() -> F, body: &[u8]) -> Outcome {
    let whole = outcome(framer(), &[body]);
    for chunks in cuts(body) {
        let first = chunks.first().map(|chunk| chunk.len());
        assert_eq!(outcome(framer(), &chunks), whole, "first chunk {first:?} of {}", body.escape_ascii());
    }
    whole
}
