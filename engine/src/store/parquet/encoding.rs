//! Parquet's encodings of small numbers and of integers.

/// The most values in one bit-packed run that every reader accepts.
const RUN: usize = 63 * 8;
/// How many deltas share a minimum, and how many of those a width.
const BLOCK: usize = 128;
const MINIBLOCK: usize = 32;

#[inline]
pub(super) fn write_varint(out: &mut Vec<u8>, mut value: usize) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline]
pub(super) fn read_varint(bytes: &mut &[u8]) -> Option<usize> {
    let (mut value, mut shift) = (0, 0);
    loop {
        let byte = *bytes.split_off_first()?;
        value |= usize::from(byte & 0x7f).checked_shl(shift)?;
        if byte < 0x80 {
            return Some(value);
        }
        shift += 7;
    }
}

/// Appends `bytes` after their length.
pub(super) fn write_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    write_varint(out, bytes.len());
    out.extend_from_slice(bytes);
}

pub(super) fn read_bytes<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = read_varint(bytes)?;
    bytes.split_off(..len)
}

/// Appends `values` in the hybrid of run lengths and bit packing. Each takes a byte, or two if `width` is 16.
/// Nothing is padded, so that more can follow.
pub(super) fn write_runs(out: &mut Vec<u8>, mut values: &[u8], width: u32) {
    let size = width.div_ceil(8) as usize;
    let is_run = |values: &[u8]| values[size..] == values[..values.len() - size];
    while !values.is_empty() {
        let mut len = values.len().min(RUN * size);
        if !is_run(&values[..len]) && len >= 8 * size {
            let groups = len / size / 8;
            write_varint(out, groups << 1 | 1);
            len = 8 * groups * size;
            pack(out, &values[..len], width);
        } else {
            if !is_run(&values[..len]) {
                len = size;
            }
            while let Some(more) = values.get(len - size..values.len().min(len + RUN * size))
                && more.len() > size
                && is_run(more)
            {
                len += more.len() - size;
            }
            write_varint(out, (len / size) << 1);
            out.extend_from_slice(&values[..size]);
        }
        values = &values[len..];
    }
}

/// Appends `width` bits of each of `values`, which come in groups of eight.
pub(super) fn pack(out: &mut Vec<u8>, values: &[u8], width: u32) {
    if width >= 8 {
        return out.extend_from_slice(values);
    }
    for &group in values.as_chunks().0 {
        // Neighbours are joined into pairs, then fours, then all eight.
        let mut bits = u64::from_le_bytes(group);
        for (step, low) in [(1, 0x00ff_00ff_00ff_00ff), (2, 0x0000_ffff_0000_ffff), (4, 0xffff_ffff)] {
            bits = bits & low | (bits >> (8 * step) & low) << (step * width);
        }
        let end = out.len() + width as usize;
        out.extend_from_slice(&bits.to_le_bytes());
        out.truncate(end);
    }
}

/// Appends plain 64-bit integers as `DELTA_BINARY_PACKED`. No two may differ by 2^55 or more.
pub(super) fn write_deltas(out: &mut Vec<u8>, plain: &[u8]) {
    let write_signed = |out: &mut Vec<u8>, value: i64| write_varint(out, (value << 1 ^ value >> 63) as usize);
    let values = plain.as_chunks().0;
    let mut last = values.first().copied().map_or(0, i64::from_le_bytes);
    [BLOCK, BLOCK / MINIBLOCK, values.len()].into_iter().for_each(|count| write_varint(out, count));
    write_signed(out, last);
    for block in values.get(1..).unwrap_or_default().chunks(BLOCK) {
        let (mut deltas, mut least) = ([0; BLOCK], i64::MAX);
        for (delta, &value) in deltas.iter_mut().zip(block) {
            let value = i64::from_le_bytes(value);
            *delta = value - std::mem::replace(&mut last, value);
            least = least.min(*delta);
        }
        deltas[..block.len()].iter_mut().for_each(|delta| *delta -= least);
        write_signed(out, least);
        let miniblocks = deltas.as_chunks::<MINIBLOCK>().0;
        let widths: [_; BLOCK / MINIBLOCK] = std::array::from_fn(|at| {
            (i64::BITS - miniblocks[at].iter().fold(0, |all, delta| all | delta).leading_zeros()) as u8
        });
        out.extend(widths);
        for (deltas, width) in miniblocks.iter().zip(widths).filter(|&(_, width)| width > 0) {
            let (mut packed, mut len, mut bits, mut count) = ([0; 8 * MINIBLOCK], 0, 0u64, 0u8);
            for &delta in deltas {
                bits |= delta.cast_unsigned() << count;
                count += width;
                packed[len..len + 8].copy_from_slice(&bits.to_le_bytes());
                (len, bits, count) = (len + usize::from(count / 8), bits >> (count / 8 * 8), count % 8);
            }
            out.extend_from_slice(&packed[..len]);
        }
    }
}
