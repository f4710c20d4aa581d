//! This module answers the kubelet's calls to a driver.
//!
//! During an update two daemons are registered, and the kubelet may call either. Only the leader
//! handles claims, so a standby forwards those calls to the leader.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use devplug_node::socket::dial;
use futures_util::future::join_all;
use futures_util::stream::BoxStream;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tonic::metadata::MetadataValue;
use tonic::transport::Channel;
use tonic::{Request, Response, Status};

use crate::driver::Driver;
use crate::error::ClaimError;
use crate::proto::claims::dra_plugin_client::DraPluginClient;
use crate::proto::claims::{self as pb, dra_plugin_server::DraPlugin};
use crate::proto::health::dra_resource_health_server::DraResourceHealth;
use crate::proto::registration::{self, registration_server::Registration};
use crate::{claims, health, proto};

/// This header marks a call that has been forwarded, and must not be forwarded again.
const FORWARDED_HEADER: &str = "devplugd-passed-on";
/// A call waits this long for any daemon to lead.
const LEADER_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_INTERVAL: Duration = Duration::from_millis(20);
/// A peer has this long to answer GetInfo. A frozen daemon accepts connections and never answers.
const PEER_TIMEOUT: Duration = Duration::from_secs(1);

type Reply<T> = Result<Response<T>, Status>;

pub(crate) struct Service {
    pub(crate) driver: Arc<Driver>,
    pub(crate) socket: PathBuf,
    pub(crate) registration_status: watch::Sender<registration::RegistrationStatus>,
}

impl Service {
    /// Answers a call with `handle`. If that returns `None` because this daemon does not lead, the
    /// call goes to each peer through `forward`.
    async fn answer<R: Clone, T, Handled, Forwarded>(
        &self,
        request: Request<R>,
        handle: impl Fn(R) -> Handled,
        forward: impl Fn(DraPluginClient<Channel>, Request<R>) -> Forwarded,
    ) -> Reply<T>
    where
        Handled: Future<Output = Option<T>>,
        Forwarded: Future<Output = Reply<T>>,
    {
        let (_call, deadline) = (self.driver.calls.subscribe(), Instant::now() + LEADER_TIMEOUT);
        loop {
            if let Some(answer) = handle(request.get_ref().clone()).await {
                return Ok(Response::new(answer));
            } else if request.metadata().contains_key(FORWARDED_HEADER) || Instant::now() > deadline
            {
                return Err(Status::unavailable("no daemon is the leader just now"));
            }
            for peer in self.driver.peer_sockets(&self.socket) {
                let Some(channel) =
                    timeout(PEER_TIMEOUT, connect_to_peer(peer)).await.ok().flatten()
                else {
                    continue;
                };
                let mut copy = Request::new(request.get_ref().clone());
                copy.metadata_mut().insert(FORWARDED_HEADER, MetadataValue::from_static("1"));
                if let Ok(answer) = forward(DraPluginClient::new(channel), copy).await {
                    return Ok(Response::new(answer.into_inner()));
                }
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    /// Runs `work` for each claim. Returns the outcome for each UID, or `None` if this daemon does
    /// not lead. The work goes on if the kubelet hangs up, so that it never stops halfway.
    async fn for_each_claim<T, F>(
        &self,
        claims: Vec<pb::Claim>,
        work: fn(Arc<Driver>, pb::Claim) -> F,
    ) -> Option<Vec<(String, Result<T, String>)>>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, ClaimError>> + Send + 'static,
    {
        let one = async |claim: pb::Claim| {
            let uid = claim.uid.clone();
            match tokio::spawn(work(Arc::clone(&self.driver), claim)).await {
                Ok(Ok(done)) => Some((uid, Ok(done))),
                Ok(Err(ClaimError::Refused(reason))) => Some((uid, Err(reason))),
                Ok(Err(ClaimError::NotLeader)) => None,
                Err(ended) => Some((uid, Err(ended.to_string()))),
            }
        };
        join_all(claims.into_iter().map(one)).await.into_iter().collect()
    }
}

/// Connects to a peer, and checks that it answers.
async fn connect_to_peer(socket: PathBuf) -> Option<Channel> {
    let channel = dial(&socket).await.ok()?;
    let mut client = registration::registration_client::RegistrationClient::new(channel.clone());
    client.get_info(registration::InfoRequest {}).await.ok().map(|_| channel)
}

#[tonic::async_trait]
impl DraPlugin for Service {
    async fn node_prepare_resources(
        &self,
        request: Request<pb::NodePrepareResourcesRequest>,
    ) -> Reply<pb::NodePrepareResourcesResponse> {
        let _timer = self.driver.context.node.call_durations.start("NodePrepareResources");
        let encode = |(uid, outcome): (String, Result<Vec<pb::Device>, String>)| match outcome {
            Ok(devices) => (uid, pb::NodePrepareResourceResponse { devices, error: String::new() }),
            Err(error) => (uid, pb::NodePrepareResourceResponse { devices: Vec::new(), error }),
        };
        let handle = async |pb::NodePrepareResourcesRequest { claims }| {
            let outcomes = self.for_each_claim(claims, claims::prepare).await?;
            Some(pb::NodePrepareResourcesResponse {
                claims: outcomes.into_iter().map(encode).collect(),
            })
        };
        let forward = |mut client: DraPluginClient<Channel>, request| async move {
            client.node_prepare_resources(request).await
        };
        self.answer(request, handle, forward).await
    }

    async fn node_unprepare_resources(
        &self,
        request: Request<pb::NodeUnprepareResourcesRequest>,
    ) -> Reply<pb::NodeUnprepareResourcesResponse> {
        let _timer = self.driver.context.node.call_durations.start("NodeUnprepareResources");
        let encode = |(uid, outcome): (String, Result<(), String>)| {
            (uid, pb::NodeUnprepareResourceResponse { error: outcome.err().unwrap_or_default() })
        };
        let handle = async |pb::NodeUnprepareResourcesRequest { claims }| {
            let outcomes = self.for_each_claim(claims, claims::unprepare).await?;
            Some(pb::NodeUnprepareResourcesResponse {
                claims: outcomes.into_iter().map(encode).collect(),
            })
        };
        let forward = |mut client: DraPluginClient<Channel>, request| async move {
            client.node_unprepare_resources(request).await
        };
        self.answer(request, handle, forward).await
    }
}

#[tonic::async_trait]
impl Registration for Service {
    async fn get_info(
        &self,
        _: Request<registration::InfoRequest>,
    ) -> Reply<registration::PluginInfo> {
        let services = ["v1.DRAPlugin", "v1.DRAResourceHealth", "v1alpha1.DRAResourceHealth"];
        Ok(Response::new(registration::PluginInfo {
            kind: "DRAPlugin".to_owned(),
            name: self.driver.name.to_string(),
            services: services.map(str::to_owned).into(),
        }))
    }

    async fn notify_registration_status(
        &self,
        status: Request<registration::RegistrationStatus>,
    ) -> Reply<registration::RegistrationStatusResponse> {
        self.registration_status.send_replace(status.into_inner());
        Ok(Response::new(registration::RegistrationStatusResponse {}))
    }
}

#[tonic::async_trait]
impl DraResourceHealth for Service {
    type NodeWatchResourcesStream =
        BoxStream<'static, Result<proto::health::NodeWatchResourcesResponse, Status>>;

    async fn node_watch_resources(
        &self,
        _: Request<proto::health::NodeWatchResourcesRequest>,
    ) -> Reply<Self::NodeWatchResourcesStream> {
        Ok(Response::new(health::stream(Arc::clone(&self.driver))))
    }
}
