//! TLS: whom we trust, who we are, and the handshake.

mod explain;
#[cfg(feature = "postgres")]
pub(super) mod handshaker;
mod jks;
mod store;
mod stream;
mod verify;

use std::sync::{Arc, OnceLock};

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::ServerName;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CipherSuite, ClientConfig};

pub(super) use self::stream::TlsStream;
use self::verify::Verifier;
use super::{Delivery, Error, ErrorKind, HttpVersion, Origin, Stream, TlsSettings};

/// Whom a connection is to. Each has its own sessions, so that a resumed one never carries the client
/// certificate to where it was withheld.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// An origin that may see the client certificate.
    Identified,
    /// Any other origin.
    Anonymous,
    Proxy,
}

pub(super) struct Tls {
    provider: Arc<CryptoProvider>,
    verifier: Arc<Verifier>,
    identity: Option<Arc<CertifiedKey>>,
    http: HttpVersion,
    /// By role.
    configs: [OnceLock<Arc<ClientConfig>>; 3],
}

impl Tls {
    /// Reads the key stores.
    pub fn new(settings: &TlsSettings, http: HttpVersion) -> Result<Self, Error> {
        let mut provider = aws_lc_rs::default_provider();
        // Browsers ask for this one first too. It takes 10 rounds a block, where AES-256 takes 14.
        provider.cipher_suites.sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
        Ok(Self {
            verifier: Arc::new(Verifier::new(settings, &provider)?),
            identity: store::identity(settings, &provider)?.map(Arc::new),
            provider: Arc::new(provider),
            http,
            configs: Default::default(),
        })
    }

    pub async fn connect(
        &self,
        stream: Box<dyn Stream>,
        peer: &Origin,
        role: Role,
    ) -> Result<TlsStream, Error> {
        let what =
            format!("no TLS connection with {}{peer}", if role == Role::Proxy { "the proxy " } else { "" });
        let name = ServerName::try_from(peer.bare_host().to_owned())
            .map_err(|error| Error::caused_by(ErrorKind::Refused, Delivery::Unsent, &what, &error))?;
        let config = self.configs[role as usize].get_or_init(|| self.config(role)).clone();
        let connected = TlsStream::connect(stream, config, name).await;
        connected.map_err(|error| Error::caused_by(ErrorKind::Connect, Delivery::Unsent, &what, &error))
    }

    fn config(&self, role: Role) -> Arc<ClientConfig> {
        let builder = ClientConfig::builder_with_provider(self.provider.clone())
            .with_safe_default_protocol_versions()
            .expect("the provider has suites for TLS 1.2 and 1.3")
            .dangerous()
            .with_custom_certificate_verifier(self.verifier.clone());
        let mut config = match self.identity.clone().filter(|_| role == Role::Identified) {
            Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))),
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = match if role == Role::Proxy { HttpVersion::Http1 } else { self.http } {
            HttpVersion::Auto => vec![b"h2".into(), b"http/1.1".into()],
            HttpVersion::Http1 => vec![b"http/1.1".into()],
            HttpVersion::Http2 => vec![b"h2".into()],
        };
        Arc::new(config)
    }
}
