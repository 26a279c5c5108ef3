//! Reads the rows of a paged API as a stream: `cargo run --example stream_rows -- URL`.

use std::error::Error;

use flumen::{Job, Options, Overrides};
use futures_util::TryStreamExt;

const JOB: &str = r#"
[[step]]
url = "{{ var.url }}"
paginate = { type = "link" }
"#;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let url = std::env::args().nth(1).ok_or("name a URL")?;
    let job = Job::parse(JOB, ".", Overrides { vars: vec![("url".into(), url)], ..Overrides::default() })?;
    let mut blocks = job.stream(Options::default());
    while let Some(block) = blocks.try_next().await? {
        for row in &block {
            println!("{}", str::from_utf8(row)?);
        }
    }
    Ok(())
}
