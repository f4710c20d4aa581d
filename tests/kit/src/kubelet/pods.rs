//! This module admits and ends the stand-in kubelet's pods.

use super::Kubelet;
use super::state::Allocation;
use crate::proto::{
    AllocateRequest, ContainerAllocateRequest, ContainerAllocateResponse,
    ContainerPreferredAllocationRequest, DeviceSpec, PreStartContainerRequest,
    PreferredAllocationRequest,
};

/// The devices of one resource that a pod was granted.
#[derive(Debug, Clone, PartialEq)]
pub struct Admitted {
    /// The IDs of the devices.
    pub ids: Vec<String>,
    /// The plugin's reply, which the kubelet replays whenever the container restarts.
    pub grant: ContainerAllocateResponse,
}

impl Kubelet {
    /// Admits a pod that asks for `count` devices. The kubelet calls GetPreferredAllocation and
    /// then Allocate.
    pub fn admit(&self, pod: &str, resource: &str, count: usize) -> tonic::Result<Admitted> {
        let mut available = self.seen(resource).healthy();
        let state = self.shared.lock();
        available.retain(|id| {
            !state.allocations.iter().any(|a| a.resource == resource && a.ids.contains(id))
        });
        drop(state);
        if available.len() < count {
            return Err(tonic::Status::resource_exhausted(format!(
                "{count} wanted, {} free",
                available.len()
            )));
        }
        // The real kubelet sends the IDs in no particular order.
        available.reverse();
        let choice = ContainerPreferredAllocationRequest {
            available: available.clone(),
            must_include: vec![],
            size: count.try_into().unwrap(),
        };
        let choices = PreferredAllocationRequest { containers: vec![choice] };
        let preferred =
            self.call(resource, async |plugin| plugin.get_preferred_allocation(choices).await)?;

        // The answer is a hint: unknown IDs are dropped, and a shortfall is filled.
        let hints: Vec<String> =
            preferred.containers.into_iter().take(1).flat_map(|c| c.ids).collect();
        available.sort_by_key(|id| hints.iter().position(|hint| hint == id).unwrap_or(usize::MAX));
        available.truncate(count);
        self.allocate(pod, resource, &available.iter().map(String::as_str).collect::<Vec<_>>())
    }

    /// Allocates exactly these IDs to a pod, whatever the list says.
    pub fn allocate(&self, pod: &str, resource: &str, ids: &[&str]) -> tonic::Result<Admitted> {
        let ids: Vec<String> = ids.iter().map(ToString::to_string).collect();
        self.shared.lock().allocations.push(Allocation {
            pod: pod.to_owned(),
            resource: resource.to_owned(),
            ids: ids.clone(),
            init_container: false,
            grant: None,
            pending_panics: Vec::new(),
        });
        let request =
            AllocateRequest { containers: vec![ContainerAllocateRequest { ids: ids.clone() }] };
        let reply = self.call(resource, async |plugin| plugin.allocate(request).await);
        let mut state = self.shared.lock();
        let mut allocation = state.allocations.pop().unwrap();
        let grant = reply?
            .containers
            .into_iter()
            .next()
            .ok_or_else(|| tonic::Status::unknown("an empty reply"))?;
        state.panics.append(&mut allocation.pending_panics);
        state.allocations.push(Allocation { grant: Some(grant.clone()), ..allocation });
        state.write_checkpoint();
        Ok(Admitted { ids, grant })
    }

    /// Records a pod to which another plugin gave the device files at `paths`.
    pub fn admit_elsewhere(&self, pod: &str, resource: &str, id: &str, paths: &[&str]) {
        let nodes = paths.iter().map(|path| DeviceSpec {
            host_path: path.to_string(),
            container_path: path.to_string(),
            permissions: "mrw".to_owned(),
        });
        let grant = ContainerAllocateResponse { nodes: nodes.collect(), ..Default::default() };
        let mut state = self.shared.lock();
        state.allocations.push(Allocation {
            pod: pod.to_owned(),
            resource: resource.to_owned(),
            ids: vec![id.to_owned()],
            init_container: false,
            grant: Some(grant),
            pending_panics: Vec::new(),
        });
        state.write_checkpoint();
    }

    /// Starts a container that has these IDs.
    pub fn start_container(&self, resource: &str, ids: &[&str]) -> tonic::Result<()> {
        if !self.seen(resource).pre_start {
            return Ok(());
        }
        let ids = PreStartContainerRequest { ids: ids.iter().map(ToString::to_string).collect() };
        self.call(resource, async |plugin| plugin.pre_start_container(ids).await).map(drop)
    }

    /// Assigns a pod's devices to an init container, which PodResources leaves out.
    pub fn as_init_container(&self, pod: &str) {
        self.shared
            .lock()
            .allocations
            .iter_mut()
            .filter(|a| a.pod == pod)
            .for_each(|a| a.init_container = true);
    }

    /// Runs a pod whose container has these DRA claims, and no other devices.
    pub fn run(&self, pod: &str, claims: &[&str]) {
        let claims = claims.iter().map(ToString::to_string).collect();
        self.shared.lock().pods.insert(pod.to_owned(), claims);
    }

    /// Returns how often PodResources has listed the pods.
    pub fn pod_lists(&self) -> usize {
        self.shared.lock().pod_lists
    }

    /// Ends a pod. The plugin is not told.
    pub fn end(&self, pod: &str) {
        self.shared.lock().pods.remove(pod);
        self.shared.lock().allocations.retain(|allocation| allocation.pod != pod);
    }
}
