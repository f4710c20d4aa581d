//! This module proposes the config for NVIDIA GPUs, for which the default resources suffice.

use std::collections::BTreeMap;

use super::draft::Draft;
use super::found::Found;

const ADVICE: &str = "\
With no entry, GPUs are offered as nvidia.com/gpu, and MIG devices as nvidia.com/mig-<profile>.
To let four containers share each GPU, add this:
[[resource]]
name = \"nvidia.com/gpu\"
backend = \"nvidia\"
match = { kind = \"gpu\" }
replicas = 4";

pub(super) fn propose(devices: &[Found], draft: &mut Draft) {
    if devices.is_empty() {
        return draft.leave_backend_off("the driver reports no GPU");
    }
    let mut counts: BTreeMap<String, usize> = BTreeMap::new();
    for device in devices {
        let profile = device.values("profile").map(|profile| format!("MIG {profile}"));
        let kind = profile.chain(device.values("model")).next();
        *counts.entry(kind.unwrap_or("unknown GPU".to_owned())).or_default() += 1;
    }
    let kinds = counts.iter().map(|(kind, count)| format!("{count} of {kind}"));
    draft.remark(&format!("This node has {}.", Vec::from_iter(kinds).join(", ")));
    draft.turn_backend_on("");
    draft.comment(ADVICE);
}
