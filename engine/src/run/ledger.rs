//! The rows that an earlier run delivered after its last checkpoint, or behind a row that was still open.

use std::collections::BTreeMap;

use crate::exchange::{Ack, Cut, Effect, Part};

/// Acknowledged rows by their ID, until they come through the step again.
#[derive(Debug, Default)]
pub(super) struct Ledger {
    /// Runs of IDs by their first. Equal rows may have equal IDs, so several runs can start at one.
    runs: BTreeMap<u64, Vec<Run>>,
}

#[derive(Debug)]
struct Run {
    end: u64,
    /// What the whole acknowledgement came to, and the rest of its batch. It is kept with the first of its rows.
    outcome: Option<Box<(Effect, Vec<Cut>)>>,
}

impl Ledger {
    pub fn add(&mut self, ack: Ack) {
        let mut outcome = Some(Box::new((ack.effect, ack.rest)));
        for ids in ack.ids {
            self.runs.entry(ids.start).or_default().push(Run { end: ids.end, outcome: outcome.take() });
        }
    }

    /// Gives the parts of `batch` that are still to be sent, the last first, and the acknowledgement of its other rows.
    pub fn claim(&mut self, batch: Part) -> (Vec<Part>, Option<Ack>) {
        if self.runs.is_empty() {
            return (vec![batch], None);
        }
        let (mut effect, mut rests) = (Effect::default(), Vec::new());
        let is_known: Vec<bool> =
            batch.ids.iter().map(|&id| self.take(id, &mut effect, &mut rests)).collect();
        let known: Vec<u64> =
            batch.ids.iter().zip(&is_known).filter(|(_, known)| **known).map(|(id, _)| *id).collect();
        if known.is_empty() {
            return (vec![batch], None);
        }
        let unsent = batch.select("", |index| !is_known[index]);
        let mut end = unsent.ids.len();
        // The latest acknowledgement is the one that left this many. None did if the batch is now cut otherwise.
        let rest = rests
            .into_iter()
            .find(|rest| rest.iter().try_fold(end, |left, cut| left.checked_sub(cut.1)) == Some(0));
        let rest = rest.unwrap_or_else(|| vec![(format!("k{}", known.len()), end)]);
        let parts = rest.iter().rev().filter(|(_, rows)| *rows > 0).map(|(label, rows)| {
            end -= rows;
            unsent.select(label, |index| (end..end + rows).contains(&index))
        });
        (parts.collect(), Some(Ack::new(&known, effect, rest)))
    }

    /// What is still unclaimed.
    pub fn acks(&self) -> impl Iterator<Item = Ack> {
        let runs =
            self.runs.iter().flat_map(|(&start, runs)| runs.iter().map(move |run| (start..run.end, run)));
        runs.map(|(ids, run)| {
            let (effect, rest) = run.outcome.as_deref().cloned().unwrap_or_default();
            Ack { ids: vec![ids], effect, rest }
        })
    }

    /// Rows with IDs in a run come in order, so one that is known is the first of its run.
    fn take(&mut self, id: u64, effect: &mut Effect, rests: &mut Vec<Vec<Cut>>) -> bool {
        let Some(mut runs) = self.runs.remove(&id) else { return false };
        let Some(run) = runs.pop() else { return false };
        if !runs.is_empty() {
            self.runs.insert(id, runs);
        }
        if let Some((earlier, rest)) = run.outcome.map(|outcome| *outcome) {
            effect.append(earlier);
            rests.push(rest);
        }
        if id + 1 < run.end {
            self.runs.entry(id + 1).or_default().push(Run { end: run.end, outcome: None });
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn part(ids: &[u64]) -> Part {
        let mut part = Part { ids: ids.to_vec(), ..Part::default() };
        ids.iter().for_each(|id| part.rows.builder().push(id.to_string().as_bytes()));
        part
    }

    #[test]
    fn each_acknowledged_row_is_claimed_once_however_batches_are_cut() {
        let mut ledger = Ledger::default();
        ledger.add(Ack::new(&[2, 3, 4, 9], Effect { sent: 4, ..Effect::default() }, Vec::new()));
        ledger.add(Ack::new(&[9], Effect { sent: 1, ..Effect::default() }, Vec::new()));
        let (mut unsent, mut sent) = (Vec::new(), 0);
        for ids in [&[0, 1, 2][..], &[3], &[4, 5], &[9, 9, 9]] {
            let (parts, ack) = ledger.claim(part(ids));
            sent += ack.map_or(0, |ack| ack.effect.sent);
            unsent.extend(parts.iter().flat_map(|part| part.rows.iter().map(<[u8]>::to_vec)));
        }
        assert_eq!(unsent, [b"0", b"1", b"5", b"9"]);
        assert_eq!((sent, ledger.acks().count()), (5, 0));
    }
}
