//! What the values of a column have been, which decides its type.

use flumen_codecs::json::span::{self, Kind};
use serde::{Deserialize, Serialize};

use super::number::{self, Fixed, Short};

/// A summary of a column's values. It only ever widens, and does not depend on their order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Seen {
    pub(super) boolean: bool,
    pub(super) number: bool,
    pub(super) text: bool,
    pub(super) nested: bool,
    /// Some number is not written as a 64-bit integer.
    pub(super) beyond_integer: bool,
    /// Some number would change as a double.
    pub(super) beyond_double: bool,
    /// The most digits before and after the point.
    pub(super) whole_digits: u32,
    pub(super) scale: u32,
}

/// The narrowest family of types that holds all of a column's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Family {
    /// There was no value but null.
    Unknown,
    Boolean,
    Integer,
    Double,
    /// Numbers that neither an integer nor a double holds.
    Decimal,
    Text,
    /// More than one of booleans, numbers and text.
    Mixed,
    /// Arrays or objects, and possibly more.
    Nested,
}

impl Seen {
    #[inline]
    pub(super) fn add(&mut self, value: &[u8]) {
        match span::kind(value) {
            Kind::Null => {}
            Kind::Bool => self.boolean = true,
            Kind::String => self.text = true,
            Kind::Array | Kind::Object => self.nested = true,
            Kind::Number => match Short::read(value) {
                Some(short) => self.add_short(short, value),
                None => self.add_long(value),
            },
        }
    }

    /// Adds the number `short`, which is spelt `text`.
    #[inline(always)]
    fn add_short(&mut self, short: Short, text: &[u8]) {
        self.number = true;
        self.beyond_integer |= short.integer().is_none();
        self.beyond_double =
            self.beyond_double || (short.double().is_none() && number::double(text).is_none());
        self.add_digits(short.whole_digits, short.scale);
    }

    fn add_long(&mut self, text: &[u8]) {
        let (whole_digits, scale) =
            Fixed::parse(text).map_or((u32::MAX, 0), |n| (n.whole_digits(), n.scale()));
        (self.number, self.beyond_integer) = (true, true);
        self.beyond_double = self.beyond_double || number::double(text).is_none();
        self.add_digits(whole_digits, scale);
    }

    /// Makes room for this many digits before and after the point.
    #[inline(always)]
    pub(super) fn add_digits(&mut self, whole_digits: u32, scale: u32) {
        self.whole_digits = self.whole_digits.max(whole_digits);
        self.scale = self.scale.max(scale);
    }

    #[inline]
    pub(super) fn family(&self) -> Family {
        match (self.boolean, self.number, self.text) {
            _ if self.nested => Family::Nested,
            (false, false, false) => Family::Unknown,
            (true, false, false) => Family::Boolean,
            (false, false, true) => Family::Text,
            (false, true, false) if !self.beyond_integer => Family::Integer,
            (false, true, false) if !self.beyond_double => Family::Double,
            (false, true, false) => Family::Decimal,
            _ => Family::Mixed,
        }
    }
}
