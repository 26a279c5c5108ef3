//! Test support: what a framer makes of a body, as text.

use crate::testing::frames;
use crate::{Ending, Frame, Framer};

/// A line for each record, `! …` for each bad one, and the error with its kind. It asserts that chunks of every
/// size give the same.
pub(crate) fn transcript<F: Framer>(new: impl Fn() -> F, body: &[u8], ending: Ending) -> String {
    let run = |size: usize| {
        let (frames, error) = frames(&mut new(), &body.chunks(size).collect::<Vec<_>>(), ending);
        let mut lines = Vec::new();
        for frame in frames {
            match frame {
                Frame::Records(records) => lines.extend(records.block.iter().map(|row| {
                    serde_json::from_slice::<serde_json::Value>(row).unwrap();
                    String::from_utf8(row.to_vec()).unwrap()
                })),
                Frame::Invalid(error) => lines.push(format!("! {error}")),
                other => lines.push(format!("{other:?}")),
            }
        }
        lines.extend(error.map(|error| format!("{:?} {error}", error.kind)));
        lines.join("\n")
    };
    let whole = run(usize::MAX);
    for size in 1..body.len().min(40) {
        assert_eq!(run(size), whole, "in chunks of {size}: {}", body.escape_ascii());
    }
    whole
}
