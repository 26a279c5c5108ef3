use std::io::Read as _;

use super::*;

const ROW: &str = r#"{"id": 1.10, "name": "é\"<"}"#;
const FORM: &str = "application/x-www-form-urlencoded";

#[test]
fn each_kind_of_body_has_its_type_and_escaping() {
    for (step, media_type, body) in [
        ("send = true", "application/json", ROW.as_bytes()),
        ("send = true\ncontent_type = 'form'", FORM, b"id=1.10&name=%C3%A9%22%3C"),
        (
            "json = { a = '{{ id }}' }\ndefault_headers = { Content-Type = 'a/b+json' }",
            "a/b+json",
            br#"{"a":1.10}"#,
        ),
        (
            "form = { a = '{{ id }} x', b = [1, 2] }\ndefault_headers = { Content-Type = 'a/b' }",
            FORM,
            b"a=1.10+x&b=1&b=2",
        ),
        ("form = '{{ row }}'", FORM, b"id=1.10&name=%C3%A9%22%3C"),
        ("body = '[{{ name }}]'", "application/json", r#"["é\"<"]"#.as_bytes()),
        ("body = '<a>{{ name }}</a>'", "application/xml", "<a>é&quot;&lt;</a>".as_bytes()),
        ("body = '[INFO] {{ name }}'", "text/plain; charset=utf-8", "[INFO] é\"<".as_bytes()),
        ("body = 'a={{ name }}'\nheaders = { content-type = 'form' }", FORM, b"a=%C3%A9%22%3C"),
        ("body = '{{ name }}'\ncontent_type = 'x/{{ id }}+xml'", "x/1.10+xml", "é&quot;&lt;".as_bytes()),
        ("body = ''", "", b""),
        ("body_base64 = \"AP_-\\nAA\"", "application/octet-stream", b"\0\xff\xfe\0"),
        ("body = '{{ name }}'\ncharset = 'latin1'", "text/plain; charset=latin1", b"\xe9\"<"),
        ("body = 'é'\ncontent_type = 'text/x; charset=UTF-16BE'", "text/x; charset=UTF-16BE", b"\0\xe9"),
        (
            "form = { a = 'é +' }\ncharset = 'latin1'",
            "application/x-www-form-urlencoded; charset=latin1",
            b"a=%E9+%2B",
        ),
    ] {
        let request = render(step, ROW).unwrap_or_else(|error| panic!("{step}: {error}"));
        assert_eq!(
            (request.method.as_str(), content_type(&request), &request.body[..]),
            ("POST", media_type, body),
            "{step}"
        );
    }
}

#[test]
fn errors_name_their_setting() {
    for (step, says) in [
        ("body = '€'\ncharset = 'iso-8859-1'", "`charset`: the body holds U+20AC"),
        ("body = '😀'\ncharset = 'shift_jis'", "`charset`: the body holds U+1F600"),
        ("body = 'a'\ncharset = 'klingon'", "`charset`: `klingon` is not"),
        ("body = 'a'\ncontent_type = 'jsno'", "`content_type`: this is neither"),
        ("body_base64 = '{{ name }}'", "`body_base64`: the text is not Base64"),
        ("form = { a = 1 }\nbatch = { as = 'array' }", "`batch.as`: an array holds JSON"),
        ("body = '{{ id }},1'\nbatch = { as = 'array' }", "`body`: the message is not one JSON value"),
        ("send = true\nbatch = { wrap = { a = 1 } }", "`batch.wrap`: an envelope holds `{{ batch }}` once"),
        (
            "send = true\nbatch = { wrap = ['{{ batch }}', '{{ row.id }}'] }",
            "`batch.wrap`: an envelope holds many",
        ),
        ("send = true\nbatch = { wrap = { a = 'x{{ batch }}' } }", "`batch.wrap`: in a table"),
    ] {
        let error = render(step, ROW).unwrap_err().to_string();
        assert!(error.starts_with(says), "{step}: {error}");
    }
}

#[test]
fn a_file_is_read_from_its_folder_within_a_limit() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("a.bin"), b"\xff{{ x }}").unwrap();
    let send = |row: &str, limit| {
        let body = BodyPlan::File { path: template("{{ f }}"), dir: dir.path().into(), limit };
        RequestPlan::new(RequestSettings { body, ..settings("") })?
            .render(&Scope::new(&globals()).with_row(row.as_bytes()))
    };
    assert_eq!(send(r#"{"f":"a.bin"}"#, 8).unwrap().body, b"\xff{{ x }}"[..]);
    assert!(send(r#"{"f":"a.bin"}"#, 7).unwrap_err().message.contains("max_size.body"));
    assert!(send(r#"{"f":"./a.bin"}"#, 8).unwrap_err().message.contains(".%2Fa.bin"));
}

/// One batch of two rows, which must be the same whether or not its messages are rendered.
fn batch(settings: RequestSettings) -> Request {
    let globals = globals();
    let (plan, scope) = (RequestPlan::new(settings).unwrap(), Scope::new(&globals));
    let rows = Block::new("{\"n\": 1}\n{\"n\":\"\\n\"}\n".into(), 2);
    let messages = rows.iter().map(|row| {
        let mut message = Vec::new();
        plan.message(&scope.with_row(row), &mut message).map(|()| message).unwrap()
    });
    let messages: Vec<_> = messages.collect();
    let head = plan.head(&scope).unwrap();
    let request = plan.assemble(&head, messages.iter().map(Vec::as_slice), &scope).unwrap();
    if plan.sends_rows() {
        let mut rest = rows.clone();
        for blocks in [vec![rows], vec![rest.split_to(1), rest]] {
            assert_eq!(plan.assemble_rows(&head, &blocks, &scope).unwrap(), request);
        }
    }
    let Overhead { fixed, each } = plan.overhead(&scope).unwrap();
    let bound = fixed + messages.iter().map(|message| message.len() + each).sum::<usize>();
    assert!(
        request.headers.contains_key(CONTENT_ENCODING)
            || (bound - each..=bound).contains(&request.body.len())
    );
    request
}

#[test]
fn messages_are_joined_by_their_layout() {
    for (step, media_type, body) in [
        ("send = true\nbatch = {}", "application/json", r#"[{"n": 1},{"n":"\n"}]"#),
        ("send = true\nbatch = { as = 'ndjson' }", "application/x-ndjson", "{\"n\": 1}\n{\"n\":\"\\n\"}\n"),
        ("send = true\nbatch = { as = '||' }", "application/json", r#"{"n": 1}||{"n":"\n"}"#),
        (
            "json = '{{ n }}'\nbatch = { wrap = { data = '{{ batch }}', to = '{{ var.base }}' } }",
            "application/json",
            r#"{"data":[1,"\n"],"to":"http://h/api/"}"#,
        ),
        ("body = \"{}\\n[{{ n }}]\\n\"\nbatch = {}", "application/x-ndjson", "{}\n[1]\n{}\n[\"\\n\"]\n"),
        ("form = { n = '{{ n }}' }\nbatch = {}", FORM, "n=1&n=%0A"),
        (
            "body = '<n>{{ n }}</n>'\nbatch = { as = '', wrap = '<all>{{ batch }}</all>' }",
            "application/xml",
            "<all><n>1</n><n>&#10;</n></all>",
        ),
    ] {
        let request = batch(settings(step));
        assert_eq!(
            (content_type(&request), str::from_utf8(&request.body).unwrap()),
            (media_type, body),
            "{step}"
        );
    }
}

#[test]
fn a_batch_is_compressed_and_says_so() {
    let compressed = |compress| {
        batch(RequestSettings {
            batch: Some(BatchPlan { compress: Some(compress), ..BatchPlan::default() }),
            ..settings("send = true")
        })
    };
    let plain = batch(settings("send = true\nbatch = {}")).body;
    let (gzip, zstd) = (compressed(Compress::Gzip), compressed(Compress::Zstd));
    let mut inflated = Vec::new();
    flate2::read::GzDecoder::new(&gzip.body[..]).read_to_end(&mut inflated).unwrap();
    assert_eq!((inflated, zstd::decode_all(&zstd.body[..]).unwrap()), (plain.to_vec(), plain.to_vec()));
    assert!(gzip.headers[CONTENT_ENCODING] == "gzip" && zstd.headers[CONTENT_ENCODING] == "zstd");
}
