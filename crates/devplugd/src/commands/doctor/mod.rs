//! `devplugd doctor` checks that the node has what devplugd needs. It changes nothing.

mod access;
mod cdi;
mod cluster;
mod dra;
mod events;
mod hardware;
mod kubelet;
mod other_plugins;
mod reboot;
mod report;

use devplug_config::{Diagnostic, diagnostics};
use devplug_daemon::control::{self, Request};
use devplug_daemon::{Settings, offline};
use devplug_status::status::Status;

use super::exit::Exit;
use super::output;
use crate::cli::Output;
use report::{Report, Severity};

pub async fn doctor(settings: &Settings, output: &Output) -> Exit {
    let report = examine(settings).await;
    let exit = if report.passed { Exit::Success } else { Exit::Failed };
    output::print_report(&report, output, report::render, exit)
}

async fn examine(settings: &Settings) -> Report {
    let mut report = Report::default();
    let (config, status) =
        (offline::load(settings).await, control::ask::<Status>(settings, &Request::Status).await);
    let mut check = report.check("config");
    for problem in diagnostics(&config) {
        let severity = if config.is_ok() { Severity::Warning } else { Severity::Error };
        let fix = problem.help.clone().unwrap_or("`devplugd check` shows the place".to_owned());
        let problem = Diagnostic { help: None, ..problem.clone() };
        check.add(severity, format!("{}: {problem}", problem.file), Some(fix));
    }
    check.otherwise_ok(format!("{} is valid", settings.config.path.display()));
    // If the file is refused, a running daemon uses the last good config, so that one is checked.
    let in_force = || settings.config.parse(&status.as_ref().ok()?.config.text).ok();
    let node = match config.ok().or_else(in_force) {
        Some(config) => {
            let mut config = offline::select(config, settings).await;
            offline::describe_libraries(&mut config, settings).await;
            Some(offline::scan(&config, settings).await)
        }
        None => None,
    };

    kubelet::examine(&mut report, settings, node.as_ref(), &status).await;
    events::examine(&mut report, settings).await;
    if let Some(node) = &node {
        hardware::examine(&mut report, settings, node).await;
        cdi::examine(report.check("cdi"), settings, node);
        dra::examine(report.check("dra"), settings, node, status.as_ref().ok());
        reboot::examine(report.check("reboot"), settings, node);
    }
    if let Some(status) = status.as_ref().ok().filter(|status| !status.cluster.is_empty()) {
        cluster::examine(report.check("cluster"), status);
    }
    report.finish()
}
