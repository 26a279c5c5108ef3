//! Running a job from a program.

use std::pin::Pin;
use std::task::{Context, Poll};

use flumen_codecs::Block;
use futures_util::Stream;

use super::Job;
use crate::run::{Hooks, Options, Outcome, Summary, Tap, execute};

/// A job's rows, a [`Block`] at a time. See [`Job::stream`].
#[must_use = "the job runs only while its rows are read"]
pub struct Blocks {
    run: Option<Pin<Box<dyn Future<Output = Summary> + Send>>>,
    tap: Tap,
    summary: Option<Summary>,
    /// The error to yield after the last block.
    error: Option<Incomplete>,
}

/// Why a stream of rows ended before the job was complete.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Incomplete(String);

impl Job {
    /// Runs the job, or continues it, writing to its outputs. It needs a Tokio runtime with I/O and time.
    ///
    /// Dropping the future stops the run as a crash would: the next one continues from the last checkpoint.
    pub async fn run(&self, options: Options) -> Summary {
        execute(self, options).await
    }

    /// Runs the job with its rows going to the caller in place of `[output]`.
    ///
    /// A stream that ends without an error is complete. The job waits while its rows are not read.
    pub fn stream(self, options: Options) -> Blocks {
        let tap = Tap::default();
        let options = Options { hooks: Hooks { tap: Some(tap.clone()), ..options.hooks }, ..options };
        let run = Box::pin(async move { self.run(options).await });
        Blocks { run: Some(run), tap, summary: None, error: None }
    }
}

impl Blocks {
    /// The account of the run, once the stream has ended.
    pub fn summary(&self) -> Option<&Summary> {
        self.summary.as_ref()
    }
}

impl Stream for Blocks {
    type Item = Result<Block, Incomplete>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if let Some(block) = self.tap.take() {
            return Poll::Ready(Some(Ok(block)));
        }
        if let Some(Poll::Ready(summary)) = self.run.as_mut().map(|run| run.as_mut().poll(cx)) {
            if summary.outcome != Outcome::Complete {
                self.error =
                    Some(Incomplete(summary.error.clone().unwrap_or_else(|| "the run was stopped".into())));
            }
            (self.run, self.summary) = (None, Some(summary));
        }
        match self.tap.take() {
            Some(block) => Poll::Ready(Some(Ok(block))),
            None if self.run.is_some() => Poll::Pending,
            None => Poll::Ready(self.error.take().map(Err)),
        }
    }
}
