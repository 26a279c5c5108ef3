//! One `{{ reference | filter }}`.

use std::borrow::Cow;

use flumen_codecs::json::span::{self, Kind};

use super::cursor::Cursor;
use super::time::{Format, Shift, Time};
use super::{Error, Globals, Reference, References, Scope, SyntaxError};
use crate::secret;

#[derive(Clone, Debug)]
pub(super) struct Placeholder {
    pub reference: Reference,
    filters: Vec<Filter>,
    /// `| raw`: the value is not escaped.
    pub raw: bool,
    /// `| optional`: without a value, what holds the placeholder is dropped.
    pub optional: bool,
}

#[derive(Clone, Debug)]
enum Filter {
    Default(Reference),
    Shift(Argument<Shift>),
    Date(Argument<Format>),
}

/// A filter's argument: checked once if it is written out, and otherwise at each use.
#[derive(Clone, Debug)]
enum Argument<T> {
    Fixed(T),
    From(Reference),
}

impl Placeholder {
    /// Parses from `{{` to `}}`.
    pub fn parse(cursor: &mut Cursor) -> Result<Self, SyntaxError> {
        let opening = *cursor;
        cursor.require("{{")?;
        if !cursor.rest().contains("}}") {
            return Err(opening.error("this `{{` has no closing `}}`; a literal one is written {{ '{{' }}"));
        }
        let reference = Reference::parse_next(cursor)?;
        let mut placeholder = Self { reference, filters: Vec::new(), raw: false, optional: false };
        while cursor.token("|") {
            cursor.skip_space();
            let start = *cursor;
            match cursor.name() {
                "raw" => placeholder.raw = true,
                "optional" => placeholder.optional = true,
                "default" => placeholder.filters.push(Filter::Default(argument(cursor)?)),
                "shift" => placeholder.filters.push(Filter::Shift(Argument::parse(cursor, Shift::parse)?)),
                "date" => placeholder.filters.push(Filter::Date(Argument::parse(cursor, Format::parse)?)),
                _ => return Err(start.expected("one of the filters default, optional, raw, shift and date")),
            }
        }
        if cursor.token("}}") { Ok(placeholder) } else { Err(cursor.odd_name("`}}` or `|`")) }
    }

