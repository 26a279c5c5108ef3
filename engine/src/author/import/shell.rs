//! Splits a pasted command into words, as bash or Windows cmd would. Nothing is run.

use std::iter::Peekable;
use std::str::Chars;

use super::{Error, Text};

type Input<'a> = Peekable<Chars<'a>>;

/// The commands in pasted text.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Script {
    /// The words of each command. `$NAME` has become a reference to the environment.
    pub commands: Vec<Vec<Text>>,
    /// Where the words differ from what the shell would pass.
    pub notes: Vec<String>,
}

/// Splits `text` into commands and words: by cmd's rules if it is quoted or continued with `^`, else by bash's.
pub fn split(text: &str) -> Result<Script, Error> {
    let text = text.replace("\r\n", "\n").replace("\\\r", "\\\n");
    let first = |marks: &[&str]| marks.iter().filter_map(|mark| text.find(mark)).min().unwrap_or(usize::MAX);
    let mut words = Words::default();
    if first(&[" ^\"", "^\n", "^ \n"]) < first(&[" '", " $'", "\\\n"]) {
        for line in cmd_lines(&text) {
            words.cmd(&mut line.chars().peekable())?;
        }
    } else {
        words.bash(&mut text.chars().peekable())?;
    }
    Ok(words.script)
}

#[derive(Default)]
struct Words {
    script: Script,
    command: Vec<Text>,
    word: Option<Text>,
    substitutions: usize,
}

impl Words {
    fn word(&mut self) -> &mut Text {
        self.word.get_or_insert_default()
    }

    fn end_word(&mut self) {
        self.command.extend(self.word.take());
    }

    fn end_command(&mut self) {
        self.end_word();
        if !self.command.is_empty() {
            self.script.commands.push(std::mem::take(&mut self.command));
        }
    }

    fn bash(&mut self, input: &mut Input) -> Result<(), Error> {
        while let Some(c) = input.next() {
            match c {
                // A backtick continues a line in PowerShell.
                '\\' | '`' if skip_line_end(input) => {}
                '\\' => self.word().push(input.next().unwrap_or(c)),
                '\'' => {
                    let text = until(input, '\'')?;
                    self.word().push_str(&text);
                }
                '"' => self.double_quoted(input)?,
                '$' if input.next_if_eq(&'\'').is_some() => self.ansi_quoted(input)?,
                '$' | '`' => self.expansion(c, input)?,
                '#' if self.word.is_none() => while input.next_if(|c| *c != '\n').is_some() {},
                // Whoever left a URL's `&` unquoted meant it as text.
                '&' if self.word.is_some()
                    && input.peek().is_some_and(|c| !c.is_whitespace() && *c != '&') =>
                {
                    self.word().push(c);
                }
                '>' if self.word.as_ref().is_some_and(|word| matches!(word.outline(), "1" | "2")) => {
                    self.word = None;
                    self.end_command();
                }
                '\n' | ';' | '|' | '&' | '>' => self.end_command(),
                _ if c.is_whitespace() => self.end_word(),
                _ => self.word().push(c),
            }
        }
        self.end_command();
        Ok(())
    }

    fn double_quoted(&mut self, input: &mut Input) -> Result<(), Error> {
        self.word();
        loop {
            match input.next().ok_or_else(|| unclosed('"'))? {
                '"' => return Ok(()),
                '\\' if input.next_if_eq(&'\n').is_some() => {}
                '\\' => self.word().push(input.next_if(|c| "$`\"\\".contains(*c)).unwrap_or('\\')),
                c @ ('$' | '`') => self.expansion(c, input)?,
                c => self.word().push(c),
            }
        }
    }

    /// The rest of `$'..'`.
    fn ansi_quoted(&mut self, input: &mut Input) -> Result<(), Error> {
        let mut bytes = Vec::new();
        loop {
            let c = match input.next().ok_or_else(|| unclosed('\''))? {
                '\'' => break,
                '\\' => match ansi_escape(input) {
                    Escaped::Char(c) => c,
                    Escaped::Byte(byte) => {
                        bytes.push(byte);
                        continue;
                    }
                },
                c => c,
            };
            bytes.extend(c.encode_utf8(&mut [0; 4]).bytes());
        }
        self.word();
        for chunk in bytes.utf8_chunks() {
            self.word().push_str(chunk.valid());
            // Firefox and Safari write é as \xe9.
            chunk.invalid().iter().for_each(|byte| self.word().push(char::from(*byte)));
        }
        if str::from_utf8(&bytes).is_err() {
            self.script.notes.push(
                "bytes that are not UTF-8 were read as Latin-1 text; send binary data with `body_file`"
                    .into(),
            );
        }
        Ok(())
    }

    /// What follows `$` or a backtick.
    fn expansion(&mut self, opening: char, input: &mut Input) -> Result<(), Error> {
        let is_name = |c: &char| c.is_ascii_alphanumeric() || *c == '_';
        let name = match input.peek() {
            _ if opening == '`' => until(input, '`').map(|_| self.substitution())?,
            Some('(') => skip_parentheses(input).map(|()| self.substitution())?,
            Some('{') => match until(input, '}')?.split_off(1) {
                name if !name.is_empty() && name.chars().all(|c| is_name(&c)) => name,
                _ => self.substitution(),
            },
            Some(c) if is_name(c) && !c.is_ascii_digit() => {
                std::iter::from_fn(|| input.next_if(is_name)).collect()
            }
            _ => {
                self.word().push('$');
                return Ok(());
            }
        };
        self.word().append(&Text::reference(format!("env.{name}")));
        Ok(())
    }

