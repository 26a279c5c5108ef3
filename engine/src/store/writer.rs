//! All the outputs of a run, and the checkpoints that cover them together.

use std::fs::File;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll};
use std::{env, thread};

use flumen_codecs::Block;
use tokio::sync::oneshot;

use super::journal::Journal;
use super::lane::{Health, Lane};
use super::output::{Output, OutputMark};
use super::state::Header;
use super::{Error, OutputSettings, Report, Result, StateFile, WriteMode};

/// The outputs of a run and its state file.
///
/// Dropping it leaves them as a crash would: the next run continues from the last durable checkpoint.
pub struct Store {
    lanes: Vec<Arc<Lane>>,
    health: Arc<Health>,
    journal: Option<Journal>,
    /// Of the last checkpoint taken.
    number: u64,
    orders: mpsc::Sender<Order>,
    /// Until the first order gives it a thread.
    keeper: Option<Keeper>,
    /// Whether there is no state to keep in step, and one output, which publishing replaces in a single step.
    is_alone: bool,
}

/// What the thread that owns the state file is to do, in order.
enum Order {
    /// Save a checkpoint, once each output has prepared its part.
    Save { number: u64, run: Vec<u8>, parts: Vec<mpsc::Receiver<(OutputMark, Vec<File>)>> },
    /// The run is complete: keep only these bytes, or nothing.
    Complete { number: u64, run: Option<Vec<u8>> },
    /// Say that all earlier orders are done.
    Answer(oneshot::Sender<()>),
    /// The same, after letting go of the outputs and the lock.
    Release(oneshot::Sender<()>),
}

impl Store {
    /// Opens the outputs. With `resume`, each stands exactly at the state's checkpoint; without, what an
    /// unfinished run left is discarded.
    pub fn open(state: Option<StateFile>, outputs: Vec<OutputSettings>, resume: bool) -> Result<Self> {
        let work = state.as_ref().map_or_else(env::temp_dir, StateFile::work);
        let is_alone = matches!(&outputs[..], [only] if only.write == WriteMode::Replace)
            && state.as_ref().is_none_or(StateFile::is_blank);
        let mut outputs =
            Output::open_all(&outputs, &work, state.as_ref().map_or(&[], StateFile::marks), resume)?;
        if state.is_some() {
            Output::sweep(&outputs, &work)?;
        } else {
            outputs.iter_mut().for_each(|output| output.is_resumable = false);
        }
        let (orders, received) = mpsc::channel();
        let mut store = Self {
            lanes: Vec::new(),
            health: Arc::default(),
            journal: state.is_some().then(|| Journal::new(work)),
            number: state.as_ref().map_or(0, |state| state.next_number),
            orders,
            keeper: None,
            is_alone,
        };
        for output in outputs {
            store.lanes.push(Lane::start(output, Arc::clone(&store.health))?);
        }
        let (lanes, health) = (store.lanes.clone(), Arc::clone(&store.health));
        store.keeper = Some(Keeper { state, lanes, health, orders: received });
        Ok(store)
    }

    /// Whether every output has room for another block. It reports the first failure of any of them.
    pub fn poll_ready(&mut self, cx: &mut Context) -> Poll<Result<()>> {
        let ready = self.lanes.iter().all(|lane| lane.poll_ready(cx).is_ready());
        match self.health.check() {
            Ok(()) if !ready => Poll::Pending,
            result => Poll::Ready(result),
        }
    }

    /// Adds rows to the output at this index of the settings.
    pub fn write(&mut self, output: usize, block: Block) {
        self.lanes[output].write(block);
    }

    /// Says that nothing more is ready just now: the rows so far are written within 2 ms.
    pub fn idle(&mut self) {
        self.lanes.iter().for_each(|lane| lane.idle());
    }

    /// Starts a checkpoint of the rows and journal entries so far, with the run's own `bytes`. It does not wait.
    pub fn checkpoint(&mut self, bytes: Vec<u8>) {
        if self.journal.is_some() {
            self.save(bytes);
        }
    }

