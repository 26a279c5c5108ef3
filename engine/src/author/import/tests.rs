use std::path::Path;

use serde_json::json;

use super::{Definition, shell};
use crate::job::{Job, Overrides};

fn parse(source: impl ToString) -> Definition {
    Definition::parse(source.to_string().as_bytes(), None).unwrap()
}

/// The job for the first operation, which must load.
#[track_caller]
fn job(source: impl ToString) -> String {
    let definition = parse(source);
    let toml = definition.import(definition.list("")[0]).unwrap().draft.to_string();
    if let Err(error) =
        Job::parse(&toml, Path::new("job.toml"), Overrides { lenient: true, ..Overrides::default() })
    {
        panic!("{error}\n{toml}");
    }
    toml
}

#[track_caller]
fn assert_has(source: impl ToString, parts: &[&str]) {
    let job = job(source);
    for part in parts {
        assert!(job.contains(part), "no {part} in\n{job}");
    }
    assert!(!job.contains("hunter2"), "a secret is in\n{job}");
}

fn refusal(source: impl ToString) -> String {
    let imported = Definition::parse(source.to_string().as_bytes(), None)
        .and_then(|definition| definition.import(definition.pick(None)?));
    imported.unwrap_err().to_string()
}

fn words(command: &str) -> Vec<String> {
    shell::split(command).unwrap().commands[0].iter().map(ToString::to_string).collect()
}

fn openapi(operation: serde_json::Value, components: serde_json::Value) -> serde_json::Value {
    json!({"openapi": "3.1.0", "servers": [{"url": "https://a.test/v1/"}], "paths": {"/x": {"post": operation}}, "components": components})
}

fn json_content(schema: serde_json::Value) -> serde_json::Value {
    json!({"content": {"application/json": {"schema": schema}}})
}

#[test]
fn splits_as_bash_does() {
    assert_eq!(words("a 'b c'\\''d' \"e\\\"\\f\" '' \\\r\n g\\ h # i"), ["a", "b c'd", "e\"\\f", "", "g h"]);
    assert_eq!(words(r"$'\u0021\n\'\\\x41\101\xc3\xa9\xe9\ud83d\ude00\q'"), ["!\n'\\AAéé😀\\q"]);
    assert_eq!(
        words("\"$A-${B}$\" '$C' $(x (y)) u?a&b | jq"),
        ["{{ env.A }}-{{ env.B }}$", "$C", "{{ env.API_SHELL_1 }}", "u?a&b"]
    );
    assert!(shell::split("curl 'open").unwrap_err().to_string().contains("closing '"));
}

#[test]
fn splits_as_browsers_write_for_cmd() {
    let chrome = "curl ^\"u?a=^%^20^&b^\" ^\r\n  -d ^\"^{^\\^\"a^\\^\":^\\^\"x^\\^\\n^\\^\"^\n\n^}^\" &\r\ncurl ^\"v^\"";
    assert_eq!(words(chrome), ["curl", "u?a=%20&b", "-d", "{\"a\":\"x\\n\"\n}"]);
    assert_eq!(
        words("curl \"u?\"%\"20&b\" ^\n -d \"{\"\"a\"\":1}\""),
        ["curl", "u?%20&b", "-d", "{\"a\":1}"]
    );
}

