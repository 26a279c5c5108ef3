//! A request's URL.

use http::Method;

use super::RequestSettings;
use super::parameter::{Parameter, decode, name_of};
use crate::client::Request;
use crate::expr::{Error, Escape, JsonTemplate, Outcome, Scope, Template, scheme_len};
use crate::net::{Origin, Url, UrlError};
use crate::secret::{self, Secret};

/// Room for most values, so that a URL is allocated once.
const SPARE: usize = 48;

#[derive(Clone)]
pub(super) struct Target {
    base: Option<Template>,
    /// `url` up to its query.
    location: Template,
    known: Option<Known>,
    home: Option<Origin>,
    host_varies: bool,
    matrix: Vec<Parameter>,
    query: Vec<Entry>,
}

/// A location that needs no parsing, since only path segments vary.
#[derive(Clone)]
struct Known {
    /// The constant start, with any query that came with it.
    start: Url,
    /// How much of its path comes before `rest`.
    path_len: usize,
    rest: Template,
}

/// One name of the query.
#[derive(Clone)]
enum Entry {
    /// Written in `url` as something other than a literal name, `=` and a value.
    Odd(Template),
    Named {
        parameter: Parameter,
        in_url: bool,
        in_private: bool,
        /// It is the connection's, and gives way to the same name in a URL that a placeholder brings.
        is_default: bool,
    },
}

impl Target {
    pub fn new(settings: &RequestSettings, scope: &Scope) -> Result<Self, Error> {
        let url = settings.url.split_once('#').map_or_else(|| settings.url.clone(), |(url, _)| url);
        let (location, own_query) = url.split_once('?').unwrap_or((url, Template::default()));
        location.forbid_optional().map_err(|error| error.at("url"))?;
        let mut target = Self {
            base: settings.base_url.clone(),
            location,
            known: None,
            home: None,
            host_varies: false,
            matrix: Parameter::all("matrix", &settings.matrix, Escape::Segment, scope)?,
            query: Vec::new(),
        };
        let at_home = target.locate(scope)?;
        target.add_own_query(own_query, at_home, scope)?;
        let is_taken = |name: &String| {
            settings.query.iter().any(|(own, _)| own == name)
                || target.named().any(|own| decode(&own.name) == *name)
        };
        let defaults: Vec<_> = settings.default_query.iter().filter(|(name, _)| !is_taken(name)).collect();
        for (entries, is_default) in [(defaults, true), (settings.query.iter().collect(), false)] {
            for parameter in Parameter::all("query", entries, Escape::Parameter, scope)? {
                let in_private = parameter.is_secret();
                target.query.push(Entry::Named { parameter, in_url: !in_private, in_private, is_default });
            }
        }
        Ok(target)
    }

    /// Works out what the constant start of the location decides, and says whether that is to go home.
    fn locate(&mut self, scope: &Scope) -> Result<bool, Error> {
        let base_is_constant = self.base.as_ref().is_none_or(Template::is_constant);
        if base_is_constant && let Some(base) = self.base_text(scope)? {
            self.home =
                Some(Url::parse(&base).map_err(|why| Error::new(why).at("base_url"))?.origin().clone());
        }
        let (start, rest) = self.location.split_constant();
        let mut text = start.string(scope, Escape::Url).map_err(|error| error.at("url"))?;
        let is_whole = rest.literal().is_some();
        let scheme = scheme_len(text.as_bytes());
        self.host_varies = !is_whole
            && match scheme {
                Some(len) => !text[len..].contains(['/', '?']),
                None => text.is_empty() || (!text.contains('/') && rest.outline("").contains("://")),
            };
        if self.host_varies || (scheme.is_none() && !base_is_constant) {
            return Ok(!self.host_varies);
        }
        let is_simple = is_whole || !(rest.has_raw() || text.contains('?'));
        // A letter stands for the first value, so that the segment it begins is not taken for a dot segment.
        text.extend((!is_whole).then_some('x'));
        let start = self.resolve(&text, scope)?;
        let at_home = *start.origin() == *self.home.get_or_insert_with(|| start.origin().clone());
        if !base_is_constant {
            self.home = None;
        }
        for (name, value) in
            start.query().into_iter().flat_map(|query| form_urlencoded::parse(query.as_bytes()))
        {
            if secret::is_secret_name(&name) {
                Secret::new(value.into());
            }
        }
        if is_simple {
            let path = start.path();
            let path_len = if is_whole { path.len() } else { path.rfind('/').unwrap_or(0) };
            let rest = rest.after(path[path_len..].strip_suffix('x').unwrap_or_default());
            self.known = Some(Known { path_len, rest, start });
        }
        Ok(at_home && base_is_constant)
    }

    /// Adds the pairs written in `url`. A secret there belongs to the host written beside it, if one is.
    fn add_own_query(&mut self, query: Template, at_home: bool, scope: &Scope) -> Result<(), Error> {
        let mut rest = Some(query).filter(|query| query.literal() != Some(""));
        while let Some(query) = rest {
            let pair;
            (pair, rest) = query.split_once('&').map_or((query, None), |(pair, rest)| (pair, Some(rest)));
            let entry = match pair.split_once('=') {
                Some((ref name, value)) if let Some(name) = name.literal() => {
                    let parameter =
                        Parameter::new("url", name, &JsonTemplate::Text(value), Escape::Query, scope)?;
                    let is_secret = parameter.is_secret();
                    let in_url = !(is_secret && self.host_varies);
                    let in_private = is_secret && (at_home || self.host_varies);
                    Entry::Named { parameter, in_url, in_private, is_default: false }
                }
                _ => Entry::Odd(pair),
            };
            self.query.push(entry);
        }
        Ok(())
    }

