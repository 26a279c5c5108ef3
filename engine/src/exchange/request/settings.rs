//! What a job says about a request.

use std::path::PathBuf;

use super::parameter::is_secret;
use crate::expr::{JsonTemplate, Reference, References, Template};

/// Named values, in order. A list repeats its name.
pub type Parameters = Vec<(String, JsonTemplate)>;

/// The request half of a step, with its connection's defaults.
#[derive(Clone, Debug, Default)]
pub struct RequestSettings {
    /// What a relative `url` is appended to.
    pub base_url: Option<Template>,
    /// `None` is GET, or POST if there is a body.
    pub method: Option<Template>,
    /// `url`.
    pub url: Template,
    /// `query`.
    pub query: Parameters,
    /// `matrix`.
    pub matrix: Parameters,
    /// `headers`.
    pub headers: Parameters,
    /// The connection's `query`. The step's own win, also those in its `url`.
    pub default_query: Parameters,
    /// The connection's `headers`. The step's own win, in any letter case.
    pub default_headers: Parameters,
    /// The body or, in a batch, one message.
    pub body: BodyPlan,
    /// A media type or its shorthand. Without one, the body suggests it.
    pub content_type: Option<Template>,
    /// A media type or its shorthand.
    pub accept: Option<Template>,
    /// The body's encoding. `None` is the one that `content_type` names, or else UTF-8.
    pub charset: Option<String>,
    /// How messages are joined.
    pub batch: Option<BatchPlan>,
}

/// What a request carries.
#[derive(Clone, Debug, Default)]
pub enum BodyPlan {
    /// Nothing.
    #[default]
    None,
    /// The row itself.
    Row,
    /// `json`.
    Json(JsonTemplate),
    /// `form`: a table, or a placeholder whose value is an object.
    Form(JsonTemplate),
    /// `body`.
    Text(Template),
    /// `body_base64`.
    Base64(Template),
    /// `body_file`, which is read for each request.
    File {
        /// The file's name.
        path: Template,
        /// The folder that a relative name starts from.
        dir: PathBuf,
        /// The most bytes it may have: `max_size.body`.
        limit: usize,
    },
}

/// The part of `batch` that shapes the body.
#[derive(Clone, Debug, Default)]
pub struct BatchPlan {
    /// `as` or `delimiter`. `None` is an array for JSON, `&` for forms, and a newline for other text.
    pub layout: Option<Layout>,
    /// An envelope with `{{ batch }}` in it once: a table for JSON, or text.
    pub wrap: Option<JsonTemplate>,
    /// `compress`.
    pub compress: Option<Compress>,
}

/// How the messages of a batch are joined.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Layout {
    /// As a JSON array.
    Array,
    /// With a newline after each.
    Ndjson,
    /// With this between them.
    Delimiter(String),
}

/// A batch's `Content-Encoding`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compress {
    /// gzip.
    Gzip,
    /// Zstandard.
    Zstd,
}

/// `paginate.next`: each part that is given replaces the first request's.
#[derive(Clone, Debug, Default)]
pub struct NextPlan {
    /// `url`.
    pub url: Option<Template>,
    /// `method`. GET or HEAD drops the first request's body.
    pub method: Option<Template>,
    /// `query`. The connection's defaults stay.
    pub query: Option<Parameters>,
    /// `json`.
    pub json: Option<JsonTemplate>,
}

impl RequestSettings {
    /// Removes the connection's secret headers and query values, as `auth = false` asks.
    pub fn drop_default_credentials(&mut self) {
        for defaults in [&mut self.default_headers, &mut self.default_query] {
            defaults.retain(|(name, value)| !is_secret(name, value));
        }
    }

    /// The references in all but the body and its envelope.
    pub(super) fn head_references(&self) -> impl Iterator<Item = &Reference> {
        let templates =
            [&self.base_url, &self.method, &self.content_type, &self.accept].into_iter().flatten();
        let tables = [&self.query, &self.matrix, &self.headers, &self.default_query, &self.default_headers];
        (templates.chain([&self.url]).flat_map(Template::references))
            .chain(tables.into_iter().flatten().flat_map(|(_, value)| value.references()))
    }

    pub(super) fn overlay(&self, next: &NextPlan) -> Self {
        let mut settings = self.clone();
        let method = next.method.as_ref().and_then(Template::literal).unwrap_or_default();
        let body = match &next.json {
            Some(json) => Some(BodyPlan::Json(json.clone())),
            None => {
                ["GET", "HEAD"].iter().any(|read| method.eq_ignore_ascii_case(read)).then_some(BodyPlan::None)
            }
        };
        if let Some(body) = body {
            if !matches!((&self.body, &body), (BodyPlan::Json(_) | BodyPlan::None, BodyPlan::Json(_))) {
                (settings.content_type, settings.charset) = (None, None);
                settings.headers.retain(|(name, _)| !name.eq_ignore_ascii_case("content-type"));
            }
            (settings.body, settings.batch) = (body, None);
        }
        settings.url = next.url.clone().unwrap_or(settings.url);
        settings.method = next.method.clone().or(settings.method);
        settings.query = next.query.clone().unwrap_or(settings.query);
        settings
    }
}

impl BodyPlan {
    /// The job's name for it.
    pub(super) fn setting(&self) -> &'static str {
        match self {
            Self::None | Self::Row | Self::Text(_) => "body",
            Self::Json(_) => "json",
            Self::Form(_) => "form",
            Self::Base64(_) => "body_base64",
            Self::File { .. } => "body_file",
        }
    }

    pub(super) fn references(&self) -> References<'_> {
        match self {
            Self::None | Self::Row => Box::new(std::iter::empty()),
            Self::Json(json) | Self::Form(json) => json.references(),
            Self::Text(template) | Self::Base64(template) | Self::File { path: template, .. } => {
                template.references()
            }
        }
    }
}
