//! What is wrong with a job, and how that is shown.

use std::cell::LazyCell;
use std::fmt;
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use super::node::Span;
use super::redact::redact;
use super::source::Source;
use crate::secret;

/// One mistake, as the checks find it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Problem {
    /// None for a mistake on the command line, or in a file that could not be read.
    pub span: Option<Span>,
    pub message: String,
    pub help: Option<String>,
    pub is_warning: bool,
}

impl Problem {
    pub fn new(span: impl Into<Option<Span>>, message: impl Into<String>) -> Self {
        Self { span: span.into(), message: message.into(), help: None, is_warning: false }
    }

    /// From another module's message, in which advice follows the first semicolon.
    pub fn worded(span: impl Into<Option<Span>>, text: &str) -> Self {
        match text.split_once("; ") {
            Some((message, help)) => Self::new(span, message).help(help),
            None => Self::new(span, text),
        }
    }

    pub fn warning(self) -> Self {
        Self { is_warning: true, ..self }
    }

    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }
}

/// The errors or warnings of a job, in the order of its lines. They show no secret.
///
/// `Display` prints each with its file, line and column, the line itself, and what to do.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Diagnostics(Vec<Diagnostic>);

#[derive(Clone, PartialEq, Eq)]
struct Diagnostic {
    is_warning: bool,
    message: String,
    help: Option<String>,
    quote: Option<Quote>,
}

/// One line of a file, with its secrets hidden and a part of it marked.
#[derive(Clone, PartialEq, Eq)]
struct Quote {
    path: String,
    line_number: usize,
    line: String,
    marked: Range<usize>,
}

impl Diagnostics {
    pub(super) fn new(mut problems: Vec<Problem>, sources: &[Source]) -> Self {
        // A connection's defaults are checked once for each step that inherits them.
        problems.sort_by(|a, b| (a.span, &a.message).cmp(&(b.span, &b.message)));
        problems.dedup();
        let redacted: Vec<_> = sources.iter().map(|source| LazyCell::new(|| redact(&source.text))).collect();
        let diagnostics = problems.into_iter().map(|problem| Diagnostic {
            is_warning: problem.is_warning,
            message: problem.message,
            help: problem.help,
            quote: problem.span.map(|span| Quote::new(&sources[span.file], &redacted[span.file], span)),
        });
        Self(diagnostics.collect())
    }

    /// Whether there is nothing to show.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The text to show, with terminal colours if `color`. It has no final line break.
    pub fn render(&self, color: bool) -> String {
        let renderer = if color { Renderer::styled() } else { Renderer::plain() };
        let texts: Vec<_> = self.0.iter().map(|diagnostic| renderer.render(&[diagnostic.group()])).collect();
        secret::mask(&texts.join("\n\n")).into_owned()
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(false))
    }
}

impl fmt::Debug for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{self}")
    }
}

impl std::error::Error for Diagnostics {}

impl Diagnostic {
    fn group(&self) -> Group<'_> {
        let level = if self.is_warning { Level::WARNING } else { Level::ERROR };
        let snippet = self.quote.as_ref().map(|quote| {
            Snippet::source(&quote.line)
                .path(&quote.path)
                .line_start(quote.line_number)
                .annotation(AnnotationKind::Primary.span(quote.marked.clone()))
        });
        Group::with_title(level.primary_title(&self.message))
            .elements(snippet)
            .elements(self.help.as_ref().map(|help| Level::HELP.message(help)))
    }
}

impl Quote {
    fn new(source: &Source, redacted: &str, span: Span) -> Self {
        let text = source.text.as_str();
        let (start, end) = match span.inside {
            Some((from, to)) => {
                let place = |offset| span.start + written_offset(&text[span.start..span.end], offset);
                (place(from), place(to).max(place(from) + 1))
            }
            None => (span.start, span.end),
        };
        let start = text.floor_char_boundary(start.min(text.trim_end().len()));
        let line_start = text[..start].rfind('\n').map_or(0, |at| at + 1);
        let line_index = text[..start].matches('\n').count();
        let line = redacted.lines().nth(line_index).unwrap_or_default().trim_end().to_owned();
        // Hiding keeps the number of characters, but not of bytes.
        let in_line = |at: usize| {
            let column = text[line_start..text.ceil_char_boundary(at)].chars().count();
            line.char_indices().nth(column).map_or(line.len(), |(at, _)| at)
        };
        let marked = in_line(start)..in_line(end.max(start));
        Self { path: source.label.clone(), line_number: line_index + 1, line, marked }
    }
}

/// Where the byte at `offset` of a TOML string's value lies in `written`, its spelling with quotes and escapes.
fn written_offset(written: &str, offset: usize) -> usize {
    let quotes = ["\"\"\"\r\n", "\"\"\"\n", "\"\"\"", "'''\r\n", "'''\n", "'''", "\"", "'"];
    let mut rest = quotes.iter().find_map(|quote| written.strip_prefix(quote)).unwrap_or(written);
    let has_escapes = written.starts_with('"');
    let mut seen = 0;
    while let (Some(first), true) = (rest.chars().next(), seen < offset) {
        let (length, decoded) = match (first, rest.as_bytes().get(1)) {
            ('\\', Some(letter @ (b'x' | b'u' | b'U'))) if has_escapes => {
                let length = match letter {
                    b'x' => 4,
                    b'u' => 6,
                    _ => 10,
                };
                let code = rest.get(2..length).and_then(|hex| u32::from_str_radix(hex, 16).ok());
                (length, code.and_then(char::from_u32).map_or(1, char::len_utf8))
            }
            ('\\', Some(next)) if has_escapes && next.is_ascii_whitespace() => {
                (rest.len() - rest[1..].trim_ascii_start().len(), 0)
            }
            ('\\', _) if has_escapes => (2, 1),
            _ => (first.len_utf8(), first.len_utf8()),
        };
        rest = rest.get(length..).unwrap_or_default();
        seen += decoded;
    }
    written.len() - rest.len()
}

/// Joins names as a sentence does: "`a`, `b` or `c`".
pub(super) fn either<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut names: Vec<_> = names.into_iter().map(|name| format!("`{name}`")).collect();
    match names.pop() {
        Some(last) if !names.is_empty() => format!("{} or {last}", names.join(", ")),
        last => last.unwrap_or_default(),
    }
}

/// The candidate that `wrong` is most likely a misspelling of.
pub(crate) fn closest<'a>(wrong: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let plain = |name: &str| name.to_lowercase().replace(['_', '-', ' '], "");
    let wrong = plain(wrong);
    let distances = candidates.into_iter().map(|name| (strsim::osa_distance(&wrong, &plain(name)), name));
    distances
        .min_by_key(|(distance, _)| *distance)
        .filter(|(distance, _)| distance * 3 <= wrong.len())
        .map(|(_, name)| name)
}

/// Advice for a name that is none of `candidates`: the likely one, or else all.
pub(super) fn suggest(wrong: &str, candidates: &[&str]) -> String {
    match closest(wrong, candidates.iter().copied()) {
        Some(name) => format!("did you mean `{name}`?"),
        None => format!("use {}", either(candidates.iter().copied())),
    }
}
