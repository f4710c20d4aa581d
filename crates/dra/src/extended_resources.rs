//! This background task checks that a DeviceClass serves each of the config's extended resources. The
//! API server silently drops the field that says so if its feature gate is off.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use devplug_node::Backoff;
use tokio::time::timeout;

use crate::context::Context;

const FEATURE: &str = "DRAExtendedResource";
/// Helm may create a DeviceClass a little after the daemon has started.
const FIRST_RETRY: Duration = Duration::from_secs(1);
const INTERVAL: Duration = Duration::from_secs(300);

pub(crate) async fn check(context: Arc<Context>) -> Infallible {
    let mut settings = context.settings.subscribe();
    let mut backoff = Backoff::with_jitter(FIRST_RETRY, INTERVAL);
    loop {
        let wanted = settings.borrow_and_update().extended_resources.clone();
        let delay = match problem(&context, Vec::from_iter(wanted)).await {
            Some(message) => {
                context.limitations.set(FEATURE, message, true);
                backoff.next_delay()
            }
            None => {
                context.limitations.clear(FEATURE);
                INTERVAL
            }
        };
        if timeout(delay, settings.changed()).await.is_ok() {
            backoff.reset();
        }
    }
}

async fn problem(context: &Context, mut missing: Vec<String>) -> Option<String> {
    if !missing.is_empty() {
        match context.api.device_classes().await {
            Ok(classes) => missing
                .retain(|name| classes.values().all(|spec| spec["extendedResourceName"] != **name)),
            Err(failure) => return Some(failure.reason),
        }
    }
    (!missing.is_empty()).then(|| {
        let names = missing.join(", ");
        format!("no DeviceClass has the extendedResourceName {names}, so pods that ask for it stay Pending; turn the feature gate on, and apply the class again")
    })
}
