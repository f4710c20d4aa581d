//! Gets from a file to TOML, as editors really save one.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::problem::{Diagnostic, Problem, Severity};

/// A ConfigMap can be no larger.
const MAX_BYTES: u64 = 1 << 20;

pub(super) fn read(path: &Path) -> Result<String, Vec<Diagnostic>> {
    let refuse = |problem: Problem, text: &str| vec![problem.locate(Severity::Error, path, text)];
    let mut bytes = Vec::new();
    if let Err(error) =
        File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
    {
        let problem = Problem::new(None, format!("cannot read the config: {error}"));
        return Err(refuse(problem.help("name the file with `--config`"), ""));
    }
    if bytes.len() as u64 > MAX_BYTES {
        return Err(refuse(Problem::new(None, "the config is larger than the limit of 1 MiB"), ""));
    }
    decode(&bytes).map_err(|(text, at)| {
        let problem = Problem::new(Some(at..at + 3), "this is not valid Unicode");
        refuse(problem.help("save the file as UTF-8"), &text)
    })
}

/// The error is the text with replacement characters, and the offset of the first.
fn decode(bytes: &[u8]) -> Result<String, (String, usize)> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = bytes.as_chunks::<2>();
        let units: Vec<u16> =
            pairs.iter().map(|pair| unit(*pair)).chain(odd.iter().map(|_| 0xd800)).collect();
        String::from_utf16(&units).map_err(|_| String::from_utf16_lossy(&units))
    };
    let decoded = match bytes {
        // Windows PowerShell's `>` writes UTF-16.
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => {
            String::from_utf8(rest.to_vec()).map_err(|_| String::from_utf8_lossy(rest).into_owned())
        }
    };
    decoded.map_err(|text| {
        let at = text.find(char::REPLACEMENT_CHARACTER).unwrap_or_default();
        (text, at)
    })
}

pub(super) fn syntax_problem(error: &toml::de::Error, text: &str) -> Problem {
    if error.message().contains("recurs") {
        return Problem::new(error.span(), "this is nested deeper than the limit of 80 levels");
    }
    let problem = Problem::new(error.span(), error.message());
    // Text pasted from a web page or a chat looks right and is not.
    let start =
        error.span().and_then(|span| text.get(..span.start)?.rfind('\n')).map_or(0, |at| at + 1);
    let line = text[start..].lines().next().unwrap_or_default();
    if line.contains(['“', '”', '‘', '’']) {
        problem.help("this line has curly quotes; use \" instead")
    } else if line.contains(['\u{a0}', '\u{200b}', '\u{feff}']) {
        problem.help("this line has a no-break or invisible space; type it again")
    } else if error.message().contains("leading zero") {
        problem.help("put it in quotes")
    } else {
        problem
    }
}
