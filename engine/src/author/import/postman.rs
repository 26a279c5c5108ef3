//! Postman collections, versions 2.0 and 2.1.

use std::collections::HashMap;

use super::body::FORM;
use super::location::{UNKNOWN_HOST, decode, is_url_data, shown};
use super::node::Node;
use super::request::{PLACEHOLDER, Parameters, Request};
use super::{Error, Operation, Text, brief};
use crate::author::draft::Value;
use crate::secret::is_secret;

/// How deep variables may refer to each other.
const MAX_NESTING: usize = 16;
/// How many bytes the variables of one request may expand to.
const MAX_EXPANSION: usize = 4 << 20;

pub(super) fn operations(root: &Node) -> Vec<Operation> {
    let mut found = Vec::new();
    list(root, "", &[], &mut found);
    found
}

fn list(folder: &Node, prefix: &str, place: &[usize], found: &mut Vec<Operation>) {
    for (index, item) in folder.get("item").items().iter().enumerate() {
        let (name, place) =
            (format!("{prefix}{}", brief(item.get("name").text())), [place, &[index]].concat());
        match item.get("request") {
            Node::Null => list(item, &format!("{name}/"), &place, found),
            request => found.push(Operation {
                name,
                method: request.get("method").or(&"GET".into()).text().to_ascii_uppercase(),
                path: shown(&raw_url(request)),
                summary: description(request).to_owned(),
                place,
            }),
        }
    }
}

pub(super) fn fill(root: &Node, place: &[usize], request: &mut Request) -> Result<(), Error> {
    let mut scopes = vec![root];
    for index in place {
        scopes.insert(0, scopes[0].get("item").at(*index));
    }
    let item = scopes[0];
    let sent = item.get("request");
    request.title = format!("{}: {}", root.get("info").get("name").text(), item.get("name").text());
    let definitions = scopes.iter().rev().flat_map(|scope| scope.get("variable").items());
    let definitions = definitions.filter(|variable| is_enabled(variable));
    let definitions =
        definitions.map(|variable| (variable.get("key").or(variable.get("id")).text(), variable));
    let mut reader =
        Reader { request, definitions: definitions.collect(), references: HashMap::new(), expanded: 0 };

    reader.url(sent)?;
    match sent.get("header") {
        Node::Text(lines) => {
            for (name, value) in lines.lines().filter_map(|line| line.split_once(':')) {
                reader.header(name, value, true)?;
            }
        }
        headers => {
            for header in headers.items() {
                reader.header(header.get("key").text(), header.get("value").text(), is_enabled(header))?;
            }
        }
    }
    reader.body(sent.get("body"))?;
    let mut auths = [sent].into_iter().chain(scopes.iter().copied()).map(|scope| scope.get("auth"));
    if let Some(auth) = auths.find(|auth| !matches!(auth.get("type").text(), "" | "inherit")) {
        reader.auth(auth)?;
    }
    behavior(&scopes, request);
    scripts(&scopes, request);
    if let Some(saved) =
        item.get("response").items().iter().find(|saved| saved.get("code").text().starts_with('2'))
    {
        let headers =
            saved.get("header").items().iter().map(|pair| (pair.get("key").text(), pair.get("value").text()));
        request.learn_from_recording(headers, saved.get("body").text().as_bytes());
    }
    Ok(())
}

struct Reader<'a> {
    request: &'a mut Request,
    definitions: HashMap<&'a str, &'a Node>,
    /// What stands for each variable that has been used.
    references: HashMap<String, Text>,
    expanded: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Url,
    Other,
}

