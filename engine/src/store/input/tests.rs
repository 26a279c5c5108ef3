use std::future::poll_fn;
use std::io::Write;

use super::*;

/// The rest of an input: a line for each row, `! …` for an invalid one, and the error. Also each position.
async fn drain(reader: Result<Reader>) -> (Vec<String>, Vec<Position>) {
    let mut reader = match reader {
        Ok(reader) => reader,
        Err(error) => return (vec![format!("error: {error}")], Vec::new()),
    };
    let (mut lines, mut positions) = (Vec::new(), vec![reader.position()]);
    while let Some(item) = poll_fn(|cx| reader.poll_next(cx)).await {
        match item {
            Ok(Item::Rows(block)) => {
                lines.extend(block.iter().map(|row| String::from_utf8_lossy(row).into_owned()))
            }
            Ok(Item::Invalid { message, .. }) => lines.push(format!("! {message}")),
            Err(error) => lines.push(format!("error: {error}")),
        }
        positions.push(reader.position());
    }
    (lines, positions)
}

fn open(settings: &InputSettings, from: Option<Position>) -> Result<Reader> {
    Reader::open(settings, Limits::default(), from)
}

async fn read_with(
    name: &str,
    bytes: impl AsRef<[u8]>,
    file: FileSettings,
    types: &[(&str, &str)],
) -> String {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    std::fs::write(&path, bytes).unwrap();
    let types = types.iter().map(|(name, kind)| (name.to_string(), kind.parse().unwrap())).collect();
    let settings = InputSettings {
        source: Source::File(FileSettings { path: Some(path), ..file }),
        types,
        tested: Vec::new(),
    };
    drain(open(&settings, None)).await.0.join("\n").replace(&format!("{}/", folder.path().display()), "")
}

