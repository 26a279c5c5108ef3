mod bodies;
mod heads;
mod round_trip;

use super::*;
use crate::expr::{Env, JsonTemplate};

/// Settings from the keys of a step. `base_url`, `default_query` and `default_headers` stand for its connection.
fn settings(step: &str) -> RequestSettings {
    let step: toml::Table = step.parse().unwrap();
    let text = |key: &str| step.get(key).map(|value| template(value.as_str().unwrap()));
    let table = |key: &str| -> Parameters {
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

fn json(value: &toml::Value) -> JsonTemplate {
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
    assert_eq!(plan.fold(&globals)?.render(&scope), request, "{step}");
    request
}

fn content_type(request: &Request) -> &str {
    request.headers.get(CONTENT_TYPE).map_or("", |value| value.to_str().unwrap())
}
