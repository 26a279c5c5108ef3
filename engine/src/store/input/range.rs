//! Rows that cover a range of numbers or times.

use std::cmp::Ordering;

use flumen_codecs::BlockBuilder;
use flumen_codecs::json::span;

use super::typed::Types;
use super::{Error, Item, Result, Rows};
use crate::expr::time::{Shift, Time};
use crate::store::number::{self, Fixed, MAX_PRECISION};
use crate::store::sink::Effort;

const ROWS_PER_STEP: usize = 1024;

/// Half-open steps from one bound to another, as rows `{"start":…,"end":…}`. The last may be short.
#[derive(Clone, Debug)]
pub struct Range {
    bounds: Bounds,
}

#[derive(Clone, Debug)]
enum Bounds {
    /// Each times `10^scale`, so that no step is rounded.
    Numbers {
        from: i128,
        to: i128,
        step: i128,
        scale: u8,
    },
    Times {
        from: Time,
        to: Time,
        step: Shift,
    },
}

impl Range {
    /// Takes three JSON values: numbers, or two times and a duration. Times come out spelled as `from` is.
    pub fn new(from: &[u8], to: &[u8], step: &[u8]) -> Result<Self, String> {
        let bounds = if span::is_number(&span::unescape(step)) {
            Bounds::numbers(from, to, step)
        } else {
            Bounds::times(from, to, step)
        }?;
        let range = Self { bounds };
        let (start, end) = range.bounds.ends();
        match range.bounds.edge(1).map(|next| next.cmp(&start)) {
            Some(Ordering::Less | Ordering::Equal) => Err("`step` must be more than zero".into()),
            _ if start > end => Err("`from` is after `to`".into()),
            _ => Ok(range),
        }
    }
}

impl Bounds {
    fn numbers(from: &[u8], to: &[u8], step: &[u8]) -> Result<Self, String> {
        let too_long = || format!("the numbers of a range may have {MAX_PRECISION} digits");
        let parse = |name, value| match span::unescape(value) {
            text if span::is_number(&text) => Fixed::parse(&text).ok_or_else(too_long),
            _ => Err(format!(
                "`step` is a number, so `{name}` must be one; for times, give a `step` such as \"1d\""
            )),
        };
        let [from, to, step] = [parse("from", from)?, parse("to", to)?, parse("step", step)?];
        let scale = u8::try_from(from.scale().max(to.scale()).max(step.scale())).map_err(|_| too_long())?;
        let scaled = |number: Fixed| number.scaled(MAX_PRECISION, scale).ok_or_else(too_long);
        Ok(Bounds::Numbers { from: scaled(from)?, to: scaled(to)?, step: scaled(step)?, scale })
    }

    fn times(from: &[u8], to: &[u8], step: &[u8]) -> Result<Self, String> {
        let parse = |name, value| {
            Time::from_json(value)
                .ok_or_else(|| format!("`{name}` is not a time like 2026-01-31 or 2026-01-31T12:00:00Z"))
        };
        Ok(Bounds::Times {
            step: Shift::parse(&span::text(step))?,
            from: parse("from", from)?,
            to: parse("to", to)?,
        })
    }

    /// Both bounds, as points on a line: scaled numbers, or nanoseconds.
    fn ends(&self) -> (i128, i128) {
        match self {
            Bounds::Numbers { from, to, .. } => (*from, *to),
            Bounds::Times { from, to, .. } => {
                (from.timestamp().as_nanosecond(), to.timestamp().as_nanosecond())
            }
        }
    }

    /// The point `count` steps after the first, unless it is off the line. It is counted from the first, so that a
    /// short month does not move all later ones.
    fn edge(&self, count: i64) -> Option<i128> {
        match self {
            Bounds::Numbers { from, step, .. } => step.checked_mul(count.into())?.checked_add(*from),
            Bounds::Times { from, step, .. } => {
                Some(from.shift(&step.times(count)?)?.timestamp().as_nanosecond())
            }
        }
    }

    fn write(&self, point: i128, out: &mut Vec<u8>) -> Result<()> {
        match self {
            Bounds::Numbers { scale, .. } => {
                number::write_scaled(itoa::Buffer::new().format(point), (*scale).into(), out)
            }
            Bounds::Times { from, .. } => {
                out.extend(
                    from.with_timestamp(jiff::Timestamp::from_nanosecond(point).map_err(Error::new)?)
                        .to_json(),
                );
            }
        }
        Ok(())
    }
}

/// The rows of a range.
pub(super) struct Steps {
    range: Range,
    types: Types,
    count: i64,
    /// Where the next row starts.
    point: i128,
}

impl Steps {
    pub(super) fn new(range: Range, mut types: Types) -> Result<Self> {
        types.bind(&["start".into(), "end".into()], false)?;
        Ok(Self { point: range.bounds.ends().0, range, types, count: 0 })
    }
}

impl Rows for Steps {
    fn read(&mut self, out: &mut Vec<Item>) -> Result<bool> {
        let (bounds, before) = (&self.range.bounds, self.count);
        let (_, last) = bounds.ends();
        let mut rows = BlockBuilder::default();
        while self.point < last && rows.rows() < ROWS_PER_STEP {
            self.count += 1;
            let end = bounds.edge(self.count).map_or(last, |end| end.min(last));
            for (key, point) in [(&b"{\"start\":"[..], self.point), (b",\"end\":", end)] {
                rows.buffer().extend_from_slice(key);
                bounds.write(point, rows.buffer())?;
            }
            rows.push(b"}");
            self.point = end;
        }
        self.types.apply(
            rows.finish(),
            |index| format!("`input.range`: row {}", before + index as i64 + 1),
            out,
        );
        Ok(self.point < last)
    }

    fn effort(&self) -> Effort {
        Effort::Trivial
    }

    fn progress(&self) -> Option<f64> {
        let (first, last) = self.range.bounds.ends();
        (first < last).then(|| self.point.abs_diff(first) as f64 / last.abs_diff(first) as f64)
    }
}
