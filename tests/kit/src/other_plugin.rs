//! This module stands in for another vendor's device plugin.

use std::path::Path;

use devplug_node::socket::{GrpcServer, dial};
use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::runtime::Runtime;
use tonic::{Request, Response, Result, Status};

use crate::proto::device_plugin_server::{DevicePlugin, DevicePluginServer};
use crate::proto::registration_client::RegistrationClient;
use crate::proto::{self as pb, Empty};

/// A plugin with a fixed list. Like most, it registers once, and does not notice when the kubelet
/// hangs up. Its containers get the variable `PLUGIN=other`. Dropping it stops it.
#[derive(Debug)]
pub struct OtherPlugin {
    _server: GrpcServer,
    _runtime: Runtime,
}

impl OtherPlugin {
    /// Serves `ids` on `socket`, and registers with the kubelet in the same directory.
    pub fn start(socket: &Path, resource: &str, ids: &[&str]) -> Self {
        Self::granting(socket, resource, ids, &[])
    }

    /// Starts a plugin that gives each container the device files at `paths`.
    pub fn granting(socket: &Path, resource: &str, ids: &[&str], paths: &[&str]) -> Self {
        let owned = |all: &[&str]| all.iter().map(ToString::to_string).collect();
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).enable_all().build().unwrap();
        let service = DevicePluginServer::new(Service { ids: owned(ids), paths: owned(paths) });
        let request = pb::RegisterRequest {
            version: "v1beta1".to_owned(),
            endpoint: socket.file_name().unwrap().to_str().unwrap().to_owned(),
            resource: resource.to_owned(),
            options: None,
        };
        let server = runtime.block_on(async {
            let server = GrpcServer::bind(socket.to_owned(), service).unwrap();
            let kubelet = dial(&socket.with_file_name("kubelet.sock")).await.unwrap();
            RegistrationClient::new(kubelet).register(request).await.unwrap();
            server
        });
        Self { _server: server, _runtime: runtime }
    }
}

struct Service {
    ids: Vec<String>,
    paths: Vec<String>,
}

#[tonic::async_trait]
impl DevicePlugin for Service {
    type ListAndWatchStream = BoxStream<'static, Result<pb::ListAndWatchResponse>>;

    async fn get_device_plugin_options(
        &self,
        _: Request<Empty>,
    ) -> Result<Response<pb::DevicePluginOptions>> {
        Ok(Response::new(pb::DevicePluginOptions::default()))
    }

    async fn list_and_watch(
        &self,
        _: Request<Empty>,
    ) -> Result<Response<Self::ListAndWatchStream>> {
        let device = |id: &String| pb::Device {
            id: id.clone(),
            health: "Healthy".to_owned(),
            topology: None,
        };
        let list = pb::ListAndWatchResponse { devices: self.ids.iter().map(device).collect() };
        Ok(Response::new(stream::iter([Ok(list)]).chain(stream::pending()).boxed()))
    }

    async fn get_preferred_allocation(
        &self,
        _: Request<pb::PreferredAllocationRequest>,
    ) -> Result<Response<pb::PreferredAllocationResponse>> {
        Ok(Response::new(pb::PreferredAllocationResponse::default()))
    }

    async fn allocate(
        &self,
        _: Request<pb::AllocateRequest>,
    ) -> Result<Response<pb::AllocateResponse>> {
        let env = [("PLUGIN".to_owned(), "other".to_owned())].into();
        let nodes = Vec::from_iter(self.paths.iter().map(|path| pb::DeviceSpec {
            host_path: path.clone(),
            container_path: path.clone(),
            permissions: "rw".to_owned(),
        }));
        let grant = pb::ContainerAllocateResponse { env, nodes, ..Default::default() };
        Ok(Response::new(pb::AllocateResponse { containers: vec![grant] }))
    }

    async fn pre_start_container(
        &self,
        _: Request<pb::PreStartContainerRequest>,
    ) -> Result<Response<pb::PreStartContainerResponse>> {
        Err(Status::unimplemented("the options did not ask for this"))
    }
}
