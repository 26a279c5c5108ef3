//! A named value in a query, a matrix, a form or the headers.

use flumen_codecs::json::span;

use crate::expr::{Error, Escape, JsonTemplate, Scope, Template, each_item, text_of};
use crate::secret::{self, Secret};

type Each<'a> = &'a mut dyn FnMut(&[u8]) -> Result<(), Error>;

#[derive(Clone)]
pub(super) struct Parameter {
    pub name: String,
    /// Where errors point, such as `query.id`.
    setting: String,
    value: JsonTemplate,
    escape: Escape,
    /// The escaped values, if they are constant.
    fixed: Option<Vec<Vec<u8>>>,
    has_secret_name: bool,
    source: Source,
}

/// Where a secret comes from, which decides for how long it is masked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    Configured,
    Captured,
    Varying,
}

impl Parameter {
    /// The entry `name` of the table `table`, whose values are written with `escape`.
    pub fn new(
        table: &str,
        name: &str,
        value: &JsonTemplate,
        escape: Escape,
        scope: &Scope,
    ) -> Result<Self, Error> {
        let setting = if table == "url" { table.into() } else { format!("{table}.{name}") };
        if let JsonTemplate::Object(members) = value {
            let inner = members.first().and_then(|(inner, _)| inner.literal()).unwrap_or("x");
            return Err(Error::new(format!(
                "a table is no value here; put the whole name in quotes, as \"{name}.{inner}\" or \"{name}[{inner}]\""
            ))
            .at(&setting));
        }
        let has_secret_name = secret::is_secret_name(name);
        let mut parameter = Self {
            name: name.into(),
            setting,
            value: value.clone(),
            escape,
            fixed: None,
            has_secret_name,
            source: Source::of(value),
        };
        if parameter.source != Source::Varying {
            let mut fixed = Vec::new();
            parameter.each(scope, &mut Vec::new(), &mut |value| {
                fixed.push(value.to_vec());
                Ok(())
            })?;
            parameter.fixed = Some(fixed);
        }
        Ok(parameter)
    }

    /// Every entry of `table`.
    pub fn all<'a>(
        table: &str,
        entries: impl IntoIterator<Item = &'a (String, JsonTemplate)>,
        escape: Escape,
        scope: &Scope,
    ) -> Result<Vec<Self>, Error> {
        entries.into_iter().map(|(name, value)| Self::new(table, name, value, escape, scope)).collect()
    }

    pub fn is_constant(&self) -> bool {
        self.fixed.is_some()
    }

    pub fn is_secret(&self) -> bool {
        is_secret(&self.name, &self.value)
    }

    /// Calls `each` with every value, escaped. Secrets that came with the row are added to `held`.
    pub fn each(&self, scope: &Scope, held: &mut Vec<Secret>, each: Each) -> Result<(), Error> {
        let done = match &self.fixed {
            Some(fixed) => fixed.iter().try_for_each(|value| each(value)),
            None => each_value(&self.value, scope, self.escape, &mut |value| {
                if self.has_secret_name {
                    self.hide(value, held);
                }
                each(value)
            }),
        };
        done.map_err(|error| error.at(&self.setting))
    }

    /// Appends `name=value` for every value, each after `separator`.
    pub fn write(
        &self,
        scope: &Scope,
        separator: u8,
        held: &mut Vec<Secret>,
        out: &mut Vec<u8>,
    ) -> Result<(), Error> {
        self.each(scope, held, &mut |value| {
            out.push(separator);
            self.escape.write_literal(out, &self.name);
            out.push(b'=');
            out.extend_from_slice(value);
            Ok(())
        })
    }

    fn hide(&self, value: &[u8], held: &mut Vec<Secret>) {
        let text = String::from_utf8_lossy(value);
        let mut hide = |text: &str| held.extend(self.source.hide(text));
        // A server may echo one cookie, or the token of `Bearer token`, by itself.
        if self.escape != Escape::Text {
            hide(&decode(&text));
        } else if self.name.eq_ignore_ascii_case("cookie") {
            text.split(';').for_each(|pair| hide(pair.split_once('=').map_or(pair, |(_, value)| value)));
        } else if let Some((scheme, token)) = text.split_once(' ')
            && (self.name.eq_ignore_ascii_case("authorization") || scheme.eq_ignore_ascii_case("bearer"))
        {
            hide(token);
        } else {
            hide(&text);
        }
    }
}

impl Source {
    pub fn of(value: &JsonTemplate) -> Self {
        match value.is_constant() {
            true if value.templates().all(Template::is_configured) => Self::Configured,
            true => Self::Captured,
            false => Self::Varying,
        }
    }

    /// Masks `text`: for good if it is constant, and otherwise for as long as the result is held.
    pub fn hide(self, text: &str) -> Option<Secret> {
        match self {
            Self::Configured => drop(Secret::new(text.into())),
            Self::Captured => secret::register_captured(text),
            Self::Varying => return Some(Secret::issued(text)),
        }
        None
    }
}

/// Whether an entry is named like a credential, or comes from the environment.
pub(super) fn is_secret(name: &str, value: &JsonTemplate) -> bool {
    secret::is_secret_name(name) || value.templates().any(Template::reads_env)
}

/// The text that a query's or form's name or value stands for.
pub(super) fn decode(encoded: &str) -> String {
    percent_encoding::percent_decode_str(&encoded.replace('+', " ")).decode_utf8_lossy().into_owned()
}

/// The name in an encoded `name=value`.
pub(super) fn name_of(pair: &str) -> String {
    decode(pair.split_once('=').map_or(pair, |(name, _)| name))
}

/// Appends `&name=value` for a JSON value, or for each element of a list.
pub(super) fn write_pairs(out: &mut Vec<u8>, name: &str, value: &[u8]) -> Result<(), Error> {
    each_item(value).try_for_each(|item| {
        out.push(b'&');
        Escape::Parameter.write_literal(out, name);
        out.push(b'=');
        Escape::Parameter
            .write_literal(out, &text_of(item).map_err(|why| Error::new(format!("`{name}` {why}")))?);
        Ok(())
    })
}

fn each_value(value: &JsonTemplate, scope: &Scope, escape: Escape, each: Each) -> Result<(), Error> {
    match value {
        JsonTemplate::Text(template) => template.each_value(scope, escape, each),
        JsonTemplate::Array(items) => items.iter().try_for_each(|item| each_value(item, scope, escape, each)),
        JsonTemplate::Literal(_) | JsonTemplate::Object(_) => {
            let mut text = Vec::new();
            escape.write_literal(&mut text, &span::text(&value.json(scope)?));
            each(&text)
        }
    }
}
