//! SIGKILL at random moments: each output ends as an undisturbed run leaves it.

use std::collections::BTreeSet;
use std::thread;
use std::time::{Duration, Instant};

use flumen_conformance::rows::{SEND, ids, ids_in, job, lines, received, rejected, with_input};
use flumen_conformance::{Postgres, Reply, Request, Sandbox, Server, Value, json};

const ROWS: usize = 300;
const PAGE: usize = 10;
const STATE: &str = "[state]\npath = 'state'\nevery = '10ms'";

const PAGED: &str = "[[step]]\nurl = '/pages'\nrecords = '$.rows'\nconcurrency = 2\npaginate";
const READS: [&str; 8] = [
    "PAGED = { type = 'link' }",
    "PAGED = { type = 'next_url', from = '$.url' }",
    "PAGED = { type = 'cursor', from = '$.next', into = 'query.offset' }",
    "PAGED = { type = 'offset', size = 10 }",
    "PAGED = { type = 'page', first = 0 }",
    "[[step]]\nurl = '/ranges'",
    "[[step]]\nurl = '/stream'",
    "[input]\nrange = { from = 0, to = 300, step = 50 }
    PAGED = { type = 'cursor', from = '$.next', into = 'query.offset' }
    query = { start = '{{ row.start }}', end = '{{ row.end }}' }
    [[step]]\nmode = 'enrich'\nurl = '/one'\nquery = { id = '{{ row.id }}' }\nconcurrency = 4",
];

/// A column widens on the way, and another appears.
fn row(id: usize) -> Value {
    match id {
        ..100 => json!({"id": id, "n": 1, "text": format!("é,\"{id}\"\n")}),
        100..200 => json!({"id": id, "n": 1.5, "text": ""}),
        _ => json!({"id": id, "n": null, "text": "x", "late": true}),
    }
}

fn serve(request: &Request) -> Reply {
    let pause = Duration::from_millis(6);
    if let Some(id) = request.number("id") {
        return Reply::json(json!({"twice": id * 2}));
    }
    if request.path() == "/pages" {
        let start = request.number("offset").or(request.number("page").map(|page| page * PAGE));
        let (start, end) =
            (start.or(request.number("start")).unwrap_or(0), request.number("end").unwrap_or(ROWS));
        let next = Some(start + PAGE).filter(|&next| next < end);
        let url = next.map(|next| format!("/pages?offset={next}"));
        let rows: Vec<_> = (start..end.min(start + PAGE)).map(row).collect();
        let reply = Reply::json(json!({"rows": rows, "next": next, "url": url})).delay(pause);
        return url.iter().fold(reply, |reply, url| reply.header("link", format!("<{url}>; rel=next")));
    }
    let body: String = (0..ROWS).map(|id| format!("{}\n", row(id))).collect();
    let start = request.header("range").map(|range| range[6..range.len() - 1].parse::<usize>().unwrap());
    let pieces: Vec<_> = body.as_bytes()[start.unwrap_or(0)..].chunks(400).map(<[u8]>::to_vec).collect();
    let reply = Reply::stream("application/x-ndjson", pieces).pause(pause);
    match start {
        _ if request.path() == "/stream" => reply,
        None => reply.header("etag", "\"1\"").header("accept-ranges", "bytes"),
        Some(start) if start == body.len() => {
            Reply::empty(416).header("content-range", format!("bytes */{start}"))
        }
        Some(start) => {
            let range = format!("bytes {start}-{}/{}", body.len() - 1, body.len());
            reply.status(206).header("etag", "\"1\"").header("content-range", range)
        }
    }
}

/// Runs `job` to its end through up to `most` kills, each within `span` of a start. Says how many there were.
fn run_through_kills(
    sandbox: &Sandbox,
    has_had_effect: impl Fn() -> bool,
    job: &str,
    span: Duration,
    most: usize,
    seed: u64,
) -> usize {
    let mut random = fastrand::Rng::with_seed(seed);
    for kills in 0..most {
        let running = sandbox.job(job).spawn();
        thread::sleep(span.mul_f64(random.f64()));
        let outcome = running.kill();
        outcome.assert_hides("starting over");
        if outcome.code.is_some() {
            outcome.assert_success();
            return kills;
        }
        // Once a row has been sent or has reached the output, there is no state only if the run is complete.
        if !sandbox.exists("state") && has_had_effect() {
            return kills + 1;
        }
    }
    sandbox.job(job).run().assert_success().assert_hides("starting over");
    most
}

