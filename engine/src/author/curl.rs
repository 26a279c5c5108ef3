//! A request as a curl command for a POSIX shell.

use std::fmt::Write as _;
use std::path::Path;

use flumen_codecs::compression::{Coding, Decoder};
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderName, Method};

use crate::client::{AuthSettings, show_header};
use crate::exchange::plan::StepPlan;
use crate::net::{HttpVersion, ProxySettings, Request, TlsSettings};
use crate::secret::{self, MASK};

/// A longer body goes through a pipe, since Linux takes no argument over 128 KiB.
const LONGEST_ARGUMENT: usize = 100_000;

/// Above this, curl would ask with `Expect` before it sends a body.
const EXPECTS_ABOVE: usize = 1 << 20;

/// The command that sends `request` as `step` would. Its secrets are masked.
pub fn command(step: &StepPlan, request: &Request) -> String {
    let Request { method, url, headers, body, .. } = request;
    let (client, url) = (&step.connection.client, url.to_string());
    let mut first = vec!["curl".to_owned()];
    match *method {
        Method::HEAD => first.push("--head".into()),
        Method::GET if body.is_empty() => {}
        Method::POST if !body.is_empty() => {}
        _ => first.push(option("-X", method.as_str())),
    }
    first.extend(url.contains(['[', ']', '{', '}']).then(|| "--globoff".into()));
    first.push(quote(&secret::mask(&url)));
    let mut lines = vec![first.join(" ")];

    let login = client.auth.as_ref().filter(|_| step.auth && request.identity).and_then(login);
    for (name, value) in headers.iter().filter(|(name, _)| *name != AUTHORIZATION || login.is_none()) {
        lines.push(match show_header(name, value) {
            value if value.is_empty() => option("-H", &format!("{name};")),
            value => option("-H", &format!("{name}: {value}")),
        });
    }
    // An empty value keeps curl from adding its own.
    let unwanted = [
        (ACCEPT, true),
        (CONTENT_TYPE, !body.is_empty()),
        (http::header::EXPECT, body.len() > EXPECTS_ABOVE),
    ];
    let is_added = |(name, applies): &(HeaderName, bool)| *applies && !headers.contains_key(name);
    lines.extend(unwanted.into_iter().filter(is_added).map(|(name, _)| option("-H", &format!("{name}:"))));
    if body.is_empty() && [Method::POST, Method::PUT, Method::PATCH].contains(method) {
        lines.push(option("-H", &format!("{CONTENT_LENGTH}: 0")));
    }
    lines.extend(login);
    lines.push("--compressed".into());
    lines.extend(match client.net.http {
        HttpVersion::Auto => None,
        HttpVersion::Http1 => Some("--http1.1".into()),
        HttpVersion::Http2 => Some("--http2-prior-knowledge".into()),
    });
    lines.extend(tls(&client.net.tls, request.identity));
    lines.extend(proxy(&client.net.proxy));
    let mut source = String::new();
    if !body.is_empty() {
        let data;
        (source, data) = data_of(request);
        lines.push(data);
    }
    source + &lines.join(" \\\n  ")
}

/// `word` as one word of a shell command.
pub fn quote(word: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_./:,=@+".contains(&byte);
    if !word.is_empty() && !word.starts_with('=') && word.bytes().all(is_plain) {
        return word.into();
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}

fn option(name: &str, value: &str) -> String {
    format!("{name} {}", quote(&secret::mask(value)))
}

fn login(auth: &AuthSettings) -> Option<String> {
    let (scheme, username, password) = match auth {
        AuthSettings::Basic { username, password, preemptive: true } => ("--basic", username, password),
        AuthSettings::Basic { username, password, .. } => ("--anyauth", username, password),
        AuthSettings::Digest { username, password } => ("--digest", username, password),
        _ => return None,
    };
    let user = if password.expose().is_empty() { format!("{MASK}:") } else { format!("{username}:{MASK}") };
    Some(format!("{scheme} {}", option("--user", &user)))
}

fn tls(tls: &TlsSettings, shows_identity: bool) -> Vec<String> {
    let file = |name, path: &Path| option(name, &path.to_string_lossy());
    let mut options = Vec::from_iter(tls.insecure.then(|| "--insecure".into()));
    options.extend(tls.ca.iter().map(|path| file("--cacert", path)));
    if let Some(path) = tls.identity.as_ref().filter(|_| shows_identity) {
        // An unescaped colon would begin the password.
        options.push(option("--cert", &path.to_string_lossy().replace('\\', r"\\").replace(':', r"\:")));
        let is_pkcs12 = path.extension().is_some_and(|end| end == "p12" || end == "pfx");
        options.extend(is_pkcs12.then(|| "--cert-type P12".into()));
        options.extend(tls.identity_key.iter().map(|path| file("--key", path)));
        options.extend(tls.identity_password.iter().map(|_| option("--pass", MASK)));
    }
    options
}

fn proxy(proxy: &ProxySettings) -> Vec<String> {
    if proxy.direct {
        return vec![option("--noproxy", "*")];
    }
    let mut options = Vec::new();
    // We leave the name look-up to a SOCKS proxy.
    options.extend(
        proxy.url.iter().map(|url| option("--proxy", &url.to_string().replace("socks5:", "socks5h:"))),
    );
    let login = proxy.login.as_ref().or(proxy.url.as_ref().and_then(|url| url.login()));
    options.extend(login.map(|login| option("--proxy-user", &format!("{}:{MASK}", login.username))));
    if proxy.url.is_some() || !proxy.bypass.is_empty() {
        options.push(option("--noproxy", &proxy.bypass.join(",")));
    }
    options
}

/// What stands before curl in a pipe, if anything, and the option that sends the body.
fn data_of(request: &Request) -> (String, String) {
    let header = |name| request.headers.get(name).and_then(|value| value.to_str().ok());
    // A compressed body is shown as its text, in which secrets can be found.
    let coding = header(CONTENT_ENCODING).and_then(Coding::from_name);
    let unpacked = coding.filter(|coding| matches!(coding, Coding::Gzip | Coding::Zstd)).and_then(|coding| {
        let (mut decoder, mut text) = (Decoder::new(coding), Vec::new());
        decoder.push(request.body.clone());
        while let Some(chunk) = decoder.pull().ok()? {
            text.extend_from_slice(&chunk);
        }
        Some((text, format!("{} | ", coding.name())))
    });
    let (body, packer) = unpacked.unwrap_or_else(|| (request.body.to_vec(), String::new()));
    let is_form =
        header(CONTENT_TYPE).is_some_and(|kind| kind.starts_with("application/x-www-form-urlencoded"));
    let masked =
        |text: &str| secret::mask(&if is_form { secret::mask_form(text) } else { text.into() }).into_owned();
    let is_shown = |c: char| !c.is_control() || c == '\n';
    match str::from_utf8(&body) {
        Ok(text) if packer.is_empty() && text.len() <= LONGEST_ARGUMENT && text.chars().all(is_shown) => {
            (String::new(), format!("--data-raw {}", quote(&masked(text))))
        }
        _ => {
            let mut format = String::new();
            for chunk in body.utf8_chunks() {
                for &byte in masked(chunk.valid()).as_bytes().iter().chain(chunk.invalid()) {
                    _ = match byte {
                        b'\n' => format.write_str(r"\n"),
                        b' '..=b'~' if !b"%\\".contains(&byte) => format.write_char(byte.into()),
                        _ => write!(format, "\\{byte:03o}"),
                    };
                }
            }
            (format!("printf -- {} | {packer}", quote(&format)), "--data-binary @-".into())
        }
    }
}
