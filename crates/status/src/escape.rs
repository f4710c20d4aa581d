//! Keeps text from users and devices from breaking a line, driving a terminal or reordering what it
//! shows.

/// Control characters, the separators of lines and paragraphs, and Unicode's bidirectional controls.
fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn replace(text: &str, keeps_lines: bool, escape: impl Fn(char) -> String) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        match is_unsafe(c) && !(keeps_lines && c == '\n') {
            true => safe += &escape(c),
            false => safe.push(c),
        }
    }
    safe
}

/// For one line that people read.
pub fn printable(text: &str) -> String {
    replace(text, false, |c| c.escape_default().to_string())
}

/// The same JSON. Such characters can stand only in its strings, where they have an escape.
pub fn json(text: &str) -> String {
    replace(text, true, |c| format!("\\u{:04x}", u32::from(c)))
}

/// For Prometheus's text format, which has no escape for them. A label gets the escape as text.
pub fn metrics(text: &str) -> String {
    replace(text, true, |c| format!("\\{}", c.escape_unicode()))
}
