//! Any text arrives as the same text, read back by another parser, or is refused for a stated reason.

use flumen_codecs::Limits;
use flumen_codecs::xml::{Document, XPath};

use super::*;

const PIECES: [&str; 36] = [
    "a", "0", ".", "..", "/", "\\", "?", "#", "&", "=", ";", "+", " ", "%", "%2e", "%2F", "\"", "'", "<",
    ">", "]]>", "&amp;", "{{ x }}", "\n", "\r", "\t", "\0", "\x7f", "é", "😀", "\u{2028}", "\u{ffff}", ":",
    "@", ",", "\\u0041",
];

fn check(step: &str, must_refuse: impl Fn(&str) -> bool, read: impl Fn(&Request) -> Vec<String>) {
    let (plan, globals) = (RequestPlan::new(settings(step)).unwrap(), globals());
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..2000 {
        let text: String = (0..random.usize(..5)).filter_map(|_| random.choice(PIECES)).collect();
        let row = serde_json::json!({ "x": text, "base": "http://h" }).to_string();
        match plan.render(&Scope::new(&globals).with_row(row.as_bytes())) {
            Ok(request) => {
                let copies = read(&request);
                assert!(!must_refuse(&text) && !copies.is_empty(), "{step}: {text:?}");
                assert!(copies.iter().all(|copy| *copy == text), "{step}: {text:?} arrived as {copies:?}");
            }
            Err(error) => assert!(must_refuse(&text), "{step}: {text:?}: {error}"),
        }
    }
}

fn decoded(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8().unwrap().into()
}

fn values(encoded: &[u8]) -> Vec<String> {
    let pairs: Vec<_> = form_urlencoded::parse(encoded).collect();
    assert!(pairs.len() == 2 && pairs.iter().all(|(name, _)| name == "v"), "{pairs:?}");
    pairs.into_iter().map(|(_, value)| value.into()).collect()
}

#[test]
fn in_a_path() {
    for start in ["http://h", "{{ base }}"] {
        let step = format!("url = '{start}/a/{{{{ x }}}}/b'\nmatrix = {{ m = '{{{{ x }}}}' }}");
        check(
            &step,
            |text| ["", ".", ".."].contains(&text),
            |request| {
                let url = url::Url::parse(&request.url.expose()).unwrap();
                let ["a", segment, last] = url.path_segments().unwrap().collect::<Vec<_>>()[..] else {
                    panic!("{url}")
                };
                let ["b", matrix] = last.split(';').collect::<Vec<_>>()[..] else { panic!("{url}") };
                vec![decoded(segment), decoded(&matrix["m=".len()..])]
            },
        );
    }
}

#[test]
fn in_a_query() {
    check(
        "url = 'http://h/?v={{ x }}'\nquery = { v = '{{ x }}' }",
        |_| false,
        |request| values(url::Url::parse(&request.url.expose()).unwrap().query().unwrap().as_bytes()),
    );
}

#[test]
fn in_a_header() {
    let must_refuse =
        |text: &str| text.contains(['\r', '\n', '\0', '\x7f']) || text.trim_matches([' ', '\t']) != text;
    check("headers = { v = '{{ x }}' }", must_refuse, |request| {
        vec![str::from_utf8(request.private_headers["v"].as_bytes()).unwrap().into()]
    });
}

#[test]
fn in_json() {
    for step in ["json = ['{{ x }}', \"{{ x }}{{ y | default('') }}\"]", r#"body = '[{{ x }}, "{{ x }}"]'"#] {
        check(
            step,
            |_| false,
            |request| serde_json::from_slice::<[String; 2]>(&request.body).unwrap().into(),
        );
    }
}

#[test]
fn in_a_form() {
    for step in
        ["form = { v = ['{{ x }}', '{{ x }}'] }", "body = 'v={{ x }}&v={{ x }}'\ncontent_type = 'form'"]
    {
        check(step, |_| false, |request| values(&request.body));
    }
}

#[test]
fn in_xml() {
    let step = r#"body = """<a b="{{ x }}" c='{{ x }}'><d>{{ x }}</d><e><![CDATA[{{ x }}]]></e></a>""""#;
    let paths = ["@b", "@c", "d", "e"].map(|path| XPath::parse(path).unwrap());
    check(
        step,
        |text| text.contains(['\0', '\u{ffff}']),
        |request| {
            let document =
                Document::parse(str::from_utf8(&request.body).unwrap(), &Limits::default()).unwrap();
            paths
                .iter()
                .map(|path| serde_json::from_slice(&document.value(path, true).unwrap()).unwrap())
                .collect()
        },
    );
}
