//! curl commands.

use std::collections::HashSet;

use super::body::FORM;
use super::location::{encode, shown};
use super::request::Request;
use super::{Error, Operation, Text};
use crate::author::draft::{Table, Value};

/// The long name of each short option.
#[rustfmt::skip]
const SHORT: [(char, &str); 45] = [
    ('#', "progress-bar"), ('4', "ipv4"), ('6', "ipv6"), ('A', "user-agent"), ('b', "cookie"), ('C', "continue-at"),
    ('c', "cookie-jar"), ('D', "dump-header"), ('d', "data"), ('E', "cert"), ('e', "referer"), ('F', "form"),
    ('f', "fail"), ('G', "get"), ('g', "globoff"), ('H', "header"), ('I', "head"), ('i', "include"),
    ('J', "remote-header-name"), ('K', "config"), ('k', "insecure"), ('L', "location"), ('m', "max-time"),
    ('N', "no-buffer"), ('n', "netrc"), ('O', "remote-name"), ('o', "output"), ('P', "ftp-port"), ('Q', "quote"),
    ('r', "range"), ('S', "show-error"), ('s', "silent"), ('T', "upload-file"), ('t', "telnet-option"),
    ('U', "proxy-user"), ('u', "user"), ('v', "verbose"), ('w', "write-out"), ('X', "request"), ('x', "proxy"),
    ('Y', "speed-limit"), ('y', "speed-time"), ('Z', "parallel"), ('z', "time-cond"), ('0', "http1.0"),
];

/// The options that take a value.
const VALUED: &str = "abstract-unix-socket alt-svc aws-sigv4 cacert capath cert cert-type ciphers config \
    connect-timeout connect-to continue-at cookie cookie-jar crlfile curves data data-ascii data-binary data-raw \
    data-urlencode delegation dns-servers doh-url dump-header etag-compare etag-save expect100-timeout form \
    form-string ftp-port header hsts interface json keepalive-time key key-type libcurl limit-rate local-port \
    login-options max-filesize max-redirs max-time netrc-file noproxy oauth2-bearer output output-dir parallel-max \
    pass pinnedpubkey preproxy proto proto-default proto-redir proxy proxy-cacert proxy-cert proxy-header proxy-key \
    proxy-pass proxy-user quote range rate referer request request-target resolve retry retry-delay retry-max-time \
    socks4 socks4a socks5 socks5-hostname speed-limit speed-time stderr telnet-option time-cond tls-max \
    tls13-ciphers tlspassword tlsuser trace trace-ascii unix-socket upload-file url url-query user user-agent \
    variable write-out";

/// Options that shape curl's own output, or ask for what flumen does anyway.
const HARMLESS: &str = "basic compressed dump-header fail fail-with-body globoff http2 include location no-buffer \
    no-progress-meter output progress-bar remote-header-name remote-name show-error silent verbose write-out";

/// One curl command: its options by their long names, in order. A URL is the option `url`.
pub(super) struct Command(Vec<(String, Text)>);

/// Whether `word` names the curl program.
pub(super) fn is_curl(word: &str) -> bool {
    word.rsplit(['/', '\\'])
        .next()
        .is_some_and(|name| ["curl", "curl.exe"].contains(&&*name.to_ascii_lowercase()))
}

