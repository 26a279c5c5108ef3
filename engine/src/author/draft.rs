//! A job to print, and its TOML.

use std::fmt::{self, Display, Write as _};

use crate::paging::Hint;

/// A table whose line would be longer than this gets a section of its own.
const WIDTH: usize = 100;

/// A job with one connection and one step. It displays as TOML, without its empty tables.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Draft {
    /// The comment at the top, a line each.
    pub comments: Vec<String>,
    /// `[vars]`.
    pub vars: Table,
    /// `[connections.api]`.
    pub connection: Table,
    /// `[[step]]`.
    pub step: Table,
    /// `[output]`.
    pub output: Table,
}

/// Settings, in the order in which they are printed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Table(Vec<Entry>);

/// One setting.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    key: String,
    value: Value,
    comment: String,
    enabled: bool,
}

/// A setting's value.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// A string, in which `{{ }}` is a placeholder. See [`Value::literal`] for other people's text.
    Text(String),
    /// A number or boolean, as JSON spells it.
    Bare(String),
    /// An array.
    List(Vec<Value>),
    /// A table. Comments and disabled entries are printed only for those that a step or connection holds directly.
    Table(Table),
}

/// `text` as a template that renders as `text`.
pub fn literal(text: &str) -> String {
    text.replace("{{", "{{ '{{' }}")
}

impl Value {
    /// Text that stands for itself, braces and all.
    pub fn literal(text: &str) -> Self {
        Self::Text(literal(text))
    }
}

impl From<&str> for Value {
    fn from(template: &str) -> Self {
        Self::Text(template.to_owned())
    }
}

impl From<String> for Value {
    fn from(template: String) -> Self {
        Self::Text(template)
    }
}

impl From<u64> for Value {
    fn from(number: u64) -> Self {
        Self::Bare(number.to_string())
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self::Bare(flag.to_string())
    }
}

impl From<Table> for Value {
    fn from(table: Table) -> Self {
        Self::Table(table)
    }
}

impl From<&Hint> for Table {
    fn from(hint: &Hint) -> Self {
        hint.settings().fold(Self::default(), |table, (key, text)| table.with(key, Value::literal(text)))
    }
}

impl Entry {
    /// Puts a comment at the end of its line.
    pub fn comment(&mut self, text: impl Into<String>) -> &mut Self {
        self.comment = text.into();
        self
    }

    /// With `false`, it is printed commented out.
    pub fn enabled(&mut self, enabled: bool) -> &mut Self {
        self.enabled = enabled;
        self
    }

    /// Its table, if that does not fit on one line.
    fn section(&self) -> Option<&Table> {
        let Value::Table(table) = &self.value else { return None };
        let is_plain = table.0.iter().all(|entry| entry.enabled && entry.comment.is_empty());
        (self.enabled && (!is_plain || self.key.len() + self.value.to_string().len() > WIDTH))
            .then_some(table)
    }
}

impl Table {
    /// Adds a setting. If an enabled one has the same key when it is printed, the first wins.
    pub fn add(&mut self, key: impl Into<String>, value: impl Into<Value>) -> &mut Entry {
        self.0.push_mut(Entry { key: key.into(), value: value.into(), comment: String::new(), enabled: true })
    }

    /// This table with one more setting.
    #[must_use]
    pub fn with(mut self, key: impl Into<String>, value: impl Into<Value>) -> Self {
        self.add(key, value);
        self
    }

    /// Adds `table` under `key`, unless it is empty.
    pub fn add_table(&mut self, key: &str, table: Self) {
        if !table.is_empty() {
            self.add(key, table);
        }
    }

    /// Adds the entries of `other`.
    pub fn append(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// Whether it has no entry, enabled or not.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The text under `key`.
    pub fn text(&self, key: &str) -> Option<&str> {
        let entry = self.0.iter().find(|entry| entry.key == key)?;
        if let Value::Text(text) = &entry.value { Some(text) } else { None }
    }

    /// Each entry, and whether it is in force. TOML refuses a key that comes twice.
    fn entries(&self) -> impl Iterator<Item = (&Entry, bool)> {
        let mut seen = std::collections::HashSet::new();
        self.0.iter().map(move |entry| (entry, entry.enabled && seen.insert(&entry.key)))
    }
}

impl Draft {
    /// Puts a placeholder for `reference`, whose value is `text`, wherever `text` is written out.
    pub fn substitute(&mut self, text: &str, reference: &str) {
        let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._~".contains(&byte));
        let tables = [&mut self.vars, &mut self.connection, &mut self.step];
        for entry in tables.into_iter().flat_map(|table| &mut table.0) {
            // In these, what was written is escaped already.
            let is_raw = !is_plain && ["base_url", "url", "body"].contains(&entry.key.as_str());
            let placeholder = format!("{{{{ {reference}{} }}}}", if is_raw { " | raw" } else { "" });
            entry.substitute(&literal(text), &placeholder);
        }
    }
}

impl Entry {
    fn substitute(&mut self, text: &str, placeholder: &str) {
        self.comment = self.comment.replace(text, placeholder);
        self.value.substitute(text, placeholder);
    }
}

impl Value {
    fn substitute(&mut self, text: &str, placeholder: &str) {
        let outside_placeholders = |template: &str| {
            let pieces = template.split_inclusive("}}").map(|piece| {
                let (written, rest) = piece.split_at(piece.find("{{").unwrap_or(piece.len()));
                written.replace(text, placeholder) + rest
            });
            pieces.collect()
        };
        match self {
            Self::Text(template) => *template = outside_placeholders(template),
            Self::Bare(_) => {}
            Self::List(items) => items.iter_mut().for_each(|item| item.substitute(text, placeholder)),
            Self::Table(table) => {
                for entry in &mut table.0 {
                    entry.key = outside_placeholders(&entry.key);
                    entry.substitute(text, placeholder);
                }
            }
        }
    }
}

impl Display for Draft {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut out = String::new();
        for comment in &self.comments {
            writeln!(out, "{}", format!("# {}", one_line(comment)).trim_end())?;
        }
        let tables = [
            ("[vars]", None, &self.vars),
            ("[connections.api]", Some("connections.api"), &self.connection),
            ("[[step]]", Some("step"), &self.step),
            ("[output]", None, &self.output),
        ];
        for (heading, path, table) in tables.into_iter().filter(|(.., table)| !table.is_empty()) {
            writeln!(out, "\n{heading}")?;
            write_table(&mut out, table, path)?;
        }
        f.write_str(out.trim_start())
    }
}

