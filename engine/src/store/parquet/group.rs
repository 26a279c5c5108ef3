//! One row group: what each node of its schema has been given.

use serde::{Deserialize, Serialize};

use super::batch::Batch;
use super::buffer::Buffer;
use super::chunk::Chunk;
use super::levels;
use super::pages::Pages;
use super::schema::{Fields, Node};
use crate::store::Result;

/// A group ends with the batch that takes it to this many bytes of JSON. Tests make many groups from few rows.
const JSON_BYTES: usize = if cfg!(test) { 16 << 10 } else { 128 << 20 };
/// It ends sooner if its open pages and notes take this much memory.
const MAX_BYTES: usize = 40 << 20;
/// The memory of its plain pages. Beyond it the larger ones end before they are full.
const PLAIN_BYTES: usize = if cfg!(test) { 2 << 10 } else { 16 << 20 };
/// The memory of its dictionaries. Beyond it the largest are dropped.
const DICTIONARY_BYTES: usize = if cfg!(test) { 16 << 10 } else { 24 << 20 };

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Group {
    pub(super) fields: Fields,
    /// By the `id` of their node.
    pub(super) columns: Vec<Column>,
    /// How many rows each batch had.
    pub(super) batches: Vec<usize>,
    json_bytes: usize,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Column {
    /// The notes of its track in each batch. With the pages, they give the rows back.
    pub(super) notes: Buffer,
    /// If it is a leaf.
    pub(super) chunk: Option<Chunk>,
}

impl Column {
    pub(super) fn new(node: &Node) -> Self {
        Self { notes: Buffer::default(), chunk: node.leaf().map(Chunk::new) }
    }
}

impl Group {
    pub(super) fn rows(&self) -> usize {
        self.batches.iter().sum()
    }

    /// In the order of the file.
    pub(super) fn chunks(&self) -> impl Iterator<Item = &Chunk> {
        self.columns.iter().filter_map(|column| column.chunk.as_ref())
    }

    pub(super) fn buffers(&mut self) -> impl Iterator<Item = &mut Buffer> {
        self.columns.iter_mut().flat_map(|Column { notes, chunk }| {
            std::iter::once(notes).chain(chunk.iter_mut().flat_map(Chunk::buffers))
        })
    }

    pub(super) fn push(&mut self, batch: &Batch, pages: &mut Pages) -> Result<()> {
        self.columns
            .iter_mut()
            .zip(&batch.tracks)
            .for_each(|(column, track)| track.write_notes(column.notes.tail()));
        encode(&self.fields, &mut self.columns, batch, &|_| true, pages)?;
        self.batches.push(batch.rows);
        self.json_bytes += batch.bytes;
        Ok(())
    }

    pub(super) fn is_full(&self) -> bool {
        let notes = self.columns.iter().map(|column| column.notes.len());
        let held: usize = self.chunks().map(Chunk::page_bytes).chain(notes).sum();
        self.json_bytes >= JSON_BYTES || held >= MAX_BYTES
    }

    /// Whether a note of each value's spelling could pass the memory of a group.
    pub(super) fn is_large(&self) -> bool {
        self.json_bytes >= JSON_BYTES / 16
    }

    /// Writes every open page.
    pub(super) fn end(&mut self, pages: &mut Pages) -> Result<()> {
        chunks_mut(&mut self.columns).try_for_each(|chunk| chunk.end(pages))
    }

    /// Becomes the next group, in the same memory.
    pub(super) fn restart(&mut self) {
        self.columns.iter_mut().for_each(|column| column.notes.clear());
        chunks_mut(&mut self.columns).for_each(Chunk::restart);
        (self.batches, self.json_bytes) = (Vec::new(), 0);
    }
}

/// Adds `batch` to the chunks of the leaves that are `wanted`, as the nodes above them must be.
pub(super) fn encode(
    fields: &Fields,
    columns: &mut [Column],
    batch: &Batch,
    wanted: &dyn Fn(usize) -> bool,
    pages: &mut Pages,
) -> Result<()> {
    levels::each_leaf(&fields.nodes, batch, wanted, &mut |id, levels| {
        columns[id].chunk.iter_mut().try_for_each(|chunk| chunk.push(levels, &batch.tracks[id].values, pages))
    })?;
    let plain: usize = chunks_mut(columns).map(|chunk| chunk.plain_bytes()).sum();
    if plain > PLAIN_BYTES {
        let mean = plain / chunks_mut(columns).count();
        chunks_mut(columns)
            .filter(|chunk| chunk.plain_bytes() >= mean)
            .try_for_each(|chunk| chunk.spill(pages))?;
    }
    while chunks_mut(columns).map(|chunk| chunk.dictionary_bytes()).sum::<usize>() > DICTIONARY_BYTES
        && let Some(largest) = chunks_mut(columns).max_by_key(|chunk| chunk.dictionary_bytes())
    {
        largest.drop_dictionary(pages)?;
    }
    Ok(())
}

fn chunks_mut(columns: &mut [Column]) -> impl Iterator<Item = &mut Chunk> {
    columns.iter_mut().filter_map(|column| column.chunk.as_mut())
}
