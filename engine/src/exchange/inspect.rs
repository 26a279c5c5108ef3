//! Looking at requests and responses on their way, for the commands that write and try jobs.

use std::fmt;
use std::time::Duration;

use http::{HeaderMap, StatusCode};
use tokio::time::{Instant, timeout};

use super::answer::Answer;
use super::attempt::Arrival;
use super::body::{Body, Wire};
use super::format::Label;
use super::plan::{Format, PagingKind, StepPlan};
use super::step::{Stats, Step};
use crate::client::{self, Client, Request};
use crate::net::{self, Url};

/// A sample ends once it has this many bytes, before or after decoding.
const SAMPLE_BYTES: usize = 8 << 20;

/// How often an inspector is asked whether it has seen enough of a slow body.
const ASK_EVERY: Duration = Duration::from_millis(100);

/// Has a say in each attempt of a run.
pub trait Inspector: fmt::Debug + Send + Sync {
    /// Decides about `request`, which is as `step` would send it.
    fn before(&self, step: &StepPlan, request: &net::Request) -> Verdict;

    /// Whether to stop adding to `sample`, though its body goes on.
    fn has_enough(&self, _sample: &Sample) -> bool {
        true
    }

    /// Takes a sample. The step reads the whole response if `held` is given back, and fails otherwise.
    fn sampled(&self, _sample: Sample, held: Held) -> Option<Held> {
        Some(held)
    }

    /// Judges a page of `records` records after which a `fetch` reads no other. An error fails the run.
    fn only_page(&self, _answer: &Answer, _document: Option<&[u8]>, _records: u64) -> Result<(), String> {
        Ok(())
    }
}

/// What becomes of a request.
#[derive(Debug)]
pub enum Verdict {
    /// It is sent.
    Send,
    /// It is sent, and the start of its response goes to the inspector.
    Sample,
    /// This response answers it, if it is the request that was answered. Otherwise it is sent.
    Reuse(Held),
    /// It is not sent, and the run fails.
    Withhold,
}

/// The start of a response.
#[derive(Clone, Debug)]
pub struct Sample {
    /// The status.
    pub status: StatusCode,
    /// The headers.
    pub headers: HeaderMap,
    /// The URL that answered.
    pub url: Url,
    /// The request, before authentication.
    pub request: Request,
    /// The format that the media type or the URL's extension names.
    pub format: Option<Format>,
    /// The body so far, with its codings and charset undone.
    pub body: Vec<u8>,
    /// Whether that is all of it.
    pub is_whole: bool,
    /// How long the head took.
    pub time_to_headers: Duration,
    /// How long the body has taken since.
    pub waited: Duration,
}

/// A response of which nothing is used up.
#[derive(Debug)]
pub struct Held(Box<(Request, Arrival, Client)>);

impl Step {
    /// Sends `request` once, unless `inspector` says otherwise.
    pub(super) async fn attempt_inspected(
        &self,
        inspector: &dyn Inspector,
        request: &Request,
    ) -> Result<Arrival, client::Error> {
        match inspector.before(&self.plan, &self.client.preview(request, &self.call)?) {
            Verdict::Withhold => Err(client::Error::Withheld),
            Verdict::Reuse(held) if self.as_first_page(&held.0.0).as_ref() == Some(request) => Ok(held.0.1),
            Verdict::Send | Verdict::Reuse(_) => self.send(request).await,
            Verdict::Sample => {
                let mut arrival = self.send(request).await?;
                let sample = take_sample(inspector, request, &mut arrival).await;
                if let Some(Err(broke_off)) = arrival.read_ahead.back() {
                    return Err(broke_off.clone().into());
                }
                // The client keeps the connection open beyond this run.
                let held = Held(Box::new((request.clone(), arrival, self.client.clone())));
                inspector.sampled(sample, held).map(|held| held.0.1).ok_or(client::Error::Withheld)
            }
        }
    }

    /// Lets the inspector, if there is one, judge a page after which no other is read.
    pub(super) fn inspect_only_page(&self, answer: &Answer, records: u64) -> Result<(), String> {
        let document = answer.document.as_deref().filter(|_| answer.format == Some(Format::Json));
        self.context.inspector.iter().try_for_each(|inspector| inspector.only_page(answer, document, records))
    }

    /// `request`, with what this step's paging adds to its first.
    fn as_first_page(&self, request: &Request) -> Option<Request> {
        let mut request = request.clone();
        if let Some(kind @ PagingKind::Counted { first, .. }) = self.paging().map(|paging| &paging.kind) {
            kind.put_count(&mut request, *first).ok()?;
        }
        Some(request)
    }
}

/// Reads ahead in `arrival`, and decodes a copy of what comes.
async fn take_sample(inspector: &dyn Inspector, request: &Request, arrival: &mut Arrival) -> Sample {
    let Arrival { response, read_ahead } = arrival;
    let label = Label::of(&response.headers, &response.url);
    let mut sample = Sample {
        status: response.status,
        headers: response.headers.clone(),
        url: response.url.clone(),
        request: request.clone(),
        format: label.format(),
        body: Vec::new(),
        is_whole: false,
        time_to_headers: response.time_to_headers,
        waited: Duration::ZERO,
    };
    let mut copy = Body::new(Wire::default());
    label.download.into_iter().for_each(|coding| copy.decode_download(coding));
    let decodes = copy.decode_content(&response.headers);
    // What cannot be decoded is left for the step to fail on.
    if decodes.and(label.charset().map_or(Ok(()), |name| copy.decode_charset(name))).is_err() {
        return sample;
    }
    let (began, uncounted) = (Instant::now(), Stats::default());
    let (mut received, mut asked) = (0, None);
    while received.max(sample.body.len()) < SAMPLE_BYTES {
        sample.waited = began.elapsed();
        // Not at every chunk, since the inspector may look at all of them each time.
        if asked.is_none_or(|(size, at)| sample.body.len() > 2 * size || sample.waited >= at + ASK_EVERY) {
            if inspector.has_enough(&sample) {
                break;
            }
            asked = Some((sample.body.len(), sample.waited));
        }
        let Ok(next) = timeout(ASK_EVERY, response.body.chunk()).await else { continue };
        let chunk = next.as_ref().ok().cloned();
        read_ahead.push_back(next);
        let Some(chunk) = chunk else { break };
        let has_ended = chunk.is_none();
        received += chunk.as_ref().map_or(0, |chunk| chunk.len());
        copy.continue_with(Wire { read_ahead: [Ok(chunk)].into(), body: None });
        while sample.body.len() < SAMPLE_BYTES && !sample.is_whole {
            match copy.next(&uncounted).await {
                Ok(Some(decoded)) => sample.body.extend_from_slice(&decoded),
                Ok(None) => sample.is_whole = true,
                Err(_) => break,
            }
        }
        if has_ended {
            break;
        }
    }
    sample.waited = began.elapsed();
    sample
}
