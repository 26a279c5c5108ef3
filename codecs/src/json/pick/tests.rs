use fastrand::Rng;

use super::{Picker, Projection, each_member};
use crate::json::{Backend, Key, span};
use crate::testing::{COMPACT, PRETTY, SPACED, Writer, mutate, random_path};
use crate::{Block, BlockBuilder};

fn random_block(rng: &mut Rng) -> Block {
    let spaces = [COMPACT, SPACED][rng.usize(..2)];
    let mut rows = BlockBuilder::default();
    for _ in 0..rng.usize(..150) {
        span::write_row(rows.buffer(), Writer { rng, spaces }.value(3).as_bytes());
        rows.end_row();
    }
    rows.finish()
}

fn random_paths(rng: &mut Rng) -> Vec<Vec<Key>> {
    (0..rng.usize(..30)).map(|_| random_path(rng)).collect()
}

/// Checks all that can be picked from `block` against spans.
fn assert_agrees_with_spans(block: &Block, paths: &[Vec<Key>]) {
    let get = |row| paths.iter().map(|keys| span::get(row, keys)).collect::<Vec<_>>();
    let columns: Vec<_> =
        paths.iter().enumerate().map(|(at, keys)| ("\"".repeat(at), keys.clone())).collect();
    let mut projected = BlockBuilder::default();
    for row in block {
        let members = columns.iter().zip(get(row)).map(|((name, _), value)| {
            let mut member = format!("{name:?}:").into_bytes();
            span::write_compact(&mut member, value.unwrap_or(b"null"));
            member
        });
        projected.push(&[b"{", &members.collect::<Vec<_>>().join(&b',')[..], b"}"].concat());
    }
    let projected = projected.finish();

    for backend in Backend::available() {
        let mut picked = Vec::new();
        Picker::new(paths).on(backend).each(block, |row, found| picked.push((row, found.to_vec())));
        assert!(picked.into_iter().eq(block.iter().map(|row| (row, get(row)))), "{backend:?} {paths:?}");
        assert!(Projection::new(&columns).on(backend).apply(block) == projected, "{backend:?} {paths:?}");
    }

    let mut listed = Vec::new();
    each_member(block, |row, members| listed.push((row, members.to_vec())));
    assert!(listed.into_iter().eq(block.iter().map(|row| (row, span::members(row).collect()))));
}

#[test]
fn random_rows_give_what_spans_find() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..200 {
        assert_agrees_with_spans(&random_block(&mut rng), &random_paths(&mut rng));
    }
}

#[test]
fn rows_longer_than_a_batch_or_an_index_give_what_spans_find() {
    let mut rows = BlockBuilder::default();
    for len in [1, 3000, 1, 300_000, 1] {
        rows.push(format!("{{\"a\":[{}0], \"b\":{len}}}", "[\"some text\", {}],".repeat(len)).as_bytes());
    }
    let paths = [vec![Key::Name("b".into())], vec![Key::Name("a".into()), Key::Index(2999)]];
    assert_agrees_with_spans(&rows.finish(), &paths);
}

#[test]
fn one_value_gives_what_spans_find_and_a_damaged_one_no_panic() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..3000 {
        let spaces = [COMPACT, PRETTY, &["", "\n"]][rng.usize(..3)];
        let value = Writer { rng: &mut rng, spaces }.value(3).into_bytes();
        let mut damaged = value[..rng.usize(..=value.len())].to_vec();
        mutate(&mut rng, &mut damaged);
        let paths = random_paths(&mut rng);
        let expected: Vec<_> = paths.iter().map(|keys| span::get(value.trim_ascii(), keys)).collect();
        for backend in Backend::available() {
            let (picker, mut found) = (Picker::new(&paths).on(backend), vec![None; paths.len()]);
            picker.one(&damaged, &mut found);
            picker.one(&value, &mut found);
            assert_eq!(found, expected, "{paths:?} in {}", value.escape_ascii());
        }
    }
}

#[test]
fn the_last_of_duplicate_keys_wins_whole() {
    let path = |last: &str| vec![Key::Name("a".into()), Key::Name(last.into())];
    let projection = Projection::new(&[("x".into(), path("x")), ("y".into(), path("y"))]);
    let row = br#"{"a": {"x": 1, "y": 2}, "\u0061": {"y": [3, "a b"]}}"#;
    assert_eq!(projection.apply(&Block::of(row)).bytes(), "{\"x\":null,\"y\":[3,\"a b\"]}\n");
}

#[test]
fn an_escaped_key_matches_wherever_it_falls() {
    let name = format!("a{}", "b".repeat(70));
    for (pad, gap) in (0..130).flat_map(|pad| [(pad, ""), (pad, " ")]) {
        let row = format!(r#"{{"x":"{}","\u0061{}"{gap}:1}}"#, "-".repeat(pad), &name[1..]);
        assert_agrees_with_spans(&Block::of(row.as_bytes()), &[vec![Key::Name(name.clone())]]);
    }
}

#[test]
fn a_visitor_may_pick_too() {
    let picker = Picker::new(&[vec![Key::Index(0)]]);
    let (block, mut inner) = (Block::of(b"[[7]]"), [None]);
    picker.each(&block, |_, found| picker.one(found[0].unwrap(), &mut inner));
    assert_eq!(inner, [Some(&b"7"[..])]);
}
