//! The programs to beat: each is written for one workload, the fastest plain way on reqwest and serde_json.

mod databases;
mod formats;
mod selections;

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use bytes::Bytes;
use flumen_codecs::compression::{Coding, Decoder};
use futures_util::{StreamExt, TryStreamExt};
use reqwest::{Certificate, Client, Response};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncRead};
use tokio_util::codec::{FramedRead, LinesCodec, LinesCodecError};
use tokio_util::io::StreamReader;

pub use self::formats::Order;
use crate::data::PAGE_SIZE;

const BUFFER: usize = 64 * 1024;
const BATCH_SIZE: usize = 500;

/// Which baseline to run, and where. Rows go to standard output.
#[derive(clap::Args)]
pub struct Baseline {
    program: Program,
    /// The server's URL, as a job's `var.base`
    base: String,
    /// The folder with ca.pem and the input files, as a job's `var.dir`
    dir: PathBuf,
    /// What to read, for the programs of --wide: a path on the server, or in the folder
    #[arg(long, default_value = "/export.ndjson")]
    source: String,
    /// The SQLite file or the PostgreSQL URL, for the programs that use one
    #[arg(long, default_value = "")]
    database: String,
    /// How many rows are enriched at once
    #[arg(long, default_value_t = 64)]
    concurrency: usize,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Program {
    Export,
    Project,
    Sse,
    Cursor,
    Offset,
    Enrich,
    Send,
    /// A floor: inflates the export's file as flumen would, and looks at none of it
    Inflate,
    Chain,
    Copy,
    Array,
    Pretty,
    CsvIn,
    CsvOut,
    Xml,
    ZstdOut,
    Fields,
    FiftyFields,
    Where,
    WhereLike,
    FilterRecords,
    FilterFields,
    Descendants,
    SqliteIn,
    SqliteOut,
    PostgresIn,
    PostgresOut,
}

struct Context {
    /// `None` for a program that makes no request.
    client: Option<Client>,
    arguments: Baseline,
}

impl Baseline {
    /// Runs it to the end on this thread.
    pub fn run(self) -> Result<()> {
        let is_local = matches!(
            self.program,
            Program::Inflate | Program::CsvIn | Program::SqliteIn | Program::PostgresIn
        );
        let client = (!is_local).then(|| self.client()).transpose()?;
        let context = Context { client, arguments: self };
        // A plain file, because `Stdout` would search each write for line ends.
        let out =
            &mut BufWriter::with_capacity(BUFFER, File::from(io::stdout().as_fd().try_clone_to_owned()?));
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            match context.arguments.program {
                Program::Export => context.export(out).await,
                Program::Project => context.project(out).await,
                Program::Sse => context.sse(out).await,
                Program::Cursor => context.cursor(out).await,
                Program::Offset => context.offset(out).await,
                Program::Enrich => context.enrich(out).await,
                Program::Send => context.send().await,
                Program::Inflate => context.inflate(),
                Program::Chain => context.chain().await,
                Program::Copy => context.copy(out).await,
                Program::Array => context.copy_page(&context.arguments.source, out).await.map(drop),
                Program::Pretty => context.pretty(out).await,
                Program::CsvIn => context.csv_in(out),
                Program::CsvOut => context.csv_out(out).await,
                Program::Xml => context.xml(out).await,
                Program::ZstdOut => context.zstd_out(out).await,
                Program::Fields => context.each_line(|line| project(line, out)).await,
                Program::FiftyFields => context.each_line(|line| selections::fifty_fields(line, out)).await,
                Program::Where => context.each_line(|line| selections::paid_and_large(line, out)).await,
                Program::WhereLike => context.each_line(|line| selections::noted(line, out)).await,
                Program::FilterRecords => context.large_records(out).await,
                Program::FilterFields => context.each_line(|line| selections::dear_skus(line, out)).await,
                Program::Descendants => context.each_line(|line| selections::all_skus(line, out)).await,
                Program::SqliteIn => context.sqlite_in(out),
                Program::SqliteOut => context.sqlite_out().await,
                Program::PostgresIn => context.postgres_in(out).await,
                Program::PostgresOut => context.postgres_out().await,
            }
        })?;
        Ok(out.flush()?)
    }

    fn client(&self) -> Result<Client> {
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        provider.install_default().map_err(|_| anyhow!("a TLS provider is already installed"))?;
        let ca = Certificate::from_pem(&fs::read(self.dir.join("ca.pem"))?)?;
        Ok(Client::builder().tls_certs_only([ca]).build()?)
    }
}

