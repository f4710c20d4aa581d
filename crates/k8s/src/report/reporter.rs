//! This module runs the watches, and the writers for as long as the daemon may write.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use backon::ExponentialBuilder;
use devplug_sdk::Labels;
use futures_util::FutureExt;
use tokio::sync::watch;
use tracing::info;

use super::condition::{self, ConditionWriter};
use super::context::{Context, Identity, ReportSettings, Writes, Writing};
use super::events::EventWriter;
use super::eviction::Evictor;
use super::labels::{self, LabelWriter};
use super::model::NodeReport;
use super::node_devices::{self, NodeDevicesSpec, NodeDevicesWriter};
use super::writer::{self, Reports, Writer};
use crate::client::{ApiClient, ApiError};
use crate::object_watch::ObjectWatch;

/// The first and the longest delay of the backoff for a [`Reporter`]. They are long, because all
/// nodes lose the API server together.
pub const RETRY_DELAYS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(20));
const NODE_WATCH: &str = "node";
const NODE_DEVICES_WATCH: &str = "node_devices_spec";

/// The reporter of one node, with fixed settings.
pub struct Reporter(Context);

impl Reporter {
    /// Creates a reporter that counts its writes in `writes`, and waits after a failure as
    /// `backoff` says. It makes no call before it runs.
    pub fn new(
        identity: Identity,
        settings: ReportSettings,
        backoff: ExponentialBuilder,
        writes: Writes,
    ) -> Self {
        // Each series must exist from the start, because one that begins at 1 shows no increase.
        let kinds = [
            LabelWriter::OBJECT,
            ConditionWriter::OBJECT,
            NodeDevicesWriter::OBJECT,
            EventWriter::OBJECT,
            Evictor::OBJECT,
        ];
        kinds.into_iter().for_each(|object| drop(writes.get_or_create(&[("object", object)])));
        Self(Context {
            api: ApiClient::default(),
            node: ObjectWatch::new("/api/v1/nodes", &identity.node),
            node_devices: ObjectWatch::new(node_devices::COLLECTION, &identity.node),
            errors: watch::Sender::default(),
            write_lock: Default::default(),
            identity,
            settings,
            backoff,
            writes,
        })
    }

    /// Returns the labels that other programs have given the Node, if it has been read.
    pub fn node_labels(&self) -> Option<Labels> {
        self.0.node.get().map(|node| labels::of_others(&node))
    }

    /// Returns what the NodeDevices object asks for, if that is known.
    pub fn spec(&self) -> Option<NodeDevicesSpec> {
        match self.0.settings.node_devices {
            true => self.0.node_devices.stored.borrow().as_deref().map(NodeDevicesSpec::of),
            false => Some(NodeDevicesSpec::default()),
        }
    }

    /// Returns why each kind of object may be out of date, or `None` for one that is not.
    pub fn obstacles(&self) -> BTreeMap<&'static str, Option<String>> {
        let errors = self.0.errors.borrow();
        let mut all = BTreeMap::from_iter(
            errors.iter().map(|(object, error)| (*object, error.clone().map(|error| error.reason))),
        );
        if let (Some(obstacle @ None), None) = (all.get_mut(NODE_WATCH), self.0.node.get()) {
            *obstacle =
                Some(format!("NODE_NAME is {:?}, and there is no such Node", self.0.identity.node));
        }
        all
    }

    /// Calls `observe` now, and whenever the result of one of the three methods above may have
    /// changed.
    pub async fn observe(&self, mut observe: impl FnMut()) -> Infallible {
        let Context { node, node_devices, errors, .. } = &self.0;
        let (mut node, mut node_devices) =
            (node.stored.subscribe(), node_devices.stored.subscribe());
        let mut errors = errors.subscribe();
        loop {
            observe();
            tokio::select! { _ = node.changed() => {}, _ = node_devices.changed() => {}, _ = errors.changed() => {} }
        }
    }

    /// Keeps the cluster as the latest of `reports` says. While that is `None`, this only reads.
    pub async fn run(&self, mut reports: Reports) -> Infallible {
        let context = &self.0;
        let Context { api, backoff, settings, .. } = context;
        let write = async {
            loop {
                let for_writers = reports.clone();
                tokio::select! {
                    Ok(()) = reports.wait_for(Option::is_some).map(|found| found.map(drop)) => {}
                    else => return std::future::pending().await,
                }
                tokio::select! {
                    never = self.write(for_writers) => return never,
                    () = reports.wait_for(Option::is_none).map(drop) => {}
                }
                context.errors.send_modify(|all| {
                    all.retain(|object, _| [NODE_WATCH, NODE_DEVICES_WATCH].contains(object))
                });
            }
        };
        let explain = |error: ApiError| match error.code {
            Some(404) => ApiError {
                reason: "the cluster does not know NodeDevices; apply the chart's crds/".to_owned(),
                ..error
            },
            _ => error,
        };
        let spec = context
            .node_devices
            .run(api, *backoff, |error| context.set_error(NODE_DEVICES_WATCH, error.map(explain)));
        tokio::select! {
            never = context.node.run(api, *backoff, |error| context.set_error(NODE_WATCH, error)) => never,
            never = spec, if settings.node_devices => never,
            never = write => never,
        }
    }

    async fn write(&self, reports: Reports) -> Infallible {
        let (context, settings) = (&self.0, self.0.settings);
        let _ = context.node.stored.subscribe().wait_for(Option::is_some).await.map(drop);
        // This must see the condition as the previous leader left it.
        let events = EventWriter::new(context, &reports.borrow().clone().unwrap_or_default());
        let remove = async {
            if let Err(ApiError { reason, .. }) = self.remove_unwanted().await {
                info!(reason, "a report that is turned off stays in the cluster");
            }
            std::future::pending().await
        };
        tokio::select! {
            never = remove => never,
            never = writer::run(context, reports.clone(), LabelWriter::default()), if settings.labels => never,
            never = writer::run(context, reports.clone(), ConditionWriter::default()), if settings.condition => never,
            never = writer::run(context, reports.clone(), NodeDevicesWriter::default()), if settings.node_devices => never,
            never = writer::run(context, reports.clone(), events), if settings.events => never,
            never = writer::run(context, reports.clone(), Evictor::new(reports.clone())) => never,
        }
    }

    /// Returns whether this process has credentials, and may read the Node with them. If it has
    /// not, it cannot have reported anything either.
    pub async fn has_access(&self) -> Result<bool, ApiError> {
        let Context { api, node, .. } = &self.0;
        if api.client().await.is_err() {
            return Ok(false);
        }
        match node.read(api).await {
            Err(ApiError { code: Some(403), .. }) => Ok(false),
            other => other.map(|_| true),
        }
    }

    /// Tries once to remove what this instance has written and the settings turn off. The
    /// Node must have been read, as by [`has_access`](Self::has_access).
    pub async fn remove_unwanted(&self) -> Result<(), ApiError> {
        let (context, settings) = (&self.0, self.0.settings);
        let mut outcome = Ok(());
        if !settings.labels {
            let writing = Writing::new(context, LabelWriter::OBJECT, LabelWriter::BURST);
            outcome =
                LabelWriter::default().write(&writing, &NodeReport::default()).await.map(drop);
        }
        if !settings.condition {
            outcome = outcome
                .and(condition::remove(&Writing::new(context, ConditionWriter::OBJECT, 1)).await);
        }
        if !settings.node_devices {
            outcome = outcome.and(
                node_devices::remove(&Writing::new(context, NodeDevicesWriter::OBJECT, 1)).await,
            );
        }
        outcome
    }
}
