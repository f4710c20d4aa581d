//! These commands print a report of `devplug-status`, from the running daemon or from a fresh scan.

use devplug_daemon::control::{self, Request, RequestError};
use devplug_daemon::{Settings, offline};
use devplug_status::devices::DevicesReport;
use devplug_status::{NodeSnapshot, text};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::exit::Exit;
use super::output;
use crate::cli::{ExplainArgs, Output, ReportArgs};

pub async fn devices(settings: &Settings, output: &Output) -> Exit {
    let Some(node) = scan(settings).await else { return Exit::BadUsage };
    let report = DevicesReport::of(&node);
    let exit = if report.has_failed_backend() { Exit::Failed } else { Exit::Success };
    output::print_report(&report, output, text::devices::render, exit)
}

pub async fn status(settings: &Settings, lists_all: bool, output: &Output) -> Exit {
    let answer = control::ask(settings, &Request::Status).await.map_err(|failure| match failure {
        RequestError::NoDaemon(text) => format!("{text} (`devplugd doctor` needs no daemon)"),
        other => other.to_string(),
    });
    output::show(answer, output, |status| text::status::render(status, lists_all))
}

pub async fn explain(
    settings: &Settings,
    ExplainArgs { name, resource, report_args }: &ExplainArgs,
) -> Exit {
    let request = Request::Explain { name: name.clone(), resource: resource.clone() };
    let compute = |node: &NodeSnapshot| node.explain(name, resource.as_deref());
    ask_or_scan(settings, request, report_args, compute, text::explain::render).await
}

pub async fn topology(settings: &Settings, report_args: &ReportArgs) -> Exit {
    ask_or_scan(
        settings,
        Request::Topology,
        report_args,
        |node| Ok(node.topology()),
        text::topology::render,
    )
    .await
}

/// Prints the daemon's answer to `request`. With `--scan`, or if no daemon answers, this prints
/// what `compute` makes of a fresh scan.
async fn ask_or_scan<T: Serialize + DeserializeOwned>(
    settings: &Settings,
    request: Request,
    ReportArgs { scan: always_scan, output }: &ReportArgs,
    compute: impl FnOnce(&NodeSnapshot) -> Result<T, String>,
    render: impl FnOnce(&T) -> String,
) -> Exit {
    if !always_scan {
        match control::ask(settings, &request).await {
            Err(failure @ (RequestError::NoDaemon(_) | RequestError::Unreachable(_))) => {
                output::print_error(&format!("note: {failure}; using a fresh scan instead"));
            }
            answer => return output::show(answer, output, render),
        }
    }
    let Some(node) = scan(settings).await else { return Exit::BadUsage };
    output::show(compute(&node), output, render)
}

/// Scans once, or returns `None` if the config is refused. The config's errors and warnings are
/// logged in either case.
async fn scan(settings: &Settings) -> Option<NodeSnapshot> {
    let config = settings.log.report_all(offline::load(settings).await).ok()?;
    Some(offline::scan(&config, settings).await)
}
