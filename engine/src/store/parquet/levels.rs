//! Parquet's definition and repetition levels, worked out from the tracks of a leaf and the nodes above it.

use super::batch::{Batch, Track};
use super::encoding::{read_varint, write_runs};
use super::schema::{Node, Shape};
use crate::store::Result;

/// The levels of one node in a batch.
pub(super) struct Levels<'a> {
    definitions: Vec<u8>,
    /// The definition level of a value, and how many there are.
    defined: u8,
    pub(super) present: usize,
    /// `None` outside lists.
    repetitions: Option<&'a Repetitions>,
}

/// The repetition levels that all nodes in one list share.
struct Repetitions {
    each: Vec<u8>,
    encoded: Vec<u8>,
    max: u8,
}

/// Visits the leaves at and below `nodes`, which are the members of the rows. It skips a node that is not `wanted`.
pub(super) fn each_leaf(
    nodes: &[Node],
    batch: &Batch,
    wanted: &dyn Fn(usize) -> bool,
    visit: &mut dyn FnMut(usize, &Levels) -> Result<()>,
) -> Result<()> {
    let rows =
        Levels { definitions: vec![0; batch.rows], defined: 0, present: batch.rows, repetitions: None };
    rows.descend(nodes, &batch.tracks, wanted, visit)
}

impl Levels<'_> {
    pub(super) fn len(&self) -> usize {
        self.definitions.len()
    }

    /// Appends both kinds, encoded.
    pub(super) fn write(&self, repetitions: &mut Vec<u8>, definitions: &mut Vec<u8>) {
        repetitions.extend_from_slice(self.repetitions.map_or(&[], |shared| &shared.encoded));
        write_runs(definitions, &self.definitions, self.defined.ilog2() + 1);
    }

    fn descend(
        &self,
        nodes: &[Node],
        tracks: &[Track],
        wanted: &dyn Fn(usize) -> bool,
        visit: &mut dyn FnMut(usize, &Levels) -> Result<()>,
    ) -> Result<()> {
        for node in nodes.iter().filter(|node| wanted(node.id)) {
            let track = &tracks[node.id];
            let levels = Levels {
                definitions: self.define(track),
                defined: self.defined + 1,
                present: track.present(),
                ..*self
            };
            match (&node.shape, node.children()) {
                (_, []) => visit(node.id, &levels)?,
                (Shape::List(item), children) => {
                    let present = tracks[item.id].len;
                    let (definitions, repetitions) = levels.repeat(&track.lengths, present);
                    let (defined, repetitions) = (levels.defined + 1, Some(&repetitions));
                    Levels { definitions, defined, present, repetitions }
                        .descend(children, tracks, wanted, visit)?;
                }
                (_, children) => levels.descend(children, tracks, wanted, visit)?,
            }
        }
        Ok(())
    }

    /// The definition levels of a child, which has a place for each value here.
    fn define(&self, child: &Track) -> Vec<u8> {
        let Self { ref definitions, defined, present, .. } = *self;
        if child.present() == present {
            return definitions.iter().map(|&level| level + u8::from(level == defined)).collect();
        }
        if child.present() == 0 {
            return definitions.clone();
        }
        let mut places = vec![defined + 1; present + 1];
        places[child.len..].fill(defined);
        child.gaps.iter().for_each(|gap| places[gap.start..gap.end].fill(defined));
        if present == definitions.len() {
            places.pop();
            return places;
        }
        let mut place = 0;
        let next = |&level: &u8| {
            let (own, is_value) = (places[place], level == defined);
            place += usize::from(is_value);
            std::hint::select_unpredictable(is_value, own, level)
        };
        definitions.iter().map(next).collect()
    }

    /// The levels of the `elements` of lists of these `lengths`.
    fn repeat(&self, mut lengths: &[u8], elements: usize) -> (Vec<u8>, Repetitions) {
        let max = self.repetitions.map_or(1, |outer| outer.max + 1);
        let most = self.len() + elements;
        let (mut definitions, mut each, mut at) = (vec![self.defined + 1; most], vec![max; most], 0);
        for (index, &level) in self.definitions.iter().enumerate() {
            let len = if level == self.defined { read_varint(&mut lengths).unwrap_or(0) } else { 0 };
            definitions[at] = level + u8::from(len > 0);
            each[at] = self.repetitions.map_or(0, |outer| outer.each[index]);
            at += len.max(1);
        }
        definitions.truncate(at);
        each.truncate(at);
        let mut encoded = Vec::new();
        write_runs(&mut encoded, &each, max.ilog2() + 1);
        (definitions, Repetitions { each, encoded, max })
    }
}
