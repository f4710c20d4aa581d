//! This module passes a driver's devices on to the API server while this daemon leads.

use std::convert::Infallible;
use std::time::Duration;

use devplug_k8s::names;
use devplug_k8s::resource_slices::{Pool, Pools, ResourceSlicePublisher};
use devplug_node::Backoff;

use crate::devices::{Backends, devices_of};
use crate::driver::Driver;

const FIRST_DELAY: Duration = Duration::from_millis(10);
const LONGEST_DELAY: Duration = Duration::from_secs(5);

pub(crate) fn publisher(
    Driver { name, context, publication, .. }: &Driver,
) -> ResourceSlicePublisher<'_> {
    let backoff = Backoff::with_jitter(FIRST_DELAY, LONGEST_DELAY).policy();
    ResourceSlicePublisher::new(
        &context.api,
        name,
        &context.resource_slice_writes,
        publication,
        backoff,
    )
}

pub(crate) async fn keep_published(
    driver: &Driver,
    publisher: &mut ResourceSlicePublisher<'_>,
) -> Infallible {
    let Driver { name, context, registration, .. } = driver;
    let node = match context.node_name() {
        Ok(node) => node,
        Err(reason) => {
            publisher.set_obstacle(reason.to_owned());
            return std::future::pending().await;
        }
    };
    // ResourceSlices would draw pods that a kubelet which has never found this driver could not
    // start.
    let _ = registration.subscribe().wait_for(|state| state.is_registered).await;
    let (mut leadership, mut backends) =
        (context.node.election.leadership(), context.backends.subscribe());
    let mut wanted = Pools::new();
    loop {
        let _ = leadership.wait_for(|is_leader| *is_leader).await;
        wanted = pools(&backends.borrow_and_update(), node, name, &wanted);
        let changed = async {
            let _ =
                backends.wait_for(|backends| pools(backends, node, name, &wanted) != wanted).await;
        };
        tokio::select! {
            _ = leadership.wait_for(|is_leader| !is_leader) => {}
            () = publisher.publish_until(node, &wanted, changed) => {}
        }
    }
}

fn pools(backends: &Backends, node: &str, driver: &str, previous: &Pools) -> Pools {
    let pools = backends.iter().map(|(backend, offered)| {
        let name = names::pool(node, backend);
        let previous = previous.get(&name).and_then(Option::as_ref);
        let pool =
            offered.as_ref().map(|all| Pool::new(backend, devices_of(all, driver), previous));
        (name, pool)
    });
    pools.collect()
}
