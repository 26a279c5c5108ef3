//! What `on_error` makes of a row that has failed: it is skipped, rejected, or goes on with an `_error`.

use flumen_codecs::BlockBuilder;
use flumen_codecs::json::span;
use http::HeaderMap;

use super::call::Exchange;
use super::fault::{Failure, Severity};
use super::judge::http_of;
use super::mask::{masked, masked_headers};
use super::pile::Pile;
use super::plan::{Mode, Policy};
use super::unit::Effect;
use crate::client::Level;
use crate::expr::{self, Http, Scope};
use crate::secret;

impl Exchange<'_> {
    /// Gives each of `rows` the policy of `failure`, or hands back a failure of the run.
    pub(super) fn absorb(&self, failure: Failure, rows: &Pile) -> Result<Effect, Failure> {
        let policy = match failure.severity() {
            Severity::Row(policy) if policy != Policy::Fail => policy,
            _ => return Err(failure),
        };
        if self.emitted > 0 {
            let note = "rows of this request have already left, so it cannot be set aside";
            return Err(failure.with_severity(Severity::Row(Policy::Fail)).noting(note));
        }
        let no_headers = HeaderMap::new();
        let http = http_of(failure.answer(), &no_headers, Some(failure.message()));
        let mut effect = Effect { has_gap: true, ..Effect::default() };
        for row in rows.iter() {
            let scope = Scope { http: Some(&http), ..self.scope() };
            let scope = if self.step.has_rows { scope.with_row(row) } else { scope };
            self.set_aside(policy, &scope, row, false, &mut effect)?;
        }
        Ok(effect)
    }

    /// Gives one failed row or record its policy. `scope.http` has the error.
    pub(super) fn set_aside(
        &self,
        policy: Policy,
        scope: &Scope<'_>,
        row: &[u8],
        is_record: bool,
        effect: &mut Effect,
    ) -> Result<(), Failure> {
        let (status, error) =
            scope.http.map_or((None, ""), |http| (http.status, http.error.unwrap_or_default()));
        self.step.tell(Level::Verbose, || error.to_owned());
        match policy {
            Policy::Fail => return Err(Failure::fatal(error)),
            Policy::Skip => effect.skipped += 1,
            Policy::Reject => effect.reject(&self.step.plan.name, row, error, status, is_record),
            Policy::Continue => {
                // The row says what went wrong, so it must not pass on a secret that the server echoed.
                let headers = scope.http.map(|http| masked_headers(http.headers));
                let body = scope.http.and_then(|http| http.body).map(|body| masked(body, |_| false));
                let error = &*secret::mask(error);
                let http = (scope.http.zip(headers.as_ref())).map(|(http, headers)| Http {
                    headers,
                    body: body.as_deref(),
                    error: Some(error),
                    ..*http
                });
                let scope = Scope { http: http.as_ref(), subject: None, ..*scope };
                let mut built = Vec::new();
                let written = match self.step.plan.mode {
                    Mode::Capture => expr::capture(&scope, self.step.plan.response.fields.as_ref())
                        .map(|value| built.extend_from_slice(&value)),
                    _ => self.write_row(&scope, None, &mut built),
                };
                written
                    .map_err(|fault| Failure::fatal(format!("{error}; and the row cannot go on: {fault}")))?;
                write_with_error(&built, error, effect.rows.builder());
                effect.continued += 1;
            }
        }
        Ok(())
    }
}

impl Effect {
    /// Adds a line to the rejects. `is_record` marks a record of a response, which no step can run again.
    pub fn reject(&mut self, step: &str, row: &[u8], error: &str, status: Option<u16>, is_record: bool) {
        let line = self.rejects.builder().buffer();
        line.extend_from_slice(br#"{"step":"#);
        span::write_string(line, step);
        line.extend_from_slice(br#","row":"#);
        line.extend_from_slice(row);
        line.extend_from_slice(br#","error":"#);
        span::write_string(line, &secret::mask(error));
        line.extend_from_slice(br#","status":"#);
        line.extend_from_slice(status.map_or("null".into(), |status| status.to_string()).as_bytes());
        line.extend_from_slice(if is_record { br#","record":true}"# } else { b"}" });
        self.rejects.builder().end_row();
    }
}

/// Adds `row` with a column `_error`.
pub fn write_with_error(row: &[u8], error: &str, out: &mut BlockBuilder) {
    let line = out.buffer();
    line.push(b'{');
    if span::kind(row) == span::Kind::Object {
        for (key, value) in span::members(row).filter(|(key, _)| !span::is_named(key, "_error")) {
            [key, b":", value, b","].iter().for_each(|part| line.extend_from_slice(part));
        }
    } else {
        [br#""value":"#, row, b","].iter().for_each(|part| line.extend_from_slice(part));
    }
    line.extend_from_slice(br#""_error":"#);
    span::write_string(line, &secret::mask(error));
    line.push(b'}');
    out.end_row();
}
