//! Reading the fuzzer's bytes. An input is lines of settings and then a body, so that seeds can be written by hand.

/// Takes the first line off `data`.
pub(crate) fn line<'a>(data: &mut &'a [u8]) -> &'a [u8] {
    let end = data.iter().position(|&byte| byte == b'\n').unwrap_or(data.len());
    let line = &data[..end];
    *data = data.get(end + 1..).unwrap_or_default();
    line
}

/// Whether serde_json takes `bytes` as one value.
pub(crate) fn is_json(bytes: &[u8]) -> bool {
    str::from_utf8(bytes).is_ok_and(|text| serde_json::from_str::<&serde_json::value::RawValue>(text).is_ok())
}

/// Asserts that `row` is one JSON value on one line, with no whitespace around it.
pub(crate) fn assert_row(row: &[u8]) {
    let is_tidy = row == row.trim_ascii() && !row.contains(&b'\n') && !row.contains(&b'\r');
    assert!(is_tidy && is_json(row), "not a row: {}", row.escape_ascii());
}
