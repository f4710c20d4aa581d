//! This module answers the five calls of the device-plugin API, on the admission thread. The calls
//! that admit a pod read memory and nothing else.

use std::sync::Arc;

use devplug_inventory::{Grant, GrantError, SlotId};
use devplug_node::{Layout, PreparationRequest};
use tonic::{Request, Response, Status};
use tracing::{info, warn};

use crate::endpoint::Activity;
use crate::list::{self, ListStream};
use crate::plugin::{BridgeState, PluginState};
use crate::proto as pb;
use crate::server::device_plugin_server::DevicePlugin;

pub(crate) type Reply<T> = Result<Response<T>, Status>;

/// The service of one registration.
#[derive(Debug)]
pub(crate) struct Service {
    pub(crate) plugin: Arc<PluginState>,
    pub(crate) activity: Arc<Activity>,
}

#[tonic::async_trait]
impl DevicePlugin for Service {
    type ListAndWatchStream = ListStream;

    async fn get_device_plugin_options(
        &self,
        _: Request<pb::Empty>,
    ) -> Reply<pb::DevicePluginOptions> {
        Ok(Response::new(self.plugin.options()))
    }

    async fn list_and_watch(&self, _: Request<pb::Empty>) -> Reply<ListStream> {
        Ok(Response::new(list::stream(&self.plugin, &self.activity)))
    }

    async fn get_preferred_allocation(
        &self,
        request: Request<pb::PreferredAllocationRequest>,
    ) -> Reply<pb::PreferredAllocationResponse> {
        let _timer = self.plugin.context.node.call_durations.start("GetPreferredAllocation");
        self.plugin.context.admission.record_call();
        let resource = Arc::clone(&self.plugin.resource.borrow());
        let containers = request.get_ref().containers.iter().map(|container| {
            let size = usize::try_from(container.size).unwrap_or(0);
            let chosen = resource.prefer(
                &slots(&container.available),
                &slots(&container.must_include),
                size,
            );
            pb::ContainerPreferredAllocationResponse {
                ids: chosen.iter().map(SlotId::to_string).collect(),
            }
        });
        Ok(Response::new(pb::PreferredAllocationResponse { containers: containers.collect() }))
    }

    async fn allocate(&self, request: Request<pb::AllocateRequest>) -> Reply<pb::AllocateResponse> {
        let PluginState { name, context, .. } = &*self.plugin;
        let _timer = context.node.call_durations.start("Allocate");
        context.admission.record_call();
        let wanted = Vec::from_iter(request.get_ref().containers.iter().map(|one| slots(&one.ids)));
        let grants =
            self.grant(&wanted).inspect_err(|_| _ = context.metrics.refused_allocations.inc())?;
        for ids in &wanted {
            info!(resource = %name, devices = ids.iter().map(SlotId::as_str).collect::<Vec<_>>().join(","), "allocated");
        }
        let containers = grants.into_iter().map(|grant| self.encode(grant)).collect();
        Ok(Response::new(pb::AllocateResponse { containers }))
    }

    async fn pre_start_container(
        &self,
        request: Request<pb::PreStartContainerRequest>,
    ) -> Reply<pb::PreStartContainerResponse> {
        let (PluginState { name, preparer, context, .. }, ids) =
            (&*self.plugin, &request.get_ref().ids);
        let _timer = context.node.call_durations.start("PreStartContainer");
        if let Some(reason) = self.plugin.resource.borrow().start_obstacle(&slots(ids)) {
            info!(resource = %name, reason, "a container waits for its device");
            return Err(Status::unavailable(format!("{name}: {reason}")));
        }
        if let Some(preparer) = preparer {
            PreparationRequest::send_and_wait(preparer, name, &slots(ids), None).await.map_err(|reason| {
                warn!(resource = %name, devices = ids.join(","), reason, "devices are not prepared");
                Status::failed_precondition(format!("{name} is not prepared: {reason}"))
            })?;
        }
        Ok(Response::new(pb::PreStartContainerResponse {}))
    }
}

impl Service {
    /// Grants each container its slots and records the holds, or grants nothing.
    fn grant(&self, wanted: &[Vec<SlotId>]) -> Result<Vec<Grant>, Status> {
        let PluginState { name, resource, context, bridge, .. } = &*self.plugin;
        let admission = context.node.allocations.lock_admission();
        // The devices of a withdrawn resource may be on offer elsewhere by now. Over a bridge they
        // are not, as the next leader offers them alike, but it may have seen a leaving slot
        // released.
        let is_withdrawn = resource.has_changed().is_err();
        let is_leaving =
            |id: &SlotId| resource.borrow().slots.get(id).is_some_and(|slot| slot.is_leaving(id));
        if is_withdrawn
            && (*bridge.borrow() != BridgeState::Open || wanted.iter().flatten().any(is_leaving))
        {
            return Err(Status::unavailable(format!("{name} is no longer served here")));
        }
        self.activity.has_allocated.send_replace(true);
        let grants: Result<Vec<Grant>, GrantError> =
            wanted.iter().map(|ids| resource.borrow().grant(ids)).collect();
        let grants = grants.map_err(|error| {
            warn!(resource = %name, reason = error.to_string(), "allocation refused");
            let message = format!("{name}: {error}");
            match error {
                GrantError::Unknown(_) => Status::not_found(message),
                _ => Status::failed_precondition(message),
            }
        })?;
        admission.record_grant(wanted.iter().flatten().map(|id| (name.clone().into(), id.clone())));
        Ok(grants)
    }

    fn encode(&self, grant: Grant) -> pb::ContainerAllocateResponse {
        let (PluginState { name, backend, .. }, layout) = (&*self.plugin, self.plugin.layout());
        let cdi_names = layout.cdi_names(name, &grant);
        let device_files = grant.device_files.into_values().map(|file| pb::DeviceSpec {
            container_path: file.container_path.to_string(),
            host_path: match &file.alias {
                Some(alias) => layout.alias(backend, alias).display().to_string(),
                None => file.host_path.to_string(),
            },
            permissions: file.permissions.to_string(),
        });
        let mounts = grant.mounts.into_values().map(|mount| pb::Mount {
            container_path: mount.container_path.to_string(),
            host_path: mount.host_path.to_string(),
            read_only: mount.read_only,
        });
        let prefix = grant.cdi.annotation.filter(|_| !cdi_names.is_empty());
        let annotation =
            prefix.map(|prefix| (Layout::cdi_annotation(&prefix, name), cdi_names.join(",")));
        let in_field = cdi_names.into_iter().filter(|_| grant.cdi.field);
        pb::ContainerAllocateResponse {
            env: grant.env,
            mounts: mounts.collect(),
            nodes: device_files.collect(),
            annotations: annotation.into_iter().collect(),
            cdi_devices: in_field.map(|name| pb::CdiDevice { name }).collect(),
        }
    }
}

fn slots(ids: &[String]) -> Vec<SlotId> {
    ids.iter().map(|id| id.as_str().into()).collect()
}
