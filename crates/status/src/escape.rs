//! These functions escape text that comes from users and devices, so that it cannot break a line,
//! control a terminal or reorder what the terminal shows.

/// Returns whether `c` is a control character, a line or paragraph separator, or one of Unicode's
/// bidirectional controls.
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

/// Escapes `text` for use within one line that a person reads.
pub fn printable(text: &str) -> String {
    replace(text, false, |c| c.escape_default().to_string())
}

/// Escapes a JSON document without changing its meaning. The unsafe characters can occur only in
/// its strings, where JSON has an escape for them.
pub fn json(text: &str) -> String {
    replace(text, true, |c| format!("\\u{:04x}", u32::from(c)))
}

/// Escapes metrics in Prometheus's text format. That format has no escape for the unsafe
/// characters, so a label's value gets Rust's escape as literal text.
pub fn metrics(text: &str) -> String {
    replace(text, true, |c| format!("\\{}", c.escape_unicode()))
}
