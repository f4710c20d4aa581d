//! These are the counters of this front end.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;
use strum::{IntoStaticStr, VariantArray};

/// The reason why a registration ended. The variants give the values of the label `cause`, which
/// are public.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    thiserror::Error,
    IntoStaticStr,
    VariantArray,
)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum DisconnectCause {
    #[error("the kubelet stopped or restarted")]
    Kubelet,
    #[error("the stream ended")]
    Stream,
    #[error("our socket was deleted")]
    Socket,
    #[error("the plugin directory was replaced")]
    Directory,
    #[error("the kubelet does not believe our list")]
    #[strum(serialize = "disbelief")]
    ListMismatch,
    #[error("another plugin took the name")]
    #[strum(serialize = "rival")]
    OtherPlugin,
    #[error("another daemon of this instance served beside us")]
    Overlap,
}

#[derive(Debug)]
pub(crate) struct Metrics {
    disconnects: Family<[(&'static str, &'static str); 1], Counter>,
    /// Each Allocate that failed has cost a pod.
    pub(crate) refused_allocations: Counter,
}

impl Default for Metrics {
    fn default() -> Self {
        let metrics =
            Self { disconnects: Family::default(), refused_allocations: Counter::default() };
        // A series that starts at 1 shows no increase.
        DisconnectCause::VARIANTS.iter().for_each(|cause| drop(metrics.disconnects(*cause)));
        metrics
    }
}

impl Metrics {
    pub(crate) fn disconnects(&self, cause: DisconnectCause) -> Counter {
        self.disconnects.get_or_create_owned(&[("cause", cause.into())])
    }

    pub(crate) fn register(&self, registry: &mut Registry) {
        registry.register(
            "reconnects",
            "Registrations with the kubelet that ended",
            self.disconnects.clone(),
        );
        registry.register(
            "refused_allocations",
            "Allocate calls that failed",
            self.refused_allocations.clone(),
        );
    }
}
