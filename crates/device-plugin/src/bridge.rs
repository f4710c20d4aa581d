//! A bridge lets a resource register anew, here or in the next leader, with no moment in which the
//! kubelet would reject a pod.
//!
//! Kubelets after 1.36 keep a resource going for as long as any of its streams is open, so there an
//! overlap of two registrations is enough. Earlier ones drop the newest registration when any
//! stream ends, unless a failed registration has erased their record of it. For those, the daemon
//! makes a registration fail, ends its streams, and answers on a connection that stays open.
//!
//! Only its behaviour tells which kind a kubelet is. So the daemon registers a second time, ends
//! its first stream, and sees which of the two connections the kubelet closes.

use std::sync::Arc;
use std::time::Duration;

use devplug_node::FileId;
use devplug_node::socket::dial;
use devplug_sdk::ResourceName;
use tokio::time::{Instant, sleep, timeout};
use tonic::{Request, Response, Status};

use crate::admission::QUIET_PERIOD;
use crate::context::Context;
use crate::endpoint::Endpoint;
use crate::list::ListStream;
use crate::plugin::{BridgeState, PluginState};
use crate::proto as pb;
use crate::register::{self, TIMEOUT_WITH_BRIDGE, call_register};
use crate::server::device_plugin_server::DevicePlugin;
use crate::service::Reply;

/// An earlier kubelet gives no sign of having seen a stream end. It gets several times as long as
/// it took to register, within these bounds.
const SHORTEST_STREAM_END_WAIT: Duration = Duration::from_millis(200);
const LONGEST_STREAM_END_WAIT: Duration = Duration::from_secs(5);
/// This is the longest that [`open`] takes, with some time to spare.
const OPEN_TIMEOUT: Duration = Duration::from_secs(38);
/// The kubelet has finished its calls over a bridge this long after the next registration.
pub const LAST_CALLS: Duration = Duration::from_secs(1);

/// Waits for the bridge that was requested. Returns the resource's name if the bridge is open.
pub(crate) async fn until_open(plugin: &PluginState) -> Option<ResourceName> {
    let mut state = plugin.bridge.subscribe();
    let _ = timeout(OPEN_TIMEOUT, state.wait_for(|state| *state != BridgeState::Requested)).await;
    (*plugin.bridge.borrow() == BridgeState::Open).then(|| plugin.name.clone())
}

/// Ends the registration on `first`. Returns an endpoint that the kubelet calls instead until the
/// next registration, and that can be dropped after that. Returns `None` if the kubelet has stopped
/// the resource.
pub(crate) async fn open(
    plugin: &Arc<PluginState>,
    kubelet: Option<FileId>,
    first: Endpoint,
) -> Option<Endpoint> {
    let (start, mut second) = (Instant::now(), None);
    register::attempt(plugin, kubelet, &mut second, TIMEOUT_WITH_BRIDGE).await.ok()?;
    let second = second?;
    let wait = (4 * start.elapsed()).clamp(SHORTEST_STREAM_END_WAIT, LONGEST_STREAM_END_WAIT);
    // The kubelet may have picked the first connection for a call that it has yet to make.
    tokio::join!(erase_record(&plugin.context, &plugin.name), sleep(QUIET_PERIOD));
    first.end_streams();
    let overlaps = tokio::select! {
        biased;
        () = second.until_hung_up() => return None,
        () = first.until_hung_up() => true,
        () = sleep(wait) => false,
    };
    if !overlaps {
        second.end_streams();
        timeout(wait, second.until_hung_up()).await.err()?;
    }
    second.unlink();
    Some(second)
}

/// Closes a bridge, but not while the next leader has yet to take over.
pub(crate) fn close(context: &Context, bridge: Endpoint) {
    let mut handing_over = context.node.election.handing_over();
    tokio::spawn(async move {
        let _ = handing_over.wait_for(|is_needed| !is_needed).await;
        sleep(LAST_CALLS).await;
        drop(bridge);
    });
}

/// Makes a registration fail, unless the admin has turned that off. Up to 1.36, the kubelet then
/// ignores the end of every stream of `name`, until a registration succeeds.
pub(crate) async fn erase_record(context: &Context, name: &ResourceName) {
    if context.options.has_bridge {
        register_briefly(context, name, RefusingService { accepts_registration: false }).await;
    }
}

/// Makes the kubelet stop a resource whose streams it ignores. It does so for a registration that
/// succeeds and whose stream then fails.
pub(crate) async fn withdraw(context: &Context, name: &ResourceName) {
    register_briefly(context, name, RefusingService { accepts_registration: true }).await;
}

/// Registers `service` and drops it again. The outcome does not matter, because the caller goes by
/// what the kubelet does next.
async fn register_briefly(context: &Context, name: &ResourceName, service: RefusingService) {
    let attempt = async {
        let channel = dial(&context.node.layout.kubelet_socket()).await.ok()?;
        let endpoint = Endpoint::bind(context, |_| service).ok()?;
        call_register(channel, &endpoint, name, pb::DevicePluginOptions::default()).await.ok()
    };
    let _ = timeout(TIMEOUT_WITH_BRIDGE, attempt).await;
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
