//! HTML: telling it from data, and its visible text.

use html5gum::{DefaultEmitter, StartTag, Token, Tokenizer};

use crate::text::BOM;

/// Elements whose content is not shown.
const HIDDEN: &str = "script style title template noscript iframe noembed noframes datalist";
/// Elements that have no content, and so no end tag.
const VOID: &str = "area base br col embed hr img input link meta source track wbr";
/// Elements that stand on lines of their own.
const BLOCKS: &str = "address article aside blockquote br caption dd details dialog div dl dt fieldset figcaption \
                      figure footer form h1 h2 h3 h4 h5 h6 header hr legend li main nav ol option p pre section \
                      summary table textarea tr ul";
/// Elements whose end tag may be left out.
const SELF_ENDING: &str = "dd dt li option p td th tr";

/// Whether a body that begins with `start` is an HTML page.
pub fn looks_like_html(start: &[u8]) -> bool {
    let mut rest = start.strip_prefix(BOM).unwrap_or(start).trim_ascii_start();
    // Comments and an XML declaration may come first.
    while let Some((_, close)) =
        [("<!--", "-->"), ("<?", "?>")].iter().find(|(open, _)| rest.starts_with(open.as_bytes()))
    {
        let Some(end) = memchr::memmem::find(rest, close.as_bytes()) else { return false };
        rest = rest[end + close.len()..].trim_ascii_start();
    }
    let Some(tag) = rest.strip_prefix(b"<") else { return false };
    "!doctype html,html,head,body,script,meta,title,h1,div,p,br,center".split(',').any(|name| {
        tag.split_at_checked(name.len()).is_some_and(|(found, after)| {
            found.eq_ignore_ascii_case(name.as_bytes())
                && matches!(after.first(), None | Some(b'>' | b'/' | ..=b' '))
        })
    })
}

/// The text that a reader of the page sees: a line for each block, a tab between table cells, and other
/// whitespace collapsed. Style sheets are not applied.
pub fn visible_text(html: &str) -> String {
    let mut emitter = DefaultEmitter::default();
    emitter.naively_switch_states(true);
    let mut page = Page::default();
    for Ok(token) in Tokenizer::new_with_emitter(html, emitter) {
        match token {
            Token::StartTag(tag) => page.open(&tag),
            Token::EndTag(tag) => page.close(&tag.name),
            Token::String(text) if page.hidden.is_none() => page.write(&String::from_utf8_lossy(&text)),
            _ => {}
        }
    }
    page.text.truncate(page.text.trim_end().len());
    page.text
}

#[derive(Default)]
struct Page {
    text: String,
    /// What separates the text so far from the next.
    gap: Gap,
    /// The name of the element that hides what is being read, and how many of that name are open.
    hidden: Option<(Vec<u8>, usize)>,
    preformatted: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Gap {
    #[default]
    None,
    Space,
    Cell,
    Line,
}

impl Page {
    fn open(&mut self, tag: &StartTag<()>) {
        let name = &tag.name[..];
        if let Some((hider, open)) = &mut self.hidden {
            *open += usize::from(hider == name);
            return;
        }
        // Without a tree, only an element that must have an end tag can be trusted to stop hiding.
        let is_marked =
            tag.attributes.contains_key(&b"hidden"[..]) && !is_in(VOID, name) && !is_in(SELF_ENDING, name);
        if !tag.self_closing && (is_marked || is_in(HIDDEN, name)) {
            self.hidden = Some((name.to_vec(), 1));
        } else {
            self.preformatted |= name == b"pre";
            self.separate(name);
        }
    }

    fn close(&mut self, name: &[u8]) {
        if let Some((hider, open)) = &mut self.hidden {
            *open -= usize::from(hider == name);
            self.hidden.take_if(|(_, open)| *open == 0);
        } else {
            self.preformatted &= name != b"pre";
            self.separate(name);
        }
    }

    fn separate(&mut self, name: &[u8]) {
        if is_in(BLOCKS, name) {
            self.gap = Gap::Line;
        } else if is_in("td th", name) {
            self.gap = self.gap.max(Gap::Cell);
        }
    }

    fn write(&mut self, text: &str) {
        for character in text.chars() {
            if character.is_ascii_whitespace() && !self.preformatted {
                self.gap = self.gap.max(Gap::Space);
                continue;
            }
            match std::mem::take(&mut self.gap) {
                _ if self.text.is_empty() => {}
                Gap::None => {}
                Gap::Space => self.text.push(' '),
                Gap::Cell => self.text.push('\t'),
                Gap::Line => self.text.push('\n'),
            }
            self.text.push(character);
        }
    }
}

fn is_in(names: &str, name: &[u8]) -> bool {
    names.split(' ').any(|listed| listed.as_bytes() == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_only_what_is_shown() {
        let html = "<!doctype html><title>T</title><style>p{}</style><script>if (a<b) '<p>x'</script>\
                    <h1>Caf&eacute; &amp;\n <b>b</b>ar</h1><!-- note --><div hidden><div>a</div>b</div>\
                    <table><tr><td>1<td>2<tr><td>3</table><pre>a\n  b</pre>end<input hidden><br>last ";
        assert_eq!(visible_text(html), "Café & bar\n1\t2\n3\na\n  b\nend\nlast");
    }

    #[test]
    fn tells_pages_from_data() {
        for page in [
            "\u{feff}\n<!DOCTYPE HTML>",
            "<!-- x --> <html lang=en>",
            "<?xml version='1.0'?><html>",
            "<h1>502",
        ] {
            assert!(looks_like_html(page.as_bytes()), "{page}");
        }
        for data in ["", "{\"a\":\"<html>\"}", "<?xml version='1.0'?><feed>", "<header>", "<!-- <html>"] {
            assert!(!looks_like_html(data.as_bytes()), "{data}");
        }
    }
}
