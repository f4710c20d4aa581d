//! This module proposes the config for NVIDIA GPUs, for which the default resources suffice.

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
    draft.count(devices.iter().map(|device| {
        let profile = device.values("profile").map(|profile| format!("MIG {profile}"));
        profile.chain(device.values("model")).next().unwrap_or("unknown GPU".to_owned())
    }));
    draft.turn_backend_on("");
    draft.comment(ADVICE);
}