#[test]
fn no_command_panics() {
    let pieces = [
        " ", "'", "\"", "\\", "$", "$'", "{", "}", "(", ")", "^", "\n", "é", "`", "&", "=", ":", "@", "/",
        "?", "$A", " -H ", " -d ", " -F ", " -u ", " -E ", " -é", "token", "{\"a\":", "\\u", "[", "]", "://",
        "%",
    ];
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..400 {
        let tail: String = (0..random.usize(..10)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        if let Ok(definition) = Definition::parse(format!("curl http://a.test/{tail}").as_bytes(), None) {
            let toml = definition.import(definition.list("")[0]).unwrap().draft.to_string();
            assert!(toml.parse::<toml::Table>().is_ok(), "{toml}");
        }
    }
}

#[test]
fn secrets_are_never_printed() {
    let options = [
        "-u me:hunter2",
        "-u hunter2:",
        "-H 'Authorization: Token hunter2'",
        "-H 'Authorization: hunter2'",
        "-H 'X-Api-Key: hunter2'",
        "-H 'Referer: https://b.test/?access_token=hunter2'",
        "-H 'X-User: eyJhunter2hunter2.a.b'",
        "-b 'a=hunter2'",
        "-G -d 'q=a%20b&api_key=hunter2'",
        "-d 'user%5Bpassword%5D=hunter2'",
        "-d 'back=%2F%3Ftoken%3Dhunter2'",
        "-F password=hunter2",
        "-x me:hunter2@proxy.test:1",
        "-E me.p12:hunter2",
        r#"--json '{"a":[{"credentials":{"b":["hunter2"]}}],"c":null}'"#,
        r#"--json '[{"name":"password","value":"hunter2"}]'"#,
        r#"--json '{"query":"{ login(password: \"hunter2\") }"}'"#,
        r#"--json '{"secret": "hunter2", // not JSON'"#,
        "-H 'Content-Type: text/xml' -d '<a><w:Password t=\"1\">hunter2</w:Password></a>'",
        r#"-H 'Content-Type: multipart/form-data; boundary=b' -d $'--b\r\nContent-Disposition: form-data; name="token"\r\n\r\nhunter2\r\n--b--'"#,
    ];
    for option in options {
        assert_has(
            format!("curl https://a.test/x {option}"),
            &["{{ env.API_", "# Set in the environment: API_"],
        );
    }
    let login = "curl 'https://me:hunter2@a.test/x?key=hunter2'";
    assert_has(login, &["type = \"basic\"", "base_url = \"https://a.test\""]);
    assert_eq!(parse(login).list("")[0].path, "a.test/x");
}

#[test]
fn literal_text_and_digits_survive() {
    let command = r#"curl a.test --json '{"t":"{{ env.HOME }}","n":0.1000000000000000055,"max_tokens":123456789012345678901234567890}'"#;
    assert_has(
        command,
        &[
            "{{ '{{' }} env.HOME }}",
            "0.1000000000000000055",
            "= 123456789012345678901234567890",
            "POST may change",
        ],
    );
    let parameters = r#"[{"name": "n", "in": "query", "required": true, "schema": {"default": 1.10}, "description": "a\r[output]"},
        {"name": "m", "in": "query", "example": 1e400}, {"name": "k", "in": "query", "example": 123456789012345678901234567890123456789012}]"#;
    let expected =
        ["n = 1.10  # a [output]", "# m = 1e400", "# k = 123456789012345678901234567890123456789012"];
    assert_has(
        format!(r#"{{"openapi": "3.0.0", "paths": {{"/": {{"get": {{"parameters": {parameters}}}}}}}}}"#),
        &expected,
    );
    assert_has(format!("openapi: 3.0.0\npaths:\n  /:\n    get:\n      parameters: {parameters}"), &expected);
}

#[test]
fn unknown_options_are_reported() {
    assert_has(
        "curl --aws-sigv4 hunter2 -sSk a.test | jq .",
        &["`aws-sigv4` was not understood", "insecure = true", "other commands"],
    );
    assert!(refusal("curl a.test\n -H 'a: b'").contains("end the line"));
}

#[test]
fn security_schemes_become_auth() {
    let schemes = json!({"securitySchemes": {
        "tls": {"type": "mutualTLS"},
        "key": {"type": "apiKey", "in": "query", "name": "k"},
        "sid": {"type": "apiKey", "in": "cookie", "name": "sid"},
        "app": {"type": "oauth2", "flows": {"clientCredentials": {"tokenUrl": "/token"}}},
        "user": {"type": "oauth2", "flows": {"authorizationCode": {"tokenUrl": "t", "authorizationUrl": "https://b.test/a"}}},
    }});
    let needing = |security| openapi(json!({"security": security}), schemes.clone());
    assert_has(needing(json!([{"tls": []}, {}, {"key": []}])), &[r#"type = "api_key", query = "k""#]);
    assert_has(needing(json!([{"tls": []}])), &["`tls` was not understood"]);
    assert_has(needing(json!([{"user": []}])), &["https://a.test/v1/t", "API_REFRESH_TOKEN"]);
    let all = needing(json!([{"key": [], "sid": [], "app": ["read"]}]));
    assert_has(
        all,
        &[
            "https://a.test/token",
            r#"scopes = ["read"]"#,
            r#"k = "{{ env.API_KEY }}""#,
            "sid={{ env.API_SID }}",
        ],
    );
}

#[test]
fn paging_is_set_where_it_is_plain_and_else_suggested() {
    let listing = |parameters, properties| {
        let response = json_content(json!({"properties": properties}));
        openapi(json!({"parameters": parameters, "responses": {"200": response}}), json!({}))
    };
    let query = |name, schema| json!({"name": name, "in": "query", "schema": schema});
    let list = json!({"type": "array", "items": {"type": "object"}});
    let cursor = listing(json!([query("pageToken", json!({}))]), json!({"a b": list, "nextPageToken": {}}));
    assert_has(
        cursor,
        &[
            "\nrecords = \"$['a b']\"",
            "\npaginate = { type = \"cursor\", from = \"$.nextPageToken\", into = \"query.pageToken\"",
        ],
    );
    let offset = listing(
        json!([query("skip", json!({})), query("top", json!({"maximum": 50}))]),
        json!({"data": list}),
    );
    assert_has(offset, &["\npaginate = { type = \"offset\", into = \"query.skip\", first = 0, size = 50"]);
    assert_has(
        listing(json!([query("page", json!({}))]), json!({"data": list})),
        &["# paginate = ", "only the first is read"],
    );
    let required = |name| json!({"name": name, "in": "query", "required": true, "example": 7});
    assert_has(listing(json!([required("skip"), required("top")]), json!({"data": list})), &["size = 100"]);
    assert_has(listing(json!([]), json!({"name": {}, "tags": list})), &["# records = "]);
    assert_has(listing(json!([]), json!({"data": list, "links": list})), &["\nrecords = \"$.data\""]);
    assert_has(
        listing(json!([]), json!({"a": list, "b": list})),
        &["# records = \"$.a\"", "# records = \"$.b\""],
    );
}

#[test]
fn references_are_followed_within_limits() {
    let to = |name: &str| json!({"$ref": format!("#/components/schemas/{name}")});
    let sending =
        |schemas| openapi(json!({"requestBody": json_content(to("0"))}), json!({"schemas": schemas}));
    let tree = json!({"0": {"allOf": [to("0"), to("a~1b")]}, "a/b": {"required": ["up"], "properties": {"up": to("0"), "n": {"type": "integer"}}}});
    assert_has(sending(tree), &["up = { up = {} }", "# n = 0"]);
    assert_has(
        sending(json!({"0": {"$ref": "https://b.test/a.json#/A"}})),
        &["b.test/a.json is not fetched"],
    );
    assert!(refusal(sending(json!({"0": to("1"), "1": to("0")}))).contains("limit of 32"));

    let names: Vec<_> = (0..30).map(|name| name.to_string()).collect();
    let level = |depth: usize| {
        let properties: serde_json::Map<_, _> =
            names.iter().map(|name| (name.clone(), to(&names[depth + 1]))).collect();
        (names[depth].clone(), json!({"required": names, "properties": properties}))
    };
    assert!(refusal(sending((0..9).map(level).collect())).contains("limit of 200000"));
}

#[test]
fn bombs_are_refused() {
    let levels: String =
        (1..12).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9))).collect();
    let message = refusal(format!("openapi: 3.0.0\na0: &a0 x\n{levels}"));
    assert!(message.contains("limit"), "{message}");
    let message =
        refusal(format!("openapi: 3.0.0\na: &a {}\nb: [{}]", "x".repeat(1 << 17), "*a,".repeat(40_000)));
    assert!(message.contains("limit"), "{message}");
    assert!(refusal("[".repeat(100_000)).contains("limit of 256"));
    let cycle = json!({"variable": [{"key": "a", "value": "{{a}}{{a}}"}], "item": [{"request": "http://a.test/{{a}}"}]});
    assert!(refusal(cycle).contains("limit of 16"));
}

