//! What good jobs come to.

use std::time::Duration;

use super::*;
use crate::client::AuthSettings;
use crate::exchange::plan::{Concurrency, Paging, PagingKind, Policy};
use crate::expr::Scope;
use crate::store::{Format, Target, WriteMode};

pub(super) const RICH: &str = r#"
[connections.api]
base_url = "https://api.test/v3"
auth = { type = "bearer", token = "{{ env.TOKEN }}" }
headers = { Accept-Language = "en" }
timeout = { connect = "1s", read = "2s" }
retry = { times = 1, delay = "1s" }
paginate = { type = "offset", size = "{{ env.SIZE }}" }

[[connections.api.on]]
status = ["5..", 429]
retry = true

[[step]]
name = "list"
url = "/items?kind=all"
query = { since = "{{ bookmark.since }}", tag = ["a", "b"] }
records = "$.data[*]"
where = "$.state IN ('open', 'held')"
fields = { id = "$.id", token = "$.token" }
bookmark = { since = { max = "$.updated", start = 2026-01-01 } }
timeout = { read = "none" }
retry = { times = 9 }

[[step]]
mode = "enrich"
method = "POST"
url = "/score/{{ row.id }}"
json = { id = "{{ id }}", weight = 1.10, mask = 0xff, big = +1_000e400 }
fields = { score = "$.score", code = "http.status" }
on = [{ status = 404, action = "reject" }]

[output]
path = "items.csv.gz"
"#;

fn target(job: &Job) -> String {
    pipeline(job).output.target.to_string()
}

fn body(job: &Job) -> String {
    let request = pipeline(job).stages[0].step.request.render(&Scope::new(&Globals::default())).unwrap();
    String::from_utf8(request.body.into()).unwrap()
}

#[test]
fn steps_inherit_from_their_connection() {
    let job = load(RICH);
    let plan = pipeline(&job);
    let [list, score] = [&plan.stages[0].step, &plan.stages[1].step];
    assert_eq!([&list.name, &score.name], ["list", "step 2"]);
    assert_eq!(list.connection, score.connection);
    assert_eq!((list.timeouts.connect, list.timeouts.read), (Some(Duration::from_secs(1)), None));
    assert_eq!((list.retry.times, list.retry.delay, score.retry.times), (9, Duration::from_secs(1), 1));
    assert!(
        matches!(&list.paging, Paging::On(paging) if matches!(paging.kind, PagingKind::Counted { size: Some(25), first: 0, .. }))
    );
    assert!(matches!(score.paging, Paging::Unset));
    assert_eq!((list.concurrency, score.concurrency), (Concurrency::Auto(16), Concurrency::Fixed(1)));
    assert_eq!(score.rules.iter().map(|rule| rule.statuses.len()).collect::<Vec<_>>(), [1, 2]);
    assert_eq!(list.response.bookmarks[0].start.as_deref(), Some(&b"\"2026-01-01\""[..]));

    assert_eq!((plan.output.format, plan.output.write), (Format::Csv, WriteMode::Append));
    assert_eq!(plan.output.columns, ["id", "token", "score", "code"]);
    assert_eq!(
        [target(&job), plan.rejects.target.to_string()],
        ["jobs/items.csv.gz", "jobs/job.rejects.ndjson"]
    );
}

