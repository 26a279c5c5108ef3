//! A blocking connection to PostgreSQL, with TLS as the URL's `sslmode` asks.

use std::error::Error as _;
use std::io;
use std::path::PathBuf;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::runtime::{self, Runtime};
use tokio_postgres::config::SslMode;
use tokio_postgres::tls::{ChannelBinding, MakeTlsConnect, TlsConnect, TlsStream};
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Config, Row, Socket};

use crate::net::{Handshaker, Stream, TlsSettings};
use crate::secret::{self, Secret};
use crate::store::settings::postgres_place;
use crate::store::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// After this much silence the system starts to ask whether the server is still there.
const KEEPALIVE: Duration = Duration::from_secs(30);

/// A connection. It must not be used on a thread that runs async tasks.
pub(super) struct Session {
    pub(super) client: Client,
    driver: Driver,
}

/// The runtime that drives a connection. It may be dropped anywhere.
struct Driver(Option<Runtime>);

impl Session {
    pub(super) fn connect(url: &Secret) -> Result<Self> {
        let (config, tls) = configure(url.expose())?;
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        let limit = config
            .get_connect_timeout()
            .map_or(CONNECT_TIMEOUT, |&each| each * config.get_hosts().len().max(1) as u32);
        let connected = runtime.block_on(async { tokio::time::timeout(limit, config.connect(tls)).await });
        let (client, connection) = connected
            .map_err(|_| {
                Error::new("cannot connect: the server did not answer in time (`connect_timeout` in the URL)")
            })?
            .map_err(|error| Error::new(describe(&error)).during("cannot connect"))?;
        runtime.spawn(connection);
        Ok(Self { client, driver: Driver(Some(runtime)) })
    }

    /// Waits for something that the client was asked.
    pub(super) fn wait<T>(&self, asked: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
        Ok(self.driver.0.as_ref().expect("only dropping takes the runtime").block_on(asked)?)
    }

    /// Runs a query whose parameters are all text.
    pub(super) fn query(&self, sql: &str, texts: &[&str]) -> Result<Vec<Row>> {
        let parameters: Vec<_> = texts.iter().map(|text| (text as _, Type::TEXT)).collect();
        self.wait(self.client.query_typed(sql, &parameters))
    }

    /// As [`query`](Self::query), for one whose result is a single text.
    pub(super) fn text(&self, sql: &str, texts: &[&str]) -> Result<String> {
        Ok(self.query(sql, texts)?.first().map(|row| row.try_get(0)).transpose()?.unwrap_or_default())
    }

    /// Runs statements that return nothing.
    pub(super) fn execute(&self, sql: &str) -> Result<()> {
        self.wait(self.client.batch_execute(sql))
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

/// Reads a URL as libpq does. The client library knows neither the `verify` modes nor the files.
fn configure(url: &str) -> Result<(Config, Tls)> {
    postgres_place(url).ok_or_else(|| {
        Error::new("an `@` in `database` does not stand before the host; write it as `%40`")
    })?;
    let host = url.find('@').unwrap_or(0);
    let (base, query) =
        url[host..].find('?').map_or((url, ""), |mark| (&url[..host + mark], &url[host + mark + 1..]));
    let (mut settings, mut others) = (TlsSettings::default(), Vec::new());
    let mut mode = std::env::var("PGSSLMODE").ok();
    let mut has_root = false;
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        let value = percent_decode_str(value).decode_utf8_lossy().into_owned();
        match name {
            "sslmode" => mode = Some(value),
            "sslrootcert" => {
                (has_root, settings.ca) = (true, (value != "system").then(|| PathBuf::from(value)))
            }
            "sslcert" => settings.identity = Some(value.into()),
            "sslkey" => settings.identity_key = Some(value.into()),
            "sslpassword" => settings.identity_password = Some(Secret::new(value)),
            _ => others.push(pair),
        }
    }
    let parsed = format!("{base}?{}", others.join("&")).parse::<Config>();
    let mut config = parsed.map_err(|error| Error::new(describe(&error)))?;
    if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
        config.password(password);
    }
    config
        .get_password()
        .into_iter()
        .for_each(|password| secret::register(&String::from_utf8_lossy(password)));
    let mode =
        mode.as_deref().unwrap_or(if has_root && settings.ca.is_none() { "verify-full" } else { "prefer" });
    config.ssl_mode(match mode {
        "disable" => SslMode::Disable,
        "allow" | "prefer" => SslMode::Prefer,
        "require" | "verify-ca" | "verify-full" => SslMode::Require,
        _ => {
            return Err(Error::new("`sslmode` is disable, allow, prefer, require, verify-ca or verify-full"));
        }
    });
    settings.insecure = !has_root && !mode.starts_with("verify");
    // The system's authorities sign for anybody, so with them only the name proves who the server is.
    let handshaker =
        Handshaker::new(&settings, mode == "verify-full" || settings.ca.is_none()).map_err(Error::new)?;
    if config.get_application_name().is_none() {
        config.application_name("flumen");
    }
    if config.get_keepalives_idle() == Config::new().get_keepalives_idle() {
        config.keepalives_idle(KEEPALIVE);
    }
    Ok((config, Tls { handshaker, host: String::new() }))
}

fn describe(error: &tokio_postgres::Error) -> String {
    let text = match (error.as_db_error(), error.source()) {
        (Some(report), _) => {
            let parts = [Some(report.message()), report.detail(), report.where_(), report.hint()];
            parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
        }
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    };
    secret::excerpt(text.as_bytes(), 600)
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        let is_fatal = error.as_db_error().is_some_and(|report| report.severity() == "FATAL");
        if is_fatal || error.is_closed() || error.source().is_some_and(|cause| cause.is::<io::Error>()) {
            return Error::new(format_args!(
                "lost the connection ({}); run the job again to continue",
                describe(&error)
            ));
        }
        Error::new(describe(&error))
    }
}

#[derive(Clone)]
struct Tls {
    handshaker: Handshaker,
    host: String,
}

struct Secured(Box<dyn Stream>);

impl MakeTlsConnect<Socket> for Tls {
    type Stream = Secured;
    type TlsConnect = Self;
    type Error = io::Error;

    fn make_tls_connect(&mut self, host: &str) -> io::Result<Self> {
        Ok(Self { host: host.to_owned(), ..self.clone() })
    }
}

impl TlsConnect<Socket> for Tls {
    type Stream = Secured;
    type Error = io::Error;
    type Future = Pin<Box<dyn Future<Output = io::Result<Secured>> + Send>>;

    fn connect(self, socket: Socket) -> Self::Future {
        Box::pin(async move { self.handshaker.connect(Box::new(socket), self.host).await.map(Secured) })
    }
}

impl TlsStream for Secured {
    fn channel_binding(&self) -> ChannelBinding {
        ChannelBinding::none()
    }
}

impl AsyncRead for Secured {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Secured {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
