use std::cmp::Ordering::{Equal, Greater, Less};

use serde_json::{Value, json};

use super::*;

fn random_text(rng: &mut fastrand::Rng) -> String {
    let alphabet = ['a', 'b', '"', '\\', '\\', '{', ']', '\n', '\u{1}', 'é', '😀', ' ', ',', '\''];
    (0..rng.usize(..40)).map(|_| alphabet[rng.usize(..alphabet.len())]).collect()
}

fn random_value(rng: &mut fastrand::Rng, depth: u32) -> Value {
    match rng.u8(..if depth == 0 { 4 } else { 8 }) {
        0 => json!(null),
        1 => json!(rng.bool()),
        2 => json!(rng.i64(..)),
        3 => json!(random_text(rng)),
        4 | 5 => (0..rng.usize(..5)).map(|_| random_value(rng, depth - 1)).collect(),
        _ => (0..rng.usize(..5)).map(|_| (random_text(rng), random_value(rng, depth - 1))).collect(),
    }
}

fn rebuild(value: &[u8]) -> Value {
    match kind(value) {
        Kind::Array => elements(value).map(rebuild).collect(),
        Kind::Object => members(value)
            .map(|(key, found)| {
                assert_eq!(member(value, &text(key)), Some(found));
                (text(key).into_owned(), rebuild(found))
            })
            .collect(),
        Kind::String => {
            let mut written = Vec::new();
            write_string(&mut written, &text(value));
            assert_eq!(written, value);
            json!(text(value))
        }
        _ => serde_json::from_slice(value).unwrap(),
    }
}

#[test]
fn agrees_with_serde_json_and_survives_damage() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..1000 {
        let value = random_value(&mut rng, 3);
        let (compact, pretty) = (value.to_string(), format!("{value:#}"));
        assert_eq!(rebuild(compact.as_bytes()), value);
        assert_eq!(rebuild(pretty.as_bytes()), value);
        assert!(equal(compact.as_bytes(), pretty.as_bytes()));
        let mut out = Vec::new();
        write_compact(&mut out, pretty.as_bytes());
        assert_eq!(out, compact.as_bytes());

        let mut broken = pretty.into_bytes();
        broken.truncate(rng.usize(1..=broken.len()));
        let at = rng.usize(..broken.len());
        broken[at] = b"\"\\{}[],: u\xff"[rng.usize(..11)];
        assert!(members(&broken).count() + elements(&broken).count() <= broken.len());
        write_compact(&mut out, &broken);
        let _ = (text(&broken), equal(&broken, compact.as_bytes()), compare_numbers(&broken, b"1"));
    }
}

#[test]
fn any_character_is_escaped_at_any_place() {
    for (len, character) in (1..140).flat_map(|len| ('\0'..='\x7f').map(move |character| (len, character))) {
        for at in [0, len / 2, len - 1] {
            let mut text = "a".repeat(len - 1);
            text.insert(at, character);
            let mut written = Vec::new();
            write_string(&mut written, &text);
            assert_eq!(written, json!(text).to_string().as_bytes());
        }
    }
}