#[test]
fn postman_inherits_and_keeps_disabled_items_as_comments() {
    let request = json!({
        "url": {
            "raw": "{{base}}/users/:id?q={{t}}",
            "query": [{"key": "q", "value": "{{t}}"}, {"key": "off", "value": "a%20b", "disabled": true}],
            "variable": [{"key": "id", "value": "7"}],
        },
        "header": [{"key": "X-Off", "value": "{{unset}}", "disabled": true}, {"key": "X-S", "value": "{{s}}"}],
    });
    let collection = json!({
        "auth": {"type": "basic"},
        "variable": [{"key": "base", "value": "https://a.test/v2"}, {"key": "t", "value": "hunter2"}, {"key": "s", "value": "hunter2", "type": "secret"}],
        "event": [{"listen": "prerequest", "script": {"exec": ["sign()"]}}],
        "item": [{"name": "Users", "auth": {"type": "bearer", "bearer": [{"key": "token", "value": "{{t}}"}]}, "item": [{"name": "One", "request": request}]}],
    });
    let expected = [
        "base = \"https://a.test/v2\"",
        "id = \"7\"",
        "\"bearer\"",
        "# off = \"a b\"",
        "# X-Off = ",
        "prerequest script was not understood",
    ];
    assert_has(&collection, &expected);
    assert_eq!(parse(collection).pick(Some("one")).unwrap().name, "Users/One");
}

