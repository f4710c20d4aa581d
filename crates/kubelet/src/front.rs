//! What the daemon holds of this crate.

use std::collections::BTreeMap;
use std::sync::Arc;

use devplug_inventory::{Holds, Resource};
use devplug_sdk::ResourceName;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::holders::Holders;
use crate::host::HostFiles;
use crate::link::Link;
use crate::service::Served;
use crate::{Layout, plugin_dir};

/// What all backends share. It needs a single-threaded runtime: see [`Front::offer`].
#[derive(Debug, Clone)]
pub struct Kubelet {
    layout: Arc<Layout>,
    ticks: watch::Receiver<()>,
    holds: watch::Sender<Holds>,
}

impl Kubelet {
    /// Returns once it has asked what pods hold, which the first lists must include.
    pub async fn start(layout: Layout) -> Self {
        let holds = watch::Sender::new(Holds::default());
        let mut holders = Holders::new(&layout, holds.clone());
        let ticks = plugin_dir::watch(layout.plugin_dir.clone());
        holders.look().await;
        tokio::spawn(holders.run());
        Self { layout: Arc::new(layout), ticks, holds }
    }

    /// Follows what pods may hold.
    pub fn holds(&self) -> watch::Receiver<Holds> {
        self.holds.subscribe()
    }

    /// A front for one backend's resources.
    pub fn front(&self, backend: &str) -> Front {
        let backend: Arc<str> = backend.into();
        let files = HostFiles::new(Arc::clone(&self.layout), Arc::clone(&backend));
        Front { kubelet: self.clone(), backend, files, offered: BTreeMap::new() }
    }
}

/// Serves one backend's resources. Dropping it ends their registrations, with no last list, and
/// leaves their files for the containers that restart meanwhile.
#[derive(Debug)]
pub struct Front {
    kubelet: Kubelet,
    backend: Arc<str>,
    files: HostFiles,
    offered: BTreeMap<ResourceName, Offered>,
}

#[derive(Debug)]
struct Offered {
    /// Declared first, so that the link ends before its channel does.
    _link: AbortOnDropHandle<()>,
    resource: watch::Sender<Arc<Resource>>,
}

impl Front {
    /// Writes the CDI specs, links and files that the resources need. A device turns unhealthy if
    /// one of its own cannot be written.
    pub async fn prepare(&mut self, resources: Vec<Resource>) -> Vec<Resource> {
        let mut files = self.files.clone();
        let work = tokio::task::spawn_blocking(move || (files.sync(resources), files));
        match work.await {
            Ok((resources, files)) => {
                self.files = files;
                resources
            }
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            // The runtime is shutting down.
            Err(_) => std::future::pending().await,
        }
    }

    /// Serves exactly these resources from now on. It does not yield, so no Allocate can come
    /// between a caller's last look at the holds and this change.
    pub fn offer(&mut self, resources: &[Arc<Resource>]) {
        self.offered.retain(|name, _| resources.iter().any(|resource| resource.name == *name));
        for resource in resources {
            match self.offered.get(&resource.name) {
                Some(offered) => drop(offered.resource.send_replace(Arc::clone(resource))),
                None => drop(self.offered.insert(resource.name.clone(), self.serve(resource))),
            }
        }
    }

    fn serve(&self, first: &Arc<Resource>) -> Offered {
        let (sender, resource) = watch::channel(Arc::clone(first));
        let served = Served {
            name: first.name.clone(),
            backend: Arc::clone(&self.backend),
            layout: Arc::clone(&self.kubelet.layout),
            resource,
            holds: self.kubelet.holds.clone(),
        };
        let link = tokio::spawn(Link::new(served, self.kubelet.ticks.clone()).run());
        Offered { _link: AbortOnDropHandle::new(link), resource: sender }
    }
}
