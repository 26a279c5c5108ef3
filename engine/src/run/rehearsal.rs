//! A run that reads the job's state and leaves it as it was.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::control::Control;
use super::plan::Planner;
use super::saved::{self, Saved};
use super::session::{Options, execute_from};
use super::summary::Summary;
use crate::client::{Level, Observer};
use crate::store::StateFile;

/// Runs a job whose outline names no state, with the bookmarks and refresh tokens that are kept in `state`.
///
/// Only a refresh token that the server replaces is written back: without it, the job's login would be void.
pub async fn rehearse(planner: &dyn Planner, state: Option<&Path>, mut options: Options) -> Summary {
    let saved = match state.filter(|path| path.exists()).map(open) {
        Some(Ok((_, saved))) => Saved { unfinished: None, ..saved },
        Some(Err(error)) => return Summary { error: Some(error), ..Summary::default() },
        None => Saved::default(),
    };
    if let Some(path) = state {
        let (control, observer) = (options.control.clone(), options.observer.take());
        options.observer = Some(Arc::new(TokenKeeper { path: path.into(), control, observer }));
    }
    let control = options.control.clone();
    let summary = execute_from(planner, options, saved).await;
    // The board holds the keeper, which holds the board.
    control.board().shared = Default::default();
    summary
}

fn open(path: &Path) -> Result<(StateFile, Saved), String> {
    let state = StateFile::open(path).map_err(|error| error.to_string())?;
    let saved = state.checkpoint().map(saved::decode).transpose();
    let saved = saved.map_err(|why| format!("{} is damaged: {why}", path.display()))?;
    Ok((state, saved.map(|(saved, _)| saved).unwrap_or_default()))
}

struct TokenKeeper {
    path: PathBuf,
    control: Control,
    observer: Option<Arc<dyn Observer>>,
}

impl TokenKeeper {
    fn keep(&self) -> Result<(), String> {
        let (state, saved) = open(&self.path)?;
        let refresh_tokens = self.control.board().shared.refresh_tokens();
        state.amend(&saved::encode(&Saved { refresh_tokens, ..saved })?).map_err(|error| error.to_string())
    }
}

impl Observer for TokenKeeper {
    fn notice(&self, level: Level, text: &str) {
        self.observer.iter().for_each(|observer| observer.notice(level, text));
    }

    fn level(&self) -> Level {
        self.observer.as_ref().map_or(Level::Warning, |observer| observer.level())
    }

    fn refresh_token_rotated(&self) {
        let news = "the server replaced the refresh token";
        match self.keep() {
            Ok(()) => self.notice(Level::Info, &format!("{news}; it is kept in {}", self.path.display())),
            Err(why) => self.notice(Level::Warning, &format!("{news}, and it cannot be kept: {why}")),
        }
    }
}