/// Writes a line for each entry. Given the table's `path`, long inner tables follow as sections.
fn write_table(out: &mut String, table: &Table, path: Option<&str>) -> fmt::Result {
    let mut sections = String::new();
    for (entry, in_force) in table.entries() {
        let key = Key(&entry.key);
        let comment = one_line(&entry.comment);
        let comment = if comment.is_empty() { comment } else { format!("  # {comment}") };
        match path.zip(entry.section()).filter(|_| in_force) {
            Some((path, inner)) => {
                writeln!(sections, "\n[{path}.{key}]{comment}")?;
                write_table(&mut sections, inner, None)?;
            }
            None => writeln!(out, "{}{key} = {}{comment}", if in_force { "" } else { "# " }, entry.value)?,
        }
    }
    out.write_str(&sections)
}

/// Always one line, so that a `#` before it disables all of it.
impl Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => write_string(f, text),
            Self::Bare(text) => f.write_str(text),
            Self::List(items) => {
                write!(f, "[{}]", items.iter().map(Self::to_string).collect::<Vec<_>>().join(", "))
            }
            Self::Table(table) => {
                let in_force = table.entries().filter(|(_, in_force)| *in_force);
                let pairs: Vec<_> =
                    in_force.map(|(entry, _)| format!("{} = {}", Key(&entry.key), entry.value)).collect();
                if pairs.is_empty() { f.write_str("{}") } else { write!(f, "{{ {} }}", pairs.join(", ")) }
            }
        }
    }
}

struct Key<'a>(&'a str);

impl Display for Key<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_bare =
            !self.0.is_empty() && self.0.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b));
        if is_bare { f.write_str(self.0) } else { write_string(f, self.0) }
    }
}

fn write_string(f: &mut fmt::Formatter<'_>, text: &str) -> fmt::Result {
    if text.contains(['"', '\\']) && !text.contains(|c| c == '\'' || is_hidden(c)) {
        return write!(f, "'{text}'");
    }
    f.write_char('"')?;
    for c in text.chars() {
        match c {
            '"' | '\\' => write!(f, "\\{c}")?,
            '\n' => f.write_str("\\n")?,
            '\r' => f.write_str("\\r")?,
            '\t' => f.write_str("\\t")?,
            _ if is_hidden(c) => write!(f, "\\u{:04X}", u32::from(c))?,
            _ => f.write_char(c)?,
        }
    }
    f.write_char('"')
}

/// `text` on one line, without characters that a terminal or an editor would act on.
pub fn one_line(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || is_hidden(c)).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join(" ")
}

/// Control characters, line separators, and those that reorder the text around them.
fn is_hidden(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}')
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::expr::Template;

    #[test]
    fn short_tables_stay_inline_and_commented_ones_become_sections() {
        let mut draft = Draft { comments: vec!["List pets".into()], ..Draft::default() };
        let mut query = Table::default().with("limit", 10);
        query.add("a b", "").enabled(false).comment("optional");
        draft.step.add_table("query", query);
        draft.step.add("url", "/pets");
        draft.step.add("paginate", Table::default().with("type", "link"));
        let expected = "# List pets\n\n[[step]]\nurl = \"/pets\"\npaginate = { type = \"link\" }\n\n\
                        [step.query]\nlimit = 10\n# \"a b\" = \"\"  # optional\n";
        assert_eq!(draft.to_string(), expected);
    }

    #[test]
    fn any_text_stays_text() {
        let pieces = [
            "{",
            "}",
            "{{ env.X }}",
            "'",
            "\"",
            "\\",
            "\n",
            "\r",
            "\0",
            "\u{7f}",
            "\u{2028}",
            "#",
            "x = 1",
            "é",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let text: String = (0..random.usize(..6)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let mut draft = Draft { comments: vec![text.clone()], ..Draft::default() };
            draft.vars.add(&text, Value::literal(&text)).comment(&text);
            draft.vars.add(&text, "a second use of the key");
            draft.vars.add("off", text.as_str()).enabled(false);
            let job: toml::Table = draft.to_string().parse().unwrap();
            let vars = job["vars"].as_table().unwrap();
            assert_eq!((job.len(), vars.len()), (1, 1), "{draft}");
            assert_eq!(Template::parse(vars[&text].as_str().unwrap()).unwrap().literal(), Some(&*text));
        }
    }
}
