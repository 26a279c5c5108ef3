//! The terminal that rows, messages and live progress share.

use std::borrow::Cow;
use std::fmt::Write as _;
use std::io::{self, Write};

use parking_lot::Mutex;

/// How many lines of progress stand above the cursor.
static DRAWN: Mutex<usize> = Mutex::new(0);

/// Shows `lines` on standard error, in place of those drawn before, until something else is written.
pub fn draw(lines: &[String]) -> io::Result<()> {
    let mut drawn = DRAWN.lock();
    let mut frame = erasure(std::mem::replace(&mut drawn, lines.len()));
    // Wrapping is off, so that each takes one line however narrow the window is.
    frame.extend(lines.iter().flat_map(|line| ["\x1b[?7l", line, "\x1b[?7h\n"]));
    io::stderr().write_all(frame.as_bytes())
}

/// Takes the progress away, and keeps it away while `write` writes whole lines.
pub fn without_progress<T>(write: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let mut drawn = DRAWN.lock();
    io::stderr().write_all(erasure(std::mem::take(&mut drawn)).as_bytes())?;
    write()
}

fn erasure(lines: usize) -> String {
    if lines == 0 { String::new() } else { format!("\r\x1b[{lines}A\x1b[J") }
}

/// `text` with the characters that a terminal would act on written as JSON escapes. Line ends and tabs stay.
pub fn inert(text: &str) -> Cow<'_, str> {
    let acts = |c: char| c.is_control() && !matches!(c, '\n' | '\t');
    if !text.contains(acts) {
        return text.into();
    }
    let mut shown = String::new();
    for c in text.replace("\r\n", "\n").chars() {
        _ = if acts(c) { write!(shown, "\\u{:04x}", u32::from(c)) } else { shown.write_char(c) };
    }
    shown.into()
}
