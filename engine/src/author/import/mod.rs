//! Jobs from OpenAPI, Swagger, Postman and HAR files, and from curl commands.
//!
//! Each importer fills in a `Request`, which replaces secrets by references to the environment and prints the
//! job. Nothing here reads a file or sends a request.

mod body;
mod curl;
mod har;
mod listing;
mod location;
mod names;
mod node;
mod openapi;
mod postman;
mod request;
mod secrets;
pub mod shell;
#[cfg(test)]
mod tests;
mod text;

use flumen_codecs::Limits;
use flumen_codecs::json::{self, span};

pub use self::text::Text;

use self::names::{Unique, plain};
use self::node::Node;
use self::request::Request;
use super::draft::{Draft, one_line};
use crate::job::closest;
use crate::net::Url;
use crate::secret::pattern;

/// Why a source cannot be imported.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// A source of requests.
pub struct Definition {
    source: Source,
    /// Where it was fetched from.
    url: Option<Url>,
    operations: Vec<Operation>,
    notes: Vec<String>,
}

enum Source {
    OpenApi(Node),
    Postman(Node),
    Har(Node),
    Curl(Vec<curl::Command>),
}

/// One request that a definition describes. Its texts are single lines, without secrets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Operation {
    /// What it is picked by; unique in its definition.
    pub name: String,
    /// Its HTTP method.
    pub method: String,
    /// Its path, after its host if that varies by request.
    pub path: String,
    /// What it does, or what it got.
    pub summary: String,
    /// Where it is in the source.
    place: Vec<usize>,
}

/// A job, and what its source had that it has not.
#[derive(Clone, Debug)]
pub struct Imported {
    /// The job. The notes are among its comments too.
    pub draft: Draft,
    /// What was not understood, or needs the user.
    pub notes: Vec<String>,
}

impl Definition {
    /// Works out what kind of source `bytes` is, and reads it. A relative server starts from `url`.
    pub fn parse(bytes: &[u8], url: Option<Url>) -> Result<Self, Error> {
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
        if is_malformed {
            return Err(Error(
                "the source is not UTF-8 text; save it as UTF-8, and unpack it if it is compressed".into(),
            ));
        }
        let (source, mut notes) = Source::detect(&text)?;
        let mut operations = match &source {
            Source::OpenApi(root) => {
                let (operations, unread) = openapi::operations(root)?;
                notes.extend(unread);
                operations
            }
            Source::Postman(root) => postman::operations(root),
            Source::Har(root) => har::operations(root),
            Source::Curl(commands) => {
                commands.iter().enumerate().map(|(at, command)| command.operation(at)).collect()
            }
        };
        if operations.is_empty() {
            let why: String = notes.first().map(|note| format!(": {note}")).unwrap_or_default();
            return Err(Error(format!("the source holds no HTTP request{why}")));
        }
        let mut names = Unique::default();
        for Operation { name, method, path, summary, .. } in &mut operations {
            *name = names.claim(&one_line(&secrets::masked(name)), "-");
            (*method, *path, *summary) = (one_line(method), one_line(&secrets::masked(path)), brief(summary));
        }
        Ok(Self { source, url, operations, notes })
    }

    /// What was not understood in the source as a whole.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// The operations that have every word of `filter` somewhere, in any letter case.
    pub fn list(&self, filter: &str) -> Vec<&Operation> {
        let filter = filter.to_lowercase();
        let matches = |Operation { name, method, path, summary, .. }: &&Operation| {
            let line = format!("{name} {method} {path} {summary}").to_lowercase();
            filter.split_whitespace().all(|word| line.contains(word))
        };
        self.operations.iter().filter(matches).collect()
    }

    /// The operation called `name`: in full, without its folders, or as `METHOD /path`. A lone one needs no name.
    pub fn pick(&self, name: Option<&str>) -> Result<&Operation, Error> {
        let name = match (name, &self.operations[..]) {
            (Some(name), _) => name,
            (None, [only]) => return Ok(only),
            (None, all) => {
                let count = all.len();
                return Err(Error(format!(
                    "there are {count} requests; see them with --list, and choose one with --pick NAME"
                )));
            }
        };
        let loose = plain(name);
        let ways: [&dyn Fn(&Operation) -> bool; 4] = [
            &|operation| operation.name == name,
            &|operation| format!("{} {}", operation.method, operation.path).eq_ignore_ascii_case(name),
            &|operation| plain(&operation.name) == loose,
            &|operation| plain(operation.short_name()) == loose,
        ];
        let mut found =
            ways.iter().map(|is_it| self.operations.iter().filter(|each| is_it(each)).collect::<Vec<_>>());
        match &found.find(|found| !found.is_empty()).unwrap_or_default()[..] {
            [operation] => Ok(operation),
            [] => Err(Error(format!("no request is called `{name}`; {}", self.suggest(name)))),
            several => Err(Error(format!("several requests answer to `{name}`; pick {}", either(several)))),
        }
    }

    fn suggest(&self, name: &str) -> String {
        let meant = closest(name, self.operations.iter().map(Operation::short_name));
        let meant = self.operations.iter().find(|operation| Some(operation.short_name()) == meant);
        match meant.map_or_else(|| self.list(name), |meant| vec![meant]) {
            likely if likely.is_empty() => "see the names with --list".into(),
            likely => format!("did you mean {}?", either(&likely)),
        }
    }

