//! Peers that choose records, or parts of them. Each parses only what it needs.

use std::borrow::Cow;
use std::io::Write;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::{Context, Page, write_json, write_line};

#[derive(Deserialize)]
struct Sale<'a> {
    status: &'a str,
    total: f64,
}

#[derive(Serialize)]
struct Skus<T> {
    skus: Vec<T>,
}

impl Context {
    /// `$.results[?@.total > 5000]`
    pub(super) async fn large_records(&self, out: &mut impl Write) -> Result<()> {
        let body = self.whole_source().await?;
        for record in serde_json::from_slice::<Page>(&body)?.results {
            if serde_json::from_str::<Sale>(record.get())?.total > 5000.0 {
                write_line(out, record.get())?;
            }
        }
        Ok(())
    }
}

/// `status = 'paid' AND total > 5000`
pub fn paid_and_large(line: &str, out: &mut impl Write) -> Result<()> {
    let Sale { status, total } = serde_json::from_str(line)?;
    if status == "paid" && total > 5000.0 {
        write_line(out, line)?;
    }
    Ok(())
}

/// `note LIKE '%kelp%'`
pub fn noted(line: &str, out: &mut impl Write) -> Result<()> {
    #[derive(Deserialize)]
    struct Noted<'a> {
        #[serde(borrow)]
        note: Cow<'a, str>,
    }
    if serde_json::from_str::<Noted>(line)?.note.contains("kelp") {
        write_line(out, line)?;
    }
    Ok(())
}

/// `$.items[?@.price > 500].sku`
pub fn dear_skus(line: &str, out: &mut impl Write) -> Result<()> {
    #[derive(Deserialize)]
    struct Basket<'a> {
        #[serde(borrow)]
        items: Vec<Item<'a>>,
    }
    #[derive(Deserialize)]
    struct Item<'a> {
        #[serde(borrow)]
        sku: &'a RawValue,
        price: f64,
    }
    let Basket { items } = serde_json::from_str(line)?;
    let skus = items.iter().filter(|item| item.price > 500.0).map(|item| item.sku).collect();
    Ok(write_json(out, &Skus { skus })?)
}

/// `$..sku`, which may be anywhere, so no struct can stand for the record.
pub fn all_skus(line: &str, out: &mut impl Write) -> Result<()> {
    fn gather<'a>(value: &'a Value, skus: &mut Vec<&'a Value>) {
        match value {
            Value::Object(members) => {
                skus.extend(members.get("sku"));
                members.values().for_each(|member| gather(member, skus));
            }
            Value::Array(elements) => elements.iter().for_each(|element| gather(element, skus)),
            _ => {}
        }
    }
    let (record, mut skus) = (serde_json::from_str(line)?, Vec::new());
    gather(&record, &mut skus);
    Ok(write_json(out, &Skus { skus })?)
}

/// Keeps the members `f0` to `f49`.
pub fn fifty_fields(line: &str, out: &mut impl Write) -> Result<()> {
    macro_rules! fifty {
        ($($field:ident)*) => {
            #[derive(Deserialize, Serialize)]
            struct Fifty<'a> { $(#[serde(borrow)] $field: Option<&'a RawValue>),* }
        };
    }
    fifty! {
        f0 f1 f2 f3 f4 f5 f6 f7 f8 f9 f10 f11 f12 f13 f14 f15 f16 f17 f18 f19 f20 f21 f22 f23 f24
        f25 f26 f27 f28 f29 f30 f31 f32 f33 f34 f35 f36 f37 f38 f39 f40 f41 f42 f43 f44 f45 f46 f47 f48 f49
    }
    Ok(write_json(out, &serde_json::from_str::<Fifty>(line)?)?)
}
