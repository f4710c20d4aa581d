//! This module makes text from users and devices fit for IDs, file names and messages.

use sha2::{Digest, Sha256};

const DIGEST_LEN: usize = 10;

/// Returns ten hex digits that stand for `text`. Device IDs contain them, so the algorithm must
/// never change.
pub fn digest(text: &str) -> String {
    let hash = Sha256::digest(text.as_bytes());
    hash.iter().take(DIGEST_LEN / 2).map(|byte| format!("{byte:02x}")).collect()
}

/// Makes a name of at most `max` bytes out of letters, digits and the characters of `marks`, with
/// a letter or digit at each end. Text that had to change gains its digest, so different texts keep
/// different names.
///
/// ```
/// use devplug_sdk::text::fit;
/// assert_eq!(fit("usb-A50285BI", "-", 63), "usb-A50285BI");
/// assert_ne!(fit("a/b", "-", 63), fit("a b", "-", 63));
/// ```
pub fn fit(text: &str, marks: &str, max: usize) -> String {
    let is_fit = |byte: u8| {
        byte.is_ascii_alphanumeric() || (byte.is_ascii() && marks.bytes().any(|mark| mark == byte))
    };
    let has_fit_ends = [text.bytes().next(), text.bytes().next_back()]
        .iter()
        .all(|end| end.is_some_and(|end| end.is_ascii_alphanumeric()));
    if has_fit_ends && text.len() <= max && text.bytes().all(is_fit) {
        return text.to_owned();
    }
    let mut name = replace_unfit(text, marks);
    name.truncate(max.saturating_sub(DIGEST_LEN + 1));
    let dash = if name.is_empty() { "" } else { "-" };
    format!("{name}{dash}{}", digest(text))
}

/// Replaces each character other than ASCII letters, digits and `marks` with a hyphen, and trims
/// the ends to a letter or digit.
pub fn replace_unfit(text: &str, marks: &str) -> String {
    let keep = |c: char| c.is_ascii_alphanumeric() || (c.is_ascii() && marks.contains(c));
    let name: String = text.chars().map(|c| if keep(c) { c } else { '-' }).collect();
    name.trim_matches(|c: char| !c.is_ascii_alphanumeric()).to_owned()
}

/// Returns the first `max` characters, with an ellipsis if there were more.
pub fn abridge(text: &str, max: usize) -> String {
    match text.char_indices().nth(max) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// Returns a sort key that puts `tty2` before `tty10`.
pub fn natural_key(text: &str) -> impl Ord + use<> {
    let runs = text.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    let key = |run: &[u8]| (if run[0].is_ascii_digit() { run.len() } else { 0 }, run.to_vec());
    runs.map(key).collect::<Vec<_>>()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_digest_is_the_start_of_sha256() {
        assert_eq!(digest("abc"), "ba7816bf8f");
    }

    #[test]
    fn hostile_text_becomes_a_plain_name() {
        for text in ["../../etc/passwd", "", "..", "a\nb", "日本語", &"x".repeat(500)] {
            let name = fit(text, "-_.", 40);
            assert!(name.len() <= 40 && name.ends_with(&digest(text)), "{name}");
            assert_eq!(replace_unfit(&name, "-_."), name);
        }
    }

    #[test]
    fn numbers_sort_by_value() {
        let mut names = ["tty10", "tty2", "tty", "ttyS1"];
        names.sort_by_key(|name| natural_key(name));
        assert_eq!(names, ["tty", "tty2", "tty10", "ttyS1"]);
    }
}
