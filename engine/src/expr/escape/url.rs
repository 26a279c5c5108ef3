//! Values in a URL.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::{text_of, write_parameter};
use crate::expr::placeholder::Placeholder;
use crate::expr::reference::Provenance;
use crate::expr::template::Part;
use crate::secret;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Appends a value to the URL begun at `out[start..]`, which `rest` goes on with. Says if it is in the path.
pub(super) fn write(
    placeholder: &Placeholder,
    value: &[u8],
    start: usize,
    rest: &[Part],
    out: &mut Vec<u8>,
) -> Result<bool, &'static str> {
    let text = text_of(value)?;
    let before = &out[start..];
    if before.is_empty() {
        if placeholder.reference.provenance() == Provenance::Env && !placeholder.is_default(value) {
            hide_all_but_host(&text);
        }
        let url = text.split('#').next().unwrap_or_default().trim_ascii();
        if url.is_empty() && !placeholder.raw {
            return Err("is empty, so it is no URL");
        }
        out.extend_from_slice(url.as_bytes());
        return Ok(false);
    }
    let authority = scheme_len(before).map(|len| &before[len..]).filter(|so_far| !so_far.iter().any(is_end));
    let in_query = before.contains(&b'?');
    let host = authority.filter(|_| !leads_to_login_end(rest));
    if host.is_none() {
        placeholder.hide(value);
    }
    let is_segment = authority.is_none() && !in_query;
    match host {
        _ if placeholder.raw => out.extend_from_slice(text.as_bytes()),
        Some(so_far) if stays_in_host(so_far, &text, rest) => out.extend_from_slice(text.as_bytes()),
        Some(_) => {
            return Err("stands in the URL's host, and holds more than a part of a host name; end the host \
                        with `/` before it, or add `| raw`");
        }
        None if in_query => write_parameter(out, &text),
        None => write_segment(out, &text),
    }
    Ok(is_segment)
}

#[inline]
pub(super) fn write_segment(out: &mut Vec<u8>, text: &str) {
    utf8_percent_encode(text, RESERVED).for_each(|piece| out.extend_from_slice(piece.as_bytes()));
}

/// The length of the `scheme://` that `url` starts with.
pub(crate) fn scheme_len(url: &[u8]) -> Option<usize> {
    let len = url.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte)).count();
    (len > 0 && url[len..].starts_with(b"://")).then_some(len + 3)
}

/// Whether `byte` ends an authority.
fn is_end(byte: &u8) -> bool {
    b"/?#".contains(byte)
}

/// Whether an `@` is still to come in the authority.
fn leads_to_login_end(rest: &[Part]) -> bool {
    let literals = rest.iter().flat_map(|part| match part {
        Part::Literal(text) => text.as_bytes(),
        Part::Value(..) => &[],
    });
    literals.take_while(|byte| !is_end(byte)).any(|&byte| byte == b'@')
}

/// Whether `text` can only fill the gap that the template leaves in the host and port.
fn stays_in_host(so_far: &[u8], text: &str, rest: &[Part]) -> bool {
    let is_last = match rest.first() {
        Some(Part::Literal(next)) => next.starts_with(['/', '?', '#', ':']),
        Some(Part::Value(..)) | None => true,
    };
    let signs = match so_far.last() {
        Some(b':') => return !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()),
        None | Some(b'@') if is_last => "-_.:[]",
        // Anything after `example.com` would make it another domain.
        Some(last) if is_last && last.is_ascii_alphanumeric() && so_far.contains(&b'.') => {
            return text.is_empty();
        }
        _ => "-_.",
    };
    text.chars().all(|c| c.is_alphanumeric() || signs.contains(c))
}

/// A whole URL from the environment shows its host. Its password, path and query may each be the credential.
fn hide_all_but_host(url: &str) {
    let Some(len) = scheme_len(url.as_bytes()) else { return };
    let rest = &url[len..];
    let (authority, target) =
        rest.split_at(rest.bytes().position(|byte| is_end(&byte)).unwrap_or(rest.len()));
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let login = authority.rsplit_once('@').map_or("", |(login, _)| login);
    let password = login.split_once(':').map_or(login, |(_, password)| password);
    let values = query.split('&').map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value));
    for part in [password, path.trim_matches('/')].into_iter().chain(values).filter(|part| !part.is_empty()) {
        secret::register(&percent_decode_str(part).decode_utf8_lossy());
    }
}
