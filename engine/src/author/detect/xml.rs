//! The records of an XML page, and its signs of more.

use flumen_codecs::Limits;
use flumen_codecs::xml::{self, Document, XPath};

use crate::paging::XmlHint;

/// The records of Atom and RSS.
const FEEDS: [&str; 2] = ["/feed/entry", "/rss/channel/item"];
/// Signs of more that are too weak for an [`XmlHint`]: a next link of any element, and totals as in OpenSearch.
const SIGNS: [&str; 4] = [
    "/*/*[@rel='next']/@href",
    "/*/*/*[@rel='next']/@href",
    "/*/*[local-name()='totalResults'][. > count(../*[local-name()='entry'])]",
    "/*/@total[. > count(../*)]",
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
        let text = xml::decode(body).ok()?;
        let document = Document::parse(&text, &Limits::default()).ok()?;
        let value = |path: &str| document.value(&XPath::parse(path).ok()?, false);
        let finds = |path: &str| value(path).is_some();
        // Looked up once: within the predicate, each child would list all the others.
        let first = String::from_utf8(value("name(/*/*[1])")?).ok()?;
        let has_like_children = || finds(&format!("/*[count(*) > 1][not(@id)][not(*[name() != {first}])]"));
        let records =
            FEEDS.into_iter().find(|path| finds(path)).or_else(|| has_like_children().then_some("/*/*"));
        let sign = XmlHint::of(&document)
            .map(|hint| hint.sign)
            .or_else(|| SIGNS.into_iter().find(|sign| finds(sign)));
        Some(Self { records: records.map(Into::into), more: sign.map(|sign| format!("{sign} IS NOT EMPTY")) })
    }
}
