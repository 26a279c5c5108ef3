//! What the commands show. All of it is masked, and holds nothing that a terminal would act on.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::{Arc, LazyLock};

use anstream::{AutoStream, ColorChoice};
use clap::builder::styling::{AnsiColor, Style};
use parking_lot::Mutex;

use super::Exit;
use crate::client::{Level, Observer};
use crate::job::Diagnostics;
use crate::{secret, terminal};

pub(super) const GOOD: Style = AnsiColor::Green.on_default().bold();
pub(super) const BAD: Style = AnsiColor::Red.on_default().bold();
pub(super) const DOUBTFUL: Style = AnsiColor::Yellow.on_default().bold();
pub(super) const NOTABLE: Style = AnsiColor::Cyan.on_default().bold();

static HAS_COLOR: LazyLock<bool> = LazyLock::new(|| AutoStream::choice(&io::stderr()) != ColorChoice::Never);

/// Shows the notices of a run up to a level. A warning that only repeats the one before is left out.
#[derive(Debug)]
pub(super) struct Console {
    level: Level,
    last_warning: Mutex<String>,
}

impl Console {
    pub fn new(level: Level) -> Arc<Self> {
        Arc::new(Self { level, last_warning: Mutex::default() })
    }
}

impl Observer for Console {
    fn notice(&self, level: Level, text: &str) {
        if level != Level::Warning {
            say(text);
        } else if std::mem::replace(&mut *self.last_warning.lock(), text.into()) != text {
            warn(text);
        }
    }

    fn level(&self) -> Level {
        self.level
    }
}

/// `text` as it may be shown.
pub(super) fn safe(text: impl Display) -> String {
    terminal::inert(&secret::mask(&text.to_string())).into_owned()
}

/// `text`, which is safe, in `style` if standard error takes colours.
pub(super) fn paint(style: Style, text: &str) -> String {
    if *HAS_COLOR { format!("{style}{text}{style:#}") } else { text.into() }
}

/// Writes lines that are safe to standard error.
pub(super) fn show(text: &str) {
    // With standard error gone, there is nobody left to tell.
    _ = terminal::without_progress(|| io::stderr().write_all(format!("{text}\n").as_bytes()));
}

pub(super) fn say(text: impl Display) {
    show(&safe(text));
}

/// Says `text` after a label such as `error`.
pub(super) fn label(style: Style, label: &str, text: impl Display) {
    let text = safe(text);
    let space = if text.is_empty() || text.starts_with('\n') { "" } else { " " };
    show(&format!("{}{space}{text}", paint(style, &format!("{label}:"))));
}

pub(super) fn warn(text: impl Display) {
    label(DOUBTFUL, "warning", text);
}

pub(super) fn diagnose(diagnostics: &Diagnostics) {
    if !diagnostics.is_empty() {
        show(&secret::mask(&diagnostics.render(*HAS_COLOR)));
    }
}

/// Reports why the command has failed.
pub(super) fn failed(error: impl Display) -> Exit {
    label(BAD, "error", error);
    Exit::Failed
}

/// Reports a mistake in the command or its job.
pub(super) fn usage(error: impl Display) -> Exit {
    failed(error);
    Exit::Usage
}

/// Writes a command's result to standard output, as it is. A reader may leave before its end.
pub(super) fn print(text: impl Display) -> Result<Exit, Exit> {
    let mut out = io::stdout().lock();
    match write!(out, "{text}").and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(failed(format_args!("cannot write to standard output: {error}")))
        }
        _ => Ok(Exit::Complete),
    }
}

/// Asks whether to send a request that may change data.
pub(super) fn confirm(request: impl Display) -> Result<(), String> {
    if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
        return Err(format!(
            "{request} may change data, and there is no terminal to ask on; to send it, add --yes"
        ));
    }
    _ = write!(io::stderr(), "{} may change data. Send it? [y/N] ", safe(&request));
    let mut answer = String::new();
    match io::stdin().read_line(&mut answer) {
        Ok(_) if ["y", "yes"].contains(&&*answer.trim().to_ascii_lowercase()) => Ok(()),
        _ => Err(format!("{request} was not sent")),
    }
}
