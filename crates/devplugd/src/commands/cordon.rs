//! `devplugd cordon` takes a device out of service, and `devplugd uncordon` puts it back.

use devplug_daemon::Settings;
use devplug_daemon::control::{self, CordonChange, Request, Target};
use devplug_status::counted;
use devplug_status::text::Tone;

use super::exit::Exit;
use super::output;
use crate::cli::CordonArgs;

/// The text shows this many devices. Only the JSON output has the rest.
const MAX_DEVICES: usize = 10;

/// Cordons the device, or uncordons it if `reason` is `None`.
pub async fn cordon(settings: &Settings, args: &CordonArgs, reason: Option<&str>) -> Exit {
    let target = Target { device: args.device.clone(), backend: args.backend.clone() };
    let request = match reason {
        Some(reason) => Request::Cordon { target, reason: reason.to_owned() },
        None => Request::Uncordon { target },
    };
    let answer = control::ask::<CordonChange>(settings, &request).await;
    if answer.as_ref().is_ok_and(|change| !change.saved) {
        output::print_error(
            "warning: the daemon cannot write its state directory; until it can, a restart will undo this if the copy in the plugin directory is lost too",
        );
    }
    output::show(answer, &args.output, |change| render(change, reason.is_some()))
}

fn render(change: &CordonChange, is_cordon: bool) -> String {
    let result = match (is_cordon, change.was_cordoned) {
        (true, false) => "is cordoned",
        (true, true) => "stays cordoned, with the new reason",
        (false, true) => "is uncordoned",
        (false, false) => "was not cordoned",
    };
    let mut lines = vec![format!("{} {result}.", change.device)];
    lines.extend(change.cleared.iter().map(|reason| format!("Cleared a fault: {reason}")));
    let shown = change.devices.iter().take(MAX_DEVICES);
    lines.extend(shown.map(|device| format!("  {}: {}", device.id, device.summary)));
    if let Some(rest @ 1..) = change.devices.len().checked_sub(MAX_DEVICES) {
        lines.push(format!("  and {}", counted(rest, "other part")));
    }
    Vec::from_iter(lines.iter().map(|line| Tone::Plain.paint(line))).join("\n")
}
