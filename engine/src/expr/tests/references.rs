use flumen_codecs::Limits;
use http::HeaderMap;

use super::*;

fn value(reference: &str, scope: &Scope) -> Option<String> {
    Reference::parse(reference).unwrap().value(scope).map(text)
}

fn headers() -> HeaderMap {
    let pairs = [("etag", &b"\"v1\""[..]), ("link", b"a"), ("link", b"b"), ("x-name", b"caf\xe9")];
    pairs.iter().map(|(name, value)| (name.parse().unwrap(), (*value).try_into().unwrap())).collect()
}

#[test]
fn every_root_resolves() {
    let (globals, headers) = (globals(), headers());
    let http = Http {
        status: Some(200),
        headers: &headers,
        elapsed_ms: 7,
        error: None,
        body: Some(br#"{"a": [1, 2]}"#),
    };
    let scope = Scope {
        http: Some(&http),
        page: Some(Page { number: 3, last: Some(br#"{"id":1.10}"#) }),
        event: Some(Event { name: b"put", id: b"", data: b"[5]" }),
        token: Some(br#"{"instance_url":"u"}"#),
        ..Scope::new(&globals)
    };
    let scope = scope
        .with_row(br#"{"a":{"b":1e400},"odd name":2,"it's":3,"list":[{"id":1},{"id":2}]}"#)
        .with_record(br#"{"page":"mine","items":[{"n":1},{"n":2}],"first-name":"A"}"#);
    for (reference, expected) in [
        ("$.items[1].n", Some("2")),
        ("$.items[*].n", Some("[1,2]")),
        ("$.none[*]", Some("[]")),
        ("$.none", None),
        ("page", Some(r#""mine""#)),
        ("first-name", Some(r#""A""#)),
        ("items[0].n", Some("1")),
        ("a", None),
        ("row.a.b", Some("1e400")),
        ("row['odd name']", Some("2")),
        (r"row['it\'s']", Some("3")),
        ("row.list[-1].id", Some("2")),
        ("row.list[*].id", Some("[1,2]")),
        ("http.status", Some("200")),
        ("http.elapsed_ms", Some("7")),
        ("http.error", None),
        ("http.body.a[1]", Some("2")),
        ("http.headers.ETag", Some(r#""\"v1\"""#)),
        ("http.headers.link", Some(r#"["a","b"]"#)),
        ("http.headers.link[1]", Some(r#""b""#)),
        ("http.headers", Some(r#"{"etag":"\"v1\"","link":["a","b"],"x-name":"café"}"#)),
        ("page.number", Some("3")),
        ("page.last.id", Some("1.10")),
        ("event.name", Some(r#""put""#)),
        ("event.id", None),
        ("event.data[0]", Some("5")),
        ("var.list[1]", Some("2")),
        ("bookmark.since", Some(r#""2026-03-01T00:30:00Z""#)),
        ("run.started", Some(r#""2026-03-31T12:00:00Z""#)),
        ("token.instance_url", Some(r#""u""#)),
        ("'it''s'", Some(r#""it's""#)),
        ("-1.50", Some("-1.50")),
        ("{{ page }}-{{ http.status }}", Some(r#""mine-200""#)),
        ("{{ $.none | default(0) }}", Some("0")),
    ] {
        assert_eq!(value(reference, &scope).as_deref(), expected, "{reference}");
    }
}

#[test]
fn a_column_matches_loosely_only_if_that_is_unambiguous() {
    let globals = globals();
    let row = r#"{" Größe ":1,"ID":2,"Id":3,"Name":4,"name":5,"deep":{"X":6}}"#.as_bytes();
    let scope = Scope::new(&globals).with_row(row).with_record(row);
    for (reference, expected) in [
        ("row.größe", Some("1")),
        ("größe", Some("1")),
        ("name", Some("5")),
        ("id", None),
        ("$.größe", None),
        ("deep.x", None),
    ] {
        assert_eq!(value(reference, &scope).as_deref(), expected, "{reference}");
    }
}

#[test]
fn xpath_reads_a_record_or_a_body() {
    let globals = globals();
    let record = Scope::new(&globals).with_record(br#""<a id=\"007\"><b>x</b><b>y</b></a>""#);
    let body =
        Scope { subject: Some(Subject::Xml(b"<a id='007'><b>x</b><b>y</b></a>")), ..Scope::new(&globals) };
    for scope in [record, body] {
        assert_eq!(value("./@id", &scope).unwrap(), r#""007""#);
        assert_eq!(value("/a/b", &scope).unwrap(), r#"["x","y"]"#);
        assert_eq!(value("count(./b)", &scope).unwrap(), "2");
        assert_eq!(value("./c", &scope), None);
        assert!(Condition::parse("./b = 'y' AND @id=7").unwrap().holds(&scope));
        assert_eq!(Template::parse("{{ ./c | default('z') }}").unwrap().text(&scope).unwrap(), "z");
    }
}

#[test]
fn a_capture_becomes_a_variable() {
    let (mut globals, headers) = (globals(), headers());
    let body = b"{\n \"a\": {\"b\": 1.0}\n}";
    let http = Http { status: Some(201), headers: &headers, elapsed_ms: 7, error: None, body: Some(body) };
    let fields = Fields::new(vec![("id".into(), vec![Reference::parse("$.a.b").unwrap()])]);
    let scope = Scope { http: Some(&http), ..Scope::new(&globals) }.with_record(body);
    let variable = capture(&scope, Some(&fields)).unwrap();
    globals.vars.insert("login".into(), variable);
    for (member, expected) in [
        ("status", "201"),
        ("body.a.b", "1.0"),
        ("headers.X-Name", "\"café\""),
        ("elapsed_ms", "7"),
        ("id", "1.0"),
    ] {
        assert_eq!(value(&format!("var.login.{member}"), &Scope::new(&globals)).unwrap(), expected);
    }
}

#[test]
fn a_body_that_is_not_json_is_a_string() {
    for (body, expected) in [(" [1] ", "[1]"), ("no \"such\" id\n", r#""no \"such\" id\n""#), ("", "null")] {
        assert_eq!(text(body_value(body.as_bytes(), &Limits::default())), expected);
    }
}

#[test]
fn mistakes_are_located_and_explained() {
    for (reference, offset, says) in [
        ("http.code", 0, "only status, headers"),
        ("row.first name", 10, "row['odd name']"),
        ("", 0, "expected a reference"),
        ("007", 0, "single quotes"),
    ] {
        let error = Reference::parse(reference).unwrap_err();
        assert!(error.offset == offset && error.message.contains(says), "{reference}: {error:?}");
    }
}
