//! The one place where a request is rendered.
//!
//! A [`RequestPlan`] works out once whatever does not change, so that a row pays only for its own values.

mod batch;
mod body;
mod headers;
mod media;
mod parameter;
mod settings;
mod slot;
mod target;
#[cfg(test)]
mod tests;

use std::fmt;

use flumen_codecs::Block;
use http::Method;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};

pub use batch::Overhead;
pub use settings::{BatchPlan, BodyPlan, Compress, Layout, NextPlan, RequestSettings};
pub use slot::{Slot, with_parameters};

use self::batch::Batch;
use self::body::Body;
use self::headers::Headers;
use self::target::Target;
use crate::client::Request;
use crate::expr::{Error, Globals, Reference, Root, Scope, Template};
use crate::net::Origin;

/// A request whose body is still to come. Rows share a batch only if their heads are equal.
pub type Head = Request;

/// A step's request, checked and ready to render.
#[derive(Clone)]
pub struct RequestPlan {
    settings: RequestSettings,
    /// `None` if it varies.
    method: Option<Method>,
    target: Target,
    headers: Headers,
    body: Body,
    batch: Option<Batch>,
}

impl RequestPlan {
    /// Checks `settings`, and renders the parts that are constant.
    pub fn new(settings: RequestSettings) -> Result<Self, Error> {
        let globals = Globals::default();
        let scope = &Scope::new(&globals);
        let method = match (&settings.method, &settings.body) {
            (Some(method), _) => method.is_constant().then(|| render_method(method, scope)).transpose()?,
            (None, BodyPlan::None) => Some(Method::GET),
            (None, _) => Some(Method::POST),
        };
        let target = Target::new(&settings, scope)?;
        let mut headers = Headers::new(&settings, scope)?;
        let body = Body::new(&settings, scope)?;
        let batch = settings.batch.as_ref().map(|batch| Batch::new(batch, &body, scope)).transpose()?;
        if let Some(content_type) = body.fixed_media().and_then(|media| media.header.clone()) {
            headers.set_public(CONTENT_TYPE, content_type);
        }
        if let Some(compress) = settings.batch.as_ref().and_then(|batch| batch.compress) {
            headers.set_public(CONTENT_ENCODING, compress.header());
        }
        Ok(Self { settings, method, target, headers, body, batch })
    }

    /// Whether batches are compressed.
    pub fn compresses(&self) -> bool {
        self.settings.batch.as_ref().is_some_and(|batch| batch.compress.is_some())
    }

    /// The plan for the pages after the first.
    pub fn next(&self, next: &NextPlan) -> Result<Self, Error> {
        Self::new(self.settings.overlay(next))
    }

    /// Every reference that it reads, but for `batch` in an envelope.
    pub fn references(&self) -> impl Iterator<Item = &Reference> {
        let wrap =
            self.settings.batch.iter().flat_map(|batch| &batch.wrap).flat_map(|wrap| wrap.references());
        (self.settings.head_references().chain(self.settings.body.references()))
            .chain(wrap.filter(|reference| !reference.is_batch()))
    }

    /// The method, unless it varies.
    pub fn method(&self) -> Option<&Method> {
        self.method.as_ref()
    }

    /// The origin of `base_url`, or else of a `url` whose host is written out.
    pub fn home(&self) -> Option<&Origin> {
        self.target.home()
    }

    /// Whether a placeholder in `url` decides the host.
    pub fn host_varies(&self) -> bool {
        self.target.host_varies()
    }

    /// Whether it has headers or query values that go only to home and trusted origins.
    pub fn has_credentials(&self) -> bool {
        self.headers.has_private() || self.target.has_private()
    }

    /// The request for the row in `scope`. With `batch`, it is a batch of that row alone.
    pub fn render(&self, scope: &Scope) -> Result<Request, Error> {
        let mut request = self.head(scope)?;
        if self.batch.is_some() {
            let mut message = Vec::new();
            self.message(scope, &mut message)?;
            return self.assemble(&request, std::iter::once(&message[..]), scope);
        }
        self.body.render(scope, &mut request)?;
        Ok(request)
    }

    /// The method, URL and headers for the row in `scope`.
    #[inline]
    pub fn head(&self, scope: &Scope) -> Result<Head, Error> {
        let method = match &self.settings.method {
            Some(template) if self.method.is_none() => render_method(template, scope)?,
            _ => self.method.clone().unwrap_or_default(),
        };
        let mut request = self.target.render(method, scope)?;
        self.headers.render(scope, &mut request)?;
        Ok(request)
    }

    /// Whether all rows have the same [`head`](Self::head).
    pub fn head_is_constant(&self) -> bool {
        use Root::{Env, Literal, Run, Token, Var};
        self.settings
            .head_references()
            .all(|reference| matches!(reference.root(), Literal | Var | Env | Run | Token))
    }

    /// Whether a row's message is the row itself, so that [`assemble_rows`](Self::assemble_rows) applies.
    pub fn sends_rows(&self) -> bool {
        self.body.is_row()
    }

    /// Appends the message for the row in `scope`, or nothing if it fails.
    pub fn message(&self, scope: &Scope, out: &mut Vec<u8>) -> Result<(), Error> {
        let start = out.len();
        let written = self.body.message(scope, out).and_then(|()| self.batch()?.tidy(out, start));
        written.inspect_err(|_| out.truncate(start))
    }

    /// The request that carries these messages.
    pub fn assemble<'a>(
        &self,
        head: &Head,
        messages: impl Iterator<Item = &'a [u8]> + Clone,
        scope: &Scope,
    ) -> Result<Request, Error> {
        Ok(Request { body: self.batch()?.join(messages, scope)?, ..head.clone() })
    }

    /// The request that carries these rows unchanged. They are copied at most once, and not parsed.
    pub fn assemble_rows(&self, head: &Head, blocks: &[Block], scope: &Scope) -> Result<Request, Error> {
        Ok(Request { body: self.batch()?.join_rows(blocks, scope)?, ..head.clone() })
    }

    /// What a batch's body holds besides its messages.
    pub fn overhead(&self, scope: &Scope) -> Result<Overhead, Error> {
        self.batch()?.overhead(scope)
    }

    fn batch(&self) -> Result<&Batch, Error> {
        self.batch.as_ref().ok_or_else(|| Error::new("the step has no `batch`"))
    }
}

/// Shows no value, since any may be a secret.
impl fmt::Debug for RequestPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestPlan")
            .field("method", &self.method)
            .field("home", &self.home())
            .finish_non_exhaustive()
    }
}

fn render_method(template: &Template, scope: &Scope) -> Result<Method, Error> {
    let text = template.text(scope).map_err(|error| error.at("method"))?;
    Method::from_bytes(text.trim().to_ascii_uppercase().as_bytes()).map_err(|_| {
        let shown = crate::secret::excerpt(text.as_bytes(), 40);
        Error::new(format!("`{shown}` is not a method; a method is one word, such as GET or POST"))
            .at("method")
    })
}
