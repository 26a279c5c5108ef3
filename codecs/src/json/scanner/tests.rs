use fastrand::Rng;
use simd_json::ErrorType::{InvalidExponent, InvalidNumber, InvalidUnicodeCodepoint};

use super::{BATCH, Mode, Scanner, Stop};
use crate::json::{Backend, validate, validate_on};
use crate::testing::{COMPACT, PRETTY, SPACED, Writer, cuts, is_json, mutate};
use crate::{ErrorKind, Limits};

fn assert_agrees_with_serde_json(bytes: &[u8]) {
    let expected = is_json(bytes);
    for backend in Backend::available() {
        let valid = validate_on(backend, bytes, &Limits::default()).is_ok();
        assert_eq!(valid, expected, "{backend:?} on {}", bytes.escape_ascii());
    }
}

/// Calls `check` with every sequence of up to `len` of `pieces`, after `start`.
fn each_sequence(start: &[u8], pieces: &[&[u8]], len: usize, check: &mut impl FnMut(&[u8])) {
    check(start);
    for piece in pieces.iter().filter(|_| len > 0) {
        each_sequence(&[start, piece].concat(), pieces, len - 1, check);
    }
}

fn random_document(rng: &mut Rng, depth: usize) -> Vec<u8> {
    let spaces = [COMPACT, SPACED, PRETTY][rng.usize(..3)];
    Writer { rng, spaces }.value(depth).into_bytes()
}

#[test]
fn every_short_sequence_of_tokens_is_judged_as_serde_json_does() {
    let pieces: [&[u8]; 8] = [b"{", b"}", b"[", b"]", b",", b":", b"\"\"", b"1"];
    each_sequence(b"", &pieces, 5, &mut assert_agrees_with_serde_json);
    each_sequence(b"{\"\":1", &pieces, 5, &mut assert_agrees_with_serde_json);
}

#[test]
fn every_short_number_is_judged_as_serde_json_does() {
    let pieces: [&[u8]; 7] = [b"0", b"12", b"-", b"+", b".", b"e", b" "];
    each_sequence(b"", &pieces, 6, &mut assert_agrees_with_serde_json);
}

#[test]
fn every_short_word_is_judged_as_serde_json_does() {
    let pieces: [&[u8]; 13] =
        [b"t", b"r", b"u", b"e", b"fa", b"l", b"s", b"n", b"E", b"1", b" ", b"true", b"null"];
    each_sequence(b"", &pieces, 4, &mut assert_agrees_with_serde_json);
}

#[test]
fn utf8_is_judged_as_the_standard_library_does_across_blocks() {
    let bytes =
        [0x41, 0x80, 0x8f, 0x90, 0x9f, 0xa0, 0xbf, 0xc1, 0xc2, 0xe0, 0xe1, 0xed, 0xef, 0xf0, 0xf4, 0xf5];
    let pieces: Vec<_> = bytes.iter().map(std::slice::from_ref).collect();
    let mut rng = Rng::with_seed(1);
    each_sequence(b"", &pieces, 4, &mut |text| {
        assert_agrees_with_serde_json(&[b"\"", &b"a".repeat(rng.usize(59..64))[..], text, b"\""].concat());
    });
}

#[test]
fn every_byte_is_judged_as_serde_json_does_in_every_place() {
    let document = br#"{"a\n\u12aB": [-10.5e+3, true, false, null, {}]}"#;
    for at in 0..document.len() {
        for byte in 0..=u8::MAX {
            assert_agrees_with_serde_json(&[&document[..at], &[byte], &document[at + 1..]].concat());
        }
    }
}

#[test]
fn damaged_documents_are_judged_as_serde_json_does() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..3000 {
        let mut bytes = random_document(&mut rng, 4);
        assert!(is_json(&bytes));
        for _ in 0..4 {
            assert_agrees_with_serde_json(&bytes);
            mutate(&mut rng, &mut bytes);
        }
    }
}

#[test]
fn damaged_documents_are_judged_as_simd_json_does() {
    let mut rng = Rng::with_seed(3);
    for _ in 0..5000 {
        let mut bytes = [b"[", &random_document(&mut rng, 3)[..], b"]"].concat();
        mutate(&mut rng, &mut bytes);
        let verdict = simd_json::to_tape(&mut bytes.clone()).map(|_| ());
        // It refuses some numbers and escapes that the grammar allows, and takes a NUL for the end of a word.
        let is_fussy = verdict.as_ref().is_err_and(|error| {
            matches!(error.error(), InvalidNumber | InvalidExponent | InvalidUnicodeCodepoint)
        });
        if is_fussy || bytes.contains(&0) {
            continue;
        }
        let expected = verdict.is_ok();
        for backend in Backend::available() {
            let valid = validate_on(backend, &bytes, &Limits::default()).is_ok();
            assert_eq!(valid, expected, "{backend:?} on {}", bytes.escape_ascii());
        }
    }
}

