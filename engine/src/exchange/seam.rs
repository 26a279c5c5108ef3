//! Joining a body that broke off to the response that continues it, so that no record is lost or repeated.
//!
//! The new response is one of three things. A *range* starts at the very byte. A *replay* starts over: the
//! records that already left are skipped, once a validator or their hash proves them the same. A *feed* goes on
//! by itself, after `Last-Event-ID` or a request rendered anew, and is checked for repeats at its start.

use std::collections::VecDeque;
use std::hash::Hasher;

use flumen_codecs::{Event, Place, Records};
use http::{HeaderMap, HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::range::{offers_ranges, validator};
use crate::client::Request;

/// How many of a feed's first records are remembered, to notice a server that starts over.
const HEAD: usize = 16;

/// How many records after a feed's last ID are remembered, since the server may send them again.
const TAIL: usize = 256;

/// How many of a feed's latest records are remembered during a run, for a server that goes back a little.
const RECENT: usize = 4096;

const LAST_EVENT_ID: HeaderName = HeaderName::from_static("last-event-id");

/// How far into one body the records have left.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Progress {
    /// How many, good or bad.
    records: u64,
    /// Their hash, unless the validator stands for it.
    digest: Option<u64>,
    validator: Option<String>,
    /// The byte and line after them, where a new framer can start.
    place: Option<(u64, u64)>,
    feed: Option<Feed>,
}

/// What is known of a body whose server may go on where it was.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Feed {
    event_id: String,
    /// The hashes of the first records.
    head: Vec<u64>,
    /// The hashes of their IDs.
    head_ids: Vec<u64>,
    /// The hashes of the last record that had an ID of its own and of those after it, or of the last record.
    tail: Vec<u64>,
}

/// Follows one body across all the responses that deliver it.
#[derive(Default)]
pub(super) struct Seam {
    progress: Progress,
    /// Hashes the records of a body that is no feed, if it has seen them all.
    hasher: Option<XxHash3_64>,
    catching_up: CatchUp,
    can_range: bool,
    is_followed: bool,
    is_stamped: bool,
    /// Whether the response has had an event with an ID of its own, while it was catching up.
    has_had_id: bool,
    /// How much of the feed's tail came before this response.
    earlier_tail: usize,
    /// The hashes of a feed's latest records.
    recent: VecDeque<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum CatchUp {
    #[default]
    Done,
    /// This many records are still to be skipped. `hash` is a feed's so far.
    Replay { left: u64, hash: u64 },
    /// A feed's first record has yet to come.
    Unknown,
    /// A feed has repeated this many of its first records.
    Head { matched: usize, hash: u64 },
    /// A feed is repeating its tail, and this one comes next.
    Tail { next: usize },
    /// A feed is repeating its recent records, and this one comes next.
    Recent { next: usize },
    /// A feed has sent a new record, which may be a greeting. Its next ID tells whether it still goes back.
    Greeted,
}

/// The body is not the one whose records already left.
#[derive(Debug)]
pub(super) struct Changed;

/// What a new response is like.
pub(super) struct Traits {
    /// It is followed, or is an event stream that cannot be had by range.
    pub is_feed: bool,
    /// It is asked for again whenever it ends.
    pub is_followed: bool,
    /// Each record holds its own place in the feed, which a bookmark keeps.
    pub is_stamped: bool,
    /// A framer can start in the middle of it.
    pub can_range: bool,
}

impl CatchUp {
    fn lets_pass(self) -> bool {
        matches!(self, Self::Done | Self::Greeted)
    }
}

impl Seam {
    pub fn new(progress: Progress) -> Self {
        Self { progress, ..Self::default() }
    }

    /// How many records have left.
    pub fn records(&self) -> u64 {
        self.progress.records
    }

    /// The state to store. While a replay is skipped, that is still the state before it.
    pub fn progress(&self) -> Progress {
        let digest = self.hasher.as_ref().filter(|_| self.catching_up == CatchUp::Done).map(Hasher::finish);
        Progress { digest: digest.or(self.progress.digest), ..self.progress.clone() }
    }

    /// The ID that a feed can be asked to go on from. One that a header would not carry unchanged is none.
    pub fn event_id(&self) -> Option<&str> {
        let can_be_sent = |id: &&str| id.trim_ascii() == *id && !id.contains(|c: char| c.is_ascii_control());
        self.progress
            .feed
            .as_ref()
            .map(|feed| &*feed.event_id)
            .filter(|id| !id.is_empty())
            .filter(can_be_sent)
    }

