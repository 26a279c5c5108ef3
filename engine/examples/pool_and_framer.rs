//! Counts the records of an NDJSON export with the pool and a framer alone:
//! `cargo run --example pool_and_framer -- URL`.

use std::error::Error;

use flumen::codecs::{Frame, Framer, Limits, Ndjson};
use flumen::net::{Pool, Request, Settings, Timeouts, Url};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let url = Url::parse(&std::env::args().nth(1).ok_or("name a URL")?)?;
    let pool = Pool::new(Settings::default())?;
    let response = pool.send(Request::get(url), &Timeouts::default()).await?;
    if !response.status().is_success() {
        return Err(response.status().to_string().into());
    }

    let (mut body, mut framer) = (response.into_body(), Ndjson::new(Limits::default()));
    let (mut frames, mut records, mut has_ended) = (Vec::new(), 0, false);
    while !has_ended {
        let chunk = body.chunk().await?;
        has_ended = chunk.is_none();
        match chunk {
            Some(chunk) => framer.push(chunk, &mut frames)?,
            None => framer.finish(body.ending(), &mut frames)?,
        }
        for frame in frames.drain(..) {
            match frame {
                Frame::Records(good) => records += good.block.rows(),
                Frame::Invalid(error) => return Err(error.into()),
                _ => {}
            }
        }
    }
    println!("{records} records");
    Ok(())
}
