//! Signs in an XML page that there is a next one.

use flumen_codecs::Limits;
use flumen_codecs::xml::{Document, XPath};
use memchr::memmem;

/// How an XML page plainly points to its next one.
#[derive(Clone, Copy, Debug)]
pub struct XmlHint {
    /// An XPath that finds something in such a page.
    pub sign: &'static str,
    way: Way,
}

/// How a sign is followed.
#[derive(Clone, Copy, Debug)]
enum Way {
    Url,
    /// It is the value for this query parameter.
    Cursor(&'static str),
    /// By this `paginate` table.
    Table(&'static str),
    Unknown,
}

const HINTS: &[(&str, Way)] = &[
    // Atom and OData. The link of a lone entry leads to another record, not to a page.
    ("/*[local-name()!='entry']/*[@rel='next']/@href", Way::Url),
    ("/*/channel/*[@rel='next']/@href", Way::Url),
    ("/*/links/*[@rel='next']/@href", Way::Url),
    ("/Bundle/link[relation/@value='next']/url/@value", Way::Url),
    // S3, Azure Storage and the query APIs of AWS.
    ("/*/NextContinuationToken", Way::Cursor("continuation-token")),
    ("/*/NextMarker", Way::Cursor("marker")),
    ("/*/nextToken", Way::Cursor("NextToken")),
    ("/*/*/NextToken", Way::Cursor("NextToken")),
    (
        "/ListBucketResult/IsTruncated[.='true']",
        Way::Table(
            r#"{ type = "cursor", from = "/*/Contents[last()]/Key", into = "query.marker", until = "/*/IsTruncated = 'false'" }"#,
        ),
    ),
    // OAI-PMH takes no other parameter beside its token.
    (
        "/OAI-PMH/*/resumptionToken",
        Way::Table(
            r#"{ type = "cursor", from = "/*/*/resumptionToken", next = { url = "{{ /*/request }}", query = { verb = "{{ /*/request/@verb }}", resumptionToken = "{{ /*/*/resumptionToken }}" } } }"#,
        ),
    ),
    ("/*/*/*[local-name()='resumptionToken']", Way::Unknown),
    ("/*/*[local-name()='IsTruncated'][.='true']", Way::Unknown),
    ("/*/*/*[local-name()='IsTruncated'][.='true']", Way::Unknown),
];

/// A feed, or a root with a run of like children.
const LISTING: &str =
    "/feed | /rss | /Bundle | /*/*[position() < 64][not(@rel)][name() = name(following-sibling::*[1])]";
/// Holds for an element unless it is the field of one of several records.
const IS_NO_FIELD: &str =
    "name(..) != name(../preceding-sibling::*[1]) and name(..) != name(../following-sibling::*[1])";

impl XmlHint {
    /// The elements whose text is a sign.
    pub const ELEMENTS: &[&str] =
        &["NextContinuationToken", "NextMarker", "nextToken", "NextToken", "IsTruncated", "resumptionToken"];

    /// Looks in a well-formed `body` of UTF-8, which may lack its records. Most have no word of a sign, and need no tree.
    /// Unless records are `picked` from it, the links of a document that is no listing lead to other documents.
    pub fn find(body: &[u8], picked: bool, limits: &Limits) -> Option<Self> {
        Self::ELEMENTS
            .iter()
            .chain(&["\"next\"", "'next'"])
            .find_map(|word| memmem::find(body, word.as_bytes()))?;
        let document = Document::parse(str::from_utf8(body).ok()?, limits).ok()?;
        let is_listing = || picked || finds(&document, LISTING);
        Self::of(&document).filter(|hint| !matches!(hint.way, Way::Url) || is_listing())
    }

    /// Looks in a parsed page.
    pub fn of(document: &Document) -> Option<Self> {
        let &(sign, way) = HINTS.iter().find(|(sign, way)| {
            let is_meant = if matches!(way, Way::Url) { "true()" } else { IS_NO_FIELD };
            finds(document, &format!("({sign}[normalize-space()])[1][{is_meant}]"))
        })?;
        (!finds(document, "/*/*[local-name()='IsTruncated'][.='false']")).then_some(Self { sign, way })
    }

    /// The `paginate` table that follows it, if that is known.
    pub fn paginate(self) -> Option<String> {
        let from = self.sign;
        match self.way {
            Way::Url => Some(format!(r#"{{ type = "next_url", from = "{from}" }}"#)),
            Way::Cursor(name) => {
                Some(format!(r#"{{ type = "cursor", from = "{from}", into = "query.{name}" }}"#))
            }
            Way::Table(table) => Some(table.to_owned()),
            Way::Unknown => None,
        }
    }
}

fn finds(document: &Document, path: &str) -> bool {
    XPath::parse(path).is_ok_and(|path| document.value(&path, false).is_some())
}