    /// Completes when the checkpoints started so far are durable.
    ///
    /// The first one must be awaited before any row is written or sent, unless the state
    /// [is blank](StateFile::is_blank) and starting over would leave no trace of those rows.
    pub fn durable(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        self.ask(Order::Answer)
    }

    /// Records an entry that survives the end of the process, until a later checkpoint is durable.
    pub fn journal(&mut self, entry: &[u8]) -> Result<()> {
        let appended = self.journal.as_mut().map_or(Ok(()), |journal| journal.append(self.number, entry));
        appended.map_err(|error| error.during("cannot write the journal"))
    }

    /// Completes the run: checkpoints `finishing`, publishes every output, then keeps only `done` in the state
    /// file, or removes it. A run that resumes from `finishing` writes no row and calls this again.
    pub async fn finish(mut self, finishing: Vec<u8>, done: Option<Vec<u8>>) -> Result<Vec<Report>> {
        let reports = async {
            if self.is_alone && self.keeper.is_some() && done.is_none() {
                return self.publish_alone(finishing).await;
            }
            self.on_each(|output| output.sink.seal()).await?;
            self.save(finishing);
            self.durable().await?;
            // A table can still refuse a row, so no file is replaced until the tables have theirs.
            for tables in [true, false] {
                self.on_each(
                    move |output| if output.is_table() == tables { output.sink.publish() } else { Ok(()) },
                )
                .await?;
            }
            self.order(Order::Complete { number: self.number + 1, run: done });
            self.durable().await?;
            self.on_each(|output| output.close(true)).await
        };
        let reports = reports.await;
        self.release().await.and(reports)
    }

    /// Completes a run that has taken no checkpoint, and takes none: after a crash on either side of the one step that
    /// publishes, the next run starts over, and replaces whatever it finds.
    async fn publish_alone(&mut self, finishing: Vec<u8>) -> Result<Vec<Report>> {
        let publish = |output: &mut Output| {
            output.seal_alone()?;
            match output.sink.publish() {
                Ok(()) => output.close(true).map(Ok),
                Err(refusal) => Ok(Err(output.blame(refusal))),
            }
        };
        let reports: Result<_> = self.on_each(publish).await?.into_iter().collect();
        if reports.is_err() {
            // The next run then only has to publish.
            self.checkpoint(finishing);
            self.durable().await?;
        }
        reports
    }

    /// Lets go of the outputs, and then of the lock.
    async fn release(&mut self) -> Result<()> {
        if self.keeper.is_none() {
            return self.ask(Order::Release).await;
        }
        for lane in &self.lanes {
            lane.end().await;
        }
        self.keeper = None;
        self.health.check()
    }

    /// Stops an unfinished run, after a last checkpoint if there are `bytes`.
    pub async fn suspend(mut self, bytes: Option<Vec<u8>>) -> Result<()> {
        if let Some(bytes) = bytes {
            let rest = |output: &mut Output| {
                output.sink.rest();
                Ok(())
            };
            self.lanes.iter().for_each(|lane| lane.call(rest));
            self.checkpoint(bytes);
        }
        let saved = self.durable().await;

        let closed = self.on_each(|output| output.close(false)).await;
        self.release().await.and(saved).and(closed.map(drop))
    }

    fn save(&mut self, run: Vec<u8>) {
        self.number += 1;
        let prepare = |lane: &Arc<Lane>| {
            let (answer, part) = mpsc::channel();
            lane.call(move |output| output.prepare().map(|prepared| _ = answer.send(prepared)));
            part
        };
        let parts = self.lanes.iter().map(prepare).collect();
        self.order(Order::Save { number: self.number, run, parts });
    }

    fn order(&mut self, order: Order) {
        _ = self.orders.send(order);
        self.start_keeper();
    }

    fn start_keeper(&mut self) {
        let Some(keeper) = self.keeper.take() else { return };
        if let Err(error) = thread::Builder::new().name("checkpoint".into()).spawn(move || keeper.run()) {
            self.health.fail(Error::from(error).during("cannot save a checkpoint"));
        }
    }

