//! Choosing how to read a body.

use flumen_codecs::compression::Coding;
use flumen_codecs::{Csv, CsvOptions, Framer, Lines, Ndjson, Place, Sse, Whole, WholeKind, xml};
use http::HeaderMap;
use http::header::CONTENT_TYPE;

use super::plan::{Format, RecordsPath};
use super::step::Step;
use crate::net::Url;
use crate::paging::XmlHint;

/// What a response says about its body.
pub(super) struct Label<'a> {
    /// The media type, without parameters.
    essence: &'a str,
    /// Each starts with `;`.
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
        // A parameter such as a file's name may be in any charset.
        let content_type = headers.get(CONTENT_TYPE).and_then(|value| value.as_bytes().utf8_chunks().next());
        let content_type = content_type.map_or("", |start| start.valid());
        let (essence, parameters) =
            content_type.split_at(content_type.bytes().take_while(|&byte| byte != b';').count());
        let essence = essence.trim_ascii();
        let (stem, mut extension) = split_extension(url.path());
        let mut download = Coding::from_extension(extension);
        if download.is_some() {
            extension = split_extension(stem).1;
        } else if ends_with(essence, "gzip") {
            download = Some(Coding::Gzip);
        } else if ends_with(essence, "zstd") {
            download = Some(Coding::Zstd);
        }
        Self { essence, parameters, extension, download }
    }

    /// The declared charset, unless UTF-8 covers it.
    pub fn charset(&self) -> Option<&'a str> {
        let parameters = self.parameters.strip_prefix(';')?.split(';');
        let mut parameters = parameters.filter_map(|parameter| parameter.split_once('='));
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
            Format::Xml => Box::new(match &response.records {
                Some(RecordsPath::Xml(path)) if self.needs.document => {
                    xml::Splitter::new(Some(path.clone()), limits)
                }
                Some(RecordsPath::Xml(path)) => {
                    xml::Splitter::streaming(path.clone(), limits).keeping_text_of(XmlHint::ELEMENTS)
                }
                _ => xml::Splitter::new(None, limits),
            }),
            Format::Text => Box::new(Whole::new(WholeKind::Text, limits)),
            Format::HtmlText => Box::new(Whole::new(WholeKind::HtmlText, limits)),
            Format::Binary => Box::new(Whole::new(WholeKind::Binary, limits)),
        }
    }
}

/// `path` before and after the last dot of its last segment. Both are empty if there is none.
fn split_extension(path: &str) -> (&str, &str) {
    let dot = path.bytes().rposition(|byte| byte == b'.' || byte == b'/');
    dot.filter(|&at| path.as_bytes()[at] == b'.').map_or(("", ""), |at| (&path[..at], &path[at + 1..]))
}

fn is_any(text: &str, names: &[&str]) -> bool {
    names.iter().any(|name| text.eq_ignore_ascii_case(name))
}

fn ends_with(text: &str, end: &str) -> bool {
    text.len()
        .checked_sub(end.len())
        .is_some_and(|at| text.as_bytes()[at..].eq_ignore_ascii_case(end.as_bytes()))
}
