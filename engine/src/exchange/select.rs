//! Finding `records` in JSON, whole or as it streams.

use std::sync::Arc;

use bytes::Bytes;
use flumen_codecs::json::{self, Key, Path, Splitter, span};
use flumen_codecs::{BlockBuilder, Ending, Error, Frame, Framer, Limits, Records};

use super::absence::{Lookups, Miss, no_match};
use super::gathered::{Gathered, too_large};
use super::plan::Mode;
use super::step::Step;

/// A `records` path, with what is worked out of it once.
#[derive(Debug)]
pub(super) struct Selection {
    path: Path,
    lookups: Lookups,
    /// The keys of the list that can be streamed, and what is selected from each slice of it.
    streamed: Option<(Vec<Key>, Arc<Selection>)>,
}

impl Selection {
    pub fn new(path: Path) -> Arc<Self> {
        let build = |path, streamed| Arc::new(Self { lookups: Lookups::of(&path), path, streamed });
        let streamed = path.streamable().map(|(keys, rest)| (keys, build(rest, None)));
        build(path, streamed)
    }
}

impl Step {
    pub(super) fn json_records(&self) -> Option<&Path> {
        self.selection.as_ref().map(|selection| &selection.path)
    }

    pub(super) fn json_framer(&self) -> Box<dyn Framer> {
        let (selection, limits) = (self.selection.as_ref(), self.context.limits);
        if self.plan.mode == Mode::Fetch && !self.needs.document {
            if let Some(keys) = self.json_records().map_or(Some(&[][..]), |path| path.keys()) {
                return Box::new(Splitter::new(keys.to_vec(), limits));
            }
            if let Some((keys, rest)) = selection.and_then(|selection| selection.streamed.clone()) {
                let splitter = Splitter::new(keys, limits);
                return Box::new(Selecting { splitter, rest, listed: 0, miss: Some(Miss::default()) });
            }
        }
        Box::new(Document { selection: selection.cloned(), limits, body: Gathered::default(), whole: None })
    }
}

/// Calls `each` with the records that `path` finds in a valid `document`.
pub(super) fn each_record(
    path: Option<&Path>,
    document: &[u8],
    mut each: impl FnMut(&[u8]),
) -> Result<(), Error> {
    let absent = |path: &Path| {
        no_match(match span::get(document, path.leading_keys()) {
            Some(_) => format!("`{path}` is absent"),
            None => span::describe_missing(document, path.leading_keys()),
        })
    };
    let found = match path {
        None => document,
        Some(path) if path.is_singular() => path.first(document).ok_or_else(|| absent(path))?,
        Some(path) => {
            let mut matches = Vec::new();
            path.select(document, &mut matches);
            if matches.is_empty() && span::get(document, path.leading_keys()).is_none() {
                return Err(absent(path));
            }
            matches.into_iter().for_each(each);
            return Ok(());
        }
    };
    match span::kind(found) {
        span::Kind::Array => span::elements(found).for_each(each),
        span::Kind::Null => {}
        _ => each(found),
    }
    Ok(())
}

fn select_records(path: Option<&Path>, document: &[u8]) -> Result<BlockBuilder, Error> {
    let mut records = BlockBuilder::with_capacity(document.len() + 1);
    each_record(path, document, |record| {
        span::write_row(records.buffer(), record);
        records.end_row();
    })?;
    Ok(records)
}

/// Holds a JSON document whole, for any path.
struct Document {
    selection: Option<Arc<Selection>>,
    limits: Limits,
    body: Gathered,
    whole: Option<Bytes>,
}

impl Framer for Document {
    fn push(&mut self, chunk: Bytes, _: &mut Vec<Frame>) -> Result<(), Error> {
        if self.body.len() + chunk.len() > self.limits.body {
            return Err(too_large(&self.limits));
        }
        self.body.push(chunk);
        Ok(())
    }

    fn finish(&mut self, _: Ending, out: &mut Vec<Frame>) -> Result<(), Error> {
        let body = self.body.take();
        if body.trim_ascii().is_empty() {
            return Ok(());
        }
        let document = json::validate(&body, &self.limits)?;
        self.whole = Some(body.slice_ref(document));
        let selection = self.selection.as_deref();
        let mut records = select_records(selection.map(|selection| &selection.path), document)?;
        if !records.is_empty() {
            out.push(Frame::Records(Records { block: records.finish(), ..Records::default() }));
            return Ok(());
        }
        selection.map_or(Ok(()), |selection| selection.lookups.miss(document).verdict())
    }

    fn envelope(&self) -> Option<Bytes> {
        self.whole.clone()
    }

    fn listed(&self) -> Option<u64> {
        let path = Some(&self.selection.as_ref()?.path).filter(|path| !path.is_singular())?;
        let list = span::get(self.whole.as_ref()?, path.leading_keys())?;
        (span::kind(list) == span::Kind::Array).then(|| span::elements(list).count() as u64)
    }
}

/// Streams an array, and applies the rest of a path such as `$.edges[*].node` to slices of it.
struct Selecting {
    splitter: Splitter,
    rest: Arc<Selection>,
    listed: u64,
    /// How near the path has come to a match, until it has one.
    miss: Option<Miss>,
}

impl Selecting {
    fn select(&mut self, frames: &mut [Frame]) -> Result<(), Error> {
        let is_array = self.splitter.found_array();
        if is_array && self.rest.path.is_wildcard() {
            return Ok(());
        }
        let mut slice = Vec::new();
        for frame in frames {
            let Frame::Records(records) = frame else { continue };
            self.listed += records.block.rows() as u64;
            slice.clear();
            slice.extend(is_array.then_some(b'['));
            records.block.write_terminated(b',', &mut slice);
            slice.pop();
            slice.extend(is_array.then_some(b']'));
            let mut selected = select_records(Some(&self.rest.path), &slice)?;
            let miss = self.miss.take().filter(|_| selected.is_empty());
            self.miss = miss.map(|miss| miss.or_nearer(self.rest.lookups.miss(&slice)));
            records.block = selected.finish();
        }
        Ok(())
    }
}

impl Framer for Selecting {
    fn push(&mut self, chunk: Bytes, out: &mut Vec<Frame>) -> Result<(), Error> {
        let before = out.len();
        let pushed = self.splitter.push(chunk, out);
        self.select(&mut out[before..]).and(pushed)
    }

    fn finish(&mut self, ending: Ending, out: &mut Vec<Frame>) -> Result<(), Error> {
        let before = out.len();
        let finished = self.splitter.finish(ending, out);
        self.select(&mut out[before..]).and(finished)?;
        self.miss.take().map_or(Ok(()), Miss::verdict)
    }

    fn envelope(&self) -> Option<Bytes> {
        self.splitter.envelope()
    }

    fn listed(&self) -> Option<u64> {
        (self.splitter.found_array() && !self.rest.path.is_wildcard()).then_some(self.listed)
    }
}
