use std::collections::VecDeque;

use http::HeaderMap;

use super::*;

/// A listing of numbered rows with the habits of real servers.
struct Server {
    /// `None` is a hidden row, which keeps its offset.
    rows: Vec<Option<u64>>,
    page_size: usize,
    unit: Unit,
    fails_far_past_the_end: bool,
}

impl Server {
    fn answer(&self, target: &Target) -> Result<Vec<String>, ()> {
        let Target::Count(count) = *target else { panic!("asked for {target:?}") };
        let start = count as usize * if self.unit == Unit::Pages { self.page_size } else { 1 };
        if self.fails_far_past_the_end && start >= self.rows.len() + self.page_size {
            return Err(());
        }
        Ok(self.rows.iter().skip(start).take(self.page_size).flatten().map(u64::to_string).collect())
    }
}

fn page_of(pager: &Pager, records: &[String]) -> Page {
    Page {
        records: records.len() as u64,
        overlap: pager.overlap(records.iter().map(String::as_bytes)) as u64,
        fingerprint: digest(records.join("\n").as_bytes()),
        digests: records.iter().map(|record| digest(record.as_bytes())).collect(),
        ..Page::default()
    }
}

/// Reads a listing with up to `window` pages fetched ahead, through a stored position if `resumes`.
fn read(server: &Server, style: Style, window: usize, resumes: bool) -> Vec<String> {
    let mut pager = Pager::new(style, Some(10_000));
    let mut fetched = VecDeque::new();
    let mut out = Vec::new();
    loop {
        let answer = match fetched.pop_front() {
            Some((target, answer)) if &target == pager.target() => answer,
            _ => {
                fetched.clear();
                server.answer(pager.target())
            }
        };
        let more: Vec<_> = pager.ahead().take(window).skip(fetched.len()).collect();
        fetched.extend(more.into_iter().map(|target| (target.clone(), server.answer(&target))));
        let records = answer.expect("an error past the end is never used");
        let page = page_of(&pager, &records);
        out.extend_from_slice(&records[page.overlap as usize..]);
        if pager.advance(page).unwrap().is_some() {
            return out;
        }
        if resumes {
            let stored = serde_json::to_string(pager.position()).unwrap();
            pager = Pager::resume(style, None, serde_json::from_str(&stored).unwrap());
        }
    }
}

#[test]
fn random_servers_are_read_exactly() {
    for seed in 0..3000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let size = rng.u64(1..12);
        let page_size = if rng.bool() { size as usize } else { rng.usize(1..=size as usize) };
        let hidden_share = if rng.bool() { 0.0 } else { rng.f32() };
        let mut hidden_run = 0;
        let rows: Vec<_> = (0..rng.u64(0..80))
            .map(|row| {
                // A whole page of hidden rows is an empty page, which is the end.
                hidden_run =
                    if rng.f32() < hidden_share && hidden_run + 1 < page_size { hidden_run + 1 } else { 0 };
                (hidden_run == 0).then_some(row)
            })
            .collect();
        let unit = if rng.bool() { Unit::Records } else { Unit::Pages };
        let server = Server { rows, page_size, unit, fails_far_past_the_end: rng.bool() };
        let expected: Vec<_> = server.rows.iter().flatten().map(u64::to_string).collect();
        let style = Style::Counted { unit, first: 0, size: Some(size) };
        for (window, resumes) in [(0, false), (rng.usize(1..16), false), (3, true)] {
            assert_eq!(read(&server, style, window, resumes), expected, "seed {seed}, window {window}");
        }
    }
}

fn chained(records: u64, fingerprint: u64, next: Option<&str>) -> Page {
    Page { records, fingerprint, next: next.map(|next| Target::Cursor(next.into())), ..Page::default() }
}

#[test]
fn an_empty_page_with_a_cursor_goes_on() {
    let mut pager = Pager::new(Style::Chained, None);
    assert_eq!(pager.advance(chained(2, 1, Some("a"))), Ok(None));
    assert_eq!(pager.advance(chained(0, 0, Some("b"))), Ok(None));
    assert_eq!(pager.advance(chained(0, 0, Some("c"))), Ok(None));
    assert_eq!(pager.advance(chained(1, 2, None)), Ok(Some(End::NoNext)));
}

