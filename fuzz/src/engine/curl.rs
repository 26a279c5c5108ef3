//! Pasted curl commands.

use flumen::internals::{Template, split_commands};

/// Any text splits into templates, and words that are quoted for bash come back as they were.
pub(super) fn curl(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    for word in split_commands(&text).iter().flat_map(|script| &script.commands).flatten() {
        let template = Template::parse(&word.to_string()).unwrap_or_else(|error| panic!("{word}: {error}"));
        assert!(word.literal().is_none() || template.is_constant(), "{word}");
    }

    // Line ends are those of the paste, not of a word.
    let words: Vec<_> = text.split(['\r', '\n']).collect();
    let quoted: String = words.iter().map(|word| format!(" '{}'", word.replace('\'', r"'\''"))).collect();
    let script = split_commands(&format!("curl{quoted}")).expect("quoted words split");
    let [command] = &script.commands[..] else { panic!("{script:?}") };
    assert!(command[1..].iter().map(|word| word.literal()).eq(words.into_iter().map(Some)), "{script:?}");
}
