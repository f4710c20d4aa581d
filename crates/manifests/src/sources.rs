//! This module keeps the text of the file, and each text that is embedded in it, such as the value
//! of a ConfigMap's key. The texts count as if they followed each other, so one range of bytes says
//! both which text a problem is in and where.

use std::path::Path;
use std::rc::Rc;

use devplug_config::{Diagnostic, Problem, Severity};
use devplug_sdk::text::abridge;

use crate::syntax::Syntax;
use crate::tree::{Node, Value};

/// YAML's aliases let a small file stand for a huge tree, so all trees together have a limit.
const MAX_TREE_BYTES: usize = 64 << 20;

struct Source {
    /// The file's path, and then the key of each embedded text on the way to this one.
    name: String,
    text: Rc<str>,
    base: usize,
}

/// The file, and the embedded texts that have been parsed so far.
pub struct Sources {
    syntax: Syntax,
    all: Vec<Source>,
    tree_bytes: usize,
}

impl Sources {
    /// Starts with the `text` of the file at `path`.
    pub fn new(path: &Path, text: &str, syntax: Syntax) -> Self {
        let file = Source { name: path.display().to_string(), text: text.into(), base: 0 };
        Self { syntax, all: vec![file], tree_bytes: 0 }
    }

    /// Returns the documents of the file.
    pub(crate) fn parse_file(&mut self) -> Result<Vec<Node>, Problem> {
        self.parse(0)
    }

    /// Returns the documents in `node` if it is text, and else `node` itself. Messages call the
    /// text by its `key`.
    pub fn documents(&mut self, node: &Node, key: &str) -> Result<Vec<Node>, Problem> {
        let Value::Text(text) = &node.value else { return Ok(vec![node.clone()]) };
        self.count(text.len())?;
        let outer = &self.at(node.span.start).name;
        let name = format!("{outer} [{}]", abridge(key, 80).escape_debug());
        let base = self.all.last().map_or(0, |last| last.base + last.text.len() + 1);
        self.all.push(Source { name, text: Rc::clone(text), base });
        self.parse(self.all.len() - 1)
    }

    /// Works like [`documents`](Self::documents), but there must be exactly one.
    pub fn document(&mut self, node: &Node, key: &str) -> Result<Node, Problem> {
        match &self.documents(node, key)?[..] {
            [only] => Ok(only.clone()),
            [] => Err(node.problem("this config is empty")),
            [_, second, ..] => Err(second.problem(SECOND_CONFIG)),
        }
    }

    /// Adds to the bytes that the import has gone through, and refuses to go past the limit.
    pub(crate) fn count(&mut self, bytes: usize) -> Result<(), Problem> {
        self.tree_bytes += bytes;
        if self.tree_bytes <= MAX_TREE_BYTES {
            return Ok(());
        }
        Err(Problem::new(None, "with its aliases expanded, the file is past the limit of 64 MiB"))
    }

    fn parse(&mut self, index: usize) -> Result<Vec<Node>, Problem> {
        let Source { text, base, .. } = &self.all[index];
        let documents = self.syntax.parse(text, *base).map_err(|problem| {
            // An error with no place in an embedded text must still name that text.
            match problem.span().or((index > 0).then_some(0..0)) {
                Some(span) => problem.with_span(base + span.start..base + span.end),
                None => problem,
            }
        })?;
        self.count(documents.iter().map(Node::size).sum())?;
        Ok(documents)
    }

    fn at(&self, offset: usize) -> &Source {
        &self.all[self.all.partition_point(|source| source.base <= offset) - 1]
    }

    /// Returns the report of a problem, which names the text that it is in and its line there.
    pub fn diagnostic(&self, problem: Problem, severity: Severity) -> Diagnostic {
        let Source { name, text, base } = self.at(problem.span().map_or(0, |span| span.start));
        let problem = match problem.span() {
            Some(span) => problem.with_span(span.start - base..span.end.saturating_sub(*base)),
            None => problem,
        };
        let problem =
            if severity == Severity::Error { problem.with_paste_help(text) } else { problem };
        problem.into_diagnostic(severity, Path::new(name), text)
    }
}

pub(crate) const SECOND_CONFIG: &str = "a second config starts here; import each by itself";
