//! Passes PreStartContainer on to a backend. Unlike admission it holds up only its own container.

use std::time::Duration;

use devplug_inventory::SlotId;
use devplug_sdk::{DeviceId, ResourceName};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

/// The kubelet gives up after 30 s, and would then show no reason of ours.
const LIMIT: Duration = Duration::from_secs(28);

/// A front end sends its requests to a backend's pipeline through this.
pub type Preparer = mpsc::Sender<Preparation>;

/// Asks a backend to prepare the devices of a container that is about to start.
#[derive(Debug)]
pub struct Preparation {
    /// The resource that they were granted as.
    pub resource: ResourceName,
    /// The container has each to itself.
    pub devices: Vec<DeviceId>,
    /// Takes the outcome. Once it is closed the container may start by another daemon's leave, so
    /// the work must stop.
    pub done: oneshot::Sender<Result<(), String>>,
}

impl Preparation {
    /// Has `preparer` prepare the devices of these slots, and waits for it.
    pub async fn ask(
        preparer: &Preparer,
        resource: &ResourceName,
        slots: &[SlotId],
    ) -> Result<(), String> {
        // Resetting a shared device would take it from under its other containers.
        let whole =
            slots.iter().filter(|slot| !slot.is_replica()).map(|slot| slot.as_str().parse());
        let devices = whole.collect::<Result<Vec<DeviceId>, _>>().map_err(|e| e.to_string())?;
        if devices.is_empty() {
            return Ok(());
        }
        let (done, outcome) = oneshot::channel();
        let exchange = async {
            // If this fails, so does the next line.
            let _ = preparer.send(Self { resource: resource.clone(), devices, done }).await;
            outcome.await.unwrap_or_else(|_| Err("the backend was stopped".to_owned()))
        };
        let late = |_| Err(format!("the backend did not finish within {LIMIT:?}"));
        timeout(LIMIT, exchange).await.unwrap_or_else(late)
    }
}
