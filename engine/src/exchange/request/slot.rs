//! The place in a request that takes a cursor, an offset or a page size.

use std::fmt;

use flumen_codecs::Limits;
use flumen_codecs::json::span::{self, Kind};
use flumen_codecs::json::{self, Key};
use http::header::{CONTENT_TYPE, HeaderName, HeaderValue};

use super::headers::{append, header_name, header_value};
use super::media::{self, Media};
use super::parameter::{name_of, write_pairs};
use crate::client::Request;
use crate::expr::{Error, Escape, SyntaxError, each_item, parse_keys, text_of};
use crate::net::Url;

/// The most keys in `body.a.b`.
const MAX_KEYS: usize = 64;

/// `into` or `size_into`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Slot {
    /// `query.X`.
    Query(String),
    /// `header.X`.
    Header(HeaderName),
    /// `body.a.b`, in a JSON body or a form.
    Body(Vec<Key>),
}

impl Slot {
    /// Parses `query.X`, `header.X` or `body.a.b`. All that follows `query.` is the name, dots and brackets too.
    pub fn parse(text: &str) -> Result<Self, SyntaxError> {
        let error = |message| SyntaxError { offset: 0, message };
        match text.split_once(['.', '[']) {
            Some(("query", name)) if !name.is_empty() && text.starts_with("query.") => {
                Ok(Self::Query(name.into()))
            }
            Some(("header" | "headers", name)) => {
                header_name(name).map(Self::Header).map_err(|why| error(why.message))
            }
            Some(("body", _)) => match parse_keys(text, "body".len())? {
                keys if keys.len() > MAX_KEYS => {
                    Err(error(format!("the place is more than {MAX_KEYS} keys deep")))
                }
                keys => Ok(Self::Body(keys)),
            },
            _ => Err(error("expected `query.NAME`, `header.NAME` or `body.a.b`".into())),
        }
    }

    /// Puts the JSON `value` there, in place of any that is. In a query, header or form a list repeats the name.
    pub fn put(&self, request: &mut Request, value: &[u8]) -> Result<(), Error> {
        let put = match self {
            Self::Query(name) => put_in_query(request, name, value),
            Self::Header(name) => put_in_header(request, name, value),
            Self::Body(keys) => put_in_body(request, keys, value),
        };
        put.map_err(|error| Error::new(format!("cannot fill `{self}`: {}", error.message)).at("paginate"))
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Query(name) => write!(f, "query.{name}"),
            Self::Header(name) => write!(f, "header.{name}"),
            Self::Body(keys) => write!(f, "body{}", span::path_text(keys).trim_start_matches('$')),
        }
    }
}

fn put_in_query(request: &mut Request, name: &str, value: &[u8]) -> Result<(), Error> {
    let mut pairs = Vec::new();
    write_pairs(&mut pairs, name, value)?;
    let query = replace_pairs(request.url.query().unwrap_or_default(), name, &pairs);
    request.url =
        request.url.with_query(Some(&*query).filter(|query| !query.is_empty())).map_err(Error::new)?;
    request.private_query.retain(|(own, _)| name_of(own) != name);
    Ok(())
}

/// `url`, with the parameters called `names` as they are in `model`.
pub fn with_parameters(url: &Url, names: &[String], model: &Url) -> Result<Url, Error> {
    let query = names.iter().fold(url.query().unwrap_or_default().to_owned(), |query, name| {
        let pairs = model.query().unwrap_or_default().split('&').filter(|pair| name_of(pair) == **name);
        replace_pairs(&query, name, pairs.flat_map(|pair| ["&", pair]).collect::<String>().as_bytes())
    });
    url.with_query(Some(&*query).filter(|query| !query.is_empty())).map_err(Error::new)
}

/// `encoded` with `pairs`, each after an `&`, where `name` first is, or else at the end.
fn replace_pairs(encoded: &str, name: &str, pairs: &[u8]) -> String {
    let mut pairs = Some(String::from_utf8_lossy(pairs));
    let mut out = String::new();
    for pair in encoded.split('&').filter(|pair| !pair.is_empty()) {
        if name_of(pair) == name { out.extend(pairs.take()) } else { out.extend(["&", pair]) }
    }
    out.extend(pairs);
    out.get(1..).unwrap_or_default().into()
}

fn put_in_header(request: &mut Request, name: &HeaderName, value: &[u8]) -> Result<(), Error> {
    request.private_headers.remove(name);
    request.headers.remove(name);
    each_item(value).try_for_each(|item| {
        let text = text_of(item).map_err(|why| Error::new(format!("the value {why}")))?;
        append(&mut request.headers, name, header_value(text.as_bytes())?)
    })
}

fn put_in_body(request: &mut Request, keys: &[Key], value: &[u8]) -> Result<(), Error> {
    let content_type = request.headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(media::JSON));
    let media = Media::new(&String::from_utf8_lossy(content_type.as_bytes()), None)?;
    let mut out = Vec::with_capacity(request.body.len() + value.len() + 32);
    if media.escape == Escape::Query {
        let name = form_name(keys);
        write_pairs(&mut out, &name, value)?;
        out = replace_pairs(&String::from_utf8_lossy(&request.body), &name, &media.encode(out)?).into();
    } else if media.charset.is_some() {
        return Err(Error::new("the body is not in UTF-8; place the value with `paginate.next` instead"));
    } else {
        let body = (!request.body.is_empty()).then(|| json::validate(&request.body, &Limits::default()));
        let body = body.transpose().map_err(|_| Error::new("the body is neither JSON nor a form"))?;
        write_with(&mut out, body, keys, value)?;
    }
    request.body = out.into();
    Ok(())
}

/// A form is flat, so `body.page.size` is the field `page.size`.
fn form_name(keys: &[Key]) -> String {
    let name: String = (keys.iter().map(|key| match key {
        Key::Name(name) => format!(".{name}"),
        Key::Index(index) => format!("[{index}]"),
    }))
    .collect();
    name.strip_prefix('.').unwrap_or(&name).into()
}

/// Appends `holder` with `value` at `keys`. Objects that are missing on the way are made.
fn write_with(out: &mut Vec<u8>, holder: Option<&[u8]>, keys: &[Key], value: &[u8]) -> Result<(), Error> {
    let Some((key, deeper)) = keys.split_first() else {
        span::write_compact(out, value);
        return Ok(());
    };
    let holder = holder.filter(|holder| span::kind(holder) != Kind::Null).unwrap_or(b"{}");
    if let Some(old) = span::get(holder, std::slice::from_ref(key)) {
        let start = old.as_ptr().addr() - holder.as_ptr().addr();
        out.extend_from_slice(&holder[..start]);
        write_with(out, Some(old), deeper, value)?;
        out.extend_from_slice(&holder[start + old.len()..]);
        return Ok(());
    }
    let (Key::Name(name), [open @ .., b'}']) = (key, holder) else {
        let noun = span::kind(holder).noun();
        return Err(Error::new(format!("on the way to it, the body has {noun} with no such place")));
    };
    out.extend_from_slice(open);
    out.extend(span::members(holder).next().map(|_| b','));
    span::write_string(out, name);
    out.push(b':');
    write_with(out, None, deeper, value)?;
    out.push(b'}');
    Ok(())
}
