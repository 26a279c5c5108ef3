//! JSON with templates in it.

use super::scope::close;
use super::{Error, Escape, Outcome, Reference, References, Scope, Template};

/// A JSON value whose strings are templates.
#[derive(Clone, Debug)]
pub enum JsonTemplate {
    /// The JSON text of a number, a boolean or null.
    Literal(String),
    /// A string or, if it is one placeholder and no more, that placeholder's value.
    Text(Template),
    /// An array. An element that is omitted is left out.
    Array(Vec<JsonTemplate>),
    /// An object. A member that is omitted is left out.
    Object(Vec<(Template, JsonTemplate)>),
}

impl JsonTemplate {
    /// It as compact JSON.
    pub fn json(&self, scope: &Scope) -> Result<Vec<u8>, Error> {
        let mut out = Vec::new();
        self.write(scope, &mut out)?;
        Ok(out)
    }

    /// Appends it as compact JSON.
    pub fn write(&self, scope: &Scope, out: &mut Vec<u8>) -> Result<(), Error> {
        self.render(scope, out)?.required()
    }

    /// Every reference that it reads.
    pub fn references(&self) -> References<'_> {
        Box::new(self.templates().flat_map(Template::references))
    }

    /// Whether it renders the same in every scope.
    pub fn is_constant(&self) -> bool {
        self.references().all(Reference::is_constant)
    }

    /// Every name and string in it.
    pub(crate) fn templates(&self) -> Box<dyn Iterator<Item = &Template> + '_> {
        match self {
            Self::Literal(_) => Box::new(std::iter::empty()),
            Self::Text(template) => Box::new(std::iter::once(template)),
            Self::Array(elements) => Box::new(elements.iter().flat_map(Self::templates)),
            Self::Object(members) => Box::new(
                members.iter().flat_map(|(name, value)| std::iter::once(name).chain(value.templates())),
            ),
        }
    }

    fn render(&self, scope: &Scope, out: &mut Vec<u8>) -> Result<Outcome, Error> {
        match self {
            Self::Literal(json) => out.extend_from_slice(json.as_bytes()),
            Self::Text(template) => return template.render_json(scope, out),
            Self::Array(elements) => {
                out.push(b'[');
                for element in elements {
                    element.render_item(out.len(), scope, out)?;
                }
                close(out, b']');
            }
            Self::Object(members) => {
                out.push(b'{');
                for (name, value) in members {
                    let start = out.len();
                    out.push(b'"');
                    name.write(scope, Escape::JsonString, out)?;
                    out.extend_from_slice(b"\":");
                    value.render_item(start, scope, out)?;
                }
                close(out, b'}');
            }
        }
        Ok(Outcome::Rendered)
    }

    /// Completes the element or member begun at `start`, or takes it back.
    fn render_item(&self, start: usize, scope: &Scope, out: &mut Vec<u8>) -> Result<(), Error> {
        match self.render(scope, out)? {
            Outcome::Rendered => out.push(b','),
            Outcome::Omitted => out.truncate(start),
        }
        Ok(())
    }
}

impl From<Template> for JsonTemplate {
    fn from(template: Template) -> Self {
        Self::Text(template)
    }
}
