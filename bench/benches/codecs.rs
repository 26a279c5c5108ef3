//! The scanner and its framers on each back end, in memory, beside serde_json.

use std::hint::black_box;

use bytes::Bytes;
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use flumen_bench::shape::Shape;
use flumen_codecs::json::{Backend, Key, Picker, Projection, Splitter, each_member, validate_on};
use flumen_codecs::{Block, Ending, Frame, Framer, Limits, Ndjson, Sse, SseData};
use serde::de::IgnoredAny;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const RECORDS: usize = 2000;
const CHUNK: usize = 64 << 10;

/// Made-up records of each shape that is timed.
fn shapes() -> Vec<(&'static str, Vec<String>)> {
    let each = |record: &dyn Fn(usize) -> String| (0..RECORDS).map(record).collect::<Vec<_>>();
    let sample = |shape: Shape| {
        let records = shape.records(1).expect("made-up records need no file");
        each(&|n| records.get(n))
    };
    let orders = sample(Shape::Orders);
    vec![
        ("logs", sample(Shape::Logs)),
        ("tiny", each(&|n| format!(r#"{{"id":{n},"ok":true}}"#))),
        ("huge", vec![format!(r#"{{"id":1,"orders":[{}]}}"#, orders.join(","))]),
        ("spaced", each(&|n| orders[n].replace("\":", "\": "))),
        ("escapes", each(&|n| format!(r#"{{"id":{n},"text":"{}"}}"#, r#"a \"b\" \u00e9\n"#.repeat(n % 40)))),
        ("numbers", each(&|n| format!("{:?}", (1..40).map(|k| n as f64 / f64::from(k)).collect::<Vec<_>>()))),
        ("orders", orders),
    ]
}

fn path(text: &str) -> Vec<Key> {
    text.split('.').map(|name| Key::Name(name.into())).collect()
}

/// Gives `framer` the body in chunks, and `take` each block.
fn frame(mut framer: impl Framer, body: &Bytes, mut take: impl FnMut(Block)) {
    let mut frames = Vec::new();
    for chunk in body.chunks(CHUNK).map(Some).chain([None]) {
        let framed = match chunk {
            Some(chunk) => framer.push(body.slice_ref(chunk), &mut frames),
            None => framer.finish(Ending::Certain, &mut frames),
        };
        framed.expect("the body is valid");
        for frame in frames.drain(..) {
            let Frame::Records(records) = frame else {
                panic!("the body is only records, but gave {frame:?}")
            };
            take(black_box(records.block));
        }
    }
}

fn streams(criterion: &mut Criterion) {
    let limits = Limits::default();
    let columns = ["id", "status", "customer.email", "total"].map(|name| (name.to_owned(), path(name)));
    for (shape, records) in shapes() {
        let lines = Bytes::from(records.join("\n") + "\n");
        let page = Bytes::from(format!(r#"{{"results":[{}]}}"#, records.join(",")));
        let event = |(id, record)| format!("event: change\nid: {id}\ndata: {record}\n\n");
        let events = Bytes::from(records.iter().enumerate().map(event).collect::<String>());

        let mut group = criterion.benchmark_group(shape);
        group.throughput(Throughput::Bytes(lines.len() as u64));
        group.bench_function("serde_json", |bencher| {
            bencher.iter(|| {
                let text = str::from_utf8(&lines).expect("the records are text");
                text.lines().all(|line| serde_json::from_str::<IgnoredAny>(line).is_ok())
            });
        });
        for backend in Backend::available() {
            let mut time = |name: &str, run: &dyn Fn()| {
                group.bench_function(format!("{name}/{}", backend.name()), |bencher| bencher.iter(run));
            };
            let ndjson = || Ndjson::new(limits).on(backend);
            let projection = Projection::new(&columns).on(backend);
            time("ndjson", &|| frame(ndjson(), &lines, drop));
            time("project", &|| frame(ndjson(), &lines, |block| drop(black_box(projection.apply(&block)))));
            time("split", &|| frame(Splitter::new(path("results"), limits).on(backend), &page, drop));
            time("sse", &|| frame(Sse::new(SseData::Auto, limits).on(backend), &events, drop));
        }
        let block = Block::new(lines, records.len());
        group.bench_function("each_member", |bencher| {
            bencher.iter(|| each_member(&block, |_, members| _ = black_box(members)));
        });
    }
}

/// The fixed cost: validating and picking from one small response.
fn small_body(criterion: &mut Criterion) {
    let body =
        br#"{"id":12345,"name":"lagoon juniper","tier":"gold","score":17.25,"active":true,"tags":["a","b"]}"#;
    let mut group = criterion.benchmark_group("small_body");
    for backend in Backend::available() {
        let picker = Picker::new(&[path("tier"), path("score")]).on(backend);
        group.bench_function(backend.name(), |bencher| {
            bencher.iter(|| {
                let mut found = [None; 2];
                let value = validate_on(backend, black_box(body), &Limits::default());
                picker.one(value.expect("the body is valid"), &mut found);
                found
            });
        });
    }
}

criterion_group!(benches, streams, small_body);
criterion_main!(benches);
