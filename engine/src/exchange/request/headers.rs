//! A request's headers, other than those that its body decides.

use http::header::{self, HeaderMap, HeaderName, HeaderValue};

use super::RequestSettings;
use super::media::expand;
use super::parameter::Parameter;
use crate::client::Request;
use crate::expr::{Error, Escape, JsonTemplate, Scope, Template};
use crate::secret::Secret;

/// These describe the message and grant nothing, so they go to any origin.
const PUBLIC: [HeaderName; 6] = [
    header::ACCEPT,
    header::ACCEPT_ENCODING,
    header::ACCEPT_LANGUAGE,
    header::CONTENT_ENCODING,
    header::RANGE,
    header::USER_AGENT,
];

#[derive(Clone, Default)]
pub(super) struct Headers {
    public: HeaderMap,
    private: HeaderMap,
    varying: Vec<Header>,
}

#[derive(Clone)]
struct Header {
    name: HeaderName,
    parameter: Parameter,
    is_public: bool,
    is_secret: bool,
}

impl Headers {
    pub fn new(settings: &RequestSettings, scope: &Scope) -> Result<Self, Error> {
        let accept = setting_or_header(settings.accept.as_ref(), "accept", settings)?;
        let accept = accept.map(|accept| ("accept".to_owned(), JsonTemplate::Text(accept.clone())));
        let own = settings.headers.iter().chain(&accept);
        let defaults = settings.default_headers.iter().filter(|(name, _)| find(own.clone(), name).is_none());
        let mut headers = Self::default();
        for parameter in Parameter::all("headers", defaults.chain(own.clone()), Escape::Text, scope)? {
            let name = header_name(&parameter.name)
                .map_err(|error| error.at(&format!("headers.{}", parameter.name)))?;
            if name == header::CONTENT_TYPE {
                continue;
            }
            let is_secret = parameter.is_secret();
            let header =
                Header { is_public: PUBLIC.contains(&name) && !is_secret, is_secret, name, parameter };
            if header.parameter.is_constant() {
                header.append(scope, &mut Vec::new(), &mut headers.public, &mut headers.private)?;
            } else {
                headers.varying.push(header);
            }
        }
        Ok(headers)
    }

    pub fn set_public(&mut self, name: HeaderName, value: HeaderValue) {
        self.public.insert(name, value);
    }

    pub fn has_private(&self) -> bool {
        !self.private.is_empty() || self.varying.iter().any(|header| !header.is_public)
    }

    #[inline]
    pub fn render(&self, scope: &Scope, request: &mut Request) -> Result<(), Error> {
        for (fixed, headers) in
            [(&self.public, &mut request.headers), (&self.private, &mut request.private_headers)]
        {
            if !fixed.is_empty() {
                *headers = fixed.clone();
            }
        }
        self.varying.iter().try_for_each(|header| {
            header.append(scope, &mut request.secrets, &mut request.headers, &mut request.private_headers)
        })
    }
}

impl Header {
    fn append(
        &self,
        scope: &Scope,
        held: &mut Vec<Secret>,
        public: &mut HeaderMap,
        private: &mut HeaderMap,
    ) -> Result<(), Error> {
        let headers = if self.is_public { public } else { private };
        self.parameter.each(scope, held, &mut |text| {
            let mut value = header_value(if self.name == header::ACCEPT { expand(text) } else { text })?;
            value.set_sensitive(self.is_secret);
            append(headers, &self.name, value)
        })
    }
}

/// The shorthand `setting`, unless the step also gives the header that it stands for.
pub(super) fn setting_or_header<'a>(
    template: Option<&'a Template>,
    setting: &str,
    settings: &RequestSettings,
) -> Result<Option<&'a Template>, Error> {
    match find(&settings.headers, &setting.replace('_', "-")) {
        Some(_) if template.is_some() => {
            Err(Error::new("`headers` gives this header too; keep one").at(setting))
        }
        _ => Ok(template),
    }
}

/// The value of the header called `name`, in any letter case.
pub(super) fn find<'a>(
    headers: impl IntoIterator<Item = &'a (String, JsonTemplate)>,
    name: &str,
) -> Option<&'a JsonTemplate> {
    headers.into_iter().find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| value)
}

pub(super) fn header_name(name: &str) -> Result<HeaderName, Error> {
    match HeaderName::from_bytes(name.as_bytes()) {
        Ok(header::CONTENT_LENGTH | header::TRANSFER_ENCODING) => {
            Err(Error::new("this header follows from the body, and cannot be set; remove it"))
        }
        Ok(name) => Ok(name),
        Err(_) => {
            Err(Error::new("a header's name is letters, digits and signs like `-`, with no space or colon"))
        }
    }
}

/// `text` as a header's value, if it would arrive unchanged.
pub(super) fn header_value(text: &[u8]) -> Result<HeaderValue, Error> {
    let value = HeaderValue::from_bytes(text).map_err(|_| {
        Error::new("the value holds a line break or a control character, which no header can carry")
    })?;
    if text.trim_ascii().len() < text.len() {
        return Err(Error::new("the value starts or ends with a space, which a header would lose"));
    }
    Ok(value)
}

/// Adds a value. A list in a row can be of any length, and a map cannot.
pub(super) fn append(headers: &mut HeaderMap, name: &HeaderName, value: HeaderValue) -> Result<(), Error> {
    headers.try_append(name, value).map(drop).map_err(|_| Error::new("the request has too many headers"))
}