#[test]
fn loops_are_errors() {
    let mut pager = Pager::new(Style::Chained, None);
    assert_eq!(pager.advance(chained(2, 1, Some("a"))), Ok(None));
    assert_eq!(pager.advance(chained(2, 1, Some("b"))), Err(Error::Loop { page: 2 }));

    let mut pager = Pager::new(Style::Chained, None);
    let answers: Vec<_> = (0..3).map(|_| pager.advance(chained(0, 0, Some("a")))).collect();
    assert_eq!(answers, [Ok(None), Ok(None), Err(Error::Loop { page: 3 })]);
}

#[test]
fn a_server_that_ignores_the_offset_is_a_loop_even_with_short_pages() {
    let mut pager = Pager::new(Style::Counted { unit: Unit::Records, first: 0, size: Some(10) }, None);
    let records = ["1".to_string(), "2".to_string()];
    let error = (0..20).find_map(|_| pager.advance(page_of(&pager, &records)).err());
    assert!(matches!(error, Some(Error::Loop { .. })), "{error:?}");
}

#[test]
fn a_cursor_that_the_server_moves_is_noticed() {
    let mut pager = Pager::new(Style::Chained, None);
    pager.advance(chained(2, 1, Some("scroll"))).unwrap();
    assert!(!pager.position().server_advances());
    pager.advance(chained(2, 2, Some("scroll"))).unwrap();
    assert!(pager.position().server_advances());
}

#[test]
fn totals_end_and_check_a_listing() {
    let style = Style::Counted { unit: Unit::Pages, first: 1, size: None };
    let first = |total| Page { total: Some(total), ..chained(5, 1, None) };
    assert_eq!(Pager::new(style, None).advance(first(5)), Ok(Some(End::Total)));
    assert_eq!(Pager::new(style, None).advance(first(3)), Ok(None));

    let mut pager = Pager::new(style, None);
    assert_eq!(pager.advance(first(12)), Ok(None));
    assert_eq!(pager.ahead().collect::<Vec<_>>(), [Target::Count(3)]);
    assert_eq!(pager.advance(chained(0, 0, None)), Err(Error::Short { total: 12, received: 5 }));
}

#[test]
fn max_pages_fails_only_with_pages_left() {
    assert_eq!(Pager::new(Style::Chained, Some(1)).advance(chained(1, 1, None)), Ok(Some(End::NoNext)));
    assert_eq!(
        Pager::new(Style::Chained, Some(1)).advance(chained(1, 1, Some("a"))),
        Err(Error::MaxPages(1))
    );
}

#[test]
fn hints_are_plain_signs_only() {
    let cases = [
        (r#"{"value":[],"@odata.nextLink":"https://h/x"}"#, Some(r#""$['@odata.nextLink']""#)),
        (r#"{"a":[],"_links":{"next":{"href":"/x?p=2"}}}"#, Some(r#""$._links.next.href""#)),
        (r#"{"a":[],"response_metadata":{"next_cursor":"c"}}"#, Some(r#""$.response_metadata.next_cursor""#)),
        (r#"{"a":[],"nextPageToken":"c"}"#, Some("query.pageToken")),
        (r#"{"link":[{"relation":"next","url":"http://h/2"}]}"#, Some("$.link[?@.relation == 'next'].url")),
        (r#"{"a":[],"next":null}"#, None),
        (r#"{"a":[],"next_cursor":""}"#, None),
        (r#"{"a":[],"next_cursor":"c","has_more":false}"#, None),
        (r#"{"id":1,"next":"https://h/items/2"}"#, None),
        (r#"{"a":[],"next":"Tuesday"}"#, None),
    ];
    for (body, expected) in cases {
        let hint = Hint::find(&HeaderMap::new(), Some(body.as_bytes())).map(|hint| hint.to_string());
        match (&hint, expected) {
            (Some(hint), Some(part)) => assert!(hint.contains(part), "{body}: {hint}"),
            _ => assert_eq!(hint.as_deref(), expected, "{body}"),
        }
    }
}
