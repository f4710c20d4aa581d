//! This module proposes the config for AMD GPUs, for which the default resource suffices.

use super::draft::Draft;
use super::found::Found;

const ADVICE: &str = "\
With no entry, whole cards and partitions are offered as amd.com/gpu.
To let four containers share each of them, add this:
[[resource]]
name = \"amd.com/gpu\"
backend = \"amd\"
replicas = 4";

pub(super) fn propose(devices: &[Found], draft: &mut Draft) {
    if devices.is_empty() {
        return draft.leave_backend_off("the driver has no card");
    }
    draft.count(devices.iter().map(|device| {
        let model = device.values("model").chain(device.values("architecture")).next();
        let model = model.unwrap_or("unknown GPU".to_owned());
        if device.has("kind", "partition") { format!("{model} partition") } else { model }
    }));
    draft.turn_backend_on("");
    draft.comment(ADVICE);
}