impl Reader<'_> {
    fn text(&mut self, text: &str) -> Result<Text, Error> {
        self.expand(text, Place::Other, 0)
    }

    /// `text` with a reference for each `{{name}}`.
    fn expand(&mut self, text: &str, place: Place, depth: usize) -> Result<Text, Error> {
        self.expanded += if depth > 0 { text.len() + 1 } else { 0 };
        if depth > MAX_NESTING || self.expanded > MAX_EXPANSION {
            return Err(Error(format!(
                "the collection's variables refer to each other past the limit of {MAX_NESTING} levels or {} MiB; \
                 look for one that holds itself",
                MAX_EXPANSION >> 20
            )));
        }
        let mut expanded = Text::default();
        for piece in text.split_inclusive("}}") {
            let found = piece.strip_suffix("}}").and_then(|piece| piece.rsplit_once("{{"));
            match found.filter(|(_, name)| !name.is_empty() && !name.contains(['{', '}', '"', '\n'])) {
                Some((before, name)) => {
                    expanded.push_str(before);
                    let value = self.variable(name, place, expanded.outline(), depth)?;
                    expanded.append(&value);
                }
                None => expanded.push_str(piece),
            }
        }
        Ok(expanded)
    }

    /// What stands for a variable that follows `before`.
    fn variable(&mut self, name: &str, place: Place, before: &str, depth: usize) -> Result<Text, Error> {
        let definition = self.definitions.get(name).copied().unwrap_or(&Node::Null);
        let written = definition.get("value").text();
        let starts_url = place == Place::Url && before.is_empty();
        if definition.get("type").text() == "secret" || is_secret(name, written) && !starts_url {
            return Ok(self.request.secrets.ask(name));
        }
        // A job's variable is always data, so one that gives the URL structure, or holds others, is written out.
        let is_base = written.contains("://") && !written.contains(['@', '?', '#']);
        let fits = place == Place::Other || if starts_url { is_base } else { is_url_data(written) };
        if written.contains("{{") || !written.is_empty() && !fits {
            return self.expand(written, place, depth + 1);
        }
        if let Some(reference) = self.references.get(name) {
            return Ok(reference.clone());
        }
        let reference = if written.is_empty() {
            let is_port = place == Place::Url && before.ends_with(':') && before.matches('/').count() <= 2;
            let placeholder = if starts_url {
                UNKNOWN_HOST
            } else if is_port {
                "443"
            } else {
                PLACEHOLDER
            };
            let why = if name.starts_with('$') {
                "Postman makes this up for each request"
            } else {
                "no value in the collection"
            };
            self.request.note(format!("set the variable `{name}`: {why}"));
            self.request.var(name, placeholder, why)
        } else {
            let value = self.request.secrets.scrub(&written.into());
            self.request.var(name, value, &brief(description(definition)))
        };
        self.references.insert(name.to_owned(), reference.clone());
        Ok(reference)
    }

    fn url(&mut self, sent: &Node) -> Result<(), Error> {
        let url = sent.get("url");
        let raw = self.expand(raw_url(sent).trim(), Place::Url, 0)?;
        let (location, query) = raw.cut("#").0.cut("?");
        let mut segments = Vec::new();
        for segment in location.outline().split('/') {
            let name = segment.strip_prefix(':').filter(|name| name.starts_with(char::is_alphabetic));
            segments.push(match name {
                Some(name) => self.path_variable(name, url)?,
                None => location.part(segment),
            });
        }
        let location = Text::join(&segments, "/");
        if url.get("query").items().is_empty() {
            self.request.locate(&Text::join([&location, &query], "?"));
            return Ok(());
        }
        self.request.locate(&location);
        self.request.query = self.parameters(url.get("query"), decode)?;
        Ok(())
    }

    fn path_variable(&mut self, name: &str, url: &Node) -> Result<Text, Error> {
        let definition =
            url.get("variable").items().iter().find(|variable| variable.get("key").text() == name);
        let definition = definition.unwrap_or(&Node::Null);
        let value = match definition.get("value").text() {
            "" => PLACEHOLDER.into(),
            value => self.text(value)?,
        };
        let value = self.request.secrets.guard(name, &value);
        Ok(if value.lone().is_some() {
            value
        } else {
            self.request.var(name, value, &brief(description(definition)))
        })
    }

    fn parameters(&mut self, list: &Node, decode: fn(&str) -> String) -> Result<Parameters, Error> {
        let mut parameters = Parameters::default();
        for parameter in list.items().iter().filter(|parameter| !parameter.get("key").text().is_empty()) {
            let name = decode(self.name(parameter.get("key").text()));
            let value = self.text(parameter.get("value").text())?.map_literals(decode);
            let value = self.request.secrets.guard(&name, &value);
            parameters.add(&name, value, is_enabled(parameter)).about = brief(description(parameter));
        }
        Ok(parameters)
    }

    fn header(&mut self, name: &str, value: &str, enabled: bool) -> Result<(), Error> {
        let (name, value) = (self.name(name), self.text(value)?);
        self.request.header(name, &value, enabled);
        Ok(())
    }

    fn name<'n>(&mut self, name: &'n str) -> &'n str {
        if name.contains("{{") {
            self.request.note(format!("the variable in the name `{name}` is not filled in"));
        }
        name
    }

    fn body(&mut self, body: &Node) -> Result<(), Error> {
        let mode = body.get("mode").text();
        let content = body.get(mode);
        match mode {
            _ if !is_enabled(body) || content.is_null() => {}
            "raw" | "urlencoded" | "formdata" if content.text().is_empty() && content.items().is_empty() => {}
            "raw" => {
                let media = match body.get("options").get("raw").get("language").text() {
                    "json" => "application/json",
                    "xml" => "application/xml",
                    "html" => "text/html",
                    "javascript" => "application/javascript",
                    _ => "text/plain",
                };
                let text = self.text(content.text())?;
                self.request.text_body(&text, media);
            }
            "urlencoded" => {
                let form = self.parameters(content, str::to_owned)?.into_table(str::to_owned);
                self.request.content_type.get_or_insert_with(|| FORM.into());
                self.request.body = Some(("form", form.into()));
            }
            "formdata" => {
                let mut fields = Vec::new();
                for field in content.items() {
                    let name = self.name(field.get("key").text());
                    match field.get("type").text() {
                        _ if !is_enabled(field) => {
                            self.request.note(format!("the disabled field `{name}` is left out"))
                        }
                        "file" => fields.push((name.to_owned(), None)),
                        _ => fields.push((name.to_owned(), Some(self.text(field.get("value").text())?))),
                    }
                }
                self.request.multipart_body(&fields);
            }
            "file" => {
                let path = Some(content.get("src").text()).filter(|path| !path.is_empty());
                self.request.file_body(&path.unwrap_or(PLACEHOLDER).into(), "");
            }
            "graphql" => {
                let variables = match content.get("variables") {
                    variables @ Node::Map(_) => variables.json(),
                    variables => variables.text().trim().to_owned(),
                };
                let variables =
                    if variables.is_empty() { variables } else { format!(",\"variables\":{variables}") };
                let text = self.text(&format!("{{\"query\":{}{variables}}}", content.get("query").json()))?;
                self.request.text_body(&text, "application/json");
            }
            _ => self
                .request
                .note(format!("the body mode `{mode}` was not understood, and the body is left out")),
        }
        Ok(())
    }

    fn auth(&mut self, auth: &Node) -> Result<(), Error> {
        let kind = auth.get("type").text();
        // Version 2.1 has a list of pairs where 2.0 has an object.
        let setting = |name: &str| {
            let pair = auth.get(kind).items().iter().find(|pair| pair.get("key").text() == name);
            pair.map_or(auth.get(kind).get(name), |pair| pair.get("value")).text()
        };
        let mut text = |name| self.text(setting(name));
        match (kind, setting("grant_type")) {
            ("noauth", _) => {}
            ("basic" | "digest", _) => {
                let (username, password) = (text("username")?, text("password")?);
                let is_key_alone = password.is_empty() && !username.is_empty() && kind == "basic";
                self.request.login(kind, &username, Some(&password).filter(|_| !is_key_alone));
            }
            ("apikey", _) => {
                let value = text("value")?;
                let name = self.name(setting("key"));
                self.request.api_key(if setting("in") == "query" { "query" } else { "header" }, name, &value);
            }
            (
                "oauth2",
                grant @ ("client_credentials" | "authorization_code" | "authorization_code_with_pkce"),
            ) if !setting("accessTokenUrl").is_empty() => {
                let scopes = text("scope")?;
                let scopes = scopes
                    .outline()
                    .split_whitespace()
                    .map(|scope| Value::from(scopes.part(scope)))
                    .collect();
                let token_url = self.expand(setting("accessTokenUrl"), Place::Url, 0)?;
                let auth_url = self.expand(setting("authUrl"), Place::Url, 0)?;
                let auth_url = Some(&auth_url).filter(|url| grant != "client_credentials" && !url.is_empty());
                let auth = self.request.oauth2(&token_url, auth_url, scopes);
                if setting("client_authentication") == "body" {
                    auth.add("client_auth", "body");
                }
            }
            ("bearer" | "oauth2", _) => {
                let token = text(if kind == "bearer" { "token" } else { "accessToken" })?;
                self.request.bearer(&token);
            }
            _ => self.request.note(format!("`{kind}` authentication was not understood, and is left out")),
        }
        Ok(())
    }
}

