//! This module checks the plugin and state directories, the kubelet's sockets and the daemon.

use std::io::ErrorKind;

use devplug_daemon::Settings;
use devplug_daemon::control::RequestError;
use devplug_node::{Layout, Mount, diagnostics};
use devplug_status::NodeSnapshot;
use devplug_status::status::Status;

use super::access::may_write;
use super::other_plugins;
use super::report::{Check, Report};

const AS_ROOT: &str = "run this as root, or in the daemon's pod";

pub(super) async fn examine(
    report: &mut Report,
    settings: &Settings,
    node: Option<&NodeSnapshot>,
    status: &Result<Status, RequestError>,
) {
    let layout = &settings.layout;
    plugin_dir(report.check("plugin_dir"), layout);
    let state = layout.instance_state_dir();
    match may_write(&state) {
        Ok(()) => report.check("state_dir").ok(format!("{} can be written", state.display())),
        Err(error) => report.check("state_dir").warn(
            format!(
                "cannot write {}: {error}; faults and cordons will not outlast a restart",
                state.display()
            ),
            "mount a directory of the host there, or name one with --state-dir",
        ),
    }
    kubelet(report.check("kubelet"), layout).await;
    daemon(report.check("daemon"), status);

    let (socket, allocatable) =
        (layout.pod_resources_socket(), diagnostics::allocatable(layout).await);
    match &allocatable {
        Ok(_) => report.check("pod_resources").ok(format!("it answers at {}", socket.display())),
        Err(error) => report.check("pod_resources").warn(
            format!(
                "no answer at {}: {error}; devplugd cannot see pods release devices, or other plugins take its resource names",
                socket.display()
            ),
            "mount the kubelet's pod-resources directory, or name its parent with --kubelet-root",
        ),
    }

    other_plugins::examine(
        report.check("rivals"),
        layout,
        node,
        status.as_ref().ok(),
        allocatable.ok(),
    )
    .await;
}

fn plugin_dir(mut check: Check, layout: &Layout) {
    let dir = layout.plugin_dir.display();
    match layout.plugin_dir.read_dir().and_then(|_| may_write(&layout.plugin_dir)) {
        Ok(()) if Mount::of(&layout.plugin_dir).is_some_and(|mount| mount.is_dead()) => check.fail(
            format!("the host has deleted the directory that is mounted at {dir}"),
            "restart this container",
        ),
        Ok(()) => check.ok(format!("{dir} can be written")),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            check.fail(format!("cannot write {dir}: {error}"), format!("{AS_ROOT}; under SELinux the pod needs the type spc_t"));
        }
        Err(error) => check.fail(
            format!("cannot write {dir}: {error}"),
            "mount the kubelet's device-plugins directory there, writable, or name it with --plugin-dir",
        ),
    }
}

async fn kubelet(mut check: Check<'_>, layout: &Layout) {
    let socket = layout.kubelet_socket();
    let Err(error) = tokio::net::UnixStream::connect(&socket).await else {
        return check.ok(format!("it listens at {}", socket.display()));
    };
    let fix = match error.kind() {
        ErrorKind::ConnectionRefused => "start the kubelet; a stopped one left this socket",
        ErrorKind::PermissionDenied => AS_ROOT,
        _ => "start the kubelet, or name the directory of its kubelet.sock with --plugin-dir",
    };
    check.fail(format!("cannot reach {}: {error}", socket.display()), fix);
}

fn daemon(mut check: Check, status: &Result<Status, RequestError>) {
    match status {
        Ok(status) if status.ready => {
            check.ok(format!("release {} is {}", status.version, status.reason))
        }
        Ok(status) => check.fail(
            format!("it is not ready: {}", status.reason),
            "fix the other findings; `devplugd status` has more",
        ),
        Err(failure @ RequestError::NoDaemon(_)) => {
            check.warn(failure, "start `devplugd run`, or run this in its pod")
        }
        Err(failure) => {
            check.fail(failure, format!("{AS_ROOT}; restart a daemon that does not answer"))
        }
    }
}
