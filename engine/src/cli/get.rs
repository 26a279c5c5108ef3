//! `flumen get`: a one-step job from flags and from its first response.

use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;
use flumen_codecs::json::Path;
use parking_lot::Mutex;

use super::Exit;
use super::console::{NOTABLE, label, usage, warn};
use super::request::{Probe, RequestArguments};
use super::run::{RunArguments, Runner, pair, shown};
use crate::author::detect::{self, Detection, Listing};
use crate::author::draft::{Draft, Table, Value};
use crate::client::Request;
use crate::exchange::plan::StepPlan;
use crate::exchange::{Answer, Held, Inspector, Verdict};
use crate::job::{Job, Overrides};
use crate::net;
use crate::run::Summary;

#[derive(Debug, Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    request: RequestArguments,
    /// Write this file, in the format that its extension names
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Where the records are: a JSONPath such as '$.data', or an XPath
    #[arg(long, value_name = "PATH")]
    records: Option<String>,
    /// Keep this column, and none but those given: --field author='$.user.login'
    #[arg(long = "field", value_name = "NAME=REF", value_parser = pair)]
    fields: Vec<(String, String)>,
    /// Read the first page only
    #[arg(long)]
    one_page: bool,
    #[command(flatten)]
    run: RunArguments,
}

/// Answers the first request with the response that detection has seen, and fails a listing that is left short.
#[derive(Debug)]
struct Sequel {
    held: Mutex<Option<Held>>,
    /// The request and its records, if it is for a list and nothing pages through that.
    unpaged: Option<(Request, Option<Path>)>,
    /// The sign of more records that detection saw there.
    more: Option<String>,
}

pub(super) fn get(arguments: Arguments) -> Result<Exit, Exit> {
    let runner = Runner::new(&arguments.run, String::new(), arguments.output.iter())?;
    let mut draft = arguments.draft()?;
    // Beside the file, so that the current folder need not be writable.
    let is_file = |path: &&PathBuf| *path != "-" && path.metadata().ok().is_none_or(|about| about.is_file());
    let state = arguments.output.as_ref().filter(is_file).map(|path| path.with_added_extension("state"));
    let overrides = Overrides { output: arguments.output.clone(), state, ..runner.overrides.clone() };
    let parse = |draft: &Draft, overrides| Job::parse(&draft.to_string(), "", overrides);
    // Mistakes in the flags are found before the first request, which then has no output to touch.
    let probing = shown(parse(&draft, overrides.clone())).and_then(|_| parse(&draft, Overrides::default()));
    let probe = Probe::new(detect::shows_format);
    let probed = match probing {
        Ok(job) => runner.execute(job, Some(probe.clone()))?,
        Err(diagnostics) => return runner.refuse(&diagnostics),
    };
    let Some((sample, held)) = probe.take() else { return runner.finish(&probed) };

    let given = arguments.records.as_deref().and_then(|path| Path::parse(path).ok());
    let mut found = Detection::of(&sample, given.as_ref());
    if arguments.records.is_some() && given.is_none() {
        found.records.clone_from(&arguments.records);
    }
    if arguments.one_page {
        (found.paging, found.doubt) = Default::default();
    }
    if let Some(error) = found.refusal(&sample).or_else(|| choose_from(&found.rivals)) {
        return runner.finish(&Summary { error: Some(error), ..probed });
    }
    if !arguments.run.quiet {
        label(NOTABLE, "detected", found.describe());
    }
    found.doubt.iter().for_each(warn);
    found.write(&mut draft.step, None);
    let is_unpaged = !arguments.one_page && found.paging.paginate.is_none();
    let path = found.records.as_deref().and_then(|path| Path::parse(path).ok());
    let is_unpaged_list = is_unpaged && (found.is_list || found.paging.more.is_some());
    let sequel = Sequel {
        held: Some(held).into(),
        unpaged: is_unpaged_list.then_some((sample.request, path)),
        more: found.paging.more,
    };
    drop(sample.body);
    let mut summary = match parse(&draft, overrides).map_err(|errors| shown(Err(errors))) {
        Ok(job) => runner.execute(job, Some(Arc::new(sequel)))?,
        Err(refused) => return runner.complete(refused),
    };
    summary.elapsed_ms += probed.elapsed_ms;
    runner.finish(&summary)
}

impl Arguments {
    fn draft(&self) -> Result<Draft, Exit> {
        let mut draft = self.request.draft("get")?;
        self.records.iter().for_each(|path| _ = draft.step.add("records", Value::literal(path)));
        let mut names = std::collections::BTreeSet::new();
        if let Some((name, _)) = self.fields.iter().find(|(name, _)| !names.insert(name)) {
            return Err(usage(format_args!("two `--field`s are called `{name}`; give each its own name")));
        }
        let fields = self.fields.iter();
        let fields =
            fields.fold(Table::default(), |table, (name, from)| table.with(name, Value::literal(from)));
        draft.step.add_table("fields", fields);
        if self.one_page {
            draft.step.add("paginate", false);
        }
        Ok(draft)
    }
}

fn choose_from(lists: &[String]) -> Option<String> {
    (!lists.is_empty()).then(|| {
        format!(
            "the response holds several lists, and nothing tells which are the records: {}; choose one with \
             --records, or take the whole document as one row with --records '$'",
            lists.join(", ")
        )
    })
}

impl Inspector for Sequel {
    fn before(&self, _: &StepPlan, _: &net::Request) -> Verdict {
        self.held.lock().take().map_or(Verdict::Send, Verdict::Reuse)
    }

    fn only_page(&self, answer: &Answer, document: Option<&[u8]>, records: u64) -> Result<(), String> {
        let Some((request, path)) = &self.unpaged else { return Ok(()) };
        let (headers, path) = (&answer.headers, path.clone());
        let more = Listing { request, headers, document, path, records: Some(records) }.paging().more;
        more.or_else(|| self.more.clone()).map_or(Ok(()), |sign| {
            Err(format!(
                "there seem to be more records (`{sign}`), and detection could not follow them; `flumen init` \
                 starts a job in which `paginate` can say how, or take this page alone with --one-page"
            ))
        })
    }
}