#[derive(Deserialize)]
struct Record<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    status: Option<&'a RawValue>,
    customer: Option<Customer<'a>>,
    total: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Customer<'a> {
    #[serde(borrow)]
    email: Option<&'a RawValue>,
}

#[derive(Serialize)]
struct Projected<'a> {
    id: Option<&'a RawValue>,
    status: Option<&'a RawValue>,
    email: Option<&'a RawValue>,
    total: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Page<'a> {
    #[serde(borrow)]
    results: Vec<&'a RawValue>,
    next_cursor: Option<String>,
}

impl Context {
    fn client(&self) -> &Client {
        self.client.as_ref().expect("a program that makes requests has a client")
    }

    async fn export(&self, out: &mut impl Write) -> Result<()> {
        let mut lines = self.get_lines("/export.ndjson").await?;
        while let Some(line) = lines.try_next().await? {
            validate(&line)?;
            write_line(out, &line)?;
        }
        Ok(())
    }

    async fn project(&self, out: &mut impl Write) -> Result<()> {
        let mut lines = self.get_lines("/export.ndjson").await?;
        while let Some(line) = lines.try_next().await? {
            project(&line, out)?;
        }
        Ok(())
    }

    /// Counts on each event having one `data` line, as the workload's do.
    async fn sse(&self, out: &mut impl Write) -> Result<()> {
        let mut lines = self.get_lines("/events.sse").await?;
        while let Some(line) = lines.try_next().await? {
            if let Some(data) = line.strip_prefix("data: ") {
                validate(data)?;
                write_line(out, data)?;
            }
        }
        Ok(())
    }

    async fn cursor(&self, out: &mut impl Write) -> Result<()> {
        let mut target = "/cursor".to_owned();
        while let (_, Some(cursor)) = self.copy_page(&target, out).await? {
            target = format!("/cursor?cursor={cursor}");
        }
        Ok(())
    }

    async fn offset(&self, out: &mut impl Write) -> Result<()> {
        let mut offset = 0;
        while let (count @ 1.., _) =
            self.copy_page(&format!("/offset?offset={offset}&limit={PAGE_SIZE}"), out).await?
        {
            offset += count;
        }
        Ok(())
    }

    /// Writes a page's records, and returns their number and the next cursor.
    async fn copy_page(&self, target: &str, out: &mut impl Write) -> Result<(usize, Option<String>)> {
        let body = self.get(target).await?.bytes().await?;
        let page: Page = serde_json::from_slice(&body)?;
        for record in &page.results {
            write_line(out, record.get())?;
        }
        Ok((page.results.len(), page.next_cursor))
    }

    async fn enrich(&self, out: &mut impl Write) -> Result<()> {
        let rows = self.read_lines("rows.ndjson").await?.map(|line| self.enrich_row(line));
        let mut rows = rows.buffered(self.arguments.concurrency);
        while let Some(row) = rows.try_next().await? {
            write_json(out, &row)?;
        }
        Ok(())
    }

    async fn enrich_row(&self, line: Result<String, LinesCodecError>) -> Result<Value> {
        let mut row: Value = serde_json::from_str(&line?)?;
        let body = self.get(&format!("/item/{}", row["id"])).await?.bytes().await?;
        let mut item: Value = serde_json::from_slice(&body)?;
        row["name"] = item["name"].take();
        row["count"] = item["stock"]["count"].take();
        Ok(row)
    }

