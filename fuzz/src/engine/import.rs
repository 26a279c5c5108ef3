//! OpenAPI, Swagger, Postman and HAR sources.

use flumen::internals::Definition;
use toml::de::DeTable;

/// How many of a source's operations are imported.
const OPERATIONS: usize = 16;

/// A source is refused, or lists operations that can be picked by name. Each gives a message, or a job that is TOML.
pub(super) fn import(data: &[u8]) {
    let Ok(definition) = Definition::parse(data, None) else { return };
    for operation in definition.list("").into_iter().take(OPERATIONS) {
        assert_eq!(definition.pick(Some(&operation.name)), Ok(operation));
        let texts = [&operation.name, &operation.method, &operation.path, &operation.summary];
        assert!(!texts.iter().any(|text| text.contains(char::is_control)), "{operation:?}");
        if let Ok(imported) = definition.import(operation) {
            let job = imported.draft.to_string();
            let table = DeTable::parse(&job).unwrap_or_else(|error| panic!("{error}\n{job}"));
            assert!(table.get_ref().contains_key("step"), "{job}");
        }
    }
}