    fn named(&self) -> impl Iterator<Item = &Parameter> {
        self.query.iter().filter_map(|entry| match entry {
            Entry::Named { parameter, .. } => Some(parameter),
            Entry::Odd(_) => None,
        })
    }

    pub fn home(&self) -> Option<&Origin> {
        self.home.as_ref()
    }

    pub fn host_varies(&self) -> bool {
        self.host_varies
    }

    pub fn has_private(&self) -> bool {
        self.query.iter().any(|entry| matches!(entry, Entry::Named { in_private: true, .. }))
    }

    /// The request to the URL for `scope`, with its secret query pairs kept apart.
    #[inline]
    pub fn render(&self, method: Method, scope: &Scope) -> Result<Request, Error> {
        let at_url = |error: Error| error.at("url");
        let parsed;
        let (start, path_len, rest) = match &self.known {
            Some(Known { start, path_len, rest }) => {
                (start, *path_len, Some(rest).filter(|rest| rest.literal().is_none()))
            }
            None => {
                parsed = self.resolve(&self.location.string(scope, Escape::Url).map_err(at_url)?, scope)?;
                (&parsed, parsed.path().len(), None)
            }
        };
        if rest.is_none() && self.matrix.is_empty() && self.query.is_empty() {
            return Ok(Request::new(method, start.clone()));
        }
        let (mut private_query, mut secrets) = (Vec::new(), Vec::new());
        let mut out = Vec::with_capacity(start.target().len() + SPARE * (1 + self.query.len()));
        out.extend_from_slice(&start.target().as_bytes()[..path_len]);
        if let Some(rest) = rest {
            rest.write(scope, Escape::Path, &mut out).map_err(at_url)?;
        }
        self.matrix.iter().try_for_each(|parameter| parameter.write(scope, b';', &mut secrets, &mut out))?;
        self.write_query(start.query(), scope, &mut out, &mut private_query, &mut secrets)?;
        let url =
            Url::from_parts(start.origin().clone(), out.into()).map_err(|why| Error::new(why).at("url"))?;
        Ok(Request { private_query, secrets, ..Request::new(method, url) })
    }

    /// Appends the query: `given`, which came with the location, and then the entries.
    fn write_query(
        &self,
        given: Option<&str>,
        scope: &Scope,
        out: &mut Vec<u8>,
        private: &mut Vec<(String, String)>,
        held: &mut Vec<Secret>,
    ) -> Result<(), Error> {
        let mark = out.len();
        if let Some(given) = given.filter(|given| !given.is_empty()) {
            out.push(b'&');
            out.extend_from_slice(given.as_bytes());
        }
        let is_given =
            |name: &str| given.is_some_and(|given| given.split('&').any(|pair| name_of(pair) == name));
        for entry in &self.query {
            let start = out.len();
            match entry {
                Entry::Odd(pair) => {
                    out.push(b'&');
                    if pair.render(scope, Escape::Query, out).map_err(|error| error.at("url"))?
                        == Outcome::Omitted
                    {
                        out.truncate(start);
                    }
                }
                Entry::Named { parameter, is_default: true, .. } if is_given(&parameter.name) => {}
                Entry::Named { parameter, in_url, in_private, .. } => {
                    parameter.write(scope, b'&', held, out)?;
                    if *in_private {
                        let written = String::from_utf8_lossy(&out[start..]);
                        let pairs = written.split('&').filter_map(|pair| pair.split_once('='));
                        private.extend(pairs.map(|(name, value)| (name.into(), value.into())));
                    }
                    if !in_url {
                        out.truncate(start);
                    }
                }
            }
        }
        if let Some(first) = out.get_mut(mark) {
            *first = b'?';
        }
        Ok(())
    }

    fn base_text(&self, scope: &Scope) -> Result<Option<String>, Error> {
        let text = self.base.as_ref().map(|base| base.string(scope, Escape::Url));
        text.transpose().map_err(|error| error.at("base_url"))
    }

    /// Parses `location`, after `base_url` and one slash if it is relative.
    fn resolve(&self, location: &str, scope: &Scope) -> Result<Url, Error> {
        let location = location.trim_ascii();
        let base = if scheme_len(location.as_bytes()).is_some() { None } else { self.base_text(scope)? };
        let parsed = match base {
            Some(base) => Url::parse(&append(base.trim_ascii(), location)),
            None => Url::parse(location),
        };
        parsed.map_err(|why| {
            let hint = if why == UrlError::Relative {
                "; write it whole, or give its connection a `base_url`"
            } else {
                ""
            };
            Error::new(format!("{why}{hint}")).at("url")
        })
    }
}

fn append(base: &str, relative: &str) -> String {
    let cut = |url| str::split_once(url, '?').unwrap_or((url, ""));
    let ((base, base_query), (path, query)) =
        (cut(base.split('#').next().unwrap_or_default()), cut(relative));
    let mut url = match path {
        "" => base.to_owned(),
        _ => [base.trim_end_matches('/'), "/", path.trim_start_matches('/')].concat(),
    };
    for (index, query) in [base_query, query].into_iter().filter(|query| !query.is_empty()).enumerate() {
        url.extend([if index == 0 { "?" } else { "&" }, query]);
    }
    url
}
