//! This module describes what is wrong with a config, and where.

use std::fmt::Display;
use std::ops::Range;
use std::path::Path;

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};
use devplug_sdk::text::abridge;
use serde::{Deserialize, Serialize};

use crate::directory::part_at;

/// A mistake in a file, with its range of bytes if it has one. [`Problem::into_diagnostic`] turns
/// the range into a line and a column.
#[derive(Debug, Clone)]
pub struct Problem {
    span: Option<Range<usize>>,
    message: String,
    help: Option<String>,
}

/// Whether a problem makes the config invalid.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// The config is refused.
    Error,
    /// The config is accepted, but may not do what its author meant.
    Warning,
}

/// A problem in the form in which it is reported, as text or as JSON.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Diagnostic {
    /// Whether the problem makes the config invalid.
    pub severity: Severity,
    /// The path of the file.
    pub file: String,
    /// The name of the file, if the config is a directory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name_in_directory: Option<String>,
    /// The line number, counted from 1. A problem of the whole file has none.
    pub line: Option<usize>,
    /// The column in characters, counted from 1.
    pub column: Option<usize>,
    /// The description of what is wrong.
    pub message: String,
    /// A suggestion for how to fix the problem.
    pub help: Option<String>,
    /// The full report for a terminal, which quotes the line from the file.
    #[serde(skip)]
    pub rendered: String,
}

/// This formats the diagnostic on one line.
impl Display for Diagnostic {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let line = self.line.map(|line| format!("line {line}: ")).unwrap_or_default();
        let help = self.help.as_ref().map(|help| format!(" ({help})")).unwrap_or_default();
        let file = self.name_in_directory.as_ref().map(|name| format!("{name}, "));
        write!(f, "{}{line}{}{help}", file.unwrap_or_default(), self.message)
    }
}

/// Returns the name in `known` that is most similar to `name`, if the similarity reaches
/// `min_similarity` on a scale from 0 to 1.
pub fn most_similar<'a>(name: &str, known: &[&'a str], min_similarity: f64) -> Option<&'a str> {
    let name = abridge(name, 320).to_lowercase();
    let similarity = |other: &str| {
        let (a, b) = (&name, &other.to_lowercase());
        strsim::normalized_damerau_levenshtein(a, b).max(strsim::jaro_winkler(a, b) - 0.25)
    };
    let scored = known.iter().map(|other| (similarity(other), *other));
    let (score, best) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (score >= min_similarity).then_some(best)
}

impl Problem {
    /// Returns a problem at `span`, or a problem of the whole file if `span` is `None`.
    pub fn new(span: Option<Range<usize>>, message: impl Display) -> Self {
        Self { span, message: message.to_string(), help: None }
    }

    /// Returns the problem that `name` is not among the `known` names, with a suggestion. `what` is
    /// the kind of name, such as "key".
    pub fn unknown(span: Range<usize>, what: &str, name: &str, known: &[&str]) -> Self {
        let name = abridge(name, 60);
        let help = match most_similar(&name, known, 0.55) {
            Some(similar) => format!("did you mean `{similar}`?"),
            None if known.is_empty() => format!("no {what} can stand here"),
            None => format!("use one of `{}`", known.join("`, `")),
        };
        Self::new(Some(span), format!("unknown {what} `{}`", name.escape_debug())).help(help)
    }

    /// Sets the suggestion for how to fix the problem, and replaces any earlier one.
    pub fn help(self, help: impl Display) -> Self {
        Self { help: Some(help.to_string()), ..self }
    }

    /// Adds `more` to the suggestion, in parentheses if there already is one.
    pub(crate) fn append_help(self, more: &str) -> Self {
        let help = self.help.iter().map(|help| format!("{help} ({more})")).next();
        Self { help: help.or_else(|| Some(more.to_owned())), ..self }
    }

    /// Appends `detail` to the message, for example to say what follows from the problem.
    pub fn with_detail(self, detail: &str) -> Self {
        Self { message: format!("{}; {detail}", self.message), ..self }
    }

    /// Returns the problem's range of bytes, if it has one.
    pub fn span(&self) -> Option<Range<usize>> {
        self.span.clone()
    }

    /// Returns the description of what is wrong.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// Moves the problem to `span`.
    pub fn with_span(self, span: Range<usize>) -> Self {
        Self { span: Some(span), ..self }
    }

    /// Turns the problem into one of the whole file.
    pub fn without_span(self) -> Self {
        Self { span: None, ..self }
    }

    /// Adds a suggestion if the problem's line has curly quotes or invisible spaces. Text that is
    /// pasted from a web page or a chat often has them, and looks correct.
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

    /// Returns the report of this problem. `text` is the content of the file or the directory at
    /// `path`.
    pub fn into_diagnostic(self, severity: Severity, path: &Path, text: &str) -> Diagnostic {
        if let Some(span) = self.span()
            && let Some(part) = part_at(text, span.start)
            && let Some(name) = part.name
        {
            let problem = self.with_span(span.start - part.start..span.end - part.start);
            let diagnostic = problem.into_diagnostic(severity, &path.join(name), part.text);
            return Diagnostic { name_in_directory: Some(name.to_owned()), ..diagnostic };
        }
        let file = path.display().to_string();
        let span = self.span.map(|span| {
            let start = text.floor_char_boundary(span.start);
            // The span is cut to one line, because a table's span can cover the whole file.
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
            name_in_directory: None,
            message: self.message,
            help: self.help,
        }
    }
}
