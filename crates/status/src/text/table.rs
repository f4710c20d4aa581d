//! These functions align columns, and make every cell safe to print.

use comfy_table::{Table, presets};

use super::tone::Tone;
use crate::escape::printable;

/// Returns a table with aligned columns and no borders.
pub(super) fn table<const N: usize>(
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    wide_table(header.map(printable).into(), rows.map(Vec::from))
}

/// Returns a [`table`] whose number of columns is known only at run time.
pub(super) fn wide_table(header: Vec<String>, rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(rows.map(|row| Vec::from_iter(row.iter().map(|cell| printable(cell)))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// Returns a [`table`] in which each row has a tone.
pub(super) fn toned_table<const N: usize>(
    header: [&str; N],
    rows: impl Iterator<Item = (Tone, [String; N])>,
) -> String {
    let (tones, rows): (Vec<Tone>, Vec<[String; N]>) = rows.unzip();
    let text = table(header, rows.into_iter());
    let lines = text.lines().zip([Tone::Heading].into_iter().chain(tones));
    Vec::from_iter(lines.map(|(line, tone)| tone.paint(line))).join("\n")
}