#[test]
fn the_scanner_stops_at_the_same_byte_however_the_input_is_cut() {
    let verdict = |backend, chunks: &[&[u8]]| {
        let (mut scanner, mut len) = (Scanner::new(backend, Mode::Document, 512), 0);
        for chunk in chunks {
            let scan = scanner.scan(chunk);
            len += scan.len;
            if scan.stop != Stop::End {
                return (scan.stop, len);
            }
        }
        (scanner.finish(&[]).stop, len)
    };
    let mut rng = Rng::with_seed(4);
    for _ in 0..300 {
        let mut bytes = random_document(&mut rng, 2);
        if rng.bool() {
            mutate(&mut rng, &mut bytes);
        }
        let whole = verdict(Backend::Portable, &[&bytes]);
        for backend in Backend::available() {
            for chunks in cuts(&bytes) {
                assert_eq!(verdict(backend, &chunks), whole, "{backend:?} on {}", bytes.escape_ascii());
            }
        }
    }
}

#[test]
fn values_may_straddle_batches() {
    for value in [r#""a\\\"\u00e9😀""#, "-100.250e+100", "false", r#"{"a" : [ ]}"#, "1 2", "\"\\x\"", "1.2.3"]
    {
        for padding in BATCH - value.len() - 4..BATCH {
            assert_agrees_with_serde_json(format!("[\"{}\",{value}]", "a".repeat(padding)).as_bytes());
        }
    }
    assert_agrees_with_serde_json(format!("[{}[]]", "[],".repeat(BATCH)).as_bytes());
}

#[test]
fn nesting_is_taken_up_to_the_limit() {
    for depth in [1, 2, 30, 31, 32, 33, 64, 512, 3 * BATCH] {
        let (open, close): (Vec<_>, Vec<_>) =
            (0..depth).map(|level| if level % 3 == 0 { ("{\"a\":", "}") } else { ("[0,", "]") }).unzip();
        let document = format!("{}1{}", open.concat(), close.into_iter().rev().collect::<String>());
        for backend in Backend::available() {
            let check = |text: &str, depth| {
                let limits = Limits { depth, ..Limits::default() };
                validate_on(backend, text.as_bytes(), &limits).err().map(|error| error.kind)
            };
            assert_eq!(check(&document, depth), None);
            assert_eq!(check(&document, depth - 1), Some(ErrorKind::TooLarge));
            assert_eq!(check(&document.replacen('}', "]", 1), depth), Some(ErrorKind::Invalid));
        }
    }
}

#[test]
fn the_value_comes_back_trimmed_with_its_lone_surrogates() {
    assert_eq!(validate(b"\xef\xbb\xbf\n \"\\ud800\"\r\n", &Limits::default()).unwrap(), br#""\ud800""#);
}

#[test]
fn errors_say_where_and_why() {
    let cases: [(&[u8], &str, &str); 16] = [
        (b"{\n  \"a\": 1,\n}", "line 3, byte 13", "expected a key in double quotes"),
        (b"{\"a\" 1}", "line 1, byte 6", "expected `:`"),
        (b"{\"a\":\"b\"]", "line 1, byte 9", "expected `,` or `}`"),
        (b"[true false]", "line 1, byte 7", "expected `,` or `]`"),
        (b"[NaN]", "line 1, byte 2", "expected a value"),
        (b"[01]", "line 1, byte 3", "a number is malformed"),
        (b"[1e]", "line 1, byte 4", "a number lacks a digit"),
        (b"not found", "line 1, byte 2", "a word is not"),
        (b"\"\\q\"", "line 1, byte 3", "unknown escape"),
        (b"\"\\u12\"", "line 1, byte 6", "four hexadecimal digits"),
        (b"\"a\tb\"", "line 1, byte 3", "control character"),
        (b"\"\xff\"", "line 1, byte 2", "not UTF-8"),
        (b"{}\n{}", "line 2, byte 4", "format = \"ndjson\""),
        (b"\n<!DOCTYPE html>", "line 2, byte 2", "HTML"),
        (b"[\"a", "line 1, byte 4", "ends in the middle"),
        (b" ", "line 1, byte 2", "there is nothing"),
    ];
    for (bytes, place, words) in cases {
        let error = validate(bytes, &Limits::default()).unwrap_err();
        assert_eq!(error.place.to_string(), place, "{error}");
        assert!(error.message.contains(words), "{error}");
    }
}
