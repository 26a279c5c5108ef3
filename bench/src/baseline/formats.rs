//! Peers that turn one format into another.

use std::borrow::Cow;
use std::io::{BufWriter, Write};

use anyhow::{Context as _, Result};
use quick_xml::escape::unescape;
use quick_xml::events::Event;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;

use super::{BUFFER, Context, Page, validate, write_json, write_line};

/// An order as a row of a table: what is nested stays JSON, and the total keeps its digits.
#[derive(Deserialize, Serialize)]
pub struct Order<'a> {
    pub(super) id: i64,
    pub(super) created_at: &'a str,
    pub(super) status: &'a str,
    pub(super) trace: i64,
    #[serde(serialize_with = "as_text")]
    pub(super) customer: &'a RawValue,
    #[serde(serialize_with = "as_text")]
    pub(super) items: &'a RawValue,
    #[serde(borrow)]
    pub(super) note: Cow<'a, str>,
    pub(super) gift: bool,
    pub(super) coupon: Option<&'a str>,
    #[serde(serialize_with = "as_text")]
    pub(super) total: &'a RawValue,
}

fn as_text<S: Serializer>(value: &RawValue, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(value.get())
}

#[derive(Default, Serialize)]
struct XmlRow<'a> {
    id: String,
    status: Cow<'a, str>,
    email: Cow<'a, str>,
    total: Cow<'a, str>,
}

impl Context {
    pub(super) async fn copy(&self, out: &mut impl Write) -> Result<()> {
        self.each_line(|line| {
            validate(line)?;
            Ok(write_line(out, line)?)
        })
        .await
    }

    pub(super) async fn pretty(&self, out: &mut impl Write) -> Result<()> {
        let body = self.whole_source().await?;
        for record in serde_json::from_slice::<Page>(&body)?.results {
            record.get().lines().try_for_each(|line| out.write_all(line.trim_ascii_start().as_bytes()))?;
            out.write_all(b"\n")?;
        }
        Ok(())
    }

    pub(super) fn csv_in(&self, out: &mut impl Write) -> Result<()> {
        let path = self.arguments.dir.join(&self.arguments.source);
        let mut reader = csv::ReaderBuilder::new().buffer_capacity(BUFFER).from_path(path)?;
        let (header, mut record) = (reader.headers()?.clone(), csv::StringRecord::new());
        while reader.read_record(&mut record)? {
            serde_json::Serializer::new(&mut *out).collect_map(header.iter().zip(&record))?;
            out.write_all(b"\n")?;
        }
        Ok(())
    }

    pub(super) async fn csv_out(&self, out: &mut impl Write) -> Result<()> {
        let mut csv = csv::WriterBuilder::new().buffer_capacity(BUFFER).from_writer(out);
        self.each_line(|line| Ok(csv.serialize(serde_json::from_str::<Order>(line)?)?)).await?;
        Ok(csv.flush()?)
    }

    /// Counts on the names that it wants meaning one thing each, as the workload's do.
    pub(super) async fn xml(&self, out: &mut impl Write) -> Result<()> {
        let body = self.whole_source().await?;
        let mut reader = quick_xml::Reader::from_str(str::from_utf8(&body)?);
        let mut row = XmlRow::default();
        loop {
            match reader.read_event()? {
                Event::Start(tag) => {
                    let cell = match tag.name().0 {
                        "status" => &mut row.status,
                        "email" => &mut row.email,
                        "total" => &mut row.total,
                        "order" => {
                            let id = tag.try_get_attribute("id")?.context("an order has no id")?;
                            row.id = unescape(&id.value)?.into_owned();
                            continue;
                        }
                        _ => continue,
                    };
                    *cell = match reader.read_text(tag.name())?.into_inner() {
                        Cow::Borrowed(text) => unescape(text)?,
                        Cow::Owned(text) => unescape(&text)?.into_owned().into(),
                    };
                }
                Event::End(tag) if tag.name().0 == "order" => write_json(out, &std::mem::take(&mut row))?,
                Event::Eof => return Ok(()),
                _ => {}
            }
        }
    }

    /// At zstd's default level, which is flumen's too.
    pub(super) async fn zstd_out(&self, out: &mut impl Write) -> Result<()> {
        let mut encoder = zstd::Encoder::new(out, zstd::DEFAULT_COMPRESSION_LEVEL)?;
        let mut buffered = BufWriter::with_capacity(BUFFER, &mut encoder);
        self.copy(&mut buffered).await?;
        buffered.into_inner().map_err(|error| error.into_error())?;
        encoder.finish()?;
        Ok(())
    }
}
