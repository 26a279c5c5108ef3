//! A request's body, or one message of a batch.

use std::fs::File;
use std::io::Read as _;
use std::path::Path;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use bytes::Bytes;
use flumen_codecs::Limits;
use flumen_codecs::json::span::{self, Kind};
use http::header::CONTENT_TYPE;

use super::headers::{find, setting_or_header};
use super::media::{self, Media};
use super::parameter::{Parameter, Source, write_pairs};
use super::{BodyPlan, Layout, RequestSettings};
use crate::client::Request;
use crate::expr::{Error, Escape, JsonTemplate, Root, Scope, Template, text_of};
use crate::secret::{self, Secret};

#[derive(Clone)]
pub(super) struct Body {
    plan: BodyPlan,
    /// The fields of a form that is a table.
    form: Vec<Parameter>,
    content_type: ContentType,
    /// The whole body, if it is constant.
    fixed: Option<Bytes>,
}

#[derive(Clone)]
enum ContentType {
    Fixed(Media),
    Varying { template: Template, charset: Option<String> },
}

impl Body {
    pub fn new(settings: &RequestSettings, scope: &Scope) -> Result<Self, Error> {
        let plan = settings.body.clone();
        let charset = settings.charset.clone();
        let content_type = match given_content_type(settings)? {
            Some(template) if !template.is_constant() => {
                ContentType::Varying { template: template.clone(), charset }
            }
            Some(template) => ContentType::Fixed(render_media(template, charset.as_deref(), scope)?),
            None => ContentType::Fixed(Media::new(suggested_type(settings), charset.as_deref())?),
        };
        let mut form = Vec::new();
        match &plan {
            BodyPlan::Json(json) => hide_members(json, scope),
            BodyPlan::Form(JsonTemplate::Object(members)) => {
                for (name, value) in members {
                    let name = name.text(scope).map_err(|error| error.at("form"))?;
                    form.push(Parameter::new("form", &name, value, Escape::Parameter, scope)?);
                }
            }
            BodyPlan::Text(text) | BodyPlan::Base64(text) | BodyPlan::File { path: text, .. } => {
                text.forbid_optional().map_err(|error| error.at(plan.setting()))?;
            }
            _ => {}
        }
        let is_constant = !matches!(plan, BodyPlan::Row | BodyPlan::File { .. })
            && plan.references().all(|reference| reference.root() == Root::Literal);
        let mut body = Self { plan, form, content_type, fixed: None };
        if let BodyPlan::Text(text) = &body.plan {
            secret::register_found(&text.sketch(scope, body.escape(), "0"));
        }
        if is_constant && let ContentType::Fixed(media) = &body.content_type {
            body.fixed = Some(body.whole(media, scope, &mut Vec::new())?);
        }
        Ok(body)
    }

    pub fn plan(&self) -> &BodyPlan {
        &self.plan
    }

    /// The content type, unless it varies.
    pub fn fixed_media(&self) -> Option<&Media> {
        match &self.content_type {
            ContentType::Fixed(media) => Some(media),
            ContentType::Varying { .. } => None,
        }
    }

    /// Whether it is the row, byte for byte.
    pub fn is_row(&self) -> bool {
        matches!(self.plan, BodyPlan::Row)
            && self.fixed_media().is_some_and(|media| media.escape == Escape::Json)
    }

    /// Gives `request` its body and, if that varies, its content type.
    #[inline]
    pub fn render(&self, scope: &Scope, request: &mut Request) -> Result<(), Error> {
        request.body = match (&self.fixed, &self.content_type) {
            (Some(fixed), _) => fixed.clone(),
            (None, ContentType::Fixed(media)) => self.whole(media, scope, &mut request.secrets)?,
            (None, ContentType::Varying { template, charset }) => {
                let media = render_media(template, charset.as_deref(), scope)?;
                request.headers.extend(media.header.clone().map(|value| (CONTENT_TYPE, value)));
                self.whole(&media, scope, &mut request.secrets)?
            }
        };
        Ok(())
    }