    async fn send(&self) -> Result<()> {
        let post = |rows: Result<Vec<String>, _>| async move {
            let rows = rows?;
            let mut body = Vec::with_capacity(rows.iter().map(|row| row.len() + 1).sum::<usize>() + 1);
            for row in rows {
                validate(&row)?;
                body.push(if body.is_empty() { b'[' } else { b',' });
                body.extend_from_slice(row.as_bytes());
            }
            body.push(b']');
            self.post(body).await
        };
        let batches = self.read_lines("www/export.ndjson").await?.try_chunks(BATCH_SIZE);
        batches.map(post).buffer_unordered(8).try_collect().await
    }

    /// Fetches rows, enriches them, and sends them in batches.
    async fn chain(&self) -> Result<()> {
        let rows = self.get_lines("/rows.ndjson").await?.map(|line| self.enrich_row(line));
        let batches =
            rows.buffered(self.arguments.concurrency).try_chunks(BATCH_SIZE).map_err(|error| error.1);
        batches
            .map(async |rows| self.post(serde_json::to_vec(&rows?)?).await)
            .buffer_unordered(8)
            .try_collect()
            .await
    }

    async fn post(&self, body: Vec<u8>) -> Result<()> {
        let request = self.client().post(format!("{}/ingest", self.arguments.base));
        let response = request.header("content-type", "application/json").body(body).send().await?;
        response.error_for_status()?.bytes().await?;
        Ok(())
    }

    fn inflate(&self) -> Result<()> {
        let file = File::open(self.arguments.dir.join("www/export.gz"))?;
        let mut decoder = Decoder::new(Coding::Gzip);
        loop {
            let mut chunk = Vec::with_capacity(BUFFER);
            if (&file).take(BUFFER as u64).read_to_end(&mut chunk)? == 0 {
                return Ok(decoder.finish()?);
            }
            decoder.push(chunk.into());
            while decoder.pull()?.is_some() {}
        }
    }

    async fn get(&self, target: &str) -> reqwest::Result<Response> {
        self.client().get(format!("{}{target}", self.arguments.base)).send().await?.error_for_status()
    }

    async fn get_lines(&self, target: &str) -> Result<FramedRead<impl AsyncRead + Unpin, LinesCodec>> {
        Ok(FramedRead::with_capacity(self.get_stream(target).await?, LinesCodec::new(), BUFFER))
    }

    async fn get_stream(&self, target: &str) -> Result<impl AsyncBufRead + Unpin> {
        Ok(StreamReader::new(self.get(target).await?.bytes_stream().map_err(io::Error::other)))
    }

    async fn whole_source(&self) -> reqwest::Result<Bytes> {
        self.get(&self.arguments.source).await?.bytes().await
    }

    async fn each_line(&self, mut take: impl FnMut(&str) -> Result<()>) -> Result<()> {
        let (mut body, mut buffer) = (self.get_stream(&self.arguments.source).await?, String::new());
        while let Some(line) = next_line(&mut body, &mut buffer).await? {
            take(line)?;
        }
        Ok(())
    }

    async fn read_lines(&self, name: &str) -> Result<FramedRead<tokio::fs::File, LinesCodec>> {
        let file = tokio::fs::File::open(self.arguments.dir.join(name)).await?;
        // Each read is a trip to a blocking thread, so large ones pay.
        Ok(FramedRead::with_capacity(file, LinesCodec::new(), 4 * BUFFER))
    }
}

fn project(line: &str, out: &mut impl Write) -> Result<()> {
    let Record { id, status, customer, total } = serde_json::from_str(line)?;
    Ok(write_json(out, &Projected { id, status, email: customer.and_then(|c| c.email), total })?)
}

/// Reads a line into a buffer that is used again, and returns it without its line break.
async fn next_line<'a>(
    body: &mut (impl AsyncBufRead + Unpin),
    line: &'a mut String,
) -> io::Result<Option<&'a str>> {
    line.clear();
    Ok((body.read_line(line).await? > 0).then(|| line.trim_end()))
}

fn validate(record: &str) -> serde_json::Result<IgnoredAny> {
    serde_json::from_str(record)
}

fn write_line(out: &mut impl Write, line: &str) -> io::Result<()> {
    out.write_all(line.as_bytes())?;
    out.write_all(b"\n")
}

fn write_json(out: &mut impl Write, row: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, row)?;
    out.write_all(b"\n")
}
