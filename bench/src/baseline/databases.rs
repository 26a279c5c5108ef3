//! Peers that fill and read the table `orders`.

use std::io::Write;
use std::pin::pin;

use anyhow::Result;
use bytes::Bytes;
use futures_util::{SinkExt, TryStreamExt};
use rusqlite::{Connection, params};
use serde::Serialize;
use tokio_postgres::NoTls;

use super::{BUFFER, Context, Order, next_line, write_json, write_line};

#[derive(Serialize)]
struct SqliteRow<'a> {
    id: i64,
    created_at: &'a str,
    status: &'a str,
    trace: i64,
    customer: &'a str,
    items: &'a str,
    note: &'a str,
    gift: i64,
    coupon: Option<&'a str>,
    total: f64,
}

impl Context {
    /// One prepared statement, in one transaction.
    pub(super) async fn sqlite_out(&self) -> Result<()> {
        let database = Connection::open(&self.arguments.database)?;
        database.execute_batch(
            "BEGIN; CREATE TABLE IF NOT EXISTS orders (id INTEGER, created_at TEXT, status TEXT, trace INTEGER,
             customer TEXT, items TEXT, note TEXT, gift BOOLEAN, coupon, total REAL); DELETE FROM orders",
        )?;
        let mut insert = database.prepare("INSERT INTO orders VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?;
        self.each_line(|line| {
            let Order { id, created_at, status, trace, customer, items, note, gift, coupon, total } =
                serde_json::from_str(line)?;
            let (customer, items, total) = (customer.get(), items.get(), total.get().parse::<f64>()?);
            insert.execute(params![
                id, created_at, status, trace, customer, items, &*note, gift, coupon, total
            ])?;
            Ok(())
        })
        .await?;
        Ok(database.execute_batch("COMMIT")?)
    }

    pub(super) fn sqlite_in(&self, out: &mut impl Write) -> Result<()> {
        let database = Connection::open(&self.arguments.database)?;
        let mut select = database.prepare("SELECT * FROM orders")?;
        let mut rows = select.query([])?;
        while let Some(row) = rows.next()? {
            let text = |column| anyhow::Ok(row.get_ref(column)?.as_str()?);
            let row = SqliteRow {
                id: row.get(0)?,
                created_at: text(1)?,
                status: text(2)?,
                trace: row.get(3)?,
                customer: text(4)?,
                items: text(5)?,
                note: text(6)?,
                gift: row.get(7)?,
                coupon: row.get_ref(8)?.as_str_or_null()?,
                total: row.get(9)?,
            };
            write_json(out, &row)?;
        }
        Ok(())
    }

    /// Streams CSV into one `COPY`.
    pub(super) async fn postgres_out(&self) -> Result<()> {
        const PREPARE: &str =
            "BEGIN; CREATE TABLE IF NOT EXISTS orders (id bigint, created_at text, status text,
            trace bigint, customer jsonb, items jsonb, note text, gift boolean, coupon text, total numeric);
            TRUNCATE orders";
        let database = self.connect().await?;
        database.batch_execute(PREPARE).await?;
        let mut copy = pin!(database.copy_in("COPY orders FROM STDIN (FORMAT csv)").await?);
        let writer =
            || csv::WriterBuilder::new().has_headers(false).from_writer(Vec::with_capacity(2 * BUFFER));
        let (mut body, mut buffer, mut csv) =
            (self.get_stream(&self.arguments.source).await?, String::new(), writer());
        while let Some(line) = next_line(&mut body, &mut buffer).await? {
            csv.serialize(serde_json::from_str::<Order>(line)?)?;
            if csv.get_ref().len() >= BUFFER {
                copy.send(Bytes::from(std::mem::replace(&mut csv, writer()).into_inner()?)).await?;
            }
        }
        copy.send(Bytes::from(csv.into_inner()?)).await?;
        copy.finish().await?;
        Ok(database.batch_execute("COMMIT").await?)
    }

    /// Has the server write the JSON.
    pub(super) async fn postgres_in(&self, out: &mut impl Write) -> Result<()> {
        let database = self.connect().await?;
        let mut rows =
            pin!(database.query_raw("SELECT row_to_json(orders)::text FROM orders", [0_i32; 0]).await?);
        while let Some(row) = rows.try_next().await? {
            write_line(out, row.try_get(0)?)?;
        }
        Ok(())
    }

    async fn connect(&self) -> Result<tokio_postgres::Client> {
        let (client, connection) = tokio_postgres::connect(&self.arguments.database, NoTls).await?;
        tokio::spawn(connection);
        Ok(client)
    }
}
