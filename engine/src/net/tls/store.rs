//! Certificates and keys from PEM, DER, PKCS#12 and JKS files.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use p12_keystore::{KeyStoreEntry, Pkcs12Archive, Pkcs12ImportPolicy};
use pkcs8::EncryptedPrivateKeyInfoRef;
use rustls::InconsistentKeys;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use super::jks::{self, Jks};
use crate::net::error::plainly;
use crate::net::{Error, TlsSettings};
use crate::secret::Secret;

type Certificates = Vec<CertificateDer<'static>>;

/// A private key, and the certificates that the file ties to it.
type Entry = (PrivateKeyDer<'static>, Certificates);

/// The certificates of `tls.ca`.
pub(super) fn ca(settings: &TlsSettings) -> Result<Option<Certificates>, Error> {
    let Some(path) = &settings.ca else {
        return needs("tls.ca", "tls.ca_password", &settings.ca_password).map(|()| None);
    };
    Store::read(path, "tls.ca", settings.ca_password.as_ref(), "tls.ca_password")?.certificates().map(Some)
}

/// The client certificate with its key.
pub(super) fn identity(
    settings: &TlsSettings,
    provider: &CryptoProvider,
) -> Result<Option<CertifiedKey>, Error> {
    let Some(path) = &settings.identity else {
        needs("tls.identity", "tls.identity_key", &settings.identity_key)?;
        return needs("tls.identity", "tls.identity_password", &settings.identity_password).map(|()| None);
    };
    let read =
        |path, name| Store::read(path, name, settings.identity_password.as_ref(), "tls.identity_password");
    let store = read(path, "tls.identity")?;
    let key_store =
        settings.identity_key.as_deref().map(|path| read(path, "tls.identity_key")).transpose()?;
    let (key, mut chain) = key_store.as_ref().unwrap_or(&store).only_key()?;
    if chain.is_empty() || key_store.is_some() {
        chain = store.certificates()?;
    }
    let key = provider.key_provider.load_private_key(key).map_err(|_| {
        key_store
            .as_ref()
            .unwrap_or(&store)
            .error("its key is not RSA of 2048 bits or more, ECDSA or Ed25519")
    })?;
    // Only the server has to parse the certificate, so one that we cannot (X.509 version 1) is given the benefit.
    let mismatch = Err(rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch));
    let fits = |leaf: &CertificateDer<'static>| {
        CertifiedKey::new(vec![leaf.clone()], key.clone()).keys_match() != mismatch
    };
    let leaf = chain
        .iter()
        .position(fits)
        .ok_or_else(|| store.error("the private key is not this certificate's"))?;
    chain[..=leaf].rotate_right(1);
    Ok(Some(CertifiedKey::new(chain, key)))
}

fn needs<T>(missing: &str, name: &'static str, value: &Option<T>) -> Result<(), Error> {
    value
        .as_ref()
        .map_or(Ok(()), |_| Err(Error::setting(name, format!("`{name}` has no use without `{missing}`"))))
}

enum Format {
    Pem,
    Der,
    Pkcs12,
    Jks,
}

struct Store<'a> {
    bytes: Vec<u8>,
    path: &'a Path,
    setting: &'static str,
    password: Option<&'a str>,
    password_setting: &'static str,
}

impl<'a> Store<'a> {
    fn read(
        path: &'a Path,
        setting: &'static str,
        password: Option<&'a Secret>,
        password_setting: &'static str,
    ) -> Result<Self, Error> {
        let password = password.map(Secret::expose);
        let mut store = Self { bytes: Vec::new(), path, setting, password, password_setting };
        store.bytes = std::fs::read(path).map_err(|error| store.error(&plainly(&error)))?;
        Ok(store)
    }

    fn format(&self) -> Format {
        match self.bytes[..] {
            [0xfe, 0xed, 0xfe, 0xed, ..] => Format::Jks,
            // An ASN.1 sequence with a long length. That of PKCS#12 opens with its version, 3.
            [0x30, length @ 0x80..=0x84, ref rest @ ..]
                if rest.iter().skip(usize::from(length & 7)).take(3).eq(&[2, 1, 3]) =>
            {
                Format::Pkcs12
            }
            _ if memchr::memmem::find(&self.bytes, b"-----BEGIN ").is_some() => Format::Pem,
            _ => Format::Der,
        }
    }

    /// All the certificates; at least one.
    fn certificates(&self) -> Result<Certificates, Error> {
        let certificates: Certificates = match self.format() {
            Format::Pem => (CertificateDer::pem_slice_iter(&self.bytes).collect::<Result<_, _>>())
                .map_err(|error| self.error(&format!("it is not valid PEM ({error})")))?,
            Format::Der => {
                p12_keystore::Certificate::from_der(&self.bytes).iter().map(pkcs12_certificate).collect()
            }
            Format::Pkcs12 => {
                let archive = Pkcs12Archive::from_pkcs12(&self.bytes, self.password.unwrap_or_default());
                let bags = archive.map_err(|error| self.pkcs12_error(&error))?.certs;
                bags.iter().map(|bag| pkcs12_certificate(&bag.cert)).collect()
            }
            Format::Jks => self.jks()?.entries.iter().flat_map(jks_certificates).collect(),
        };
        if certificates.is_empty() {
            return Err(self.error("it holds no certificate as PEM, DER, PKCS#12 or JKS"));
        }
        Ok(certificates)
    }

