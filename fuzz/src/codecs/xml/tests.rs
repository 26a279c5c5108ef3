//! Random documents, sound and damaged, through the target.

use bytes::Bytes;
use fastrand::Rng;
use flumen_codecs::Framer;

use super::*;

const NAMES: &[&str] = &["a", "a", "a", "b", "b", "p:a", "q:a", "p:b", "é東", "a-long_name.of-many_bytes9"];
const ATTRIBUTES: &[&str] = &["k", "p:k", "q:k", "xml:lang", "b"];
const DECLARATIONS: &[&str] =
    &["xmlns='u'", "xmlns=''", "xmlns=\"v\"", "xmlns:p='u'", "xmlns:p = 'w&amp;\t&#9;\"'", "xmlns:q='u'"];
const TEXTS: &[&str] = &[
    "x",
    "007",
    " ",
    "\n",
    "\r\n",
    "\t",
    "東京\u{ff0c}",
    ">",
    "]",
    "\\",
    "a longer run of plain text",
    "&amp;",
    "&lt;",
    "&quot;&apos;&gt;",
    "&#13;",
    "&#10;",
    "&#x1F600;",
    "&#0065;",
];
const MARKUP: &[&str] = &[
    "<![CDATA[<a>&amp;]\r\n]]>",
    "<![CDATA[]]>",
    "<!--<!ENTITY e 'x'>-->",
    "<!-- <a> - -->",
    "<!---->",
    "<?p <a>?>",
    "<?xml-s?>",
    "\"'",
];
const PROLOGS: &[&str] = &[
    "",
    "",
    "\u{feff}",
    "\n<?xml version='1.0' encoding=\"UTF-8\"?>\r\n",
    "<?xml version='1.0'?><!-- c --><?p?>",
    "<?xml version='1.0' encoding='latin1'?>",
    "<!DOCTYPE a [<!ENTITY e '<b>e</b>'>]>",
    "<?xml version='1.0'?>\n<!DOCTYPE a PUBLIC '>' \"[a.dtd\" >\n",
];
const DAMAGE: &[&[u8]] = &[
    b"",
    b"<",
    b">",
    b"/",
    b"&",
    b";",
    b"'",
    b"\"",
    b"=",
    b":",
    b" ",
    b"-",
    b"1",
    b"\r",
    b"\x01",
    b"\xff",
    b"]]>",
    b"--",
    b"\xef\xbf\xbf",
    b"\xef\xbb\xbf",
    b"\xc3\x97",
    b"\xc2\xb7",
    b"&e;",
    b"&#0;",
    b"&#+65;",
    b"&#xD800;",
    b"&#xFFFE;",
    b"&#X41;",
    b"<a/>",
    b"</a>",
    b"<z:a/>",
    b"<xml:a/>",
    b"<xmlns:a/>",
    b" k=''",
    b" z:k=''",
    b" p:xmlns='u'",
    b" xmlns:p=''",
    b" xmlns:xml='u'",
    b" xmlns='http://www.w3.org/2000/xmlns/'",
    b"<?xml version='1.0'?>",
    b"<?XML?>",
    b"<!DOCTYPE a>",
    b"<![CDATA[]]>",
];

fn any<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn text(rng: &mut Rng) -> String {
    (0..rng.usize(..4)).map(|_| any(rng, TEXTS)).collect()
}

fn element(rng: &mut Rng, depth: usize) -> String {
    let name = if depth == 0 { any(rng, &["a", "a", "a", "p:a"]) } else { any(rng, NAMES) };
    let mut tag = format!("<{name}{}", if depth == 0 { " xmlns:p='u' xmlns:q='v'" } else { "" });
    if rng.usize(..4) == 0 {
        tag += &format!(" {}", any(rng, &DECLARATIONS[..if depth == 0 { 3 } else { 6 }]));
    }
    for attribute in ATTRIBUTES {
        if rng.usize(..6) == 0 {
            tag += &format!("{}{attribute}='{}'", any(rng, &[" ", "\r\n\t"]), text(rng));
        }
    }
    let space = any(rng, &["", "", "", " \n"]);
    if depth > 0 && rng.usize(..5) == 0 {
        return format!("{tag}{space}/>");
    }
    let child = |rng: &mut Rng| match rng.usize(..8) {
        0 => any(rng, MARKUP).to_owned(),
        3.. if depth < 3 => element(rng, depth + 1),
        _ => text(rng),
    };
    let children: String = (0..rng.usize(..[10, 5, 4, 3][depth])).map(|_| child(rng)).collect();
    format!("{tag}{space}>{children}</{name}{space}>")
}

fn path(rng: &mut Rng, steps: usize) -> String {
    let start = any(rng, &[".", ".", "/a", "/a", "/p:a"]);
    (0..steps).fold(start.to_owned(), |path, _| format!("{path}/{}", any(rng, NAMES)))
}

#[test]
fn streaming_and_picking_agree_with_the_tree() {
    let (mut picked, mut streamed) = (0, 0);
    for seed in 0..4000 {
        let rng = &mut Rng::with_seed(seed);
        let mut body =
            [any(rng, PROLOGS), &element(rng, 0), any(rng, &["", "\n<!-- z -->\n"])].concat().into_bytes();
        for _ in 0..any(rng, &[0, 0, 1, 1, 2]) {
            let at = rng.usize(..=body.len());
            let end = body.len().min(at + any(rng, &[0, 0, 0, 1, 1, 9999]));
            body.splice(at..end, any(rng, DAMAGE).iter().copied());
        }
        let steps = any(rng, &[0, 1, 1, 1, 2]);
        let records = if rng.usize(..6) == 0 { format!("//{}", any(rng, NAMES)) } else { path(rng, steps) };
        let others = [0, 1, 1, 2, 3].map(|steps| {
            let attribute = format!("/@{}", any(rng, ATTRIBUTES));
            path(rng, steps) + any(rng, &["", "", "/text()", &attribute])
        });
        let head = [any(rng, b"0111"), any(rng, b"00000039"), any(rng, b"17Oo"), any(rng, b"29Az"), b'\n'];
        let input = [format!("{records} {}\n", others.join(" ")).as_bytes(), &head, &body].concat();
        println!("seed {seed}");
        xml(&input);

        let paths = others.map(|path| XPath::parse(&path).unwrap());
        picked += usize::from(pick(&body, &paths, &Limits::default()));
        let mut splitter = Splitter::streaming(XPath::parse(&records).unwrap(), Limits::default());
        let mut frames = Vec::new();
        splitter.push(Bytes::from([&body[..], &[b' '; PADDING]].concat()), &mut frames).unwrap();
        streamed += frames.len();
    }
    assert!(picked > 1200 && streamed > 300, "too much was left to the tree: {picked}, {streamed}");
}
