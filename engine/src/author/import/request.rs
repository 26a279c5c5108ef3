//! One request on its way to becoming a job. Every importer fills one in, and it keeps their secrets out.

use std::collections::HashSet;

use http::{HeaderName, HeaderValue, Method};
use indexmap::{IndexMap, IndexSet};

use super::names::{Unique, identifier};
use super::secrets::{Secrets, masked};
use super::{Imported, Text, brief};
use crate::author::draft::{Draft, Table, Value, literal, one_line};
use crate::secret::{MASK, is_secret};

/// The value of a variable for which the source has none.
pub(super) const PLACEHOLDER: &str = "CHANGE_ME";

/// Headers that flumen works out itself.
const MANAGED: [&str; 9] = [
    "accept-encoding",
    "connection",
    "content-length",
    "expect",
    "keep-alive",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

#[derive(Default)]
pub(super) struct Request {
    method: String,
    /// What it is, for the comment at the top.
    pub title: String,
    pub base_url: Text,
    pub url: Text,
    pub query: Parameters,
    pub headers: Parameters,
    pub content_type: Option<Text>,
    /// The body's setting and its value.
    pub body: Option<(&'static str, Value)>,
    pub auth: Option<Table>,
    /// The connection's settings after `base_url` and `auth`.
    pub connection: Table,
    /// The step's settings for reading the response.
    pub response: Table,
    pub secrets: Secrets,
    notes: IndexSet<String>,
    vars: Vec<Parameter>,
    var_names: Unique,
}

/// The members of a query, a form or the headers.
#[derive(Default)]
pub(super) struct Parameters(Vec<Parameter>);

pub(super) struct Parameter {
    name: String,
    value: Value,
    pub enabled: bool,
    pub about: String,
}

impl Request {
    pub fn new(method: &str) -> Self {
        Self { method: method.to_owned(), ..Self::default() }
    }

    /// Reports something that the job leaves out, or that the user must see to.
    pub fn note(&mut self, text: impl AsRef<str>) {
        self.notes.insert(one_line(&masked(text.as_ref())));
    }

    /// Declares a variable, whose `value` holds no secret, and gives a reference to it.
    pub fn var(&mut self, name: &str, value: impl Into<Value>, about: &str) -> Text {
        let name = self.var_names.claim(&identifier(name), "_");
        let reference = Text::reference(format!("var.{name}"));
        self.vars.push(Parameter { name, value: value.into(), enabled: true, about: about.into() });
        reference
    }

    /// Drops a query parameter that paging sets, with its variable.
    pub fn leave_to_paging(&mut self, name: &str) {
        for Parameter { value, .. } in self.query.0.extract_if(.., |own| own.enabled && own.name == name) {
            if let Value::Text(text) = value {
                self.vars.retain(|var| text != format!("{{{{ var.{} }}}}", var.name));
            }
        }
    }

    /// Adds a header as it was sent. Credentials become `auth` where they can.
    pub fn header(&mut self, name: &str, value: &Text, enabled: bool) {
        let (name, value) = (name.trim(), value.trim());
        let lower = name.to_ascii_lowercase();
        let is_this_host = |host: &str| self.base_url.outline().split('/').nth(2) == Some(host);
        match lower.as_str() {
            "" => {}
            lower if MANAGED.contains(&lower) => {}
            "host" if is_this_host(value.outline()) => {}
            _ if HeaderName::try_from(name).is_err() || HeaderValue::try_from(value.outline()).is_err() => {
                self.note("a header is left out: its name or value has characters that HTTP does not allow");
            }
            "content-type" if enabled => self.content_type = Some(value),
            "authorization" => self.authorization(name, &value, enabled),
            "if-none-match" | "if-modified-since" if self.is_safe() => {
                let value = self.secrets.scrub(&value);
                self.headers.add(name, value, false).about =
                    "with this, an unchanged resource gives no rows".into();
            }
            _ => {
                let value = self.secrets.guard(name, &value);
                self.headers.add(name, value, enabled);
            }
        }
    }

    fn authorization(&mut self, name: &str, value: &Text, enabled: bool) {
        let is_scheme =
            |word: &str| word.len() <= 16 && word.chars().all(|c| c.is_ascii_alphabetic() || c == '-');
        let parts = value.split_once(" ").filter(|(scheme, _)| scheme.literal().is_some_and(is_scheme));
        let (scheme, credential) = parts.unwrap_or_else(|| (Text::default(), value.clone()));
        match scheme.outline().to_ascii_lowercase().as_str() {
            "bearer" if enabled => self.bearer(&credential.trim()),
            "basic" if enabled && credential.literal().is_some() => self.ask_login("basic"),
            "digest" if enabled => self.ask_login("digest"),
            _ => {
                let value = Text::join([&scheme, &self.secrets.hide("token", &credential)], " ").trim();
                self.headers.add(name, value, enabled);
            }
        }
    }

    pub fn bearer(&mut self, token: &Text) {
        self.auth =
            Some(Table::default().with("type", "bearer").with("token", self.secrets.hide("token", token)));
    }

    /// Sets `basic` or `digest` authentication. A name is often the key itself, so both parts are hidden.
    pub fn login(&mut self, scheme: &str, username: &Text, password: Option<&Text>) {
        let mut auth =
            Table::default().with("type", scheme).with("username", self.secrets.hide("username", username));
        auth.add(
            "password",
            password.map(|password| self.secrets.hide("password", password)).unwrap_or_default(),
        );
        self.auth = Some(auth);
    }

    pub fn ask_login(&mut self, scheme: &str) {
        self.login(scheme, &Text::default(), Some(&Text::default()));
    }

    /// Sends a key in the `place` "header" or "query": as `auth`, unless that is taken.
    pub fn api_key(&mut self, place: &str, name: &str, value: &Text) {
        let value = self.secrets.hide(if is_secret(name, "") { name } else { "key" }, value);
        match place {
            "header" if self.auth.is_some() || HeaderName::try_from(name).is_err() => {
                self.header(name, &value, true)
            }
            "query" if self.auth.is_some() => drop(self.query.add(name, value, true)),
            _ => {
                let auth = Table::default().with("type", "api_key").with(place, Value::literal(name));
                self.auth = Some(auth.with("value", value));
            }
        }
    }

    /// Sets OAuth2: by client credentials, or with an `auth_url` by the refresh token that `flumen login` gives.
    pub fn oauth2(&mut self, token_url: &Text, auth_url: Option<&Text>, scopes: Vec<Value>) -> &mut Table {
        let mut auth =
            Table::default().with("type", "oauth2").with("token_url", self.secrets.scrub(token_url));
        for name in ["client_id", "client_secret"] {
            auth.add(name, self.secrets.ask(name));
        }
        if let Some(auth_url) = auth_url {
            auth.add("auth_url", self.secrets.scrub(auth_url));
            auth.add("refresh_token", self.secrets.ask("refresh_token")).comment("`flumen login` gives this");
        }
        if !scopes.is_empty() {
            auth.add("scopes", Value::List(scopes));
        }
        self.auth.insert(auth)
    }

    fn is_safe(&self) -> bool {
        ["GET", "HEAD", "OPTIONS", "TRACE", "QUERY"].contains(&self.method.as_str())
    }

    /// The job, with what `complete` adds to it.
    pub fn finish(mut self, complete: impl FnOnce(&mut Draft)) -> Imported {
        if Method::try_from(self.method.as_str()).is_err() {
            self.note("the method is not one that HTTP allows; GET stands in for it");
            self.method = "GET".into();
        }
        let mut draft = Draft { step: self.step(), ..Draft::default() };
        draft.connection.add("base_url", self.base_url.clone());
        draft.connection.add_table("auth", self.auth.take().unwrap_or_default());
        draft.connection.append(std::mem::take(&mut self.connection));
        draft.vars = self.used_vars(&draft);
        complete(&mut draft);
        for (secret, reference) in self.secrets.distinctive() {
            draft.substitute(secret, reference);
            self.title = self.title.replace(secret, MASK);
            self.notes = self.notes.iter().map(|note| note.replace(secret, MASK)).collect();
        }

        let toml = draft.to_string();
        let in_force: Vec<_> = toml.lines().filter(|line| !line.starts_with('#')).collect();
        let used = used_names(&in_force.join("\n"), "env");
        let env: Vec<_> =
            self.secrets.variables.iter().filter(|name| used.contains(*name)).cloned().collect();
        draft
            .comments
            .extend(Some(brief(self.title.trim_matches([':', '.', ' ']))).filter(|title| !title.is_empty()));
        if !self.is_safe() {
            draft.comments.push(format!("Careful: {} may change data on the server.", self.method));
        }
        if !env.is_empty() {
            draft.comments.push(format!("Set in the environment: {}", env.join(", ")));
        }
        draft.comments.extend(self.notes.iter().map(|note| format!("Note: {note}")));
        Imported { draft, notes: self.notes.into_iter().collect() }
    }

    fn step(&mut self) -> Table {
        let mut step = Table::default();
        if self.method != "GET" || self.body.is_some() {
            step.add("method", Value::literal(&self.method));
        }
        let is_whole = self.url.is_empty() && self.base_url.leading().is_some();
        step.add("url", if self.url.is_empty() && !is_whole { "/".into() } else { self.url.clone() });
        let body = self.body.take();
        if let Some(content_type) = self.content_type.take() {
            let setting = body.as_ref().map(|(setting, _)| *setting);
            match (setting, content_type.outline()) {
                (Some("json"), "application/json") | (Some("form"), super::body::FORM) | (None, "") => {}
                (_, media) if media.is_empty() || media.contains('/') || content_type.lone().is_some() => {
                    step.add("content_type", self.secrets.scrub(&content_type));
                }
                _ => self.note("the Content-Type is left out: it is not a media type"),
            }
        }
        step.add_table("query", std::mem::take(&mut self.query).into_table(str::to_owned));
        step.add_table("headers", std::mem::take(&mut self.headers).into_table(str::to_ascii_lowercase));
        if let Some((setting, value)) = body {
            step.add(setting, value);
        }
        step.append(std::mem::take(&mut self.response));
        step
    }

    /// The variables that `draft` reads, also by way of later ones. One that fed a secret loses its value.
    fn used_vars(&mut self, draft: &Draft) -> Table {
        let mut used = used_names(&draft.to_string(), "var");
        let mut kept = Vec::new();
        for mut var in std::mem::take(&mut self.vars).into_iter().rev() {
            if !used.contains(&var.name) {
                continue;
            }
            if self.secrets.feeds.contains(&format!("var.{}", var.name)) {
                (var.value, var.about) = (self.secrets.ask(&var.name).into(), String::new());
            }
            used.extend(used_names(&var.value.to_string(), "var"));
            kept.push(var);
        }
        kept.reverse();
        Parameters(kept).into_table(str::to_owned)
    }
}

/// The names under `root` that the placeholders in `toml` read.
fn used_names(toml: &str, root: &str) -> HashSet<String> {
    let opening = format!("{{{{ {root}.");
    toml.split(&opening).skip(1).filter_map(|rest| rest.split(' ').next()).map(str::to_owned).collect()
}

impl Parameters {
    /// Adds one whose `value` holds no secret.
    pub fn add(&mut self, name: &str, value: impl Into<Value>, enabled: bool) -> &mut Parameter {
        self.0.push_mut(Parameter { name: name.into(), value: value.into(), enabled, about: String::new() })
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|parameter| parameter.name.eq_ignore_ascii_case(name))
    }

    /// A table in which the values of names with the same `identity` form a list.
    pub fn into_table(self, identity: fn(&str) -> String) -> Table {
        let mut groups: IndexMap<_, (Parameter, Vec<Value>)> = IndexMap::new();
        for parameter in self.0 {
            let value = parameter.value.clone();
            let group = groups.entry((identity(&parameter.name), parameter.enabled));
            group.or_insert((parameter, Vec::new())).1.push(value);
        }
        let mut table = Table::default();
        for (first, values) in groups.into_values() {
            let value = if values.len() == 1 { first.value } else { Value::List(values) };
            table.add(literal(&first.name), value).enabled(first.enabled).comment(first.about);
        }
        table
    }
}
