//! This module reads config files, in any of the encodings in which editors save them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::directory::{self, FORM_FEED};
use crate::problem::{Diagnostic, Problem, Severity};

/// This path stands for standard input, and names it in messages.
pub const STDIN: &str = "<stdin>";

/// A ConfigMap cannot be larger than this.
const MAX_BYTES: usize = 1 << 20;

pub(crate) fn check_size(bytes: usize, path: &Path) -> Result<(), Vec<Diagnostic>> {
    let problem = Problem::new(None, "the config is larger than the limit of 1 MiB");
    if bytes > MAX_BYTES {
        Err(vec![problem.into_diagnostic(Severity::Error, path, "")])
    } else {
        Ok(())
    }
}

/// A config that cannot be read whole.
#[derive(Debug)]
pub struct Unreadable {
    /// Why it cannot be read.
    pub errors: Vec<Diagnostic>,
    /// The text of a directory, in which the files with those errors are empty.
    pub text: Option<String>,
}

impl From<Vec<Diagnostic>> for Unreadable {
    fn from(errors: Vec<Diagnostic>) -> Self {
        Self { errors, text: None }
    }
}

/// Returns the text of a config, which is a file, [`STDIN`] or a directory of files.
pub fn read_config(path: &Path) -> Result<String, Unreadable> {
    let help = "name the file with `--config`";
    if !path.is_dir() {
        return Ok(read_text(path, Some(help))?);
    }
    let refuse = |problem: Problem| vec![problem.into_diagnostic(Severity::Error, path, "")];
    let files = directory::files(path)
        .map_err(|error| refuse(Problem::new(None, format!("cannot read the config: {error}"))))?;
    if files.is_empty() {
        return Err(
            refuse(Problem::new(None, "the directory has no `*.toml` file").help(help)).into()
        );
    }
    let (mut all, mut errors) = (String::new(), Vec::new());
    for file in files {
        let name =
            file.file_name().unwrap_or_default().to_string_lossy().replace(char::is_control, "?");
        let text =
            read_part(&file).unwrap_or_else(|found| {
                let name_in_directory = Some(name.clone());
                errors.extend(found.into_iter().map(|error| Diagnostic {
                    name_in_directory: name_in_directory.clone(),
                    ..error
                }));
                String::new()
            });
        all += &directory::part(&name, &text);
        check_size(all.len(), path)?;
    }
    if errors.is_empty() { Ok(all) } else { Err(Unreadable { errors, text: Some(all) }) }
}

fn read_part(file: &Path) -> Result<String, Vec<Diagnostic>> {
    let text = read_text(file, None)?;
    let Some(at) = text.find(FORM_FEED) else { return Ok(text) };
    let problem = Problem::new(Some(at..at + 1), "TOML does not allow a form feed");
    Err(vec![problem.into_diagnostic(Severity::Error, file, &text)])
}

/// Returns the text of a file, or of [`STDIN`]. If it cannot be read, `help` is added to the error.
pub fn read_text(path: &Path, help: Option<&str>) -> Result<String, Vec<Diagnostic>> {
    let to_errors =
        |problem: Problem, text: &str| vec![problem.into_diagnostic(Severity::Error, path, text)];
    let mut bytes = Vec::new();
    let mut read = |input: &mut dyn Read| input.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes);
    let is_stdin = path == Path::new(STDIN);
    let outcome = match is_stdin {
        true => read(&mut io::stdin()),
        false => File::open(path).and_then(|mut file| read(&mut file)),
    };
    if let Err(error) = outcome {
        let problem = Problem::new(None, format!("cannot read the config: {error}"));
        return Err(to_errors(help.into_iter().fold(problem, Problem::help), ""));
    }
    if is_stdin && bytes.is_empty() {
        let problem = Problem::new(None, "standard input is empty");
        let help =
            "a command before this one may have failed; `kubectl exec` passes it on only with `-i`";
        return Err(to_errors(problem.help(help), ""));
    }
    check_size(bytes.len(), path)?;
    // A byte-order mark overrides the encoding. Windows PowerShell's `>` writes UTF-16.
    let (text, _, has_errors) = encoding_rs::UTF_8.decode(&bytes);
    match text.find(char::REPLACEMENT_CHARACTER).filter(|_| has_errors) {
        None => Ok(text.into_owned()),
        Some(at) => {
            let problem = Problem::new(Some(at..at + 3), "this is not valid Unicode");
            Err(to_errors(problem.help("save the file as UTF-8"), &text))
        }
    }
}
