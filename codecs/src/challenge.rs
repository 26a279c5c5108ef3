//! `WWW-Authenticate`, `Proxy-Authenticate` and `Authentication-Info` (RFC 9110, section 11).
//!
//! Values stay bytes: a realm may be in any encoding, and Digest hashes it as it came.

use crate::header::{eat, take_until, value};

/// One way to log in that a server offers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Challenge {
    /// The scheme as it was written. Empty for parameters that follow none, as in `Authentication-Info`.
    pub scheme: String,
    /// The parameters without their quoting, by lower-case name.
    pub params: Vec<(String, Vec<u8>)>,
}

impl Challenge {
    /// Whether it has this scheme, in any letter case.
    pub fn is(&self, scheme: &str) -> bool {
        self.scheme.eq_ignore_ascii_case(scheme)
    }

    /// The first parameter called `name`.
    pub fn param(&self, name: &str) -> Option<&[u8]> {
        self.params.iter().find(|(found, _)| found == name).map(|(_, value)| &value[..])
    }
}

/// The challenges in the values of all such headers. A token such as `Negotiate` carries is passed over.
pub fn parse<'a>(values: impl IntoIterator<Item = &'a [u8]>) -> Vec<Challenge> {
    let mut challenges = Vec::<Challenge>::new();
    for mut rest in values {
        // Only the first word of an element of the list can be a scheme.
        let mut is_first = true;
        while !rest.trim_ascii_start().is_empty() {
            if eat(&mut rest, b',') {
                is_first = true;
                continue;
            }
            rest = rest.trim_ascii_start();
            let word = String::from_utf8_lossy(take_until(&mut rest, b" \t=,"));
            if !eat(&mut rest, b'=') {
                challenges.extend(is_first.then(|| Challenge { scheme: word.into(), params: Vec::new() }));
            } else if matches!(rest.trim_ascii_start(), [] | [b'=' | b',', ..]) {
                // That was a token's padding.
                take_until(&mut rest, b",");
            } else {
                let mut last = challenges.pop().unwrap_or_default();
                last.params.push((word.to_ascii_lowercase(), value(&mut rest, b",")));
                challenges.push(last);
            }
            is_first = false;
        }
    }
    challenges
}

#[cfg(test)]
mod tests {
    #[test]
    fn commas_part_both_challenges_and_parameters() {
        for (header, expected) in [
            (
                &br#"Basic realm="simple", Newauth realm="apps", type=1, title="Login to \"apps\"""#[..],
                r#"Basic(realm=simple) Newauth(realm=apps type=1 title=Login to \"apps\")"#,
            ),
            (
                b"Negotiate YQ==, NTLM YWI=, Other YWJj, Digest Nonce = YQ==",
                "Negotiate() NTLM() Other() Digest(nonce=YQ==)",
            ),
            (
                b" ,, Digest realm=\"caf\xe9, b\",, opaque=\"\" , Bearer ",
                r"Digest(realm=caf\xe9, b opaque=) Bearer()",
            ),
            (b"qop=auth, nextnonce=\"n", "(qop=auth nextnonce=n)"),
        ] {
            let shown = super::parse([header]).into_iter().map(|challenge| {
                let params =
                    challenge.params.iter().map(|(name, value)| format!("{name}={}", value.escape_ascii()));
                format!("{}({})", challenge.scheme, params.collect::<Vec<_>>().join(" "))
            });
            assert_eq!(shown.collect::<Vec<_>>().join(" "), expected);
        }
    }
}
