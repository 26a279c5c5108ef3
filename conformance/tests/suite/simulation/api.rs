//! The API itself, on a good day: `api.test`, its token issuer `auth.test`, and `files.test`, where it redirects to.

use std::fmt::Display;
use std::time::Duration;

use bytes::Bytes;
use flumen_conformance::{Value, gzip};
use http::{Request, Response};
use tokio::time::Instant;

use super::scenario::{Auth, Resume, SECRET, Style, Work, record};
use super::world::World;

type Reply = Response<Vec<u8>>;

pub fn reply(status: u16) -> Reply {
    Response::builder().status(status).body(Vec::new()).unwrap()
}

pub fn with(mut reply: Reply, name: &'static str, value: impl Display) -> Reply {
    reply.headers_mut().insert(name, value.to_string().parse().unwrap());
    reply
}

pub fn header<'a>(request: &'a Request<Bytes>, name: &str) -> Option<&'a str> {
    request.headers().get(name)?.to_str().ok()
}

fn pairs(request: &Request<Bytes>) -> impl Iterator<Item = &str> {
    request.uri().query().unwrap_or_default().split('&')
}

fn number(request: &Request<Bytes>, name: &str) -> Option<usize> {
    pairs(request).find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')?.parse().ok())
}

fn content(media_type: &str, body: impl Into<Vec<u8>>) -> Reply {
    with(Response::new(body.into()), "content-type", media_type)
}

fn json(body: String) -> Reply {
    content("application/json", body)
}

