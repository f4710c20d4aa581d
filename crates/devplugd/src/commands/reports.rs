//! These commands print a report of `devplug-status`, from the running daemon or from a fresh scan.

use devplug_daemon::control::{self, Request, RequestError};
use devplug_daemon::{Settings, offline};
use devplug_host_files::KubeletDevices;
use devplug_sdk::Labels;
use devplug_status::devices::DevicesReport;
use devplug_status::diff::DiffReport;
use devplug_status::status::Status;
use devplug_status::{BackendStatus, Filter, NodeSnapshot, text};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::exit::Exit;
use super::output;
use crate::cli::{DevicesArgs, ExplainArgs, Output, ReportArgs};

pub async fn devices(settings: &Settings, args: &DevicesArgs) -> Exit {
    let Some(node) = scan(settings).await else { return Exit::BadUsage };
    if args.diff {
        return diff(settings, &node, args).await;
    }
    let report = match Filter::new(&node, &args.backend, &args.resource, &args.matches) {
        Ok(filter) => DevicesReport::of(&node, &filter),
        Err(error) => return output::fail(&error, Exit::BadUsage),
    };
    let exit = if report.has_failed_backend() { Exit::Failed } else { Exit::Success };
    output::print_report(&report, &args.output, text::devices::render, exit)
}

async fn diff(settings: &Settings, node: &NodeSnapshot, args: &DevicesArgs) -> Exit {
    let kubelet = match KubeletDevices::read(&settings.layout).await {
        Ok(kubelet) => kubelet,
        Err(error) => return output::fail(&error, Exit::Failed),
    };
    // Before a migration there is no daemon to ask.
    let status = control::ask::<Status>(settings, &Request::Status).await;
    let served = status.into_iter().flat_map(|status| status.resources).map(|one| one.name);
    match DiffReport::of(node, &kubelet, &args.resource, &Vec::from_iter(served)) {
        Ok(report) => {
            let exit = if report.has_passed() { Exit::Success } else { Exit::Failed };
            output::print_report(&report, &args.output, text::diff::render, exit)
        }
        Err(error) => output::fail(&error, Exit::BadUsage),
    }
}

pub async fn labels(settings: &Settings, output: &Output) -> Exit {
    let Ok(mut config) = settings.log.report_all(offline::load(settings).await) else {
        return Exit::BadUsage;
    };
    config.backends.iter_mut().for_each(|backend| backend.gives_labels = true);
    let node = offline::scan(&config, settings).await;
    let mut exit = Exit::Success;
    for (view, _) in &node.backends {
        let Some(reason) = view.reason() else { continue };
        output::print_error(&format!(
            "note: backend {} gives no labels: {reason}",
            view.config.name
        ));
        if view.status() == BackendStatus::Failed {
            exit = Exit::Failed;
        }
    }
    let labels: Labels = node.labels().into_values().flat_map(|one| one.labels).collect();
    if labels.is_empty() && !output.json {
        return exit;
    }
    let lines = |labels: &Labels| {
        Vec::from_iter(labels.iter().map(|(key, value)| format!("{key}={value}"))).join("\n")
    };
    output::print_report(&labels, output, lines, exit)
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