impl Command {
    /// Reads the words after `curl`.
    pub fn parse(words: &[Text]) -> Result<Self, Error> {
        let mut options = Vec::new();
        let mut words = words.iter();
        while let Some(word) = words.next() {
            let mut add = |name: &str, attached: &str| {
                let takes_value = VALUED.split(' ').any(|known| known == name);
                let value = match attached {
                    _ if !takes_value => Some(Text::default()),
                    "" => words.next().cloned(),
                    attached => Some(word.part(attached)),
                };
                let value = value
                    .ok_or_else(|| Error(format!("the command ends where curl's --{name} needs a value")))?;
                options.push((name.to_owned(), value));
                Ok::<_, Error>(takes_value)
            };
            match word.outline() {
                "--" => {}
                long if let Some(long) = long.strip_prefix("--") => {
                    let (name, attached) = long.split_once('=').unwrap_or((long, ""));
                    add(name, attached)?;
                }
                short if let Some(letters) = short.strip_prefix('-') => {
                    for (at, letter) in letters.char_indices() {
                        let long = SHORT.iter().find(|(short, _)| *short == letter);
                        let name = long.map_or_else(|| letter.to_string(), |(_, long)| (*long).to_owned());
                        if add(&name, &letters[at + letter.len_utf8()..])? {
                            break;
                        }
                    }
                }
                _ => options.push(("url".to_owned(), word.clone())),
            }
        }
        // Of an option that curl does not add up, the last counts.
        let mut seen = HashSet::new();
        let adds_up = |name: &str| is_body(name) || ["cookie", "header", "url", "url-query"].contains(&name);
        options.reverse();
        options.retain(|(name, _)| adds_up(name) || seen.insert(name.clone()));
        options.reverse();
        let command = Self(options);
        command.url().ok_or_else(|| Error("the curl command has no URL".into()))?;
        Ok(command)
    }

    pub fn operation(&self, index: usize) -> Operation {
        let url = self.url().map(|url| url.to_string()).unwrap_or_default();
        Operation::recorded(self.method(), &shown(&url), "", index)
    }

    pub fn fill(&self, request: &mut Request) {
        request.title = "Imported from a curl command".into();
        let references = self.0.iter().flat_map(|(_, value)| value.references());
        request
            .secrets
            .variables
            .extend(references.map(|reference| reference.trim_start_matches("env.").to_owned()));
        if self.all(&["url"]).count() > 1 {
            request.note("only the command's first URL is imported; a value with spaces needs quotes");
        }
        self.locate(request);
        let mut settings = Settings::default();
        for (name, value) in &self.0 {
            match name.as_str() {
                "header" => header(value, request),
                "user-agent" | "referer" => request.header(name, &value.cut(";auto").0, true),
                "range" => request.header("Range", &Text::join([&"bytes".into(), value], "="), true),
                "oauth2-bearer" => request.bearer(value),
                "user" => {
                    let scheme = if self.has("digest") { "digest" } else { "basic" };
                    match value.split_once(":") {
                        Some((name, word)) => {
                            request.login(scheme, &name, Some(&word).filter(|word| !word.is_empty()))
                        }
                        None => request.login(scheme, value, Some(&Text::default())),
                    }
                }
                "cookie" if !value.outline().contains('=') && value.lone().is_none() => {
                    request
                        .note("the cookie file of --cookie is not read; put the cookies in a Cookie header");
                }
                "cookie" | "digest" | "get" | "head" | "request" | "url" | "url-query" => {}
                name if is_body(name) || HARMLESS.split(' ').any(|known| known == name) => {}
                name if settings.take(name, value, request) => {}
                name => request.note(format!("curl's option `{name}` was not understood, and is left out")),
            }
        }
        let cookies = self
            .all(&["cookie"])
            .filter(|(_, value)| value.outline().contains('=') || value.lone().is_some());
        let cookies = Text::join(cookies.map(|(_, value)| value), "; ");
        if !cookies.is_empty() {
            request.header("Cookie", &cookies, true);
        }
        for (key, table) in [("tls", settings.tls), ("proxy", settings.proxy), ("timeout", settings.timeout)]
        {
            request.connection.add_table(key, table);
        }
        self.body(request);
    }

    fn all<'a>(&'a self, names: &'a [&str]) -> impl Iterator<Item = &'a (String, Text)> {
        self.0.iter().filter(|(name, _)| names.contains(&name.as_str()))
    }

    fn has(&self, name: &str) -> bool {
        self.all(&[name]).next().is_some()
    }

