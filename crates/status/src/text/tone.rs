//! This module colours lines of output, but only on a terminal.

use std::io;

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};

use crate::escape::printable;

/// How much a line should stand out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    /// The line has no style.
    Plain,
    /// The line is bold.
    Heading,
    /// The line is yellow, because it may need attention.
    Notice,
    /// The line is red, because it shows a failure.
    Bad,
}

impl Tone {
    /// Makes `text` printable, and colours it on a terminal.
    pub fn paint(self, text: &str) -> String {
        let style = match self {
            _ if AutoStream::choice(&io::stdout()) == ColorChoice::Never => Style::new(),
            Self::Plain => Style::new(),
            Self::Heading => Style::new().bold(),
            Self::Notice => AnsiColor::Yellow.on_default(),
            Self::Bad => AnsiColor::Red.on_default(),
        };
        format!("{style}{}{style:#}", printable(text))
    }
}
