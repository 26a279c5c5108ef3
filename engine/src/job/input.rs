//! `[input]`, `--input` and `--replay`.

use std::path::{Path, PathBuf};

use flumen_codecs::charset::Transcoder;
use flumen_codecs::json::Key;

use super::node::{Node, Value};
use super::problem::Problem;
use super::reader::Reader;
use super::scope::{Rows, Sees};
use crate::exchange::plan::{Action, FaultKind, Policy, StepPlan};
use crate::expr::{self, Condition, JsonTemplate, Reference, Root, Scope, Template};
use crate::run::plan::InputPlan;
use crate::store::input::{FileSettings, InputSettings, QuerySettings, Range, Select, Source};
use crate::store::{ColumnType, Database, Format};

const FILE_KEYS: [&str; 4] = ["format", "delimiter", "encoding", "skip_lines"];

impl Reader<'_> {
    /// The rows that reach the first step.
    pub fn input_rows(&self) -> Rows {
        match self.root.get("input") {
            _ if self.overrides.input.is_some() => Rows::Unknown,
            Some(input) if input.get("range").is_some() => Rows::Known(vec!["start".into(), "end".into()]),
            Some(_) => Rows::Unknown,
            None => Rows::None,
        }
    }

    /// The input, if the job has one. `first` is the step that its rows reach.
    pub fn input(&self, first: Option<&StepPlan>) -> Option<InputPlan> {
        let blank = Node::empty_table();
        let node = self.root.get("input").or(self.overrides.input.as_ref().map(|_| &blank))?;
        let rows = self.input_rows();
        let sees = Sees { row: Some(&rows), record: true, ..Sees::default() };
        let filter = self.get(node, "where", |_, filter| self.condition(filter, &sees));
        let limit = self.get(node, "limit", Self::count);
        let types = self.types(node);
        let source = match &self.overrides.input {
            Some(path) => Some(self.file(self.given_path(path, "--input"), node)),
            None => self.source(node),
        };
        let tested = filter.iter().flat_map(Condition::references).filter_map(column_of).collect();
        Some(InputPlan {
            settings: InputSettings { source: source?, types, tested },
            filter,
            limit,
            shard: self.overrides.shard,
            on_error: first.map(policy_for_broken_lines).unwrap_or_default(),
        })
    }

    /// The file of `--replay`.
    pub fn replay(&self) -> Option<InputSettings> {
        let path = self.given_path(self.overrides.replay.as_ref()?, "--replay");
        let file = FileSettings { path, format: Some(Format::Ndjson), ..FileSettings::default() };
        Some(InputSettings { source: Source::File(file), ..InputSettings::default() })
    }

    /// The file that `option` names, or `None` for standard input.
    fn given_path(&self, path: &Path, option: &str) -> Option<PathBuf> {
        if path == "-" {
            return None;
        }
        if let Err(error) = path.metadata() {
            let problem = Problem::new(None, format!("cannot read {}: {error}", path.display()));
            self.lacking(problem.help(format!("the path after `{option}` starts from the current folder")));
        }
        Some(path.to_owned())
    }

    fn source(&self, node: &Node) -> Option<Source> {
        let Some(source) = self.one_of(node, &["path", "database", "range"]) else {
            return self.fail(
                node.key,
                "`[input]` does not say what to read",
                "add `path`, `database` or `range`",
            );
        };
        if source.name != "database" {
            self.refuse(node, &["table", "query"], "without `database`", "add `database`, or remove it");
        }
        if source.name != "path" {
            self.refuse(node, &FILE_KEYS, "without `path`", "it describes a file; remove it");
        }
        match source.name.as_str() {
            "path" => {
                let path = Some(self.path(source)?).filter(|path| path != "-");
                // A replay reads its rejects in place of the input, which may be gone by now.
                if path.is_some() && self.overrides.replay.is_none() {
                    self.existing_path(source);
                }
                Some(self.file(path, node))
            }
            "range" => self.range(source).map(Source::Range),
            _ => {
                let database = self.database(source);
                let what = self
                    .one_of(node, &["table", "query"])
                    .or_else(|| self.required(node, "table", "\"orders\""))?;
                let select = match what.name.as_str() {
                    "table" => Select::Table(self.text(what)?),
                    _ => Select::Query(self.with_bookmarks(what, |query, scope| query.sql(scope))?),
                };
                Some(Source::Query(QuerySettings { database: database?, select }))
            }
        }
    }

    fn file(&self, path: Option<PathBuf>, node: &Node) -> Source {
        // The job's keys describe its own file, and apply to that of `--input` only where they can.
        let is_own = self.overrides.input.is_none();
        let (named, implied) = (self.file_format(node), path.as_deref().and_then(Format::of));
        let format = if is_own { named.or(implied) } else { implied.or(named) };
        if is_own && matches!(format, Some(Format::Ndjson | Format::Json | Format::Parquet)) {
            self.refuse(
                node,
                &["delimiter", "skip_lines"],
                "with a file that is not CSV",
                "remove it, or add `format = \"csv\"`",
            );
        }
        if is_own && format == Some(Format::Parquet) {
            self.refuse(node, &["encoding"], "with Parquet", "remove it");
        }
        let delimiter = self.get(node, "delimiter", Self::delimiter);
        let skip_lines = self.get(node, "skip_lines", Self::count);
        Source::File(FileSettings {
            path,
            format: format.or((delimiter.is_some() || skip_lines.is_some()).then_some(Format::Csv)),
            delimiter,
            encoding: self.get(node, "encoding", Self::encoding),
            skip_lines,
        })
    }

    pub fn delimiter(&self, node: &Node) -> Option<u8> {
        match self.text(node)?.as_bytes() {
            br"\t" => Some(b'\t'),
            &[byte] if !matches!(byte, b'"' | b'\r' | b'\n') => Some(byte),
            _ => self.fail(
                node.span,
                "`delimiter` must be one ASCII character",
                r#"write it as in ";", "|" or "\t""#,
            ),
        }
    }

    pub fn encoding(&self, node: &Node) -> Option<String> {
        let label = self.text(node)?;
        if Transcoder::new(&label).is_none() {
            let help = "use a name such as \"windows-1252\", \"utf-16le\" or \"shift_jis\"";
            return self.fail(node.span, format!("`{label}` is not a known encoding"), help);
        }
        Some(label)
    }

    fn range(&self, node: &Node) -> Option<Range> {
        let bound = |node: &Node| match node.value {
            Value::Text(_) => {
                self.with_bookmarks(node, |text, scope| JsonTemplate::Text(text.clone()).json(scope))
            }
            _ => self.constant_json(node),
        };
        let [from, to] =
            [("from", "0"), ("to", "1000")].map(|(key, example)| bound(self.required(node, key, example)?));
        let step = node.get("step").map_or(Some(b"1".into()), |step| self.constant_json(step));
        self.accept(node, Range::new(&from?, &to?, &step?))
    }

    /// Renders a setting that may also read bookmarks, as they stood when the run began.
    fn with_bookmarks<T>(
        &self,
        node: &Node,
        render: impl FnOnce(&Template, &Scope) -> Result<T, expr::Error>,
    ) -> Option<T> {
        let template = self.parse_template(node)?;
        let sees = Sees { bookmarks: Some(&self.bookmark_names()), ..Sees::default() };
        self.check_template(node, &template, &sees).then_some(())?;
        let mut globals = self.globals.clone();
        for reference in template.references().filter(|reference| reference.root() == Root::Bookmark) {
            let name = reference.name()?;
            let mut steps = self.root.items_of("step").iter();
            let (step, bookmark) = steps.find_map(|step| Some((step, step.get("bookmark")?.get(name)?)))?;
            // A run that continues must find the same input.
            let is_steady = bookmark.get("per").is_none() && !self.follows(step);
            let Some(start) = bookmark.get("start").filter(|_| is_steady) else {
                return self.fail(
                    node.span,
                    format!("the input needs `{reference}` to have one value for the whole run"),
                    "give the bookmark a `start` and no `per`, on a step without `stream.follow`",
                );
            };
            let is_unordered = |step| self.get(step, "ordered", Self::flag) == Some(false);
            if bookmark.get("value").is_some() && self.root.items_of("step").iter().any(is_unordered) {
                let message = format!("with `ordered = false`, `{reference}` may not come from the last row");
                return self.fail(node.span, message, "remove `ordered`, or keep the bookmark by `max`");
            }
            globals.bookmarks.entry(name.into()).or_insert(self.constant_json(start)?.into());
        }
        self.accept(node, render(&template, &Scope::new(&globals)))
    }

    /// The `format` of an input or output.
    pub fn file_format(&self, table: &Node) -> Option<Format> {
        let formats = [
            ("ndjson", Format::Ndjson),
            ("json", Format::Json),
            ("csv", Format::Csv),
            ("tsv", Format::Tsv),
            ("parquet", Format::Parquet),
        ];
        self.choose(table, "format", &formats)
    }

    /// The `types` of an input or output.
    pub fn types(&self, table: &Node) -> Vec<(String, ColumnType)> {
        let column = |entry: &Node| {
            Some((entry.name.clone(), self.accept(entry, self.text(entry)?.parse::<ColumnType>())?))
        };
        table.entries_of("types").iter().filter_map(column).collect()
    }

    pub fn database(&self, node: &Node) -> Option<Database> {
        let text = match node.scalar()?.split_once(':') {
            Some(("sqlite", _)) => self.text(node)?,
            Some(_) => self.url_text(node)?,
            None => self.text(node)?,
        };
        self.accept(node, Database::parse(&text, &self.dir(node)))
    }
}

/// The column of an input row that `reference` starts from.
fn column_of(reference: &Reference) -> Option<String> {
    let keys = match reference.root() {
        Root::Column | Root::Row => reference.keys(),
        _ => reference.path()?.keys()?,
    };
    if let Key::Name(name) = keys.first()? { Some(name.clone()) } else { None }
}

/// What the step does with a record that is not valid.
fn policy_for_broken_lines(step: &StepPlan) -> Policy {
    let for_parse = step.rules.iter().filter(|rule| {
        rule.errors.contains(&FaultKind::Parse) && rule.statuses.is_empty() && rule.when.is_none()
    });
    let mut policies = for_parse
        .filter_map(|rule| if let Some(Action::Apply(policy)) = rule.action { Some(policy) } else { None });
    policies.next().unwrap_or(step.on_error)
}
