//! This module implements the stand-in kubelet's PodResources service.

use std::sync::Mutex;
use std::time::Instant;

use devplug_node::proto::pod_resources::pod_resources_lister_server::PodResourcesLister;
use devplug_node::proto::pod_resources::{
    AllocatableResourcesRequest, AllocatableResourcesResponse, ContainerDevices,
    ContainerResources, DynamicResource, ListPodResourcesRequest, ListPodResourcesResponse,
    PodResources,
};
use tonic::{Request, Response, Status};

use super::Shared;

const PER_SECOND: f64 = 100.0;
const BURST: f64 = 10.0;

pub(super) struct Lister {
    shared: Shared,
    /// The rate limit's tokens, and when they were counted.
    bucket: Mutex<(f64, Instant)>,
}

impl Lister {
    pub(super) fn new(shared: Shared) -> Self {
        Self { shared, bucket: Mutex::new((BURST, Instant::now())) }
    }

    fn limit(&self) -> tonic::Result<()> {
        let mut bucket = self.bucket.lock().unwrap();
        let tokens = (bucket.0 + bucket.1.elapsed().as_secs_f64() * PER_SECOND).min(BURST);
        if tokens < 1.0 {
            return Err(Status::resource_exhausted("too many requests"));
        }
        *bucket = (tokens - 1.0, Instant::now());
        Ok(())
    }
}

#[tonic::async_trait]
impl PodResourcesLister for Lister {
    async fn list(
        &self,
        _: Request<ListPodResourcesRequest>,
    ) -> tonic::Result<Response<ListPodResourcesResponse>> {
        self.limit()?;
        let mut state = self.shared.lock();
        state.pod_lists += 1;
        let shown = state.allocations.iter().filter(|a| a.grant.is_some() && !a.init_container);
        let pods = shown.filter(|_| !state.faults.pods_unknown).map(|allocation| {
            let devices = vec![ContainerDevices {
                resource: allocation.resource.clone(),
                ids: allocation.ids.clone(),
            }];
            let containers =
                vec![ContainerResources { name: "main".to_owned(), devices, claims: vec![] }];
            PodResources {
                name: allocation.pod.clone(),
                namespace: "default".to_owned(),
                containers,
            }
        });
        let others =
            state.pods.iter().filter(|_| !state.faults.pods_unknown).map(|(pod, claims)| {
                let namespace = || "default".to_owned();
                let claim =
                    |name: &String| DynamicResource { name: name.clone(), namespace: namespace() };
                let claims = claims.iter().map(claim).collect();
                let main = ContainerResources { name: "main".to_owned(), devices: vec![], claims };
                PodResources { name: pod.clone(), namespace: namespace(), containers: vec![main] }
            });
        Ok(Response::new(ListPodResourcesResponse { pods: pods.chain(others).collect() }))
    }

    async fn get_allocatable_resources(
        &self,
        _: Request<AllocatableResourcesRequest>,
    ) -> tonic::Result<Response<AllocatableResourcesResponse>> {
        self.limit()?;
        let state = self.shared.lock();
        let devices = state
            .resources
            .iter()
            .map(|(name, r)| ContainerDevices { resource: name.clone(), ids: r.seen.healthy() });
        Ok(Response::new(AllocatableResourcesResponse { devices: devices.collect() }))
    }
}
