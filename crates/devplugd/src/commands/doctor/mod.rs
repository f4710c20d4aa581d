//! `devplugd doctor`. It changes nothing. The types here are its JSON output.

mod cdi;
mod dra;
mod events;
mod hardware;
mod kubelet;
mod rivals;

use serde::Serialize;

use super::offline;
use super::output::{self, Tone};
use crate::Exit;
use crate::cli::{Common, Output};
use crate::config::Diagnostic;
use crate::control::{self, Request};
use crate::inspect::status::Status;

#[derive(Default, Serialize)]
struct Report {
    passed: bool,
    findings: Vec<Finding>,
}

#[derive(Serialize)]
struct Finding {
    check: String,
    severity: Severity,
    message: String,
    fix: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Severity {
    Ok,
    /// Nothing in the config depends on it.
    Skipped,
    Warning,
    Error,
}

/// Takes the findings of one check.
struct Check<'a>(&'a str, &'a mut Vec<Finding>);

impl Report {
    fn check<'a>(&'a mut self, name: &'a str) -> Check<'a> {
        Check(name, &mut self.findings)
    }
}

impl Check<'_> {
    fn add(&mut self, severity: Severity, message: impl ToString, fix: Option<String>) {
        self.1.push(Finding {
            check: self.0.to_owned(),
            severity,
            message: message.to_string(),
            fix,
        });
    }

    fn ok(&mut self, message: impl ToString) {
        self.add(Severity::Ok, message, None);
    }

    /// The same unless this check has found something.
    fn otherwise_ok(&mut self, message: impl ToString) {
        if self.1.iter().all(|finding| finding.check != self.0) {
            self.ok(message);
        }
    }

    fn skip(&mut self, message: &str) {
        self.add(Severity::Skipped, message, None);
    }

    fn warn(&mut self, message: impl ToString, fix: impl ToString) {
        self.add(Severity::Warning, message, Some(fix.to_string()));
    }

    fn fail(&mut self, message: impl ToString, fix: impl ToString) {
        self.add(Severity::Error, message, Some(fix.to_string()));
    }
}

pub fn doctor(common: &Common, output: &Output) -> Exit {
    super::block_on(async {
        let report = examine(common).await;
        let exit = if report.passed { Exit::Fine } else { Exit::Failed };
        match output.json {
            true => output::print_json(&report, exit),
            false => output::print(&render(&report), exit),
        }
    })
}

async fn examine(common: &Common) -> Report {
    let mut report = Report::default();
    let (config, status) =
        (offline::load(common).await, control::ask::<Status>(common, &Request::Status).await);
    let mut check = report.check("config");
    for problem in super::diagnostics(&config) {
        let severity = if config.is_ok() { Severity::Warning } else { Severity::Error };
        let fix = problem.help.clone().unwrap_or("`devplugd check` shows the place".to_owned());
        let problem = Diagnostic { help: None, ..problem.clone() };
        check.add(severity, format!("{}: {problem}", problem.file), Some(fix));
    }
    check.otherwise_ok(format!("{} is valid", common.config.display()));
    // With a bad file, a daemon goes by the last good one.
    let in_force = || crate::config::parse(&status.as_ref().ok()?.config.text, &common.config).ok();
    let node = match config.ok().or_else(in_force) {
        Some(mut config) => {
            super::describe_libraries(&mut config, common).await;
            Some(offline::scan(&config, common).await)
        }
        None => None,
    };

    kubelet::examine(&mut report, common, node.as_ref(), &status).await;
    events::examine(&mut report, common);
    if let Some(node) = &node {
        hardware::examine(&mut report, common, node).await;
        cdi::examine(report.check("cdi"), common, node);
        dra::examine(report.check("dra"), common, node, status.as_ref().ok());
    }
    report.passed = report.findings.iter().all(|finding| finding.severity != Severity::Error);
    report
}

/// Whether this process may make files in `dir`, or make `dir`.
fn may_write(dir: &std::path::Path) -> std::io::Result<()> {
    let existing = dir.ancestors().find(|dir| dir.exists()).unwrap_or(".".as_ref());
    if !existing.is_dir() {
        return Err(std::io::ErrorKind::NotADirectory.into());
    }
    Ok(nix::unistd::access(existing, nix::unistd::AccessFlags::W_OK)?)
}

fn render(report: &Report) -> String {
    let width = report.findings.iter().map(|finding| finding.check.len()).max().unwrap_or(0);
    let mut lines: Vec<String> = Vec::new();
    for Finding { check, severity, message, fix } in &report.findings {
        let (tone, word) = match severity {
            Severity::Ok => (Tone::Plain, "ok"),
            Severity::Skipped => (Tone::Plain, "-"),
            Severity::Warning => (Tone::Notice, "warning"),
            Severity::Error => (Tone::Bad, "error"),
        };
        lines.push(tone.paint(&format!("{word:7}  {check:width$}  {message}")));
        lines.extend(
            fix.iter()
                .map(|fix| Tone::Plain.paint(&format!("{:7}  {:width$}  fix: {fix}", "", ""))),
        );
    }
    lines.join("\n")
}