    /// The first URL. An unknown option's value looks like one too, so one with a scheme is preferred.
    fn url(&self) -> Option<&Text> {
        let urls = || self.all(&["url"]).map(|(_, url)| url).filter(|url| !url.is_empty());
        urls().find(|url| url.outline().contains("://")).or_else(|| urls().next())
    }

    fn method(&self) -> String {
        match self.all(&["request"]).last() {
            Some((_, method)) => method.to_string(),
            None if self.has("head") => "HEAD".into(),
            None if self.has("upload-file") => "PUT".into(),
            None if !self.has("get") && self.0.iter().any(|(name, _)| is_body(name)) => "POST".into(),
            None => "GET".into(),
        }
    }

    fn locate(&self, request: &mut Request) {
        let (mut url, _) = self.url().cloned().unwrap_or_default().cut("#");
        if !self.has("globoff") {
            let unescape = |text: &str| {
                ["[", "]", "{", "}"]
                    .iter()
                    .fold(text.to_owned(), |text, sign| text.replace(&format!("\\{sign}"), sign))
            };
            url = url.map_literals(unescape);
        }
        let data = self.has("get").then(|| self.data(request)).filter(|data| !data.is_empty());
        let added =
            self.all(&["url-query"]).filter_map(|(_, value)| match value.outline().strip_prefix('+') {
                Some(encoded) => Some(value.part(encoded)),
                None => url_encoded(value, request),
            });
        for pairs in data.into_iter().chain(added) {
            url = Text::join([&url, &pairs], if url.outline().contains('?') { "&" } else { "?" });
        }
        request.locate(&url);
    }

    /// The data options, joined as curl joins them.
    fn data(&self, request: &mut Request) -> Text {
        let pieces = self.all(&DATA).filter_map(|(name, value)| match name.as_str() {
            "data-urlencode" => url_encoded(value, request),
            _ if file_of(name, value).is_some() => unread_file(request),
            _ => Some(value.clone()),
        });
        Text::join(&pieces.collect::<Vec<_>>(), if self.has("json") { "" } else { "&" })
    }

    fn body(&self, request: &mut Request) {
        let media = if self.has("json") { "application/json" } else { FORM };
        if self.has("json") && !request.headers.has("accept") {
            request.header("Accept", &media.into(), true);
        }
        let fields = self.all(&["form", "form-string"]).map(|(option, field)| {
            let (name, value) = field.cut("=");
            match option.as_str() {
                "form" if value.outline().starts_with(['@', '<']) => (name.to_string(), None),
                "form" => (name.to_string(), Some(unquoted(&value.cut(";type=").0))),
                _ => (name.to_string(), Some(value)),
            }
        });
        let fields: Vec<_> = fields.collect();
        match self.all(&DATA).filter(|_| !self.has("get")).collect::<Vec<_>>()[..] {
            [] if let Some((_, path)) = self.all(&["upload-file"]).next() => request.file_body(path, ""),
            [] if fields.is_empty() => {}
            [] => request.multipart_body(&fields),
            [(name, value)] if let Some(path) = file_of(name, value).filter(|path| path.outline() != "-") => {
                if matches!(name.as_str(), "data" | "data-ascii") {
                    request.note("curl's --data drops the line breaks of a file, and the job keeps them");
                }
                request.file_body(&path, media);
            }
            _ => {
                let data = self.data(request);
                request.text_body(&data, media);
            }
        }
    }
}

const DATA: [&str; 6] = ["data", "data-ascii", "data-binary", "data-raw", "data-urlencode", "json"];

fn is_body(option: &str) -> bool {
    DATA.contains(&option) || ["form", "form-string", "upload-file"].contains(&option)
}

/// The path in `@path`.
fn file_of(option: &str, value: &Text) -> Option<Text> {
    let path = value.outline().strip_prefix('@').filter(|_| !matches!(option, "data-raw" | "data-urlencode"));
    path.map(|path| value.part(path))
}

