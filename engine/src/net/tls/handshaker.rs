//! TLS for connections to PostgreSQL.

use std::io;
use std::sync::Arc;

use rustls::ClientConfig;
use rustls::pki_types::ServerName;

use super::{Role, Tls, TlsStream, Verifier};
use crate::net::{Error, HttpVersion, Stream, TlsSettings};

/// Secures a connection that somebody else has dialed.
#[derive(Clone)]
pub(crate) struct Handshaker(Arc<ClientConfig>);

impl Handshaker {
    /// Without `check_name`, any certificate from a trusted authority is accepted.
    pub(crate) fn new(settings: &TlsSettings, check_name: bool) -> Result<Self, Error> {
        let mut tls = Tls::new(settings, HttpVersion::Auto)?;
        let mut verifier = Verifier::new(settings, &tls.provider)?;
        verifier.any_name = !check_name;
        tls.verifier = Arc::new(verifier);
        let mut config = Arc::unwrap_or_clone(tls.config(Role::Identified));
        config.alpn_protocols = vec![b"postgresql".into()];
        Ok(Self(Arc::new(config)))
    }

    pub(crate) async fn connect(self, stream: Box<dyn Stream>, host: String) -> io::Result<Box<dyn Stream>> {
        let name = ServerName::try_from(host).map_err(io::Error::other)?;
        Ok(Box::new(TlsStream::connect(stream, self.0, name).await?))
    }
}
