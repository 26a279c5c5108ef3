//! PostgreSQL and SQLite, written and read by the binary.

use std::time::Duration;

use flumen_conformance::rows::write;
use flumen_conformance::{Authority, Outcome, Postgres, Reply, Sandbox, Server, json, output_of, tool};

fn load(postgres: &Postgres, settings: &str, rows: &[&str]) -> Outcome {
    let outcome = write(&Sandbox::new(), &format!("database = '{}'\n{settings}", postgres.url()), rows);
    outcome.assert_hides(Postgres::PASSWORD);
    outcome
}

/// Runs a job that emits its input's rows unchanged.
fn read(sandbox: &Sandbox, input: &str, rest: &str) -> Outcome {
    let server = Server::start(|_| Reply::json("{}"));
    let vars = "[vars]\nname = \"o'; drop table t; --\"\nleast = 1";
    sandbox
        .job(format!(
            "{vars}\n[input]\n{input}\n[[step]]\nmode = 'enrich'\nurl = '{}'\n{rest}",
            server.url("/")
        ))
        .run()
}

/// Pages of ten rows. A column appears on the way, and another widens.
fn pages(count: usize, delay: Duration) -> Server {
    Server::start(move |request| {
        let page = request.number("cursor").unwrap_or(0);
        let row = |id| {
            if page < count / 2 {
                json!({"id": id, "n": 1})
            } else {
                json!({"id": id, "n": 1.5, "late": true})
            }
        };
        let rows: Vec<_> = (page * 10..page * 10 + 10).map(row).collect();
        Reply::json(json!({"rows": rows, "next": (page + 1 < count).then_some(page + 1)})).delay(delay)
    })
}

fn paged_job(server: &Server, output: &str) -> String {
    let step = "records = '$.rows'\npaginate = { type = 'cursor', from = '$.next' }";
    format!("[state]\nevery = '20ms'\n[[step]]\nurl = '{}'\n{step}\n[output]\n{output}", server.url("/"))
}