fn unread_file(request: &mut Request) -> Option<Text> {
    request.note("data that curl reads from a file or standard input is left out; see `body_file`");
    None
}

/// The value of `--data-urlencode`, encoded.
fn url_encoded(value: &Text, request: &mut Request) -> Option<Text> {
    match value.split_once("=") {
        Some((name, content)) if name.is_empty() => Some(content.map_literals(encode)),
        Some((name, content)) => Some(Text::join([&name, &content.map_literals(encode)], "=")),
        None if value.outline().contains('@') => unread_file(request),
        None => Some(value.map_literals(encode)),
    }
}

/// A value of `--form`, without the quotes that Postman puts around it.
fn unquoted(value: &Text) -> Text {
    match value.outline().strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(inner) => {
            value.part(inner).map_literals(|text| text.replace("\\\"", "\"").replace("\\\\", "\\"))
        }
        None => value.clone(),
    }
}

fn header(line: &Text, request: &mut Request) {
    match (line.split_once(":"), line.outline().strip_suffix(';')) {
        // This takes away one of curl's own headers.
        (Some((name, value)), _)
            if value.trim().is_empty() && !name.outline().eq_ignore_ascii_case("content-type") => {}
        (Some((name, value)), _) => request.header(&name.to_string(), &value, true),
        (None, Some(name)) => request.header(name, &Text::default(), true),
        (None, None) => request.note("a --header that is not `Name: value` is left out"),
    }
}

/// The options that belong to the connection.
#[derive(Default)]
struct Settings {
    tls: Table,
    proxy: Table,
    timeout: Table,
}

impl Settings {
    /// Says whether the option is one of them.
    fn take(&mut self, name: &str, value: &Text, request: &mut Request) -> bool {
        let number =
            value.literal().and_then(|text| text.parse::<f64>().ok()).filter(|number| *number >= 0.0);
        let duration =
            number.filter(|seconds| *seconds > 0.0).map(|seconds| format!("{:.0}ms", (seconds * 1e3).ceil()));
        match (name, duration) {
            ("insecure", _) => self.tls.add("insecure", true),
            ("cacert", _) => self.tls.add("ca", value.clone()),
            ("key", _) => self.tls.add("identity_key", value.clone()),
            ("pass", _) => {
                self.tls.add("identity_password", request.secrets.hide("identity_password", value))
            }
            ("cert", _) => {
                // The colon of `C:\` starts no password.
                let colon = value.outline().match_indices(':').map(|(at, _)| at).find(|at| *at != 1);
                let (path, password) = value.split_at(colon.unwrap_or(value.outline().len()));
                if !password.is_empty() {
                    self.take("pass", &password.cut(":").1, request);
                }
                self.tls.add("identity", path)
            }
            ("proxy", _) => {
                let (scheme, rest) =
                    value.split_once("://").unwrap_or_else(|| ("http".into(), value.clone()));
                let (login, host) = rest.outline().rsplit_once('@').unwrap_or(("", rest.outline()));
                if !login.is_empty() {
                    self.take("proxy-user", &rest.part(login), request);
                }
                self.proxy.add("url", Text::join([&scheme, &rest.part(host)], "://"))
            }
            ("proxy-user", _) => {
                let (username, password) = value.cut(":");
                self.proxy.add("username", request.secrets.hide("proxy_username", &username));
                self.proxy.add("password", request.secrets.hide("proxy_password", &password))
            }
            ("max-time", Some(duration)) => self.timeout.add("total", duration),
            ("connect-timeout", Some(duration)) => self.timeout.add("connect", duration),
            ("max-redirs", _) if let Some(count) = number => {
                request.connection.add("redirects", count as u64)
            }
            ("http1.1", _) => request.connection.add("http", Value::from("1.1")),
            ("http2-prior-knowledge", _) => request.connection.add("http", "2"),
            _ => return false,
        };
        true
    }
}
