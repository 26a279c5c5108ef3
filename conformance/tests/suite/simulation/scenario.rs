//! What a seed decides before the run: the job, the server's habits, the consumer, and the rows that are due.

use std::time::Duration;

use fastrand::Rng;

use super::world::Fault;

/// Every credential holds this word.
pub const SECRET: &str = "hush";

#[derive(Debug)]
pub struct Scenario {
    pub steps: Vec<Step>,
    pub auth: Auth,
    /// The server's limit on streams, if it speaks HTTP/2.
    pub http2: Option<u32>,
    pub max_connections: usize,
    /// The time between two starts.
    pub interval: Option<Duration>,
    pub is_ordered: bool,
    /// Whether the job allows more retries than there can be faults.
    pub is_patient: bool,
    pub limit: Option<usize>,
    /// The most faults, after which the world is healthy.
    pub faults: u32,
    /// The only kind of fault, in a scenario that dwells on one of the hardest.
    pub favourite: Option<Fault>,
    /// Whether each of the first answers breaks off, in a scenario about joining the pieces of one long body.
    pub is_torn: bool,
    /// Whether the records are replaced by others once they have been served.
    pub changes: bool,
    /// How long the consumer rests after each block.
    pub rest: Duration,
    /// How the run is stopped, and after how many events.
    pub cancel: Option<(Cancel, usize)>,
    /// How many records the first step finds.
    records: u64,
}

