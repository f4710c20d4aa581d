//! These commands print a report of `devplug-status`, from the running daemon or from a fresh scan.

use devplug_daemon::control::{self, Failure, Request};
use devplug_daemon::{Settings, offline};
use devplug_status::devices::DevicesReport;
use devplug_status::{NodeSnapshot, text};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::exit::Exit;
use super::output;
use crate::cli::{Explain, Look, Output};

pub async fn devices(settings: &Settings, output: &Output) -> Exit {
    let Some(node) = scan(settings).await else { return Exit::BadUsage };
    let report = DevicesReport::of(&node);
    let exit = if report.has_failed_backend() { Exit::Failed } else { Exit::Success };
    output::print_report(&report, output, text::devices::render, exit)
}

pub async fn status(settings: &Settings, lists_all: bool, output: &Output) -> Exit {
    let answer = control::ask(settings, &Request::Status).await.map_err(|failure| match failure {
        Failure::Absent(text) => format!("{text} (`devplugd doctor` needs none)"),
        other => other.to_string(),
    });
    output::show(answer, output, |status| text::status::render(status, lists_all))
}

pub async fn explain(settings: &Settings, Explain { name, resource, look }: &Explain) -> Exit {
    let request = Request::Explain { name: name.clone(), resource: resource.clone() };
    let compute = |node: &NodeSnapshot| node.explain(name, resource.as_deref());
    ask_or_scan(settings, request, look, compute, text::explain::render).await
}

pub async fn topology(settings: &Settings, look: &Look) -> Exit {
    ask_or_scan(
        settings,
        Request::Topology,
        look,
        |node| Ok(node.topology()),
        text::topology::render,
    )
    .await
}

/// Shows the daemon's answer to `request`, or else what `compute` makes of a scan.
async fn ask_or_scan<T: Serialize + DeserializeOwned>(
    settings: &Settings,
    request: Request,
    Look { scan: always_scan, output }: &Look,
    compute: impl FnOnce(&NodeSnapshot) -> Result<T, String>,
    render: impl FnOnce(&T) -> String,
) -> Exit {
    if !always_scan {
        match control::ask(settings, &request).await {
            Err(failure @ (Failure::Absent(_) | Failure::Unreachable(_))) => {
                output::complain(&format!("note: {failure}; going by a fresh scan"));
            }
            answer => return output::show(answer, output, render),
        }
    }
    let Some(node) = scan(settings).await else { return Exit::BadUsage };
    output::show(compute(&node), output, render)
}

/// Returns `None` if the config is refused. Its problems go to the log in any case.
async fn scan(settings: &Settings) -> Option<NodeSnapshot> {
    let config = settings.log.report_all(offline::load(settings).await).ok()?;
    Some(offline::scan(&config, settings).await)
}
