//! Reads settings that are references, templates and conditions.

use flumen_codecs::json::Path;

use super::node::{Node, Value};
use super::problem::Problem;
use super::reader::Reader;
use super::scope::Sees;
use crate::expr::{Condition, JsonTemplate, Reference, Root, Scope, SyntaxError, Template};

impl Reader<'_> {
    pub fn syntax<T>(&self, node: &Node, result: Result<T, impl Into<SyntaxError>>) -> Option<T> {
        let report = |error: SyntaxError| {
            let mut problem = Problem::worded(node.span.at(error.offset), &error.message);
            problem.help.get_or_insert_with(|| {
                "docs/expressions.md describes paths, templates and conditions".into()
            });
            self.report(problem);
        };
        result.map_err(|error| report(error.into())).ok()
    }

    pub fn parse_template(&self, node: &Node) -> Option<Template> {
        self.syntax(node, Template::parse(node.scalar()?))
    }

    /// Checks a template's references. True if all are in scope, and the variables among them are known.
    pub fn check_template(&self, node: &Node, template: &Template, sees: &Sees) -> bool {
        let is_required =
            |reference: &Reference| template.required().any(|required| std::ptr::eq(required, reference));
        let unknown = template
            .references()
            .filter(|reference| !self.check_reference(node, reference, sees, is_required(reference)));
        unknown.count() == 0
    }

    /// A template that is rendered during the run, with its variables folded in. If one of them is wrong or not
    /// known yet, they stay as they are and `known` is cleared.
    fn folded(&self, node: &Node, sees: &Sees, known: &mut bool) -> Template {
        match self.parse_template(node) {
            Some(template) if self.check_template(node, &template, sees) => template.fold(&self.globals),
            template => {
                *known = false;
                template.unwrap_or_default()
            }
        }
    }

    /// A template that is rendered during the run.
    pub fn template(&self, node: &Node, sees: &Sees) -> Template {
        self.folded(node, sees, &mut true)
    }

    /// Any value as JSON, with templates in its strings and keys.
    pub fn json(&self, node: &Node, sees: &Sees) -> JsonTemplate {
        self.json_known(node, sees, &mut true)
    }

    /// The JSON of a value that is the same for a whole run.
    pub fn constant_json(&self, node: &Node) -> Option<Vec<u8>> {
        let mut known = true;
        let template = self.json_known(node, &Sees::default(), &mut known);
        known.then(|| self.accept(node, template.json(&Scope::new(&self.globals))))?
    }

    fn json_known(&self, node: &Node, sees: &Sees, known: &mut bool) -> JsonTemplate {
        let text = |node: &Node, known: &mut bool| self.folded(node, sees, known);
        match &node.value {
            Value::Text(_) => JsonTemplate::Text(text(node, known)),
            Value::Number(digits) => JsonTemplate::Literal(digits.clone()),
            Value::Bool(flag) => JsonTemplate::Literal(flag.to_string()),
            Value::Array(items) => {
                JsonTemplate::Array(items.iter().map(|item| self.json_known(item, sees, known)).collect())
            }
            Value::Table(entries) => {
                let members = entries
                    .iter()
                    .map(|entry| (text(&entry.key_as_value(), known), self.json_known(entry, sees, known)));
                JsonTemplate::Object(members.collect())
            }
        }
    }

    pub fn condition(&self, node: &Node, sees: &Sees) -> Option<Condition> {
        let condition = self.syntax(node, Condition::parse(node.scalar()?))?;
        for reference in condition.references() {
            self.check_reference(node, reference, sees, condition.requires(reference));
        }
        let condition = condition.fold(&self.globals);
        self.accept(node, condition.check_constants(&self.globals))?;
        Some(condition)
    }

    /// A reference. Placeholders inside a path are part of the path.
    pub fn reference(&self, node: &Node, sees: &Sees) -> Option<Reference> {
        let written = node.scalar()?;
        let is_path = || {
            written.starts_with(['$', '/', '.'])
                || Reference::parse(written).is_ok_and(|reference| reference.root() != Root::Literal)
        };
        let reference = match written.contains("{{") {
            true if is_path() => self.accept(node, Reference::parse(&self.text(node)?))?,
            true => {
                self.template(node, sees);
                return Some(self.syntax(node, Reference::parse(written))?.fold(&self.globals));
            }
            false => self.syntax(node, Reference::parse(written))?,
        };
        self.check_reference(node, &reference, sees, true).then(|| reference.fold(&self.globals))
    }

    /// A reference into a response, where a bare name is surely a path that lacks its `$.`.
    pub fn response_reference(&self, node: &Node, sees: &Sees) -> Option<Reference> {
        let is_bare =
            Reference::parse(node.scalar()?).is_ok_and(|reference| reference.root() == Root::Column);
        self.reference(node, &Sees { row: sees.row.filter(|_| !is_bare), ..*sees })
    }

    /// A JSONPath, and no other kind of reference.
    pub fn json_path(&self, node: &Node) -> Option<Path> {
        let text = self.text(node)?;
        if !text.starts_with('$') {
            let help = format!("a JSONPath starts with `$`: \"$.{}\"", text.trim_start_matches('.'));
            return self.fail(node.span, format!("`{}` must be a path", node.name), help);
        }
        self.syntax(node, Path::parse(&text))
    }
}
