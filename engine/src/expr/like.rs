//! SQL's `LIKE`.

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
        let searched = |segment: Segment| (segment.clone(), Finder::new(&segment.head).into_owned());
        Self { first, rest: rest.into_iter().map(searched).collect() }
    }

    pub fn matches(&self, text: &str) -> bool {
        let Some(text) = self.first.strip(text) else { return false };
        let Some(((last, _), middle)) = self.rest.split_last() else { return text.is_empty() };
        middle
            .iter()
            .try_fold(text, |text, (segment, head)| segment.find(head, text))
            .is_some_and(|text| last.ends(text))
    }
}

impl Segment {
    fn push(&mut self, c: char) {
        self.after_any.last_mut().unwrap_or(&mut self.head).push(c);
    }

    /// What follows this segment, if `text` starts with it.
    fn strip<'a>(&self, text: &'a str) -> Option<&'a str> {
        self.after_any.iter().try_fold(strip_start(text, &self.head)?, |text, literal| {
            strip_start(text.strip_prefix(|_| true)?, literal)
        })
    }

    /// What follows the first match in `text`.
    fn find<'a>(&self, head: &Finder, mut text: &'a str) -> Option<&'a str> {
        loop {
            text = text.get(head.find(text.as_bytes())?..)?;
            match self.strip(text) {
                Some(after) => return Some(after),
                None => text = text.strip_prefix(|_| true)?,
            }
        }
    }

    fn ends(&self, text: &str) -> bool {
        let before = self
            .after_any
            .iter()
            .rev()
            .try_fold(text, |text, literal| text.strip_suffix(literal)?.strip_suffix(|_| true));
        before.is_some_and(|text| self.head.is_empty() || text.ends_with(&self.head))
    }
}

/// Comparing with an empty string, whose address is not mapped, can cost `memcmp` hundreds of cycles.
fn strip_start<'a>(text: &'a str, start: &str) -> Option<&'a str> {
    if start.is_empty() { Some(text) } else { text.strip_prefix(start) }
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
            let found = Pattern::new(&String::from_iter(&pattern), None).matches(&String::from_iter(&text));
            assert_eq!(found, backtracking(&pattern, &text), "{pattern:?} {text:?}");
        }
    }

    #[test]
    fn many_wildcards_do_not_multiply_the_work() {
        assert!(!Pattern::new(&format!("{}b%", "%a".repeat(200)), None).matches(&"a".repeat(20_000)));
    }
}