    pub fn set_event_id(&mut self, id: String) {
        if let Some(feed) = self.progress.feed.as_mut().filter(|_| self.catching_up.lets_pass()) {
            feed.event_id = id;
        }
    }

    /// The validator and place to ask for a range with.
    pub fn range(&self) -> Option<(&str, Place)> {
        let (byte, line) = self.progress.place?;
        Some((self.progress.validator.as_deref()?, Place { byte, line }))
    }

    /// Notes that the server will not give the range.
    pub fn forget_range(&mut self) {
        self.progress.place = None;
    }

    /// `request`, asking a feed to go on, if there is one with an ID.
    pub fn continuing(&self, request: &Request) -> Option<Request> {
        let id = HeaderValue::from_bytes(self.event_id()?.as_bytes()).ok()?;
        let mut request = request.clone();
        request.private_headers.remove(LAST_EVENT_ID);
        request.headers.insert(LAST_EVENT_ID, id);
        Some(request)
    }

    /// Takes a response that starts at [`range`](Self::range).
    pub fn begin_range(&mut self) {
        (self.progress.digest, self.hasher, self.catching_up, self.can_range) =
            (None, None, CatchUp::Done, true);
    }

    /// Takes a response that is no range. Says whether it starts over, rather than goes on.
    pub fn begin(&mut self, headers: &HeaderMap, traits: Traits) -> Result<bool, Changed> {
        (self.progress, self.is_followed, self.is_stamped) =
            (self.progress(), traits.is_followed, traits.is_stamped);
        self.has_had_id = false;
        self.earlier_tail = self.progress.feed.as_ref().map_or(0, |feed| feed.tail.len());
        let validator = validator(headers).filter(|_| !traits.is_feed);
        let goes_on = traits.is_followed || self.event_id().is_some();
        let progress = &mut self.progress;
        if progress.records == 0 {
            let feed = traits.is_feed.then(|| progress.feed.take().unwrap_or_default());
            *progress = Progress { digest: feed.is_some().then_some(0), feed, ..Progress::default() };
        } else if progress.digest.is_none() && (validator.is_none() || validator != progress.validator) {
            return Err(Changed);
        }
        // A server that offers ranges on a strong ETag serves stored bytes, and hashing them proves nothing more.
        let is_stored = validator.as_ref().is_some_and(|tag| tag.starts_with('"')) && offers_ranges(headers);
        let hashes = progress.feed.is_none() && (progress.digest.is_some() || !is_stored);
        self.hasher = hashes.then(XxHash3_64::new);
        self.can_range = traits.can_range && validator.is_some();
        if validator != progress.validator {
            (progress.validator, progress.place) = (validator, None);
        }
        self.catching_up = match progress.records {
            0 => CatchUp::Done,
            _ if goes_on && progress.feed.is_some() => CatchUp::Unknown,
            left => CatchUp::Replay { left, hash: 0 },
        };
        Ok(self.catching_up != CatchUp::Unknown)
    }

    /// Takes the next run of `records` that have not left yet, which may be empty, and drops those before it.
    pub fn take_new(&mut self, records: &mut Records) -> Result<Records, Changed> {
        self.skip_known(records)?;
        if self.catching_up == CatchUp::Greeted {
            let last = self.progress.feed.as_ref().map_or(&[][..], |feed| feed.event_id.as_bytes());
            let is_telling = |index| {
                ![last, b""].contains(&id_of(records, index))
                    || !self.has_had_id && has_own_id(records, index)
            };
            match (0..records.block.rows()).position(is_telling) {
                Some(0) => return self.place_first_id(records).map(|()| Records::default()),
                Some(greetings) => return Ok(split_to(records, greetings)),
                None => {}
            }
        }
        Ok(std::mem::take(records))
    }

    /// Finds where a feed goes on, from the first of `records`, which has an ID of its own.
    fn place_first_id(&mut self, records: &Records) -> Result<(), Changed> {
        let (first, id) = (hashes(records).next(), XxHash3_64::oneshot(id_of(records, 0)));
        let Some(feed) = &self.progress.feed else { return Ok(()) };
        self.has_had_id = true;
        if feed.event_id.as_bytes() == id_of(records, 0) {
            let at = first.and_then(|first| self.place_in_tail(first));
            self.catching_up = at.map_or(CatchUp::Greeted, |next| CatchUp::Tail { next });
            return Ok(());
        }
        let starts_over = feed.head_ids.contains(&id);
        self.catching_up = match self.recent.iter().rposition(|&known| Some(known) == first) {
            Some(next) => CatchUp::Recent { next },
            None if starts_over && !self.is_followed => return Err(Changed),
            None => CatchUp::Done,
        };
        Ok(())
    }

