//! What a step's references and conditions read, and so what must be kept of a response.

use super::plan::{IdempotencyKey, Mode, Paging, PagingKind, RecordsPath, Rule, StepPlan};
use crate::expr::{Condition, Fields, Reference, Root};

/// What a step's settings ask of each response, worked out once.
#[derive(Debug, Default)]
pub(super) struct Needs {
    /// Something reads the records, so the body must be parsed.
    pub records: bool,
    /// Something reaches into records by JSONPath or a column's name.
    pub json: bool,
    /// Records must be JSON, since something looks for their members.
    pub members: bool,
    /// Something reads `http.body`.
    pub body: bool,
    /// Something reads a part of a document that splitting it would take away.
    pub document: bool,
    /// No row can be built before the body has ended.
    pub end: bool,
    /// Something looks at the response's body as a whole, whether or not it has records.
    pub subject: bool,
    /// Something reads a page's last record.
    pub last: bool,
    /// Something reads `http.`, and so may ask how long the response took.
    pub elapsed: bool,
    /// A request is rendered from the page before it.
    pub previous: bool,
    /// Something reads `event.`.
    pub events: bool,
    /// Records must be events, since `event.` is read of each.
    pub only_events: bool,
    /// Something reads `token.`.
    pub token: bool,
}

impl Needs {
    pub fn of(plan: &StepPlan) -> Self {
        let response = &plan.response;
        let mut on_records: Vec<&Reference> = response.fields.iter().flat_map(Fields::references).collect();
        on_records
            .extend(response.filter.iter().chain(&response.stream.until).flat_map(Condition::references));
        let mut on_page: Vec<&Reference> = response.total.iter().collect();
        for bookmark in &response.bookmarks {
            if bookmark.is_max { &mut on_records } else { &mut on_page }.push(&bookmark.from);
        }
        on_page.extend(plan.rules.iter().flat_map(|rule| &rule.when).flat_map(Condition::references));
        on_page.extend(response.poll.iter().flat_map(|poll| poll.until.references()));
        if let Paging::On(paging) = &plan.paging {
            if let PagingKind::NextUrl { from } | PagingKind::Cursor { from, .. } = &paging.kind {
                on_page.push(from);
            }
            on_page.extend(paging.until.iter().flat_map(Condition::references));
            on_page.extend(paging.next.iter().flat_map(|next| next.references()));
        }
        let mut on_request: Vec<&Reference> = plan.request.references().collect();
        if let Some(IdempotencyKey::Template(key)) = &plan.idempotency_key {
            on_request.extend(key.references());
        }
        let any = |test: &dyn Fn(&Reference) -> bool| {
            on_records.iter().chain(&on_page).chain(&on_request).any(|reference| test(reference))
        };
        let has_root = |root: Root| any(&|reference| reference.root() == root);
        let is_body = |reference: &Reference| reference.root() == Root::Http && reference.reads_body();
        let keys = match &response.records {
            Some(RecordsPath::Json(path)) => path.leading_keys(),
            _ => &[],
        };
        let has_results = plan.batch.as_ref().is_some_and(|batch| batch.results.is_some());
        let body = any(&is_body) || has_results || plan.mode == Mode::Capture;
        let subject = on_page.iter().any(|reference| reads_subject(reference));
        let merges = plan.mode == Mode::Enrich && response.fields.is_none();
        Self {
            records: plan.mode == Mode::Fetch
                || merges
                || response.records.is_some()
                || response.stream.until.is_some()
                || on_records.iter().any(|reference| reads_subject(reference)),
            json: merges
                || response.columns.is_some()
                || matches!(response.records, Some(RecordsPath::Json(_)))
                || any(&|reference| {
                    matches!(reference.root(), Root::Subject | Root::Column) && !reference.is_batch()
                }),
            members: response.columns.is_some()
                || matches!(response.records, Some(RecordsPath::Json(_)))
                || !has_root(Root::Xml)
                    && on_records
                        .iter()
                        .filter_map(|reference| reference.path())
                        .any(|path| !path.leading_keys().is_empty()),
            document: body
                || response.whole_page
                || on_page.iter().any(|reference| match reference.path() {
                    Some(path) => path.reaches_into(keys),
                    None if let (Some(path), Some(RecordsPath::Xml(records))) =
                        (reference.xpath(), &response.records) =>
                    {
                        path.reaches_into(records)
                    }
                    None => reference.root() == Root::Column,
                }),
            end: plan.mode != Mode::Fetch
                || response.whole_page
                || on_records.iter().any(|reference| is_body(reference))
                || response.poll.as_ref().is_some_and(|poll| reads_content(&poll.until)),
            subject,
            last: subject || has_root(Root::Page),
            elapsed: has_root(Root::Http) || plan.mode == Mode::Capture,
            previous: matches!(&plan.paging, Paging::On(paging) if paging.next.is_some())
                || on_request.iter().any(|reference| reference.root() == Root::Page),
            events: has_root(Root::Event),
            only_events: on_records.iter().any(|reference| reference.root() == Root::Event),
            token: has_root(Root::Token),
            body,
        }
    }
}

impl Rule {
    /// Whether the rule can be tried only on a body or record.
    pub(super) fn reads_content(&self) -> bool {
        self.when.as_ref().is_some_and(reads_content)
    }
}

/// Whether `condition` needs more than the head of a response.
pub(super) fn reads_content(condition: &Condition) -> bool {
    condition.references().any(|reference| reads_subject(reference) || reference.reads_body())
}

fn reads_subject(reference: &Reference) -> bool {
    matches!(reference.root(), Root::Subject | Root::Xml | Root::Column | Root::Event)
}
