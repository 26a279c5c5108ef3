//! The types of the columns in a file, and the layout of their plain values.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::store::number::MAX_PRECISION;
use crate::store::seen::{Family, Seen};

/// The type of a column in the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Leaf {
    Boolean,
    Integer,
    Double,
    Decimal { precision: u8, scale: u8 },
    Text,
    Json,
    Timestamp,
    Date,
}

impl Leaf {
    /// The narrowest type that holds every value seen. Numbers too long for a decimal keep their digits as text.
    #[inline]
    pub(super) fn holding(seen: &Seen) -> Self {
        match seen.family() {
            Family::Boolean => Self::Boolean,
            Family::Integer => Self::Integer,
            Family::Double => Self::Double,
            Family::Decimal if seen.whole_digits.saturating_add(seen.scale) <= MAX_PRECISION.into() => {
                Self::Decimal { precision: MAX_PRECISION, scale: seen.scale as u8 }
            }
            Family::Unknown | Family::Decimal | Family::Text | Family::Mixed => Self::Text,
            Family::Nested => Self::Json,
        }
    }

    /// Whether it is stored as a 64-bit integer.
    pub(super) fn is_integer(self) -> bool {
        matches!(self, Self::Integer | Self::Timestamp)
    }

    /// How many bytes a plain value takes. `None` if it starts with its length.
    #[inline]
    pub(super) fn width(self) -> Option<usize> {
        match self {
            Self::Boolean => Some(1),
            Self::Date => Some(4),
            Self::Integer | Self::Double | Self::Timestamp => Some(8),
            Self::Decimal { .. } => Some(16),
            Self::Text | Self::Json => None,
        }
    }

    /// Where each value is in `plain`.
    #[inline]
    pub(super) fn ranges(self, plain: &[u8]) -> Ranges<'_> {
        Ranges { plain, width: self.width(), end: 0 }
    }
}

/// The iterator of [`Leaf::ranges`].
pub(super) struct Ranges<'a> {
    plain: &'a [u8],
    width: Option<usize>,
    end: usize,
}

impl Iterator for Ranges<'_> {
    type Item = Range<usize>;

    #[inline(always)]
    fn next(&mut self) -> Option<Range<usize>> {
        let start = self.end;
        self.end += match self.width {
            Some(width) => width,
            None => 4 + u32::from_le_bytes(*self.plain.get(start..)?.first_chunk()?) as usize,
        };
        if self.end <= self.plain.len() { Some(start..self.end) } else { None }
    }
}