async fn read(name: &str, bytes: impl AsRef<[u8]>) -> String {
    read_with(name, bytes, FileSettings::default(), &[]).await
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn every_format_gives_the_same_rows() {
    let rows = "{\"a\":\"01\",\"b\":\"é\"}\n{\"a\":\"2\",\"b\":\"\"}";
    let array = format!("[\n{}\n]\n", rows.replace('\n', ",\n"));
    for (extension, text) in [
        ("ndjson", rows),
        ("json", rows),
        ("json", &array),
        ("csv", "a;b\r\n01;é\r\n2;"),
        ("tsv", "a\tb\n01\té\n2\t\n"),
    ] {
        assert_eq!(read(&format!("in.{extension}"), text).await, rows);
        assert_eq!(read(&format!("in.{extension}.gz"), gzip(text.as_bytes())).await, rows);
        assert_eq!(read("in", zstd::encode_all(text.as_bytes(), 1).unwrap()).await, rows);
        assert_eq!(read(&format!("in.{extension}"), "").await, "");
    }
    assert_eq!(read("in", "{\n  \"a\": 1.10\n}\n").await, "{\"a\": 1.10}");
    let file = FileSettings {
        encoding: Some("windows-1252".into()),
        format: Some(Format::Csv),
        ..FileSettings::default()
    };
    assert_eq!(read_with("in.txt", b"a,b\n01,\xe9\n2,", file, &[]).await, rows);
}

#[tokio::test]
async fn faults_name_the_file_the_line_and_the_mend() {
    let text = read("in.ndjson", "1\n{oops\n3\n").await;
    assert!(text.starts_with("1\n! in.ndjson: line 2: ") && text.ends_with("\n3"), "{text}");
    let cut = gzip(b"1\n2\n");
    for (name, bytes, expected) in [
        ("in.gz", &cut[..cut.len() - 1], "error: in.gz: the gzip data breaks off"),
        ("in.csv", b"a,b\n\xe9,1\n", "error: in.csv: line 2: this text is not UTF-8; name its `encoding`"),
        ("in.ndjson", b"\"\xe9\"\n", "`encoding`"),
        ("in.ndjson", b"\xff\xfe1\0\n\0", "encoding = \"utf-16le\""),
        ("in.json", b"[1,2", "error: in.json: line 1"),
        ("in.json", b"[1]\n[2]\n", "ndjson"),
        ("in.txt", b"id\nx\n", "format = \"csv\""),
    ] {
        let text = read(name, bytes).await;
        assert!(text.contains(expected), "{text}");
    }
    assert!(
        open(&InputSettings::file("absent.csv"), None).err().unwrap().to_string().starts_with("absent.csv: ")
    );
}

#[tokio::test]
async fn types_convert_exactly_or_refuse_the_row() {
    let types = [("N", "integer"), ("d", "decimal"), ("on", "date"), ("j", "json")];
    let csv = "n;d;on;j\n1;1.10;2024-02-01;[1]\n\n1.000;;;\n;1.234,5;;\n;;01/02/2024;\n2;;;\n";
    let text = read_with("in.csv", csv, FileSettings::default(), &types).await;
    let expected = [
        r#"{"n":1,"d":1.10,"on":"2024-02-01","j":[1]}"#,
        r#"! in.csv: line 4: column `n` holds "1.000""#,
        r#"! in.csv: line 5: column `d` holds "1.234,5""#,
        r#"! in.csv: line 6: column `on` holds "01/02/2024""#,
        r#"{"n":2,"d":null,"on":null,"j":null}"#,
    ];
    assert!(
        text.lines().count() == 5 && text.lines().zip(expected).all(|(line, start)| line.starts_with(start)),
        "{text}"
    );
    let text = read_with("in.csv", "a,b\n", FileSettings::default(), &types).await;
    assert_eq!(text, "error: in.csv: `types` names `N`, but the columns are: a, b");
    let text =
        read_with("in.ndjson", "{\"d\":\"1\"}\n{\"d\":\"x\"}\n", FileSettings::default(), &types).await;
    assert!(text.starts_with("{\"d\":1}\n! in.ndjson: line 2: column `d`"), "{text}");
}

fn numbered(rows: std::ops::Range<usize>) -> String {
    rows.map(|n| if n == 7 { "broken\n".into() } else { format!("{{\"n\":{n},\"pad\":\"{:900}\"}}\n", "") })
        .collect()
}

#[tokio::test]
async fn a_file_resumes_at_every_position_unless_it_changed() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, numbered(0..900)).unwrap();
    let settings = InputSettings::file(file.path());
    let (lines, positions) = drain(open(&settings, None)).await;
    assert!(lines.len() == 900 && positions.len() > 5);
    std::fs::write(&file, numbered(0..900)).unwrap();
    for position in &positions {
        let stored = serde_json::from_str(&serde_json::to_string(position).unwrap()).unwrap();
        assert_eq!(drain(open(&settings, Some(stored))).await.0, lines[position.items() as usize..]);
    }
    std::fs::write(&file, numbered(0..900).replace("899", "898")).unwrap();
    assert!(drain(open(&settings, Some(positions[1]))).await.0.last().unwrap().contains("898"));
    assert!(drain(open(&settings, positions.last().copied())).await.0[0].contains("has changed"));
}

#[cfg(unix)]
fn open_pipe(from: Option<Position>) -> (Result<Reader>, std::io::PipeReader, std::io::PipeWriter) {
    use std::os::fd::AsRawFd;
    let (output, input) = std::io::pipe().unwrap();
    (open(&InputSettings::file(format!("/dev/fd/{}", output.as_raw_fd())), from), output, input)
}

#[cfg(unix)]
#[tokio::test]
async fn a_pipe_never_blocks_and_resumes_only_on_the_same_rows() {
    let (reader, _output, mut input) = open_pipe(None);
    let (mut reader, mut positions) = (reader.unwrap(), Vec::new());
    for row in ["1\n", "2\n", "3\n"] {
        assert!(poll_fn(|cx| Poll::Ready(reader.poll_next(cx))).await.is_pending());
        input.write_all(row.as_bytes()).unwrap();
        assert_eq!(
            poll_fn(|cx| reader.poll_next(cx)).await.unwrap().unwrap(),
            Item::Rows(Block::of(row.trim().as_bytes()))
        );
        positions.push(reader.position());
    }
    for (text, expected) in [("1\n2\n3\n4\n", Some(["4"])), ("1\n2\n9\n4\n", None), ("1\n2\n", None)] {
        let (reader, _output, mut input) = open_pipe(Some(positions[2]));
        input.write_all(text.as_bytes()).unwrap();
        drop(input);
        let (lines, _) = drain(reader).await;
        match expected {
            Some(rows) => assert_eq!(lines, rows),
            None => assert!(matches!(&lines[..], [only] if only.contains("has changed")), "{lines:?}"),
        }
    }
}

