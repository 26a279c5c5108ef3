use super::*;
use crate::secret;

/// Renders with `value` as `row.x`, and checks that folding changes nothing.
fn render(template: &str, escape: Escape, value: &str) -> Result<String, Error> {
    let (globals, row) = (globals(), format!(r#"{{"x":{value},"y":"."}}"#));
    let template = Template::parse(template).unwrap();
    let rendered = template.string(&Scope::new(&globals).with_row(row.as_bytes()), escape);
    let bare = Globals { bookmarks: globals.bookmarks.clone(), ..Globals::default() };
    assert_eq!(template.fold(&globals).string(&Scope::new(&bare).with_row(row.as_bytes()), escape), rendered);
    rendered
}

#[test]
fn values_are_escaped_by_place() {
    use Escape::*;
    for (template, escape, value, expected) in [
        ("{a} {{ '{{' }} {{{x}}} }}", Text, "1.10", "{a} {{ {1.10} }}"),
        ("{{ x }}", Text, r#""{{ y }}""#, "{{ y }}"),
        ("{{ x }}", Text, r#"{"a": [1, 2]}"#, r#"{"a":[1,2]}"#),
        ("{{ x | default('-') }}{{ z | default(y) }}", Text, "null", "-."),
        ("/a/{{ x }}?q={{ x }}", Url, r#""b/c d?é""#, "/a/b%2Fc%20d%3F%C3%A9?q=b%2Fc+d%3F%C3%A9"),
        ("/a/{{ x | raw }}", Url, r#""b/../c""#, "/a/b/../c"),
        ("/v{{ x }}/{{ y }}json", Url, r#""""#, "/v/.json"),
        ("{{ x }}/b/{{ var.min }}", Url, r#""http://h/a%2Fb#top""#, "http://h/a%2Fb/b/9"),
        ("https://{{ x }}.example.com/", Url, r#""eu.acme-1""#, "https://eu.acme-1.example.com/"),
        ("http://{{ x }}/a", Url, r#""[::1]:80""#, "http://[::1]:80/a"),
        ("http://h:{{ x }}", Url, "80", "http://h:80"),
        ("postgres://u:{{ x }}@h/d", Url, r#""a@b/c""#, "postgres://u:a%40b%2Fc@h/d"),
        (
            r#"{"a\"":"<{{ x }}>","b":{{ x }}}"#,
            Json,
            r#""\"\u00e9""#,
            r#"{"a\"":"<\"\u00e9>","b":"\"\u00e9"}"#,
        ),
        (r#"["{{ x }}",{{ x }}]"#, Json, r#"["a"]"#, r#"["[\"a\"]",["a"]]"#),
        ("[{{ x }}]", Json, "null", "[null]"),
        ("<a><![CDATA[{{ x }}]]>{{ x }}</a>", Xml, r#""<""#, "<a><![CDATA[]]>&lt;<![CDATA[]]>&lt;</a>"),
        ("{{ x }},\"{{ x }}\"", Csv, r#""a,\"""#, r#""a,""","a,""""#),
        ("{{ var.dir }}/{{ var.dir }}", FileName, "0", "/data/in/%2Fdata%2Fin"),
        ("{{ x }}", FileName, r#""../5% a%2F""#, "..%2F5% a%252F"),
    ] {
        assert_eq!(render(template, escape, value).as_deref(), Ok(expected), "{template}");
    }
}

#[test]
fn what_cannot_stay_data_is_refused() {
    use Escape::*;
    for (template, escape, value, says) in [
        ("/a/{{ x }}", Url, r#""..""#, "`x` makes the segment `..`"),
        ("/a/{{ x }}{{ y }}/b", Path, r#"".""#, "segment `..`"),
        ("/a/{{ x }};v=1", Path, r#"".""#, "segment `.`"),
        ("/a/{{ x }}?b", Url, r#""""#, "is empty"),
        ("{{ x }}", Url, r#""""#, "no URL"),
        ("out/{{ x }}/a", FileName, r#""..""#, "segment `..`"),
        ("https://{{ x }}.example.com/", Url, r#""other.test/""#, "host"),
        ("https://{{ x }}.example.com/", Url, r#""other.test:1""#, "host"),
        ("https://{{ x }}/", Url, r#""a@other.test""#, "host"),
        ("https://example.com{{ x }}", Url, r#"".other.test""#, "host"),
        ("https://example.com:{{ x }}", Url, r#""1.other.test""#, "host"),
        ("<a>{{ x }}</a>", Xml, r#""\u0001""#, "control character"),
        ("{{ x }}", Text, r#""\ud800""#, "surrogate"),
        ("{{ x }}", Text, "null", "`x` is null"),
        ("\"{{ x }}\"", Json, "null", "`x` is null"),
        ("{{ row.z }}", Text, "1", "`row.z` is missing (the columns are: x, y)"),
        ("{{ row.x.b }}", Text, r#"{"a":1}"#, "the keys there are: a"),
        ("{{ env.UNSET }}", Text, "1", "UNSET is not set"),
        ("{{ z | optional }}", Text, "1", "can drop only"),
    ] {
        let error = render(template, escape, value).unwrap_err();
        assert!(error.message.contains(says), "{template}: {error}");
    }
}

#[test]
fn a_shifted_time_keeps_its_spelling() {
    for (value, filters, expected) in [
        (r#""2026-03-01T00:30:00Z""#, "shift('-1h')", r#""2026-02-28T23:30:00Z""#),
        (r#""2026-03-01T00:30:00.000+0200""#, "shift('90m')", r#""2026-03-01T02:00:00.000+0200""#),
        (r#""2026-03-01 00:30:00""#, "shift('+250ms')", r#""2026-03-01 00:30:00.25""#),
        (r#""2026-03-31""#, "shift('-1mo')", r#""2026-02-28""#),
        (r#""2026-03-01""#, "shift('-1h')", r#""2026-02-28T23:00:00Z""#),
        ("20260301", "shift(var.back)", "20260228"),
        (r#""Sun, 01 Mar 2026 00:30:00 GMT""#, "shift('1w')", r#""Sun, 08 Mar 2026 00:30:00 GMT""#),
        ("1700000000", "shift('1s')", "1700000001"),
        ("1700000000123", "shift('1s')", "1700000001123"),
        (r#""1700000000.000200""#, "shift('-1s')", r#""1699999999.000200""#),
        (r#""2026-03-01T23:00:00-05:00""#, "date('%Y-%m-%d')", r#""2026-03-01""#),
        (r#""2026-03-01T23:00:00-05:00""#, "date('%FT%TZ')", r#""2026-03-02T04:00:00Z""#),
        ("null", "default('1970-01-03') | shift('-1d') | date('%s')", "86400"),
    ] {
        let template = format!("{{{{ x | {filters} }}}}");
        assert_eq!(render(&template, Escape::Json, value).as_deref(), Ok(expected), "{value} {filters}");
    }
    assert!(
        render("{{ x | shift('9000y') }}", Escape::Text, "0").unwrap_err().message.contains("out of range")
    );
}

#[test]
fn json_keeps_types_and_drops_what_is_optional() {
    let template = |text: &str| Template::parse(text).unwrap();
    let member = |name: &str, text: &str| (template(name), JsonTemplate::Text(template(text)));
    let list = ["{{ z | optional }}", "{{ n }}"].map(|text| template(text).into());
    let json = JsonTemplate::Object(vec![
        member("gone", "a {{ z | optional }}"),
        member("n", "{{ n }}"),
        member("text", "\"{{ n }}"),
        member("k{{ n }}", "{{ nil }}"),
        member("parsed", "{{ s | raw }}"),
        (template("list"), JsonTemplate::Array(list.into())),
        member("last", "{{ nil | optional }}"),
    ]);
    let globals = globals();
    let render = |row: &str| json.json(&Scope::new(&globals).with_row(row.as_bytes())).map(text);
    assert_eq!(
        render(r#"{"n":1.10,"nil":null,"s":"[1,\n2]"}"#).unwrap(),
        r#"{"n":1.10,"text":"\"1.10","k1.10":null,"parsed":[1,2],"list":[1.10]}"#
    );
    assert!(
        render(r#"{"n":1,"nil":null,"s":"1,\"admin\":true"}"#).unwrap_err().message.contains("valid JSON")
    );
}

#[test]
fn sql_binds_its_values() {
    let query = "SELECT \"it's\" FROM t{{ var.min | raw }} -- it's {{ var.none }}\n\
                 WHERE a = {{ var.list[1] }} AND b LIKE 'it''s {{ var.trick }}%' AND c = 'x'";
    let sql = Template::parse(query).unwrap().sql(&Scope::new(&globals())).unwrap();
    assert_eq!(sql.pieces, ["SELECT \"it's\" FROM t9 -- it's \nWHERE a = ", " AND b LIKE ", " AND c = 'x'"]);
    assert_eq!(sql.values, [&b"2"[..], br#""it's x' OR 'a' = 'a%""#]);
}

#[test]
fn the_environment_is_secret_outside_a_host_or_file_name() {
    let shown = |template, escape| secret::mask(&render(template, escape, "0").unwrap()).into_owned();
    assert_eq!(
        shown("db://u:{{ env.PASSWORD }}@{{ env.HOST }}/d", Escape::Url),
        "db://u:***@expr-host.test:8080/d"
    );
    assert_eq!(shown("{{ env.FOLDER }}/a", Escape::FileName), "/expr-folder/a");
    assert_eq!(shown("{{ env.HOOK }}", Escape::Url), "https://expr-hook.test/***");
    assert_eq!(shown("{{ env.UNSET | default('expr-default') }}", Escape::Text), "expr-default");
}

#[test]
fn mistakes_are_located_and_explained() {
    for (template, offset, says) in [
        ("a {{ b", 2, "no closing"),
        ("{{ a | upper }}", 7, "default, optional"),
        ("{{ a | shift('soon') }}", 12, "not a shift"),
        ("{{ a | date('%!') }}", 11, "not a format"),
        ("{{ row.first name }}", 13, "row['odd name']"),
    ] {
        let error = Template::parse(template).unwrap_err();
        assert!(error.offset == offset && error.message.contains(says), "{template}: {error:?}");
    }
}