#[test]
fn postman_has_five_kinds_of_body() {
    let fields = json!([{"key": "a", "value": "1"}, {"key": "f", "type": "file"}, {"key": "password", "value": "hunter2"}]);
    let bodies = [
        ("raw", json!("{\"n\": {{n}}, \"s\": \"{{s}}\"}"), r#"{"n": {{ var.n | raw }}, "s": "{{ var.s }}"}"#),
        ("urlencoded", fields.clone(), "form = { a = \"1\""),
        ("formdata", fields, "field `f` is left out"),
        ("file", json!({"src": "a.bin"}), "body_file = \"a.bin\""),
        (
            "graphql",
            json!({"query": "{a{b}}", "variables": "{\"n\": 1}"}),
            "json = { query = \"{a{b}}\", variables = { n = 1 } }",
        ),
    ];
    for (mode, content, expected) in bodies {
        let body = json!({"mode": mode, mode: content, "options": {"raw": {"language": "json"}}});
        assert_has(
            json!({"item": [{"request": {"method": "POST", "url": "a.test", "body": body}}]}),
            &[expected],
        );
    }
}

#[test]
fn har_drops_noise_and_learns_from_the_response() {
    let headers =
        [":path", "content-length", "accept-encoding", "sec-ch-ua", "if-none-match", "cookie", "cookie"];
    let request = json!({"method": "GET", "url": "https://a.test/x", "headers": headers.map(|name| json!({"name": name, "value": "hunter2"}))});
    let response = json!({"content": {"text": r#"{"results": [{"id": 1}], "next": "https://a.test/x?p=2", "s": "HALF"}"#}});
    let har = json!({"log": {"entries": [{"request": {"url": "data:,"}}, {"request": request, "response": response}]}});
    let expected =
        ["headers = { Cookie = \"{{ env.API_COOKIE }}\" }", "records = \"$.results\"", "from = \"$.next\""];
    assert_has(har.to_string().replace("HALF", "\\ud83d"), &expected);
}

#[test]
fn operations_are_filtered_and_picked() {
    let definition = parse(
        "swagger: '2.0'\npaths:\n  /pets:\n    get: {operationId: listPets}\n    post: {summary: Add one}",
    );
    let picked =
        |name| definition.pick(name).map(|operation| &*operation.name).map_err(|error| error.to_string());
    assert_eq!(definition.list("PETS add").len(), 1);
    assert_eq!(picked(Some("list-pets")), Ok("listPets"));
    assert_eq!(picked(Some("post /pets")), Ok("post_pets"));
    assert!(picked(Some("listPet")).unwrap_err().ends_with("did you mean `listPets`?"));
    assert!(picked(None).unwrap_err().contains("--pick"));
}

#[test]
fn a_secret_is_hidden_where_it_is_repeated_without_a_name() {
    assert_has(
        "curl 'https://a.test/bot7:hunter2/data?k=7%3Ahunter2' -H 'X-Api-Key: 7:hunter2' -H 'X-Session: data'",
        &["/bot{{ env.API_KEY | raw }}/data", r#"k = "{{ env.API_KEY }}""#],
    );
}

#[test]
fn the_last_of_a_repeated_curl_option_counts() {
    assert_has("curl https://a.test -m 1 -A x -m 9 -A y", &[r#"total = "9000ms""#, r#"user-agent = "y""#]);
}
