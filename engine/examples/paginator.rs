//! Pages through a listing with the state machine alone: `cargo run --example paginator`.

use flumen::paging::{self, Page, Pager, Style, Target, Unit};

/// Stands for any client. This server gives at most 30 records, whatever is asked.
fn fetch(offset: u64) -> Vec<String> {
    (offset..100).take(30).map(|id| format!(r#"{{"id":{id}}}"#)).collect()
}

fn main() -> Result<(), paging::Error> {
    let mut pager = Pager::new(Style::Counted { unit: Unit::Records, first: 0, size: Some(50) }, None);
    while let &Target::Count(offset) = pager.target() {
        let records = fetch(offset);
        let overlap = pager.overlap(records.iter().map(String::as_bytes));
        let end = pager.advance(Page {
            records: records.len() as u64,
            overlap: overlap as u64,
            fingerprint: paging::digest(records.concat().as_bytes()),
            digests: records.iter().map(|record| paging::digest(record.as_bytes())).collect(),
            ..Page::default()
        })?;
        records[overlap..].iter().for_each(|record| println!("{record}"));
        if end.is_some() {
            break;
        }
    }
    Ok(())
}
