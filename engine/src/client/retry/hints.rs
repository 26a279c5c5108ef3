//! How long a server asks us to wait: `Retry-After` and the rate-limit headers.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::{HeaderMap, StatusCode};

/// The spellings of the pair `…remaining` and `…reset`.
const QUOTAS: [(&str, &str); 4] = [
    ("x-ratelimit-remaining", "x-ratelimit-reset-after"),
    ("x-ratelimit-remaining", "x-ratelimit-reset"),
    ("x-rate-limit-remaining", "x-rate-limit-reset"),
    ("ratelimit-remaining", "ratelimit-reset"),
];

/// The wait that a response asks for, by `Retry-After` or else by a quota that is used up.
pub fn server_wait(headers: &HeaderMap, status: StatusCode, now: SystemTime) -> Option<Duration> {
    retry_after(headers, now).or_else(|| quota_reset(headers, status, now))
}

/// Whether the response is a refusal for sending too much: a 429, or the 403 that GitHub sends for one.
pub fn is_rate_limited(headers: &HeaderMap, status: StatusCode) -> bool {
    match status {
        StatusCode::TOO_MANY_REQUESTS => true,
        StatusCode::FORBIDDEN => {
            headers.contains_key(http::header::RETRY_AFTER)
                || QUOTAS.iter().any(|(remaining, _)| number(text(headers, remaining)) == Some(0.0))
                || spent_policies(headers).next().is_some()
        }
        _ => false,
    }
}

/// How long everyone should keep away from the origin that sent this response.
///
/// On other statuses, `Retry-After` speaks of one resource only, such as an export that is not ready.
pub(in crate::client) fn origin_pause(headers: &HeaderMap, status: StatusCode) -> Option<Duration> {
    if status.is_server_error() || is_rate_limited(headers, status) {
        return server_wait(headers, status, SystemTime::now());
    }
    let has_quota =
        headers.keys().any(|name| name.as_str().starts_with("x-rate") || name.as_str().starts_with("rate"));
    has_quota.then(|| quota_reset(headers, status, SystemTime::now()))?
}

/// The wait in `Retry-After`, or in one of its forms in milliseconds.
pub(in crate::client) fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    if let Some(millis) = number(text(headers, "retry-after-ms").or(text(headers, "x-ms-retry-after-ms"))) {
        return Some(seconds(millis / 1000.0));
    }
    let value = text(headers, "retry-after")?;
    number(Some(value)).map(seconds).or_else(|| Some(until(date(value)?, headers, now)))
}

/// When a used-up quota returns. A reset that has passed tells nothing, so the usual backoff applies.
fn quota_reset(headers: &HeaderMap, status: StatusCode, now: SystemTime) -> Option<Duration> {
    let refused = status == StatusCode::TOO_MANY_REQUESTS;
    let reset = |value: &str| match number(Some(value)) {
        Some(millis) if millis > 1e12 => {
            Some(until(UNIX_EPOCH.checked_add(seconds(millis / 1000.0))?, headers, now))
        }
        Some(epoch) if epoch > 1e9 => Some(until(UNIX_EPOCH.checked_add(seconds(epoch))?, headers, now)),
        Some(delta) => Some(seconds(delta)),
        None => Some(until(date(value)?, headers, now)),
    };
    let spent =
        QUOTAS.iter().filter(|(remaining, _)| number(text(headers, remaining)).map_or(refused, |n| n <= 0.0));
    let wait = spent.filter_map(|(_, name)| reset(text(headers, name)?)).next();
    wait.or_else(|| {
        spent_policies(headers).filter_map(|policy| reset(parameter(policy, ["t", "reset"])?)).max()
    })
    .filter(|wait| !wait.is_zero())
}

/// The used-up policies of the IETF field, as `"name";r=0;t=30` or the older `remaining=0, reset=30`.
fn spent_policies(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let values = headers.get_all("ratelimit").into_iter().filter_map(|value| value.to_str().ok());
    values
        .flat_map(|value| value.split(move |c| c == ',' && !value.contains("remaining=")))
        .filter(|policy| number(parameter(policy, ["r", "remaining"])) == Some(0.0))
}

fn parameter<'a>(policy: &'a str, names: [&str; 2]) -> Option<&'a str> {
    let mut pairs = policy.split([';', ',']).filter_map(|pair| pair.trim().split_once('='));
    pairs.find_map(|(name, value)| names.contains(&name).then_some(value))
}

/// The time left until `moment`, by the server's clock if it shows one: ours may differ.
fn until(moment: SystemTime, headers: &HeaderMap, now: SystemTime) -> Duration {
    moment.duration_since(text(headers, "date").and_then(date).unwrap_or(now)).unwrap_or_default()
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok().map(str::trim)
}

fn number(text: Option<&str>) -> Option<f64> {
    text?.parse().ok().filter(|n: &f64| n.is_finite())
}

fn seconds(n: f64) -> Duration {
    Duration::try_from_secs_f64(n.max(0.0)).unwrap_or(Duration::MAX)
}

/// An HTTP date, or the RFC 3339 time that some servers send instead.
fn date(text: &str) -> Option<SystemTime> {
    httpdate::parse_http_date(text).ok().or_else(|| {
        let millis = text.parse::<jiff::Timestamp>().ok()?.as_millisecond();
        UNIX_EPOCH.checked_add(Duration::from_millis(millis.try_into().ok()?))
    })
}