#[derive(Debug)]
pub struct Step {
    pub work: Work,
    pub concurrency: usize,
    is_adaptive: bool,
    /// Whether the server redirects it to another origin.
    pub is_moved: bool,
    pub has_length: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Work {
    Export {
        is_array: bool,
        has_ranges: bool,
        is_gzip: bool,
    },
    Events {
        resume: Resume,
        /// Whether only every third event has an ID.
        is_sparse: bool,
        is_marked: bool,
        is_followed: bool,
    },
    /// The job asks for [`PAGE`] records, and the server gives at most `most`.
    Pages {
        style: Style,
        most: usize,
        has_total: bool,
    },
    Enrich,
    /// A `send` if it has a `batch`, and otherwise an `enrich`.
    Post {
        batch: Option<usize>,
        has_key: bool,
        /// Whether the server answers 413 to more than one row.
        is_picky: bool,
    },
}

pub const PAGE: usize = 3;

/// What a server makes of `Last-Event-ID`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Resume {
    After,
    At,
    /// It goes back by three events.
    Before,
    Ignored,
    NoIds,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    Link,
    NextUrl,
    Cursor,
    Offset,
    Page,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Auth {
    Bearer,
    QueryKey,
    /// With tokens that live this many seconds.
    OAuth2(u64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cancel {
    Interrupt,
    Drop,
}

fn pick<T: Copy, const N: usize>(random: &mut Rng, choices: [T; N]) -> T {
    choices[random.usize(..N)]
}

fn one_in(random: &mut Rng, n: u32) -> bool {
    random.u32(..n) == 0
}

/// A record that any parser which rounds or respells would change.
pub fn record(id: u64, edition: u32) -> String {
    format!(r#"{{"id":{id},"sum":12345678901234567890.10,"text":"é\u00e9\n]","edition":{edition}}}"#)
}

impl Scenario {
    pub fn draw(random: &mut Rng) -> Self {
        if one_in(random, 4) { Self::torn(random) } else { Self::any(random) }
    }

    /// One body that streams, and breaks off a few times after some of its rows have left.
    fn torn(random: &mut Rng) -> Self {
        let work = match random.u32(..3) {
            0 => Work::Export { is_array: false, has_ranges: random.bool(), is_gzip: false },
            _ => Work::events(random),
        };
        let step = Step { is_moved: false, has_length: false, ..Step::draw(random, work) };
        Self {
            steps: vec![step],
            auth: Auth::Bearer,
            is_ordered: true,
            is_patient: true,
            faults: random.u32(1..5),
            favourite: Some(Fault::BodyReset),
            is_torn: true,
            changes: work.is_refetched() && random.bool(),
            limit: None,
            cancel: None,
            records: random.u64(6..30),
            ..Self::any(random)
        }
    }

    fn any(random: &mut Rng) -> Self {
        let mut works = vec![Work::listing(random)];
        match random.u32(..10) {
            0..3 => {}
            3..5 => works.push(Work::listing(random)),
            5 => works.extend([Work::listing(random), Work::Enrich]),
            6 => works.push(Work::Enrich),
            7 => works.push(Work::Post { batch: None, has_key: random.bool(), is_picky: false }),
            _ => works.push(Work::Post {
                batch: Some(random.usize(1..6)),
                has_key: random.bool(),
                is_picky: random.bool(),
            }),
        }
        let is_lone_body = matches!(works[..], [work] if work.is_refetched());
        let ends_in_listing = works.last().is_some_and(|work| work.is_listing());
        let records = random.u64(..[12, 6, 4][works.len() - 1]);
        let steps: Vec<_> = works.into_iter().map(|work| Step::draw(random, work)).collect();
        // Feeds that are followed side by side cannot wait for each other's end.
        let mingles =
            steps[1..].iter().any(|step| matches!(step.work, Work::Events { is_followed: true, .. }));
        let is_ordered = !one_in(random, 5) && !mingles;
        Self {
            auth: pick(random, [Auth::Bearer, Auth::QueryKey, Auth::OAuth2(2), Auth::OAuth2(3600)]),
            http2: pick(random, [None, None, None, Some(1), Some(100)]),
            max_connections: steps.len() + pick(random, [0, 0, 1, 20]),
            interval: one_in(random, 5).then(|| Duration::from_millis(pick(random, [50, 250]))),
            is_ordered,
            is_patient: !one_in(random, 6),
            limit: (is_ordered && ends_in_listing && one_in(random, 8)).then(|| random.usize(1..8)),
            faults: pick(random, [0, 1, 1, 2, 3, 4, 8]),
            favourite: match steps[steps.len() - 1].work {
                Work::Post { .. } => pick(random, [None, None, Some(Fault::WireClosed)]),
                _ => pick(random, [None, Some(Fault::BodyReset)]),
            },
            is_torn: false,
            changes: is_lone_body && random.bool(),
            rest: Duration::from_millis(pick(random, [0, 0, 0, 7, 2500])),
            // A `send` is stopped more often, since it is then continued.
            cancel: match steps.iter().any(|step| step.work.is_send()) && random.bool() {
                true => Some((Cancel::Interrupt, random.usize(5..25))),
                false => one_in(random, 6)
                    .then(|| (pick(random, [Cancel::Interrupt, Cancel::Drop]), random.usize(1..20))),
            },
            records,
            steps,
        }
    }

    pub fn job(&self) -> String {
        let auth = match self.auth {
            Auth::Bearer => format!("type = 'bearer', token = '{SECRET}-token'"),
            Auth::QueryKey => format!("type = 'api_key', query = 'key', value = '{SECRET}-key'"),
            Auth::OAuth2(_) => format!(
                "type = 'oauth2', token_url = 'http://auth.test/', client_id = 'simulation', \
                 client_secret = '{SECRET}-client', client_auth = 'body'"
            ),
        };
        let mut job = format!(
            "[connections.api]\nbase_url = 'http://api.test'\nauth = {{ {auth} }}\n\
             headers = {{ X-Tenant = '{SECRET}-tenant' }}\nhttp = '{}'\nrate = {}\n\
             pool = {{ max_connections = {}, idle = '4s' }}\ntimeout = {{ connect = '1s', read = '2s' }}\n\
             retry = {{ times = {}, delay = '20ms', max_delay = '300ms' }}\n",
            if self.http2.is_some() { "2" } else { "1.1" },
            self.interval.map_or(0, |interval| 1000 / interval.as_millis()),
            self.max_connections,
            if self.is_patient { 100 } else { 1 },
        );
        for (index, step) in self.steps.iter().enumerate() {
            let parent = if index == 0 { "0" } else { "{{ row.id }}" };
            let query = if step.work.is_send() { String::new() } else { format!("?of={parent}") };
            job += &format!("[[step]]\nurl = '/{index}{query}'\n{}\n", step.work.settings());
            job += &match step.concurrency {
                most if step.is_adaptive => format!("concurrency = {{ auto = {most} }}\n"),
                exactly => format!("concurrency = {exactly}\n"),
            };
            if index > 0 {
                job += &format!("ordered = {}\n", self.is_ordered);
            }
        }
        job.extend(self.limit.map(|limit| format!("limit = {limit}\n")));
        job
    }

    /// The IDs in the listing for the record `parent`, or in the first listing for 0.
    pub fn children(&self, parent: u64) -> Vec<u64> {
        let count = if parent == 0 { self.records } else { (parent + self.records) % 5 };
        (1..=count).map(|child| parent * 100 + child).collect()
    }

    /// The IDs of the records that reach the last step's end.
    pub fn ids(&self) -> Vec<u64> {
        let listings = self.steps.iter().filter(|step| step.work.is_listing());
        let mut ids = listings.fold(vec![0], |ids, _| ids.iter().flat_map(|&id| self.children(id)).collect());
        ids.truncate(self.limit.unwrap_or(usize::MAX));
        ids
    }

    /// The output of a complete run.
    pub fn rows(&self, edition: u32) -> Vec<String> {
        let row = |id| match self.last().work {
            work if work.is_send() => None,
            work if work.is_listing() => Some(record(id, edition)),
            _ => Some(record(id, edition).replace('}', &format!(r#","echo":{id}}}"#))),
        };
        self.ids().into_iter().filter_map(row).collect()
    }

    pub fn last(&self) -> &Step {
        &self.steps[self.steps.len() - 1]
    }

    /// Whether every request may be sent again.
    pub fn is_repeatable(&self) -> bool {
        !matches!(self.last().work, Work::Post { has_key: false, .. })
    }
}

impl Step {
    fn draw(random: &mut Rng, work: Work) -> Self {
        Self {
            work,
            concurrency: pick(random, [1, 2, 5]),
            is_adaptive: one_in(random, 3),
            is_moved: !work.is_post() && one_in(random, 6),
            has_length: !matches!(work, Work::Events { .. }) && random.bool(),
        }
    }
}

impl Work {
    fn listing(random: &mut Rng) -> Self {
        match random.u32(..4) {
            0 => Self::Export {
                is_array: one_in(random, 3),
                has_ranges: random.bool(),
                is_gzip: one_in(random, 5),
            },
            1 => Self::events(random),
            _ => Self::Pages {
                style: pick(random, [Style::Link, Style::NextUrl, Style::Cursor, Style::Offset, Style::Page]),
                most: pick(random, [PAGE - 1, PAGE]),
                has_total: random.bool(),
            },
        }
    }

    fn events(random: &mut Rng) -> Self {
        let resume =
            pick(random, [Resume::After, Resume::At, Resume::Before, Resume::Ignored, Resume::NoIds]);
        let is_followed = resume != Resume::NoIds && resume != Resume::Ignored && one_in(random, 3);
        Self::Events {
            resume,
            is_sparse: random.bool(),
            is_marked: is_followed || random.bool(),
            is_followed,
        }
    }

    /// Whether nothing but its bytes tells where a body goes on.
    fn is_refetched(self) -> bool {
        matches!(self, Self::Export { .. } | Self::Events { resume: Resume::NoIds, .. })
    }

    fn is_listing(self) -> bool {
        matches!(self, Self::Export { .. } | Self::Events { .. } | Self::Pages { .. })
    }

    pub fn is_post(self) -> bool {
        matches!(self, Self::Post { .. })
    }

    pub fn is_send(self) -> bool {
        matches!(self, Self::Post { batch: Some(_), .. })
    }

    fn settings(self) -> String {
        const ENRICH: &str = "mode = 'enrich'\nfields = { echo = '$.echo' }";
        match self {
            Self::Export { .. } | Self::Events { is_marked: false, .. } => String::new(),
            Self::Events { is_followed, .. } => {
                format!("stream = {{ until = \"event.data = '[DONE]'\", follow = {is_followed} }}")
            }
            Self::Pages { style, has_total, .. } => {
                let paginate = match style {
                    Style::Link => "type = 'link'".into(),
                    Style::NextUrl => "type = 'next_url', from = '$.next'".into(),
                    Style::Cursor => "type = 'cursor', from = '$.next', into = 'query.from'".into(),
                    Style::Offset => format!("type = 'offset', into = 'query.from', size = {PAGE}"),
                    Style::Page => "type = 'page'".into(),
                };
                let total = if has_total { "total = '$.total'" } else { "" };
                format!("records = '$.data'\npaginate = {{ {paginate} }}\n{total}")
            }
            Self::Enrich => ENRICH.into(),
            Self::Post { batch, has_key, .. } => {
                let mode = match batch {
                    Some(size) => format!("mode = 'send'\nbatch = {{ size = {size}, wait = '50ms' }}"),
                    None => format!("{ENRICH}\njson = ['{{{{ row }}}}']"),
                };
                format!("{mode}\n{}", if has_key { "idempotency_key = true" } else { "" })
            }
        }
    }
}
