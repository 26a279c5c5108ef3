use super::*;
use crate::transcript::transcript;

fn frame_with(options: &CsvOptions, body: impl AsRef<[u8]>) -> String {
    transcript(|| Csv::new(options.clone(), Limits::default()), body.as_ref(), Ending::Certain)
}

fn frame(body: impl AsRef<[u8]>) -> String {
    frame_with(&CsvOptions::default(), body)
}

#[test]
fn every_way_to_save_a_sheet_gives_the_same_rows() {
    for body in [
        "id,name\n007,Zoë\n8,\n",
        "\u{feff}id,name\r\n007,Zoë\r\n8,",
        "id,name\r007,Zoë\r8,\r",
        "id;name\n007;Zoë\n8;\n",
        "id\tname\n007\tZoë\n8\t\n",
        "id|name\n007|Zoë\n8|\n",
        "\u{feff}sep=^\r\nid^name\r\n007^Zoë\r\n8^\r\n",
        "\n,\n id , \"name\" \n\n007,Zoë\n , \n\"\"\n8,\n,\n",
        "\"id\";\"name\"\n\"007\" ;\"Zoë\"\n\"\";\"\"\n\"8\";\"\"",
        "id,name,,\n007,Zoë,,\n8,,,,,\n",
        "Customers\nid,name\n007,Zoë\n8,\n",
        "Customers,\r\nid,name\r\n007,Zoë\r\n8,\r\n",
        "Customers, all of them\nid;name\n007;Zoë\n8;\n",
        "Customers, 2026;;\r\nby region;;\r\n;;\r\nid;name;\r\n007;Zoë;\r\n8;;\r\n",
    ] {
        assert_eq!(
            frame(body),
            "{\"id\":\"007\",\"name\":\"Zoë\"}\n{\"id\":\"8\",\"name\":\"\"}",
            "{body:?}"
        );
    }
    assert_eq!(frame("Sales,,\nDate:,2026-01-01,\n,,\na,b,c\n1,2,3\n"), r#"{"a":"1","b":"2","c":"3"}"#);
    assert_eq!([frame(""), frame("a,b\n"), frame("\u{feff}"), frame("\n\n")], [""; 4]);
}

#[test]
fn cells_keep_their_text() {
    assert_eq!(
        frame("a,b,c\n\"x,\"\"y\"\"\r\nz\", 5\" ,\\\n"),
        r#"{"a":"x,\"y\"\r\nz","b":" 5\" ","c":"\\"}"#
    );
    assert_eq!(frame("a;b\n1,5;2,5\n"), r#"{"a":"1,5","b":"2,5"}"#);
    assert_eq!(frame("a\tb\n\"Hi\", I said\t1\n"), r#"{"a":"\"Hi\", I said","b":"1"}"#);
}

#[test]
fn long_quoted_cells_keep_their_text() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let pieces =
            &["\"", "\"", "a", "é,", "a longer run", "\\", "\r\n", "\n", "\u{1}"][..rng.usize(1..=9)];
        let text: String = (0..rng.usize(..100)).filter_map(|_| rng.choice(pieces).copied()).collect();
        let breaks = text.matches('\n').count();
        let found = frame(format!("a,b\n1,\"{}\"\n2\n", text.replace('"', "\"\"")));
        let expected = format!("{}\n! line {},", serde_json::json!({"a": "1", "b": text}), breaks + 3);
        assert!(found.starts_with(&expected), "{found} for {expected}");
    }
}

#[test]
fn one_column_is_not_taken_for_a_title() {
    assert_eq!(
        frame("a\nx\nDoe, J\ny\n\"\"\nz"),
        ["x", "Doe, J", "y", "", "z"].map(|v| format!(r#"{{"a":"{v}"}}"#)).join("\n")
    );
    assert_eq!(frame(",a\n0,x\n"), r#"{"column_1":"0","a":"x"}"#);
    for body in [
        "price\n1,5\n2,5\n",
        "full name\nDoe, J\nRoe, K\n",
        "tags\na|b\nc|d\n",
        "tags\nred|green|blue\nx|y|z\n",
        "a,,\nx,,\ny,note,\nz,,\n",
        "a\nx\ny\nDoe, J\n",
    ] {
        assert!(frame(body).starts_with("Invalid") && frame(body).contains("`skip_lines`"), "{body:?}");
    }
    let skipping = |lines| CsvOptions { skip_lines: Some(lines), ..CsvOptions::default() };
    assert_eq!(frame_with(&skipping(0), "price\n1,5\n"), r#"{"price":"1,5"}"#);
    assert_eq!(frame_with(&skipping(2), "a \"title\r\nx,y\r\na,b\r\n1,2"), r#"{"a":"1","b":"2"}"#);
}

#[test]
fn no_column_hides_another() {
    assert_eq!(
        frame("a,a,,a_2,column_3,\n1,2,3,4,5,6\n"),
        r#"{"a":"1","a_3":"2","column_3_2":"3","a_2":"4","column_3":"5","column_6":"6"}"#
    );
}

#[test]
fn a_row_that_does_not_fit_is_invalid_and_the_next_is_read() {
    let text = frame("a,b\r\n\"1\r\n\",2\r\n1,2,3\r\n1\r\n\"x\"y,2\r\n3,4\r\n");
    let lines: Vec<_> = text.lines().collect();
    assert!(lines[1].starts_with("! line 4, byte 15: this row has 3 cells for 2 columns"), "{text}");
    assert!(lines[2].starts_with("! line 5, byte 22: this row has 1 cell for 2 columns"), "{text}");
    assert!(lines[3].starts_with("! line 6, byte 25: text follows a closing quote"), "{text}");
    assert_eq!(lines[4], r#"{"a":"3","b":"4"}"#);
}

#[test]
fn refusals_name_their_cause() {
    for (body, cause) in [
        (&b"a,b\n1,\"2\n3,4\n"[..], "line 2, byte 5: a quote in this row is never closed"),
        (b"a,b\n1,caf\xe9\n", "`encoding`"),
        (b"\xff\xfea\0,\0b\0", "encoding = \"utf-16le\""),
        (b"PK\x03\x04....", "save the sheet as CSV"),
        (b"a;b,c\n1;2,3\n", "`delimiter`"),
    ] {
        assert!(frame(body).starts_with("Invalid") && frame(body).contains(cause), "{}", frame(body));
    }
    let new = || Csv::new(CsvOptions::default(), Limits { record: 20, ..Limits::default() });
    assert!(transcript(new, b"a,b\n1,2", Ending::Closed).starts_with("Truncated"));
    assert!(transcript(new, b"a,b\n1,\"2345678901234567890123", Ending::Certain).contains("max_size.record"));
}

#[test]
fn given_names_stand_in_for_a_header() {
    let options = CsvOptions { columns: Some(vec!["a".into(), "b".into()]), ..CsvOptions::default() };
    assert_eq!(
        frame_with(&options, "1,5;2,5\n3;\n"),
        "{\"a\":\"1,5\",\"b\":\"2,5\"}\n{\"a\":\"3\",\"b\":\"\"}"
    );
}

#[test]
fn a_record_under_a_plain_header_does_not_wait() {
    let (mut csv, mut out) = (Csv::new(CsvOptions::default(), Limits::default()), Vec::new());
    csv.push(Bytes::from_static(b"a,b\n\n1,2\n"), &mut out).unwrap();
    assert_eq!((out.len(), csv.record_lines()), (1, &[2][..]));
}

#[test]
fn cuts_never_matter() {
    let pieces =
        ["a", "b c", "1", ",", ",", ";", "\t", "\"", "\"\"", "\n", "\n", "\r\n", "\r", " ", "é", "sep="];
    let mut rng = fastrand::Rng::with_seed(3);
    for round in 0..1500 {
        let len = rng.usize(..if round % 10 == 0 { 400 } else { 24 });
        frame((0..len).map(|_| pieces[rng.usize(..pieces.len())]).collect::<String>());
    }
}

#[test]
fn rows_that_wait_for_the_layout_do_not_count_as_one_long_row() {
    let limits = Limits { record: 64, ..Limits::default() };
    let body = format!("Report\nid,name\n{}", format!("1,{}\n", "a".repeat(60)).repeat(30));
    let rows = transcript(|| Csv::new(CsvOptions::default(), limits), body.as_bytes(), Ending::Certain);
    assert_eq!(rows, frame(&body));
}

#[test]
fn quotes_make_a_record_of_an_empty_row() {
    for body in ["a,b\n,\n\"\",\n\n", "a,b\n\"\",\"\"\n", "\"a\",\"b\"\n\"\",\"\"\n,\"\"\n"] {
        assert_eq!(frame(body), r#"{"a":"","b":""}"#, "{body:?}");
    }
}

#[test]
fn a_given_delimiter_that_cuts_nothing_is_doubted() {
    let tabs = CsvOptions { delimiter: Some(b'\t'), ..CsvOptions::default() };
    assert!(frame_with(&tabs, "a;b\n1;2\n").contains("set `delimiter = \";\"`"));
    assert_eq!(frame_with(&tabs, "price\n1,5\n"), r#"{"price":"1,5"}"#);
    assert_eq!(frame_with(&CsvOptions { skip_lines: Some(0), ..tabs }, "a;b\n1;2\n"), r#"{"a;b":"1;2"}"#);
}
