//! Messages on standard error.

use std::fmt::Display;
use std::io::{self, Write};

use crate::client::{Level, Observer};
use crate::secret;

/// Shows the notices of a run up to a level.
#[derive(Debug)]
pub(super) struct Console {
    pub level: Level,
}

impl Observer for Console {
    fn notice(&self, level: Level, text: &str) {
        say(format_args!("{}{text}", if level == Level::Warning { "warning: " } else { "" }));
    }

    fn level(&self) -> Level {
        self.level
    }
}

/// Prints a line, with secrets masked.
pub(super) fn say(text: impl Display) {
    // With standard error gone, there is nobody left to tell.
    _ = writeln!(io::stderr(), "{}", secret::mask(&text.to_string()));
}
