//! The pagination state machine: facts about a page in, the next request or a reason to stop out.
//!
//! It does no I/O. The caller requests [`Pager::target`], drops the [`Pager::overlap`] from the start of the
//! answer, and reports the page to [`Pager::advance`].

mod hint;
#[cfg(test)]
mod tests;
mod xml_hint;

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

pub(crate) use hint::{Hint, Member, envelope_members, holds_list, letters, member_path, promise_of_more};
pub(crate) use xml_hint::XmlHint;

/// Follows one listing from its first page to its last.
#[derive(Clone, Debug)]
pub struct Pager {
    style: Style,
    max_pages: Option<u64>,
    position: Position,
    /// The fingerprints of the pages read since the pager was made.
    seen: HashSet<u64>,
    /// How many pages in a row came where [`Pager::ahead`] would have put them.
    streak: u64,
}

/// How a listing's pages are found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// Each page names the next, by a link, a URL or a cursor.
    Chained,
    /// The client counts.
    Counted {
        /// What is counted.
        unit: Unit,
        /// The first page's count.
        first: u64,
        /// How many records each request asks for.
        size: Option<u64>,
    },
}

/// What [`Style::Counted`] counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// Records: an offset.
    Records,
    /// Pages: a page number.
    Pages,
}

/// Which page to ask for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    /// The first of a chain.
    #[default]
    First,
    /// The one at this absolute URL.
    Url(String),
    /// The one after this cursor, given as JSON.
    Cursor(String),
    /// The one at this offset or page number.
    Count(u64),
}

/// A place between two pages. It can be stored, and given to [`Pager::resume`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    target: Target,
    pages: u64,
    records: u64,
    total: Option<u64>,
    /// The most records that a page has held.
    stride: u64,
    /// The fingerprint of the page before, so that a loop is seen across a resume too.
    previous: Option<u64>,
    /// The digests of the records of the page before, if it was short.
    tail: Vec<u64>,
    /// The offset from which no record that was already read can come again.
    overlap_ends: u64,
    server_advances: bool,
}

/// What a response held.
#[derive(Clone, Debug, Default)]
pub struct Page {
    /// How many records, with any overlap.
    pub records: u64,
    /// How many of them repeat the page before: see [`Pager::overlap`].
    pub overlap: u64,
    /// A hash of all its records.
    pub fingerprint: u64,
    /// The [`digest`] of each record, if [`Pager::wants_digests`].
    pub digests: Vec<u64>,
    /// The page that it names as the next.
    pub next: Option<Target>,
    /// How many records it says there are in all. Only the first page's word counts.
    pub total: Option<u64>,
    /// Whether the caller's own condition for the last page holds.
    pub until: bool,
}

/// Why paging ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// The page named no next one.
    NoNext,
    /// The page had no records.
    EmptyPage,
    /// As many records have come as the first page announced.
    Total,
    /// The caller's condition held.
    Until,
}

/// Why a listing cannot be read to its end.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A page came twice.
    #[error(
        "page {page} repeats an earlier page, so paging would never end; check that the server reads the \
         parameter in `paginate.into`, or say where it ends with `paginate.until`"
    )]
    Loop {
        /// The page, counted from one.
        page: u64,
    },
    /// Pages are left after the most that are allowed.
    #[error(
        "there are more pages than `paginate.max_pages` = {0}; raise it, or stop on purpose with `limit`"
    )]
    MaxPages(u64),
    /// The listing ended early.
    #[error(
        "the server announced {total} records but sent {received}; run again if the data was changing, or \
         check `total` and `paginate`"
    )]
    Short {
        /// What the first page announced.
        total: u64,
        /// What came.
        received: u64,
    },
}

/// The hash of one record, for [`Page::digests`] and [`Pager::overlap`].
pub fn digest(record: &[u8]) -> u64 {
    XxHash3_64::oneshot(record)
}

impl Pager {
    /// A pager before the first page. Pages left after `max_pages` are an error.
    pub fn new(style: Style, max_pages: Option<u64>) -> Self {
        let target = match style {
            Style::Chained => Target::First,
            Style::Counted { first, .. } => Target::Count(first),
        };
        Self::resume(style, max_pages, Position { target, ..Position::default() })
    }

    /// A pager that continues where another of the same style stood.
    pub fn resume(style: Style, max_pages: Option<u64>, position: Position) -> Self {
        Self { style, max_pages, seen: position.previous.into_iter().collect(), position, streak: 0 }
    }

    /// The page to ask for now.
    pub fn target(&self) -> &Target {
        &self.position.target
    }

    /// Where the pager stands.
    pub fn position(&self) -> &Position {
        &self.position
    }