/// Applies `protocolProfileBehavior`, in which the innermost of `scopes` wins.
fn behavior(scopes: &[&Node], request: &mut Request) {
    let settings: Node =
        (scopes.iter().rev().flat_map(|scope| scope.get("protocolProfileBehavior").members()))
            .map(|(name, value)| (name.to_owned(), value.clone()))
            .collect();
    let follows = settings.get("followRedirects").text() != "false";
    for (name, value) in settings.members() {
        match name {
            "followRedirects" if !follows => drop(request.connection.add("redirects", 0)),
            "maxRedirects" if follows && let Ok(count) = value.text().parse::<u64>() => {
                request.connection.add("redirects", count);
            }
            "followRedirects" | "maxRedirects" | "disableBodyPruning" | "disabledSystemHeaders" => {}
            "strictSSL" if value.is_true() => {}
            "strictSSL" => {
                request.note("the collection turns certificate checks off, and the job keeps them; see `tls`")
            }
            _ if value.text() == "false" => {}
            _ => request.note(format!("the setting `{name}` was not understood, and is left out")),
        }
    }
}

fn scripts(scopes: &[&Node], request: &mut Request) {
    for event in scopes.iter().flat_map(|scope| scope.get("event").items()).filter(|event| is_enabled(event))
    {
        let code = event.get("script").get("exec");
        if code.items().iter().chain([code]).any(|line| !line.text().trim().is_empty()) {
            request
                .note(format!("a {} script was not understood, and is left out", event.get("listen").text()));
        }
    }
}

/// The URL of a request as one text. Its parts count only where `raw` is missing.
fn raw_url(request: &Node) -> String {
    let url = request.get("url").or(request);
    let raw = url.get("raw").or(url).text();
    if !raw.is_empty() {
        return raw.to_owned();
    }
    let joined = |name: &str, separator: &str| match url.get(name) {
        Node::List(parts) => {
            parts.iter().map(|part| part.get("value").or(part).text()).collect::<Vec<_>>().join(separator)
        }
        whole => whole.text().trim_start_matches('/').to_owned(),
    };
    let affixed = |before: &str, text: &str, after: &str| {
        if text.is_empty() { String::new() } else { [before, text, after].concat() }
    };
    let (protocol, port) =
        (affixed("", url.get("protocol").text(), "://"), affixed(":", url.get("port").text(), ""));
    [protocol, joined("host", "."), port, affixed("/", &joined("path", "/"), "")].concat()
}

fn description(node: &Node) -> &str {
    let description = node.get("description");
    description.get("content").or(description).text()
}

fn is_enabled(node: &Node) -> bool {
    !node.get("disabled").is_true()
}
