//! The JSON Schema of a job file, for editors.

use serde_json::{Map, Value, json};

use super::keys::{Kind, ROOT, Table};

/// The JSON Schema (draft 7) of a job file, with a description of every key.
pub fn schema() -> String {
    let mut schema = describe(&ROOT);
    schema["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    schema["title"] = json!("flumen job");
    format!("{schema:#}")
}

fn describe(kind: &Kind) -> Value {
    let or_template = |schema: Value| json!({ "anyOf": [schema, { "type": "string", "pattern": r"\{\{" }] });
    match kind {
        Kind::Text | Kind::Secret => json!({ "type": ["string", "number", "boolean"] }),
        Kind::Reference | Kind::Condition => json!({ "type": "string" }),
        Kind::Duration | Kind::Size | Kind::Rate => json!({ "type": ["string", "number"] }),
        Kind::Bool => or_template(json!({ "type": "boolean" })),
        Kind::False => or_template(json!({ "const": false })),
        Kind::Count => or_template(json!({ "type": "integer", "minimum": 0 })),
        Kind::Choice(names) => or_template(json!({ "enum": names })),
        Kind::Any => json!({}),
        Kind::List(item) => {
            json!({ "anyOf": [describe(item), { "type": "array", "items": describe(item) }] })
        }
        Kind::Map(entry, _) => json!({ "type": "object", "additionalProperties": describe(entry) }),
        Kind::OrPlaceholder(table) => or_template(describe(table)),
        Kind::Table(table) => describe_table(table),
        Kind::Tables(table) => json!({ "type": "array", "items": describe_table(table) }),
        Kind::Either(single, table) => json!({ "anyOf": [describe(single), describe_table(table)] }),
    }
}

fn describe_table(table: &Table) -> Value {
    let properties = table.keys.iter().map(|key| {
        let mut schema = describe(&key.kind);
        schema["description"] = json!(key.about);
        // Every default is spelt alike in TOML and JSON.
        if let Some(default) = key.default.and_then(|text| serde_json::from_str(text).ok()) {
            schema["default"] = default;
        }
        (key.name.to_owned(), schema)
    });
    json!({ "type": "object", "properties": properties.collect::<Map<_, _>>(), "additionalProperties": false })
}
