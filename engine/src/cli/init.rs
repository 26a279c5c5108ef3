//! `flumen init`: a job from one response.

use clap::Args;
use flumen_codecs::Limits;
use flumen_codecs::json;
use http::Method;

use super::console::{Console, NOTABLE, confirm, failed, label, print, usage, warn};
use super::request::{Probe, RequestArguments};
use super::run::shown;
use super::{Exit, runtime};
use crate::author::detect::{self, Detection};
use crate::author::draft::{Draft, Table, Value};
use crate::author::import;
use crate::client::Level;
use crate::exchange::Sample;
use crate::exchange::plan::Format;
use crate::job::{Job, Overrides};
use crate::net::Url;
use crate::run::{Hooks, Options, execute};
use crate::secret;

#[derive(Debug, Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    request: RequestArguments,
    /// The method [default: GET, or POST with --data]
    #[arg(long = "request", short = 'X', value_name = "METHOD")]
    method: Option<String>,
    /// Send this body, as JSON if it is and else as a form (@FILE reads a file)
    #[arg(long, short, value_name = "BODY")]
    data: Option<String>,
    /// Where the records are, as a JSONPath such as '$.data'
    #[arg(long, value_name = "PATH", value_parser = |path: &str| json::Path::parse(path).map_err(|error| error.message))]
    records: Option<json::Path>,
    /// Send a request that may change data without asking
    #[arg(long, short)]
    yes: bool,
}

pub(super) fn init(arguments: Arguments) -> Result<Exit, Exit> {
    let Arguments { request, method, data, records, yes } = arguments;
    let data = data.map(read).transpose()?;
    let method =
        method.unwrap_or_else(|| if data.is_some() { "POST" } else { "GET" }.into()).to_ascii_uppercase();
    let method = Method::try_from(&*method).map_err(|_| usage("-X takes one word, such as POST"))?;
    let mut headers = request.headers()?;
    let mut probing = request.draft("init")?;
    probing.step.add("method", Value::literal(method.as_str()));
    if let Some(data) = &data {
        secret::register_found(data);
        probing.step.add("body", Value::literal(data));
        if !headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("content-type")) {
            let is_json = json::validate(data.as_bytes(), &Limits::default()).is_ok();
            let media = if is_json { "application/json" } else { "application/x-www-form-urlencoded" };
            probing.step.add("content_type", media);
            headers.push(("Content-Type".into(), media.into()));
        }
    }
    let job = shown(Job::parse(&probing.to_string(), "", Overrides::default())).map_err(|_| Exit::Usage)?;
    if !method.is_safe() && !yes {
        let (url, _) = Url::parse_with_login(&request.url).map_err(usage)?;
        confirm(format_args!("{method} {url}")).map_err(usage)?;
    }

    let probe = Probe::new(detect::has_records);
    let observer = Console::new(Level::Info);
    let hooks = Hooks { inspector: Some(probe.clone()), tap: None };
    let options = Options { observer: Some(observer), hooks, ..Options::default() };
    let runtime = runtime()?;
    let summary = runtime.block_on(execute(&job, options));
    let (sample, _) = probe.take().ok_or_else(|| failed(summary.error.unwrap_or_default()))?;
    let found = Detection::of(&sample, records.as_ref());
    found.refusal(&sample).map_or(Ok(()), |why| Err(failed(why)))?;
    label(NOTABLE, "detected", found.describe());

    let imported = import::from_request(method.as_str(), &request.url, &headers, data.as_deref(), |draft| {
        draft.connection.add_table("tls", request.tls());
        complete(draft, &found, &sample);
    });
    imported.notes.iter().for_each(warn);
    print(imported.draft)
}

fn read(data: String) -> Result<String, Exit> {
    let Some(path) = data.strip_prefix('@') else { return Ok(data) };
    std::fs::read_to_string(path).map_err(|error| usage(format_args!("cannot read {path}: {error}")))
}

/// Adds what was found, and says what was not.
fn complete(draft: &mut Draft, found: &Detection, sample: &Sample) {
    let unfollowed = found.paging.more.as_deref().filter(|_| found.paging.paginate.is_none());
    found.write(&mut draft.step, unfollowed);
    found.doubt.iter().for_each(warn);
    if !found.rivals.is_empty() {
        warn("the response holds several lists; choose `records` in the job, or give --records");
    }
    if let Some(sign) = unfollowed {
        warn(format_args!(
            "there seem to be more records (`{sign}`), but one response does not show how to ask for them; the \
             job fails until it has a `paginate`"
        ));
        draft
            .comments
            .push("More pages seem to follow. Replace the last rule in `on` by a `paginate`.".into());
    }
    if found.format == Some(Format::Sse) && !sample.is_whole {
        let stream = Table::default().with("follow", true);
        draft.step.add("stream", stream).enabled(false).comment("reconnect whenever the feed ends");
    }
    draft.step.add_table("fields", found.fields());
}
