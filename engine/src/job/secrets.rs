//! Which of a job's settings and variables are secrets.

use std::collections::BTreeSet;

use flumen_codecs::json::span;

use super::node::{Node, Value};
use super::reader::Reader;
use super::vars::Need;
use crate::secret::{self, Secret, is_credential_name, is_secret_name};

impl Reader<'_> {
    /// Has the credentials that are written in the job, and all that feeds any credential, masked from now on.
    /// Gives what feeds those that are surely credentials.
    pub fn hide_secrets(&self) -> BTreeSet<Need> {
        let (mut feeds, mut sure) = (BTreeSet::new(), BTreeSet::new());
        for credential in credentials(self.root) {
            self.add_needs(credential, &mut feeds);
            if is_credential_name(&credential.name) || !is_secret_name(&credential.name) {
                self.add_needs(credential, &mut sure);
            }
            written(credential).for_each(keep_credential);
        }
        // What stands beside a credential may choose the account, so it is masked and still tells runs apart.
        for holder in named_secrets(self.root).filter(|node| node.scalar().is_none()) {
            written(holder).for_each(secret::register);
            self.needs(holder).iter().for_each(|need| self.hide(need, secret::register));
        }
        let named = self.globals.vars.iter().filter(|(name, _)| is_secret_name(name));
        for (name, value) in named.filter(|(_, value)| span::kind(value) == span::Kind::String) {
            if is_credential_name(name) {
                hide_json(value, keep_credential)
            } else {
                secret::register(&span::text(value))
            }
        }
        feeds.iter().for_each(|need| self.hide(need, keep_credential));
        // A capture is not among the variables yet, and is hidden once it has run.
        let is_capture =
            |need: &Need| matches!(need, Need::Var(name) if !self.globals.vars.contains_key(name));
        sure.extend(feeds.into_iter().filter(is_capture));
        sure
    }

    fn hide(&self, need: &Need, hide: fn(&str)) {
        match need {
            Need::Var(name) => self.globals.vars.get(name).iter().for_each(|value| hide_json(value, hide)),
            Need::Env(name) => self.globals.env.get(name).iter().for_each(|value| hide(value)),
            Need::Run => {}
        }
    }
}

/// The settings that hold a credential.
fn credentials(root: &Node) -> Vec<&Node> {
    #[rustfmt::skip]
    const KEYS: &[&str] = &[
        "password", "token", "value", "client_secret", "refresh_token", "private_key", "key_json", "ca_password",
        "identity_password",
    ];
    let tables = owners(root).flat_map(|owner| {
        let jwt = owner.get("auth").and_then(|auth| auth.get("jwt"));
        ["auth", "tls", "proxy"].iter().filter_map(|key| owner.get(key)).chain(jwt)
    });
    let settings = tables.flat_map(Node::entries).filter(|entry| KEYS.contains(&entry.name.as_str()));
    settings.chain(named_secrets(root).filter(|node| node.scalar().is_some())).collect()
}

fn owners(root: &Node) -> impl Iterator<Item = &Node> {
    root.entries_of("connections").iter().chain(root.items_of("step"))
}

/// The headers, parameters and members of bodies, at any depth, that are named like a secret.
fn named_secrets(root: &Node) -> impl Iterator<Item = &Node> {
    #[rustfmt::skip]
    const PARTS: &[&str] = &[
        "headers", "query", "matrix", "form", "json", "auth.params", "batch.wrap", "paginate.next.query",
        "paginate.next.json",
    ];
    let parts = owners(root).flat_map(|owner| {
        PARTS.iter().filter_map(move |path| path.split('.').try_fold(owner, |node, key| node.get(key)))
    });
    parts.flat_map(|part| {
        // In a document, `key` nearly always names a field or an entry.
        let is_document = matches!(part.name.as_str(), "json" | "wrap");
        let nodes = part.descendants().into_iter();
        nodes.filter(move |node| is_secret_name(&node.name) && !(is_document && node.name == "key"))
    })
}

/// The texts and numbers at or under `node` that are written out.
fn written(node: &Node) -> impl Iterator<Item = &str> {
    node.leaves().into_iter().filter_map(|leaf| match &leaf.value {
        Value::Text(text) | Value::Number(text) if !text.contains("{{") => Some(text.as_str()),
        _ => None,
    })
}

fn keep_credential(text: &str) {
    Secret::new(text.to_owned());
}

fn hide_json(value: &[u8], hide: fn(&str)) {
    match span::kind(value) {
        span::Kind::Object => span::members(value).for_each(|(_, member)| hide_json(member, hide)),
        span::Kind::Array => span::elements(value).for_each(|element| hide_json(element, hide)),
        span::Kind::String | span::Kind::Number => hide(&span::text(value)),
        span::Kind::Null | span::Kind::Bool => {}
    }
}
