//! The `Link` header.

use flumen_codecs::link::{self, Link};

/// Each line is one header. Links that are written out again, by the strict grammar, are read back the same.
pub(super) fn link(data: &[u8]) {
    let links = link::parse(data.split(|&byte| byte == b'\n'));
    let header = links.iter().map(written).collect::<Vec<_>>().join(", ");
    let again = link::parse([header.as_bytes()]);
    assert_eq!(again.len(), links.len(), "{header}");
    for (again, link) in again.iter().zip(&links) {
        assert_eq!((&again.target, &again.params), (&link.target, &link.params), "{header}");
        assert_eq!(again.rels, link.rels, "{header}");
    }
}

fn written(link: &Link) -> String {
    let param = |name: &str, value: &str| {
        format!("; {name}=\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\""))
    };
    let params: String = link.params.iter().map(|(name, value)| param(name, value)).collect();
    // The spaces keep a single quote in a relation from passing for one around the list.
    format!("<{}>{}{params}", link.target, param("rel", &format!(" {} ", link.rels.join(" "))))
}
