//! The checks put their findings in this report. It is JSON output, so fields may only be added.

use devplug_status::text::Tone;
use serde::Serialize;

#[derive(Default, Serialize)]
pub(super) struct Report {
    pub(super) passed: bool,
    findings: Vec<Finding>,
}

#[derive(Serialize)]
pub(super) struct Finding {
    check: String,
    severity: Severity,
    message: String,
    fix: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Severity {
    Ok,
    /// Nothing in the config depends on what the check tests.
    Skipped,
    Warning,
    Error,
}

/// This adds the findings of one check to the report.
pub(super) struct Check<'a> {
    name: &'a str,
    findings: &'a mut Vec<Finding>,
}

impl Report {
    /// Sets `passed` once all checks have run.
    pub(super) fn finish(mut self) -> Self {
        self.passed = self.findings.iter().all(|finding| finding.severity != Severity::Error);
        self
    }

    pub(super) fn check<'a>(&'a mut self, name: &'a str) -> Check<'a> {
        Check { name, findings: &mut self.findings }
    }
}

impl Check<'_> {
    pub(super) fn add(&mut self, severity: Severity, message: impl ToString, fix: Option<String>) {
        self.findings.push(Finding {
            check: self.name.to_owned(),
            severity,
            message: message.to_string(),
            fix,
        });
    }

    pub(super) fn ok(&mut self, message: impl ToString) {
        self.add(Severity::Ok, message, None);
    }

    /// Adds an `ok` finding, unless this check already has a finding.
    pub(super) fn otherwise_ok(&mut self, message: impl ToString) {
        if self.findings.iter().all(|finding| finding.check != self.name) {
            self.ok(message);
        }
    }

    pub(super) fn skip(&mut self, message: &str) {
        self.add(Severity::Skipped, message, None);
    }

    pub(super) fn warn(&mut self, message: impl ToString, fix: impl ToString) {
        self.add(Severity::Warning, message, Some(fix.to_string()));
    }

    pub(super) fn fail(&mut self, message: impl ToString, fix: impl ToString) {
        self.add(Severity::Error, message, Some(fix.to_string()));
    }
}

pub(super) fn render(report: &Report) -> String {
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
