//! Values in a file's path.

use percent_encoding::percent_encode_byte;

use super::text_of;
use crate::expr::placeholder::Placeholder;
use crate::expr::reference::Provenance;

/// Appends a value to a path, and says whether it had to stay in one segment.
///
/// What would leave the segment is percent-encoded, and so is a `%` that could be mistaken for that: two
/// values never share a name.
pub(super) fn write(
    placeholder: &Placeholder,
    value: &[u8],
    is_first: bool,
    out: &mut Vec<u8>,
) -> Result<bool, &'static str> {
    let text = text_of(value)?;
    let text = text.as_bytes();
    if placeholder.raw
        || (is_first && placeholder.reference.provenance() != Provenance::Data && !text.is_empty())
    {
        out.extend_from_slice(text);
        return Ok(false);
    }
    for (at, &byte) in text.iter().enumerate() {
        let is_special = match byte {
            b'%' => text.get(at + 1..at + 3).is_some_and(|pair| pair.iter().all(u8::is_ascii_hexdigit)),
            b':' | b'*' | b'?' | b'"' | b'<' | b'>' | b'|' => cfg!(windows),
            _ => matches!(byte, b'/' | b'\\') || byte.is_ascii_control(),
        };
        if is_special { out.extend_from_slice(percent_encode_byte(byte).as_bytes()) } else { out.push(byte) }
    }
    Ok(true)
}
