mod conditions;
mod fields;
mod references;
mod templates;

use bytes::Bytes;
use flumen_codecs::{Block, BlockBuilder};

use super::*;

fn globals() -> Globals {
    let json = |pairs: &[(&str, &'static str)]| {
        pairs.iter().map(|(name, value)| (name.to_string(), Bytes::from(*value))).collect()
    };
    Globals {
        vars: json(&[
            ("dir", r#""/data/in""#),
            ("min", r#""9""#),
            ("list", r#"["a",2]"#),
            ("trick", r#""x' OR 'a' = 'a""#),
            ("back", r#""-1d""#),
        ]),
        env: Env::from_pairs([
            ("HOST", "expr-host.test:8080"),
            ("FOLDER", "/expr-folder"),
            ("PASSWORD", "p@ss/expr-word"),
            ("HOOK", "https://expr-hook.test/services/T0-expr-B0"),
        ]),
        bookmarks: json(&[("since", r#""2026-03-01T00:30:00Z""#)]),
        run_started: "2026-03-31T12:00:00Z".parse().ok(),
    }
}

fn block(rows: &[&str]) -> Block {
    let mut builder = BlockBuilder::default();
    rows.iter().for_each(|row| builder.push(row.as_bytes()));
    builder.finish()
}

fn text(bytes: impl AsRef<[u8]>) -> String {
    str::from_utf8(bytes.as_ref()).unwrap().into()
}

#[test]
fn no_text_makes_a_parser_or_its_result_panic() {
    let pieces = [
        "{{", "}}", "{", "'", "\"", "$", ".", "[", "]", "(", ")", "row", "a", "é", "0", "-", "|", " ", "=",
        "<", "*", "/", "NOT ", " AND ", " IN ", " LIKE ", "default", "shift", "raw", "http.", "\\", ",", "?",
        "@", "{{ a }}", "://",
    ];
    let globals = globals();
    let row = r#"{"a":"é","é":[0]}"#.as_bytes();
    let scope = Scope::new(&globals).with_row(row).with_record(row);
    let mut random = fastrand::Rng::with_seed(3);
    let mut parsed = 0;
    for _ in 0..30_000 {
        let text: String = (0..random.usize(..8)).filter_map(|_| random.choice(pieces)).collect();
        let results = [
            Reference::parse(&text).map(|reference| drop(reference.value(&scope))),
            Condition::parse(&text).map(|condition| _ = condition.holds(&scope)),
            Template::parse(&text).map(|template| {
                drop((template.sql(&scope), template.string(&scope, Escape::Url), template.json(&scope)));
            }),
        ];
        for result in results {
            match result {
                Ok(()) => parsed += 1,
                Err(error) => assert!(text.is_char_boundary(error.offset), "{text}: {error:?}"),
            }
        }
    }
    assert!(parsed > 10_000, "{parsed}");
}