#[test]
#[cfg_attr(not(peers), ignore = "needs ci/install")]
fn postgres_columns_grow_over_runs_and_keep_every_value() {
    let postgres = Postgres::start();
    postgres.query("create schema raw");
    let table = "table = 'raw.My \"t\"'";
    load(&postgres, table, &[]).assert_success();
    load(&postgres, table, &[r#"{"n":9007199254740993,"a;b":1,"late":null,"t":"\\N\t\n\\.","o":"x"}"#])
        .assert_success();
    load(&postgres, table, &[r#"{"n":0.1000000000000000055,"a;b":"007","late":true,"o":{"k":[1e30]}}"#])
        .assert_success();
    let rows = postgres.query(r#"select row_to_json(r) from raw."My ""t""" r"#);
    let expected = [
        r#"{"n":9007199254740993,"a;b":"1","late":null,"t":"\\N\t\n\\.","o":"x"}"#,
        r#"{"n":0.1000000000000000055,"a;b":"007","late":true,"t":null,"o":{"k": [1000000000000000000000000000000]}}"#,
    ];
    assert_eq!(rows, expected);
    assert_eq!(postgres.query("select count(*) from raw._flumen_progress"), ["0"]);

    let typed = "table = 'typed'\ntypes = { at = 'timestamp', m = 'decimal(9,2)' }";
    load(&postgres, typed, &[r#"{"at":"2026-01-02 03:04:05","m":"1.5"}"#]).assert_success();
    assert_eq!(postgres.query("select extract(epoch from at)::bigint, m from typed"), ["1767323045|1.50"]);
}

#[test]
#[cfg_attr(not(peers), ignore = "needs ci/install")]
fn postgres_merges_and_replaces_a_users_table_or_leaves_it_alone() {
    let postgres = Postgres::start();
    postgres.query("create table t (userid int, price numeric(6,2), tags text[], mine text default 'kept'); create view v as select * from t");
    let merge = "table = 't'\nkey = ['userId']";
    load(&postgres, merge, &[r#"{"userId":1,"price":1}"#, r#"{"userId":2,"price":2}"#]).assert_success();
    load(&postgres, merge, &[r#"{"userId":2,"price":3}"#, r#"{"userId":2,"price":"4.5","tags":["a,b"]}"#])
        .assert_success();
    let merged = ["1|1.00||kept", "2|4.50|{\"a,b\"}|kept"];
    assert_eq!(postgres.query("select * from v order by 1"), merged);

    let replace = "table = 't'\nwrite = 'replace'";
    load(&postgres, replace, &[r#"{"price":1.005}"#]).assert_code(1).assert_says("column `price`");
    load(&postgres, replace, &[r#"{"userid":"x"}"#]).assert_code(1).assert_says("column userid");
    load(&postgres, replace, &[&format!(r#"{{"{}":1}}"#, "n".repeat(64))])
        .assert_code(1)
        .assert_says("63 bytes");
    load(&postgres, "table = 'v'", &["1"]).assert_code(1).assert_says("view");
    assert_eq!(postgres.query("select * from v order by 1"), merged);
    load(&postgres, replace, &[]).assert_success();
    assert_eq!(postgres.query("select count(*) from v"), ["0"]);
}

#[test]
#[cfg_attr(not(peers), ignore = "needs ci/install")]
fn postgres_is_not_left_to_round_or_trim() {
    let postgres = Postgres::start();
    postgres.query(
        "create domain price as numeric(6,2); create domain net as price; create domain prices as net[];
         create type pair as (a text, b net)",
    );
    let cases = [
        ("net", json!(1.005), "1.25"),
        ("net[]", json!([1.005]), "{1.25,NULL}"),
        ("prices", json!("{{1},{1.005}}"), "[0:0]={1.25}"),
        ("pair", json!("(x,1.005)"), r#"("1.005,""",1.25)"#),
        ("pair[]", json!(r#"{"(x,1.005)"}"#), r#"{"(1.005,)"}"#),
        ("tsrange", json!("[2026-01-01 00:00+02,)"), r#"["2026-01-01 00:00:00",)"#),
        ("point", json!("(0.1000000000000000055,1)"), "(0.1,1)"),
        ("money", json!(1.005), "$1,000.25"),
        ("timestamptz", json!("2026-01-02 03:00 UTC+2"), "infinity"),
        ("numeric(5,-2)", json!(1250), "1200"),
        ("varchar(3)", json!("abc "), "ab "),
        ("interval", json!("0.1234567"), "1 year 2 mons 3 days 04:05:06.5"),
        ("interval day", json!("24 hours"), "2 days"),
        ("name", json!("n".repeat(64)), "n"),
    ];
    for (kind, changed, kept) in cases {
        postgres.query(&format!("drop table if exists t; create table t (v {kind})"));
        let put = |value| load(&postgres, "table = 't'", &[&json!({"v": value}).to_string()]);
        put(changed).assert_code(1).assert_says("column `v`");
        put(json!(kept)).assert_success();
        assert_eq!(postgres.query("select v::text || '.' from t"), [format!("{kept}.")]);
    }
}

#[test]
#[cfg_attr(not(peers), ignore = "needs ci/install")]
fn postgres_follows_what_others_do_to_the_table() {
    let postgres = Postgres::start();
    load(&postgres, "table = 't'", &[r#"{"v":"a","at":null}"#]).assert_success();
    // The trigger stands for a shard that widens a column just before this run's rows are copied.
    postgres.query(
        "alter table t alter at type date using null;
         create function widen() returns trigger language plpgsql as 'begin alter table t alter v type jsonb using to_jsonb(v); return null; end';
         create trigger widen after insert on _flumen_progress execute function widen()",
    );
    load(&postgres, "table = 't'", &[r#"{"v":"1","at":"2026-01-02"}"#]).assert_success();
    assert_eq!(postgres.query("select v, pg_typeof(at) from t order by 1"), ["\"1\"|date", "\"a\"|date"]);

    postgres.query(
        "drop trigger widen on _flumen_progress;
         create function lose() returns trigger language plpgsql as 'begin alter table t rename to lost; return null; end';
         create constraint trigger lose after update on _flumen_progress initially deferred for each row when (old.segments = 0 and new.segments = 1) execute function lose()",
    );
    let server = pages(20, Duration::from_millis(20));
    let job = paged_job(&server, &format!("database = '{}'\ntable = 't'", postgres.url()));
    Sandbox::new().job(job).run().assert_code(1).assert_says("has lost rows");
}

#[test]
#[cfg_attr(not(peers), ignore = "needs ci/install")]
fn postgres_has_every_row_once_after_kills_and_a_lost_connection() {
    let postgres = Postgres::start();
    let server = pages(150, Duration::from_millis(10));
    let job = paged_job(&server, &format!("database = '{}'\ntable = 't'", postgres.url()));
    let sandbox = Sandbox::new();
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..8 {
        let (running, until) = (sandbox.job(&job).spawn(), server.count() + random.usize(4..14));
        running.wait_until("some pages are read", || server.count() >= until);
        running.kill();
    }

    // This ends the connection in the middle of a load.
    postgres.query(
        "create function cut() returns trigger language plpgsql as 'begin perform pg_terminate_backend(pg_backend_pid()); perform pg_sleep(5); return null; end';
         create trigger cut after insert on t execute function cut()",
    );
    sandbox
        .job(&job)
        .run()
        .assert_code(1)
        .assert_says("lost the connection")
        .assert_hides(Postgres::PASSWORD);
    postgres.query("drop trigger cut on t");

    sandbox.job(&job).run().assert_success();
    assert_eq!(
        postgres.query("select count(*), count(distinct id), sum(n), count(late) from t"),
        ["1500|1500|1875.0|750"]
    );
}

#[test]
#[cfg_attr(not(peers), ignore = "needs ci/install")]
fn postgres_honours_sslmode_and_hides_the_password() {
    let (authority, sandbox) = (Authority::new("database"), Sandbox::new());
    let ours = format!("sslrootcert={}", sandbox.write("ca.pem", authority.pem()).display());
    let other =
        format!("sslrootcert={}", sandbox.write("other.pem", Authority::new("other").pem()).display());
    let named = Postgres::start_tls(&authority.loopback());
    let misnamed = Postgres::start_tls(&authority.issue(&["db.example"]));
    let plain = Postgres::start();
    let cases = [
        (&named, "sslmode=prefer".to_owned(), Ok(true)),
        (&named, "sslmode=disable".into(), Ok(false)),
        (&named, "sslmode=require".into(), Ok(true)),
        (&named, format!("sslmode=verify-full&{ours}"), Ok(true)),
        (&named, format!("sslmode=require&{other}"), Err("certificate")),
        (&named, "sslmode=verify-full".into(), Err("certificate")),
        (&named, "sslmode=sometimes".into(), Err("sslmode")),
        (&named, "password=wrong-horse-9".into(), Err("password authentication failed")),
        (&misnamed, format!("sslmode=verify-ca&{ours}"), Ok(true)),
        (&misnamed, format!("sslmode=verify-full&{ours}"), Err("certificate")),
        (&plain, "sslmode=prefer".into(), Ok(false)),
        (&plain, "sslmode=require".into(), Err("does not support TLS")),
    ];
    for (postgres, options, expected) in cases {
        let query = "select ssl from pg_stat_ssl where pid = pg_backend_pid()";
        let outcome = read(
            &Sandbox::new(),
            &format!("database = '{}?{options}'\nquery = '{query}'", postgres.url()),
            "",
        );
        outcome.assert_hides(Postgres::PASSWORD).assert_hides("wrong-horse-9");
        match expected {
            Ok(ssl) => outcome.assert_rows([json!({"ssl": ssl})]),
            Err(why) => outcome.assert_code(1).assert_says(why),
        };
    }
}

#[test]
#[cfg_attr(not(peers), ignore = "needs ci/install")]
fn postgres_input_is_exact_ordered_and_bound() {
    let postgres = Postgres::start();
    postgres.query(
        r#"create table t (id int primary key, n numeric, name text, j json);
           insert into t values (2, 123456789012345678901234567890.10, 'o''; drop table t; --', E'{"a":\n1}'), (1, null, 'b', null)"#,
    );
    let (sandbox, database) = (Sandbox::new(), format!("database = '{}'", postgres.url()));
    let second =
        r#"{"id":2,"n":123456789012345678901234567890.10,"name":"o'; drop table t; --","j":{"a":1}}"#;
    read(&sandbox, &format!("{database}\ntable = 't'"), "")
        .assert_rows([r#"{"id":1,"n":null,"name":"b","j":null}"#, second]);
    let query = "query = 'select * from t where name = {{ var.name }} and id > {{ var.least }};'";
    read(&sandbox, &format!("{database}\n{query}"), "").assert_rows([second]);
    for (columns, row) in [
        ("array[id, 3] a, (id, name) r", r#"{"a":[1,3],"r":{"f1":1,"f2":"b"}}"#),
        ("array[id, 3] a", r#"{"a":[1,3]}"#),
        ("array[to_jsonb(array[id, 3])] a", r#"{"a":[[1,3]]}"#),
    ] {
        read(&sandbox, &format!("{database}\nquery = 'select {columns} from t where id = 1'"), "")
            .assert_rows([row]);
    }
    read(&sandbox, &format!("{database}\nquery = 'select id, id from t'"), "")
        .assert_code(1)
        .assert_says("two columns");

    let back =
        format!("fields = {{ code = 'http.status' }}\n[output]\n{database}\ntable = 't'\nkey = ['id']");
    read(&sandbox, &format!("{database}\ntable = 't'"), &back).assert_success();
    assert_eq!(postgres.query("select id, code from t order by 1"), ["1|200", "2|200"]);
}

#[test]
fn sqlite_gives_back_what_was_written_and_binds_parameters() {
    let sandbox = Sandbox::new();
    let rows = [
        r#"{"id":1,"name":"b","n":0.1}"#,
        r#"{"id":9007199254740993,"name":"o'; drop table t; --","n":1e400}"#,
    ];
    write(&sandbox, "database = 'sqlite:data/a.db'\ntable = 't'", &rows).assert_success();
    let input = "database = 'sqlite:data/a.db'\ntypes = { n = 'decimal' }";
    read(&sandbox, &format!("{input}\ntable = 't'"), "").assert_rows(rows);
    let query = "query = 'select * from t where name = {{ var.name }} and id > {{ var.least }}'";
    read(&sandbox, &format!("{input}\n{query}"), "").assert_rows(&rows[1..]);
    read(&sandbox, &format!("{input}\nquery = 'delete from t returning n'"), "")
        .assert_code(1)
        .assert_says("readonly");
    read(&sandbox, "database = 'sqlite:absent.db'\ntable = 't'", "").assert_says("absent.db");
    assert!(!sandbox.exists("absent.db"));
}

/// Merges rows that leave out members into `t (id, a, b, own)`, with the run stopped before each in turn.
fn assert_merges_alike(sandbox: &Sandbox, database: &str) {
    let table = format!("database = '{database}'\ntable = 't'");
    let old = [1, 2, 3].map(|id| json!({"id": id, "a": "old", "b": "old", "own": "old"}));
    for stop in 0..=8 {
        let rows = [
            json!({"id": 1}),
            json!({"id": 2, "a": "first"}),
            json!({"id": 4, "a": "only"}),
            json!({"id": 2, "a": "second", "b": "second"}),
            json!({"id": 3, "b": null}),
            json!({"id": 2, "a": "third"}),
            json!({"id": 3, "a": "last"}),
            json!({"id": 4}),
        ];
        let server = Server::start(move |request| match request.number("cursor").unwrap_or(0) {
            page if page == stop && request.repeats == 0 => Reply::empty(409),
            page => Reply::json(json!({"rows": [rows[page]], "next": (page < 7).then_some(page + 1)})),
        });
        write(sandbox, &format!("{table}\nwrite = 'replace'"), &old).assert_success();
        let job = paged_job(&server, &format!("{table}\nkey = ['id']")).replace("20ms", "1s");
        if stop < 8 {
            sandbox.job(&job).run().assert_code(1);
        }
        sandbox.job(&job).run().assert_success();
        sandbox.job(format!("[input]\n{table}")).run().assert_rows([
            r#"{"id":1,"a":null,"b":null,"own":"old"}"#,
            r#"{"id":2,"a":"third","b":null,"own":"old"}"#,
            r#"{"id":3,"a":"last","b":null,"own":"old"}"#,
            r#"{"id":4,"a":null,"b":null,"own":null}"#,
        ]);
    }
}

#[test]
fn a_merge_from_a_pipe_does_not_wait_for_the_columns_that_it_lacks() {
    let (sandbox, table) = (Sandbox::new(), "database = 'sqlite:a.db'\ntable = 't'");
    write(&sandbox, table, &[json!({"id": 1, "own": "old"})]).assert_success();
    let job = format!("[input]\npath = '-'\n[output]\n{table}\nkey = ['id']");
    sandbox.job(job).stdin("{\"id\":2}\nbroken\n").run().assert_code(1);
    let rows = [r#"{"id":1,"own":"old"}"#, r#"{"id":2,"own":null}"#];
    sandbox.job(format!("[input]\n{table}")).run().assert_rows(rows);
}

#[test]
#[cfg_attr(not(peers), ignore = "needs ci/install")]
fn a_merge_does_not_wait_for_columns_that_the_database_fills() {
    let postgres = Postgres::start();
    postgres.query(
        "create table t (id int primary key, n int generated always as identity, at date default now())",
    );
    let server = Server::start(|request| match request.number("cursor") {
        None => Reply::json(json!({"rows": [{"id": 7}], "next": 1})),
        Some(_) => Reply::empty(409),
    });
    let output = format!("database = '{}'\ntable = 't'\nkey = ['id']", postgres.url());
    Sandbox::new().job(paged_job(&server, &output)).run().assert_code(1);
    assert_eq!(postgres.query("select id from t"), ["7"]);
}

const MERGED: &str = "create table t (id integer primary key, a text default null, b text, own text)";

#[test]
#[cfg_attr(not(peers), ignore = "needs ci/install")]
fn postgres_merges_rows_that_lack_members_alike_wherever_the_run_stops() {
    let postgres = Postgres::start();
    postgres.query(MERGED);
    assert_merges_alike(&Sandbox::new(), &postgres.url());
}

#[test]
#[cfg_attr(not(peers), ignore = "needs ci/install")]
fn sqlite_merges_rows_that_lack_members_alike_wherever_the_run_stops() {
    let sandbox = Sandbox::new();
    let script = "import sqlite3, sys; sqlite3.connect('a.db').execute(sys.argv[1])";
    output_of(tool("python").args(["-c", script, MERGED]).current_dir(sandbox.dir()));
    assert_merges_alike(&sandbox, "sqlite:a.db");
}

#[test]
fn a_query_resumes_after_its_finished_rows_unless_they_changed() {
    let sandbox = Sandbox::new();
    let fill = |first: u32| {
        write(&sandbox, "database = 'sqlite:a.db'\ntable = 't'\nwrite = 'replace'", &[first, 2, 3, 4])
    };
    let server = Server::start(|request| {
        Reply::empty(if request.json()["value"] == 3 && request.repeats == 0 { 400 } else { 204 })
    });
    let job = format!(
        "[input]\ndatabase = 'sqlite:a.db'\ntable = 't'\n[[step]]\nmode = 'send'\nurl = '{}'\n[state]\npath = 'send.state'",
        server.url("/")
    );
    fill(1).assert_success();
    sandbox.job(&job).run().assert_code(1);
    fill(9).assert_success();
    sandbox.job(&job).run().assert_code(1).assert_says("has changed").assert_says("--restart");
    fill(1).assert_success();
    sandbox.job(&job).run().assert_success();
    let sent: Vec<_> = server.requests().iter().map(|request| request.json()["value"].clone()).collect();
    assert_eq!(sent, [1, 2, 3, 3, 4]);
}