#[test]
fn the_last_of_a_repeated_name_wins_however_it_is_spelled() {
    assert_eq!(member(br#"{"a":1,"\u0061":2,"ab":3}"#, "a"), Some(&b"2"[..]));
    assert_eq!(member(br#"{"\n":1}"#, "\\n"), None);
    assert!(equal(br#"{"a":1,"b":[1.0],"a":2}"#, br#"{"b":[1],"a":2}"#));
    assert!(!equal(b"[1,2]", b"[1]"));
}

#[test]
fn surrogates() {
    assert_eq!(text(br#""\ud83d\ude00 \ud83d \u00e9""#), "😀 \u{fffd} é");
    assert!(!equal(br#""\ud83d""#, br#""\ud83e""#));
    for half in
        [r"\ud83d", r"\uDE00", r"\ud83d\ud83d\ude00", r"\ud83d\ude00\ude00", r"\\\ud83d", r"\\ud83d\ude00"]
    {
        assert!(super::has_half_pair(half.as_bytes()), "{half}");
    }
    for whole in [r"\uD83D\ude00\ud83d\ude00", r"\\ud83d", r"\ud7ff\ue000", r"\u"] {
        assert!(!super::has_half_pair(whole.as_bytes()), "{whole}");
    }
}

#[test]
fn numbers_compare_exactly() {
    let huge = "9".repeat(60);
    for (a, b, order) in [
        ("1.10", "1.1", Equal),
        ("-0.0", "0e9", Equal),
        ("100", "1E+2", Equal),
        ("0.001", "10e-4", Equal),
        ("0.1000000000000000055", "0.1", Greater),
        ("9007199254740993", "9007199254740992", Greater),
        ("-2", "-10", Greater),
        ("-1", "0", Less),
        ("-0", "0.00", Equal),
        ("-1.25", "-1.3", Greater),
        ("999999999999999999", "0.9999999999999999", Greater),
        ("999999999999999999", "9999999999999999990", Less),
        ("1e400", "1e401", Less),
        (&format!("1e{huge}8"), &format!("1e{huge}9"), Less),
        (&format!("10e{huge}8"), &format!("1e{huge}9"), Equal),
        (&format!("1e-{huge}"), &format!("1e{huge}"), Less),
    ] {
        assert!(is_number(a.as_bytes()) && is_number(b.as_bytes()));
        assert_eq!(compare_numbers(a.as_bytes(), b.as_bytes()), order, "{a} {b}");
        assert_eq!(compare_numbers(b.as_bytes(), a.as_bytes()), order.reverse(), "{b} {a}");
    }
    for text in ["", "-", "01", "1.", ".5", "+1", "1e", "1e+", "1 ", "0x1"] {
        assert!(!is_number(text.as_bytes()), "{text}");
    }
}

#[test]
fn a_row_keeps_the_spaces_within_its_lines() {
    let mut out = Vec::new();
    write_row(&mut out, b" {\r\n  \"a\": [1, 2],\n\t\"b\": \" \"\n}\n");
    assert_eq!(out, br#"{"a": [1, 2],"b": " "}"#);
}

#[test]
fn says_what_is_there_instead() {
    let keys = [Key::Name("a".into()), Key::Name("it's".into())];
    assert_eq!(
        describe_missing(br#"{"b":1,"c":2}"#, &keys[..1]),
        "`$.a` is absent; the keys at `$` are: b, c"
    );
    assert_eq!(describe_missing(br#"{"a":null}"#, &keys), r"`$.a['it\'s']` is absent; `$.a` is null");
}

#[test]
fn writing_a_text_agrees_with_reading_it() {
    let pieces = ["a", "é", "sixteen letters.", r"\n", r"\\", r#"\""#, r"\u00e9", r"\ud83d", r"\ude00", "퀀"];
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let inner: String = (0..rng.usize(..8)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
        let (string, mut out) = (format!("\"{inner}\""), Vec::new());
        let followed = format!("{string}{}", r#","\t""#.repeat(rng.usize(..9)));
        assert_eq!(super::write_text(&mut out, followed.as_bytes()), string.len());
        assert_eq!(out, super::text(string.as_bytes()).as_bytes(), "{string}");
    }
}

#[test]
fn doubling_quotes_agrees_with_replacing_them() {
    let mut rng = fastrand::Rng::with_seed(1);
    let random = (0..500).map(|_| (0..rng.usize(..8)).map(|_| random_text(&mut rng)).collect::<String>());
    for text in random.chain(["\"".repeat(200)]) {
        let mut out = b"a".to_vec();
        write_doubled(&mut out, text.as_bytes());
        assert_eq!(out, format!("a{}", text.replace('"', "\"\"")).as_bytes());
    }
}