/// Writes one read to one output, undisturbed and through kills, and says how many those were.
fn compare(read: &str, (place, write): (&str, &str), seed: u64) -> usize {
    let server = Server::start(serve);
    let (mut kills, mut span, mut results) = (0, None, Vec::new());
    for table in [format!("calm{seed}"), format!("killed{seed}")] {
        let (sandbox, place) = (Sandbox::new(), place.replace("TABLE", &table));
        let key = if write == "merge" { "key = ['id']" } else { "" };
        let output = format!("[output]\n{place}\nwrite = '{write}'\n{key}");
        sandbox.job(format!("[input]\npath = '-'\n{output}")).stdin(lines([7, 1000])).run().assert_success();
        let (job, began) =
            (job(&server, &format!("{}\n{output}\n{STATE}", read.replace("PAGED", PAGED))), Instant::now());
        let read_back = || sandbox.job(format!("[input]\n{place}")).run();
        let has_new_rows = || read_back().assert_success().rows().len() != 2;
        match span {
            None => _ = sandbox.job(job).run().assert_success(),
            Some(span) => kills = run_through_kills(&sandbox, has_new_rows, &job, span, 12, seed),
        }
        span = Some(began.elapsed() / 2);
        let read_back = read_back();
        let mut rows: Vec<String> = read_back.assert_success().rows().into_iter().map(Into::into).collect();
        if place.contains("table") {
            rows.sort();
        }
        results.push(rows);
    }
    let earlier = ["replace", "merge", "append"].iter().position(|mode| *mode == write).unwrap();
    assert_eq!(results[0].len(), ROWS + earlier, "{read}\n{place} {write}");
    let differing = results[0].iter().zip(&results[1]).find(|(calm, killed)| calm != killed);
    assert_eq!(
        (differing, results[0].len()),
        (None, results[1].len()),
        "seed {seed}: {read}\n{place} {write}"
    );
    kills
}

/// Goes through `outputs`, each with another read every time, until there have been `least` kills.
fn kill_over(outputs: &[(&str, &str)], least: usize) {
    let (mut kills, mut seeds) = (0, 0..);
    while kills < least {
        for outputs in outputs.chunks(3) {
            kills += thread::scope(|scope| {
                let start = |(&output, seed): (_, usize)| {
                    let read = READS[(seed + seed / READS.len()) % READS.len()];
                    scope.spawn(move || compare(read, output, seed as u64))
                };
                let threads: Vec<_> = outputs.iter().zip(&mut seeds).map(start).collect();
                threads.into_iter().map(|thread| thread.join().unwrap()).sum::<usize>()
            });
        }
    }
}

#[test]
fn files_and_sqlite_come_through_200_kills() {
    const SQLITE: &str = "database = 'sqlite:out.db'\ntable = 'rows'";
    let outputs = [
        ("path = 'out.ndjson'", "replace"),
        ("path = 'out.ndjson'", "append"),
        ("path = 'out.json'", "replace"),
        ("path = 'out.csv'", "replace"),
        ("path = 'out.tsv'", "append"),
        ("path = 'out.csv.gz'", "append"),
        ("path = 'out.json.gz'", "replace"),
        ("path = 'out.ndjson.zst'", "append"),
        ("path = 'out.parquet'", "replace"),
        (SQLITE, "replace"),
        (SQLITE, "append"),
        (SQLITE, "merge"),
    ];
    kill_over(&outputs, 200);
}

#[test]
#[cfg_attr(not(peers), ignore = "needs ci/install")]
fn postgres_comes_through_50_kills() {
    let postgres = Postgres::start();
    let place = format!("database = '{}'\ntable = 'TABLE'", postgres.url());
    kill_over(&["replace", "append", "merge"].map(|write| (&*place, write)), 50);
}

#[test]
fn a_killed_send_repeats_only_what_was_in_flight() {
    const CONCURRENCY: usize = 3;
    let reads = ["[input]\npath = 'in.ndjson'".into(), format!("{PAGED} = {{ type = 'link' }}")];
    for (seed, read) in (0..).zip(reads) {
        let server = Server::start(|request| match &*request.method {
            "GET" => serve(request),
            _ => {
                let id = ids_in(request)[0];
                Reply::json(json!({"id": id}))
                    .status(if id.is_multiple_of(20) { 400 } else { 200 })
                    .delay(Duration::from_millis(15))
            }
        });
        let send = format!(
            "[[step]]\n{SEND}\nbatch = {{ size = 2 }}\nconcurrency = {CONCURRENCY}\nidempotency_key = true
            on_error = 'reject'\nfields = {{ id = '$.id' }}\n[output]\npath = 'out.ndjson'"
        );
        let (sandbox, job) = (with_input(0..ROWS), job(&server, &format!("{read}\n{send}\n{STATE}")));
        let kills =
            run_through_kills(&sandbox, || server.count() > 0, &job, Duration::from_millis(250), 20, seed);
        let sent = received(&server);
        assert!(
            sent.len() <= ROWS + kills * CONCURRENCY * 2,
            "{} rows sent through {kills} kills",
            sent.len()
        );
        assert!(BTreeSet::from_iter(sent).into_iter().eq(0..ROWS));
        let requests = server.requests();
        let keys: BTreeSet<_> =
            requests.iter().filter_map(|request| request.header("idempotency-key")).collect();
        assert_eq!(keys.len(), ROWS / 2);
        assert!(
            ids(&sandbox.read("out.ndjson")).into_iter().eq((0..ROWS).step_by(2).filter(|id| id % 20 != 0))
        );
        assert!(rejected(&sandbox, "job.rejects.ndjson").into_iter().eq((0..ROWS).filter(|id| id % 20 < 2)));
    }
}
