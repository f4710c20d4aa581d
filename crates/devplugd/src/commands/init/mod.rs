//! `devplugd init` scans the node with every built-in backend, and prints a config to start from.
//!
//! Each backend's module here knows that backend only as a config does: by its options and the
//! attributes of its devices.

mod amd;
mod draft;
mod found;
mod nvidia;
mod rdma;
mod sriov;
mod udev;
mod vfio;

use devplug_daemon::{Settings, offline};
use devplug_status::NodeSnapshot;

use super::exit::Exit;
use super::output;
use draft::Draft;
use found::Found;

/// What `init` knows about one backend.
struct Proposer {
    backend: &'static str,
    /// The options with which the backend finds all that `propose` looks for.
    scan_options: &'static str,
    /// This function adds the backend's table and its entries to the draft.
    propose: fn(&[Found], &mut Draft),
}

const PROPOSERS: [Proposer; 6] = [
    Proposer { backend: "amd", scan_options: "", propose: amd::propose },
    Proposer { backend: "nvidia", scan_options: "", propose: nvidia::propose },
    Proposer { backend: "sriov", scan_options: sriov::SCAN_OPTIONS, propose: sriov::propose },
    Proposer { backend: "rdma", scan_options: "", propose: rdma::propose },
    Proposer { backend: "vfio", scan_options: "", propose: vfio::propose },
    Proposer { backend: "udev", scan_options: udev::OPTIONS, propose: udev::propose },
];

const INTRODUCTION: &str = "\
This is a starting config for the hardware of this node. Any pod can ask for any resource in it,
so remove those that you do not want to offer, and give the others your own names.
To see what it offers and what it leaves out, run: devplugd devices --config FILE";

pub async fn init(settings: &Settings, domain: &str) -> Exit {
    let is_built_in = |one: &&Proposer| settings.config.features.backend(one.backend).is_some();
    let proposers = Vec::from_iter(PROPOSERS.iter().filter(is_built_in));
    let tables =
        proposers.iter().map(|one| format!("[backend.{}]\n{}\n", one.backend, one.scan_options));
    let Ok(config) = settings.config.parse(&String::from_iter(tables)) else {
        return output::fail("this build has no built-in backend", Exit::Failed);
    };
    let node = offline::scan(&config, settings).await;
    let mut draft = Draft::new(domain);
    draft.comment(INTRODUCTION);
    proposers.iter().for_each(|proposer| proposer.add_to(&mut draft, &node));
    let exit = match settings.config.parse(draft.text()) {
        Ok(_) => Exit::Success,
        Err(_) => output::fail("no backend could be turned on; the comments say why", Exit::Failed),
    };
    output::print(draft.text(), exit)
}

impl Proposer {
    fn add_to(&self, draft: &mut Draft, node: &NodeSnapshot) {
        draft.begin_backend(self.backend);
        let mut views = node.backends.iter().map(|(view, _)| view);
        if let Some(reason) =
            views.find(|view| view.config.name == self.backend).and_then(|view| view.reason())
        {
            return draft.leave_backend_off(reason);
        }
        let views = node.device_views();
        let own = views.iter().filter(|view| view.backend_name() == self.backend);
        let devices = own.filter_map(|view| view.with_attributes()).map(Found);
        (self.propose)(&Vec::from_iter(devices), draft);
    }
}