    /// A server goes on either with the event that it was told of, or after it.
    fn place_in_tail(&self, record: u64) -> Option<usize> {
        let tail = self.progress.feed.as_ref()?.tail.iter();
        tail.take(self.earlier_tail.min(2)).position(|&known| known == record)
    }

    /// Removes from the start of `records` those that have already left.
    fn skip_known(&mut self, records: &mut Records) -> Result<(), Changed> {
        if self.catching_up.lets_pass() {
            return Ok(());
        }
        if self.progress.feed.is_some() {
            if self.catching_up == CatchUp::Unknown {
                self.catching_up =
                    self.repeats_from(records).map_or(CatchUp::Unknown, |next| CatchUp::Recent { next });
            }
            let mut known = 0;
            for (index, (hash, record)) in hashes(records).zip(&records.block).enumerate() {
                // An event that had no ID the first time now inherits the one that the stream went on from.
                let id = id_of(records, index);
                let inherits = self.event_id().is_some_and(|last| last.as_bytes() == id);
                let starts_over = self.has_first_id(id, inherits);
                if !self.is_known(hash, inherits.then(|| hash_of(b"", record)))? {
                    // An endless feed may count from the start again, but one response has each ID once.
                    if starts_over && !self.is_followed {
                        return Err(Changed);
                    }
                    break;
                }
                self.has_had_id |= has_own_id(records, index);
                known += 1;
            }
            split_to(records, known);
        } else if let CatchUp::Replay { left, .. } = self.catching_up {
            let known = split_to(records, usize::try_from(left).unwrap_or(usize::MAX)).block;
            self.hasher.iter_mut().for_each(|hasher| hasher.write(known.bytes()));
            self.replayed(left - known.rows() as u64, 0)?;
        }
        Ok(())
    }

    /// Notes that `records` have left. `end` is the place after them, unless it is absent or the start.
    pub fn passed(&mut self, records: &Records, end: Option<Place>) {
        let progress = &mut self.progress;
        progress.records += records.block.rows() as u64;
        progress.place = end.filter(|end| self.can_range && end.byte > 0).map(|end| (end.byte, end.line));
        if let Some(hasher) = &mut self.hasher {
            hasher.write(records.block.bytes());
        }
        let Some(feed) = &mut progress.feed else { return };
        for (index, hash) in hashes(records).enumerate() {
            progress.digest = progress.digest.map(|digest| chain(digest, hash));
            if feed.head.len() < HEAD {
                feed.head.push(hash);
                feed.head_ids.push(XxHash3_64::oneshot(id_of(records, index)));
            }
            if self.recent.len() == RECENT {
                self.recent.pop_front();
            }
            self.recent.push_back(hash);
            let id = event_of(records, index).map_or(feed.event_id.as_bytes(), |event| &event.id);
            if id != feed.event_id.as_bytes() {
                feed.event_id = String::from_utf8_lossy(id).into_owned();
                feed.tail.clear();
            } else if id.is_empty() {
                feed.tail.clear();
            }
            if feed.tail.len() < TAIL {
                feed.tail.push(hash);
            }
        }
    }

    /// Fails if the body ended before the records that had already left.
    pub fn end(&self) -> Result<(), Changed> {
        if matches!(self.catching_up, CatchUp::Replay { .. }) { Err(Changed) } else { Ok(()) }
    }

    /// Where among the recent records a feed has gone back to, if `records` are its first since a reconnect.
    fn repeats_from(&self, records: &Records) -> Option<usize> {
        let first = hashes(records).next()?;
        if self.progress.feed.as_ref()?.head.first() == Some(&first) {
            return None;
        }
        let at = self.recent.iter().rposition(|&known| known == first)?;
        // With no ID or stamp a record may be new and look the same, so all that followed it must follow again.
        let id = id_of(records, 0);
        let has_other_id = !id.is_empty() && self.event_id().is_some_and(|last| last.as_bytes() != id);
        let followers = self.recent.range(at..).copied();
        (has_other_id || self.is_stamped || hashes(records).take(followers.len()).eq(followers)).then_some(at)
    }

