//! URLs and links.

use flumen::net::Url;

use crate::input::line;

/// The first line is a URL, and the rest a link from it.
pub(super) fn url(mut data: &[u8]) {
    let Ok((base, _)) = Url::parse_with_login(&String::from_utf8_lossy(line(&mut data))) else { return };
    let joined = base.join(&String::from_utf8_lossy(data));
    for url in [base].into_iter().chain(joined) {
        let text = url.expose();
        assert!(text.bytes().all(|byte| byte.is_ascii_graphic()), "unsendable: {text:?}");
        assert_eq!(Url::parse(&text).map(|again| again.expose()).as_ref(), Ok(&text));
        assert!(url.to_string().starts_with(&url.origin().to_string()));

        // Credentials go by origin, so a browser has to see the same one.
        let theirs = url::Url::parse(&text).unwrap_or_else(|error| panic!("{text}: {error}"));
        assert_eq!(theirs.origin().ascii_serialization(), url.origin().to_string());
    }
}
