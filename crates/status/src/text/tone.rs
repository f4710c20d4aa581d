//! Lines stand out by their colour, on a terminal only.

use std::io;

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};

use crate::escape::printable;

/// How much a line should stand out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Heading,
    Notice,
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
