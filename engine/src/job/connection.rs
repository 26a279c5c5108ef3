//! `[connections.NAME]`, apart from its `auth`.

use super::node::Node;
use super::problem::{Problem, either, suggest};
use super::reader::Reader;
use crate::client::{Client, Settings, Shared, Trust};
use crate::exchange::plan::ConnectionPlan;
use crate::net::{self, HttpVersion, Login, Origin, ProxySettings, ProxyUrl, TlsSettings};

impl<'a> Reader<'a> {
    /// The connection that `step` names, or else the job's only one.
    pub fn connection_of(&self, step: &Node) -> Option<&'a Node> {
        let all = self.root.entries_of("connections");
        let Some(node) = step.get("connection") else { return all.first().filter(|_| all.len() == 1) };
        let name = self.text(node)?;
        all.iter().find(|connection| connection.name == name).or_else(|| {
            let names: Vec<_> = all.iter().map(|connection| connection.name.as_str()).collect();
            let help =
                if all.is_empty() { format!("add `[connections.{name}]`") } else { suggest(&name, &names) };
            self.fail(node.span, format!("there is no connection `{name}`"), help)
        })
    }

    /// Reports a step that names none of several connections, unless its URL plainly belongs to none of them.
    pub fn check_unconnected(&self, step: &Node, home: Option<&Origin>) {
        let all = self.root.entries_of("connections");
        let is_home = |connection: &Node| {
            let written = connection.get("base_url").and_then(Node::scalar);
            written.and_then(|url| Origin::parse(url).ok()).as_ref() == home
        };
        if all.len() > 1 && step.get("connection").is_none() && (home.is_none() || all.iter().any(is_home)) {
            let names = either(all.iter().map(|connection| connection.name.as_str()));
            self.error(
                step.key,
                "this step does not say which connection it uses",
                format!("add `connection = \"NAME\"`, with {names}"),
            );
        }
    }

    /// Plans a connection or, with `None`, what the steps that have none use.
    pub fn connection(&self, node: Option<&Node>) -> ConnectionPlan {
        let mut client = Settings::default();
        let steps = self.root.items_of("step").iter();
        let name_of = |connection: Option<&Node>| connection.map(|connection| connection.name.clone());
        let users: Vec<_> = steps.filter(|step| name_of(self.connection_of(step)) == name_of(node)).collect();
        let is_known = |step: &&&Node| {
            step.get("concurrency").is_none_or(|node| !self.needs_capture(node, self.captured))
        };
        let ceilings = users.iter().filter(is_known).map(|step| self.concurrency(step, true).ceiling());
        client.net.max_connections = ceilings.fold(1, usize::saturating_add);
        let Some(node) = node else { return ConnectionPlan { name: String::new(), client } };

        client.home = self.unless_awaited(node, "base_url").and_then(|url| self.origin(url));
        client.trust = self.unless_awaited(node, "trust").map(|_| self.trust(node)).unwrap_or_default();
        client.auth = self.unless_awaited(node, "auth").and_then(|auth| self.auth(auth));
        self.set(&mut client.redirects, node, "redirects", Self::count);
        self.set(&mut client.cookies, node, "cookies", Self::flag);
        client.rate = self.get(node, "rate", Self::rate);
        client.retry = self.retry(&[node]);
        self.set(&mut client.net.tls, node, "tls", Self::tls);
        self.set(&mut client.net.proxy, node, "proxy", Self::proxy);
        let versions = [("auto", HttpVersion::Auto), ("1.1", HttpVersion::Http1), ("2", HttpVersion::Http2)];
        client.net.http = self.choose(node, "http", &versions).unwrap_or_default();
        if let Some(pool) = node.get("pool") {
            self.pool(&mut client.net, pool, users.iter().filter(|step| !self.is_capture(step)).count());
        }
        ConnectionPlan { name: node.name.clone(), client }
    }

    /// A connection's setting, unless the step being read is the login that it needs, which goes without.
    pub fn unless_awaited<'n>(&self, connection: &'n Node, key: &str) -> Option<&'n Node> {
        connection.get(key).filter(|setting| !self.awaits_login(setting))
    }

    /// Whether a connection's setting needs the capture being read, or one after it.
    pub fn awaits_login(&self, setting: &Node) -> bool {
        self.captured < self.captures_before && self.needs_capture(setting, self.captured)
    }

    /// Opens a connection's key stores and keys, to report those that cannot be used.
    pub fn check_keys(&self, node: &Node) {
        let has_key = node
            .get("auth")
            .is_some_and(|auth| ["jwt", "key_file", "key_json"].iter().any(|key| auth.get(key).is_some()));
        if !has_key && node.get("tls").is_none() || self.needs_capture(node, 0) {
            return;
        }
        let problems = self.problem_count();
        let plan = self.connection(Some(node));
        if self.problem_count() == problems
            && let Err(error) = Client::new(&plan.name, plan.client, &Shared::default())
        {
            self.lacking(Problem::worded(
                node.nearest(error.setting().unwrap_or_default()).span,
                &error.to_string(),
            ));
        }
    }

    fn origin(&self, node: &Node) -> Option<Origin> {
        self.accept(node, Origin::parse(&self.url_text(node)?))
    }

    fn trust(&self, connection: &Node) -> Trust {
        let origins = connection.items_of("trust");
        if origins.iter().any(|origin| self.text(origin).as_deref() == Some("*")) {
            return Trust::Any;
        }
        Trust::Origins(self.list(connection, "trust", Self::origin))
    }

    fn tls(&self, node: &Node) -> Option<TlsSettings> {
        let insecure = self.get(node, "insecure", Self::flag).unwrap_or(false);
        if node.get("ca").is_none() {
            self.refuse(node, &["ca_password"], "without `ca`", "add `ca`, the file that it opens");
        }
        if node.get("identity").is_none() {
            self.refuse(
                node,
                &["identity_key", "identity_password"],
                "without `identity`",
                "add `identity`, the certificate's file",
            );
        }
        if insecure {
            self.refuse(
                node,
                &["ca"],
                "with `insecure = true`, which checks no certificate",
                "remove `insecure`",
            );
        }
        Some(TlsSettings {
            ca: self.get(node, "ca", Self::existing_path),
            ca_password: self.get(node, "ca_password", Self::secret),
            identity: self.get(node, "identity", Self::existing_path),
            identity_key: self.get(node, "identity_key", Self::existing_path),
            identity_password: self.get(node, "identity_password", Self::secret),
            insecure,
        })
    }

    fn proxy(&self, node: &Node) -> Option<ProxySettings> {
        if !node.is_table() {
            return Some(ProxySettings { direct: !self.flag(node)?, ..ProxySettings::default() });
        }
        if node.get("username").is_none() {
            self.refuse(node, &["password"], "without `username`", "add `username`");
        }
        let password = self.get(node, "password", Self::secret).unwrap_or_default();
        Some(ProxySettings {
            direct: false,
            url: self.get(node, "url", |_, url| self.accept(url, ProxyUrl::parse(&self.url_text(url)?))),
            login: self.get(node, "username", Self::text).map(|username| Login { username, password }),
            bypass: self.list(node, "bypass", Self::text),
        })
    }

    fn pool(&self, settings: &mut net::Settings, node: &Node, steps: usize) {
        if let Some(idle) = self.get(node, "idle", Self::time_limit) {
            settings.idle = idle.unwrap_or(std::time::Duration::MAX);
        }
        self.set(&mut settings.max_connections, node, "max_connections", Self::positive);
        if settings.max_connections < steps {
            let message = format!("{steps} steps share this pool, and each needs a connection to go on");
            self.error(
                node.nearest("max_connections").span,
                message,
                format!("raise it to at least {steps}"),
            );
        }
    }
}
