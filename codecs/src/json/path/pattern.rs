//! I-Regexp (RFC 9485), translated for the `regex` crate.

use std::iter::Peekable;
use std::str::Chars;

use regex::Regex;

const CATEGORIES: &str = "L Ll Lm Lo Lt Lu M Mc Me Mn N Nd Nl No P Pc Pd Pe Pf Pi Po Ps Z Zl Zp Zs \
                          S Sc Sk Sm So C Cc Cf Cn Co";

/// Compiles `pattern` to match a `whole` text or any part of one, or says why it is no I-Regexp.
///
/// `^` and `$` are anchors, as they are under the RFC's own mappings to other dialects.
pub(super) fn compile(pattern: &str, whole: bool) -> Result<Regex, String> {
    let mut out = String::new();
    let mut input = pattern.chars().peekable();
    let (mut open, mut repeatable) = (0usize, false);
    while let Some(character) = input.next() {
        match character {
            '*' | '+' | '?' | '{' if !repeatable => {
                return Err(format!("`{character}` has nothing to repeat"));
            }
            '{' => {
                let count = until_brace(&mut input)?;
                if !count.bytes().all(|byte| byte.is_ascii_digit() || byte == b',') {
                    return Err("braces hold a count, such as `{2}` or `{2,5}`".into());
                }
                out.extend(["{", &count, "}"]);
            }
            '(' => {
                open += 1;
                out.push_str("(?:");
            }
            ')' => {
                open = open.checked_sub(1).ok_or("a `)` closes nothing")?;
                out.push(')');
            }
            ']' | '}' => return Err(format!("`{character}` closes nothing")),
            '.' => out.push_str(r"[^\n\r]"),
            '[' => class(&mut input, &mut out)?,
            '\\' => escape(&mut input, &mut out)?,
            other => out.push(other),
        }
        repeatable = !"*+?{(|".contains(character);
    }
    if open > 0 {
        return Err("a `(` is never closed".into());
    }
    Regex::new(&if whole { format!("^(?:{out})$") } else { out }).map_err(|error| match error {
        regex::Error::CompiledTooBig(_) => "it is too large".into(),
        other => other.to_string().rsplit("error: ").next().unwrap_or_default().to_owned(),
    })
}

/// Translates what follows a `[`.
fn class(input: &mut Peekable<Chars>, out: &mut String) -> Result<(), String> {
    out.push('[');
    out.extend(input.next_if_eq(&'^'));
    let start = out.len();
    loop {
        match input.next().ok_or("a `[` is never closed")? {
            ']' if out.len() > start => break,
            '[' | ']' => return Err("a bracket within brackets needs a backslash".into()),
            '-' if out.len() == start || input.peek() == Some(&']') => out.push_str(r"\-"),
            '-' if input.peek() == Some(&'-') => return Err("a `-` in a range needs a backslash".into()),
            '\\' => escape(input, out)?,
            // Doubled, these would be operations on sets.
            special @ ('&' | '~') => out.extend(['\\', special]),
            other => out.push(other),
        }
    }
    out.push(']');
    Ok(())
}

/// Translates what follows a backslash.
fn escape(input: &mut Peekable<Chars>, out: &mut String) -> Result<(), String> {
    let letter = input.next().ok_or("it ends in a backslash")?;
    out.extend(['\\', letter]);
    let instead = match letter {
        '(' | ')' | '*' | '+' | '-' | '.' | '?' | '['..='^' | '{'..='}' | 'n' | 'r' | 't' => return Ok(()),
        'p' | 'P' if input.next_if_eq(&'{').is_some() => {
            let name = until_brace(input)?;
            if !CATEGORIES.split(' ').any(|category| category == name) {
                return Err(format!("`{name}` is not a Unicode general category, such as `Lu`"));
            }
            out.extend(["{", &name, "}"]);
            return Ok(());
        }
        'd' => "; write `[0-9]`",
        'w' => "; write `[A-Za-z0-9_]`",
        's' => r"; write `[ \t\n\r]`",
        '$' => "; write `[$]`",
        _ => "",
    };
    Err(format!("there is no `\\{letter}`{instead}"))
}

fn until_brace(input: &mut Peekable<Chars>) -> Result<String, String> {
    let inside = std::iter::from_fn(|| input.next_if(|&character| character != '}')).collect();
    input.next().map(|_| inside).ok_or_else(|| "a `{` is never closed".into())
}
