//! Java's key stores.

use std::fs;

use flumen::net::{Pool, Settings, TlsSettings};

/// The input is a store after its magic number. It opens as `ca` and `identity`, or the error names the file or its setting.
///
/// The password is empty or absent. Only without one is a store read whose checksum is wrong, as a fuzzer's nearly
/// always is.
pub(super) fn jks(data: &[u8]) {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("store.jks");
    fs::write(&path, [b"\xfe\xed\xfe\xed", data].concat()).unwrap();
    for password in [None, Some(flumen::Secret::new(String::new()))] {
        let tls = TlsSettings {
            ca: Some(path.clone()),
            identity: Some(path.clone()),
            identity_password: password,
            ..TlsSettings::default()
        };
        if let Err(error) = Pool::new(Settings { tls, ..Settings::default() }) {
            assert!(["store.jks", "`tls."].iter().any(|name| error.to_string().contains(name)), "{error}");
        }
    }
}
