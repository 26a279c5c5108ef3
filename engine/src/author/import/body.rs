//! A request's body.

use std::collections::HashSet;

use flumen_codecs::json::span::{self, Kind};

use super::location::Pairs;
use super::request::Request;
use super::{Text, is_json};
use crate::author::draft::{Table, Value};

pub(super) const FORM: &str = "application/x-www-form-urlencoded";
const BOUNDARY: &str = "flumen-4c1d0e7b92a6";
/// JSON that nests deeper stays text: TOML parsers have a limit too.
const MAX_TABLE_DEPTH: usize = 16;

impl Request {
    /// Takes a body as it was sent. `media` is its type, unless a header has given one.
    pub fn text_body(&mut self, text: &Text, media: &str) {
        let media = self.content_type.get_or_insert_with(|| media.into()).outline().to_ascii_lowercase();
        let is_structure = is_json(text.outline());
        if media.starts_with(FORM) && !is_structure && !text.is_empty() {
            self.body = Some(match self.secrets.pairs(text) {
                Pairs::Table(form) => ("form", form.into_table(str::to_owned).into()),
                Pairs::Encoded(form) => ("body", form.into()),
            });
            return;
        }
        let clean = self.secrets.scrub(text);
        self.body = Some(match json_value(&clean).filter(|_| is_structure && media.contains("json")) {
            Some(json) if !media.contains("ndjson") => ("json", json),
            _ if media.contains("json") => ("body", clean.raw_outside_quotes().into()),
            _ => ("body", clean.into()),
        });
    }

    pub fn file_body(&mut self, path: &Text, media: &str) {
        self.content_type.get_or_insert_with(|| media.into());
        self.note(format!("the job sends the file {path}; a relative path starts from the job's folder"));
        self.body = Some(("body_file", path.clone().into()));
    }

    /// Writes `multipart/form-data` out as text. A field without a value is a file.
    pub fn multipart_body(&mut self, fields: &[(String, Option<Text>)]) {
        let mut body = Text::default();
        for (name, value) in fields {
            let Some(value) = value else {
                self.note(format!(
                    "the file in the multipart field `{name}` is left out; only text fields are sent"
                ));
                continue;
            };
            let quoted = name.replace('"', "%22").replace('\r', "%0D").replace('\n', "%0A");
            body.push_str(&format!(
                "--{BOUNDARY}\r\nContent-Disposition: form-data; name=\"{quoted}\"\r\n\r\n"
            ));
            body.append(&self.secrets.guard(name, value));
            body.push_str("\r\n");
        }
        body.push_str(&format!("--{BOUNDARY}--\r\n"));
        self.content_type = Some(format!("multipart/form-data; boundary={BOUNDARY}").as_str().into());
        self.body = Some(("body", body.into()));
    }
}

/// JSON text as a setting, if TOML can say the same: it has no null, and no key twice.
pub(super) fn json_value(text: &Text) -> Option<Value> {
    let valid = flumen_codecs::json::validate(text.outline().as_bytes(), &Default::default()).ok()?;
    convert(text, valid, MAX_TABLE_DEPTH)
}

fn convert(text: &Text, value: &[u8], depth: usize) -> Option<Value> {
    let depth = depth.checked_sub(1)?;
    let string = |quoted: &[u8]| {
        let range = text.range_of(quoted);
        let escaped = text.slice(range.start + 1..range.end - 1);
        let string = escaped.map_literals(|part| span::text(format!("\"{part}\"").as_bytes()).into_owned());
        // Half a surrogate pair has no spelling in TOML.
        (!string.outline().contains(char::REPLACEMENT_CHARACTER)).then_some(string)
    };
    match span::kind(value) {
        Kind::Null => None,
        Kind::Bool | Kind::Number => {
            Some(Value::Bare(text.slice(text.range_of(value)).literal()?.to_owned()))
        }
        Kind::String => string(value).map(Value::from),
        Kind::Array => span::elements(value)
            .map(|item| convert(text, item, depth))
            .collect::<Option<_>>()
            .map(Value::List),
        Kind::Object => {
            let (mut table, mut names) = (Table::default(), HashSet::new());
            for (key, member) in span::members(value) {
                let name = string(key).filter(|name| names.insert(name.clone()))?;
                table.add(name.to_string(), convert(text, member, depth)?);
            }
            Some(table.into())
        }
    }
}
