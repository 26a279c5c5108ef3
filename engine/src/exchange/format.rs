//! Choosing how to read a body, and the framers that find `records` in JSON.

use bytes::{Bytes, BytesMut};
use flumen_codecs::compression::Coding;
use flumen_codecs::json::{self, Path, Splitter, span};
use flumen_codecs::{
    BlockBuilder, Csv, CsvOptions, Ending, Error, ErrorKind, Frame, Framer, Limits, Lines, Ndjson, Place,
    Records, Sse, Whole, WholeKind, xml,
};
use http::HeaderMap;
use http::header::CONTENT_TYPE;

use super::plan::{Format, Mode, RecordsPath};
use super::step::Step;
use crate::net::Url;

/// What a response says about its body.
pub(super) struct Label<'a> {
    /// The media type, without parameters.
    essence: &'a str,
    parameters: &'a str,
    /// The extension of the URL's file name, before any `.gz` or `.zst`.
    extension: &'a str,
    /// How the file is compressed, going by its name or type.
    pub download: Option<Coding>,
}

/// How a framer starts, when it is not at the start of a body.
#[derive(Default)]
pub(super) struct Start<'a> {
    pub place: Place,
    pub event_id: Option<&'a str>,
    /// Whether each record's event is needed to recognise it.
    pub tracks_events: bool,
}

impl<'a> Label<'a> {
    pub fn of(headers: &'a HeaderMap, url: &'a Url) -> Self {
        let content_type =
            headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let (essence, parameters) = content_type.split_once(';').unwrap_or((content_type, ""));
        let essence = essence.trim();
        let name = url.path().rsplit('/').next().unwrap_or_default();
        let (stem, mut extension) = name.rsplit_once('.').unwrap_or_default();
        let mut download = Coding::from_extension(extension);
        if download.is_some() {
            extension = stem.rsplit_once('.').unwrap_or_default().1;
        } else if ends_with(essence, "gzip") {
            download = Some(Coding::Gzip);
        } else if ends_with(essence, "zstd") {
            download = Some(Coding::Zstd);
        }
        Self { essence, parameters, extension, download }
    }

    /// The declared charset, unless UTF-8 covers it.
    pub fn charset(&self) -> Option<&'a str> {
        let mut parameters = self.parameters.split(';').filter_map(|parameter| parameter.split_once('='));
        let (_, value) = parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case("charset"))?;
        let charset = value.trim().trim_matches(['"', '\'']);
        (!is_any(charset, &["", "utf-8", "utf8", "us-ascii", "binary"])).then_some(charset)
    }

    /// The format that the type names or, failing that, the extension.
    pub fn format(&self) -> Option<Format> {
        let by_extension = [
            (Format::Ndjson, &["ndjson", "jsonl", "ldjson"][..]),
            (Format::Json, &["json", "geojson"]),
            (Format::Csv, &["csv", "tsv"]),
            (Format::Xml, &["xml", "rss", "atom"]),
            (Format::Sse, &["sse"]),
        ];
        let by_extension =
            by_extension.iter().find(|(_, names)| is_any(self.extension, names)).map(|named| named.0);
        let by_type = [
            (Format::Ndjson, &["ndjson", "jsonl", "jsonlines", "json-lines", "ldjson", "stream+json"][..]),
            (Format::Json, &["json"]),
            (Format::Sse, &["event-stream"]),
            (Format::Csv, &["csv", "tab-separated-values"]),
            (Format::Xml, &["xml"]),
        ];
        match by_type.iter().find(|(_, ends)| ends.iter().any(|end| ends_with(self.essence, end))) {
            // Many servers call all that is made of JSON `application/json`.
            Some((Format::Json, _)) if by_extension == Some(Format::Ndjson) => by_extension,
            Some((format, _)) if !self.is_html() => Some(*format),
            _ => by_extension,
        }
    }

    pub fn is_event_stream(&self) -> bool {
        ends_with(self.essence, "event-stream")
    }

    fn is_html(&self) -> bool {
        is_any(self.essence, &["text/html", "application/xhtml+xml"])
    }
}

