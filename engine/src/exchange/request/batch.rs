//! Joining messages into one body.

use std::io::{self, Write as _};

use bytes::Bytes;
use flumen_codecs::json::{self, span};
use flumen_codecs::{Block, Limits};
use http::HeaderValue;

use super::body::Body;
use super::media::Media;
use super::{BatchPlan, BodyPlan, Compress, Layout};
use crate::expr::{Error, Escape, JsonTemplate, Reference, Root, Scope};

/// Stands for the messages while an envelope is rendered. No UTF-8 holds this byte.
const GAP: u8 = 0xff;

/// What a batch's body holds besides its messages: it has at most `fixed` bytes more, and `each` for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Overhead {
    /// The envelope and brackets.
    pub fixed: usize,
    /// The separator.
    pub each: usize,
}

#[derive(Clone)]
pub(super) struct Batch {
    layout: Layout,
    wrap: Option<JsonTemplate>,
    compress: Option<Compress>,
    media: Media,
    /// Whether the messages are the job's own text, which may not be what the layout needs.
    is_text: bool,
}

/// The text before and after the messages.
struct Envelope {
    before: Vec<u8>,
    after: Vec<u8>,
}

impl Batch {
    pub fn new(plan: &BatchPlan, body: &Body, scope: &Scope) -> Result<Self, Error> {
        let refuse = |setting, why: &str| Err(Error::new(why).at(setting));
        if let BodyPlan::None | BodyPlan::Base64(_) | BodyPlan::File { .. } = body.plan() {
            return refuse(
                "batch",
                "a batch joins messages made by `json`, `form` or `body`, or the rows themselves",
            );
        }
        let Some(media) = body.fixed_media().cloned() else {
            return refuse("content_type", "the messages of a batch share one content type; write it out");
        };
        let is_form = matches!(body.plan(), BodyPlan::Form(_)) || media.escape == Escape::Query;
        let is_json = matches!(body.plan(), BodyPlan::Json(_)) || media.escape == Escape::Json;
        let layout = match plan.layout.clone() {
            Some(Layout::Array) if is_form || !is_json => {
                return refuse(
                    "batch.as",
                    "an array holds JSON, and these messages are not; use `delimiter`",
                );
            }
            Some(layout) => layout,
            None if is_form => Layout::Delimiter("&".into()),
            None if media.is_lines && plan.wrap.is_none() => Layout::Ndjson,
            None if is_json => Layout::Array,
            None => Layout::Delimiter("\n".into()),
        };
        let is_text = matches!(body.plan(), BodyPlan::Text(_));
        let batch = Self { layout, wrap: plan.wrap.clone(), compress: plan.compress, media, is_text };
        batch.check_wrap(scope).map_err(|error| error.at("batch.wrap"))?;
        Ok(batch)
    }

    fn check_wrap(&self, scope: &Scope) -> Result<(), Error> {
        let Some(wrap) = &self.wrap else { return Ok(()) };
        let (gaps, others): (Vec<_>, Vec<_>) = wrap.references().partition(|reference| reference.is_batch());
        if gaps.len() != 1 {
            return Err(Error::new("an envelope holds `{{ batch }}` once, as in { data = \"{{ batch }}\" }"));
        }
        if let Some(reference) = others.iter().find(|other| matches!(other.root(), Root::Row | Root::Column))
        {
            return Err(Error::new(format!("an envelope holds many rows, so it cannot use `{reference}`")));
        }
        let is_member =
            wrap.templates().any(|text| text.is_lone() && text.references().any(Reference::is_batch));
        if !matches!(wrap, JsonTemplate::Text(_)) && (!is_member || self.layout != Layout::Array) {
            return Err(Error::new(
                "in a table, \"{{ batch }}\" is a whole value and a JSON array; write any other envelope as text",
            ));
        }
        if others.iter().all(|other| other.root() == Root::Literal) {
            self.envelope(scope)?;
        }
        Ok(())
    }

    /// Fits the message at `out[start..]` to the layout, so that it cannot spoil those beside it.
    pub fn tidy(&self, out: &mut Vec<u8>, start: usize) -> Result<(), Error> {
        match self.layout {
            Layout::Array if self.is_text => {
                let message = out.split_off(start);
                let value = json::validate(&message, &Limits::default()).map_err(|error| {
                    let why = format!(
                        "the message is not one JSON value ({error}); set `batch.as` or `batch.delimiter`"
                    );
                    Error::new(why).at("body")
                })?;
                span::write_row(out, value);
            }
            Layout::Ndjson if self.is_text && out[start..].ends_with(b"\n") => out.truncate(out.len() - 1),
            _ => {}
        }
        Ok(())
    }