    fn only_key(&self) -> Result<Entry, Error> {
        let mut entries = match self.format() {
            Format::Pem => self.pem_key()?.map(|key| (key, Vec::new())).into_iter().collect(),
            Format::Der => {
                PrivateKeyDer::try_from(self.bytes.clone()).map(|key| (key, Vec::new())).into_iter().collect()
            }
            Format::Pkcs12 => self.pkcs12_keys()?,
            Format::Jks => self.jks_keys()?,
        };
        match entries.pop() {
            Some(entry) if entries.is_empty() => Ok(entry),
            Some(_) => {
                Err(self.error("it holds several private keys; export the right one to a file of its own"))
            }
            None => Err(self.error("it holds no private key; name the file that does in `tls.identity_key`")),
        }
    }

    fn pem_key(&self) -> Result<Option<PrivateKeyDer<'static>>, Error> {
        let text = String::from_utf8_lossy(&self.bytes);
        if text.contains("Proc-Type: 4,ENCRYPTED") {
            return Err(
                self.error("its key has OpenSSL's old encryption; convert it with `openssl pkcs8 -topk8`")
            );
        }
        let Some((_, encrypted)) = text.split_once("-----BEGIN ENCRYPTED PRIVATE KEY-----") else {
            return Ok(PrivateKeyDer::from_pem_slice(&self.bytes).ok());
        };
        let base64: String =
            encrypted.chars().take_while(|&c| c != '-').filter(|c| !c.is_whitespace()).collect();
        let der = BASE64_STANDARD.decode(base64).unwrap_or_default();
        let encrypted = EncryptedPrivateKeyInfoRef::try_from(&der[..]).map_err(|_| {
            self.error(
                "its key is damaged, or not encrypted by PBES2; convert it with `openssl pkcs8 -topk8`",
            )
        })?;
        let key = encrypted.decrypt(self.password.unwrap_or_default()).map_err(|_| self.password_error())?;
        Ok(Some(PrivateKeyDer::Pkcs8(key.as_bytes().to_vec().into())))
    }

    fn pkcs12_keys(&self) -> Result<Vec<Entry>, Error> {
        let password = self.password.unwrap_or_default();
        let store = p12_keystore::KeyStore::from_pkcs12(&self.bytes, password, Pkcs12ImportPolicy::Relaxed)
            .map_err(|error| self.pkcs12_error(&error))?;
        let keys = store.entries().filter_map(|(_, entry)| {
            let KeyStoreEntry::PrivateKeyChain(chain) = entry else { return None };
            let key = PrivateKeyDer::Pkcs8(chain.key().as_der().to_vec().into());
            Some((key, chain.certs().iter().map(pkcs12_certificate).collect()))
        });
        Ok(keys.collect())
    }

    fn jks_keys(&self) -> Result<Vec<Entry>, Error> {
        let entries = self.jks()?.entries;
        let keys = entries.iter().filter_map(|entry| {
            let key = entry.key.as_ref()?.unlock(self.password.unwrap_or_default());
            let key = key.ok_or_else(|| self.password_error());
            Some(key.map(|key| (PrivateKeyDer::Pkcs8(key.into()), jks_certificates(entry))))
        });
        keys.collect()
    }

    fn jks(&self) -> Result<Jks<'_>, Error> {
        let store = Jks::parse(&self.bytes).ok_or_else(|| self.error("it is not a valid JKS file"))?;
        // As in Java, certificates can be read without the password, which only proves the file unchanged.
        if self.password.is_some_and(|password| !store.has_password(password)) {
            return Err(self.password_error());
        }
        Ok(store)
    }

    fn pkcs12_error(&self, error: &p12_keystore::error::Error) -> Error {
        match error {
            p12_keystore::error::Error::MacError(_) => self.password_error(),
            _ => self.error(&format!("it cannot be read as PKCS#12 ({error})")),
        }
    }

    fn password_error(&self) -> Error {
        let name = self.password_setting;
        match self.password {
            Some(_) => {
                Error::setting(name, format!("`{name}` is the wrong password for {}", self.path.display()))
            }
            None => self.error(&format!("it needs a password; set `{name}`")),
        }
    }

    fn error(&self, why: &str) -> Error {
        Error::setting(
            self.setting,
            format!("cannot use {} as `{}`: {why}", self.path.display(), self.setting),
        )
    }
}

fn pkcs12_certificate(certificate: &p12_keystore::Certificate) -> CertificateDer<'static> {
    certificate.as_der().to_vec().into()
}

fn jks_certificates(entry: &jks::Entry<'_>) -> Certificates {
    entry.certificates.iter().map(|der| der.to_vec().into()).collect()
}
