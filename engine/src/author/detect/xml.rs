//! The records of an XML page, and its signs of more.

use flumen_codecs::Limits;
use flumen_codecs::xml::{Document, XPath};

/// Paths to records, each with what must match for it: Atom, RSS, and a root whose children are all alike.
const RECORDS: [(&str, &str); 3] = [
    ("/feed/entry", "/feed/entry"),
    ("/rss/channel/item", "/rss/channel/item"),
    ("/*/*", "/*[count(*) > 1][not(@id)][not(*[name() != name(../*[1])])]"),
];

/// As in Atom and OData, OpenSearch, S3, Azure and OAI-PMH.
const SIGNS: [&str; 7] = [
    "/*/*[@rel='next']/@href",
    "/*/*/*[@rel='next']/@href",
    "/*/*[local-name()='totalResults'][. > count(../*[local-name()='entry'])]",
    "/*/@total[. > count(../*)]",
    "/*/*[local-name()='IsTruncated'][.='true']",
    "/*/*[local-name()='NextMarker']/text()",
    "/*/*/*[local-name()='resumptionToken']/text()",
];

/// What a whole XML document shows.
pub(super) struct Page {
    /// The path to its records.
    pub records: Option<String>,
    /// A condition that holds for it, and suggests that it is not the last.
    pub more: Option<String>,
}

impl Page {
    pub fn of(body: &[u8]) -> Option<Self> {
        let document = Document::parse(str::from_utf8(body).ok()?, &Limits::default()).ok()?;
        let finds = |path: &str| XPath::parse(path).is_ok_and(|path| document.value(&path, false).is_some());
        Some(Self {
            records: RECORDS.into_iter().find(|(_, test)| finds(test)).map(|(path, _)| path.into()),
            more: SIGNS.into_iter().find(|sign| finds(sign)).map(|sign| format!("{sign} IS NOT EMPTY")),
        })
    }
}
