use std::time::UNIX_EPOCH;

use super::*;
use crate::net::{self, ErrorKind};

/// Sun, 06 Nov 2033 08:49:37 GMT.
const EPOCH: u64 = 2_014_879_777;

fn wall_clock() -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(EPOCH)
}

fn headers(lines: &str) -> HeaderMap {
    let pairs = lines.lines().map(|line| line.split_once(": ").unwrap());
    pairs.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
}

fn status(code: u16) -> StatusCode {
    StatusCode::from_u16(code).unwrap()
}

fn backoff(millis: u64) -> Verdict {
    Verdict::Retry { after: Duration::from_millis(millis), asked_by_server: false }
}

fn asked(millis: u64) -> Verdict {
    Verdict::Retry { after: Duration::from_millis(millis), asked_by_server: true }
}

/// The verdicts on the same failure again and again, each after the wait of the one before.
fn verdicts(settings: &Settings, cause: Cause<'_>, method: &str, key: bool) -> Vec<Verdict> {
    let (mut budget, mut now, mut verdicts) = (Budget::new(), Instant::now(), Vec::new());
    loop {
        let verdict = budget.decide(settings, cause, &method.parse().unwrap(), key, now, wall_clock(), 0.5);
        verdicts.push(verdict);
        let Verdict::Retry { after, .. } = verdict else { return verdicts };
        now += after;
    }
}

#[test]
fn waits_that_servers_ask_for() {
    for (code, lines, millis) in [
        (429, "retry-after: 3", Some(3000)),
        (429, "retry-after: 0.129", Some(129)),
        (429, "retry-after: Sun, 06 Nov 2033 08:49:39 GMT", Some(2000)),
        (429, "retry-after: Sun Nov  6 08:49:39 2033", Some(2000)),
        (429, "retry-after: 2033-11-06T08:49:41Z", Some(4000)),
        (429, "retry-after: Sun, 06 Nov 1994 08:49:37 GMT", Some(0)),
        (429, "retry-after: Sun, 06 Nov 1994 08:49:37 GMT\ndate: Sun, 06 Nov 1994 08:49:30 GMT", Some(7000)),
        (429, "retry-after: -5", Some(0)),
        (429, "retry-after: soon", None),
        (429, "retry-after: NaN", None),
        (429, "retry-after: 1\nretry-after-ms: 250", Some(250)),
        (429, "retry-after: 1\nx-ratelimit-remaining: 0\nx-ratelimit-reset: 60", Some(1000)),
        (403, "x-ratelimit-remaining: 0\nx-ratelimit-reset: 2014879787", Some(10_000)),
        (200, "x-ratelimit-remaining: 0\nx-ratelimit-reset: 2014879787000", Some(10_000)),
        (200, "x-rate-limit-remaining: 0.0\nx-rate-limit-reset: 30", Some(30_000)),
        (200, "ratelimit-remaining: 0\nratelimit-reset: 5", Some(5000)),
        (200, "x-ratelimit-remaining: 1\nx-ratelimit-reset: 30", None),
        (200, "x-ratelimit-reset: 30", None),
        (429, "x-ratelimit-reset: 30", Some(30_000)),
        (429, "x-ratelimit-remaining: 99\nx-ratelimit-reset: 3000", None),
        (429, "x-ratelimit-remaining: 0\nx-ratelimit-reset: 2014879700", None),
        (429, "x-ratelimit-remaining: 0\nx-ratelimit-reset: 1e300", None),
        (200, "ratelimit: \"day\";r=7;t=900, \"burst\";r=0;t=2", Some(2000)),
        (200, "ratelimit: \"a\";r=0;t=9\nratelimit: \"b\";r=0;t=2", Some(9000)),
        (200, "ratelimit: limit=10, remaining=0, reset=4", Some(4000)),
        (200, "ratelimit: limit=10, remaining=3, reset=4", None),
    ] {
        let wait = server_wait(&headers(lines), status(code), wall_clock());
        assert_eq!(wait, millis.map(Duration::from_millis), "{code} {lines}");
    }
}

#[test]
fn only_overload_and_spent_quotas_pause_an_origin() {
    let paused = |code, lines| origin_pause(&headers(lines), status(code)).is_some();
    assert!([403, 429, 503].into_iter().all(|code| paused(code, "retry-after: 5")));
    assert!(![200, 202, 301, 404].into_iter().any(|code| paused(code, "retry-after: 5")));
    assert!(paused(200, "x-ratelimit-remaining: 0\nx-ratelimit-reset: 5"));
}