    /// The text that it stands for, if it is a quoted literal and nothing more.
    pub fn literal(&self) -> Option<Cow<'_, str>> {
        let written = self.reference.written().filter(|_| self.filters.is_empty() && !self.raw)?;
        (span::kind(written) == Kind::String).then(|| span::text(written))
    }

    pub fn references(&self) -> References<'_> {
        let arguments = self.filters.iter().filter_map(|filter| match filter {
            Filter::Default(from)
            | Filter::Shift(Argument::From(from))
            | Filter::Date(Argument::From(from)) => Some(from),
            _ => None,
        });
        Box::new(std::iter::once(&self.reference).chain(arguments))
    }

    pub fn fold(&self, globals: &Globals) -> Self {
        let filters = self.filters.iter().map(|filter| match filter {
            Filter::Default(from) => Filter::Default(from.fold(globals)),
            Filter::Shift(Argument::From(from)) => Filter::Shift(Argument::From(from.fold(globals))),
            Filter::Date(Argument::From(from)) => Filter::Date(Argument::From(from.fold(globals))),
            fixed => fixed.clone(),
        });
        Self { reference: self.reference.fold(globals), filters: filters.collect(), ..*self }
    }

    /// The value after its filters, or `None` if `optional` drops it. A null is a value only `where_null_fits`.
    ///
    /// The caller passes the value to [`hide`](Self::hide) unless it lands where it is no secret.
    #[inline]
    pub fn value<'a>(
        &'a self,
        scope: &Scope<'a>,
        where_null_fits: bool,
    ) -> Result<Option<Cow<'a, [u8]>>, Error> {
        let mut value = self.reference.peek(scope);
        for filter in &self.filters {
            value = self.apply(filter, value, scope)?;
        }
        match value {
            Some(value) if !is_null(&value) || (where_null_fits && !self.optional) => Ok(Some(value)),
            _ if self.optional => Ok(None),
            null => Err(self.lacks_value(null.is_some(), scope)),
        }
    }

    /// Whether a missing value is an error.
    pub fn is_required(&self) -> bool {
        !self.optional && !self.filters.iter().any(|filter| matches!(filter, Filter::Default(_)))
    }

    /// Whether neither its reference nor a default has a value other than null.
    pub fn is_absent(&self, scope: &Scope) -> bool {
        let defaults = self.filters.iter().filter_map(|filter| match filter {
            Filter::Default(fallback) => Some(fallback),
            _ => None,
        });
        std::iter::once(&self.reference)
            .chain(defaults)
            .all(|reference| reference.peek(scope).is_none_or(|value| is_null(&value)))
    }

    /// Masks `value` from now on, if it came from the environment rather than from a default.
    #[inline]
    pub fn hide(&self, value: &[u8]) {
        if !self.is_default(value) {
            self.reference.hide(value);
        }
    }

    /// Whether `value` is one that a `default` spells out.
    pub fn is_default(&self, value: &[u8]) -> bool {
        self.filters.iter().any(|filter| matches!(filter, Filter::Default(to) if to.written() == Some(value)))
    }

    /// An error about its value.
    pub fn refuse(&self, why: impl std::fmt::Display) -> Error {
        Error::new(format!("`{}` {why}", self.reference))
    }

    fn apply<'a>(
        &self,
        filter: &'a Filter,
        value: Option<Cow<'a, [u8]>>,
        scope: &Scope<'a>,
    ) -> Result<Option<Cow<'a, [u8]>>, Error> {
        let time = |value: &[u8]| {
            Time::from_json(value).ok_or_else(|| {
                let shown = secret::excerpt(value, 40);
                self.refuse(format!(
                    "is {shown}, not a time like 2026-01-31T12:00:00Z, a date or epoch seconds"
                ))
            })
        };
        let changed = match (filter, value.as_deref().filter(|value| !is_null(value))) {
            (Filter::Default(fallback), None) => return Ok(fallback.value(scope)),
            (Filter::Default(_), Some(_)) | (_, None) => return Ok(value),
            (Filter::Shift(by), Some(value)) => {
                time(value)?.shift(by.get(scope, Shift::parse)?.as_ref()).map(|time| time.to_json())
            }
            (Filter::Date(format), Some(value)) => {
                time(value)?.format(format.get(scope, Format::parse)?.as_ref())
            }
        };
        Ok(Some(changed.ok_or_else(|| self.refuse("gives a time that is out of range"))?.into()))
    }

    #[cold]
    fn lacks_value(&self, is_null: bool, scope: &Scope) -> Error {
        let why =
            if is_null { format!("`{}` is null", self.reference) } else { self.reference.why_missing(scope) };
        Error::new(format!(
            "{why}; `| default('x')` gives it a value, and `| optional` drops a parameter, header or JSON member"
        ))
    }
}

impl<T: Clone> Argument<T> {
    fn parse(cursor: &mut Cursor, parse: fn(&str) -> Result<T, String>) -> Result<Self, SyntaxError> {
        let start = *cursor;
        let reference = argument(cursor)?;
        match reference.written() {
            Some(value) => parse(&span::text(value)).map(Self::Fixed).map_err(|why| start.error(why)),
            None => Ok(Self::From(reference)),
        }
    }

    fn get(&self, scope: &Scope, parse: fn(&str) -> Result<T, String>) -> Result<Cow<'_, T>, Error> {
        match self {
            Self::Fixed(fixed) => Ok(Cow::Borrowed(fixed)),
            Self::From(reference) => {
                let value = reference.value(scope).ok_or_else(|| Error::new(reference.why_missing(scope)))?;
                parse(&span::text(&value)).map(Cow::Owned).map_err(Error::new)
            }
        }
    }
}

fn argument(cursor: &mut Cursor) -> Result<Reference, SyntaxError> {
    cursor.require("(")?;
    let reference = Reference::parse_next(cursor)?;
    cursor.require(")")?;
    Ok(reference)
}

#[inline]
pub(super) fn is_null(value: &[u8]) -> bool {
    span::kind(value) == Kind::Null
}