    pub fn overhead(&self, scope: &Scope) -> Result<Overhead, Error> {
        let Envelope { before, after } = self.envelope(scope)?;
        let each = self.separator().len();
        // The last message is followed by a separator only in NDJSON.
        let unused = if self.layout == Layout::Ndjson { 0 } else { each };
        Ok(Overhead { fixed: (before.len() + after.len()).saturating_sub(unused), each })
    }

    pub fn join<'a>(
        &self,
        messages: impl Iterator<Item = &'a [u8]> + Clone,
        scope: &Scope,
    ) -> Result<Bytes, Error> {
        let separator = self.separator();
        let len = messages.clone().map(|message| message.len() + separator.len()).sum();
        self.enclose(len, scope, |out| {
            for message in messages {
                out.extend_from_slice(message);
                out.extend_from_slice(separator);
            }
        })
    }

    pub fn join_rows(&self, blocks: &[Block], scope: &Scope) -> Result<Bytes, Error> {
        let &[separator] = self.separator() else { return self.join(blocks.iter().flatten(), scope) };
        if let ([block], Layout::Ndjson, None, None) = (blocks, &self.layout, &self.wrap, &self.media.charset)
        {
            return self.compress(block.bytes().clone());
        }
        self.enclose(blocks.iter().map(|block| block.bytes().len()).sum(), scope, |out| {
            blocks.iter().for_each(|block| block.write_terminated(separator, out));
        })
    }

    /// The finished body around the `len` bytes that `write` appends: messages, each with a separator after it.
    fn enclose(&self, len: usize, scope: &Scope, write: impl FnOnce(&mut Vec<u8>)) -> Result<Bytes, Error> {
        let Envelope { before, after } = self.envelope(scope)?;
        let mut out = Vec::with_capacity(before.len() + len + after.len());
        out.extend_from_slice(&before);
        write(&mut out);
        if len > 0 && self.layout != Layout::Ndjson {
            out.truncate(out.len() - self.separator().len());
        }
        out.extend_from_slice(&after);
        self.compress(self.media.encode(out)?.into())
    }

    fn separator(&self) -> &[u8] {
        match &self.layout {
            Layout::Array => b",",
            Layout::Ndjson => b"\n",
            Layout::Delimiter(delimiter) => delimiter.as_bytes(),
        }
    }

    fn envelope(&self, scope: &Scope) -> Result<Envelope, Error> {
        let gap: &[u8] = if self.layout == Layout::Array { &[b'[', GAP, b']'] } else { &[GAP] };
        let scope = &Scope { batch: Some(gap), ..*scope };
        let mut text = Vec::new();
        let written = match &self.wrap {
            Some(JsonTemplate::Text(wrap)) => wrap.write(scope, self.media.escape, &mut text),
            Some(wrap) => wrap.write(scope, &mut text),
            None => text.write_all(gap).map_err(Error::new),
        };
        written.map_err(|error| error.at("batch.wrap"))?;
        let at = memchr::memchr(GAP, &text)
            .ok_or_else(|| Error::new("`{{ batch }}` stands by itself, in no filter").at("batch.wrap"))?;
        Ok(Envelope { before: text[..at].to_vec(), after: text[at + 1..].to_vec() })
    }

    fn compress(&self, body: Bytes) -> Result<Bytes, Error> {
        let Some(compress) = self.compress else { return Ok(body) };
        compress.apply(&body).map(Bytes::from).map_err(|why| Error::new(why).at("batch.compress"))
    }
}

impl Compress {
    pub(super) fn header(self) -> HeaderValue {
        HeaderValue::from_static(match self {
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
        })
    }

    /// Low levels: a body is sent once, so time counts for more than the last few percent.
    fn apply(self, body: &[u8]) -> io::Result<Vec<u8>> {
        match self {
            Self::Gzip => {
                Ok(sirocco::compress(sirocco::Format::Gzip, sirocco::deflate::Level::FASTEST, body))
            }
            Self::Zstd => zstd::bulk::compress(body, 1),
        }
    }
}
