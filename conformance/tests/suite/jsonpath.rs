//! The JSONPath compliance test suite.

use flumen_codecs::json::Path;
use flumen_conformance::{Value, suites};

#[test]
#[cfg_attr(not(suites), ignore = "needs the public suites")]
fn every_case_passes_on_compact_and_pretty_documents() {
    let suite: Value =
        serde_json::from_slice(&std::fs::read(suites().join("jsonpath-cts/cts.json")).unwrap()).unwrap();
    let cases = suite["tests"].as_array().unwrap();
    let failed: Vec<_> = cases.iter().filter(|case| !passes(case)).map(|case| &case["name"]).collect();
    assert!(failed.is_empty(), "{failed:#?}");
    assert_eq!(cases.len(), 703);
}

fn passes(case: &Value) -> bool {
    let is_invalid = case["invalid_selector"] == true;
    let Ok(path) = Path::parse(case["selector"].as_str().unwrap()) else { return is_invalid };
    let accepted = case["results"].as_array().map_or(std::slice::from_ref(&case["result"]), Vec::as_slice);
    let document = &case["document"];
    !is_invalid
        && [format!("{document}"), format!("{document:#}")].iter().all(|text| {
            let mut found = Vec::new();
            path.select(text.as_bytes(), &mut found);
            let values = found.iter().map(|span| serde_json::from_slice::<Value>(span).unwrap()).collect();
            accepted.contains(&values) && path.first(text.as_bytes()) == found.first().copied()
        })
}
