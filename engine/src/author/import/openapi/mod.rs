//! OpenAPI 3 and Swagger 2.

mod inputs;
mod schema;
mod security;

use http::header::{HeaderMap, HeaderValue, LINK};

use self::schema::Schemas;
use super::listing::Declared;
use super::location::{UNKNOWN_HOST, is_url_data};
use super::names::identifier;
use super::node::Node;
use super::request::{PLACEHOLDER, Request};
use super::{Error, Operation, Text, brief};
use crate::net::Url;

const METHODS: [&str; 9] = ["get", "put", "post", "delete", "options", "head", "patch", "trace", "query"];

/// The operations, and notes on the paths that could not be read.
pub(super) fn operations(root: &Node) -> Result<(Vec<Operation>, Vec<String>), Error> {
    let schemas = Schemas::new(root);
    let mut found = Vec::new();
    let paths = root.get("paths").members().enumerate();
    for (path_index, (path, item)) in paths.filter(|(_, (path, _))| !path.starts_with("x-")) {
        let item = schemas.resolve(item)?;
        for (method_index, method) in
            METHODS.iter().enumerate().filter(|(_, method)| !item.get(method).is_null())
        {
            let operation = item.get(method);
            let name = match operation.get("operationId").text() {
                "" => identifier(&format!("{method} {path}")),
                id => id.to_owned(),
            };
            let (method, place) = (method.to_ascii_uppercase(), vec![path_index, method_index]);
            found.push(Operation {
                name,
                method,
                path: path.to_owned(),
                summary: summary(operation).to_owned(),
                place,
            });
        }
    }
    Ok((found, schemas.notes.take()))
}

/// Fills in `request` for `listed`. A relative server starts from `source`, where the document came from.
pub(super) fn fill(
    root: &Node,
    listed: &Operation,
    source: Option<&Url>,
    request: &mut Request,
) -> Result<(), Error> {
    let schemas = Schemas::new(root);
    let (path, item) = root.get("paths").members().nth(listed.place[0]).unwrap_or(("", &Node::Null));
    let item = schemas.resolve(item)?;
    let operation = item.get(METHODS[listed.place[1]]);
    let api = root.get("info").get("title").text();
    request.title = format!("{api}: {}. {}", listed.name, listed.summary);
    if operation.get("deprecated").is_true() {
        request.note("the operation is deprecated");
    }
    let mut reader = Reader { root, item, operation, source, schemas, cookies: Vec::new(), request };
    reader.server();
    reader.security()?;
    let parameters = reader.parameters()?;
    reader.inputs(path, &parameters)?;
    reader.response(&parameters)?;
    reader.schemas.notes.take().into_iter().for_each(|note| reader.request.note(note));
    Ok(())
}

struct Reader<'a> {
    root: &'a Node,
    /// The path item that holds the operation.
    item: &'a Node,
    operation: &'a Node,
    source: Option<&'a Url>,
    schemas: Schemas<'a>,
    /// The names of the cookies that the operation requires.
    cookies: Vec<&'a str>,
    request: &'a mut Request,
}