    /// The job for one of this definition's operations.
    pub fn import(&self, operation: &Operation) -> Result<Imported, Error> {
        let operation = self.pick(Some(&operation.name))?;
        let mut request = Request::new(&operation.method);
        match &self.source {
            Source::OpenApi(root) => openapi::fill(root, operation, self.url.as_ref(), &mut request)?,
            Source::Postman(root) => postman::fill(root, &operation.place, &mut request)?,
            Source::Har(root) => har::fill(root, operation.place[0], &mut request),
            Source::Curl(commands) => {
                self.notes.iter().for_each(|note| request.note(note));
                commands[operation.place[0]].fill(&mut request);
            }
        }
        Ok(request.finish(|_| ()))
    }
}

impl Source {
    fn detect(text: &str) -> Result<(Self, Vec<String>), Error> {
        let root = if text.trim_start().starts_with(['{', '[']) {
            Node::from_json(text)?
        } else if pattern(r#"(?m)^ *["']?(openapi|swagger)["']? *:"#).is_match(text) {
            Node::from_yaml(text)?
        } else if flumen_codecs::html::looks_like_html(text.as_bytes()) {
            return Err(Error(
                "the source is a web page; give the definition that it shows, often openapi.json".into(),
            ));
        } else if is_command(text) {
            return Self::commands(text);
        } else {
            Node::Null
        };
        let version = root.get("openapi").or(root.get("swagger")).text();
        let source = match version.split('.').next() {
            Some("2" | "3") => Self::OpenApi(root),
            _ if !version.is_empty() => {
                return Err(Error(format!(
                    "OpenAPI {} is not supported; convert it to version 2 or 3",
                    brief(version)
                )));
            }
            _ if !root.get("item").is_null() => Self::Postman(root),
            // Postman's own API wraps it.
            _ if !root.get("collection").get("item").is_null() => {
                Self::Postman(root.get("collection").clone())
            }
            _ if !root.get("log").get("entries").is_null() => Self::Har(root),
            _ if !root.get("requests").is_null() => {
                return Err(Error(
                    "this looks like a Postman collection of version 1; export it as version 2.1".into(),
                ));
            }
            _ => {
                return Err(Error(
                    "the source is not OpenAPI, Swagger, a Postman collection, HAR or a curl command".into(),
                ));
            }
        };
        Ok((source, Vec::new()))
    }

    fn commands(text: &str) -> Result<(Self, Vec<String>), Error> {
        let shell::Script { commands, mut notes } = shell::split(text)?;
        let mut found = Vec::new();
        for words in &commands {
            match words.iter().take(2).position(|word| curl::is_curl(word.outline())) {
                Some(at) => found.push(curl::Command::parse(&words[at + 1..])?),
                None if words[0].outline().starts_with('-') => {
                    return Err(Error(
                        "a line of the command starts with an option; end the line before it with \\".into(),
                    ));
                }
                None => {}
            }
        }
        if found.len() < commands.len() {
            notes.push("other commands, pipes and redirections are left out".into());
        }
        Ok((Self::Curl(found), notes))
    }
}

impl Operation {
    /// One that has no name of its own.
    fn recorded(method: String, path: &str, summary: &str, index: usize) -> Self {
        let last = path.split('/').rfind(|segment| !segment.is_empty()).unwrap_or_default();
        let name = names::identifier(&brief(&format!("{method} {last}"))).to_ascii_lowercase();
        Self { name, method, path: path.to_owned(), summary: summary.to_owned(), place: vec![index] }
    }

    fn short_name(&self) -> &str {
        self.name.rsplit('/').next().unwrap_or_default()
    }
}

/// A job that sends this request, with references to the environment in place of its secrets. `complete`
/// adds to it, and repeats no secret either.
pub fn from_request(
    method: &str,
    url: &str,
    headers: &[(String, String)],
    body: Option<&str>,
    complete: impl FnOnce(&mut Draft),
) -> Imported {
    let mut request = Request::new(method);
    request.locate(&url.into());
    for (name, value) in headers {
        request.header(name, &value.as_str().into(), true);
    }
    if let Some(body) = body {
        request.text_body(&body.into(), body::FORM);
    }
    request.finish(complete)
}

/// Whether a line of `text` runs curl, with or without a prompt before it.
pub fn is_command(text: &str) -> bool {
    pattern(r"(?im)^\s*(?:[$%>] +)?(?:\S*[/\\])?curl(?:\.exe)?\s").is_match(text)
}

fn either(operations: &[&Operation]) -> String {
    let names: Vec<_> = operations.iter().take(5).map(|operation| format!("`{}`", operation.name)).collect();
    names.join(" or ")
}

/// The start of a description, on one line and without secrets.
fn brief(text: &str) -> String {
    const MAX_CHARS: usize = 80;
    let line = one_line(&secrets::masked(text.trim_start().lines().next().unwrap_or_default()));
    match line.char_indices().nth(MAX_CHARS) {
        Some((end, _)) => {
            format!("{}…", line[..end].rsplit_once(' ').map_or(&line[..end], |(words, _)| words))
        }
        None => line,
    }
}

/// Whether `text` is a JSON object or array.
fn is_json(text: &str) -> bool {
    let value = json::validate(text.as_bytes(), &Limits::default());
    !text.starts_with('\u{feff}')
        && value.is_ok_and(|value| matches!(span::kind(value), span::Kind::Object | span::Kind::Array))
}