async fn range(from: &str, to: &str, step: &str) -> Result<String, String> {
    let source = Source::Range(Range::new(from.as_bytes(), to.as_bytes(), step.as_bytes())?);
    let (rows, _) = drain(open(&InputSettings { source, ..InputSettings::default() }, None)).await;
    Ok(rows.join(" ").replace("{\"start\":", "").replace(",\"end\":", "..").replace(['}', '"'], ""))
}

#[tokio::test]
async fn ranges_are_half_open_and_exact() {
    assert_eq!(range("-5", "\"7\"", "5").await.unwrap(), "-5..0 0..5 5..7");
    assert_eq!(range("-0.1", "0.2", "0.1").await.unwrap(), "-0.1..0.0 0.0..0.1 0.1..0.2");
    assert_eq!(
        range("9007199254740993", "9007199254740994", "9").await.unwrap(),
        "9007199254740993..9007199254740994"
    );
    assert_eq!(range("0", "3000", "1").await.unwrap().split(' ').count(), 3000);
    assert_eq!(range("1", "1", "1").await.unwrap(), "");
    assert_eq!(
        range("\"2026-01-31\"", "\"2026-04-02\"", "\"1mo\"").await.unwrap(),
        "2026-01-31..2026-02-28 2026-02-28..2026-03-31 2026-03-31..2026-04-02"
    );
    assert_eq!(
        range("1700000000", "1700000090", "\"1m\"").await.unwrap(),
        "1700000000..1700000060 1700000060..1700000090"
    );
    for (from, to, step) in [
        ("0", "9", "0"),
        ("9", "0", "1"),
        ("\"2026-01-01\"", "9", "1"),
        ("0", "9", "\"-1d\""),
        ("\"x\"", "9", "\"1d\""),
    ] {
        assert!(range(from, to, step).await.is_err(), "{from} {to} {step}");
    }
}

#[cfg(feature = "parquet")]
#[tokio::test]
async fn int96_times_keep_both_their_nanoseconds_and_their_century() {
    use ::parquet::data_type::Int96Type;
    use ::parquet::file::writer::SerializedFileWriter;

    let schema =
        ::parquet::schema::parser::parse_message_type("message m { required group g { required int96 t; } }");
    let mut writer =
        SerializedFileWriter::new(Vec::new(), schema.unwrap().into(), Default::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    let times = [vec![1, 0, 2_440_587].into(), vec![1_000_000_007, 0, 5_373_484].into()];
    column.typed::<Int96Type>().write_batch(&times, None, None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    let bytes = writer.into_inner().unwrap();
    assert_eq!(
        read("in.parquet", &bytes).await,
        "{\"g\":{\"t\":\"1969-12-31T00:00:00.000000001\"}}\n{\"g\":{\"t\":\"9999-12-31T00:00:01.000000007\"}}"
    );
    assert!(
        read("in.parquet", &bytes[..bytes.len() - 1])
            .await
            .starts_with("error: in.parquet: this is not a Parquet file")
    );
    assert!(read("in", &bytes).await.contains("format = \"parquet\""));
}

#[cfg(feature = "sqlite")]
#[tokio::test]
async fn a_query_lets_go_of_its_table_while_its_rows_wait_and_keeps_their_order() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("db");
    let connection = rusqlite::Connection::open(&path).unwrap();
    let fill =
        "CREATE TABLE t AS WITH RECURSIVE n(id) AS (SELECT 0 UNION ALL SELECT id + 1 FROM n WHERE id < 999)
                SELECT id, id / 8.0 AS part, hex(zeroblob(5000)) AS pad FROM n";
    connection.execute_batch(fill).unwrap();
    let query =
        QuerySettings { database: crate::store::Database::Sqlite(path), select: Select::Table("t".into()) };
    let settings = InputSettings { source: Source::Query(query), types: Vec::new(), tested: Vec::new() };
    let mut reader = open(&settings, None).unwrap();
    let Some(Ok(Item::Rows(first))) = poll_fn(|cx| reader.poll_next(cx)).await else { panic!("no rows") };
    connection.busy_timeout(std::time::Duration::from_secs(60)).unwrap();
    connection.execute_batch("DELETE FROM t").unwrap();
    let row =
        |id: usize| format!(r#"{{"id":{id},"part":{:?},"pad":"{}"}}"#, id as f64 / 8.0, "0".repeat(10_000));
    assert!(drain(Ok(reader)).await.0.into_iter().eq((first.rows()..1000).map(row)));
}
