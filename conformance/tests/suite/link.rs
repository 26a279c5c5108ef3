//! `Link` headers, from the examples and the grammar of RFC 8288.

use flumen::net::Url;
use flumen_codecs::link;
use flumen_conformance::{Value, json, suites};

#[test]
#[cfg_attr(not(suites), ignore = "needs the public suites")]
fn every_header_gives_its_links_and_its_next_page() {
    let cases: Vec<Value> =
        serde_json::from_slice(&std::fs::read(suites().join("rfc8288-link/cases.json")).unwrap()).unwrap();
    assert_eq!(cases.len(), 20);
    for mut case in cases {
        for link in case["links"].as_array_mut().unwrap() {
            link.as_object_mut().unwrap().remove("resolved");
        }
        let headers =
            || case["headers"].as_array().unwrap().iter().map(|value| value.as_str().unwrap().as_bytes());
        let links = link::parse(headers()).into_iter().map(|link| {
            json!({ "target": link.target, "rels": link.rels, "params": Value::from_iter(link.params) })
        });
        assert_eq!(Value::from_iter(links), case["links"], "{}", case["name"]);
        let base = Url::parse(case["base"].as_str().unwrap()).unwrap();
        let next = link::find(headers(), "next").map(|target| base.join(&target).unwrap().expose());
        assert_eq!(json!(next), case["next"], "{}", case["name"]);
    }
}
