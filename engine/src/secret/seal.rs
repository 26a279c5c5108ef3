//! Keeps credentials out of stored text, in a way that only their holder can undo.
//!
//! What is encrypted is the spelling that was found, so the text comes back byte for byte.

use std::borrow::Cow;

use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::registry::{self, Entry, Registry};

const OPEN: &str = "<sealed:";
const CLOSE: &str = ">";
/// An empty marker stands for [`OPEN`] itself.
const ESCAPED: &str = "<sealed:>";
/// GCM-SIV tolerates a fixed nonce: it shows only that two spellings are equal.
const NONCE: [u8; NONCE_LEN] = [0; NONCE_LEN];

pub fn seal<'a>(registry: &Registry, text: &'a str) -> Cow<'a, str> {
    let found = registry::find(registry.credentials(), text);
    if found.is_empty() && !text.contains(OPEN) {
        return text.into();
    }
    let mut out = String::with_capacity(text.len());
    let mut at = 0;
    for (range, entry) in found {
        let mut bytes = text.as_bytes()[range.clone()].to_vec();
        let sealed = key(entry).seal_in_place_append_tag(
            Nonce::assume_unique_for_key(NONCE),
            Aad::empty(),
            &mut bytes,
        );
        sealed.expect("a credential is shorter than the cipher's limit");
        out.extend([
            &text[at..range.start].replace(OPEN, ESCAPED),
            OPEN,
            &URL_SAFE_NO_PAD.encode(bytes),
            CLOSE,
        ]);
        at = range.end;
    }
    (out + &text[at..].replace(OPEN, ESCAPED)).into()
}

pub fn unseal<'a>(registry: &Registry, text: &'a str) -> Option<Cow<'a, str>> {
    let mut pieces = text.split(OPEN);
    let mut out = Cow::from(pieces.next()?);
    for piece in pieces {
        let (marker, rest) = piece.split_once(CLOSE)?;
        let opened = if marker.is_empty() { OPEN.into() } else { open(registry, marker)? };
        out.to_mut().extend([&opened, rest]);
    }
    Some(out)
}

fn open(registry: &Registry, marker: &str) -> Option<String> {
    let sealed = URL_SAFE_NO_PAD.decode(marker).ok()?;
    registry.credentials().find_map(|entry| {
        let mut bytes = sealed.clone();
        let opened =
            key(entry).open_in_place(Nonce::assume_unique_for_key(NONCE), Aad::empty(), &mut bytes).ok()?;
        String::from_utf8(opened.into()).ok()
    })
}

fn key(entry: &Entry) -> LessSafeKey {
    let key = UnboundKey::new(&AES_256_GCM_SIV, digest(&SHA256, entry.text.as_bytes()).as_ref());
    LessSafeKey::new(key.expect("a SHA-256 hash is as long as an AES-256 key"))
}
