//! The visible text of HTML.

use flumen_codecs::html::{looks_like_html, visible_text};

/// Any page has a text, and any text that is escaped into a page comes back as it was.
pub(super) fn html(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    let shown = visible_text(&text);
    assert_eq!(shown, shown.trim_end());
    assert!(!looks_like_html(data) || data.contains(&b'<'));

    // HTML has no carriage return.
    let text = text.replace('\r', "");
    let page = format!("<title>t</title><pre>[{}]</pre>", text.replace('&', "&amp;").replace('<', "&lt;"));
    assert_eq!(visible_text(&page), format!("[{text}]"));
}