impl<'a> Reader<'a> {
    /// The operation's own `key`, or else that of its path or the document.
    fn inherited(&self, key: &str) -> &'a Node {
        self.operation.get(key).or(self.item.get(key)).or(self.root.get(key))
    }

    fn server(&mut self) {
        let owners = [self.operation, self.item, self.root];
        let server =
            owners.iter().find_map(|owner| owner.get("servers").items().first()).unwrap_or(&Node::Null);
        let written = match (self.root.get("host").text(), self.root.get("basePath").text()) {
            ("", "") => server.get("url").text().to_owned(),
            ("", path) => path.to_owned(),
            (host, path) => {
                let schemes: Vec<_> = self.inherited("schemes").items().iter().map(Node::text).collect();
                let is_plain = schemes.contains(&"http") && !schemes.contains(&"https");
                format!("{}://{host}{path}", if is_plain { "http" } else { "https" })
            }
        };
        let mut url = fill_braces(&written, |name| {
            let variable = server.get("variables").get(name);
            match variable.get("default").text() {
                "" => self.request.var(name, PLACEHOLDER, "the definition has no default"),
                value if is_url_data(value) => {
                    let value = self.request.secrets.guard(name, &value.into());
                    self.request.var(name, value, &brief(variable.get("description").text()))
                }
                value => value.into(),
            }
        });
        if !url.outline().contains("://") {
            url = self.absolute(&url);
        }
        let path = self.request.locate_host(&url.cut("?").0);
        self.request.base_url.append(&path.part(path.outline().trim_end_matches('/')));
    }

    /// `url` from where the document was fetched, or else from a variable.
    fn absolute(&mut self, url: &Text) -> Text {
        let path = url.part(url.outline().trim_start_matches(['.', '/']));
        let relative = url.literal().filter(|url| !url.is_empty());
        let start = match self.source {
            _ if url.outline().starts_with("//") => "https:/".into(),
            Some(source) if let Some(Ok(joined)) = relative.map(|url| source.join(url)) => {
                return joined.expose().as_str().into();
            }
            Some(source) => source.origin().to_string().as_str().into(),
            None => {
                self.request.note("the definition does not name its server; set the variable `server`");
                self.request.var("server", UNKNOWN_HOST, "where the API is")
            }
        };
        Text::join([&start, &path], "/")
    }

    /// Asks for JSON where there is a choice, and reads `records` and `paginate` off the response's schema.
    fn response(&mut self, parameters: &[&'a Node]) -> Result<(), Error> {
        let responses = self.operation.get("responses");
        let success = responses
            .members()
            .filter(|(status, _)| status.starts_with('2'))
            .min_by_key(|(status, _)| *status);
        let response =
            self.schemas.resolve(success.map_or(responses.get("default"), |(_, response)| response))?;
        let offered = self.media_types(response, "produces");
        let json = offered.iter().find(|media| media.contains("json"));
        if let Some(json) = json.filter(|_| offered.len() > 1 && !self.request.headers.has("accept")) {
            self.request.header("Accept", &(*json).into(), true);
        }
        let content = response.get("content");
        let schema = json
            .map_or(content.get("*/*"), |json| content.get(json))
            .get("schema")
            .or(response.get("schema"));
        if schema.is_null() {
            return Ok(());
        }
        let mut headers = HeaderMap::new();
        if response.get("headers").members().any(|(name, _)| name.eq_ignore_ascii_case("link")) {
            headers.insert(LINK, HeaderValue::from_static("</>; rel=next"));
        }
        let mut query = Vec::new();
        for parameter in parameters.iter().filter(|parameter| parameter.get("in").text() == "query") {
            let schema = self.schemas.schema(parameter.get("schema").or(parameter))?;
            let [minimum, default, maximum] =
                ["minimum", "default", "maximum"].map(|key| schema.get(key).text().parse().ok());
            query.push(Declared { name: parameter.get("name").text().to_owned(), minimum, default, maximum });
        }
        self.request.learn(&headers, self.schemas.outline("", schema, 3)?.json().as_bytes(), &query);
        Ok(())
    }

    /// The media types of a body or response: its `content`, or in Swagger the list under `key`.
    fn media_types(&self, holder: &'a Node, key: &str) -> Vec<&'a str> {
        let listed = self.inherited(key).items().iter().map(Node::text);
        holder.get("content").members().map(|(media, _)| media).chain(listed).collect()
    }
}

fn summary(operation: &Node) -> &str {
    let texts = ["summary", "description"].map(|key| operation.get(key).text().trim());
    texts.into_iter().find(|text| !text.is_empty()).unwrap_or_default()
}

/// `template` with `value` in place of each `{name}`.
fn fill_braces(template: &str, mut value: impl FnMut(&str) -> Text) -> Text {
    let mut text = Text::default();
    for piece in template.split_inclusive('}') {
        match piece.strip_suffix('}').and_then(|piece| piece.rsplit_once('{')) {
            Some((before, name)) => {
                text.push_str(before);
                text.append(&value(name));
            }
            None => text.push_str(piece),
        }
    }
    text
}