    /// Names the variable that stands for what only a shell could work out.
    fn substitution(&mut self) -> String {
        self.substitutions += 1;
        let name = format!("API_SHELL_{}", self.substitutions);
        self.script.notes.push(format!("a shell substitution was not run; put its result in {name}"));
        name
    }

    /// Splits one line as a Windows program does, except that `\\` is one backslash, as browsers mean it.
    fn cmd(&mut self, input: &mut Input) -> Result<(), Error> {
        let mut is_quoted = false;
        while let Some(c) = input.next() {
            match c {
                '\\' => self.word().push(input.next_if(|c| matches!(c, '\\' | '"')).unwrap_or(c)),
                '"' if is_quoted && input.next_if_eq(&'"').is_some() => self.word().push(c),
                '"' => {
                    is_quoted = !is_quoted;
                    self.word();
                }
                ' ' | '\t' if !is_quoted => self.end_word(),
                _ => self.word().push(c),
            }
        }
        self.end_command();
        if is_quoted { Err(unclosed('"')) } else { Ok(()) }
    }
}

/// The command lines that cmd hands to programs, once it has taken its carets out.
fn cmd_lines(text: &str) -> Vec<String> {
    let (mut lines, mut line) = (Vec::new(), String::new());
    let (mut input, mut is_quoted) = (text.chars().peekable(), false);
    while let Some(c) = input.next() {
        is_quoted = (is_quoted ^ (c == '"')) && c != '\n';
        match c {
            _ if is_quoted => line.push(c),
            '^' if skip_line_end(&mut input) => line.extend(input.next_if_eq(&'\n')),
            '^' => line.extend(input.next()),
            // Some browsers leave the `&` of a URL bare.
            '&' | '|' if !line.ends_with(' ') && !line.is_empty() => line.push(c),
            '\n' | '&' | '|' => lines.push(std::mem::take(&mut line)),
            _ => line.push(c),
        }
    }
    lines.push(line);
    lines
}

/// Takes the line break that comes next, even after the stray spaces that editors leave.
fn skip_line_end(input: &mut Input) -> bool {
    let mut ahead = input.clone();
    let found = ahead.find(|c| !matches!(c, ' ' | '\t')) == Some('\n');
    if found {
        *input = ahead;
    }
    found
}

/// The text before `closing`, which is taken too.
fn until(input: &mut Input, closing: char) -> Result<String, Error> {
    let text = std::iter::from_fn(|| input.next_if(|c| *c != closing)).collect();
    input.next().map(|_| text).ok_or_else(|| unclosed(closing))
}

fn skip_parentheses(input: &mut Input) -> Result<(), Error> {
    let mut depth = 0_usize;
    let closing = input.find(|c| {
        depth = depth + usize::from(*c == '(') - usize::from(*c == ')');
        depth == 0
    });
    closing.map(drop).ok_or_else(|| unclosed(')'))
}

enum Escaped {
    Char(char),
    Byte(u8),
}

/// What follows a backslash in `$'..'`.
fn ansi_escape(input: &mut Input) -> Escaped {
    if let Some(byte) = digits(input, 8, 3) {
        return Escaped::Byte(byte as u8);
    }
    let mut ahead = input.clone();
    let escaped = match ahead.next() {
        Some('x') => digits(&mut ahead, 16, 2).map(|byte| Escaped::Byte(byte as u8)),
        Some('u') => {
            digits(&mut ahead, 16, 4).and_then(|unit| from_utf16(unit, &mut ahead)).map(Escaped::Char)
        }
        Some('U') => digits(&mut ahead, 16, 8).and_then(char::from_u32).map(Escaped::Char),
        Some(c) => {
            "abeEfnrtv\\'\"?".find(c).map(|at| Escaped::Byte(b"\x07\x08\x1b\x1b\x0c\n\r\t\x0b\\'\"?"[at]))
        }
        None => None,
    };
    escaped.inspect(|_| *input = ahead).unwrap_or(Escaped::Char('\\'))
}

/// Browsers write an emoji as two `\u` escapes.
fn from_utf16(unit: u32, input: &mut Input) -> Option<char> {
    char::from_u32(unit).or_else(|| {
        input.next_if_eq(&'\\').and(input.next_if_eq(&'u'))?;
        char::decode_utf16([unit as u16, digits(input, 16, 4)? as u16]).next()?.ok()
    })
}

fn digits(input: &mut Input, radix: u32, most: usize) -> Option<u32> {
    let digits = std::iter::from_fn(|| input.next_if(|c| c.is_digit(radix))?.to_digit(radix));
    digits.take(most).reduce(|value, digit| value * radix + digit)
}

fn unclosed(closing: char) -> Error {
    Error(format!(
        "the command ends before a closing {closing}; copy all of it, and pass it in a file or on standard input"
    ))
}
