use super::*;
use crate::secret;

const ROW: &str =
    r#"{"id":"a/b c","n":1.10,"ids":[1,"x y"],"nil":null,"url":"https://o/x?v=2","path":"/p/q","dots":".."}"#;

#[test]
fn urls_are_joined_and_filled() {
    for (step, expected) in [
        ("base_url = '{{ var.base }}'\nurl = '/item/{{ id }}'", "http://h/api/item/a%2Fb%20c"),
        ("base_url = 'http://h/api'\nurl = 'v{{ n }}/é.{{ n }}#top'", "http://h/api/v1.10/%C3%A9.1.10"),
        ("base_url = 'http://h/api?k=1'\nurl = '/a/{{ n }}?b'", "http://h/api/a/1.10?k=1&b"),
        ("base_url = 'http://h/api'\nurl = '?a=1'", "http://h/api?a=1"),
        ("base_url = 'http://h/api'\nurl = '{{ path }}'", "http://h/api/p/q"),
        ("base_url = 'http://h/api'\nurl = '/f{{ path | raw }}'", "http://h/api/f/p/q"),
        ("base_url = 'http://h/api'\nurl = 'https://o/x'", "https://o/x"),
        ("url = '{{ var.base }}x/.{{ n }}'", "http://h/api/x/.1.10"),
        ("url = '{{ url }}'\nquery = { a = 1 }\ndefault_query = { v = 1, w = 1 }", "https://o/x?v=2&w=1&a=1"),
        (
            "url = 'http://h/?q=is:{{ id }}&z={{ nil | optional }}&i={{ ids }}'",
            "http://h/?q=is:a%2Fb+c&i=1&i=x+y",
        ),
        (
            "query = { 'a b' = '&{{ id }}', i = '{{ ids }}', l = [true, '{{ nil | optional }}'] }",
            "http://h/?a+b=%26a%2Fb+c&i=1&i=x+y&l=true",
        ),
        ("query = { a = '{{ nil | optional }}' }", "http://h/"),
        (
            "url = 'http://h/?a=1'\nquery = { b = 2 }\ndefault_query = { a = 0, b = 0, c = 0 }",
            "http://h/?a=1&c=0&b=2",
        ),
        (
            "url = 'http://h/m?q=1'\nmatrix = { a = '{{ id }}', i = '{{ ids }}' }",
            "http://h/m;a=a%2Fb%20c;i=1;i=x%20y?q=1",
        ),
    ] {
        assert_eq!(render(step, ROW).map(|request| request.url.expose()).as_deref(), Ok(expected), "{step}");
    }
}

#[test]
fn errors_name_their_setting() {
    for (step, says) in [
        ("url = '/a'", "`url`: the URL does not start with http:// or https://; write it whole"),
        ("base_url = 'h'\nurl = '/a'", "`base_url`: the URL does not start"),
        ("url = 'http://h/a/{{ dots }}'", "`url`: `dots` makes the segment `..`"),
        ("url = 'http://h/{{ nil | optional }}'", "`url`: `| optional` can drop only"),
        (
            "query = { a = '{{ row.other }}' }",
            "`query.a`: `row.other` is missing (the columns are: id, n, ids,",
        ),
        ("query = { page.size = 1 }", "`query.page`: a table is no value here; put the whole name in quotes"),
        ("headers = { A = \"x\\ny\" }", "`headers.A`: the value holds a line break"),
        ("headers = { 'A B' = 'x' }", "`headers.A B`: a header's name"),
        ("headers = { Content-Length = 1 }", "`headers.Content-Length`: this header follows"),
        ("accept = 'json'\nheaders = { Accept = 'a/b' }", "`accept`: `headers` gives this header too"),
        ("method = '{{ id }}'", "`method`: `a/b c` is not a method"),
    ] {
        let error = render(step, ROW).unwrap_err().to_string();
        assert!(error.starts_with(says), "{step}: {error}");
    }
}

