//! The words for what stopped a scanner.

use super::nesting::{ARRAY, NONE, OBJECT};
use super::{BOUNDARY, Mode, Scanner};
use crate::{Error, ErrorKind, Place};

impl Scanner {
    /// The error for `byte`, which the scanner has just refused, at `place`.
    #[cold]
    pub(crate) fn fault(&self, byte: u8, place: Place) -> Error {
        let lexer = &self.state.lexer;
        let problem = if byte == b'\n' && self.mode == Mode::Lines {
            "the line ends in the middle of a value"
        } else if lexer.strings.is_open() {
            match byte {
                _ if lexer.strings.escaped != 0 => "a string has an unknown escape",
                _ if lexer.hex != 0 => "a `\\u` escape needs four hexadecimal digits",
                ..0x20 => "a string has a control character that is not escaped",
                _ => "a string is not UTF-8",
            }
        } else if matches!(byte, b'[' | b'{') && self.nesting.is_full() {
            let message = "the JSON is nested too deeply; raise `max_size.depth` to allow it";
            return Error::new(ErrorKind::TooLarge, place, message);
        } else if byte == b'<' && self.mode != Mode::Elements && self.last_token() == BOUNDARY {
            let message = "this is HTML or XML, not JSON; it may be a login page or an error page";
            return Error::new(ErrorKind::Invalid, place, message);
        } else {
            self.expectation(byte)
        };
        Error::new(ErrorKind::Invalid, place, format!("invalid JSON: {problem}"))
    }

    /// The error for a body that ends at `place`, in the middle of a value.
    #[cold]
    pub(crate) fn truncation(place: Place) -> Error {
        Error::new(ErrorKind::Truncated, place, "the JSON ends in the middle of a value")
    }

    fn last_token(&self) -> u8 {
        let [.., last] = self.state.tokens;
        last
    }

    /// What should have come in place of `byte`, outside a string.
    fn expectation(&self, byte: u8) -> &'static str {
        let container = match self.nesting.innermost() {
            NONE if self.mode == Mode::Elements => ARRAY,
            container => container,
        };
        let words = &self.state.words;
        let joined = byte.is_ascii_alphanumeric() || b"+-.".contains(&byte);
        let is_literal = [&b"true"[..], b"false", b"null"].iter().any(|literal| words.ends_with(literal));
        match words {
            [.., b'-' | b'+' | b'.' | b'E'] | [.., b'0'..=b'9', b'e'] => return "a number lacks a digit",
            [.., b'0'..=b'9'] if joined => return "a number is malformed",
            [.., b'a'..=b'z'] if joined || !is_literal => return "a word is not `true`, `false` or `null`",
            _ => {}
        }
        match (&self.state.tokens, container) {
            ([.., b'{' | b','], OBJECT) => "expected a key in double quotes",
            ([.., b'{' | b',', b'"'], OBJECT) => "expected `:` after the key",
            ([.., b'[' | b',' | b':' | BOUNDARY], _) => "expected a value",
            (_, OBJECT) => "expected `,` or `}`",
            (_, ARRAY) => "expected `,` or `]`",
            _ if self.mode == Mode::Document && matches!(byte, b'{' | b'[' | b'"' | b'-' | b'0'..=b'9') => {
                "a second value follows the first; for one value on each line, set format = \"ndjson\""
            }
            _ => "something follows the value",
        }
    }
}
