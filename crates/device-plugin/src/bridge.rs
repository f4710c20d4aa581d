//! A bridge passes a resource to the next leader with no moment in which the kubelet would reject a
//! pod.
//!
//! Up to 1.36, the kubelet stops a resource when its stream ends only if it still has a client on
//! record for the name, and a registration that fails erases that record. So the daemon that steps
//! down makes a registration that fails, ends its stream, and answers on its open connection until
//! the next leader has registered. Any other kubelet hangs up at that point, which makes it an
//! ordinary handover.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use devplug_node::socket::dial;
use devplug_sdk::ResourceName;
use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use tonic::{Request, Response, Status};

use crate::context::Context;
use crate::endpoint::Endpoint;
use crate::list::ListStream;
use crate::plugin::{BridgeState, PluginState};
use crate::proto::{self as pb, device_plugin_server::DevicePlugin};
use crate::register::call_register;
use crate::service::Reply;

const REGISTER_TIMEOUT: Duration = Duration::from_millis(400);
/// The kubelet must have seen the stream end before the next registration, and gives no sign of
/// that.
const STREAM_END_WAIT: Duration = Duration::from_millis(200);
/// This is the longest that [`open`] takes, with some time to spare.
const OPEN_TIMEOUT: Duration = Duration::from_millis(700);
/// The connection of an open bridge stays for this long.
const LIFETIME: Duration = Duration::from_secs(3);
/// The next leader withdraws a resource that it does not serve after this long, which is before the
/// bridge's connection closes.
const WITHDRAW_AFTER: Duration = Duration::from_secs(2);

/// Asks the plugin's registrar for a bridge. Returns the resource's name if the bridge is open.
pub(crate) async fn request(plugin: &PluginState) -> Option<ResourceName> {
    if !(plugin.registration.borrow().is_registered && plugin.resource.borrow().has_healthy()) {
        return None;
    }
    plugin.bridge.send_replace(BridgeState::Requested);
    let mut state = plugin.bridge.subscribe();
    let _ = timeout(OPEN_TIMEOUT, state.wait_for(|state| *state != BridgeState::Requested)).await;
    (*plugin.bridge.borrow() == BridgeState::Open).then(|| plugin.name.clone())
}

/// Turns the registration on `endpoint` into a bridge, if the kubelet allows that.
pub(crate) async fn open(plugin: &PluginState, endpoint: Endpoint) -> BridgeState {
    register_briefly(
        &plugin.context,
        &plugin.name,
        RefusingService { accepts_registration: false },
    )
    .await;
    endpoint.end_streams();
    if timeout(STREAM_END_WAIT, endpoint.until_connections(|count| count.open == 0)).await.is_ok() {
        return BridgeState::Closed;
    }
    plugin.release_leader_guard();
    endpoint.unlink();
    tokio::spawn(async move {
        sleep(LIFETIME).await;
        drop(endpoint);
    });
    BridgeState::Open
}

/// The resources that the previous leader bridged, and that this one does not serve yet.
#[derive(Debug)]
pub(crate) struct InheritedBridges {
    remaining: watch::Sender<BTreeSet<ResourceName>>,
    _withdrawal: AbortOnDropHandle<()>,
}

impl InheritedBridges {
    /// Takes over the bridges of `names`. A resource that is not taken in time is withdrawn, or the
    /// kubelet would offer its devices for good.
    pub(crate) fn new(context: &Arc<Context>, names: BTreeSet<ResourceName>) -> Self {
        let remaining = watch::Sender::new(names);
        let (context, untaken) = (Arc::clone(context), remaining.clone());
        let withdrawal = tokio::spawn(async move {
            sleep(WITHDRAW_AFTER).await;
            // The kubelet stops a resource whose registration succeeds and whose stream then fails.
            let service = RefusingService { accepts_registration: true };
            let names = untaken.send_replace(BTreeSet::new());
            join_all(names.iter().map(|name| register_briefly(&context, name, service))).await;
        });
        Self { remaining, _withdrawal: AbortOnDropHandle::new(withdrawal) }
    }

    /// Takes responsibility for `name`. Returns whether it is bridged.
    pub(crate) fn take(&self, name: &ResourceName) -> bool {
        self.remaining.send_if_modified(|names| names.remove(name))
    }

    /// Returns the resources that were not taken, for the next leader.
    pub(crate) fn into_remaining(self) -> BTreeSet<ResourceName> {
        self.remaining.send_replace(BTreeSet::new())
    }
}

/// Registers `service` and drops it again. The outcome does not matter, because the caller goes by
/// what the kubelet does next.
async fn register_briefly(context: &Context, name: &ResourceName, service: RefusingService) {
    let attempt = async {
        let channel = dial(&context.node.layout.kubelet_socket()).await.ok()?;
        let endpoint = Endpoint::bind(context, |_| service).ok()?;
        call_register(channel, &endpoint, name, pb::DevicePluginOptions::default()).await.ok()
    };
    let _ = timeout(REGISTER_TIMEOUT, attempt).await;
}

/// This service never sends a list.
#[derive(Clone, Copy)]
struct RefusingService {
    accepts_registration: bool,
}

/// The kubelet logs this error.
fn refuse<T>() -> Reply<T> {
    Err(Status::aborted("this is no fault: devplugd is handing over"))
}

#[tonic::async_trait]
impl DevicePlugin for RefusingService {
    type ListAndWatchStream = ListStream;

    async fn get_device_plugin_options(
        &self,
        _: Request<pb::Empty>,
    ) -> Reply<pb::DevicePluginOptions> {
        if self.accepts_registration {
            Ok(Response::new(pb::DevicePluginOptions::default()))
        } else {
            refuse()
        }
    }

    async fn list_and_watch(&self, _: Request<pb::Empty>) -> Reply<ListStream> {
        refuse()
    }

    async fn get_preferred_allocation(
        &self,
        _: Request<pb::PreferredAllocationRequest>,
    ) -> Reply<pb::PreferredAllocationResponse> {
        refuse()
    }

    async fn allocate(&self, _: Request<pb::AllocateRequest>) -> Reply<pb::AllocateResponse> {
        refuse()
    }

    async fn pre_start_container(
        &self,
        _: Request<pb::PreStartContainerRequest>,
    ) -> Reply<pb::PreStartContainerResponse> {
        refuse()
    }
}
