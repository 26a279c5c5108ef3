//! An operation's parameters and body.

use indexmap::IndexMap;

use super::schema::Schema;
use super::{Reader, fill_braces};
use crate::author::draft::{Table, Value, literal};
use crate::author::import::body::{FORM, json_value};
use crate::author::import::node::Node;
use crate::author::import::request::{PLACEHOLDER, Parameters};
use crate::author::import::{Error, Text, brief};
use crate::secret::{is_secret, is_secret_member};

/// A parameter, or a member of the body.
struct Input<'a> {
    name: &'a str,
    is_required: bool,
    is_secret: bool,
    is_file: bool,
    sample: Node,
    about: String,
}

impl Input<'_> {
    /// The comment where it is used. A required one has its own in `[vars]`.
    fn remark(&self) -> String {
        if self.is_required { String::new() } else { self.about.clone() }
    }
}

impl<'a> Reader<'a> {
    /// The parameters of the path and the operation, whose own win.
    pub(super) fn parameters(&self) -> Result<Vec<&'a Node>, Error> {
        let mut parameters = IndexMap::new();
        for parameter in [self.item, self.operation].iter().flat_map(|owner| owner.get("parameters").items())
        {
            let parameter = self.schemas.resolve(parameter)?;
            parameters.insert((parameter.get("in").text(), parameter.get("name").text()), parameter);
        }
        Ok(parameters.into_values().filter(|parameter| !parameter.is_null()).collect())
    }

    pub(super) fn inputs(&mut self, path: &str, parameters: &[&'a Node]) -> Result<(), Error> {
        let (mut segments, mut fields) = (IndexMap::new(), Vec::new());
        let mut body = self.schemas.resolve(self.operation.get("requestBody"))?;
        for &parameter in parameters {
            let place = parameter.get("in").text();
            if place == "body" {
                body = parameter;
                continue;
            }
            let mut input = self.parameter(parameter)?;
            match place {
                "path" => {
                    // Here a key names a thing.
                    input.is_secret &=
                        !input.name.to_ascii_lowercase().ends_with("id") && input.name != "key";
                    segments.insert(input.name.to_owned(), self.reference(&input));
                }
                "query" => {
                    let value = self.value(&input);
                    self.request.query.add(input.name, value, input.is_required).about = input.remark();
                }
                "header" => self.header(&input),
                "cookie" if input.is_required => self.cookies.push(input.name),
                "cookie" => self.request.note(format!("the optional cookie `{}` is left out", input.name)),
                "formData" => fields.push(input),
                _ => self
                    .request
                    .note(format!("the parameter `{}` was not understood, and is left out", input.name)),
            }
        }
        self.request.url = fill_braces(path.split('#').next().unwrap_or_default(), |name| {
            let undeclared = || self.request.var(name, PLACEHOLDER, "the definition does not describe this");
            segments.entry(name.to_owned()).or_insert_with(undeclared).clone()
        });
        let cookies = self
            .cookies
            .iter()
            .map(|name| Text::join([&(*name).into(), &self.request.secrets.ask(name)], "="));
        let cookies = Text::join(&cookies.collect::<Vec<_>>(), "; ");
        if !cookies.is_empty() {
            self.request.headers.add("Cookie", cookies, true);
        }
        if !fields.is_empty() {
            let consumes = self.media_types(&Node::Null, "consumes");
            self.form(fields, consumes.contains(&"multipart/form-data") && !consumes.contains(&FORM));
        } else if !body.is_null() {
            self.body(body)?;
        }
        Ok(())
    }

    fn parameter(&mut self, parameter: &'a Node) -> Result<Input<'a>, Error> {
        let (name, place) = (parameter.get("name").text(), parameter.get("in").text());
        let content = parameter.get("content").at(0);
        // In Swagger, a parameter is its own schema.
        let mut input =
            self.input(name, parameter.get("schema").or(content.get("schema")).or(parameter), is_secret)?;
        input.is_required = parameter.get("required").is_true() || place == "path";
        if let Some(example) = self.example(parameter)? {
            input.sample = example.clone();
        }
        if let Node::Text(about) = parameter.get("description") {
            input.about = brief(about);
        }
        let style = parameter.get("style").or(parameter.get("collectionFormat")).text();
        let repeats = match parameter.get("explode") {
            Node::Null if self.root.get("swagger").is_null() => matches!(style, "" | "form"),
            Node::Null => style == "multi",
            explode => explode.is_true(),
        };
        match &input.sample {
            sample @ (Node::List(_) | Node::Map(_)) if !content.is_null() => {
                input.sample = Node::Text(sample.json())
            }
            sample if is_nested(sample) => self.flatten(&mut input),
            Node::List(items) if !repeats || !matches!(place, "query" | "formData") => {
                let separator = match style {
                    "spaceDelimited" | "ssv" => " ",
                    "pipeDelimited" | "pipes" => "|",
                    "tsv" => "\t",
                    _ => ",",
                };
                input.sample = Node::Text(items.iter().map(Node::text).collect::<Vec<_>>().join(separator));
                input.about = format!("a list, joined by {separator:?}. {}", input.about);
            }
            _ => {}
        }
        if matches!(style, "matrix" | "label") {
            self.request
                .note(format!("the `{style}` style of `{name}` was not understood; its value is sent plain"));
        }
        Ok(input)
    }

    /// Stands in for an object where only text can go.
    fn flatten(&mut self, input: &mut Input) {
        let name = input.name;
        input.sample = PLACEHOLDER.into();
        input.about = format!("an object: give each member on its own, as in \"{name}[member]\"");
        if input.is_required {
            self.request.note(format!(
                "`{name}` is an object, whose spelling was not understood; write its members out"
            ));
        }
    }

    fn input(
        &self,
        name: &'a str,
        node: &'a Node,
        is_secret: fn(&str, &str) -> bool,
    ) -> Result<Input<'a>, Error> {
        let (schema, sample) = (self.schemas.schema(node)?, self.schemas.sample(node)?);
        let choices: Vec<_> = schema.get("enum").items().iter().map(Node::text).collect();
        Ok(Input {
            name,
            is_required: false,
            is_secret: choices.is_empty() && is_secret(name, sample.text())
                || schema.get("format").text() == "password",
            is_file: is_file(&schema),
            sample,
            about: if choices.is_empty() {
                brief(schema.get("description").text())
            } else {
                brief(&choices.join(" | "))
            },
        })
    }

    /// The example that a parameter or media type gives beside its schema.
    fn example(&self, holder: &'a Node) -> Result<Option<&'a Node>, Error> {
        let named = self.schemas.resolve(holder.get("examples").at(0))?.get("value");
        Ok(Some(holder.get("example").or(named)).filter(|example| !example.is_null()))
    }

    /// The environment variable or new variable that gives `input` its value.
    fn reference(&mut self, input: &Input) -> Text {
        if input.is_secret {
            return self.request.secrets.ask(input.name);
        }
        let sample = self.sample(input);
        self.request.var(input.name, sample, &input.about)
    }

    /// A reference if `input` is required, else a sample for a comment.
    fn value(&mut self, input: &Input) -> Value {
        if input.is_required || input.is_secret { self.reference(input).into() } else { self.sample(input) }
    }

    fn sample(&mut self, input: &Input) -> Value {
        // Under its name, so that what lies inside a secret-named object is hidden too.
        let member: Node = [(input.name.to_owned(), input.sample.clone())].into_iter().collect();
        let clean = match input.sample {
            Node::List(_) | Node::Map(_) => {
                let clean = self.request.secrets.scrub(&member.json().as_str().into());
                let value = flumen_codecs::json::span::members(clean.outline().as_bytes()).next();
                value.map(|(_, value)| clean.slice(clean.range_of(value))).unwrap_or_default()
            }
            _ => self.request.secrets.scrub(&input.sample.json().as_str().into()),
        };
        json_value(&clean).unwrap_or_else(|| PLACEHOLDER.into())
    }

    fn header(&mut self, input: &Input) {
        let is_own = ["accept", "content-type", "content-length"]
            .iter()
            .any(|own| input.name.eq_ignore_ascii_case(own));
        if is_own || input.name.eq_ignore_ascii_case("authorization") && self.request.auth.is_some() {
            return;
        }
        if input.is_required {
            let value = self.reference(input);
            self.request.header(input.name, &value, true);
        } else {
            let value = self.value(input);
            self.request.headers.add(input.name, value, false).about = input.remark();
        }
    }

    fn body(&mut self, body: &'a Node) -> Result<(), Error> {
        let offered = self.media_types(body, "consumes");
        let preferred =
            ["json", FORM, ""].iter().find_map(|part| offered.iter().find(|media| media.contains(part)));
        let media = preferred.copied().filter(|media| !media.contains('*')).unwrap_or("application/json");
        let content = body.get("content").get(media).or(body.get("content").at(0)).or(body);
        let (node, example) = (content.get("schema"), self.example(content)?);
        let schema = self.schemas.schema(node)?;
        let is_multipart = media.starts_with("multipart/form-data");
        self.request.content_type = Some(media.into());

        if is_multipart || media.starts_with(FORM) {
            let fields = self.members(&schema, example)?;
            self.form(fields, is_multipart);
        } else if let Some(Node::Text(text)) = example {
            self.request.text_body(&text.as_str().into(), media);
        } else if is_file(&schema) || !media.contains("json") {
            let path = self.request.var(
                "body_file",
                PLACEHOLDER,
                &brief(&format!("the path of the {media} file to send")),
            );
            self.request.body = Some(("body_file", path.into()));
        } else if !schema.properties().is_empty() {
            let mut json = Table::default();
            for member in self.members(&schema, example)? {
                json.add(literal(member.name), self.value(&member))
                    .enabled(member.is_required)
                    .comment(member.remark());
            }
            self.request.body = Some(("json", json.into()));
        } else {
            let sample = example.cloned().map_or_else(|| self.schemas.sample(node), Ok)?;
            self.request.text_body(&sample.json().as_str().into(), media);
        }
        Ok(())
    }

    /// The members of a body, with the values that its example gives them.
    fn members(&self, schema: &Schema<'a>, example: Option<&Node>) -> Result<Vec<Input<'a>>, Error> {
        let example = example.or(schema.example()).unwrap_or(&Node::Null);
        let mut members = Vec::new();
        for (name, property) in schema.properties() {
            if !self.schemas.schema(property)?.get("readOnly").is_true() {
                let input = self.input(name, property, is_secret_member)?;
                let sample = example.get(name).or(&input.sample).clone();
                let is_secret = input.is_secret || is_secret_member(name, sample.text());
                members.push(Input { is_required: schema.requires(name), is_secret, sample, ..input });
            }
        }
        Ok(members)
    }

    fn form(&mut self, mut fields: Vec<Input>, is_multipart: bool) {
        let is_multipart = is_multipart || fields.iter().any(|field| field.is_file);
        for field in &mut fields {
            if is_nested(&field.sample) {
                self.flatten(field);
            } else if let (Node::List(items), true) = (&field.sample, is_multipart) {
                field.sample = items.first().cloned().unwrap_or_else(|| PLACEHOLDER.into());
            }
        }
        if is_multipart {
            let (sent, optional): (Vec<_>, Vec<_>) =
                fields.iter().partition(|field| field.is_required || field.is_file);
            if !optional.is_empty() {
                let names: Vec<_> = optional.iter().map(|field| field.name).collect();
                self.request
                    .note(format!("optional multipart fields are left out: {}", brief(&names.join(", "))));
            }
            let parts = sent
                .iter()
                .map(|field| (field.name.to_owned(), (!field.is_file).then(|| self.reference(field))));
            let parts: Vec<_> = parts.collect();
            return self.request.multipart_body(&parts);
        }
        let mut form = Parameters::default();
        for field in fields {
            form.add(field.name, self.value(&field), field.is_required).about = field.remark();
        }
        self.request.body = Some(("form", form.into_table(str::to_owned).into()));
    }
}

fn is_file(schema: &Schema) -> bool {
    schema.kind() == "file" || schema.get("format").text() == "binary"
}

/// Whether it is more than a value or a list of values.
fn is_nested(sample: &Node) -> bool {
    matches!(sample, Node::Map(_))
        || sample.items().iter().any(|item| matches!(item, Node::Map(_) | Node::List(_)))
}