    /// The pages that will probably follow the target, in order. There are more of them the longer the guess
    /// has been right, so that a short or ragged listing costs few requests in vain.
    pub fn ahead(&self) -> impl Iterator<Item = Target> + '_ {
        let at = &self.position;
        let step = match self.style {
            Style::Counted { unit: Unit::Records, .. } => at.stride,
            _ => 1,
        };
        (1..=self.streak.saturating_mul(2)).map_while(move |n| {
            let Target::Count(count) = at.target else { return None };
            let expected = at.records.saturating_add(n.saturating_mul(at.stride));
            let wanted = self.may_read(at.pages + n + 1) && at.total.is_none_or(|total| expected < total);
            wanted.then_some(Target::Count(count.checked_add(n.checked_mul(step)?)?))
        })
    }

    /// Whether page `number`, counted from one, is within `max_pages`.
    pub fn may_read(&self, number: u64) -> bool {
        self.max_pages.is_none_or(|most| number <= most)
    }

    /// Whether a page of `records` records must be reported with its [`Page::digests`].
    pub fn wants_digests(&self, records: u64) -> bool {
        matches!(self.style, Style::Counted { unit: Unit::Records, size: Some(size), .. } if records < size)
    }

    /// How many records of the target page [`overlap`](Self::overlap) needs to see.
    pub fn most_overlap(&self) -> usize {
        let Target::Count(offset) = self.position.target else { return 0 };
        let room = self.position.overlap_ends.saturating_sub(offset);
        self.position.tail.len().min(usize::try_from(room).unwrap_or(usize::MAX))
    }

    /// How many of the target page's first `records` repeat the end of the page before.
    ///
    /// Some servers count hidden rows in their offsets. A page with hidden rows is short, and the next offset,
    /// which advances by the records received, then falls inside it.
    pub fn overlap<'a>(&self, records: impl Iterator<Item = &'a [u8]>) -> usize {
        let head: Vec<u64> = records.take(self.most_overlap()).map(digest).collect();
        let repeats = |&count: &usize| self.position.tail.ends_with(&head[..count]);
        (1..=head.len()).rev().find(repeats).unwrap_or(0)
    }

    /// Fails if `page` shows that paging goes round in a circle. Its records should then be dropped.
    pub fn check(&self, page: &Page) -> Result<(), Error> {
        match self.identity(page) {
            Some(identity) if self.seen.contains(&identity) => {
                Err(Error::Loop { page: self.position.pages + 1 })
            }
            _ => Ok(()),
        }
    }

    /// Takes the target page, and either moves to the next or says why there is none.
    pub fn advance(&mut self, page: Page) -> Result<Option<End>, Error> {
        self.check(&page)?;
        let identity = self.identity(&page);
        self.seen.extend(identity);
        let short = self.wants_digests(page.records);
        let at = &mut self.position;
        at.previous = identity.or(at.previous);
        at.total = if at.pages == 0 { page.total } else { at.total };
        at.pages += 1;
        at.records += page.records - page.overlap;
        self.streak = if page.records >= at.stride { self.streak + 1 } else { 0 };
        at.stride = at.stride.max(page.records);

        let next = match (self.style, &at.target) {
            _ if page.until => Err(End::Until),
            (Style::Counted { unit, size, .. }, &Target::Count(count)) => {
                if page.records > page.overlap {
                    at.overlap_ends = count.saturating_add(size.unwrap_or(0));
                }
                at.tail = if short { page.digests } else { Vec::new() };
                match unit {
                    // A total that the records have passed is stale or counts something else, and ends nothing.
                    _ if at.total == Some(at.records) => Err(End::Total),
                    _ if page.records == 0 => Err(End::EmptyPage),
                    Unit::Records => Ok(Target::Count(count.saturating_add(page.records))),
                    Unit::Pages => Ok(Target::Count(count.saturating_add(1))),
                }
            }
            _ => page.next.ok_or(End::NoNext),
        };
        match next {
            Ok(next) => {
                at.server_advances |= next == at.target && page.records > 0;
                at.target = next;
                match self.max_pages {
                    Some(most) if at.pages >= most => Err(Error::MaxPages(most)),
                    _ => Ok(None),
                }
            }
            Err(end) => match at.total {
                Some(total) if at.records < total => Err(Error::Short { total, received: at.records }),
                _ => Ok(Some(end)),
            },
        }
    }

    /// What makes `page` the same as another: its records or, if it has none, its request and its answer.
    fn identity(&self, page: &Page) -> Option<u64> {
        match page.records {
            0 if page.until => None,
            0 => page.next.as_ref().map(|next| digest(format!("{:?}{next:?}", self.target()).as_bytes())),
            records if records == page.overlap => None,
            _ => Some(page.fingerprint),
        }
    }
}

impl Position {
    /// How many pages have been read.
    pub fn pages(&self) -> u64 {
        self.pages
    }

    /// Whether a page has named itself as the next, as a cursor does that the server keeps and moves. To repeat
    /// such a request is to skip a page.
    pub fn server_advances(&self) -> bool {
        self.server_advances
    }
}
