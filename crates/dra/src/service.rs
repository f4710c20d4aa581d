//! The kubelet's calls.
//!
//! During an update two daemons are registered, and the kubelet may call either. Only the one whose
//! turn it is handles claims, and the other passes calls on to it.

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

/// Marks a call that is not to be passed on again.
const PASSED_ON: &str = "devplugd-passed-on";
/// How long a call waits for any daemon to serve.
const PATIENCE: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(20);
/// A daemon that is frozen accepts connections and never answers.
const GREETING: Duration = Duration::from_secs(1);

type Reply<T> = Result<Response<T>, Status>;

pub(crate) struct Service {
    pub(crate) driver: Arc<Driver>,
    pub(crate) socket: PathBuf,
    pub(crate) registration_status: watch::Sender<registration::RegistrationStatus>,
}

impl Service {
    /// Answers `here` unless that finds it to be another daemon's turn, and otherwise `there`.
    async fn answer<R: Clone, T, Here, There>(
        &self,
        request: Request<R>,
        here: impl Fn(R) -> Here,
        there: impl Fn(DraPluginClient<Channel>, Request<R>) -> There,
    ) -> Reply<T>
    where
        Here: Future<Output = Option<T>>,
        There: Future<Output = Reply<T>>,
    {
        let (_call, deadline) = (self.driver.calls.subscribe(), Instant::now() + PATIENCE);
        loop {
            if let Some(answer) = here(request.get_ref().clone()).await {
                return Ok(Response::new(answer));
            } else if request.metadata().contains_key(PASSED_ON) || Instant::now() > deadline {
                return Err(Status::unavailable("no daemon serves just now"));
            }
            for peer in self.driver.peer_sockets(&self.socket) {
                let Some(channel) = timeout(GREETING, greet(peer)).await.ok().flatten() else {
                    continue;
                };
                let mut copy = Request::new(request.get_ref().clone());
                copy.metadata_mut().insert(PASSED_ON, MetadataValue::from_static("1"));
                if let Ok(answer) = there(DraPluginClient::new(channel), copy).await {
                    return Ok(Response::new(answer.into_inner()));
                }
            }
            sleep(RETRY).await;
        }
    }

    /// The outcome for each UID, or `None` if it is not our turn. The work goes on if the kubelet
    /// hangs up, so that it never stops halfway.
    async fn each<T, F>(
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

async fn greet(socket: PathBuf) -> Option<Channel> {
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
        let here = async |pb::NodePrepareResourcesRequest { claims }| {
            let outcomes = self.each(claims, claims::prepare).await?;
            Some(pb::NodePrepareResourcesResponse {
                claims: outcomes.into_iter().map(encode).collect(),
            })
        };
        let there = |mut client: DraPluginClient<Channel>, request| async move {
            client.node_prepare_resources(request).await
        };
        self.answer(request, here, there).await
    }

    async fn node_unprepare_resources(
        &self,
        request: Request<pb::NodeUnprepareResourcesRequest>,
    ) -> Reply<pb::NodeUnprepareResourcesResponse> {
        let _timer = self.driver.context.node.call_durations.start("NodeUnprepareResources");
        let encode = |(uid, outcome): (String, Result<(), String>)| {
            (uid, pb::NodeUnprepareResourceResponse { error: outcome.err().unwrap_or_default() })
        };
        let here = async |pb::NodeUnprepareResourcesRequest { claims }| {
            let outcomes = self.each(claims, claims::unprepare).await?;
            Some(pb::NodeUnprepareResourcesResponse {
                claims: outcomes.into_iter().map(encode).collect(),
            })
        };
        let there = |mut client: DraPluginClient<Channel>, request| async move {
            client.node_unprepare_resources(request).await
        };
        self.answer(request, here, there).await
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
