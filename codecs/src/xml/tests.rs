use super::*;
use crate::Ending;
use crate::transcript::transcript;

const FEED: &str = "\n<?xml version='1.0'?><feed xmlns='urn:a' xmlns:m='urn:m'><title>T</title>\
    <entry m:n='1'><id>007</id><m:id>9007199254740993</m:id><tag>x</tag><tag>y</tag></entry>\
    <entry xmlns:m = 'urn:other' xml:lang='de'><m:id>1.10</m:id><id xmlns=''>a<![CDATA[<]]>&amp;</id></entry></feed>";

fn value(xml: &str, path: &str) -> String {
    let document = Document::parse(xml, &Limits::default()).unwrap();
    String::from_utf8(document.value(&XPath::parse(path).unwrap(), true).unwrap_or_default()).unwrap()
}

/// What the tree gives. It asserts that streaming gives the same.
fn split(xml: impl AsRef<[u8]>, path: &str) -> String {
    let (path, limits) = (XPath::parse(path).unwrap(), Limits::default());
    let held = transcript(|| Splitter::new(Some(path.clone()), limits), xml.as_ref(), Ending::Certain);
    assert_eq!(transcript(|| Splitter::streaming(path.clone(), limits), xml.as_ref(), Ending::Certain), held);
    held
}

