//! Prints what commands report.

use std::io::{self, Write};

use comfy_table::{Table, presets};
use serde::Serialize;

use crate::Exit;

/// Prints `text` and returns `exit`, unless the printing fails. A reader that leaves early, as
/// `head` does, is no failure.
pub(super) fn print(text: &str, exit: Exit) -> Exit {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            complain(&format!("error: cannot write the output: {error}"));
            Exit::Failed
        }
        _ => exit,
    }
}

pub(super) fn print_json(value: &impl Serialize, exit: Exit) -> Exit {
    serde_json::to_string_pretty(value).map_or(Exit::Failed, |text| print(&text, exit))
}

pub(super) fn complain(text: &str) {
    let _ = writeln!(io::stderr(), "{text}");
}

/// Aligned columns with no borders.
pub(super) fn table<const N: usize>(
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(rows.map(|row| row.map(|cell| printable(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// A device's own text must not break a line or drive the terminal.
pub(super) fn printable(text: &str) -> String {
    let escape =
        |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(escape).collect()
}