    /// Appends it as a message, which is in UTF-8 until its batch is whole.
    pub fn message(&self, scope: &Scope, out: &mut Vec<u8>) -> Result<(), Error> {
        self.write(self.escape(), scope, &mut Vec::new(), out)
    }

    fn escape(&self) -> Escape {
        self.fixed_media().map_or(Escape::Text, |media| media.escape)
    }

    fn whole(&self, media: &Media, scope: &Scope, held: &mut Vec<Secret>) -> Result<Bytes, Error> {
        let mut out = Vec::new();
        self.write(media.escape, scope, held, &mut out)?;
        let is_text = !matches!(self.plan, BodyPlan::None | BodyPlan::Base64(_) | BodyPlan::File { .. });
        Ok(if is_text { media.encode(out)? } else { out }.into())
    }

    fn write(
        &self,
        escape: Escape,
        scope: &Scope,
        held: &mut Vec<Secret>,
        out: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let written = match &self.plan {
            BodyPlan::None => Ok(()),
            BodyPlan::Row => {
                write_row(scope.row.ok_or_else(|| Error::new("there is no row to send"))?, escape, out)
            }
            BodyPlan::Json(json) => json.write(scope, out),
            BodyPlan::Form(JsonTemplate::Object(_)) => write_form(out, |out| {
                self.form.iter().try_for_each(|field| field.write(scope, b'&', held, out))
            }),
            BodyPlan::Form(object) => object.json(scope).and_then(|object| write_object_form(&object, out)),
            BodyPlan::Text(text) => text.write(scope, escape, out),
            BodyPlan::Base64(text) => text.text(scope).and_then(|text| write_base64(&text, out)),
            BodyPlan::File { path, dir, limit } => {
                path.string(scope, Escape::FileName).and_then(|path| read_file(&dir.join(path), *limit, out))
            }
        };
        written.map_err(|error| error.at(self.plan.setting()))
    }
}

/// The step's own content type, or else its connection's, which a form does not take.
fn given_content_type(settings: &RequestSettings) -> Result<Option<&Template>, Error> {
    let default = find(&settings.default_headers, "content-type")
        .filter(|_| !matches!(settings.body, BodyPlan::Form(_)));
    let setting = setting_or_header(settings.content_type.as_ref(), "content_type", settings)?;
    match find(&settings.headers, "content-type").or(default) {
        Some(JsonTemplate::Text(header)) => Ok(setting.or(Some(header))),
        Some(_) => Err(Error::new("a content type is one text").at("headers.Content-Type")),
        None => Ok(setting),
    }
}

fn render_media(template: &Template, charset: Option<&str>, scope: &Scope) -> Result<Media, Error> {
    Media::new(&template.text(scope).map_err(|error| error.at("content_type"))?, charset)
}

/// The content type of a body that is given none.
fn suggested_type(settings: &RequestSettings) -> &'static str {
    let suggested = match &settings.body {
        BodyPlan::None => "",
        BodyPlan::Row | BodyPlan::Json(_) => media::JSON,
        BodyPlan::Form(_) => media::FORM,
        BodyPlan::Text(text) => type_of_text(text),
        BodyPlan::Base64(_) | BodyPlan::File { .. } => media::BINARY,
    };
    let in_lines = settings.batch.as_ref().is_some_and(|batch| match &batch.layout {
        Some(Layout::Delimiter(delimiter)) => delimiter.ends_with('\n') && delimiter.trim().is_empty(),
        layout => *layout == Some(Layout::Ndjson),
    });
    match (suggested, settings.batch.as_ref().and_then(|batch| batch.layout.as_ref())) {
        (media::JSON, _) if in_lines => media::NDJSON,
        ("text" | media::XML, Some(Layout::Ndjson)) => media::NDJSON,
        ("text" | media::NDJSON, Some(Layout::Array)) => media::JSON,
        (other, _) => other,
    }
}

