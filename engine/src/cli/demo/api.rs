//! The sample API: a small shop that is a little slow, and now and then busy.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Response, StatusCode, Uri};
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::time::sleep;

const ORDERS: u64 = 600;
const PAGE: u64 = 100;
const CUSTOMERS: u64 = 80;

/// The page that starts here is refused every other time.
const BUSY_AT: u64 = 300;

const GIVEN_NAMES: [&str; 8] = ["Ada", "Bruno", "Chen", "Dara", "Emil", "Farah", "Goran", "Hana"];
const FAMILY_NAMES: [&str; 5] = ["Alvarez", "Berg", "Costa", "Dubois", "Eze"];
const CITIES: [&str; 7] = ["Lisbon", "Osaka", "Nairobi", "Kraków", "Lima", "Oslo", "Hanoi"];

/// Answers requests until it cannot accept another connection.
pub(super) async fn serve(listener: TcpListener) -> std::io::Result<Infallible> {
    let was_busy = Arc::new(AtomicBool::new(false));
    loop {
        let ((stream, _), was_busy) = (listener.accept().await?, was_busy.clone());
        let service = service_fn(move |request| {
            let (uri, was_busy) = (request.uri().clone(), was_busy.clone());
            async move { Ok::<_, Infallible>(answer(&uri, &was_busy).await) }
        });
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

async fn answer(uri: &Uri, was_busy: &AtomicBool) -> Response<Full<Bytes>> {
    let customer_id = uri.path().strip_prefix("/customers/").and_then(|id| id.parse().ok());
    let (status, body) = match (uri.path(), customer_id) {
        ("/orders", _) => {
            sleep(Duration::from_millis(120)).await;
            let mut query = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
            let cursor = query.find(|(name, _)| name == "cursor");
            match cursor.map_or(Some(0), |(_, cursor)| cursor.strip_prefix("after-")?.parse().ok()) {
                Some(BUSY_AT) if !was_busy.fetch_not(Ordering::Relaxed) => {
                    (StatusCode::SERVICE_UNAVAILABLE, json!({"error": "busy; try again in a second"}))
                }
                Some(start @ ..ORDERS) => (StatusCode::OK, orders(start)),
                _ => (StatusCode::BAD_REQUEST, json!({"error": "no such cursor"})),
            }
        }
        (_, Some(id @ 1..=CUSTOMERS)) => {
            sleep(Duration::from_millis(25)).await;
            (StatusCode::OK, customer(id))
        }
        _ => (StatusCode::NOT_FOUND, json!({"error": "not found; try /orders or /customers/1"})),
    };
    let mut response = Response::new(Full::from(body.to_string()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    if status == StatusCode::SERVICE_UNAVAILABLE {
        response.headers_mut().insert(RETRY_AFTER, HeaderValue::from(1));
    }
    response
}

fn orders(start: u64) -> Value {
    let end = (start + PAGE).min(ORDERS);
    let order = |id: u64| {
        let status = if id.is_multiple_of(7) { "refunded" } else { "paid" };
        json!({"id": id, "status": status, "amount": (id * 7919 % 20_000 + 500) as f64 / 100.0, "customer": {"id": id * 37 % CUSTOMERS + 1}})
    };
    let next = (end < ORDERS).then(|| format!("after-{end}"));
    json!({"data": (start + 1..=end).map(order).collect::<Vec<_>>(), "next_cursor": next, "total": ORDERS})
}

fn customer(id: u64) -> Value {
    let pick = |names: &[&'static str]| names[id as usize % names.len()];
    json!({
        "id": id,
        "name": format!("{} {}", pick(&GIVEN_NAMES), pick(&FAMILY_NAMES)),
        "email": format!("customer{id}@example.com"),
        "address": {"city": pick(&CITIES)},
    })
}
