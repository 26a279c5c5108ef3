//! `flumen import`, against real definitions and real curl.

use flumen::internals::Definition;
use flumen::{Job, Overrides};
use flumen_conformance::*;
use serde_json::json;

/// Each definition, and how many requests it has.
const DEFINITIONS: [(&str, usize); 7] = [
    ("openapi/petstore/openapi.yaml", 19),
    ("openapi/twilio-monitor/twilio_monitor_v1.json", 4),
    ("swagger2/netlify/swagger.yml", 174),
    ("postman/newman-profile/protocol-profile-behavior.postman_collection.json", 8),
    ("postman/realworld/Conduit.postman_collection.json", 32),
    ("har/mitmproxy/firefox.har", 14),
    ("har/mitmproxy/insomnia.har", 1),
];

/// These name real hosts, so their jobs are loaded and never run.
#[test]
#[cfg_attr(not(suites), ignore = "needs the public suites")]
fn every_public_operation_imports_to_a_job_that_loads() {
    let sandbox = Sandbox::new();
    for (file, count) in DEFINITIONS {
        let definition = Definition::parse(&std::fs::read(suites().join(file)).unwrap(), None).unwrap();
        assert_eq!(definition.list("").len(), count, "{file}");
        for operation in definition.list("") {
            let toml =
                definition.import(definition.pick(Some(&operation.name)).unwrap()).unwrap().draft.to_string();
            let as_check_does = Overrides { lenient: true, ..Overrides::default() };
            if let Err(error) = Job::load(sandbox.write("job.toml", &toml), as_check_does) {
                panic!("{file}, {}:\n{error}\n{toml}", operation.name);
            }
        }
        sandbox.flumen(["check", "job.toml"]).run().assert_success();
    }
}

