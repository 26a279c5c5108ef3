//! TLS failures in words that say what to do.

use std::io;

use rustls::pki_types::UnixTime;
use rustls::{AlertDescription as Alert, CertificateError, Error, InvalidMessage};

use super::verify::lacks_issuer;

/// A failure that no retry will mend has the kind `PermissionDenied`.
pub(super) fn explain(error: &Error, handshaking: bool) -> (io::ErrorKind, String) {
    let refusal = match error {
        Error::InvalidCertificate(error) => certificate(error),
        Error::AlertReceived(Alert::CertificateRequired) => {
            "the server wants a client certificate; set `tls.identity`, which goes only to the host of \
             `base_url` and to `trust`"
                .into()
        }
        Error::AlertReceived(
            alert @ (Alert::BadCertificate
            | Alert::UnsupportedCertificate
            | Alert::CertificateRevoked
            | Alert::CertificateExpired
            | Alert::CertificateUnknown
            | Alert::UnknownCA
            | Alert::AccessDenied),
        ) => format!(
            "the server refused the client certificate, or wants one ({alert:?}); check `tls.identity`"
        ),
        Error::AlertReceived(Alert::NoApplicationProtocol) => {
            "the server does not speak this version of HTTP; remove the `http` setting".into()
        }
        Error::AlertReceived(Alert::HandshakeFailure) => {
            "the server broke off the handshake; it may want a client certificate (`tls.identity`), or offer \
             only outdated ciphers"
                .into()
        }
        Error::AlertReceived(Alert::ProtocolVersion | Alert::InsufficientSecurity)
        | Error::PeerIncompatible(_) => {
            format!("the server offers no TLS 1.2 or 1.3 with a modern cipher ({error})")
        }
        Error::InvalidMessage(InvalidMessage::InvalidContentType) if handshaking => {
            "the server does not speak TLS on this port; try http:// instead".into()
        }
        _ => return (io::ErrorKind::InvalidData, format!("TLS failed: {error}")),
    };
    (io::ErrorKind::PermissionDenied, refusal)
}

fn certificate(error: &CertificateError) -> String {
    const SKIP: &str = "`tls.insecure = true` skips all checks";
    match error {
        _ if lacks_issuer(error) => {
            "its certificate is self-signed or from an unknown issuer; name the issuer's \
                                     certificate, or the server's own, in `tls.ca`"
                .into()
        }
        CertificateError::NotValidForNameContext { expected, presented } => {
            // The names come as `DnsName("a.example")` and `IpAddress(10.0.0.1)`.
            let names: Vec<_> = (presented.iter().take(8))
                .map(|name| name.split_once('(').map_or(&**name, |(_, name)| name.trim_matches(['"', ')'])))
                .collect();
            let (host, names) = (expected.to_str(), names.join(", "));
            if names.is_empty() {
                format!("its certificate has no subject alternative name, and needs one for {host}; {SKIP}")
            } else {
                format!(
                    "its certificate is for the host name {names}, not {host}; use that in the URL ({SKIP})"
                )
            }
        }
        CertificateError::ExpiredContext { not_after, .. } => {
            format!("its certificate expired at {}; check this machine's clock ({SKIP})", time(*not_after))
        }
        CertificateError::NotValidYetContext { not_before, .. } => {
            format!(
                "its certificate is not valid before {}; check this machine's clock ({SKIP})",
                time(*not_before)
            )
        }
        CertificateError::BadSignature => {
            "its certificate was not signed by the trusted issuer of that name; check `tls.ca`".into()
        }
        _ => format!("its certificate is not acceptable ({error}); {SKIP}"),
    }
}

fn time(time: UnixTime) -> jiff::Timestamp {
    jiff::Timestamp::from_second(time.as_secs().cast_signed()).unwrap_or(jiff::Timestamp::MAX)
}
