//! What is wrong with a config, and where.

use std::fmt::Display;
use std::ops::Range;
use std::path::Path;

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};
use devplug_sdk::text::abridge;
use serde::{Deserialize, Serialize};

/// A problem at a range of bytes.
#[derive(Debug)]
pub struct Problem {
    span: Option<Range<usize>>,
    message: String,
    help: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

/// A problem as a person or a program is told of it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Diagnostic {
    pub severity: Severity,
    pub file: String,
    /// From 1.
    pub line: Option<usize>,
    /// In characters, from 1.
    pub column: Option<usize>,
    pub message: String,
    pub help: Option<String>,
    /// All of the above, with the line quoted.
    #[serde(skip)]
    pub rendered: String,
}

/// On one line.
impl Display for Diagnostic {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let line = self.line.map(|line| format!("line {line}: ")).unwrap_or_default();
        let help = self.help.as_ref().map(|help| format!(" ({help})")).unwrap_or_default();
        write!(f, "{line}{}{help}", self.message)
    }
}

/// The one of `known` that is most like `name`, if by at least `least` of 1.
pub fn nearest<'a>(name: &str, known: &[&'a str], least: f64) -> Option<&'a str> {
    let name = abridge(name, 320).to_lowercase();
    let likeness = |other: &str| {
        let (a, b) = (&name, &other.to_lowercase());
        strsim::normalized_damerau_levenshtein(a, b).max(strsim::jaro_winkler(a, b) - 0.25)
    };
    let scored = known.iter().map(|other| (likeness(other), *other));
    let (score, best) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (score >= least).then_some(best)
}

impl Problem {
    pub fn new(span: Option<Range<usize>>, message: impl Display) -> Self {
        Self { span, message: message.to_string(), help: None }
    }

    /// `name` is not one of the `known` names for a `what`.
    pub fn unknown(span: Range<usize>, what: &str, name: &str, known: &[&str]) -> Self {
        let name = abridge(name, 60);
        let help = match nearest(&name, known, 0.55) {
            Some(nearest) => format!("did you mean `{nearest}`?"),
            None if known.is_empty() => format!("no {what} can stand here"),
            None => format!("use one of `{}`", known.join("`, `")),
        };
        Self::new(Some(span), format!("unknown {what} `{}`", name.escape_debug())).help(help)
    }

    pub fn help(self, help: impl Display) -> Self {
        Self { help: Some(help.to_string()), ..self }
    }

    pub fn more_help(self, more: &str) -> Self {
        let help = self.help.iter().map(|help| format!("{help} ({more})")).next();
        Self { help: help.or_else(|| Some(more.to_owned())), ..self }
    }

    /// Adds what follows from it.
    pub fn also(self, consequence: &str) -> Self {
        Self { message: format!("{}; {consequence}", self.message), ..self }
    }

    pub fn at(self, span: Range<usize>) -> Self {
        Self { span: Some(span), ..self }
    }

    /// Makes it a problem of the whole file.
    pub fn nowhere(self) -> Self {
        Self { span: None, ..self }
    }

    /// Text pasted from a web page or a chat looks right and is not.
    pub fn with_paste_help(self, text: &str) -> Self {
        let before = self.span.as_ref().and_then(|span| text.get(..span.start)?.rfind('\n'));
        let line = text[before.map_or(0, |at| at + 1)..].lines().next().unwrap_or_default();
        if line.contains(['“', '”', '‘', '’']) {
            self.help("this line has curly quotes; use \" instead")
        } else if line.contains(['\u{a0}', '\u{200b}', '\u{feff}']) {
            self.help("this line has a no-break or invisible space; type it again")
        } else {
            self
        }
    }

    pub fn locate(self, severity: Severity, path: &Path, text: &str) -> Diagnostic {
        let file = path.display().to_string();
        let span = self.span.map(|span| {
            let start = text.floor_char_boundary(span.start);
            // One line is enough, and a table can be the whole file.
            let line_end =
                text[start..].find(['\r', '\n']).map_or(text.len(), |length| start + length);
            start..text.ceil_char_boundary(span.end.clamp(start, line_end))
        });
        let before = span.as_ref().map(|span| &text[..span.start]);
        let level = if severity == Severity::Error { Level::ERROR } else { Level::WARNING };
        let mut group = Group::with_title(level.primary_title(&self.message));
        group = match span.clone() {
            Some(span) => group.element(
                Snippet::source(text).path(&file).annotation(AnnotationKind::Primary.span(span)),
            ),
            None => group.element(Origin::path(&file)),
        };
        group = group.elements(self.help.as_ref().map(|help| Level::HELP.message(help)));
        Diagnostic {
            rendered: Renderer::plain().render(&[group]),
            severity,
            line: before.map(|before| before.matches('\n').count() + 1),
            column: before
                .map(|before| before.chars().rev().take_while(|c| *c != '\n').count() + 1),
            file,
            message: self.message,
            help: self.help,
        }
    }
}