#[test]
fn what_is_retried() {
    let failure = |kind, delivery| Error::from(net::Error::new(kind, delivery, "failed"));
    let unsent = failure(ErrorKind::Connect, Delivery::Unsent);
    let stale = failure(ErrorKind::Broken, Delivery::Stale);
    let silent = failure(ErrorKind::Timeout, Delivery::MaybeProcessed);
    let certificate = failure(ErrorKind::Refused, Delivery::Unsent);
    let (none, wait) = (HeaderMap::new(), headers("retry-after: 120"));
    let github = headers("x-ratelimit-remaining: 0\nx-ratelimit-reset: 2014879787");
    let (no, yes) = (Verdict::NotRetryable, backoff(200));

    // The verdicts for a GET or a POST with an idempotency key, and for a plain POST.
    for (cause, repeatable, post) in [
        (Cause::Status(status(500), &none), yes, no),
        (Cause::Status(status(501), &none), no, no),
        (Cause::Status(status(404), &wait), no, no),
        (Cause::Status(status(403), &none), no, no),
        (Cause::Status(status(403), &github), asked(10_000), asked(10_000)),
        (Cause::Status(status(429), &none), yes, yes),
        (Cause::Status(status(503), &wait), asked(120_000), no),
        (Cause::Receipt(status(429), &none), yes, no),
        (Cause::Transport(&unsent), yes, yes),
        (Cause::Transport(&unsent.clone().after_processing()), yes, no),
        (Cause::Transport(&stale), backoff(0), no),
        (Cause::Transport(&silent), yes, no),
        (Cause::Transport(&certificate), no, no),
        (Cause::Transport(&Error::token("refused")), no, no),
        (Cause::BrokenBody, yes, no),
        (Cause::Rule(None), yes, yes),
        (Cause::Rule(Some(&wait)), asked(120_000), asked(120_000)),
    ] {
        let first = |method, key| verdicts(&Settings::default(), cause, method, key)[0];
        assert_eq!(
            [first("GET", false), first("POST", true), first("POST", false)],
            [repeatable, repeatable, post],
            "{cause:?}"
        );
    }
}

#[test]
fn budgets() {
    let secs = |n| Some(Duration::from_secs(n));
    let base = Settings::default;
    let stale = Error::from(net::Error::new(ErrorKind::Broken, Delivery::Stale, "closed"));
    let (hour, week) = (headers("retry-after: 3600"), headers("retry-after: 604800"));
    for (settings, cause, expected) in [
        (base(), Cause::BrokenBody, [200, 400, 800, 1600].map(backoff).to_vec()),
        (Settings { times: 0, ..base() }, Cause::BrokenBody, vec![]),
        (Settings { backoff: Backoff::Constant, ..base() }, Cause::BrokenBody, vec![backoff(200); 4]),
        (
            Settings { max_delay: secs(1), ..base() },
            Cause::BrokenBody,
            [200, 400, 800, 1000].map(backoff).to_vec(),
        ),
        (Settings { max_duration: secs(1), ..base() }, Cause::BrokenBody, [200, 400].map(backoff).to_vec()),
        (base(), Cause::Status(status(429), &hour), vec![asked(3_600_000); 4]),
        (base(), Cause::Status(status(429), &week), vec![]),
        (Settings { times: 1, ..base() }, Cause::Transport(&stale), [0, 0, 0, 200].map(backoff).to_vec()),
    ] {
        assert_eq!(
            verdicts(&settings, cause, "GET", false),
            [expected, vec![Verdict::Spent]].concat(),
            "{settings:?}"
        );
    }
}

#[test]
fn progress_refills_the_budget() {
    let (settings, mut budget) = (Settings { times: 1, ..Settings::default() }, Budget::new());
    for _ in 0..3 {
        let verdict = budget.decide(
            &settings,
            Cause::BrokenBody,
            &Method::GET,
            false,
            Instant::now(),
            wall_clock(),
            0.5,
        );
        assert_eq!((verdict, budget.retries()), (backoff(200), 1));
        budget.reset();
    }
}

#[test]
fn jitter_spreads_waits_and_nothing_overflows() {
    let settings = Settings::default();
    assert_eq!([0.0, 1.0].map(|jitter| settings.wait(0, jitter).as_millis()), [150, 250]);
    assert_eq!(settings.wait(u32::MAX, 1.0), Duration::from_secs(30));
    assert_eq!(Settings { delay: Duration::MAX, max_delay: None, ..settings }.wait(9, 1.0), MAX_SERVER_WAIT);
}
