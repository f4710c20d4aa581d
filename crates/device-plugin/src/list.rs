//! This module makes the stream of lists that answers ListAndWatch.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use devplug_inventory::{Resource, Slot, SlotId, SlotMap};
use devplug_node::AllocationTracker;
use devplug_node::socket::OpenGuard;
use devplug_sdk::Health;
use futures_util::future::{FusedFuture, FutureExt};
use futures_util::stream::{BoxStream, StreamExt, unfold};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;

use crate::encoded_list::EncodedList;
use crate::endpoint::Activity;
use crate::plugin::PluginState;

/// PodResources is asked this often whether the kubelet has admitted the pods of late devices.
const READMISSION_POLL: Duration = Duration::from_secs(2);
/// PodResources shows a pod just before its admission, which is over after this long.
const ADMISSION_TIME: Duration = Duration::from_secs(5);

pub(crate) type ListStream = BoxStream<'static, Result<EncodedList, Status>>;

/// Returns the stream of lists. It counts as open until it is dropped, whichever side ends it.
pub(crate) fn stream(plugin: &PluginState, activity: &Arc<Activity>) -> ListStream {
    let (open, (sender, lists)) = (OpenGuard::new(&activity.streams), mpsc::channel(1));
    // A long list takes a while to encode, so that is not done on the admission thread.
    let allocations = Arc::clone(&plugin.context.node.allocations);
    let builder = build_lists(plugin.resource.clone(), allocations, Arc::clone(activity), sender);
    let builder = AbortOnDropHandle::new(plugin.context.admission.main_runtime.spawn(builder));
    // The stream of a bridge stays open after the resource is withdrawn.
    let next = async |mut parts: (mpsc::Receiver<EncodedList>, _, _)| match parts.0.recv().await {
        Some(list) => Some((Ok(list), parts)),
        None => std::future::pending().await,
    };
    unfold((lists, open, builder), next)
        .take_until(activity.closing.clone().cancelled_owned())
        .boxed()
}

/// Sends the resource's lists to `lists`. Each list makes the kubelet rewrite its checkpoint, so
/// only lists that differ are sent.
async fn build_lists(
    mut resources: watch::Receiver<Arc<Resource>>,
    allocations: Arc<AllocationTracker>,
    activity: Arc<Activity>,
    lists: mpsc::Sender<EncodedList>,
) {
    let mut last: Option<Arc<Resource>> = None;
    let mut readmission = pin!(until_readmitted(resources.clone(), &allocations).fuse());
    resources.mark_changed();
    while let Ok(permit) = lists.reserve().await {
        tokio::select! {
            biased;
            changed = resources.changed() => if changed.is_err() { return },
            () = &mut readmission => {}
        }
        let mut resource = Arc::clone(&resources.borrow_and_update());
        if !readmission.is_terminated() {
            resource = resource.for_readmission().map_or(resource, Arc::new);
        }
        if last
            .as_ref()
            .is_none_or(|last| resource.repeat > last.repeat || !is_listed_alike(last, &resource))
        {
            let list = EncodedList::of(&resource.slots);
            activity.last_sent.send_replace(Some((Arc::clone(&resource), Instant::now())));
            permit.send(list);
        }
        last = Some(resource);
    }
}

/// Returns when the kubelet has admitted the pods of the awaited slots, after one was found not to
/// be healthy. From then on its true health keeps a new pod from being scheduled for it.
async fn until_readmitted(
    mut resources: watch::Receiver<Arc<Resource>>,
    allocations: &AllocationTracker,
) {
    let _ = resources.wait_for(|resource| resource.for_readmission().is_some()).await;
    let are_admitted = || {
        let (resource, holds) = (Arc::clone(&resources.borrow()), allocations.holds());
        let mut slots = resource.awaited.keys().map(|id| (resource.resource_key(), id.clone()));
        slots.all(|held| holds.borrow().is_admitted(&held))
    };
    // Without an answer, the holds may be as an earlier run of the kubelet showed them.
    while !(allocations.refresh().await && are_admitted()) {
        sleep(READMISSION_POLL).await;
    }
    sleep(ADMISSION_TIME).await;
}

/// Returns all that the kubelet is told of a slot, or of a range of slots.
fn listed_fields<T>((id, slot): (T, &Slot)) -> (T, bool, Option<u32>) {
    (id, slot.health == Health::Healthy, slot.numa_node)
}

/// Returns whether the kubelet would get the same list for both. Replicas are compared one by one
/// only if their ranges differ.
fn is_listed_alike(
    Resource { slots: old, .. }: &Resource,
    Resource { slots: new, .. }: &Resource,
) -> bool {
    old.difference(new).map(listed_fields).eq(new.difference(old).map(listed_fields))
        || slots_only_in(old, new).eq(slots_only_in(new, old))
}

fn slots_only_in<'a>(
    own: &'a SlotMap<Slot>,
    other: &'a SlotMap<Slot>,
) -> impl Iterator<Item = (SlotId, bool, Option<u32>)> {
    let ranges = own.difference(other);
    ranges.flat_map(|(range, slot)| range.ids().map(move |id| listed_fields((id, slot))))
}