/// Commands without their start, and the secrets that each needs back.
const COMMANDS: [(&str, &[(&str, &str)]); 16] = [
    ("'URL/a%20b/c?x=1&x=2&y=a+b' -H 'X-A: {{ env.HOME }}' -H 'X-A: 2' -H 'X-Empty;' --compressed", &[]),
    (r"'URL/?q=a%20b,c&flag&ids\[\]=1&z=1&q=~*' -A me -e http://b.test/", &[]),
    ("URL/x -G --data-urlencode 'q=a b&#' -d n=1.10", &[]),
    ("URL -d a=1 -d 'b=c+d%26'", &[]),
    ("URL -d 'a=b c&{{x}}'", &[]),
    (
        r#"URL -H 'content-type: application/json' --data-raw $'{"s":"it\'s \u0021\\n{{{","n":[1.10,1e400,123456789012345678901234567890]}'"#,
        &[],
    ),
    (r#"URL -XPUT --json $'{\n  "a": null, "a": "é"\n}'"#, &[]),
    (r#"URL -d '{"sent":"as a form"}'"#, &[]),
    ("URL -X DELETE -H 'Content-Type: text/csv; charset=utf-8' --data-binary $'a,b\\r\\n1,\\t2\\n'", &[]),
    ("URL -X GET --data-binary @rows.bin", &[]),
    ("URL/up -T rows.bin", &[]),
    ("URL -X POST -d ''", &[]),
    (
        "URL -sSu ann:s3cret -b 'sid=abc123; b=2'",
        &[("API_USERNAME", "ann"), ("API_PASSWORD", "s3cret"), ("API_COOKIE", "sid=abc123; b=2")],
    ),
    (
        "'URL/?n=1&api_key=k%2F123' -H 'Authorization: Bearer t0ken'",
        &[("API_KEY", "k/123"), ("API_TOKEN", "t0ken")],
    ),
    (r#"URL --json '{"user":{"password":"p\"w0rd"}}'"#, &[("API_PASSWORD", "p\"w0rd")]),
    (r#"URL -H "X-Team: $TEAM""#, &[("TEAM", "blue")]),
];

#[test]
#[cfg_attr(not(peers), ignore = "needs ci/install")]
fn an_imported_command_sends_what_curl_sends() {
    for (arguments, env) in COMMANDS {
        let (server, sandbox) = (Server::start(|_| Reply::json(json!({}))), Sandbox::new());
        let command = format!("curl {}", arguments.replace("URL", server.url("/").trim_end_matches('/')));
        sandbox.write("rows.bin", b"\0\xff\r\n");
        let mut bash = tool("bash");
        output_of(
            bash.args(["-c", &command])
                .current_dir(sandbox.dir())
                .envs(env.iter().copied())
                .env("no_proxy", "*"),
        );

        let definition = Definition::parse(command.as_bytes(), None).unwrap();
        let toml = definition.import(definition.pick(None).unwrap()).unwrap().draft.to_string();
        env.iter().fold(sandbox.job(&toml), |job, (name, value)| job.env(name, value)).run().assert_success();

        let requests = server.requests();
        let [by_curl, by_flumen] = &requests[..] else { panic!("{} requests for {command}", requests.len()) };
        assert_eq!(essence(by_flumen), essence(by_curl), "{command}\n{toml}");
    }
}

/// A request without what each client says of itself.
fn essence(request: &Request) -> (&str, &str, Vec<(String, &str)>, String) {
    let headers = request.headers.iter().map(|(name, value)| (name.to_ascii_lowercase(), value.as_str()));
    let mut headers: Vec<_> = headers
        .filter(|(name, value)| match name.as_str() {
            "accept" => *value != "*/*",
            "user-agent" => !value.starts_with("curl/") && !value.starts_with("flumen/"),
            name => !["accept-encoding", "expect"].contains(&name),
        })
        .collect();
    headers.sort_by(|a, b| a.0.cmp(&b.0));
    (&request.method, &request.target, headers, request.body.escape_ascii().to_string())
}

#[test]
fn a_fetched_definition_lists_and_imports_to_a_job_that_reads_every_page() {
    let server = Server::start(|request| match (request.path(), request.query("cursor")) {
        ("/docs/api.json", _) => {
            let page = json!({"properties": {"pets": {"type": "array"}, "next_cursor": {"type": "string"}}});
            let list = json!({
                "operationId": "listPets",
                "parameters": [{"name": "cursor", "in": "query"}, {"$ref": "more.json#/limit"}],
                "responses": {"200": {"content": {"application/json": {"schema": page}}}},
            });
            Reply::json(
                json!({"openapi": "3.0.3", "servers": [{"url": "/v1"}], "paths": {"/pets": {"get": list, "post": {}}}}),
            )
        }
        (_, None) => Reply::json(json!({"pets": [{"id": 1}], "next_cursor": "b"})),
        (_, Some(_)) => Reply::json(json!({"pets": [{"id": 2}]})),
    });
    let (sandbox, url) = (Sandbox::new(), server.url("/docs/api.json"));
    sandbox.flumen(["import", &url, "--list", "get"]).run().assert_rows(["listPets  GET  /pets"]);
    sandbox.flumen(["import", &url, "--pick", "listPet"]).run().assert_code(2).assert_says("`listPets`");
    let imported = sandbox.flumen(["import", &url, "--pick", "listPets"]).run();
    imported.assert_success().assert_says("more.json is not fetched");
    sandbox.job(imported.text()).run().assert_rows([r#"{"id":1}"#, r#"{"id":2}"#]);
    assert_eq!(server.targets()[3..], ["/v1/pets", "/v1/pets?cursor=b"]);
}

#[test]
fn a_command_comes_as_an_argument_or_on_standard_input() {
    let (sandbox, command) = (Sandbox::new(), "curl https://a.test/x -u me:hunter2");
    let given = sandbox.flumen(["import", command]).run();
    given.assert_success().assert_hides("hunter2");
    assert!(given.text().contains("{{ env.API_PASSWORD }}"));
    assert_eq!(sandbox.flumen(["import", "-"]).stdin(command).run().text(), given.text());
    sandbox.flumen(["import", "absent.yaml"]).run().assert_code(2).assert_says("cannot read absent.yaml");
}