#[test]
fn numbers_keep_their_digits() {
    let job = load(RICH);
    let request = pipeline(&job).stages[1]
        .step
        .request
        .render(&Scope::new(&Globals::default()).with_row(br#"{"id":7}"#))
        .unwrap();
    assert_eq!(request.url.expose(), "https://api.test/v3/score/7");
    assert_eq!(request.body, r#"{"id":7,"weight":1.10,"mask":255,"big":1000e400}"#);
}

/// Every constant default of the key table, written out, must change nothing.
#[test]
fn the_documented_defaults_are_the_real_ones() {
    let defaults = |place: &str, only: &[&str]| {
        let table = keys::tables().into_iter().find(|table| table.place == place).unwrap();
        let keys = table.keys.iter().filter(|key| only.is_empty() || only.contains(&key.name));
        keys.filter_map(|key| Some(format!("{} = {}\n", key.name, key.default?))).collect::<String>()
    };
    let job = |defaults: &dyn Fn(&str, &[&str]) -> String| {
        let tables = [
            ("[connections.api]\n", "[connections.NAME]", &[][..]),
            ("[connections.api.auth]\ntype = 'basic'\nusername = 'u'\n", "`auth`", &["preemptive"]),
            ("[connections.api.tls]\n", "`tls`", &[]),
            ("[[step]]\nurl = 'https://api.test'\njson = {}\n", "[[step]]", &[]),
            ("[step.timeout]\n", "`timeout`", &[]),
            ("[step.retry]\n", "`retry`", &[]),
            ("[step.stream]\n", "`stream`", &[]),
            ("[step.concurrency]\n", "`concurrency`", &[]),
            ("[step.poll]\nuntil = '$.a = 1'\n", "`poll`", &[]),
            ("[step.paginate]\ntype = 'link'\n", "`paginate`", &[]),
            ("[output]\npath = 'a.csv'\n", "[output]", &[]),
            ("[max_size]\n", "[max_size]", &[]),
        ];
        let job = load(&tables.map(|(head, place, only)| head.to_owned() + &defaults(place, only)).concat());
        format!("{:#?} {:?}", pipeline(&job), job.outline().limits)
    };
    assert_eq!(job(&defaults), job(&|_, _| String::new()));
}

#[test]
fn variables_take_the_type_of_their_default() {
    let text = format!(
        "vars = {{ n = 1, zip = '0', day = \"{{{{ run.started | date('%F') }}}}\", both = '{{{{ var.zip }}}}-{{{{ var.n }}}}' }}\n{}",
        step(
            "json = ['{{ var.n }}', '{{ var.zip }}', '{{ var.id }}', '{{ var.event.a }}', '{{ var.day }}', '{{ var.both }}']"
        )
    );
    let job =
        load_with(&text, with_vars(&[("n", "2.50"), ("zip", "12"), ("id", "7"), ("event", r#"{"a": [1]}"#)]));
    assert_eq!(body(&job), r#"[2.50,"12","7",[1],"2026-03-04","12-2.50"]"#);
    assert!(job.warnings().is_empty());
}

#[test]
fn a_default_stands_in_for_what_is_not_set() {
    let job =
        load(&step(r#"json = { a = "{{ env.ABSENT | default('x') }}", b = "{{ var.absent | optional }}" }"#));
    assert_eq!(body(&job), r#"{"a":"x"}"#);
}

#[test]
fn the_pool_is_no_larger_than_the_steps_can_use() {
    let rows = "[input]\nrange = { from = 0, to = 9, step = 1 }\n";
    for (text, connections) in [
        (step(""), 2),
        (step("paginate = { type = 'page' }"), 17),
        (rows.to_owned() + &step(""), 17),
        (step("") + &step(""), 18),
    ] {
        let plan = pipeline(&load(&text));
        assert_eq!(plan.stages[0].step.connection.client.net.max_connections, connections, "{text}");
    }
}

#[test]
fn a_login_feeds_its_own_connection() {
    let job = load(
        "
        [connections.api]
        base_url = '{{ var.login.body.home }}'
        auth = { type = 'bearer', token = '{{ var.login.body.jwt }}' }
        headers = { X-Tenant = '{{ var.login.tenant }}' }
        [[step]]
        name = 'login'
        mode = 'capture'
        url = 'https://login.test'
        fields = { tenant = '$.org' }
        [[step]]
        url = '/items'
        limit = '{{ var.login.body.most }}'
        [[step]]
        name = 'logout'
        mode = 'capture'
        url = '/logout'
        ",
    );
    let outline = job.outline();
    assert_eq!(
        [&outline.captures_before, &outline.captures_after, &outline.secret_vars],
        [&["login"], &["logout"], &["login"]]
    );
    assert_eq!(job.capture(0, &globals(&job, &[])).unwrap().connection.client.auth, None);

    let after = globals(
        &job,
        &[("login", r#"{"body":{"jwt":"issued-jwt","most":3,"home":"https://api.test"},"tenant":"north"}"#)],
    );
    let step = job.pipeline(&after).unwrap().stages.remove(0).step;
    assert!(
        matches!(&step.connection.client.auth, Some(AuthSettings::Bearer { token }) if token.expose() == "issued-jwt")
    );
    assert_eq!(step.request.render(&Scope::new(&after)).unwrap().private_headers["x-tenant"], "north");
    assert_eq!(step.limit, Some(3));
    assert_eq!(job.capture(1, &after).unwrap().connection, step.connection);

    let error = job
        .pipeline(&globals(
            &job,
            &[("login", r#"{"body":{"most":3,"home":"https://api.test"},"tenant":"north"}"#)],
        ))
        .unwrap_err();
    assert!(error.contains("var.login.body.jwt") && error.contains("job:4:"), "{error}");
}

#[test]
fn a_lenient_load_warns_of_what_the_machine_lacks() {
    let text = "
        input.path = 'absent.csv'
        vars.host = '{{ env.HOST }}'
        connections.api = { base_url = 'https://{{ var.host }}', auth = { type = 'bearer', token = '{{ env.ABSENT }}' } }
        [[step]]
        url = '/items'
        headers = { X-Key = '{{ env.KEY }}' }
        concurrency = '{{ env.WORKERS }}'
    ";
    let job = load_with(text, Overrides { lenient: true, ..overrides() });
    assert_eq!(job.warnings().to_string().matches("warning: ").count(), 5, "{:?}", job.warnings());
    assert!(job.pipeline(&globals(&job, &[])).unwrap_err().contains("is not set"));
}

#[test]
fn a_connection_that_no_step_uses_needs_nothing() {
    let text = "connections.a.base_url = 'https://a.test'\nconnections.b.auth = { type = 'bearer', token = '{{ env.ABSENT }}' }";
    let job = load(&format!("{text}\n[[step]]\nconnection = 'a'"));
    assert_eq!(pipeline(&job).stages[0].step.home.as_ref().unwrap().host(), "a.test");
    assert_eq!(job.connection(Some("a")).unwrap().name, "a");
    assert!(job.connection(None).unwrap_err().contains("`a` or `b`"));
}

#[test]
fn the_command_line_wins() {
    let text = format!(
        "input.path = 'absent.csv'\noutput = {{ path = 'a.dat', format = 'csv' }}\n{}",
        step("limit = 9\nrate = 4\non_error = 'skip'")
    );
    let shard = Some(Shard { index: 1, count: 4 });
    let given = Overrides {
        input: Some("-".into()),
        output: Some("out/b.json.gz".into()),
        limit: Some(3),
        shard,
        ..overrides()
    };
    let job = load_with(&text, given);
    let plan = pipeline(&job);
    assert_eq!(
        [target(&job), plan.rejects.target.to_string()],
        ["out/b.1-of-4.json.gz", "jobs/job.rejects.1-of-4.ndjson"]
    );
    assert_eq!(plan.output.format, Format::Json);
    assert_eq!(
        (plan.stages[0].step.limit, plan.stages[0].step.rate),
        (Some(3), crate::client::Rate::per_second(1.0))
    );
    let input = plan.source.input.unwrap();
    assert_eq!((input.shard, input.on_error), (shard, Policy::Skip));
}

#[test]
fn what_becomes_of_earlier_rows() {
    let write = |lines: &str, output: &str| {
        pipeline(&load(&step(&format!("{lines}\n[output]\n{output}")))).output.write
    };
    let bookmark = "bookmark.b.max = '$.a'";
    assert_eq!(write("", "path = 'a.ndjson'"), WriteMode::Replace);
    assert_eq!(write("stream.follow = true", "path = 'a.ndjson'"), WriteMode::Append);
    assert_eq!(write(bookmark, "path = 'a.ndjson'\nwrite = 'Replace'"), WriteMode::Replace);
    assert_eq!(write(bookmark, "path = 'a-{{ run.started }}.parquet'"), WriteMode::Replace);
    assert_eq!(write("", "database = 'sqlite:a.db'\ntable = 't'"), WriteMode::Append);
    assert_eq!(write("", "database = 'sqlite:a.db'\ntable = 't'\nkey = 'id'"), WriteMode::Merge);

    let replay = Overrides { replay: Some("-".into()), ..overrides() };
    let plan = pipeline(&load_with(&step("[output]\npath = 'a.csv'\nwrite = 'replace'"), replay));
    assert_eq!((plan.output.write, plan.rejects.write), (WriteMode::Append, WriteMode::Append));
    assert!(matches!(pipeline(&load(&step(""))).output.target, Target::Stdout));
}

#[test]
fn only_a_job_with_something_to_keep_has_a_state() {
    let has_state = |lines| load(&step(lines)).outline().state.is_some();
    assert!(!has_state("") && !has_state("json = {}\n[output]\npath = '-'"));
    for lines in [
        "[output]\npath = 'a.csv'",
        "output.path = 'a.csv'",
        "bookmark.b.max = '$.a'",
        "mode = 'send'\njson = {}",
    ] {
        assert!(has_state(lines), "{lines}");
    }
}

#[test]
fn mending_a_job_keeps_its_fingerprint() {
    let fingerprint = |from, to| {
        assert!(RICH.contains(from), "{from}");
        load(&RICH.replace(from, to)).outline().fingerprint
    };
    let original = load(RICH).outline().fingerprint;
    for (from, to) in [
        ("times = 9", "times = 3"),
        ("{{ env.TOKEN }}", "another-token"),
        (
            "name = \"list\"\nurl = \"/items?kind=all\"",
            "url = '/items?kind=all' # all\nrate = 2\nname = 'list'",
        ),
        ("\"reject\"", "\"skip\""),
    ] {
        assert_eq!(fingerprint(from, to), original, "{to}");
    }
    for (from, to) in [
        ("kind=all", "kind=new"),
        ("/v3", "/v4"),
        ("$.token", "$.other"),
        ("$.data", "$.rows"),
        ("items.csv", "b.csv"),
        ("1.10", "1.1"),
    ] {
        assert_ne!(fingerprint(from, to), original, "{to}");
    }
}

#[test]
fn a_placeholder_in_any_path_is_a_part_of_it() {
    let job =
        load(&format!("input.path = '-'\nvars.c = 'a b'\n{}", step("fields.x = \"row['{{ var.c }}']\"")));
    let fields = pipeline(&job).stages.remove(0).step.response.fields.unwrap();
    assert_eq!(fields.references().map(ToString::to_string).collect::<Vec<_>>(), ["row['a b']"]);
}