impl Step {
    /// What `format = "auto"` makes of a response.
    pub(super) fn auto_format(&self, label: &Label<'_>) -> Format {
        match label.format() {
            _ if matches!(self.plan.response.records, Some(RecordsPath::Xml(_))) => Format::Xml,
            _ if self.needs.only_events => Format::Sse,
            // An error page in XML then fails as what it is, and does not become a row.
            Some(Format::Xml) if self.needs.members => Format::Json,
            Some(format) => format,
            // A login page then fails as what it is, and JSON with a careless type works.
            None if self.needs.json || self.paging().is_some() => Format::Json,
            None if label.is_html() || label.essence.is_empty() => Format::Json,
            None if label.essence.get(..5).is_some_and(|start| start.eq_ignore_ascii_case("text/")) => {
                if self.plan.response.stream.follow { Format::Lines } else { Format::Text }
            }
            None => Format::Binary,
        }
    }

    pub(super) fn framer(&self, format: Format, start: &Start<'_>) -> Box<dyn Framer> {
        let (response, limits) = (&self.plan.response, self.context.limits);
        match format {
            Format::Json => self.json_framer(),
            Format::Ndjson => Box::new(Ndjson::new(limits).starting_at(start.place)),
            Format::Sse => {
                let sse =
                    Sse::new(response.stream.data, limits).with_last_event_id(start.event_id.unwrap_or(""));
                Box::new(if self.needs.events || start.tracks_events { sse.with_events() } else { sse })
            }
            Format::Csv => Box::new(Csv::new(
                CsvOptions {
                    columns: response.columns.clone(),
                    delimiter: response.delimiter,
                    skip_lines: response.skip_lines,
                },
                limits,
            )),
            Format::Lines => Box::new(Lines::new(limits)),
            Format::Xml => {
                let path = match &response.records {
                    Some(RecordsPath::Xml(path)) => Some(path.clone()),
                    _ => None,
                };
                Box::new(xml::Splitter::new(path, limits))
            }
            Format::Text => Box::new(Whole::new(WholeKind::Text, limits)),
            Format::HtmlText => Box::new(Whole::new(WholeKind::HtmlText, limits)),
            Format::Binary => Box::new(Whole::new(WholeKind::Binary, limits)),
        }
    }

    fn json_framer(&self) -> Box<dyn Framer> {
        let (path, limits) = (self.json_records(), self.context.limits);
        if self.plan.mode == Mode::Fetch && !self.needs.document {
            if let Some(keys) = path.map_or(Some(&[][..]), |path| path.keys()) {
                return Box::new(Splitter::new(keys.to_vec(), limits));
            }
            if let Some((keys, rest)) = path.and_then(|path| path.streamable()) {
                return Box::new(Selecting {
                    splitter: Splitter::new(keys, limits),
                    rest,
                    listed: 0,
                    has_matched: false,
                    absence: None,
                });
            }
        }
        Box::new(Document { path: path.cloned(), limits, body: Gathered::default(), whole: None })
    }

    pub(super) fn json_records(&self) -> Option<&Path> {
        match &self.plan.response.records {
            Some(RecordsPath::Json(path)) => Some(path),
            _ => None,
        }
    }
}

/// Bytes that come in pieces, which are copied only if there are several.
#[derive(Debug, Default)]
pub(super) struct Gathered {
    only: Bytes,
    joined: BytesMut,
}

impl Gathered {
    pub fn push(&mut self, chunk: Bytes) {
        if self.len() == 0 {
            self.only = chunk;
        } else {
            self.joined.extend_from_slice(&std::mem::take(&mut self.only));
            self.joined.extend_from_slice(&chunk);
        }
    }

    pub fn len(&self) -> usize {
        self.only.len() + self.joined.len()
    }

    pub fn take(&mut self) -> Bytes {
        if self.joined.is_empty() { std::mem::take(&mut self.only) } else { self.joined.split().freeze() }
    }
}

