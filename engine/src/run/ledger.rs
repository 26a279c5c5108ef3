//! The rows that an earlier run delivered after its last checkpoint, or behind a row that was still open.

use std::collections::BTreeMap;

use crate::exchange::{Ack, Effect, Part};

/// Acknowledged rows by their ID, until they come through the step again.
#[derive(Debug, Default)]
pub(super) struct Ledger {
    /// Runs of IDs by their first. Equal rows may have equal IDs, so several runs can start at one.
    runs: BTreeMap<u64, Vec<Run>>,
}

#[derive(Debug)]
struct Run {
    end: u64,
    /// What the whole acknowledgement came to, kept with the first of its rows.
    effect: Option<Box<Effect>>,
}

impl Ledger {
    pub fn add(&mut self, ack: Ack) {
        let mut effect = Some(Box::new(ack.effect));
        for ids in ack.ids {
            self.runs.entry(ids.start).or_default().push(Run { end: ids.end, effect: effect.take() });
        }
    }

    /// Takes out of `part` the rows that must not be sent again, and gives their acknowledgement.
    pub fn claim(&mut self, part: &mut Part) -> Option<Ack> {
        if self.runs.is_empty() {
            return None;
        }
        let mut effect = Effect::default();
        let is_known: Vec<bool> = part.ids.iter().map(|&id| self.take(id, &mut effect)).collect();
        let known: Vec<u64> =
            part.ids.iter().zip(&is_known).filter(|(_, known)| **known).map(|(id, _)| *id).collect();
        if known.is_empty() {
            return None;
        }
        // The rest is another request than the whole was, so it gets another idempotency key.
        *part = part.select(&format!("k{}", known.len()), |index| !is_known[index]);
        Some(Ack::new(&known, effect))
    }

    /// What is still unclaimed.
    pub fn acks(&self) -> impl Iterator<Item = Ack> {
        let runs =
            self.runs.iter().flat_map(|(&start, runs)| runs.iter().map(move |run| (start..run.end, run)));
        runs.map(|(ids, run)| Ack {
            ids: vec![ids],
            effect: run.effect.as_deref().cloned().unwrap_or_default(),
        })
    }

    /// Rows with IDs in a run come in order, so one that is known is the first of its run.
    fn take(&mut self, id: u64, effect: &mut Effect) -> bool {
        let Some(mut runs) = self.runs.remove(&id) else { return false };
        let Some(run) = runs.pop() else { return false };
        if !runs.is_empty() {
            self.runs.insert(id, runs);
        }
        run.effect.into_iter().for_each(|earlier| effect.append(*earlier));
        if id + 1 < run.end {
            self.runs.entry(id + 1).or_default().push(Run { end: run.end, effect: None });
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
        ledger.add(Ack::new(&[2, 3, 4, 9], Effect { sent: 4, ..Effect::default() }));
        ledger.add(Ack::new(&[9], Effect { sent: 1, ..Effect::default() }));
        let (mut unsent, mut sent) = (Vec::new(), 0);
        for ids in [&[0, 1, 2][..], &[3], &[4, 5], &[9, 9, 9]] {
            let mut part = part(ids);
            sent += ledger.claim(&mut part).map_or(0, |ack| ack.effect.sent);
            unsent.extend(part.rows.iter().map(<[u8]>::to_vec));
        }
        assert_eq!(unsent, [b"0", b"1", b"5", b"9"]);
        assert_eq!((sent, ledger.acks().count()), (5, 0));
    }
}
