//! Bytes that a checkpoint saves by logging only what is new.

use std::ops::Deref;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use twox_hash::XxHash3_64;

use super::encoding::{read_bytes, read_varint, write_bytes, write_varint};

/// Bytes that change only at their end. Serde sees just their number: [`save`] and [`restore`] move the bytes.
#[derive(Default)]
pub(super) struct Buffer {
    bytes: Vec<u8>,
    /// How many of them are in the log.
    saved: usize,
}

impl Buffer {
    /// Room for [`restore`] to fill.
    pub(super) fn zeroed(len: usize) -> Self {
        Self { bytes: vec![0; len], saved: len }
    }

    /// The bytes, to add more.
    #[inline]
    pub(super) fn tail(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }

    #[inline]
    pub(super) fn truncate(&mut self, len: usize) {
        self.bytes.truncate(len);
        self.saved = self.saved.min(len);
    }

    pub(super) fn clear(&mut self) {
        recycle(&mut self.bytes);
        self.saved = 0;
    }

    /// Has the next [`save`] log all of it, as it must in a new log or at a new place among the buffers.
    pub(super) fn mark_unsaved(&mut self) {
        self.saved = 0;
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Serialize for Buffer {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.bytes.len().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Buffer {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        usize::deserialize(deserializer).map(Self::zeroed)
    }
}

/// Empties `items` to be filled again, and frees the room that they have not needed lately.
pub(super) fn recycle<T>(items: &mut Vec<T>) {
    let needed = items.len().max(256);
    items.clear();
    if items.capacity() > 8 * needed {
        *items = Vec::new();
    }
}

/// Gives `log` a record of what is new in each buffer: its place among them, an offset, the bytes and a hash.
pub(super) fn save<'a, E>(
    buffers: impl Iterator<Item = &'a mut Buffer>,
    mut log: impl FnMut(Vec<u8>) -> Result<(), E>,
) -> Result<(), E> {
    /// Records are cut to this length, and gathered up to it.
    const PIECE: usize = 256 << 10;
    let mut records = Vec::new();
    for (place, buffer) in buffers.enumerate() {
        for piece in buffer.bytes[buffer.saved..].chunks(PIECE) {
            let start = records.len();
            write_varint(&mut records, place);
            write_varint(&mut records, buffer.saved);
            write_bytes(&mut records, piece);
            records.extend(XxHash3_64::oneshot(&records[start..]).to_le_bytes());
            buffer.saved += piece.len();
            if records.len() >= PIECE {
                log(std::mem::take(&mut records))?;
            }
        }
    }
    log(records)
}

/// Fills buffers, which serde has given their lengths, from the records of [`save`]. `None` if one is damaged.
pub(super) fn restore<'a>(buffers: impl Iterator<Item = &'a mut Buffer>, mut log: &[u8]) -> Option<()> {
    let mut buffers: Vec<_> = buffers.collect();
    while !log.is_empty() {
        let record = log;
        let (place, offset, bytes) = (read_varint(&mut log)?, read_varint(&mut log)?, read_bytes(&mut log)?);
        let hash = XxHash3_64::oneshot(&record[..record.len() - log.len()]);
        log = log.strip_prefix(&hash.to_le_bytes())?;
        // An early record may reach past what its buffer holds now.
        if let Some(room) = buffers.get_mut(place).and_then(|buffer| buffer.bytes.get_mut(offset..)) {
            let len = room.len().min(bytes.len());
            room[..len].copy_from_slice(&bytes[..len]);
        }
    }
    Some(())
}
