//! What the clients of one run have in common.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::cookies::Jar;
use super::throttle::{Pauses, Waiting};
use crate::net::Dialer;
use crate::secret::{self, Secret};

/// How much a notice matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// Something that the user should mend.
    Warning,
    /// Something that the user should know, such as a long wait.
    Info,
    /// Shown by `-v`.
    Verbose,
    /// Shown by `-vv`: requests as they are sent.
    Trace,
}

/// Hears what clients have to tell the user.
pub trait Observer: Send + Sync {
    /// Takes a notice, in which secrets are already masked. Only a trace has several lines.
    fn notice(&self, level: Level, text: &str);

    /// The last level to hear of. Asked once.
    fn level(&self) -> Level {
        Level::Info
    }

    /// A server has replaced a refresh token, and the old one may be void: save [`Shared::refresh_tokens`] now.
    fn refresh_token_rotated(&self) {}
}

/// Cookie jars, pauses and rotated refresh tokens. They outlive a [`Client`](super::Client), which is built
/// again when a capture changes its settings.
#[derive(Clone, Default)]
pub struct Shared {
    observer: Option<(Arc<dyn Observer>, Level)>,
    pub(super) dialer: Option<Arc<dyn Dialer>>,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    pauses: Pauses,
    jars: Mutex<BTreeMap<String, Arc<Jar>>>,
    refresh_tokens: Mutex<BTreeMap<String, Secret>>,
}

impl Shared {
    /// Reports to `observer`. The default reports to nobody.
    pub fn new(observer: Arc<dyn Observer>) -> Self {
        let level = observer.level();
        Self { observer: Some((observer, level)), ..Self::default() }
    }

    /// Makes every connection through `dialer` instead of TCP.
    pub fn with_dialer(self, dialer: Arc<dyn Dialer>) -> Self {
        Self { dialer: Some(dialer), ..self }
    }

    /// The longest pause in force, for a progress line.
    pub fn waiting(&self) -> Option<Waiting> {
        self.pauses().longest()
    }

    /// The refresh tokens that servers have put in place of the configured ones, to keep for the next run.
    ///
    /// Each key is a hash of the configured token, so configuring a new one leaves the kept one unused.
    pub fn refresh_tokens(&self) -> BTreeMap<String, String> {
        self.state
            .refresh_tokens
            .lock()
            .iter()
            .map(|(key, token)| (key.clone(), token.expose().into()))
            .collect()
    }

    /// Takes back what [`refresh_tokens`](Self::refresh_tokens) gave in an earlier run.
    pub fn set_refresh_tokens(&self, tokens: &BTreeMap<String, String>) {
        let tokens = tokens.iter().map(|(key, token)| (key.clone(), Secret::issued(token)));
        self.state.refresh_tokens.lock().extend(tokens);
    }

    pub(super) fn refresh_token(&self, key: &str) -> Option<Secret> {
        self.state.refresh_tokens.lock().get(key).cloned()
    }

    pub(super) fn rotate_refresh_token(&self, key: String, token: Secret) {
        self.state.refresh_tokens.lock().insert(key, token);
        if let Some((observer, _)) = &self.observer {
            observer.refresh_token_rotated();
        }
    }

    pub(super) fn pauses(&self) -> &Pauses {
        &self.state.pauses
    }

    pub(super) fn jar(&self, connection: &str) -> Arc<Jar> {
        self.state.jars.lock().entry(connection.into()).or_default().clone()
    }

    /// Tells the observer, and words the text only if it is wanted.
    pub(crate) fn notice(&self, level: Level, text: impl FnOnce() -> String) {
        if let Some((observer, _)) = self.observer.as_ref().filter(|(_, wanted)| level <= *wanted) {
            observer.notice(level, &secret::mask(&text()));
        }
    }
}

impl fmt::Debug for Shared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shared").finish_non_exhaustive()
    }
}
