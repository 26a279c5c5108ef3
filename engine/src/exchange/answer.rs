//! A response, as far as it has been read.

use bytes::Bytes;
use flumen_codecs::Frame;
use http::{HeaderMap, StatusCode};
use tokio::time::Instant;

use super::plan::Format;
use super::save::Saver;
use crate::client::retry::Cause;
use crate::expr::{Http, Scope, Subject};
use crate::net::Url;

/// A response, with what the step keeps of its body.
#[derive(Debug)]
pub struct Answer {
    /// The status.
    pub status: StatusCode,
    /// The headers.
    pub headers: HeaderMap,
    /// The URL that answered.
    pub url: Url,
    /// From sending the request to the end of the body.
    pub elapsed_ms: u64,
    /// How the body is read, if it is parsed at all.
    pub format: Option<Format>,
    /// The decoded body, if it was kept. Of a failed request, only its start.
    pub raw: Option<Bytes>,
    /// What `$` or an XPath sees. Streamed records are missing from it.
    pub(super) document: Option<Bytes>,
    pub(super) is_xml: bool,
    /// `http.body`.
    pub(super) body: Option<Bytes>,
    /// The length of the list that the records were picked from, if they are not simply its elements.
    pub(super) listed: Option<u64>,
    /// The last record so far, if something reads it.
    pub(super) last: Option<Bytes>,
    /// The records that have not left yet.
    pub(super) frames: Vec<Frame>,
    /// The file that holds the whole body, and does not have its name yet.
    pub(super) file: Option<Box<Saver>>,
    /// Whether the body had no bytes.
    pub(super) is_empty: bool,
    /// Whether a feed's connection broke, rather than ended.
    pub(super) broke_off: bool,
    /// Whether `stream.until` has held.
    pub(super) is_marked_done: bool,
    pub(super) is_receipt: bool,
    pub(super) advice: Option<String>,
    /// When the head arrived, which is when a wait that it asks for begins.
    pub(super) arrived: Instant,
}

impl Answer {
    /// What `http.` references see.
    pub(super) fn http(&self) -> Http<'_> {
        Http {
            status: Some(self.status.as_u16()),
            headers: &self.headers,
            elapsed_ms: self.elapsed_ms,
            error: None,
            body: self.body.as_deref(),
        }
    }

    /// `base`, looking at the response as a whole.
    pub(super) fn scope<'a>(&'a self, base: Scope<'a>, http: &'a Http<'a>) -> Scope<'a> {
        let base = Scope { http: Some(http), ..base };
        match self.document.as_deref() {
            Some(text) if self.is_xml => Scope { subject: Some(Subject::Xml(text)), ..base },
            Some(document) => base.with_record(document),
            None => base,
        }
    }

    pub(super) fn is_lines(&self) -> bool {
        self.format.is_some_and(Format::is_lines)
    }

    pub(super) fn cause(&self, status: StatusCode) -> Cause<'_> {
        if self.is_receipt {
            Cause::Receipt(status, &self.headers)
        } else {
            Cause::Status(status, &self.headers)
        }
    }
}
