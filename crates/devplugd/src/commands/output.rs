//! These functions print the commands' reports and errors.

use std::io::{self, Write};

use devplug_status::escape::{self, printable};
use serde::Serialize;

use super::exit::Exit;
use crate::cli::Output;

/// Prints a report in the form that was asked for, or why there is none.
pub(super) fn show<T: Serialize>(
    result: Result<T, impl ToString>,
    output: &Output,
    render: impl FnOnce(&T) -> String,
) -> Exit {
    match result {
        Ok(report) => print_report(&report, output, render, Exit::Success),
        Err(error) => fail(&error.to_string(), Exit::Failed),
    }
}

/// Prints `error`, and returns `exit`.
pub(super) fn fail(error: &str, exit: Exit) -> Exit {
    print_error(&format!("error: {}", printable(error)));
    exit
}

/// Prints a report as JSON or as text, and returns `exit` unless the printing fails.
pub(super) fn print_report<T: Serialize>(
    report: &T,
    output: &Output,
    render: impl FnOnce(&T) -> String,
    exit: Exit,
) -> Exit {
    if output.json { print_json(report, exit) } else { print(&render(report), exit) }
}

/// Prints `text` and returns `exit`, unless the printing fails. A reader that leaves early, as
/// `head` does, is no failure.
pub(super) fn print(text: &str, exit: Exit) -> Exit {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            print_error(&format!("error: cannot write the output: {error}"));
            Exit::Failed
        }
        _ => exit,
    }
}

pub(super) fn print_json(value: &impl Serialize, exit: Exit) -> Exit {
    serde_json::to_string_pretty(value)
        .map_or(Exit::Failed, |text| print(&escape::json(&text), exit))
}

pub(super) fn print_error(text: &str) {
    let _ = writeln!(io::stderr(), "{text}");
}
