use super::*;

const RECORD: &str = r#"{"n":10,"big":100000000000000000000000000001,"code":"007","name":"Zoë","nil":null,"on":true,"off":"FALSE","tags":["a","b"],"none":[],"page":"10","at":"2026-03-01T01:00:00.5+01:00","pct":"5%"}"#;

/// True, false, or `None` for unknown.
fn truth(condition: &str) -> Option<bool> {
    let globals = globals();
    let scope = Scope::new(&globals).with_record(RECORD.as_bytes());
    let [holds, fails] = [condition.into(), format!("NOT ({condition})")].map(|text| {
        let condition = Condition::parse(&text).unwrap_or_else(|error| panic!("{text}: {error}"));
        let holds = condition.holds(&scope);
        let kept = condition.fold(&globals).filter(&block(&[RECORD]), &Scope::new(&globals), &[]).unwrap();
        assert_eq!(kept.rows() == 1, holds, "{text}");
        holds
    });
    (holds || fails).then_some(holds)
}

#[test]
fn these_are_true() {
    for condition in [
        "n = 10.0 AND n == 1e1 and n <> 9 AND n != 'x' AND n<=10 AND n>=10 AND n > -1",
        "big > 100000000000000000000000000000",
        "code = 7 AND code != '7' AND n = '10' AND $.n > '9'",
        "$.page > var.min AND $.page < '9'",
        "name = 'Zoë' OR nil = 1",
        "n = 1 AND n = 2 OR n = 10",
        "name LIKE 'Z_ë' AND name LIKE '%o%' AND name NOT LIKE 'z%' AND pct LIKE '%!%' ESCAPE '!'",
        "name LIKE '{{ name }}%'",
        "n IN (1, 10, null) AND n NOT IN (1, 2) AND 'a' IN var.list AND 2 IN (var.list)",
        "n BETWEEN 10 AND 11 AND n NOT BETWEEN 11 AND nil",
        "nil IS NULL AND absent IS NULL AND n IS NOT NULL AND $.none[*] IS NULL",
        "none IS EMPTY AND nil IS EMPTY AND '' IS EMPTY AND tags IS NOT EMPTY AND 0 IS NOT EMPTY",
        "$.tags[*] = 'b' AND $.tags[*] != 'b' AND 'a' = $.tags[*] AND $.tags[?@ == 'a'] IS NOT EMPTY",
        "on AND on = true AND NOT off AND off = false",
        "at > '2026-03-01T00:00:00Z' AND at < bookmark.since",
        "at > {{ bookmark.since | shift('-1h') }} AND at < '{{ run.started }}'",
        "NAME = 'Zoë'",
        "'b' <= $.tags[*] AND 'a' >= $.tags[*] AND 'a' != $.tags[*] AND 'a' NOT LIKE $.tags[*]",
        "'a' BETWEEN $.tags[*] AND 'z' AND 'c' NOT IN $.tags[*]",
    ] {
        assert_eq!(truth(condition), Some(true), "{condition}");
    }
}

#[test]
fn these_are_false() {
    for condition in [
        "big = 100000000000000000000000000000",
        "nil = 1 AND n = 1",
        "$.tags[*] = 'c'",
        "$.none[*] = 'c'",
        "1 <= $.none[*]",
        "'a' NOT IN $.tags[*]",
        "tags = 'a'",
        "name = '{{ var.trick }}'",
        "name = 0",
        "none",
    ] {
        assert_eq!(truth(condition), Some(false), "{condition}");
    }
}

#[test]
fn these_are_unknown() {
    for condition in [
        "nil = 1",
        "absent != 1",
        "nil = nil",
        "nil = 1 OR n = 1",
        "nil = 1 AND n = 10",
        "n NOT IN (1, null)",
        "nil LIKE '%'",
        "n BETWEEN 1 AND nil",
        "name > 1",
        "n > {{ bookmark.absent }}",
    ] {
        assert_eq!(truth(condition), None, "{condition}");
    }
}

#[test]
fn a_block_is_filtered_by_record_row_and_event() {
    let globals = globals();
    let scope = Scope::new(&globals).with_row(br#"{"least":2}"#);
    let records = block(&[r#"{"n":3}"#, r#"{"n":1}"#, "7", r#"{"n":4}"#, r#"{"n":5}"#]);
    let events = ["put", "put", "put", "ping", "put"].map(|name| flumen_codecs::Event {
        name: name.into(),
        id: Bytes::new(),
        has_own_id: false,
    });
    let condition = Condition::parse("n >= row.least AND event.name = 'put'").unwrap();
    assert_eq!(condition.filter(&records, &scope, &events).unwrap(), block(&[r#"{"n":3}"#, r#"{"n":5}"#]));
    assert_eq!(condition.position(&records, &scope, &events[4..]).unwrap(), Some(4));
}

#[test]
fn mistakes_are_located_and_explained() {
    for (condition, offset, says) in [
        ("a = \"x\"", 4, "single quotes"),
        ("a = null", 3, "IS NULL"),
        ("a = 1 && b = 2", 6, "AND, OR"),
        ("a = 'x", 4, "no closing"),
        ("a = AND b", 4, "a value"),
        ("(a = 1", 6, "`)`"),
        (&"(".repeat(10_000), 65, "nested"),
    ] {
        let error = Condition::parse(condition).unwrap_err();
        assert!(error.offset == offset && error.message.contains(says), "{condition:.20}: {error:?}");
    }
}

#[test]
fn bookmarks_compare_by_value() {
    for (less, greater) in [
        ("9", "10"),
        (r#""9""#, r#""10""#),
        (r#""2026-01-01T10:00:00+02:00""#, r#""2026-01-01T09:00:00Z""#),
        (r#""Sat, 31 Jan 2026 12:00:00 GMT""#, r#""Mon, 02 Feb 2026 12:00:00 GMT""#),
        (r#""a""#, r#""\u0062""#),
    ] {
        assert_eq!(compare(less.as_bytes(), greater.as_bytes()), Some(std::cmp::Ordering::Less), "{less}");
    }
}
