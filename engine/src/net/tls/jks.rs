//! Java's own key store format.

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA1_OUTPUT_LEN, digest};
use bytes::Buf;
use pkcs8::der::Decode;
use pkcs8::der::asn1::AnyRef;

const KEY_ENTRY: u32 = 1;
const CERTIFICATE_ENTRY: u32 = 2;

/// What Java hashes between the password and the file.
const WHITENER: &[u8] = b"Mighty Aphrodite";

type Hash = [u8; SHA1_OUTPUT_LEN];

pub(super) struct Jks<'a> {
    pub entries: Vec<Entry<'a>>,
    contents: &'a [u8],
    check: &'a Hash,
}

/// A trusted certificate, or a private key with its chain.
pub(super) struct Entry<'a> {
    pub key: Option<LockedKey<'a>>,
    pub certificates: Vec<&'a [u8]>,
}

pub(super) struct LockedKey<'a> {
    salt: &'a Hash,
    encrypted: &'a [u8],
    check: &'a Hash,
}

impl<'a> Jks<'a> {
    /// `None` if the file is damaged.
    pub fn parse(file: &'a [u8]) -> Option<Self> {
        let mut rest = file.get(4..)?;
        let version = rest.try_get_u32().ok().filter(|version| matches!(version, 1 | 2))?;
        let count = rest.try_get_u32().ok()?;
        let entries = (0..count).map(|_| Entry::take(&mut rest, version)).collect::<Option<_>>()?;
        Some(Self { entries, contents: &file[..file.len() - rest.len()], check: rest.first_chunk()? })
    }

    /// Whether the file was written with this password, and is unchanged.
    pub fn has_password(&self, password: &str) -> bool {
        hash(password, &[WHITENER, self.contents].concat()) == self.check
    }
}

impl<'a> Entry<'a> {
    fn take(rest: &mut &'a [u8], version: u32) -> Option<Self> {
        let kind = rest.try_get_u32().ok()?;
        let (_alias, _created) = (take_sized(rest, 2)?, rest.try_get_u64().ok()?);
        let (key, count) = match kind {
            KEY_ENTRY => (Some(LockedKey::parse(take_sized(rest, 4)?)?), rest.try_get_u32().ok()?),
            CERTIFICATE_ENTRY => (None, 1),
            _ => return None,
        };
        let certificate = |_| {
            if version == 2 {
                let _type = take_sized(rest, 2)?;
            }
            take_sized(rest, 4)
        };
        Some(Self { key, certificates: (0..count).map(certificate).collect::<Option<_>>()? })
    }
}

impl<'a> LockedKey<'a> {
    /// From a sequence of the algorithm, of which JKS has only one, and the data.
    fn parse(der: &'a [u8]) -> Option<Self> {
        let [_algorithm, data] = Vec::<AnyRef<'a>>::from_der(der).ok()?[..] else { return None };
        let (salt, rest) = data.value().split_first_chunk()?;
        let (encrypted, check) = rest.split_last_chunk()?;
        Some(Self { salt, encrypted, check })
    }

    /// The key as PKCS#8, if this is its password.
    pub fn unlock(&self, password: &str) -> Option<Vec<u8>> {
        let (mut key, mut pad) = (Vec::new(), self.salt.to_vec());
        for block in self.encrypted.chunks(SHA1_OUTPUT_LEN) {
            pad = hash(password, &pad);
            key.extend(block.iter().zip(&pad).map(|(byte, pad)| byte ^ pad));
        }
        (hash(password, &key) == self.check).then_some(key)
    }
}

/// Takes a length of `width` bytes, and then that many.
fn take_sized<'a>(rest: &mut &'a [u8], width: usize) -> Option<&'a [u8]> {
    let length = usize::try_from(rest.try_get_uint(width).ok()?).ok()?;
    rest.split_off(..length)
}

/// SHA-1 of the password as Java holds it, followed by `data`.
fn hash(password: &str, data: &[u8]) -> Vec<u8> {
    let text: Vec<_> =
        password.encode_utf16().flat_map(u16::to_be_bytes).chain(data.iter().copied()).collect();
    digest(&SHA1_FOR_LEGACY_USE_ONLY, &text).as_ref().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The key `key` and the certificate `crt`, under the password `пароль`. Made with Python's hashlib.
    const FILE: &str = "\
        /u3+7QAAAAIAAAABAAAAAQABYQAAAAAAAAAAAAAAPzA9MA4GCisGAQQBKgIRAQEFAAQrAAECAwQFBgcICQoLDA0ODxAREhM/\
        kU2qFi5bk+rsQMBvzAwClDPLQY3UtAAAAAEABVguNTA5AAAAA2NydACUSygSAdXRnO4Q27myZ/Vu9kXL";

    fn file() -> Vec<u8> {
        base64::Engine::decode(&base64::prelude::BASE64_STANDARD, FILE).unwrap()
    }

    #[test]
    fn a_password_may_be_any_text() {
        let file = file();
        let store = Jks::parse(&file).unwrap();
        assert!(store.has_password("пароль") && !store.has_password("?0@>;L"));
        let [Entry { key: Some(key), certificates }] = &store.entries[..] else { panic!() };
        assert_eq!((key.unlock("пароль").unwrap(), key.unlock("")), (b"key".to_vec(), None));
        assert_eq!(certificates, &[b"crt"]);
    }

    #[test]
    fn any_damage_is_noticed() {
        let file = file();
        for at in 0..file.len() {
            assert!(Jks::parse(&file[..at]).is_none(), "cut at {at}");
            for byte in (0..=255).filter(|&byte| byte != file[at]) {
                let damaged = [&file[..at], &[byte], &file[at + 1..]].concat();
                assert!(
                    Jks::parse(&damaged).is_none_or(|store| !store.has_password("пароль")),
                    "{byte} at {at}"
                );
            }
        }
    }
}
