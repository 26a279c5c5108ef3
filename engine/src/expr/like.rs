//! SQL's `LIKE`.

use flumen_codecs::short;
use memchr::memmem::Finder;

/// A pattern, cut at each `%`. Matching never returns to an earlier segment, so its time is linear in the text.
#[derive(Clone, Debug)]
pub(super) struct Pattern {
    first: Segment,
    /// Each with a finder of its head.
    rest: Vec<(Segment, Finder<'static>)>,
}

/// Literal text, and then more of it after each `_`.
#[derive(Clone, Debug, Default)]
struct Segment {
    head: String,
    after_any: Vec<String>,
}

impl Pattern {
    pub fn new(pattern: &str, escape: Option<char>) -> Self {
        let (mut first, mut rest) = (Segment::default(), Vec::new());
        let mut chars = pattern.chars();
        while let Some(c) = chars.next() {
            let segment = rest.last_mut().unwrap_or(&mut first);
            match c {
                _ if Some(c) == escape => segment.push(chars.next().unwrap_or(c)),
                '%' => rest.push(Segment::default()),
                '_' => segment.after_any.push(String::new()),
                _ => segment.push(c),
            }
        }
        let searched = |segment: Segment| {
            let head = Finder::new(&segment.head).into_owned();
            (segment, head)
        };
        Self { first, rest: rest.into_iter().map(searched).collect() }
    }

    /// Whether the UTF-8 `text` matches.
    pub fn matches(&self, text: &[u8]) -> bool {
        let Some(text) = self.first.strip(text) else { return false };
        let Some(((last, _), middle)) = self.rest.split_last() else { return text.is_empty() };
        let rest = middle.iter().try_fold(text, |text, (segment, head)| segment.find(head, text));
        rest.is_some_and(|text| last.ends(text))
    }
}

impl Segment {
    fn push(&mut self, c: char) {
        self.after_any.last_mut().unwrap_or(&mut self.head).push(c);
    }

    /// What follows this segment, if `text` starts with it.
    fn strip<'a>(&self, text: &'a [u8]) -> Option<&'a [u8]> {
        let text = strip_start(text, &self.head)?;
        self.after_any.iter().try_fold(text, |text, literal| strip_start(after_first(text)?, literal))
    }

    /// What follows the first match in `text`.
    fn find<'a>(&self, head: &Finder, mut text: &'a [u8]) -> Option<&'a [u8]> {
        loop {
            text = &text[head.find(text)?..];
            match self.strip(text) {
                Some(after) => return Some(after),
                None => text = after_first(text)?,
            }
        }
    }

    fn ends(&self, text: &[u8]) -> bool {
        let mut literals = self.after_any.iter().rev();
        let before = literals.try_fold(text, |text, literal| before_last(strip_end(text, literal)?));
        before.and_then(|text| strip_end(text, &self.head)).is_some()
    }
}

fn strip_start<'a>(text: &'a [u8], start: &str) -> Option<&'a [u8]> {
    let (own, rest) = text.split_at_checked(start.len())?;
    short::equal(own, start.as_bytes()).then_some(rest)
}

fn strip_end<'a>(text: &'a [u8], end: &str) -> Option<&'a [u8]> {
    let (rest, own) = text.split_at(text.len().checked_sub(end.len())?);
    short::equal(own, end.as_bytes()).then_some(rest)
}

/// `text` without its first character.
fn after_first(text: &[u8]) -> Option<&[u8]> {
    let rest = text.get(1..)?;
    Some(&rest[rest.iter().position(starts_character).unwrap_or(rest.len())..])
}

/// `text` without its last character.
fn before_last(text: &[u8]) -> Option<&[u8]> {
    Some(&text[..text.iter().rposition(starts_character)?])
}

fn starts_character(byte: &u8) -> bool {
    byte & 0xc0 != 0x80
}

#[cfg(test)]
mod tests {
    use super::*;

    fn backtracking(pattern: &[char], text: &[char]) -> bool {
        match (pattern, text) {
            ([], _) => text.is_empty(),
            (['%', rest @ ..], _) => (0..=text.len()).any(|skip| backtracking(rest, &text[skip..])),
            ([wanted, rest @ ..], [c, text @ ..]) => {
                (*wanted == '_' || wanted == c) && backtracking(rest, text)
            }
            _ => false,
        }
    }

    #[test]
    fn agrees_with_backtracking() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let [pattern, text] = [&['a', 'é', '%', '_'][..], &['a', 'é']].map(|letters| {
                (0..random.usize(..7)).map(|_| letters[random.usize(..letters.len())]).collect::<Vec<_>>()
            });
            let found =
                Pattern::new(&String::from_iter(&pattern), None).matches(String::from_iter(&text).as_bytes());
            assert_eq!(found, backtracking(&pattern, &text), "{pattern:?} {text:?}");
        }
    }

    #[test]
    fn many_wildcards_do_not_multiply_the_work() {
        assert!(!Pattern::new(&format!("{}b%", "%a".repeat(200)), None).matches(&[b'a'; 20_000]));
    }
}