/// Answers a request of the job's step at `index`, or else a request for a token.
pub fn respond(world: &World, host: &str, index: Option<usize>, request: &Request<Bytes>) -> Reply {
    let Some(index) = index else { return issue_token(world) };
    let step = &world.scenario.steps[index];
    if host == "api.test" && !is_authorized(world, request) {
        let name = format!("{} {:?}", request.uri(), request.body());
        *world.state().unauthorized.entry(name).or_default() += 1;
        return reply(401);
    }
    if host == "api.test" && step.is_moved {
        let query: Vec<_> = pairs(request).filter(|pair| !pair.starts_with("key=")).collect();
        let location = format!("http://files.test/{index}?{}", query.join("&"));
        return with(reply(world.choose([302, 307])), "location", location);
    }
    let parent = number(request, "of").unwrap_or_default() as u64;
    world.state().served += 1;
    let edition = u32::from(world.scenario.changes && world.state().served > 1);
    let records: Vec<_> = world.scenario.children(parent).into_iter().map(|id| record(id, edition)).collect();
    match step.work {
        Work::Export { is_array, has_ranges, is_gzip } => {
            let mut reply = match is_array {
                true => json(format!("[{}]", records.join(",\n"))),
                false => content("application/x-ndjson", records.join("\n")),
            };
            if is_gzip {
                reply = with(reply.map(gzip), "content-encoding", "gzip");
            }
            if has_ranges { ranged(reply, &format!("\"{edition}\""), request) } else { reply }
        }
        Work::Events { resume, is_sparse, is_marked, is_followed } => {
            let last = header(request, "last-event-id").map(|id| id.parse::<usize>().unwrap());
            let first = match (resume, last) {
                (Resume::After, Some(last)) => last + 1,
                (Resume::At, Some(last)) => last,
                (Resume::Before, Some(last)) => last.saturating_sub(3),
                _ => 0,
            };
            let event = |(id, data)| match resume == Resume::NoIds || is_sparse && id % 3 != 0 {
                true => format!("data: {data}\n\n"),
                false => format!("id: {id}\r\ndata: {data}\r\n\r\n"),
            };
            let all = records.iter().map(String::as_str).chain(is_marked.then_some("[DONE]")).enumerate();
            let some = all.skip(first).take(if is_followed { 7 } else { usize::MAX });
            content("text/event-stream", some.map(event).collect::<String>())
        }
        Work::Pages { style, most, .. } => {
            page(&records, style, most, &format!("/{index}?of={parent}"), request)
        }
        Work::Enrich => json(format!(r#"{{"echo":{parent}}}"#)),
        Work::Post { is_picky: true, .. } if request.body().len() > 2 * record(0, 0).len() => reply(413),
        Work::Post { .. } => {
            store(world, request);
            json(format!(r#"{{"echo":{parent}}}"#))
        }
    }
}

fn issue_token(world: &World) -> Reply {
    let Auth::OAuth2(life) = world.scenario.auth else { return reply(404) };
    let mut state = world.state();
    let token = format!("{SECRET}-access-{}", state.log.len());
    state.tokens.insert(format!("Bearer {token}"), Instant::now() + Duration::from_secs(life));
    json(format!(r#"{{"access_token":"{token}","token_type":"Bearer","expires_in":{life}}}"#))
}

fn is_authorized(world: &World, request: &Request<Bytes>) -> bool {
    let authorization = header(request, "authorization").unwrap_or_default();
    let is_signed = match world.scenario.auth {
        Auth::QueryKey => pairs(request).any(|pair| pair == format!("key={SECRET}-key")),
        Auth::Bearer | Auth::OAuth2(_) => authorization.contains(SECRET),
    };
    world.require(is_signed && header(request, "x-tenant").is_some(), || {
        format!("no credentials on {request:?}")
    });
    !matches!(world.scenario.auth, Auth::OAuth2(_))
        || world.state().tokens.get(authorization).is_some_and(|&expiry| Instant::now() < expiry)
}

/// The part of `whole` that the request asks for (RFC 9110, section 14).
fn ranged(whole: Reply, tag: &str, request: &Request<Bytes>) -> Reply {
    let mut whole = with(with(whole, "etag", tag), "accept-ranges", "bytes");
    let range =
        header(request, "range").filter(|_| header(request, "if-range").is_none_or(|known| known == tag));
    let Some(range) = range else { return whole };
    let start: usize = range.trim_start_matches("bytes=").trim_end_matches('-').parse().unwrap();
    let length = whole.body().len();
    if start >= length {
        return with(reply(416), "content-range", format!("bytes */{length}"));
    }
    *whole.status_mut() = http::StatusCode::PARTIAL_CONTENT;
    whole.body_mut().drain(..start);
    with(whole, "content-range", format!("bytes {start}-{}/{length}", length - 1))
}

fn page(records: &[String], style: Style, most: usize, url: &str, request: &Request<Bytes>) -> Reply {
    let start =
        number(request, "page").map(|page| (page - 1) * most).or(number(request, "from")).unwrap_or(0);
    let (total, end) = (records.len(), start + most);
    let data = records[start.min(total)..end.min(total)].join(",");
    let next = match style {
        Style::NextUrl if end < total => format!(r#""{url}&from={end}""#),
        Style::Cursor if end < total => format!(r#""{end}""#),
        _ => "null".into(),
    };
    let reply = json(format!(r#"{{"total":{total},"data":[{data}],"next":{next}}}"#));
    match style {
        Style::Link if end < total => with(reply, "link", format!("<{url}&from={end}>; rel=\"next\"")),
        _ => reply,
    }
}

/// Stores the records of a POST, unless its idempotency key is known.
fn store(world: &World, request: &Request<Bytes>) {
    let body = String::from_utf8_lossy(request.body()).into_owned();
    if let Some(key) = header(request, "idempotency-key") {
        let known = world.state().keys.insert(key.into(), body.clone());
        if let Some(known) = known {
            return world.require(known == body, || format!("{known} and {body} share a key"));
        }
    }
    let records: Vec<Value> = serde_json::from_str(&body).unwrap();
    let ids: Vec<u64> = records.iter().map(|record| record["id"].as_u64().unwrap()).collect();
    let sent: Vec<_> = ids.iter().map(|&id| record(id, 0)).collect();
    world.require(body == format!("[{}]", sent.join(",")), || format!("rows were changed in {body}"));
    world.note(format_args!("stored {ids:?}"));
    world.state().stored.extend(ids);
}