    fn ask(
        &self,
        order: fn(oneshot::Sender<()>) -> Order,
    ) -> impl Future<Output = Result<()>> + Send + use<> {
        let (answer, answered) = oneshot::channel();
        // A keeper that has had no order has nothing to finish.
        if self.keeper.is_some() {
            _ = answer.send(())
        } else {
            _ = self.orders.send(order(answer))
        }
        let health = Arc::clone(&self.health);
        async move { answered.await.map_or_else(|_| Err(health.cause()), |()| health.check()) }
    }

    /// Runs `work` on every output, and waits for all of them even if one fails.
    async fn on_each<T: Send + 'static>(
        &mut self,
        work: impl Fn(&mut Output) -> Result<T> + Copy + Send + 'static,
    ) -> Result<Vec<T>> {
        let start = |lane: &Arc<Lane>| {
            let (answer, answered) = oneshot::channel();
            let health = Arc::clone(&self.health);
            lane.call(move |output| {
                // The failure is recorded before `answer` is dropped, so that the waiting side finds it.
                let done = work(output).inspect_err(|error| health.fail(output.blame(error.clone())))?;
                _ = answer.send(done);
                Ok(())
            });
            answered
        };
        let mut results = Vec::new();
        for answered in self.lanes.iter().map(start).collect::<Vec<_>>() {
            results.push(answered.await);
        }
        results.into_iter().collect::<Result<_, _>>().map_err(|_| self.health.cause())
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.lanes.iter().for_each(|lane| lane.stop(false));
        // It holds the lock until the outputs are closed.
        self.start_keeper();
    }
}

/// Syncs the outputs and replaces the state file, on a thread of its own.
struct Keeper {
    state: Option<StateFile>,
    lanes: Vec<Arc<Lane>>,
    health: Arc<Health>,
    orders: mpsc::Receiver<Order>,
}

impl Keeper {
    fn run(self) {
        let mut released = None;
        // A sync that failed once may succeed later without the lost pages, so nothing is saved after a failure.
        let mut sound = true;
        for order in &self.orders {
            let done = match order {
                Order::Save { number, run, parts } if sound => self.save(number, &run, parts),
                Order::Complete { number, run } if sound => self.complete(number, run),
                Order::Save { .. } | Order::Complete { .. } => Ok(()),
                Order::Answer(answer) => Ok(_ = answer.send(())),
                Order::Release(answer) => {
                    released = Some(answer);
                    break;
                }
            };
            if let Err(error) = done {
                sound = false;
                self.health.fail(error.during("cannot save a checkpoint"));
            }
        }
        // The lock is held until no output is in use.
        self.lanes.iter().for_each(|lane| lane.stop(true));
        drop(self);
        released.into_iter().for_each(|answer| _ = answer.send(()));
    }

    fn save(
        &self,
        number: u64,
        run: &[u8],
        parts: Vec<mpsc::Receiver<(OutputMark, Vec<File>)>>,
    ) -> Result<()> {
        let mut header = Header { number, outputs: Vec::new() };
        for (part, lane) in parts.into_iter().zip(&self.lanes) {
            let (mark, files) = part.recv().map_err(|_| lane.failure())?;
            files.iter().try_for_each(File::sync_data)?;
            header.outputs.push(mark);
        }
        if let Some(state) = &self.state {
            state.save(&header, run)?;
        }
        for (mark, lane) in header.outputs.into_iter().zip(&self.lanes) {
            lane.call(move |output| output.sink.commit(&mark.sink));
        }
        Ok(())
    }

    fn complete(&self, number: u64, run: Option<Vec<u8>>) -> Result<()> {
        match (&self.state, run) {
            (Some(state), Some(run)) => state.save(&Header { number, outputs: Vec::new() }, &run),
            (Some(state), None) => state.remove(),
            (None, _) => Ok(()),
        }
    }
}
