//! A request given by flags, as a job, and a first look at its response.

use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;
use flumen_codecs::json::span;
use futures_util::TryStreamExt;
use http::{HeaderName, HeaderValue};
use parking_lot::Mutex;

use super::console::{failed, usage};
use super::run::shown;
use super::{Exit, runtime};
use crate::author::draft::{Draft, Table, Value, literal};
use crate::exchange::plan::StepPlan;
use crate::exchange::{Held, Inspector, Sample, Verdict};
use crate::job::{Job, Overrides};
use crate::net::{self, Url};
use crate::run::Options;
use crate::secret;

#[derive(Debug, Args)]
pub(super) struct RequestArguments {
    /// The URL, taken as it is written
    pub url: String,
    /// Send this header
    #[arg(long = "header", short = 'H', value_name = "NAME: VALUE")]
    headers: Vec<String>,
    /// Trust the certificates in this file in place of the system's
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Accept any certificate
    #[arg(long, short = 'k', conflicts_with = "ca")]
    insecure: bool,
}

impl RequestArguments {
    /// The headers. A mistake is told without the text, which may be a secret.
    pub fn headers(&self) -> Result<Vec<(String, String)>, Exit> {
        let parse = |(index, header): (usize, &String)| {
            let pair = header.split_once(':').map(|(name, value)| (name.trim(), value.trim()));
            let is_valid = |&(name, value): &(&str, &str)| {
                HeaderName::try_from(name).is_ok() && HeaderValue::try_from(value).is_ok()
            };
            let (name, value) = pair.filter(is_valid).ok_or_else(|| {
                usage(format_args!(
                    "header {} cannot be sent; write it on one line, as -H 'Name: value'",
                    index + 1
                ))
            })?;
            if secret::is_secret(name, value) {
                // A server may echo a token without the scheme before it.
                secret::register(value.split_once(' ').map_or(value, |(_, token)| token));
            }
            Ok((name.to_owned(), value.to_owned()))
        };
        self.headers.iter().enumerate().map(parse).collect()
    }

    /// The `tls` table.
    pub fn tls(&self) -> Table {
        let mut tls = Table::default();
        self.ca.iter().for_each(|path| _ = tls.add("ca", Value::literal(&path.to_string_lossy())));
        if self.insecure { tls.with("insecure", true) } else { tls }
    }

    /// A job whose one step is called `name`. It holds the secrets themselves, so it is never shown.
    pub fn draft(&self, name: &str) -> Result<Draft, Exit> {
        let (url, login) = Url::parse_with_login(&self.url).map_err(usage)?;
        let mut draft = Draft::default();
        draft.connection.add_table("tls", self.tls());
        if let Some(login) = login {
            let auth =
                Table::default().with("type", "basic").with("username", Value::literal(&login.username));
            draft.connection.add("auth", auth.with("password", Value::literal(login.password.expose())));
        }
        draft.step.add("name", name);
        draft.step.add("url", Value::literal(&url.expose()));
        let (given, mut headers) = (self.headers()?, Table::default());
        for (name, _) in &given {
            let values = given.iter().filter(|(other, _)| other.eq_ignore_ascii_case(name));
            let values = values.map(|(_, value)| Value::literal(value)).collect::<Vec<_>>();
            let value = if let [only] = &values[..] { only.clone() } else { Value::List(values) };
            headers.add(literal(&name.to_ascii_lowercase()), value);
        }
        draft.step.add_table("headers", headers);
        Ok(draft)
    }
}

/// The text at `url`.
pub(super) fn download(url: &str) -> Result<(String, Url), Exit> {
    let request = RequestArguments { url: url.into(), headers: Vec::new(), ca: None, insecure: false };
    let mut draft = request.draft("download")?;
    draft.step.add("format", "text");
    let job = shown(Job::parse(&draft.to_string(), "", Overrides::default())).map_err(|_| Exit::Usage)?;
    let blocks: Vec<_> = runtime()?.block_on(job.stream(Options::default()).try_collect()).map_err(failed)?;
    let text = blocks.iter().flatten().map(span::text).collect();
    Ok((text, Url::parse_with_login(url).map_err(usage)?.0))
}

/// Ends a run at its first successful response, and keeps that.
#[derive(Debug)]
pub(super) struct Probe {
    has_enough: fn(&Sample) -> bool,
    found: Mutex<Option<(Sample, Held)>>,
}

impl Probe {
    pub fn new(has_enough: fn(&Sample) -> bool) -> Arc<Self> {
        Arc::new(Self { has_enough, found: Mutex::default() })
    }

    /// The response, unless the run failed before one came.
    pub fn take(&self) -> Option<(Sample, Held)> {
        self.found.lock().take()
    }
}

impl Inspector for Probe {
    fn before(&self, _: &StepPlan, _: &net::Request) -> Verdict {
        Verdict::Sample
    }

    fn has_enough(&self, sample: &Sample) -> bool {
        !sample.status.is_success() || (self.has_enough)(sample)
    }

    fn sampled(&self, sample: Sample, held: Held) -> Option<Held> {
        // The step's own retries and messages take care of what has gone wrong.
        if !sample.status.is_success() {
            return Some(held);
        }
        *self.found.lock() = Some((sample, held));
        None
    }
}
