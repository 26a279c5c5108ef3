//! A request's URL, and the pairs of a query or form.

use std::collections::HashSet;

use percent_encoding::percent_decode_str;

use super::Text;
use super::request::{Parameters, Request};
use super::secrets::{Secrets, holds_secret};
use crate::secret::is_secret;

/// The start of a URL for which the source has none. The domain is reserved, so nothing can be sent there.
pub(super) const UNKNOWN_HOST: &str = "https://change-me.invalid";

impl Request {
    /// Takes a whole URL as it was sent.
    pub fn locate(&mut self, url: &Text) {
        let (url, _) = url.trim().cut("#");
        let (location, query) = url.cut("?");
        self.url = self.locate_host(&location);
        match self.secrets.pairs(&query) {
            Pairs::Table(query) => self.query = query,
            Pairs::Encoded(query) => self.url = Text::join([&self.url, &query], "?"),
        }
    }

    /// Sets `base_url` to the start of `location`, and `auth` to its login. Gives the path.
    pub fn locate_host(&mut self, location: &Text) -> Text {
        let (scheme, rest) =
            match location.split_once("://").filter(|(scheme, _)| !scheme.outline().contains('/')) {
                Some((scheme, rest)) => (Some(scheme), rest),
                None if location.leading().is_some() => (None, location.clone()),
                None => (Some("http".into()), location.clone()),
            };
        let (mut host, path) = rest.split_at(rest.outline().find('/').unwrap_or(rest.outline().len()));
        if let Some((login, bare)) = host.outline().rsplit_once('@') {
            let (username, password) = host.part(login).cut(":");
            self.login("basic", &username, Some(&password).filter(|password| !password.is_empty()));
            host = host.part(bare);
        }
        self.base_url = Text::join(scheme.iter().chain([&host]), "://");
        if host.is_empty() {
            self.base_url = self.var("base_url", UNKNOWN_HOST, "the source names no server");
            self.note("the source names no server; set the variable `base_url`");
        }
        self.secrets.scrub(&path)
    }
}

/// A query or form, without its secrets.
pub(super) enum Pairs {
    /// Decoded, since flumen will encode it to the same bytes.
    Table(Parameters),
    /// As it was written.
    Encoded(Text),
}

impl Secrets {
    pub fn pairs(&mut self, encoded: &Text) -> Pairs {
        let (mut table, mut pairs) = (Parameters::default(), Vec::new());
        let (mut names, mut last, mut is_plain) = (HashSet::new(), None, true);
        for pair in
            encoded.outline().split('&').filter(|_| !encoded.is_empty()).map(|pair| encoded.part(pair))
        {
            let Some((name, value)) = pair.split_once("=") else {
                is_plain = false;
                pairs.push(self.scrub(&pair));
                continue;
            };
            let (label, text) = (decode(name.outline()), value.map_literals(decode));
            let is_hidden = !value.is_empty() && (is_secret(&label, text.outline()) || holds_secret(&text));
            let hidden = is_hidden.then(|| self.hide(&label, &text));
            // A table would bring the values of one name together.
            let keeps_order = last.as_ref() == Some(&label) || names.insert(label.clone());
            let survives = |text: &Text| {
                !text.outline().contains('*') && encode(&decode(text.outline())) == text.outline()
            };
            is_plain &= keeps_order && name.literal().is_some_and(|name| !name.is_empty());
            is_plain &= survives(&name) && (is_hidden || survives(&value));
            pairs.push(Text::join([&self.scrub(&name), hidden.as_ref().unwrap_or(&value)], "="));
            table.add(&label, hidden.unwrap_or(text), true);
            last = Some(label);
        }
        if is_plain { Pairs::Table(table) } else { Pairs::Encoded(Text::join(&pairs, "&")) }
    }
}

pub(super) fn decode(text: &str) -> String {
    percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned()
}

pub(super) fn encode(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

/// Whether a variable's value can stand inside a URL as data, without being part of the URL's structure.
pub(super) fn is_url_data(value: &str) -> bool {
    !value.is_empty() && !value.contains(['/', '?', '#', '@', '%', '&', ':'])
}

/// A URL as it is listed: without its login, query and fragment.
pub(super) fn shown(url: &str) -> String {
    let location = url.split(['?', '#']).next().unwrap_or_default();
    let rest = location.split_once("://").map_or(location, |(_, rest)| rest);
    let host_end = rest.find('/').unwrap_or(rest.len());
    rest[rest[..host_end].rfind('@').map_or(0, |at| at + 1)..].to_owned()
}