/// Text that is plainly JSON or XML is taken as such, or its values would go in unescaped.
fn type_of_text(text: &Template) -> &'static str {
    let outline = text.outline("0");
    let outline = outline.trim();
    let is_json = |text: &str| {
        text.trim_start().starts_with(['{', '['])
            && flumen_codecs::json::validate(text.as_bytes(), &Limits::default()).is_ok()
    };
    match outline {
        _ if text.literal() == Some("") => "",
        _ if is_json(outline) => media::JSON,
        // A line may also be a placeholder alone.
        _ if outline.lines().any(is_json)
            && outline.lines().all(|line| is_json(line) || matches!(line.trim(), "" | "0")) =>
        {
            media::NDJSON
        }
        _ if outline.starts_with('<') && outline.ends_with('>') => media::XML,
        _ => "text",
    }
}

/// Masks the constant members that are named like credentials, as in a login.
fn hide_members(json: &JsonTemplate, scope: &Scope) {
    let JsonTemplate::Object(members) = json else { return };
    for (name, value) in members {
        // In data, a bare `key` is far more often an identifier.
        let is_secret = name.literal().is_some_and(|name| name != "key" && secret::is_secret_name(name));
        match value {
            JsonTemplate::Text(template) if is_secret && template.is_constant() => {
                if let Ok(text) = template.text(scope) {
                    Source::of(value).hide(&text);
                }
            }
            _ => hide_members(value, scope),
        }
    }
}

/// The row as JSON; but as its members in a form, and as its text if it is a string and the body is no JSON.
fn write_row(row: &[u8], escape: Escape, out: &mut Vec<u8>) -> Result<(), Error> {
    match (escape, span::kind(row)) {
        (Escape::Query, Kind::Object) => return write_object_form(row, out),
        (escape, Kind::String) if escape != Escape::Json => {
            out.extend_from_slice(
                text_of(row).map_err(|why| Error::new(format!("the row {why}")))?.as_bytes(),
            );
        }
        _ => out.extend_from_slice(row),
    }
    Ok(())
}

fn write_object_form(object: &[u8], out: &mut Vec<u8>) -> Result<(), Error> {
    let kind = span::kind(object);
    if kind != Kind::Object {
        return Err(Error::new(format!("a form is a table or an object, but this is {}", kind.noun())));
    }
    write_form(out, |out| {
        span::members(object).try_for_each(|(key, value)| write_pairs(out, &span::text(key), value))
    })
}

/// Appends the pairs that `write` gives, less the `&` before the first.
fn write_form(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> Result<(), Error>) -> Result<(), Error> {
    let start = out.len();
    write(out)?;
    if out.len() > start {
        out.remove(start);
    }
    Ok(())
}

/// Takes either alphabet, with or without padding and line breaks.
fn write_base64(text: &str, out: &mut Vec<u8>) -> Result<(), Error> {
    let standard = text.bytes().filter(|byte| !byte.is_ascii_whitespace()).map(|byte| match byte {
        b'-' => b'+',
        b'_' => b'/',
        other => other,
    });
    STANDARD_PAD_INDIFFERENT
        .decode_vec(standard.collect::<Vec<_>>(), out)
        .map_err(|_| Error::new("the text is not Base64; to send text as it is, use `body`"))
}

fn read_file(path: &Path, limit: usize, out: &mut Vec<u8>) -> Result<(), Error> {
    let read = File::open(path).and_then(|file| file.take((limit as u64).saturating_add(1)).read_to_end(out));
    match read {
        Ok(len) if len <= limit => Ok(()),
        Ok(_) => Err(Error::new(format!("{} is over {limit} bytes; raise `max_size.body`", path.display()))),
        Err(why) => Err(Error::new(format!("cannot read {}: {why}", path.display()))),
    }
}
