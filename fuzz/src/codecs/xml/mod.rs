//! XML: what is read without a tree is what the tree gives.

#[cfg(test)]
mod tests;

use flumen_codecs::Limits;
use flumen_codecs::json::Backend;
use flumen_codecs::xml::{Document, Picked, Picker, Splitter, XPath, decode};

use super::stream::Stream;
use crate::input::line;

/// How many bytes a stream waits for before it starts.
const PADDING: usize = 1024;

/// The first line has paths, parted by spaces: that of the records, and then others. An odd mode puts so much
/// whitespace before the body that all of it is streamed.
pub(super) fn xml(mut data: &[u8]) {
    let paths = String::from_utf8_lossy(line(&mut data));
    // Predicates, other axes and repeated descents can take the tree very long.
    let is_cheap =
        |path: &&str| !path.contains('[') && !path.contains("::") && path.matches("//").count() < 2;
    let paths = paths.split(' ').take(6).filter(is_cheap);
    let paths: Vec<XPath> = paths.filter_map(|path| XPath::parse(path).ok()).collect();
    let mut stream = Stream::new(data);
    let padding = stream.mode % 2 * PADDING;
    let is_limited = stream.limits != Limits::default();
    let body = [&vec![b' '; padding], stream.body].concat();
    (stream.body, stream.limits.body) = (&body, stream.limits.body + padding);
    if let [records, others @ ..] = &paths[..] {
        split(&stream, records, others, is_limited);
        pick(&body, others, &stream.limits);
    }
}

fn split(stream: &Stream, records: &XPath, others: &[XPath], is_limited: bool) {
    let roomy = Limits { body: Limits::default().body, ..stream.limits };
    let held = stream.frame([], |_| Splitter::new(Some(records.clone()), roomy));
    let streamed = stream.frame([Backend::detect()], |_| Splitter::streaming(records.clone(), stream.limits));
    match (&streamed.error, &held.error) {
        (None, None) => assert_eq!(streamed.items, held.items),
        (Some(error), None) if is_limited => {
            return assert!(
                error.message.contains("max_size.body") && held.items.starts_with(&streamed.items)
            );
        }
        // A full stream reports the first fault, and the tree puts some kinds before others.
        (Some(_), Some(_)) if is_limited => return,
        (streamed, held) => return assert_eq!(streamed, held),
    }
    let (Some(around), Some(whole)) = (streamed.envelope, held.envelope) else {
        return assert!(stream.body.trim_ascii().is_empty());
    };
    let [around, whole] = [&around, &whole].map(|text| str::from_utf8(text).unwrap());
    let [around, whole] = [around, whole].map(|text| Document::parse(text, &roomy).unwrap());
    for path in others.iter().filter(|path| !path.reaches_into(records)) {
        assert_eq!(around.value(path, true), whole.value(path, true), "{path}");
    }
}

/// Says whether the picker read `body`.
fn pick(body: &[u8], paths: &[XPath], limits: &Limits) -> bool {
    let (Some(picker), mut picked) = (Picker::new(paths, limits), Picked::default()) else { return false };
    // Nothing may be left of an earlier document, whether that was read to its end or not.
    let _ = picker.pick(&body[..body.len() / 2], &mut picked);
    if !picker.pick(body, &mut picked) {
        return false;
    }
    let text = decode(body).unwrap();
    let document = Document::parse(&text, &Limits { body: usize::MAX, ..*limits }).unwrap();
    for (index, path) in paths.iter().enumerate() {
        assert_eq!(picked.get(index), document.value(path, true).as_deref(), "{path}");
    }
    true
}
