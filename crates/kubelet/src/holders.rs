//! Asks the kubelet which devices its pods hold. It has no way to tell us.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use devplug_inventory::{Evidence, Held, Holds};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use crate::Layout;
use crate::checkpoint::{Checkpoint, held};
use crate::plugin_dir::Identity;
use crate::proto::pods::Empty;
use crate::proto::pods::pod_resources_lister_client::PodResourcesListerClient;

/// Far below the 100 requests a second that all of PodResources' clients share.
const INTERVAL: Duration = Duration::from_secs(2);
const DEADLINE: Duration = Duration::from_secs(1);
const MAX_REPLY: usize = 64 << 20;
/// More failures in a row than a kubelet restart explains.
const WARN_AFTER: u32 = 30;

pub(crate) struct Holders {
    dir: PathBuf,
    checkpoint: Checkpoint,
    holds: watch::Sender<Holds>,
    /// PodResources' socket at the last look, which tells kubelets apart. `None` before the first.
    kubelet: Option<Option<Identity>>,
    was_blind: bool,
    failures: u32,
}

impl Holders {
    pub(crate) fn new(layout: &Layout, holds: watch::Sender<Holds>) -> Self {
        let dir = layout.kubelet_root.join("pod-resources");
        let checkpoint = Checkpoint::new(&layout.plugin_dir);
        Self { dir, checkpoint, holds, kubelet: None, was_blind: false, failures: 0 }
    }

    pub(crate) async fn run(mut self) {
        loop {
            sleep(INTERVAL).await;
            self.look().await;
        }
    }

    pub(crate) async fn look(&mut self) {
        let asked = Instant::now().into_std();
        let socket = self.dir.join("kubelet.sock");
        let before = Identity::of(&socket);
        let answer =
            timeout(DEADLINE, list(socket.clone())).await.unwrap_or(Err("no answer".to_owned()));
        let blind = !self.dir.exists();
        self.report(blind, answer.as_ref().err());
        let evidence = Evidence {
            // If the kubelet changed meanwhile, nobody knows which one answered.
            running: answer.ok().filter(|_| Identity::of(&socket) == before),
            recorded: self.checkpoint.recorded().await,
            restarted: self.kubelet.replace(before) != Some(before),
            blind,
        };
        self.holds.send_if_modified(|holds| holds.observe(&evidence, asked));
    }

    fn report(&mut self, blind: bool, error: Option<&String>) {
        self.failures = if error.is_some() && !blind { self.failures.saturating_add(1) } else { 0 };
        if blind && !self.was_blind {
            warn!(
                dir = self.dir.to_str(),
                "PodResources is missing: every granted ID stays listed, and a held device that moves can be granted twice"
            );
        } else if self.failures == WARN_AFTER {
            warn!(
                dir = self.dir.to_str(),
                cause = error,
                "PodResources does not answer: every granted device counts as held"
            );
        }
        self.was_blind = blind;
    }
}

async fn list(socket: PathBuf) -> Result<BTreeSet<Held>, String> {
    let client = PodResourcesListerClient::new(crate::dial(&socket).await?);
    let reply = client.max_decoding_message_size(MAX_REPLY).list(Empty {}).await;
    let pods = reply.map_err(|status| status.message().to_owned())?.into_inner().pods;
    let devices =
        pods.iter().flat_map(|pod| &pod.containers).flat_map(|container| &container.devices);
    Ok(devices.flat_map(|devices| held(&devices.resource, &devices.ids)).collect())
}
