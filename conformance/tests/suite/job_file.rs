//! Job files as users write them, through the binary.

use flumen_conformance::{Reply, Sandbox, Server, json};

#[test]
fn a_step_can_describe_the_csv_that_it_gets() {
    let server =
        Server::start(|_| Reply::new("text/plain; charset=utf-8", &b"a,b\nname|city\nRen\xe9|a,b\n"[..]));
    let job = format!(
        "[[step]]\nurl = '{}'\ndelimiter = '|'\nskip_lines = 1\nencoding = 'latin1'",
        server.url("/")
    );
    Sandbox::new().job(job).run().assert_rows([r#"{"name":"René","city":"a,b"}"#]);
}

#[test]
fn a_login_supplies_the_host_and_token_of_its_own_connection() {
    let api =
        Server::start(|request| Reply::json(json!([{"sent": request.header("authorization").is_some()}])));
    let home = api.url("");
    let login = Server::start(move |_| Reply::json(json!({"home": home, "jwt": "issued-at-login"})));
    let job = format!(
        r#"
        [connections.api]
        base_url = "{{{{ var.login.body.home }}}}"
        auth = {{ type = "bearer", token = "{{{{ var.login.body.jwt }}}}" }}

        [[step]]
        name = "login"
        mode = "capture"
        url = "{}"
        json = {{ user = "ann", password = "written-in-the-job" }}

        [[step]]
        url = "/items"
        "#,
        login.url("/login")
    );
    let sandbox = Sandbox::new();
    let outcome = sandbox.job(job).args(["-vv"]).run();
    outcome
        .assert_rows([r#"{"sent":true}"#])
        .assert_hides("issued-at-login")
        .assert_hides("written-in-the-job");
    assert_eq!(api.requests()[0].header("authorization"), Some("Bearer issued-at-login"));
    assert_eq!(login.requests()[0].header("authorization"), None);
}

#[test]
fn a_mistake_in_a_later_step_is_found_before_any_request() {
    let server = Server::start(|_| Reply::json(json!([{"id": 1}])));
    let url = server.url("/");
    let job =
        format!("[[step]]\nurl = '{url}'\nfields.id = '$.id'\n[[step]]\nurl = '{url}{{{{ row.idd }}}}'");
    Sandbox::new().job(job).run().assert_code(2).assert_says("did you mean `id`?");
    assert_eq!(server.count(), 0);
}
