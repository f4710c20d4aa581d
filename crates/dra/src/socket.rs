//! A driver has one socket in the kubelet's plugin registry, with all its services on it.

use std::io;
use std::sync::Arc;

use devplug_node::socket::GrpcServer;
use tokio::sync::watch;
use tonic::codegen::http::{Request, Uri};
use tonic::service::Routes;
use tower::ServiceExt;

use crate::driver::Driver;
use crate::proto::claims::dra_plugin_server::DraPluginServer;
use crate::proto::health::dra_resource_health_server::DraResourceHealthServer;
use crate::proto::registration::RegistrationStatus;
use crate::proto::registration::registration_server::RegistrationServer;
use crate::service::Service;

/// Binds a new socket. Returns the server, and a channel with the kubelet's answer to the
/// registration.
pub(crate) fn bind(
    driver: &Arc<Driver>,
) -> io::Result<(GrpcServer, watch::Receiver<RegistrationStatus>)> {
    let socket =
        GrpcServer::new_path(&driver.context.node.layout.registry_dir(), &driver.socket_prefix());
    let (registration_status, statuses) = watch::channel(RegistrationStatus::default());
    let service = Arc::new(Service {
        driver: Arc::clone(driver),
        socket: socket.clone(),
        registration_status,
    });
    let routes = Routes::new(RegistrationServer::from_arc(Arc::clone(&service)))
        .add_service(DraResourceHealthServer::from_arc(Arc::clone(&service)))
        .add_service(DraPluginServer::from_arc(service));
    Ok((GrpcServer::bind(socket, routes.map_request(with_one_health_version))?, statuses))
}

/// Routes a call of the `v1` health service to `v1alpha1`. The two differ only in their names.
fn with_one_health_version<B>(mut request: Request<B>) -> Request<B> {
    if request.uri().path() == "/v1.DRAResourceHealth/NodeWatchResources" {
        *request.uri_mut() = Uri::from_static("/v1alpha1.DRAResourceHealth/NodeWatchResources");
    }
    request
}
