//! The `WWW-Authenticate` header.

use flumen_codecs::challenge;

/// Each line is one header. Whatever they hold, a sound header after them is still read.
pub(super) fn challenge(data: &[u8]) {
    let lines = || data.split(|&byte| byte == b'\n');
    let mut all = challenge::parse(lines().chain([&b"Digest realm=\"r\""[..]]));
    assert!(all.pop().is_some_and(|last| last.is("digest") && last.param("realm") == Some(b"r")));
    assert_eq!(all, challenge::parse(lines()));
}
