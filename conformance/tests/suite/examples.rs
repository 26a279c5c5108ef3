//! Each job in `examples/`, against a server that behaves as its API does.

use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use flumen_conformance::*;

const SECRET: &str = "not-a-real-secret";

/// An example whose every address is the scripted server's.
struct Example {
    job: String,
    server: Server,
    sandbox: Sandbox,
}

impl Example {
    fn new(name: &str, script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../examples/{name}.toml"));
        Self {
            job: std::fs::read_to_string(path).unwrap(),
            server: Server::start(script),
            sandbox: Sandbox::new(),
        }
    }

    fn invocation(&self) -> Invocation {
        let mut invocation = self.sandbox.job(&self.job);
        for name in
            ["base_url", "login_url"].into_iter().filter(|name| self.job.contains(&format!("var.{name}")))
        {
            invocation = invocation.var(name, self.server.url(""));
        }
        let secrets = self.job.split("{{ env.").skip(1).map(|rest| rest.split(' ').next().unwrap());
        secrets.fold(invocation, |invocation, name| invocation.env(name, SECRET))
    }

    fn run(&self) -> Outcome {
        self.invocation().run()
    }

    /// Follows a feed until `file` has `rows` rows, and interrupts it.
    fn follow(&self, file: &str, rows: usize) {
        let running = self.invocation().spawn();
        running.wait_until("the rows are written", || {
            self.sandbox.exists(file) && self.sandbox.read(file).matches('\n').count() >= rows
        });
        running.signal("INT");
        running.wait().assert_code(130);
    }

    /// The member `name` of each row in `file`, as one array.
    fn column(&self, file: &str, name: &str) -> Value {
        let cell = |line| serde_json::from_str::<Value>(line).unwrap()[name].take();
        self.sandbox.read(file).lines().map(cell).collect()
    }
}

fn url_of(request: &Request, path: &str) -> String {
    format!("http://{}{path}", request.header("host").unwrap())
}

fn now() -> usize {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() as usize
}

/// An event stream or feed that stays open after `body`.
fn open_feed(kind: &str, body: String) -> Reply {
    let length = body.len();
    Reply::stream(kind, [body]).stall_after(length)
}

