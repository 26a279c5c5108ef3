//! Security schemes.

use super::Reader;
use crate::author::draft::Value;
use crate::author::import::node::Node;
use crate::author::import::{Error, Text};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Login(&'static str),
    Key,
    Token,
}

impl<'a> Reader<'a> {
    /// Meets the first of the operation's requirements that flumen can.
    pub(super) fn security(&mut self) -> Result<(), Error> {
        let defined =
            self.root.get("components").get("securitySchemes").or(self.root.get("securityDefinitions"));
        let mut unknown = None;
        'requirements: for requirement in self.inherited("security").items() {
            let mut schemes = Vec::new();
            for (name, scopes) in requirement.members() {
                let scheme = self.schemas.resolve(defined.get(name))?;
                let Some(kind) = kind(scheme) else {
                    unknown = Some(name);
                    continue 'requirements;
                };
                schemes.push((kind, scheme, scopes));
            }
            if !schemes.is_empty() {
                // A key can go beside another scheme's `auth`, so keys come last.
                schemes.sort_by_key(|(kind, ..)| *kind == Kind::Key);
                schemes.into_iter().for_each(|(kind, scheme, scopes)| self.meet(kind, scheme, scopes));
                return Ok(());
            }
        }
        if let Some(name) = unknown {
            self.request.note(format!("the security scheme `{name}` was not understood, and is left out"));
        }
        Ok(())
    }

    fn meet(&mut self, kind: Kind, scheme: &'a Node, scopes: &Node) {
        let blank = &Text::default();
        match (kind, scheme.get("in").text(), scheme.get("name").text()) {
            (Kind::Login(name), ..) => self.request.ask_login(name),
            (Kind::Key, "cookie", name) => self.cookies.push(name),
            (Kind::Key, "query", name) => self.request.api_key("query", name, blank),
            (Kind::Key, _, name) => self.request.api_key("header", name, blank),
            (Kind::Token, ..) => {
                // In Swagger, a scheme is its one flow.
                let flow = |name, old| {
                    if scheme.get("flow").text() == old { scheme } else { scheme.get("flows").get(name) }
                };
                let flows = [
                    (flow("clientCredentials", "application"), false),
                    (flow("authorizationCode", "accessCode"), true),
                ];
                let Some((flow, needs_login)) =
                    flows.into_iter().find(|(flow, _)| !flow.get("tokenUrl").is_null())
                else {
                    return self.request.bearer(blank);
                };
                let [token_url, auth_url] =
                    ["tokenUrl", "authorizationUrl"].map(|key| self.endpoint(flow.get(key).text()));
                let scopes = scopes.items().iter().map(|scope| Value::literal(scope.text())).collect();
                self.request.oauth2(&token_url, needs_login.then_some(&auth_url), scopes);
            }
        }
    }

    /// A URL of a flow, which may be relative to the server.
    fn endpoint(&self, url: &str) -> Text {
        if url.contains("://") {
            return url.into();
        }
        let base = &self.request.base_url;
        let pieces = if !url.starts_with('/') {
            usize::MAX
        } else if base.outline().contains("://") {
            3
        } else {
            1
        };
        let end = base.outline().split_inclusive('/').take(pieces).map(str::len).sum();
        Text::join(
            [&base.part(base.outline()[..end].trim_end_matches('/')), &url.trim_start_matches('/').into()],
            "/",
        )
    }
}

fn kind(scheme: &Node) -> Option<Kind> {
    match (scheme.get("type").text(), scheme.get("scheme").text().to_ascii_lowercase().as_str()) {
        ("basic", _) | ("http", "basic") => Some(Kind::Login("basic")),
        ("http", "digest") => Some(Kind::Login("digest")),
        ("http", "bearer") | ("oauth2" | "openIdConnect", _) => Some(Kind::Token),
        ("apiKey", _) if !scheme.get("name").text().is_empty() => Some(Kind::Key),
        _ => None,
    }
}
