//! The values of several paths, read from a document in one pass.

use super::XPath;
use super::chars::{Content, decode, legal_start};
use super::reader::{Reader, Token};
use super::route::{End, Route};
use crate::Limits;
use crate::json::span;

/// A bit for each of a picker's routes.
type Set = u128;

/// Finds what [`Document::value`](super::Document::value) does from the root element, without building a tree.
///
/// ```
/// use flumen_codecs::Limits;
/// use flumen_codecs::xml::{Picked, Picker, XPath};
///
/// let paths = ["./@id", "./tag", "./note"].map(|path| XPath::parse(path).unwrap());
/// let (picker, mut picked) = (Picker::new(&paths, &Limits::default()).unwrap(), Picked::default());
/// assert!(picker.pick(b"<a id='07'><tag>x</tag><tag>&lt;</tag></a>", &mut picked));
/// assert_eq!([0, 1, 2].map(|index| picked.get(index)), [Some(&br#""07""#[..]), Some(br#"["x","<"]"#), None]);
/// ```
#[derive(Clone, Debug)]
pub struct Picker {
    routes: Vec<Route>,
    max_depth: usize,
}

/// What a [`Picker`] found in one document. Using it again for the next saves allocating.
#[derive(Debug, Default)]
pub struct Picked {
    values: Vec<Value>,
    reader: Reader,
    /// One for the document, and one for each open element.
    levels: Vec<Level>,
}

/// The texts of one route's matches.
#[derive(Debug, Default)]
struct Value {
    count: usize,
    /// An array of strings.
    json: Vec<u8>,
}

/// What the routes want of an element's content.
#[derive(Clone, Copy, Debug, Default)]
struct Level {
    /// They lead on to its children.
    onward: Set,
    /// They take all text, since they end at it or at an element around it.
    whole: Set,
    /// They take each of its own text nodes.
    texts: Set,
}

impl Picker {
    /// A picker for up to 128 `paths` that are just names, and may end in an attribute or `text()`.
    pub fn new<'a>(paths: impl IntoIterator<Item = &'a XPath>, limits: &Limits) -> Option<Self> {
        let routes = paths.into_iter().map(|path| Route::of(path).filter(|route| !route.is_anywhere));
        let routes: Vec<Route> = routes.collect::<Option<_>>()?;
        (1..=Set::BITS as usize).contains(&routes.len()).then_some(Self { routes, max_depth: limits.depth })
    }

    /// Sets `picked` to the values in `markup`, and says whether it could. If not, the markup is either not
    /// well-formed or unusual, and a [`Document`](super::Document) can tell which.
    #[must_use]
    pub fn pick(&self, markup: &[u8], picked: &mut Picked) -> bool {
        let text = legal_start(markup);
        text.len() == markup.len() && self.read(text, picked).is_some()
    }

    fn read(&self, text: &str, Picked { values, reader, levels }: &mut Picked) -> Option<()> {
        values.resize_with(self.routes.len(), Value::default);
        values.iter_mut().for_each(Value::clear);
        reader.restart(self.max_depth);
        levels.clear();
        let mut level = Level { onward: Set::MAX >> (Set::BITS as usize - values.len()), ..Level::default() };
        let mut is_in_text = false;
        while let Some(token) = reader.next(text) {
            let goes_on = std::mem::replace(&mut is_in_text, matches!(token, Token::Characters(..)));
            match token {
                Token::Start => match self.enter(level, reader, text, values)? {
                    inner if inner.onward | inner.whole | inner.texts == 0 => {
                        reader.skip_element(text, None)?
                    }
                    inner => levels.push(std::mem::replace(&mut level, inner)),
                },
                Token::End => level = levels.pop()?,
                Token::Characters(content, range) => {
                    if !goes_on {
                        members(level.texts).for_each(|index| values[index].begin());
                    }
                    for index in members(level.whole | level.texts) {
                        values[index].extend(text.get(range.clone())?, content)?;
                    }
                }
                Token::Other => {}
            }
        }
        values.iter_mut().for_each(|value| value.json.extend_from_slice(b"\"]"));
        (reader.is_complete() && reader.at == text.len()).then_some(())
    }

    /// Follows the routes of `outer` into the element that has just started.
    #[inline(always)]
    fn enter(&self, outer: Level, reader: &Reader, text: &str, values: &mut [Value]) -> Option<Level> {
        let (depth, mut inner) = (reader.depth(), Level { whole: outer.whole, ..Level::default() });
        for index in members(outer.onward) {
            let (route, value) = (&self.routes[index], &mut values[index]);
            match &route.end {
                _ if !route.fits(depth - 1, reader, text) => {}
                _ if depth < route.steps.len() => inner.onward |= 1 << index,
                End::Text => inner.texts |= 1 << index,
                End::Element => {
                    value.begin();
                    inner.whole |= 1 << index;
                }
                End::Attribute(name) => {
                    if let Some(written) = reader.attribute(text, name) {
                        value.begin();
                        value.extend(written, Content::Attribute)?;
                    }
                }
            }
        }
        Some(inner)
    }
}

impl Picked {
    /// The JSON value of the path at `index`: none, a string, or an array of several.
    #[inline]
    pub fn get(&self, index: usize) -> Option<&[u8]> {
        let Value { count, json } = self.values.get(index)?;
        match count {
            0 => None,
            1 => json.get(1..json.len() - 1),
            _ => Some(json),
        }
    }
}

impl Value {
    fn clear(&mut self) {
        self.count = 0;
        self.json.clear();
    }

    /// Opens the string of another match.
    fn begin(&mut self) {
        match self.count {
            0 => self.json.extend_from_slice(b"[\""),
            _ => self.json.extend_from_slice(b"\",\""),
        }
        self.count += 1;
    }

    fn extend(&mut self, written: &str, content: Content) -> Option<()> {
        decode(written, content, |piece| span::write_escaped(&mut self.json, piece))
    }
}

#[inline(always)]
fn members(mut set: Set) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let index = std::num::NonZero::new(set)?.trailing_zeros();
        set &= set - 1;
        Some(index as usize)
    })
}