#[test]
fn github() {
    let example = Example::new("github", |request| {
        let issue = |number, title, day| json!({"number": number, "title": title, "user": {"login": "ann"}, "updated_at": format!("2024-01-0{day}T00:00:00Z")});
        assert_eq!(request.path(), "/repos/apache/hop/issues");
        match (request.query("since").as_deref(), request.number("page"), request.repeats) {
            (Some("2020-01-01T00:00:00Z"), ..) => {
                Reply::json(json!([issue(1, "old", 1), {"number": 2, "pull_request": {}}]))
                    .header("link", format!("<{}?page=2>; rel=\"next\"", url_of(request, request.path())))
            }
            (None, Some(2), repeats @ ..2) => Reply::empty([403, 429][repeats])
                .header("x-ratelimit-remaining", 0)
                .header("x-ratelimit-reset", now() + 1),
            (None, Some(2), _) => Reply::json(json!([issue(3, "other", 2)])),
            (Some("2024-01-02T00:00:00Z"), ..) => {
                Reply::json(json!([issue(1, "new", 3), issue(3, "other", 2)]))
            }
            _ => Reply::empty(400),
        }
    });
    for _ in 0..2 {
        example.run().assert_success().assert_hides(SECRET);
    }
    let read_back =
        "input = { database = 'sqlite:github.db', query = 'select title from issues order by number' }";
    example.sandbox.job(read_back).run().assert_rows([r#"{"title":"new"}"#, r#"{"title":"other"}"#]);
}

#[test]
fn stripe() {
    let example = Example::new("stripe", |request| {
        let page = |ids: &[&str], has_more| {
            let data: Vec<_> = ids.iter().map(|id| json!({ "id": id })).collect();
            Reply::json(json!({"object": "list", "data": data, "has_more": has_more}))
        };
        match (request.number("created[gte]").unwrap(), request.query("starting_after").as_deref()) {
            (0, None) => page(&["ch_3", "ch_2"], true),
            (0, Some("ch_2")) => page(&["ch_1"], false),
            (_, None) => page(&["ch_4"], false),
            _ => Reply::empty(400),
        }
    });
    for _ in 0..2 {
        example.run().assert_success();
    }
    assert_eq!(example.column("charges.ndjson", "id"), json!(["ch_3", "ch_2", "ch_1", "ch_4"]));
    let requests = example.server.requests();
    assert_eq!(requests[2].number("created[gte]"), requests[0].number("created[lt]"));
}

#[test]
fn slack() {
    let example = Example::new("slack", |request| {
        let page = |name: &str, list, next: &str| {
            Reply::json(json!({"ok": true, name: list, "response_metadata": {"next_cursor": next}}))
        };
        let channel = |id: &str, is_member| json!({"id": id, "name": id, "is_member": is_member});
        let message = |ts: &str, next| page("messages", json!([{ "ts": ts }]), next);
        let [id, oldest, cursor] =
            ["channel", "oldest", "cursor"].map(|name| request.query(name).unwrap_or_default());
        match (&*id, &*oldest, &*cursor) {
            ("", _, "") => page("channels", json!([channel("A", true), channel("X", false)]), "more="),
            ("", _, "more=") => page("channels", json!([channel("B", true)]), ""),
            ("A", "0", "") => message("1700000002.000200", "older"),
            ("A", "0", "older") => message("1700000001.000100", ""),
            ("B", "0", _) if request.repeats == 0 => {
                Reply::json(json!({"ok": false, "error": "ratelimited"}))
            }
            ("B", "0", _) => message("1700000009.000000", ""),
            ("A", "1700000002.000200", _) => message("1700000003.000300", ""),
            ("B", "1700000009.000000", _) => page("messages", json!([]), ""),
            _ => Reply::json(json!({"ok": false, "error": "token_revoked"})),
        }
    });
    for _ in 0..2 {
        example.run().assert_success();
    }
    assert_eq!(example.column("messages.ndjson", "channel"), json!(["A", "A", "B", "A"]));
    example.run().assert_code(1).assert_says("token_revoked");
}

#[test]
fn graphql() {
    let example = Example::new("graphql", |request| {
        let page = |id, has_next| {
            let info = json!({"endCursor": format!("c{id}"), "hasNextPage": has_next});
            json!({"data": {"repository": {"stargazers": {"edges": [{"node": {"id": id}}], "pageInfo": info}}}})
        };
        let variables = &request.json()["variables"];
        match variables["after"].as_str() {
            _ if variables["name"] != "hop" => Reply::json(
                json!({"data": {"repository": null}, "errors": [{"message": "no such repository"}]}),
            ),
            None => Reply::json(page(1, true)),
            Some("c1") if request.repeats == 0 => Reply::empty(502),
            Some("c1") => Reply::json(page(2, false)),
            Some(_) => Reply::empty(400),
        }
    });
    example.run().assert_rows(numbered([1, 2]));
    example.invocation().var("name", "hip").run().assert_code(1).assert_says("no such repository");
}

#[test]
fn microsoft_graph() {
    let example = Example::new("microsoft-graph", |request| {
        let page = |ids: &[usize], link: &str, query: &str| {
            let url = url_of(request, &format!("/users/delta?{query}"));
            Reply::json(json!({"value": numbered(ids.iter().copied()), link: url}))
        };
        match request.target.split_once('?').map(|(_, query)| query) {
            None => Reply::json(json!({"access_token": "issued-token", "expires_in": 3600})),
            _ if request.header("authorization") != Some("Bearer issued-token") => Reply::empty(401),
            Some("$select=displayName,mail") => page(&[1], "@odata.nextLink", "$skiptoken=a"),
            Some("$skiptoken=a") => page(&[], "@odata.nextLink", "$skiptoken=b"),
            Some("$skiptoken=b") => page(&[2], "@odata.deltaLink", "$deltatoken=first"),
            Some("$deltatoken=first") => page(&[3], "@odata.deltaLink", "$deltatoken=expired"),
            Some(_) => Reply::empty(410),
        }
    });
    for ids in [json!([1, 2]), json!([1, 2, 3]), json!([1, 2, 3, 1, 2]), json!([1, 2, 3, 1, 2, 3])] {
        example.run().assert_success();
        assert_eq!(example.column("user-changes.ndjson", "id"), ids);
    }
}

#[test]
fn salesforce_bulk() {
    let example = Example::new("salesforce-bulk", |request| {
        let job = |state| Reply::json(json!({"id": "750", "state": state, "numberRecordsProcessed": 2}));
        let csv = |row, locator| {
            Reply::new("text/csv", format!("\"Id\",\"Name\"\n{row}\n")).header("Sforce-Locator", locator)
        };
        match (&*request.method, request.target.strip_prefix("/services/data/v62.0/jobs/query").unwrap()) {
            ("POST", "") => job("UploadComplete"),
            ("GET", "/750") if request.repeats < 2 => job("InProgress").header("retry-after", 0),
            ("GET", "/750") => job(if request.repeats == 2 { "JobComplete" } else { "Failed" }),
            ("GET", "/750/results") => csv(r#""001","Acme, Inc.""#, "MTAw"),
            ("GET", "/750/results?locator=MTAw") => csv(r#""002","Zed""#, "null"),
            _ => Reply::empty(400),
        }
    });
    for code in [0, 1] {
        example.run().assert_code(code);
        assert!(example.sandbox.read("accounts.csv").lines().eq([
            "Id,Name",
            r#"001,"Acme, Inc.""#,
            "002,Zed"
        ]));
    }
}

#[test]
fn fhir_bulk() {
    const TIME: &str = "2024-05-01T10:00:00.000+02:00";
    let example = Example::new("fhir-bulk", |request| {
        let manifest = |files: &[&str]| {
            let output: Vec<_> = files.iter().map(|file| json!({"url": url_of(request, file)})).collect();
            Reply::json(json!({"transactionTime": TIME, "output": output, "error": []}))
        };
        let started = |path| Reply::empty(202).header("content-location", url_of(request, path));
        match (request.path(), request.query("_since").as_deref()) {
            ("/$export", None) => started("/all"),
            ("/$export", Some(TIME)) => started("/changes"),
            ("/all" | "/changes", _) if request.repeats == 0 => Reply::empty(202).header("retry-after", 0),
            ("/all", _) => manifest(&["/1", "/3", "/5"]),
            ("/changes", _) => manifest(&["/7"]),
            (file, _) => {
                let id = file[1..].parse().unwrap();
                Reply::ndjson(numbered(id..id + 2))
            }
        }
    });
    for _ in 0..2 {
        example.run().assert_success();
    }
    assert_eq!(example.column("resources.ndjson", "id"), json!([1, 2, 3, 4, 5, 6, 7, 8]));
}

#[test]
fn elasticsearch() {
    let lines = |ids: &[usize]| -> String {
        ids.iter().map(|id| format!("{{\"index\":{{\"_id\":\"{id}\"}}}}\n{{\"n\":{id}}}\n")).collect()
    };
    let example = Example::new("elasticsearch", move |request| {
        assert_eq!(request.header("authorization"), Some(&*format!("ApiKey {SECRET}")));
        let items = |statuses: &[u16]| {
            let items: Vec<_> = statuses.iter().map(|status| json!({"index": {"status": status}})).collect();
            Reply::json(json!({ "items": items }))
        };
        match request.path() {
            "/orders/_search" => {
                let after = request.json()["search_after"][1].as_u64().unwrap_or(0);
                let hit = |id: u64| json!({"_id": id.to_string(), "_source": {"n": id}, "sort": [1_700_000_000, id]});
                let hits: Vec<_> = (after + 1..=3).take(2).map(hit).collect();
                Reply::json(json!({"timed_out": false, "_shards": {"failed": 0}, "hits": {"hits": hits}}))
            }
            "/orders-v2/_bulk" if request.text() == lines(&[1, 2, 3]) => items(&[201, 429, 400]),
            "/orders-v2/_bulk" if request.text() == lines(&[2]) => items(&[201]),
            _ => Reply::new("text/plain", request.text()).status(400),
        }
    });
    let summary = example.run().assert_success().summary();
    assert_eq!([&summary["sent"], &summary["rejected"]], [2, 1]);
    assert_eq!(example.column("job.rejects.ndjson", "row")[0]["_id"], "3");
}

#[test]
fn wikimedia() {
    let id = |offset: usize| format!(r#"[{{"topic":"eqiad.mediawiki.recentchange","offset":{offset}}}]"#);
    let example = Example::new("wikimedia", move |request| {
        let last = (0..9).find(|&offset| request.header("last-event-id") == Some(&id(offset))).unwrap_or(0);
        let event = |offset| {
            let wiki = if offset == 2 { "dewiki" } else { "enwiki" };
            format!(
                "event: message\nid: {}\ndata: {}\n\n",
                id(offset),
                json!({"wiki": wiki, "type": "edit", "title": offset})
            )
        };
        let body = format!(":ok\n\n{}{}", event(last + 1), event(last + 2));
        match last {
            0 => Reply::stream("text/event-stream", [body.clone(), event(3)]).cut_after(body.len() + 90),
            _ => open_feed("text/event-stream", body),
        }
    });
    example.follow("edits.ndjson", 3);
    example.follow("edits.ndjson", 5);
    assert_eq!(example.column("edits.ndjson", "title"), json!([1, 3, 4, 5, 6]));
}

#[test]
fn couchdb() {
    let example = Example::new("couchdb", |request| {
        let change = |id| format!("\n{}\n\n", json!({"seq": format!("{id}-g1AAAA"), "id": id}));
        match &*request.query("since").unwrap() {
            "0" => Reply::json(change(8) + &change(9) + "{\"last_seq\":\"9-g1AAAA\"}\n").chunked(),
            "9-g1AAAA" => Reply::json(change(10) + &change(11)).chunked().cut_after(change(10).len() + 9),
            "10-g1AAAA" => open_feed("application/json", change(11)),
            "11-g1AAAA" => open_feed("application/json", change(12)),
            _ => Reply::empty(400),
        }
    });
    example.follow("changes.ndjson", 4);
    example.follow("changes.ndjson", 5);
    assert_eq!(example.column("changes.ndjson", "id"), json!([8, 9, 10, 11, 12]));
}
