//! The request half of a step.

use super::node::Node;
use super::problem::Problem;
use super::reader::Reader;
use super::scope::{Rows, Sees};
use super::step::Place;
use crate::client::{Settings, Trust};
use crate::exchange::plan::{Batching, IdempotencyKey, Mode, Results};
use crate::exchange::request::{BatchPlan, BodyPlan, Compress, Layout, RequestPlan, RequestSettings};
use crate::expr::{self, JsonTemplate, Reference, Root};

pub(super) const BODY_KEYS: [&str; 5] = ["json", "form", "body", "body_base64", "body_file"];

impl Reader<'_> {
    /// The first request for a row. `sends_auth` is the step's `auth`.
    pub fn request(&self, place: &Place, sends_auth: bool) -> Option<RequestPlan> {
        let Place { step, connection, .. } = *place;
        let sees = &place.sees;
        let problems = self.problem_count();
        let template = |key| step.get(key).map(|node| self.template(node, sees));
        let defaults = |key| {
            let entries = connection.map_or(&[][..], |connection| connection.entries_of(key));
            self.pairs(entries.iter().filter(|entry| !self.awaits_login(entry)), sees)
        };
        let base_url = connection.and_then(|connection| self.unless_awaited(connection, "base_url"));
        // With a `base_url`, that alone can be the URL.
        if base_url.is_none() {
            self.required(step, "url", "\"https://api.example.com/items\"");
        }
        let mut settings = RequestSettings {
            base_url: base_url.map(|node| self.template(node, &Sees::default())),
            method: template("method"),
            url: template("url").unwrap_or_default(),
            query: self.pairs(step.entries_of("query"), sees),
            matrix: self.pairs(step.entries_of("matrix"), sees),
            headers: self.pairs(step.entries_of("headers"), sees),
            default_query: defaults("query"),
            default_headers: defaults("headers"),
            body: self.body(place),
            content_type: template("content_type"),
            accept: template("accept"),
            charset: self.get(step, "charset", Self::text),
            batch: step.get("batch").map(|batch| self.batch_plan(batch, sees)),
        };
        if !sends_auth {
            settings.drop_default_credentials();
        }
        // A stand-in for a broken template would only cause more errors.
        (!self.has_errors_since(problems))
            .then(|| self.accept_request(place, step, RequestPlan::new(settings)))?
    }

    /// The plan, or else reports the error at the setting that it names, under `table` or the connection.
    pub fn accept_request(
        &self,
        place: &Place,
        table: &Node,
        plan: Result<RequestPlan, expr::Error>,
    ) -> Option<RequestPlan> {
        plan.map_err(|error| {
            let setting = error.setting.as_deref().unwrap_or("url").trim_start_matches("paginate.next.");
            let mut nodes =
                std::iter::once(table).chain(place.connection).map(|owner| owner.nearest(setting));
            let named = nodes.find(|node| setting.ends_with(&node.name));
            self.report(Problem::worded(named.unwrap_or(table.nearest(setting)).span, &error.message));
        })
        .ok()
    }

    pub fn pairs<'n>(
        &self,
        entries: impl IntoIterator<Item = &'n Node>,
        sees: &Sees,
    ) -> Vec<(String, JsonTemplate)> {
        let pair = |entry: &Node| {
            (self.text(&entry.key_as_value()).unwrap_or_else(|| "unknown".into()), self.json(entry, sees))
        };
        entries.into_iter().map(pair).collect()
    }

    fn body(&self, place: &Place) -> BodyPlan {
        let (step, sees) = (place.step, &place.sees);
        let Some(node) = self.one_of(step, &BODY_KEYS) else {
            if place.mode == Mode::Send || step.get("batch").is_some() {
                return BodyPlan::Row;
            }
            self.refuse(
                step,
                &["charset"],
                "without a body",
                "remove it: a response is decoded by the charset that it declares",
            );
            return BodyPlan::None;
        };
        match node.name.as_str() {
            "json" => BodyPlan::Json(self.json(node, sees)),
            "form" => BodyPlan::Form(self.json(node, sees)),
            "body" => BodyPlan::Text(self.template(node, sees)),
            "body_base64" => BodyPlan::Base64(self.template(node, sees)),
            _ => {
                let path = self.template(node, sees);
                if path.is_constant() {
                    self.existing_path(node);
                }
                BodyPlan::File { path, dir: self.dir(node), limit: place.limits.body }
            }
        }
    }

    fn batch_plan(&self, batch: &Node, sees: &Sees) -> BatchPlan {
        let layout = self.one_of(batch, &["as", "delimiter"]).and_then(|node| match node.name.as_str() {
            "as" => self.choice(node, &[("array", Layout::Array), ("ndjson", Layout::Ndjson)]),
            _ => self.text(node).map(Layout::Delimiter),
        });
        BatchPlan {
            layout,
            wrap: batch.get("wrap").map(|wrap| self.json(wrap, &Sees { batch: true, row: None, ..*sees })),
            compress: self.choose(batch, "compress", &[("gzip", Compress::Gzip), ("zstd", Compress::Zstd)]),
        }
    }

    /// When a batch is full, and how its reply is read.
    pub fn batching(&self, place: &Place, batch: &Node) -> Batching {
        if batch.get("bytes").is_none() {
            self.required(batch, "size", "100");
        }
        if place.mode != Mode::Send {
            self.refuse(
                batch,
                &["results"],
                "outside a `send`",
                "add `mode = \"send\"`, or read the response with `records`",
            );
        }
        if matches!(place.rows, Rows::Unknown) {
            self.refuse_gaps(place.step);
        }
        let results = |_: &Self, results: &Node| {
            let each = self.required(results, "each", "\"$.items[*]\"").and_then(|each| self.json_path(each));
            let status = self.required(results, "status", "\"$.status\"")?;
            let status = self.reference(status, &Sees { record: true, http: true, ..Sees::default() });
            Some(Results { each: each?, status: status? })
        };
        Batching {
            size: self.get(batch, "size", Self::positive),
            bytes: self.get(batch, "bytes", Self::size),
            wait: self.get(batch, "wait", Self::duration),
            results: self.get(batch, "results", results),
        }
    }

    /// Reports `{{ batch }}` in the parts of a request that are rendered for each row.
    fn refuse_gaps(&self, step: &Node) {
        let parts =
            ["url", "query", "matrix", "headers"].iter().chain(&BODY_KEYS).filter_map(|key| step.get(key));
        for node in parts.flat_map(Node::leaves) {
            if self.parse_template(node).is_some_and(|text| text.references().any(Reference::is_batch)) {
                self.error(
                    node.find("batch"),
                    "`batch` cannot be used here: rows are joined only in the body",
                    "`{{ batch }}` belongs in `batch.wrap`; for a column of that name, write `row.batch`",
                );
            }
        }
    }

    pub fn idempotency_key(&self, place: &Place) -> Option<IdempotencyKey> {
        let node = place.step.get("idempotency_key")?;
        let reads_row = |reference: &Reference| matches!(reference.root(), Root::Row | Root::Column);
        if place.step.get("batch").is_some() && self.parse_template(node)?.references().any(reads_row) {
            return self.fail(
                node.span,
                "a batch has many rows, so its key cannot come from one",
                "write `idempotency_key = true`",
            );
        }
        let template = self.template(node, &place.sees);
        if !template.is_constant() {
            return Some(IdempotencyKey::Template(template));
        }
        match template.text(&expr::Scope::new(&self.globals)).ok()?.as_str() {
            "true" => Some(IdempotencyKey::Derived),
            "false" => None,
            _ if place.rows.exist() => self.fail(
                node.span,
                "every request would have this same key, so the server would take only the first",
                "write `idempotency_key = true`, or put a column in it: \"{{ row.id }}\"",
            ),
            _ => Some(IdempotencyKey::Template(template)),
        }
    }

    /// Refuses a step whose credentials would have no home, because rows choose its host.
    pub fn check_home(&self, place: &Place, request: &RequestPlan, client: &Settings, sends_auth: bool) {
        let has = |key| place.connection.is_some_and(|connection| connection.get(key).is_some());
        let Some(url) = place.step.get("url") else { return };
        let has_identity = client.net.tls.identity.is_some();
        let has_credentials =
            request.has_credentials() || sends_auth && (has("auth") || client.cookies || has_identity);
        let reads_data = self
            .template(url, &place.sees)
            .references()
            .any(|reference| !matches!(reference.root(), Root::Literal | Root::Var | Root::Env));
        if request.host_varies()
            && reads_data
            && has_credentials
            && !has("base_url")
            && client.trust == Trust::default()
        {
            self.error(
                url.span,
                "this step has credentials, and takes its host from a row or a response",
                "say who may receive them with `base_url` or `trust` under `[connections.NAME]`, or set `auth = false`",
            );
        }
    }
}
