//! Variables: their values, and what depends on them.

use std::collections::BTreeSet;

use bytes::Bytes;
use flumen_codecs::Limits;
use flumen_codecs::json::{self, span};

use super::node::{Node, Value};
use super::problem::{Problem, closest};
use super::reader::{Reader, Stage};
use crate::expr::{Condition, Reference, Root, Template};

/// Something outside the job's text that a setting's value depends on.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Need {
    Var(String),
    Env(String),
    Run,
}

impl Reader<'_> {
    /// Gives `--var` and `[vars]` their values. Each of `[vars]` sees the command line's and those above it.
    pub(super) fn define_vars(&mut self) {
        let (root, overrides) = (self.root, self.overrides);
        for (name, text) in &overrides.vars {
            let value = self.given_value(name, text);
            self.globals.vars.insert(name.clone(), value);
        }
        for var in root.entries_of("vars").iter().filter(|var| !overrides.has_var(&var.name)) {
            let must_wait = self.stage == Stage::Outline && self.depends_on_run(&var.name);
            match (!must_wait).then(|| self.constant_json(var)).flatten() {
                Some(value) => drop(self.globals.vars.insert(var.name.clone(), value.into())),
                None => self.unknown_vars.push(&var.name),
            }
        }
    }

    /// A `--var` is text, unless `[vars]` has another type for it, or has none and it is a JSON object or array.
    fn given_value(&self, name: &str, text: &str) -> Bytes {
        let declared = self.root.get("vars").and_then(|vars| vars.get(name));
        let parsed = json::validate(text.as_bytes(), &Limits::default()).ok();
        let (kinds, example): (&[span::Kind], _) = match declared.map(|var| &var.value) {
            None => (&[span::Kind::Object, span::Kind::Array], None),
            Some(Value::Text(_)) => (&[], None),
            Some(Value::Number(_)) => (&[span::Kind::Number], Some("100")),
            Some(Value::Bool(_)) => (&[span::Kind::Bool], Some("true")),
            Some(Value::Array(_)) => (&[span::Kind::Array], Some("'[\"a\", \"b\"]'")),
            Some(Value::Table(_)) => (&[span::Kind::Object], Some("'{\"a\": 1}'")),
        };
        let mut value = Vec::new();
        match (parsed.filter(|json| kinds.contains(&span::kind(json))), declared.zip(example)) {
            (Some(json), _) => span::write_compact(&mut value, json),
            (None, wanted) => {
                if let Some((var, example)) = wanted {
                    let message = format!("`--var {name}` must be {}, as its default is", kinds[0].noun());
                    self.error(var.key, message, format!("write it as JSON: --var {name}={example}"));
                }
                span::write_string(&mut value, text);
            }
        }
        value.into()
    }

    /// Reports each `--var` that nothing reads: as an error if it looks like a slip for a variable that then keeps
    /// its default.
    pub fn check_given_vars(&self) {
        let declared = || self.root.entries_of("vars").iter().map(|var| var.name.as_str());
        for (name, _) in &self.overrides.vars {
            if self.used_vars.borrow().contains(name) || declared().any(|known| known == name) {
                continue;
            }
            let problem = Problem::new(None, format!("the job does not use `--var {name}`"));
            self.report(match closest(name, declared().filter(|known| !self.overrides.has_var(known))) {
                Some(other) => problem.help(format!("did you mean `--var {other}`?")),
                None => problem.help(format!("a setting reads it as {{{{ var.{name} }}}}")).warning(),
            });
        }
    }

    /// What the values under `node` depend on, also by way of `[vars]`.
    pub fn needs(&self, node: &Node) -> BTreeSet<Need> {
        let mut needs = BTreeSet::new();
        self.add_needs(node, &mut needs);
        needs
    }

    pub fn add_needs(&self, node: &Node, needs: &mut BTreeSet<Need>) {
        for reference in node.leaves().into_iter().flat_map(references) {
            let name = reference.name().unwrap_or_default();
            let need = match reference.root() {
                Root::Var => Need::Var(name.to_owned()),
                Root::Env => Need::Env(name.to_owned()),
                Root::Run => Need::Run,
                _ => continue,
            };
            if needs.insert(need)
                && reference.root() == Root::Var
                && let Some(var) = self.declared(name)
            {
                self.add_needs(var, needs);
            }
        }
    }

    /// The entry of `[vars]` that gives a variable its value, unless the command line does.
    pub fn declared(&self, name: &str) -> Option<&Node> {
        self.root.get("vars")?.get(name).filter(|_| !self.overrides.has_var(name))
    }

    pub fn depends_on_run(&self, var: &str) -> bool {
        self.declared(var).is_some_and(|var| self.needs(var).contains(&Need::Run))
    }

    /// Whether `node` needs one of the captures from `first` on.
    pub fn needs_capture(&self, node: &Node, first: usize) -> bool {
        let later = self.captures.get(first..).unwrap_or_default();
        !later.is_empty()
            && self.needs(node).iter().any(|need| matches!(need, Need::Var(name) if later.contains(name)))
    }
}

/// The references in a single value, whichever language it is written in.
fn references(node: &Node) -> Vec<Reference> {
    let text = node.scalar().filter(|text| ["var", "env", "run"].iter().any(|root| text.contains(root)));
    let Some(text) = text else { return Vec::new() };
    // A parameter or variable may have one of these names too.
    let may_be_condition = matches!(node.name.as_str(), "where" | "until" | "when");
    match may_be_condition.then(|| Condition::parse(text)) {
        Some(Ok(condition)) => condition.references().cloned().collect(),
        _ if text.contains("{{") => {
            Template::parse(text).iter().flat_map(Template::references).cloned().collect()
        }
        _ => Vec::from_iter(Reference::parse(text)),
    }
}
