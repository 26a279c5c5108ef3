mod bodies;
mod heads;
mod round_trip;

use super::*;
use crate::expr::{Env, Globals, JsonTemplate};

/// Settings from the keys of a step. `base_url`, `default_query` and `default_headers` stand for its connection.
fn settings(step: &str) -> RequestSettings {
    settings_from(step, &template)
}

/// The same, with what `globals` knows folded in, as the job's loader does.
fn settings_with(step: &str, globals: &Globals) -> RequestSettings {
    settings_from(step, &|text| template(text).fold(globals))
}

fn settings_from(step: &str, template: &dyn Fn(&str) -> Template) -> RequestSettings {
    let json = |value: &toml::Value| json_from(value, template);
    let step: toml::Table = step.parse().unwrap();
    let text = |key: &str| step.get(key).map(|value| template(value.as_str().unwrap()));
    let table = |key: &str| -> Vec<_> {
        let entries = step.get(key).into_iter().flat_map(|table| table.as_table().unwrap());
        entries.map(|(name, value)| (name.clone(), json(value))).collect()
    };
    let body = (step.get("json").map(json).map(BodyPlan::Json))
        .or(step.get("form").map(json).map(BodyPlan::Form))
        .or(text("body").map(BodyPlan::Text))
        .or(text("body_base64").map(BodyPlan::Base64))
        .or(step.contains_key("send").then_some(BodyPlan::Row));
    let batch = step.get("batch").map(|batch| BatchPlan {
        layout: batch.get("as").map(|layout| match layout.as_str().unwrap() {
            "array" => Layout::Array,
            "ndjson" => Layout::Ndjson,
            delimiter => Layout::Delimiter(delimiter.into()),
        }),
        wrap: batch.get("wrap").map(json),
        compress: None,
    });
    RequestSettings {
        base_url: text("base_url"),
        method: text("method"),
        url: text("url").unwrap_or(template("http://h/")),
        query: table("query"),
        matrix: table("matrix"),
        headers: table("headers"),
        default_query: table("default_query"),
        default_headers: table("default_headers"),
        body: body.unwrap_or_default(),
        content_type: text("content_type"),
        accept: text("accept"),
        charset: step.get("charset").map(|label| label.as_str().unwrap().into()),
        batch,
    }
}

fn template(text: &str) -> Template {
    Template::parse(text).unwrap()
}

fn json_from(value: &toml::Value, template: &dyn Fn(&str) -> Template) -> JsonTemplate {
    let json = |value: &toml::Value| json_from(value, template);
    match value {
        toml::Value::String(text) => template(text).into(),
        toml::Value::Array(items) => JsonTemplate::Array(items.iter().map(json).collect()),
        toml::Value::Table(table) => {
            JsonTemplate::Object(table.iter().map(|(name, value)| (template(name), json(value))).collect())
        }
        other => JsonTemplate::Literal(other.to_string()),
    }
}

fn globals() -> Globals {
    Globals {
        vars: [("base".into(), r#""http://h/api/""#.into())].into(),
        env: Env::from_pairs([("APP", "request-app-id")]),
        ..Globals::default()
    }
}

/// Renders for `row`, and checks that a folded plan gives the same.
fn render(step: &str, row: &str) -> Result<Request, Error> {
    let globals = globals();
    let scope = Scope::new(&globals).with_row(row.as_bytes());
    let plan = RequestPlan::new(settings(step))?;
    let request = plan.render(&scope);
    assert_eq!(RequestPlan::new(settings_with(step, &globals))?.render(&scope), request, "{step}");
    request
}

fn content_type(request: &Request) -> &str {
    request.headers.get(CONTENT_TYPE).map_or("", |value| value.to_str().unwrap())
}