#[test]
fn names_mean_what_they_mean_in_the_document() {
    for (path, expected) in [
        ("/feed/title", r#""T""#),
        ("./entry/id", r#"["007","a<&"]"#),
        ("/feed/entry/m:id", r#"["9007199254740993","1.10"]"#),
        ("//m:*", r#"["9007199254740993","1.10"]"#),
        ("//entry[@m:n = 1]/tag[last()]", r#""y""#),
        ("./entry/@m:*", r#""1""#),
        ("./entry/@xml:lang", r#""de""#),
        ("./entry/@n", ""),
        ("count(//tag)", "2"),
        ("number(./title)", "null"),
        ("./title = 'T'", "true"),
    ] {
        assert_eq!(value(FEED, path), expected, "{path}");
    }
}

#[test]
fn a_record_stands_alone() {
    let records: Vec<String> =
        split(FEED, "/feed/entry").lines().map(|row| span::text(row.as_bytes()).into()).collect();
    assert!(
        records[0].starts_with(r#"<entry xmlns="urn:a" xmlns:m="urn:m" m:n='1'><id>007</id>"#),
        "{records:?}"
    );
    assert_eq!(
        [value(&records[0], "./m:id"), value(&records[1], "./m:id")],
        [r#""9007199254740993""#, r#""1.10""#]
    );
    assert_eq!(split(FEED, "//tag/text()"), "\"x\"\n\"y\"");
    assert_eq!(split(b"<?xml version='1.0' encoding='ISO-8859-1'?><a>\xe9</a>", "/"), "\"<a>é</a>\"");
    let entities =
        "<!DOCTYPE a [<!ENTITY e 'x<i>y</i>'><!ENTITY t 'z'>]><a xmlns:p='u'><b p:k='&t;\"'>&e;&lt;</b></a>";
    assert_eq!(
        span::text(split(entities, "/a/b").as_bytes()),
        r#"<b xmlns:p="u" p:k="z&#34;">x<i>y</i>&lt;</b>"#
    );
}

#[test]
fn an_empty_list_is_no_error_but_a_wrong_path_is() {
    for (xml, path) in [
        ("<feed><title/></feed>", "/feed/entry"),
        ("<items/>", "//item"),
        (FEED, "//entry[id = 5]"),
        (FEED, "/feed/item[true()]"),
    ] {
        assert_eq!(split(xml, path), "", "{path}");
    }
    for (xml, path, shown) in [
        (FEED, "/rss/item", "are: feed"),
        (FEED, "/feed/item", "are: title, entry"),
        ("<error/>", "/feed", "are: error"),
        ("<a xmlns:p='u'><p:Row/></a>", "//row", "are: a, p:Row"),
    ] {
        assert!(
            split(xml, path).starts_with("NoMatch") && split(xml, path).contains(shown),
            "{}",
            split(xml, path)
        );
    }
}

#[test]
fn streamed_records_are_not_held() {
    let limits = Limits { body: 2000, ..Limits::default() };
    let list = "\n<!-- next --><b><c>1</c></b>".repeat(300);
    let stream = |path: &str, end: &str| {
        let splitter = || Splitter::streaming(XPath::parse(path).unwrap(), limits);
        let found = transcript(splitter, format!("<a>{list}{end}").as_bytes(), Ending::Certain);
        found.strip_prefix(&"\"<b><c>1</c></b>\"\n".repeat(300)).unwrap().to_owned()
    };
    for path in ["/a/b", "./b", "//b"] {
        assert_eq!(stream(path, "<b/></a>"), "\"<b/>\"");
    }
    let (fault, byte) = ("<b></c>", list.len() + 7);
    for end in [format!("{fault}</a>"), format!("{fault}{list}</a>")] {
        let found = stream("/a/b", &end);
        assert!(
            found.starts_with(&format!("Invalid line 301, byte {byte}: this is not well-formed")),
            "{found}"
        );
    }
    let splitter = || Splitter::streaming(XPath::parse("/a/b").unwrap(), limits);
    let undeclared = format!("<a encoding='latin1'>{list}</a>");
    assert_eq!(transcript(splitter, undeclared.as_bytes(), Ending::Certain).matches("<b>").count(), 300);
    assert!(stream("/a/b", "<b>").starts_with("Truncated"));
    assert!(stream("/a/b", &"<other/>".repeat(300)).contains("max_size.body"));
}

#[test]
fn the_envelope_serves_paths_that_pass_the_records_by() {
    let reaches = |path, records| XPath::parse(path).unwrap().reaches_into(&XPath::parse(records).unwrap());
    for path in ["/a/next", "./list/next/text()", "./list/@total", "/error"] {
        assert!(!reaches(path, "/a/list/b") && reaches(path, "//b"), "{path}");
    }
    for path in ["/a", "./list/text()", "./list/p:b", "./list/b/@id", "//next", "count(./list/b)", "./*"] {
        assert!(reaches(path, "/a/list/b"), "{path}");
    }
}

#[test]
fn hostile_documents_are_refused_by_name() {
    let refusal = |xml: &str| Document::parse(xml, &Limits::default()).unwrap_err();
    let levels: String =
        (1..10).map(|n| format!("<!ENTITY e{n} '{}'>", format!("&e{};", n - 1).repeat(10))).collect();
    for (xml, limit) in [
        (format!("<!DOCTYPE a [<!ENTITY e0 'ha'>{levels}]><a>&e9;</a>"), "entity expansion"),
        (
            format!("<!DOCTYPE a [<!ENTITY e '{}'>]><a>{}</a>", "x".repeat(50_000), "&e;".repeat(50_000)),
            "entity expansion",
        ),
        (format!("<!--> <![ -->{}", "<a>".repeat(513)), "max_size.depth"),
        ("<a b='>'>".repeat(513), "max_size.depth"),
    ] {
        let error = refusal(&xml);
        assert!(error.kind == ErrorKind::TooLarge && error.message.contains(limit), "{error}");
    }
    assert!(
        refusal("<!DOCTYPE a [<!ENTITY e SYSTEM 'other.xml'>]><a>&e;</a>")
            .message
            .contains("no external entity")
    );
    assert_eq!(refusal("<a><b>").kind, ErrorKind::Truncated);
    assert_eq!(refusal("\n<a>\né</b>").place, crate::Place { byte: 7, line: 2 });
    assert_eq!(
        value(&format!("<a>{}</a>", "<b/><!-- <c> --><![CDATA[<d>]]>".repeat(600)), "count(b)"),
        "600"
    );
}

#[test]
fn paths_are_checked_when_parsed() {
    for path in [
        "/a[",
        "/a[lower-case(.)]",
        "/a[$x]",
        "/a[b and count()]",
        "/a[count('x')]",
        &"(".repeat(999),
        &("-".repeat(1900) + "1"),
    ] {
        assert!(XPath::parse(path).is_err(), "{path}");
    }
    for (text, len) in [("./a-b = 1", 5), ("/a[b = ']']/text()>1", 18), ("./a|raw", 3), ("./@a)", 4)] {
        assert_eq!(XPath::parse_prefix(text).unwrap().1, len, "{text}");
    }
}
