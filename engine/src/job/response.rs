//! The response half of a step.

use std::time::Duration;

use flumen_codecs::SseData;
use flumen_codecs::xml::XPath;

use super::node::Node;
use super::reader::Reader;
use super::scope::Sees;
use super::step::Place;
use crate::exchange::plan::{BookmarkPlan, Format, Poll, RecordsPath, ResponsePlan, Save, StreamPlan};
use crate::expr::Fields;

pub(super) const FORMATS: [(&str, Option<Format>); 10] = [
    ("auto", None),
    ("json", Some(Format::Json)),
    ("ndjson", Some(Format::Ndjson)),
    ("sse", Some(Format::Sse)),
    ("csv", Some(Format::Csv)),
    ("lines", Some(Format::Lines)),
    ("xml", Some(Format::Xml)),
    ("text", Some(Format::Text)),
    ("html_text", Some(Format::HtmlText)),
    ("binary", Some(Format::Binary)),
];

/// The `format` that gives this one.
pub(crate) fn format_name(format: Option<Format>) -> &'static str {
    FORMATS.iter().find(|(_, known)| *known == format).map_or("", |(name, _)| name)
}

impl Reader<'_> {
    pub fn response(&self, place: &Place) -> ResponsePlan {
        let step = place.step;
        let (on_body, on_record) = (place.response_sees(), place.record_sees());
        self.check_format(place);
        let save = |node: &Node| Save {
            path: self.template(node, &Sees { body: false, ..on_body }),
            base: self.dir(node),
        };
        ResponsePlan {
            format: place.format,
            records: self.get(step, "records", |_, node| self.records(node, place.format)),
            whole_page: !self.get(step, "split", Self::flag).unwrap_or(true),
            columns: step.get("columns").map(|node| self.columns(node)),
            delimiter: self.get(step, "delimiter", Self::delimiter),
            skip_lines: self.get(step, "skip_lines", Self::count),
            encoding: self.get(step, "encoding", Self::encoding),
            filter: self.get(step, "where", |_, node| self.condition(node, &on_record)),
            fields: self.get(step, "fields", |_, node| self.fields(node, &on_record)),
            total: self.get(step, "total", |_, node| self.response_reference(node, &on_body)),
            save: step.get("save").map(save),
            stream: step.get("stream").map(|node| self.stream(node, place)).unwrap_or_default(),
            poll: self.get(step, "poll", |_, node| self.poll(node, &on_body)),
            bookmarks: step
                .entries_of("bookmark")
                .iter()
                .filter_map(|node| self.bookmark(node, place))
                .collect(),
        }
    }

    /// Refuses what the step's `format` or `save` leaves no meaning for.
    fn check_format(&self, place: &Place) {
        let step = place.step;
        if step.get("save").is_some() {
            let help = "the record of a saved body is its `path` and `bytes`; read the file in another job";
            let keys =
                ["format", "records", "split", "columns", "stream", "delimiter", "skip_lines", "encoding"];
            self.refuse(step, &keys, "with `save`", help);
            return;
        }
        let refused: &[&str] = match place.format {
            Some(Format::Text | Format::HtmlText | Format::Binary) => {
                &["records", "split", "columns", "stream"]
            }
            Some(Format::Lines) => &["records", "columns"],
            Some(Format::Xml) => &["columns"],
            _ => &[],
        };
        let when = format!("with `format = \"{}\"`", format_name(place.format));
        self.refuse(
            step,
            refused,
            &when,
            "in this format a record is one string; remove the key, or change `format`",
        );
        if !matches!(place.format, Some(Format::Csv)) {
            self.refuse(step, &["delimiter", "skip_lines"], &when, "it is for CSV; remove it");
        }
        if matches!(place.format, Some(Format::Sse | Format::Binary)) {
            self.refuse(step, &["encoding"], &when, "remove it");
        }
        if let Some(stream) = step.get("stream").filter(|_| !place.may_have_events()) {
            self.refuse(stream, &["data"], &when, "it is for server-sent events; remove it");
        }
    }

    fn records(&self, node: &Node, format: Option<Format>) -> Option<RecordsPath> {
        let text = self.text(node)?;
        match (text.starts_with(['/', '(']) || text.starts_with("./"), format) {
            (true, None | Some(Format::Xml)) => self.syntax(node, XPath::parse(&text)).map(RecordsPath::Xml),
            (true, _) => self.fail(
                node.span,
                "`records` is an XPath, and `format` is not XML",
                "write a JSONPath: \"$.data\"",
            ),
            (false, Some(Format::Xml)) => self.fail(
                node.span,
                "`records` must be an XPath, since `format` is XML",
                "write it as in \"/feed/entry\"",
            ),
            (false, _) => self.json_path(node).map(RecordsPath::Json),
        }
    }

    fn columns(&self, node: &Node) -> Vec<String> {
        let mut names = Vec::new();
        for (item, name) in node.items().iter().filter_map(|item| Some((item, self.text(item)?))) {
            if names.contains(&name) {
                self.error(item.span, format!("two columns are called `{name}`"), "give each its own name");
            }
            names.push(name);
        }
        names
    }

    fn fields(&self, node: &Node, sees: &Sees) -> Option<Fields> {
        if node.entries().is_empty() {
            return self.fail(
                node.span,
                "`fields` names no column",
                "add one, as in `id = \"$.id\"`, or remove `fields`",
            );
        }
        let field = |entry: &Node| {
            let references = entry.items().iter().filter_map(|item| self.reference(item, sees));
            (entry.name.clone(), references.collect())
        };
        Some(Fields::new(node.entries().iter().map(field).collect()))
    }

    fn stream(&self, node: &Node, place: &Place) -> StreamPlan {
        let kinds = [("auto", SseData::Auto), ("json", SseData::Json), ("text", SseData::Text)];
        if place.follows {
            let help = "a followed feed has no last page; remove this, or `stream.follow`";
            self.refuse(place.step, &["poll", "total", "split"], "with `stream.follow`", help);
        }
        StreamPlan {
            until: self.get(node, "until", |_, until| self.condition(until, &place.record_sees())),
            follow: place.follows,
            data: self.choose(node, "data", &kinds).unwrap_or_default(),
        }
    }

    fn poll(&self, node: &Node, sees: &Sees) -> Option<Poll> {
        let every = self.get(node, "every", Self::duration).unwrap_or(Duration::from_secs(5));
        let max = self.get(node, "max", Self::positive).unwrap_or(60);
        Some(Poll {
            until: self.condition(self.required(node, "until", "\"$.state = 'done'\"")?, sees)?,
            every,
            max,
        })
    }

    fn bookmark(&self, node: &Node, place: &Place) -> Option<BookmarkPlan> {
        let start = self.get(node, "start", Self::constant_json).map(Into::into);
        let per = node
            .get("per")
            .map(|per| self.template(per, &Sees { row: place.response_sees().row, ..Sees::default() }));
        let from = self
            .one_of(node, &["max", "value"])
            .or_else(|| self.required(node, "max", "\"$.updated_at\""))?;
        let is_max = from.name == "max";
        let from = match is_max {
            true => self.reference(from, &place.record_sees()),
            false => self.response_reference(from, &place.response_sees()),
        };
        Some(BookmarkPlan { name: node.name.clone(), is_max, from: from?, start, per })
    }
}
