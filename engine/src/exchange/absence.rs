//! Telling an empty page from a mistyped `records`, when a JSONPath that can match many finds nothing.

use flumen_codecs::json::span::{self, Kind};
use flumen_codecs::json::{Key, Path};
use flumen_codecs::{Error, ErrorKind, Place};

/// The steps of a path that ask for one key, after those that it starts with.
#[derive(Debug)]
pub(super) struct Lookups(Vec<Lookup>);

#[derive(Debug)]
struct Lookup {
    /// The path up to the step.
    holders: Path,
    /// The path with the step.
    found: Path,
    key: Key,
    /// Whether the key may be at any depth: `..`.
    is_deep: bool,
}

/// How far a path came that has no match.
#[derive(Debug, Default)]
pub(super) struct Miss {
    /// How many of its lookups found their key.
    passed: usize,
    /// What is wrong, unless the next had nothing to look into.
    error: Option<Error>,
}

impl Lookups {
    pub fn of(path: &Path) -> Self {
        let text = path.to_string();
        let parse = |text: &str| Path::parse(text.trim_end()).ok();
        // A dot or bracket within a step leaves no path before it.
        let ends = text.match_indices(['.', '[']).map(|(at, _)| at).chain([text.len()]);
        let prefixes: Vec<_> = ends.filter_map(|end| Some((end, parse(&text[..end])?))).collect();
        let lookup = |[(start, holders), (end, found)]: &[(usize, Path); 2]| {
            let step = &text[*start..*end];
            let dot = if step.trim_start_matches('.').starts_with('[') { "" } else { "." };
            let key = parse(&format!("${dot}{}", step.trim_start_matches('.')))?.keys()?.first()?.clone();
            Some(Lookup {
                holders: holders.clone(),
                found: found.clone(),
                key,
                is_deep: step.starts_with(".."),
            })
        };
        Self(prefixes.array_windows().skip(path.leading_keys().len()).filter_map(lookup).collect())
    }

    /// Where the path ends in a `document` that has no match.
    pub fn miss(&self, document: &[u8]) -> Miss {
        let passed = self.0.iter().take_while(|lookup| lookup.found.first(document).is_some()).count();
        Miss { passed, error: self.0.get(passed).and_then(|lookup| lookup.absence(document)) }
    }
}

impl Lookup {
    fn absence(&self, document: &[u8]) -> Option<Error> {
        let mut holders = Vec::new();
        self.holders.select(document, &mut holders);
        let (what, sample) = match self.is_deep {
            true => ("no value at any depth", holders.into_iter().find_map(content)?),
            false => ("no element of the list", *holders.first()?),
        };
        let missing = span::describe_missing(sample, std::slice::from_ref(&self.key));
        Some(no_match(format!("{what} has what `records` names; in one of them, {missing}")))
    }
}

impl Miss {
    /// The miss of two slices of one list together.
    pub fn or_nearer(self, later: Self) -> Self {
        if (later.passed, later.error.is_some()) > (self.passed, self.error.is_some()) { later } else { self }
    }

    /// Fails unless the page is empty.
    pub fn verdict(self) -> Result<(), Error> {
        self.error.map_or(Ok(()), Err)
    }
}

pub(super) fn no_match(message: String) -> Error {
    Error::new(ErrorKind::NoMatch, Place::default(), message)
}

/// What shows that `page` is not empty: a record in a list other than its links or, if nothing in it is empty or
/// null, the page itself.
fn content(page: &[u8]) -> Option<&[u8]> {
    let (mut open, mut has_gap) = (vec![page], false);
    while let Some(value) = open.pop() {
        match span::kind(value) {
            Kind::Object => {
                has_gap |= span::members(value).next().is_none();
                let is_links = |key| ["link", "links", "_links"].iter().any(|name| span::is_named(key, name));
                open.extend(span::members(value).filter(|(key, _)| !is_links(key)).map(|(_, value)| value));
            }
            Kind::Array => match span::elements(value).next() {
                Some(first) if matches!(span::kind(first), Kind::Object | Kind::Array) => return Some(first),
                first => has_gap |= first.is_none(),
            },
            kind => has_gap |= kind == Kind::Null,
        }
    }
    (!has_gap).then_some(page)
}