/// Adds the records that `path` finds in a valid `document`.
pub(super) fn select_records(
    path: Option<&Path>,
    document: &[u8],
    out: &mut BlockBuilder,
) -> Result<(), Error> {
    let mut add = |record: &[u8]| {
        span::write_row(out.buffer(), record);
        out.end_row();
    };
    let absent = |path: &Path| {
        let message = match span::get(document, path.leading_keys()) {
            Some(_) => format!("`{path}` is absent"),
            None => span::describe_missing(document, path.leading_keys()),
        };
        Error::new(ErrorKind::NoMatch, Place::default(), message)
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
            matches.into_iter().for_each(add);
            return Ok(());
        }
    };
    match span::kind(found) {
        span::Kind::Array => span::elements(found).for_each(add),
        span::Kind::Null => {}
        _ => add(found),
    }
    Ok(())
}

/// The error for a path like `$.edges[*].node` that has found nothing, although `document` has such elements.
fn absent_in_elements(path: &Path, document: &[u8]) -> Option<Error> {
    let keys = path.keys_in_elements()?;
    let list =
        span::get(document, path.leading_keys()).filter(|list| span::kind(list) == span::Kind::Array)?;
    let first = span::describe_missing(span::elements(list).next()?, &keys);
    let message = format!("no element of the list has what `records` names; in the first, {first}");
    Some(Error::new(ErrorKind::NoMatch, Place::default(), message))
}

/// The error for a body that must be held whole and cannot be.
pub(super) fn too_large(limits: &Limits) -> Error {
    let message = format!(
        "this step needs the whole body at once, and it is larger than `max_size.body` ({} bytes); raise that, \
         or ask the server for smaller pages",
        limits.body
    );
    Error::new(ErrorKind::TooLarge, Place::default(), message)
}

/// Holds a JSON document whole, for any path.
struct Document {
    path: Option<Path>,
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
        let mut records = BlockBuilder::with_capacity(document.len() + 1);
        select_records(self.path.as_ref(), document, &mut records)?;
        if !records.is_empty() {
            out.push(Frame::Records(Records { block: records.finish(), ..Records::default() }));
            return Ok(());
        }
        self.path.as_ref().and_then(|path| absent_in_elements(path, document)).map_or(Ok(()), Err)
    }

    fn envelope(&self) -> Option<Bytes> {
        self.whole.clone()
    }

    fn listed(&self) -> Option<u64> {
        let path = self.path.as_ref().filter(|path| !path.is_singular())?;
        let list = span::get(self.whole.as_ref()?, path.leading_keys())?;
        (span::kind(list) == span::Kind::Array).then(|| span::elements(list).count() as u64)
    }
}

/// Streams an array, and applies the rest of a path such as `$.edges[*].node` to slices of it.
struct Selecting {
    splitter: Splitter,
    rest: Path,
    listed: u64,
    has_matched: bool,
    /// What to say if no later slice has a match either.
    absence: Option<Error>,
}

impl Selecting {
    fn select(&mut self, frames: &mut [Frame]) -> Result<(), Error> {
        let is_array = self.splitter.found_array();
        if is_array && self.rest.is_wildcard() {
            return Ok(());
        }
        let mut slice = Vec::new();
        for frame in frames {
            let Frame::Records(records) = frame else { continue };
            self.listed += records.block.rows() as u64;
            slice.clear();
            slice.extend(is_array.then_some(b'['));
            slice.extend(records.block.bytes().iter().map(|&byte| if byte == b'\n' { b',' } else { byte }));
            slice.pop();
            slice.extend(is_array.then_some(b']'));
            let mut selected = BlockBuilder::with_capacity(slice.len());
            select_records(Some(&self.rest), &slice, &mut selected)?;
            self.has_matched |= !selected.is_empty();
            if !self.has_matched && self.absence.is_none() {
                self.absence = absent_in_elements(&self.rest, &slice);
            }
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
        self.absence.take().filter(|_| !self.has_matched).map_or(Ok(()), Err)
    }

    fn envelope(&self) -> Option<Bytes> {
        self.splitter.envelope()
    }

    fn listed(&self) -> Option<u64> {
        (self.splitter.found_array() && !self.rest.is_wildcard()).then_some(self.listed)
    }
}

fn is_any(text: &str, names: &[&str]) -> bool {
    names.iter().any(|name| text.eq_ignore_ascii_case(name))
}

fn ends_with(text: &str, end: &str) -> bool {
    text.len()
        .checked_sub(end.len())
        .is_some_and(|at| text.as_bytes()[at..].eq_ignore_ascii_case(end.as_bytes()))
}
