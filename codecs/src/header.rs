//! The syntax that HTTP's headers share (RFC 9110, section 5.6). Each function takes from the start of `rest`.

/// Takes all before the first of `stops`.
pub(crate) fn take_until<'a>(rest: &mut &'a [u8], stops: &[u8]) -> &'a [u8] {
    let taken;
    (taken, *rest) = rest.split_at(rest.iter().position(|byte| stops.contains(byte)).unwrap_or(rest.len()));
    taken
}

/// Takes `byte` if it is next, after any whitespace.
pub(crate) fn eat(rest: &mut &[u8], byte: u8) -> bool {
    rest.trim_ascii_start().strip_prefix(&[byte]).map(|after| *rest = after).is_some()
}

/// Takes a parameter's value: a quoted string, or else all before the first of `stops`.
pub(crate) fn value(rest: &mut &[u8], stops: &[u8]) -> Vec<u8> {
    if !eat(rest, b'"') {
        return take_until(rest, stops).trim_ascii().into();
    }
    let mut text = Vec::new();
    while let Some(&byte) = rest.split_off_first().filter(|&&byte| byte != b'"') {
        text.extend(if byte == b'\\' { rest.split_off_first() } else { Some(&byte) });
    }
    text
}
