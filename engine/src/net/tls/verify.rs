//! Judging a server's certificate.

use std::sync::LazyLock;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, RootCertStore, SignatureScheme};

use super::store;
use crate::net::{Error, TlsSettings};

static SYSTEM: LazyLock<Trusted> =
    LazyLock::new(|| Trusted::new(rustls_native_certs::load_native_certs().certs));

#[derive(Debug)]
pub(super) struct Verifier {
    insecure: bool,
    /// A certificate from a trusted authority is enough, whomever it names.
    pub any_name: bool,
    /// Replaces the system's certificates.
    ca: Option<Trusted>,
    algorithms: WebPkiSupportedAlgorithms,
}

#[derive(Debug)]
struct Trusted {
    roots: RootCertStore,
    certificates: Vec<CertificateDer<'static>>,
}

impl Trusted {
    fn new(certificates: Vec<CertificateDer<'static>>) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().map(|der| CertificateDer::from(der.as_ref())));
        Self { roots, certificates }
    }
}

impl Verifier {
    pub fn new(settings: &TlsSettings, provider: &CryptoProvider) -> Result<Self, Error> {
        let ca = store::ca(settings)?.map(Trusted::new);
        if ca.as_ref().is_some_and(|ca| ca.roots.is_empty()) {
            return Err(Error::setting("tls.ca", "no certificate in `tls.ca` is well formed".into()));
        }
        Ok(Self {
            insecure: settings.insecure,
            any_name: false,
            ca,
            algorithms: provider.signature_verification_algorithms,
        })
    }

    /// `insecure` is for old devices too, whose certificates cannot even be parsed to check a signature.
    fn unless_insecure(
        &self,
        verdict: Result<HandshakeSignatureValid, rustls::Error>,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        if self.insecure { Ok(HandshakeSignatureValid::assertion()) } else { verdict }
    }
}

/// Whether a certificate's only fault is that nobody trusted has signed it. Its dates are checked before that.
pub(super) fn lacks_issuer(error: &CertificateError) -> bool {
    match error {
        // What `openssl req -x509` makes is its own authority.
        CertificateError::Other(other) => {
            matches!(other.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity))
        }
        other => *other == CertificateError::UnknownIssuer,
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.insecure {
            return Ok(ServerCertVerified::assertion());
        }
        let Trusted { roots, certificates } = self.ca.as_ref().unwrap_or_else(|| &SYSTEM);
        let parsed = ParsedCertificate::try_from(certificate)?;
        match verify_server_cert_signed_by_trust_anchor(
            &parsed,
            roots,
            intermediates,
            now,
            self.algorithms.all,
        ) {
            // A certificate that is itself trusted needs no issuer.
            Err(rustls::Error::InvalidCertificate(why))
                if lacks_issuer(&why) && certificates.contains(certificate) => {}
            verdict => verdict?,
        }
        if !self.any_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.unless_insecure(crypto::verify_tls12_signature(
            message,
            certificate,
            signature,
            &self.algorithms,
        ))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.unless_insecure(crypto::verify_tls13_signature(
            message,
            certificate,
            signature,
            &self.algorithms,
        ))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
