//! This suite gives emulated hardware to real pods. `make e2e` runs it inside the guest of
//! `tests/lab/guest-node`, beside a real kubelet and containerd, one test at a time.
#![allow(clippy::unwrap_used, clippy::panic)]

mod cookbook;
#[allow(dead_code, reason = "the guest suite uses the rest")]
#[path = "../guest/machine.rs"]
mod machine;
#[allow(dead_code, reason = "the guest suite uses the rest")]
#[path = "../guest/nic.rs"]
mod nic;
mod node;
mod passthrough;
mod pod;
mod rdma;
mod serial;
mod traffic;

/// A scan can take this long under emulation on a loaded machine.
const PATIENT: &str = "timeout = \"2m\"";
