//! The programs to beat: each is written for one workload, the fastest plain way on reqwest and serde_json.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use futures_util::{StreamExt, TryStreamExt};
use reqwest::{Certificate, Client, Response};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::io::AsyncRead;
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::StreamReader;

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
    /// A floor: downloads and inflates the export, and looks at none of it
    Drain,
}

struct Context {
    client: Client,
    base: String,
    dir: PathBuf,
}

impl Baseline {
    /// Runs it to the end on this thread.
    pub fn run(self) -> Result<()> {
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        provider.install_default().map_err(|_| anyhow!("a TLS provider is already installed"))?;
        let ca = Certificate::from_pem(&fs::read(self.dir.join("ca.pem"))?)?;
        let client = Client::builder().no_proxy().tls_certs_only([ca]).build()?;
        let context = Context { client, base: self.base, dir: self.dir };
        // A plain file, because `Stdout` would search each write for line ends.
        let out =
            &mut BufWriter::with_capacity(BUFFER, File::from(io::stdout().as_fd().try_clone_to_owned()?));
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            match self.program {
                Program::Export => context.export(out).await,
                Program::Project => context.project(out).await,
                Program::Sse => context.sse(out).await,
                Program::Cursor => context.cursor(out).await,
                Program::Offset => context.offset(out).await,
                Program::Enrich => context.enrich(out).await,
                Program::Send => context.send().await,
                Program::Drain => context.drain().await,
            }
        })?;
        Ok(out.flush()?)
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
            let Record { id, status, customer, total } = serde_json::from_str(&line)?;
            write_json(out, &Projected { id, status, email: customer.and_then(|c| c.email), total })?;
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
        let enrich = |line: Result<String, _>| async move {
            let mut row: Value = serde_json::from_str(&line?)?;
            let body = self.get(&format!("/item/{}", row["id"])).await?.bytes().await?;
            let mut item: Value = serde_json::from_slice(&body)?;
            row["name"] = item["name"].take();
            row["count"] = item["stock"]["count"].take();
            anyhow::Ok(row)
        };
        let mut rows = self.read_lines("rows.ndjson").await?.map(enrich).buffered(64);
        while let Some(row) = rows.try_next().await? {
            write_json(out, &row)?;
        }
        Ok(())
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
            let request = self.client.post(format!("{}/ingest", self.base));
            let response = request.header("content-type", "application/json").body(body).send().await?;
            response.error_for_status()?.bytes().await?;
            anyhow::Ok(())
        };
        let batches = self.read_lines("www/export.ndjson").await?.try_chunks(BATCH_SIZE);
        batches.map(post).buffer_unordered(8).try_collect().await
    }

    async fn drain(&self) -> Result<()> {
        let mut response = self.get("/export.ndjson").await?;
        while response.chunk().await?.is_some() {}
        Ok(())
    }

    async fn get(&self, target: &str) -> reqwest::Result<Response> {
        self.client.get(format!("{}{target}", self.base)).send().await?.error_for_status()
    }

    async fn get_lines(&self, target: &str) -> Result<FramedRead<impl AsyncRead + Unpin, LinesCodec>> {
        let body = StreamReader::new(self.get(target).await?.bytes_stream().map_err(io::Error::other));
        Ok(FramedRead::with_capacity(body, LinesCodec::new(), BUFFER))
    }

    async fn read_lines(&self, name: &str) -> Result<FramedRead<tokio::fs::File, LinesCodec>> {
        let file = tokio::fs::File::open(self.dir.join(name)).await?;
        // Each read is a trip to a blocking thread, so large ones pay.
        Ok(FramedRead::with_capacity(file, LinesCodec::new(), 4 * BUFFER))
    }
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
