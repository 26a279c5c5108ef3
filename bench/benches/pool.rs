//! The pool over in-memory connections, so that no time goes to the kernel. The times include a hyper server
//! on the same thread.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use flumen::net::{Dialer, HttpVersion, Pool, Request, Settings, Stream, Timeouts, Url};
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use http_body_util::Full;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Answers every request with the same body.
struct Server(HttpVersion, Bytes);

impl Dialer for Server {
    fn dial(&self, _: &str, _: u16) -> BoxFuture<'static, io::Result<Box<dyn Stream>>> {
        let (near, far) = tokio::io::duplex(256 << 10);
        let (far, body) = (TokioIo::new(far), self.1.clone());
        let service = service_fn(move |_| {
            std::future::ready(Ok::<_, Infallible>(http::Response::new(Full::new(body.clone()))))
        });
        match self.0 {
            HttpVersion::Http2 => {
                tokio::spawn(http2::Builder::new(TokioExecutor::new()).serve_connection(far, service))
            }
            _ => tokio::spawn(http1::Builder::new().serve_connection(far, service)),
        };
        Box::pin(async { Ok(Box::new(near) as Box<dyn Stream>) })
    }
}

async fn download(pool: &Pool, url: &Url) -> usize {
    let (headers, body) = Default::default();
    let request = Request { method: http::Method::GET, url: url.clone(), headers, body, identity: false };
    let mut body = pool.send(request, &Timeouts::default()).await.unwrap().into_body();
    let mut length = 0;
    while let Some(chunk) = body.chunk().await.unwrap() {
        length += chunk.len();
    }
    length
}

fn pool(criterion: &mut Criterion) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let url = Url::parse("http://bench.test/item").unwrap();
    for (name, requests, size, max_connections) in
        [("small", 1024, 100, 64), ("queued", 1024, 100, 4), ("large", 1, 32 << 20, 16)]
    {
        let mut group = criterion.benchmark_group(format!("pool/{name}"));
        group.throughput(if requests == 1 {
            Throughput::Bytes(size as u64)
        } else {
            Throughput::Elements(requests)
        });
        for http in [HttpVersion::Http1, HttpVersion::Http2] {
            let settings = Settings { http, max_connections, ..Settings::default() };
            let pool = Pool::with_dialer(settings, Arc::new(Server(http, vec![b'x'; size].into()))).unwrap();
            let all = || {
                stream::iter(0..requests)
                    .for_each_concurrent(64, |_| async { assert_eq!(download(&pool, &url).await, size) })
            };
            group.bench_function(format!("{http:?}"), |bencher| bencher.iter(|| runtime.block_on(all())));
        }
        group.finish();
    }
}

criterion_group!(benches, pool);
criterion_main!(benches);