    /// Whether a feed's next record has the `id` that the record in its place had in the first response.
    fn has_first_id(&self, id: &[u8], may_be_inherited: bool) -> bool {
        let at = match self.catching_up {
            CatchUp::Unknown => 0,
            CatchUp::Head { matched, .. } => matched,
            _ => return false,
        };
        let first = self.progress.feed.as_ref().and_then(|feed| feed.head_ids.get(at));
        !id.is_empty() && (at > 1 || !may_be_inherited) && first == Some(&XxHash3_64::oneshot(id))
    }

    /// Whether the next record of a feed has already left.
    fn is_known(&mut self, record: u64, without_id: Option<u64>) -> Result<bool, Changed> {
        let Some(feed) = &self.progress.feed else { return Ok(false) };
        let unmatched = if self.event_id().is_some() { CatchUp::Greeted } else { CatchUp::Done };
        let (matched, hash) = match self.catching_up {
            CatchUp::Done | CatchUp::Greeted => return Ok(false),
            CatchUp::Replay { left, hash } => {
                return self.replayed(left - 1, chain(hash, record)).map(|()| true);
            }
            CatchUp::Tail { next } => {
                let is_known = next < self.earlier_tail && feed.tail.get(next) == Some(&record);
                self.catching_up = if is_known { CatchUp::Tail { next: next + 1 } } else { unmatched };
                return Ok(is_known);
            }
            CatchUp::Recent { next } => {
                let is_known = self.recent.get(next) == Some(&record);
                self.catching_up = if is_known { CatchUp::Recent { next: next + 1 } } else { unmatched };
                return Ok(is_known);
            }
            CatchUp::Unknown => (0, 0),
            CatchUp::Head { matched, hash } => (matched, hash),
        };
        if let Some(&known) =
            feed.head.get(matched).filter(|&&known| known == record || Some(known) == without_id)
        {
            let (matched, hash) = (matched + 1, chain(hash, known));
            if matched < feed.head.len() {
                self.catching_up = CatchUp::Head { matched, hash };
            } else {
                self.replayed(self.progress.records - matched as u64, hash)?;
            }
            return Ok(true);
        }
        let at = self.place_in_tail(record);
        self.catching_up = at.map_or(unmatched, |at| CatchUp::Tail { next: at + 1 });
        Ok(at.is_some())
    }

    fn replayed(&mut self, left: u64, hash: u64) -> Result<(), Changed> {
        if left > 0 {
            self.catching_up = CatchUp::Replay { left, hash };
            return Ok(());
        }
        let hash = self.hasher.as_ref().map_or(hash, Hasher::finish);
        if self.progress.digest.is_some_and(|digest| digest != hash) {
            return Err(Changed);
        }
        self.catching_up = CatchUp::Done;
        Ok(())
    }
}

/// The event of the record at `index`, if it was kept.
pub(super) fn event_of(records: &Records, index: usize) -> Option<&Event> {
    records.events.get((index + records.events.len()).checked_sub(records.block.rows())?)
}

/// Removes and returns the first `count` records, with their events.
pub(super) fn split_to(records: &mut Records, count: usize) -> Records {
    let block = records.block.split_to(count);
    let later = records.events.split_off(records.events.len().saturating_sub(records.block.rows()));
    Records { block, end: records.end, events: std::mem::replace(&mut records.events, later) }
}

/// The hash of each record of a feed, with its ID.
fn hashes(records: &Records) -> impl Iterator<Item = u64> {
    records.block.iter().enumerate().map(move |(index, record)| hash_of(id_of(records, index), record))
}

fn id_of(records: &Records, index: usize) -> &[u8] {
    event_of(records, index).map_or(&[], |event| &event.id)
}

fn has_own_id(records: &Records, index: usize) -> bool {
    event_of(records, index).is_some_and(|event| event.has_own_id && !event.id.is_empty())
}

fn hash_of(id: &[u8], record: &[u8]) -> u64 {
    chain(XxHash3_64::oneshot(id), XxHash3_64::oneshot(record))
}

fn chain(before: u64, next: u64) -> u64 {
    XxHash3_64::oneshot(&(u128::from(before) << 64 | u128::from(next)).to_le_bytes())
}
