//! Adds pairs to a query and takes them out, leaving the spelling of the others.

use percent_encoding::percent_decode_str;

use crate::net::{Url, UrlError};

/// An encoded query pair.
pub(super) type Pair = (String, String);

/// `url` with those of `pairs` whose name it lacks.
pub(super) fn with_pairs<'a>(url: &Url, pairs: impl Iterator<Item = &'a Pair>) -> Result<Url, UrlError> {
    let given = url.query().unwrap_or_default();
    let mut lacking =
        pairs.filter(|(name, _)| !given.split('&').any(|pair| same(split(pair).0, name))).peekable();
    if lacking.peek().is_none() {
        return Ok(url.clone());
    }
    let mut query = given.to_owned();
    for (name, value) in lacking {
        query.extend([if query.is_empty() { "" } else { "&" }, name, "=", value]);
    }
    url.with_query(Some(&query))
}

/// `url` without `pairs`, however it spells them.
pub(super) fn without_pairs<'a>(
    url: &Url,
    pairs: impl Iterator<Item = &'a Pair> + Clone,
) -> Result<Url, UrlError> {
    let is_private = |pair: &&str| {
        let (name, value) = split(pair);
        pairs.clone().any(|private| same(name, &private.0) && same(value, &private.1))
    };
    match url.query().map(|query| query.split('&')) {
        Some(given) if given.clone().any(|pair| is_private(&pair)) => {
            let rest: Vec<_> = given.filter(|pair| !is_private(pair)).collect();
            url.with_query((!rest.is_empty()).then(|| rest.join("&")).as_deref())
        }
        _ => Ok(url.clone()),
    }
}

/// `url` with the pairs of `query` added, in place of any by the same names.
pub(super) fn overlay(url: &Url, query: &str) -> Result<Url, UrlError> {
    let is_kept = |old: &&str| !query.split('&').any(|new| same(split(new).0, split(old).0));
    let kept = url.query().into_iter().flat_map(|given| given.split('&')).filter(is_kept);
    url.with_query(Some(&kept.chain([query]).collect::<Vec<_>>().join("&")))
}

fn split(pair: &str) -> (&str, &str) {
    pair.split_once('=').unwrap_or((pair, ""))
}

fn same(a: &str, b: &str) -> bool {
    let decode = |text| percent_decode_str(text).map(|byte| if byte == b'+' { b' ' } else { byte });
    decode(a).eq(decode(b))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_overlay_keeps_the_other_pairs_and_repeats_no_name() {
        let url = Url::parse("https://id.test/authorize?tenant=a%20b&client%5Fid=old").unwrap();
        assert_eq!(
            overlay(&url, "client_id=c&state=s").unwrap().query(),
            Some("tenant=a%20b&client_id=c&state=s")
        );
    }
}
