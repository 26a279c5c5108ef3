//! Signed JSON Web Tokens (RFC 7515, 7518 and 7523).

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{self, EcdsaKeyPair, Ed25519KeyPair, RsaEncoding, RsaKeyPair};
use aws_lc_rs::{error::Unspecified, hmac};
use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject as _;
use serde_json::{Map, Value, json};

use super::random_text;
use crate::client::{Error, JwtSettings};
use crate::secret::Secret;

const KEY_SETTING: &str = "auth.jwt.private_key";
/// Without `algorithm`, the first that suits the key is used.
const ALGORITHMS: [&str; 13] = [
    "RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA", "HS256",
    "HS384", "HS512",
];
/// Strict servers refuse an assertion that lives five minutes or more by their clock.
const LIFE_SECONDS: i64 = 240;
/// Others refuse one that was issued in their future.
const BACKDATE_SECONDS: i64 = 10;

pub(super) struct Signer {
    key: Key,
    header: String,
    claims: Map<String, Value>,
}

enum Key {
    Rsa(RsaKeyPair, &'static dyn RsaEncoding),
    Ecdsa(EcdsaKeyPair),
    Ed25519(Ed25519KeyPair),
    Hmac(Box<hmac::Key>),
}

impl Signer {
    pub fn new(settings: &JwtSettings) -> Result<Self, Error> {
        let text = settings.private_key.read(KEY_SETTING)?;
        let (algorithm, key) = Key::load(text.expose(), settings.algorithm.as_deref())?;
        let mut header = json!({ "alg": algorithm, "typ": "JWT" });
        if let Some(key_id) = &settings.key_id {
            header["kid"] = key_id.as_str().into();
        }
        Ok(Self { key, header: URL_SAFE_NO_PAD.encode(header.to_string()), claims: settings.claims.clone() })
    }

    /// A new assertion by and about `issuer`, unless the configured claims say otherwise.
    pub fn sign(&self, issuer: &str, audience: &str) -> Result<Secret, Error> {
        let now = jiff::Timestamp::now().as_second();
        let ours: [(_, Value); 6] = [
            ("iss", issuer.into()),
            ("sub", issuer.into()),
            ("aud", audience.into()),
            ("iat", (now - BACKDATE_SECONDS).into()),
            ("exp", (now + LIFE_SECONDS).into()),
            ("jti", random_text()?.into()),
        ];
        let mut claims: Map<_, _> = ours.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        claims.extend(self.claims.clone());
        claims.retain(|_, value| value != "");
        let signed = format!("{}.{}", self.header, URL_SAFE_NO_PAD.encode(Value::from(claims).to_string()));
        let signature = self
            .key
            .sign(signed.as_bytes())
            .map_err(|_| Error::bad_setting(KEY_SETTING, "it cannot sign"))?;
        Ok(Secret::issued(&format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature))))
    }
}

impl Key {
    fn load(text: &str, wanted: Option<&str>) -> Result<(&'static str, Self), Error> {
        let mut candidates = ALGORITHMS
            .into_iter()
            .filter(|name| wanted.is_none_or(|wanted| wanted.eq_ignore_ascii_case(name)));
        let shared_secret = match candidates.clone().next() {
            None => {
                return Err(Error::bad_setting(
                    "auth.jwt.algorithm",
                    format!("it must be one of {}", ALGORITHMS.join(", ")),
                ));
            }
            Some(name @ "HS256") => Some((name, hmac::HMAC_SHA256)),
            Some(name @ "HS384") => Some((name, hmac::HMAC_SHA384)),
            Some(name @ "HS512") => Some((name, hmac::HMAC_SHA512)),
            Some(_) => None,
        };
        if let Some((name, hash)) = shared_secret {
            return Ok((
                name,
                Self::Hmac(Box::new(hmac::Key::new(hash, text.trim_end_matches(['\r', '\n']).as_bytes()))),
            ));
        }

        // A key that came through an environment variable often has its line breaks spelt out.
        let der = PrivateKeyDer::from_pem_slice(text.replace("\\n", "\n").as_bytes()).map_err(|_| {
            Error::bad_setting(
                KEY_SETTING,
                "it is no unencrypted PEM private key; `openssl pkey -in KEY` makes one",
            )
        })?;
        candidates.find_map(|name| Some((name, Self::parse(name, der.secret_der())?))).ok_or_else(|| {
            let kinds = "RSA of 2,048 bits or more (RS, PS), P-256 (ES256), P-384 (ES384), P-521 (ES512) or Ed25519 (EdDSA)";
            Error::bad_setting(KEY_SETTING, format!("it does not suit {}; a key is {kinds}", wanted.unwrap_or("any algorithm")))
        })
    }

    fn parse(algorithm: &str, der: &[u8]) -> Option<Self> {
        let rsa = |padding: &'static dyn RsaEncoding| {
            Some(Self::Rsa(RsaKeyPair::from_pkcs8(der).or_else(|_| RsaKeyPair::from_der(der)).ok()?, padding))
        };
        let ecdsa = |curve| EcdsaKeyPair::from_private_key_der(curve, der).ok().map(Self::Ecdsa);
        match algorithm {
            "RS256" => rsa(&signature::RSA_PKCS1_SHA256),
            "RS384" => rsa(&signature::RSA_PKCS1_SHA384),
            "RS512" => rsa(&signature::RSA_PKCS1_SHA512),
            "PS256" => rsa(&signature::RSA_PSS_SHA256),
            "PS384" => rsa(&signature::RSA_PSS_SHA384),
            "PS512" => rsa(&signature::RSA_PSS_SHA512),
            "ES256" => ecdsa(&signature::ECDSA_P256_SHA256_FIXED_SIGNING),
            "ES384" => ecdsa(&signature::ECDSA_P384_SHA384_FIXED_SIGNING),
            "ES512" => ecdsa(&signature::ECDSA_P521_SHA512_FIXED_SIGNING),
            "EdDSA" => Ed25519KeyPair::from_pkcs8_maybe_unchecked(der).ok().map(Self::Ed25519),
            _ => None,
        }
    }

    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Unspecified> {
        Ok(match self {
            Self::Rsa(key, padding) => {
                let mut signature = vec![0; key.public_modulus_len()];
                key.sign(*padding, &SystemRandom::new(), message, &mut signature)?;
                signature
            }
            Self::Ecdsa(key) => key.sign(&SystemRandom::new(), message)?.as_ref().into(),
            Self::Ed25519(key) => key.try_sign(message)?.as_ref().into(),
            Self::Hmac(key) => hmac::sign(key, message).as_ref().into(),
        })
    }
}
