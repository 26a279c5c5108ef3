//! Bringing a row group to a wider schema. Only the nodes that are new or have another type are made again.

use super::batch::{Batch, Track};
use super::buffer::Buffer;
use super::group::{self, Column, Group};
use super::leaf::Leaf;
use super::pages::Pages;
use super::replay::Replay;
use super::schema::{Fields, Node, Shape};
use super::shred::Shredder;
use super::{file, unreadable};
use crate::store::Result;

/// How the nodes of a wider schema come from the old ones. Pairs have the old node first.
#[derive(Default)]
struct Changes<'a> {
    /// The nodes whose columns stay as they are, and those of them that have a fresh node below.
    kept: Vec<(&'a Node, &'a Node)>,
    above: Vec<(&'a Node, &'a Node)>,
    /// The nodes that have another type.
    converted: Vec<(&'a Node, &'a Node)>,
    /// The ids of those, of the nodes below them, and of new nodes.
    fresh: Vec<usize>,
}

/// Whether a group may be widened again, and so needs notes on its fresh columns.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pass {
    Interim,
    Last,
}

/// Whether any column of `group` must be made for `fields`.
pub(super) fn is_needed(group: &Group, fields: &Fields) -> bool {
    !Changes::between(&group.fields, fields).fresh.is_empty()
}

/// Whether `fields` turn a column of `group` into text, where each value that was no string needs a note.
pub(super) fn makes_text(group: &Group, fields: &Fields) -> bool {
    Changes::between(&group.fields, fields).converted.iter().any(|(_, to)| to.leaf() == Some(Leaf::Text))
}

/// Gives `group` the columns of `fields`, which have grown from its own.
pub(super) fn widen(group: &mut Group, fields: &Fields, pass: Pass, pages: &mut Pages) -> Result<()> {
    let old_fields = std::mem::replace(&mut group.fields, fields.clone());
    let changes = Changes::between(&old_fields, fields);
    if changes.fresh.is_empty() {
        return Ok(());
    }
    let mut old = std::mem::replace(&mut group.columns, fields.all().into_iter().map(Column::new).collect());
    if !group.batches.is_empty() {
        fill(group, &changes, &old_fields, &mut old, pass, pages)?;
    }
    for (from, to) in changes.kept {
        group.columns[to.id] = std::mem::take(&mut old[from.id]);
    }
    group.buffers().for_each(Buffer::mark_unsaved);
    Ok(())
}

impl<'a> Changes<'a> {
    fn between(old: &'a Fields, new: &'a Fields) -> Self {
        let mut changes = Self::default();
        changes.compare(&old.nodes, &new.nodes);
        changes
    }

    /// Nodes are only ever added after their siblings, so they are matched by position.
    fn compare(&mut self, old: &'a [Node], new: &'a [Node]) {
        let form = |node: &Node| (node.leaf(), matches!(node.shape, Shape::List(_)));
        for (place, to) in new.iter().enumerate() {
            match old.get(place) {
                Some(from) if form(from) == form(to) => {
                    let fresh = self.fresh.len();
                    self.compare(from.children(), to.children());
                    self.kept.push((from, to));
                    self.above.extend((self.fresh.len() > fresh).then_some((from, to)));
                }
                from => {
                    self.converted.extend(from.map(|from| (from, to)));
                    self.fresh.extend(to.all().iter().map(|node| node.id));
                }
            }
        }
    }
}

/// Gives the fresh columns of `group` every batch that the `old` ones have had.
fn fill(
    group: &mut Group,
    changes: &Changes,
    old_fields: &Fields,
    old: &mut [Column],
    pass: Pass,
    pages: &mut Pages,
) -> Result<()> {
    let Changes { above, converted, fresh, .. } = changes;
    for node in converted.iter().flat_map(|(from, _)| from.all()) {
        old[node.id].chunk.iter_mut().try_for_each(|chunk| chunk.end(pages))?;
    }
    let mut leaves = vec![None; old.len()];
    let ids = old.iter().enumerate().filter(|(_, column)| column.chunk.is_some()).map(|(id, _)| id);
    ids.zip(file::describe(old_fields)?.columns()).for_each(|(id, leaf)| leaves[id] = Some(leaf.clone()));
    let replays = converted.iter().map(|(from, _)| Replay::open(from, old, &leaves, pages));
    let mut replays = replays.collect::<Result<Vec<_>>>()?;
    let mut notes: Vec<_> = above.iter().map(|(from, _)| &old[from.id].notes[..]).collect();

    let mut wanted = vec![false; group.columns.len()];
    above.iter().map(|(_, to)| &to.id).chain(fresh).for_each(|&id| wanted[id] = true);
    let (mut shredder, mut batch) = (Shredder::new(&group.fields), Batch::default());
    batch.tracks.resize_with(wanted.len(), Track::default);
    for &rows in &group.batches {
        batch.rows = rows;
        for ((_, to), notes) in above.iter().zip(&mut notes) {
            batch.tracks[to.id].read_notes(notes).ok_or_else(unreadable)?;
        }
        fresh.iter().for_each(|&id| batch.tracks[id].clear());
        for ((_, to), replay) in converted.iter().zip(&mut replays) {
            replay.next_batch(rows, |place, json| shredder.put(json, to.id, place, &mut batch))?;
        }
        if pass == Pass::Interim {
            fresh.iter().for_each(|&id| batch.tracks[id].write_notes(group.columns[id].notes.tail()));
        }
        group::encode(&group.fields, &mut group.columns, &batch, &|id| wanted[id], pages)?;
    }
    Ok(())
}
