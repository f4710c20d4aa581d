//! This module makes one config of the files in a directory.
//!
//! The files are joined into one text, so that such a config is compared, saved and shown like any
//! other. In that text, each file follows a line with a form feed and the file's name. TOML allows
//! no form feed, so no single file can look like that.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use toml::Spanned;
use toml::de::{DeArray, DeTable, DeValue};

pub(crate) const FORM_FEED: char = '\u{c}';
const HEADER: &str = "\u{c}# ";

/// One file's part of a config's text.
pub(crate) struct Part<'a> {
    /// The file's name in its directory, or `None` if the config is a single file.
    pub(crate) name: Option<&'a str>,
    /// The offset at which `text` starts.
    pub(crate) start: usize,
    pub(crate) text: &'a str,
}

/// Returns the files of a config directory, in the order in which they count. Hidden names are
/// skipped, because editors and ConfigMap volumes make such files.
pub fn files(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_ascii_lowercase();
        if !name.starts_with('.') && name.ends_with(".toml") && !entry.path().is_dir() {
            files.push(entry.path());
        }
    }
    files.sort();
    Ok(files)
}

/// Returns the text for one file of a directory.
pub(crate) fn part(name: &str, text: &str) -> String {
    let end = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
    format!("{HEADER}{name}\n{text}{end}")
}

/// Splits a config's text into its files. There is always at least one.
pub(crate) fn parts(text: &str) -> Vec<Part<'_>> {
    let Some(rest) = text.strip_prefix(HEADER) else {
        return vec![Part { name: None, start: 0, text }];
    };
    let mut end = 0;
    let to_part = |piece| {
        end += HEADER.len() + str::len(piece);
        let (name, text) = piece.split_once('\n').unwrap_or((piece, ""));
        Part { name: Some(name), start: end - text.len(), text }
    };
    rest.split(HEADER).map(to_part).collect()
}

/// Returns the file that has the byte at `offset`.
pub(crate) fn part_at(text: &str, offset: usize) -> Option<Part<'_>> {
    parts(text).into_iter().rfind(|part| part.start <= offset)
}

/// Takes a line number of a config's whole text. Returns the name of its file, if the config is a
/// directory, and the line's number in that file.
pub fn locate(text: &str, line: usize) -> (Option<&str>, usize) {
    let offset = text.split_inclusive('\n').take(line.saturating_sub(1)).map(str::len).sum();
    part_at(text, offset)
        .map_or((None, line), |part| (part.name, text[part.start..offset].lines().count() + 1))
}

/// Returns the files of a directory's text by name, or `None` for the text of a single file.
pub(crate) fn by_name(text: &str) -> Option<BTreeMap<&str, &str>> {
    parts(text).into_iter().map(|part| Some((part.name?, part.text))).collect()
}

/// Moves a file's values to where they are in the whole text.
pub(crate) fn shift(table: DeTable<'_>, by: usize) -> DeTable<'_> {
    table
        .into_iter()
        .map(|(key, value)| (moved(key, by, |key| key), shift_value(value, by)))
        .collect()
}

fn shift_value(value: Spanned<DeValue<'_>>, by: usize) -> Spanned<DeValue<'_>> {
    moved(value, by, |value| match value {
        DeValue::Table(table) => DeValue::Table(shift(table, by)),
        DeValue::Array(items) => {
            DeValue::Array(items.into_iter().map(|item| shift_value(item, by)).collect())
        }
        other => other,
    })
}

fn moved<T>(value: Spanned<T>, by: usize, convert: impl FnOnce(T) -> T) -> Spanned<T> {
    let span = value.span();
    Spanned::new(span.start + by..span.end + by, convert(value.into_inner()))
}

/// Two files give one key different values. Each value is given by its place in the whole text.
pub(crate) struct Conflict {
    pub(crate) key: String,
    pub(crate) earlier: usize,
    pub(crate) later: std::ops::Range<usize>,
}

/// Adds a later file to the earlier ones. Tables are merged, and lists of tables such as
/// `[[resource]]` are joined. Any other key may be repeated only with the same value.
pub(crate) fn merge<'a>(all: &mut DeTable<'a>, later: DeTable<'a>) -> Result<(), Conflict> {
    for (key, value) in later {
        let Some(known) = all.get_mut(&key) else {
            all.insert(key, value);
            continue;
        };
        let (earlier, later) = (known.span().start, value.span());
        let is_tables = |items: &DeArray| items.iter().all(|item| item.get_ref().is_table());
        match (known.get_mut(), value.into_inner()) {
            (DeValue::Table(known), DeValue::Table(table)) => merge(known, table)?,
            (DeValue::Array(known), DeValue::Array(items))
                if is_tables(known) && is_tables(&items) =>
            {
                items.into_iter().for_each(|item| known.push(item));
            }
            (known, value) if is_same(known, &value) => {}
            _ => return Err(Conflict { key: key.into_inner().into_owned(), earlier, later }),
        }
    }
    Ok(())
}

fn is_same(one: &DeValue, other: &DeValue) -> bool {
    match (one, other) {
        (DeValue::String(one), DeValue::String(other)) => one == other,
        (DeValue::Integer(one), DeValue::Integer(other)) => one.to_string() == other.to_string(),
        (DeValue::Float(one), DeValue::Float(other)) => one.as_str() == other.as_str(),
        (DeValue::Boolean(one), DeValue::Boolean(other)) => one == other,
        (DeValue::Array(one), DeValue::Array(other)) => {
            one.len() == other.len()
                && one.iter().zip(other).all(|(one, other)| is_same(one.get_ref(), other.get_ref()))
        }
        _ => false,
    }
}

/// Makes a file's `resource` a list, so that two files' single tables do not merge into one entry.
pub(crate) fn list_entries(root: &mut DeTable) {
    if let Some(entry) = root.get_mut("resource").filter(|entry| entry.get_ref().is_table()) {
        *entry.get_mut() = DeValue::Array([entry.clone()].into_iter().collect());
    }
}