#[test]
fn headers_override_by_name_and_stay_private() {
    let step = "method = 'purge'\naccept = 'json'\nheaders = { x-a = '{{ ids }}', X-C = '{{ nil | optional }}' }\n\
                default_headers = { X-A = 'no', X-B = 1, Accept = 'a/b', User-Agent = 'me' }";
    let request = render(step, ROW).unwrap();
    assert_eq!(request.method, "PURGE");
    assert_eq!(format!("{:?}", request.headers), r#"{"user-agent": "me", "accept": "application/json"}"#);
    assert_eq!(format!("{:?}", request.private_headers), r#"{"x-b": "1", "x-a": "1", "x-a": "x y"}"#);
}

#[test]
fn secret_values_are_private_and_masked() {
    let step = "query = { api_key = 'request key', appid = '{{ env.APP }}', q = 1 }\n\
                headers = { Authorization = 'Bearer {{ t }}' }";
    let request = render(step, r#"{"t":"request-row-token"}"#).unwrap();
    assert_eq!(request.url.expose(), "http://h/?q=1");
    assert_eq!(request.secrets.iter().map(secret::Secret::expose).collect::<Vec<_>>(), ["request-row-token"]);
    assert_eq!(
        format!("{:?}", request.private_query),
        r#"[("api_key", "request+key"), ("appid", "request-app-id")]"#
    );
    assert_eq!(secret::mask("request key, request-app-id, request-row-token"), "***, ***, ***");
}

#[test]
fn a_secret_in_the_url_belongs_to_the_host_beside_it() {
    for (url, sent, is_private) in [
        ("/a?token=tk", "http://h/a?token=tk", true),
        ("http://other/a?token=tk", "http://other/a?token=tk", false),
        ("{{ url }}?token=tk", "https://o/x?v=2", true),
    ] {
        let request = render(&format!("base_url = 'http://h'\nurl = '{url}'"), ROW).unwrap();
        assert_eq!((&*request.url.expose(), !request.private_query.is_empty()), (sent, is_private));
    }
}

#[test]
fn a_plan_knows_where_it_goes() {
    for (step, home, host_varies, is_constant) in [
        ("url = '{{ var.base }}a'", Some("http://h"), false, true),
        ("url = 'https://o/{{ id | raw }}'", Some("https://o"), false, false),
        ("url = 'https://{{ id }}.o/'", None, true, false),
        ("base_url = 'http://h'\nurl = '{{ url }}'", Some("http://h"), true, false),
        ("base_url = 'http://h'\nurl = 'https://o/'", Some("http://h"), false, true),
        ("base_url = '{{ token.instance_url }}'\nurl = '/a'", None, false, true),
    ] {
        let plan = RequestPlan::new(settings_with(step, &globals())).unwrap();
        assert_eq!(plan.home().map(Origin::to_string).as_deref(), home, "{step}");
        assert_eq!((plan.host_varies(), plan.head_is_constant()), (host_varies, is_constant), "{step}");
    }
}

#[test]
fn next_replaces_only_what_it_gives() {
    let plan =
        RequestPlan::new(settings("query = { a = 1 }\ndefault_query = { v = 1 }\nform = { f = 1 }")).unwrap();
    let next = |next: NextPlan| plan.next(&next).unwrap().render(&Scope::new(&globals())).unwrap();
    let scroll = next(NextPlan {
        url: Some(template("http://h/scroll")),
        json: Some(JsonTemplate::Object(vec![])),
        ..NextPlan::default()
    });
    assert_eq!((scroll.url.target(), content_type(&scroll)), ("/scroll?v=1&a=1", "application/json"));
    let read = next(NextPlan { method: Some(template("GET")), query: Some(vec![]), ..NextPlan::default() });
    assert_eq!((read.url.target(), content_type(&read), read.body.len()), ("/?v=1", "", 0));
}

#[test]
fn a_slot_takes_a_value_in_place() {
    let put = |step: &str, slot: &str, value: &str| {
        let mut request = render(step, ROW).unwrap();
        Slot::parse(slot).unwrap().put(&mut request, value.as_bytes()).map(|()| request)
    };
    let target = |step, slot, value| put(step, slot, value).unwrap().url.target().to_owned();
    assert_eq!(
        target("url = 'http://h/?p%5Bn%5D=1&z=%7e&p[n]=2'", "query.p[n]", "\"a+b\""),
        "/?p%5Bn%5D=a%2Bb&z=%7e"
    );
    assert_eq!(target("", "query.after", "[1.10, \"x\"]"), "/?after=1.10&after=x");

    let request = put("headers = { X-Page = 1 }", "header.X-Page", "2").unwrap();
    assert!(request.headers["x-page"] == "2" && request.private_headers.is_empty());
    assert!(put("", "header.X-Page", r#""a\r\nb""#).is_err());

    for (step, slot, expected) in [
        (
            "json = { q = 1, v = { after = 0, z = 1 } }",
            "body.v.after",
            r#"{"q":1,"v":{"after":[1.10],"z":1}}"#,
        ),
        ("json = { q = 1 }", "body.v['a b']", r#"{"q":1,"v":{"a b":[1.10]}}"#),
        ("json = { p = [0, 0] }", "body.p[1]", r#"{"p":[0,[1.10]]}"#),
        ("method = 'POST'", "body.a", r#"{"a":[1.10]}"#),
        ("form = { c = 0, q = 'a b' }", "body.c", "c=1.10&q=a+b"),
    ] {
        assert_eq!(put(step, slot, "[ 1.10 ]").unwrap().body, expected, "{step}");
    }
    assert!(put("json = { a = 1 }", "body.a.b", "1").unwrap_err().message.contains("`body.a.b`"));
    assert!(
        ["cursor", "query.", "body", "body.", "header.a b"].iter().all(|slot| Slot::parse(slot).is_err())
    );
}
