//! Words the errors of the TOML parser for people who do not write TOML every day.

use super::node::Span;
use super::problem::Problem;

pub(super) const WINDOWS_PATH: &str =
    r"put a Windows path in single quotes, as in 'C:\data\rows.csv', or write it with /";
const CURLY_QUOTES: [char; 5] = ['“', '”', '„', '‘', '’'];

/// The parser's error, with advice if its line shows a common slip.
pub(super) fn explain(text: &str, file: usize, error: &toml::de::Error) -> Problem {
    let range = error.span().unwrap_or_default();
    let (before, after) = text.split_at(text.floor_char_boundary(range.start));
    let line_start = before.rfind('\n').map_or(0, |at| at + 1);
    let line = text[line_start..].lines().next().unwrap_or_default();
    let message = error.message();
    let here = |message: &str| Problem::new(Span::new(file, range.clone()), message);

    // Inside a proper string these characters are only text.
    let stray = |wanted: &[char]| {
        let (at, found) = line.char_indices().find(|(_, found)| wanted.contains(found))?;
        let is_quoted = line[..at].matches(['"', '\'']).count() % 2 == 1;
        (!is_quoted || message.contains("string"))
            .then(|| Span::new(file, line_start + at..line_start + at + found.len_utf8()))
    };
    if let Some(span) = stray(&CURLY_QUOTES) {
        return Problem::new(span, "this is a curly quote, as word processors type them")
            .help("use straight quotes: \"text\"");
    }
    if let Some(span) = stray(&['\u{a0}']) {
        return Problem::new(span, "this is a non-breaking space, as web pages have them")
            .help("replace it with an ordinary space");
    }
    if line.starts_with("```") {
        return here("this line is a Markdown fence").help("remove it, and the one at the end");
    }
    if line.trim_end().contains('\r') {
        return here("lines end in a lone carriage return").help("save the file with LF or CRLF line ends");
    }
    if message.contains("escape") || message.contains("unicode value") {
        return here("in double quotes, a backslash starts an escape").help(WINDOWS_PATH);
    }
    if message.starts_with("duplicate key") {
        return match line.trim_start().starts_with('[') {
            true if line.contains("step]") => {
                here("a step's header needs double brackets").help("start every step with `[[step]]`")
            }
            true => here("this table is defined twice").help("join the two into one"),
            false => here("this key is set twice")
                .help("remove one of the two, or start a new `[[step]]` between them"),
        };
    }
    let problem = here(&format!("this is not valid TOML: {message}"));
    let value = line.split_once('=').map(|(_, value)| value.trim_start());
    if value.is_some_and(|value| value.starts_with("{{")) || after.starts_with("{ ") && before.ends_with('{')
    {
        problem.help("put a template in quotes: \"{{ var.name }}\"")
    } else if message.contains("expected `=`") && line.contains(':') {
        problem.help("write `key = value`, also inside `{ }`; a colon is JSON and YAML")
    } else if message.contains("quoted")
        || value.is_some_and(|value| !value.starts_with(['"', '\'', '{', '[']))
    {
        problem.help("put text in quotes: key = \"text\"")
    } else if before[line_start..].ends_with('"') && !after.starts_with(char::is_whitespace) {
        problem.help("to have double quotes inside text, put single quotes around it: '{\"a\": 1}'")
    } else {
        problem
    }
}
