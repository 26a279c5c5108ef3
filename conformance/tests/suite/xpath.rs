//! XPath results, compared with those of libxml2.

use flumen_codecs::Limits;
use flumen_codecs::json::span;
use flumen_codecs::xml::{Document, XPath};
use flumen_conformance::{Sandbox, output_of, tool};

const XML: &str = r#"<?xml version="1.0"?><?style sheet?><shop xmlns:m="urn:m" xml:lang="en-GB"><!-- stock -->
<book id="1" m:new="y"><title> Dune  <i>part</i> one </title><price>10.50</price><tag>a</tag><tag>b</tag></book>
<book id="2"><title>Émile &amp; co</title><price>-2.5</price><m:note xml:id="n">x<?p q?>y</m:note></book>
<shelf><book id="3" xml:lang="de"><title/><price>n/a</price><book id="4"><tag>a</tag></book></book></shelf></shop>"#;

const PATHS: &[&str] = &[
    "/shop/book/title",
    "/shop/./book/@id",
    "//book[2]",
    "(//book)[3]/@id",
    "//book[last()]/@id",
    "//tag[1]",
    "//@*",
    "//*",
    "//node()",
    "//text()[normalize-space()]",
    "//comment()",
    "//processing-instruction('p')",
    "//tag/..",
    "//i/ancestor::*[2]/@id",
    "//i/ancestor-or-self::*",
    "//price/following-sibling::*[1]",
    "//tag/preceding-sibling::*[1]",
    "//shelf/preceding::price[1]",
    "//i/following::tag",
    "//book/descendant::tag[2]",
    "//price | //tag | //price",
    "//book[price > 0]",
    "//book[price != 10.5]/@id",
    "//book[tag = 'b']/@id",
    "//book[not(tag)]/@id",
    "//*[lang('en')]",
    "//book[position() mod 2 = 0]/@id",
    "//book[tag = //shelf//tag]/@id",
    "//*[local-name() = 'note']",
    "id('n')",
    "//book[@id][2][price]/@id",
    "/shop/book/tag/text()",
    "/nothing",
    "/",
];

const VALUES: &[&str] = &[
    "sum(/shop/book/price)",
    "sum(//price)",
    "round(-2.5)",
    "round(2.5)",
    "floor(//book[2]/price)",
    "ceiling(1.2)",
    "-7 mod 3",
    "1 div 0",
    "1 + 2 * 3 - -1",
    "normalize-space(//title)",
    "string-length(//book[2]/title)",
    "substring(//book[2]/title, 1.5, 2.6)",
    "substring('12345', 0 div 0, 3)",
    "substring-before('a/b/c', '/')",
    "substring-after('a/b/c', '/')",
    "translate('--aaa--', 'abc-', 'ABC')",
    "concat('a', 1, true())",
    "starts-with(//price, '10')",
    "contains(//title, 'part')",
    "name(//*[@xml:id])",
    "name(//book/@*[2])",
    "namespace-uri(//*[@xml:id])",
    "name(/shop/@*)",
    "count(/shop/namespace::*)",
    "boolean(//x)",
    "//x = //x",
    "'1' = 1",
    "true() > false()",
    "number(' 12 ')",
    "//price < //@id",
];

#[test]
#[cfg_attr(not(peers), ignore = "needs ci/install")]
fn agrees_with_xmllint() {
    let sandbox = Sandbox::new();
    sandbox.write("shop.xml", XML);
    let document = Document::parse(XML, &Limits::default()).unwrap();
    let of_paths = PATHS
        .iter()
        .map(|path| format!("count({path}), '|', {path}, '|', ({path})[2], '|', ({path})[last()]"));
    let mut differences = Vec::new();
    for parts in of_paths.chain(VALUES.iter().map(ToString::to_string)) {
        let expression = format!("concat('<', {parts}, '>')");
        let ours = document.value(&XPath::parse(&expression).unwrap(), false).unwrap();
        let theirs = output_of(tool("xmllint").args(["--xpath", &expression]).arg(sandbox.path("shop.xml")));
        if span::text(&ours) != theirs.trim_end() {
            differences.push(format!("{expression}: {} against {theirs}", span::text(&ours)));
        }
    }
    assert!(differences.is_empty(), "{differences:#?}");
}
