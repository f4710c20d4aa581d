//! Gets from a file to TOML, as editors really save one.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::Config;
use super::problem::{Diagnostic, Problem, Severity};
use crate::import::sriov;

/// A ConfigMap can be no larger.
const MAX_BYTES: usize = 1 << 20;

/// Where the config comes from.
#[derive(Debug, Clone)]
pub struct Source {
    pub path: PathBuf,
    /// Set if it is the SR-IOV network device plugin's.
    pub sriovdp: Option<sriov::Settings>,
}

impl Source {
    /// Reads and validates it. It touches no hardware.
    pub fn load(&self) -> Result<Config, Vec<Diagnostic>> {
        match &self.sriovdp {
            Some(settings) => sriov::load(&self.path, None, settings),
            None => {
                super::parse(&read(&self.path, Some("name the file with `--config`"))?, &self.path)
            }
        }
    }
}

pub(super) fn check_size(bytes: usize, path: &Path) -> Result<(), Vec<Diagnostic>> {
    let problem = Problem::new(None, "the config is larger than the limit of 1 MiB");
    if bytes > MAX_BYTES { Err(vec![problem.locate(Severity::Error, path, "")]) } else { Ok(()) }
}

/// A file's text. `help` is for one that cannot be read.
pub fn read(path: &Path, help: Option<&str>) -> Result<String, Vec<Diagnostic>> {
    let refuse = |problem: Problem, text: &str| vec![problem.locate(Severity::Error, path, text)];
    let mut bytes = Vec::new();
    if let Err(error) =
        File::open(path).and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
    {
        let problem = Problem::new(None, format!("cannot read the config: {error}"));
        return Err(refuse(help.into_iter().fold(problem, Problem::help), ""));
    }
    check_size(bytes.len(), path)?;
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
    let needs_quotes = error.message().contains("leading zero");
    (if needs_quotes { problem.help("put it in quotes") } else { problem }).with_paste_help(text)
}
