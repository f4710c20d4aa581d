//! This module works out why a registration ended or failed, counts the causes, and logs each once.

use std::collections::{BTreeMap, HashMap};
use std::mem::{Discriminant, discriminant};
use std::sync::Arc;

use devplug_node::socket::is_listening;
use devplug_node::{FileId, RegistrationState};
use tracing::{info, warn};

use crate::metrics::DisconnectCause;
use crate::plugin::PluginState;
use crate::register::RegisterError;

pub(crate) struct DisconnectReporter {
    plugin: Arc<PluginState>,
    /// A disconnect that is not logged yet, with the kubelet's socket at the time. A dying kubelet
    /// ends its streams first, so only the next attempt shows whether that was the cause.
    unlogged: Option<(DisconnectCause, Option<FileId>)>,
    disconnects: BTreeMap<DisconnectCause, u64>,
    last_error: Option<Discriminant<RegisterError>>,
    errors: HashMap<Discriminant<RegisterError>, u64>,
}

impl DisconnectReporter {
    pub(crate) fn new(plugin: Arc<PluginState>) -> Self {
        let (unlogged, disconnects, last_error, errors) = Default::default();
        Self { plugin, unlogged, disconnects, last_error, errors }
    }

    pub(crate) fn disconnected(&mut self, cause: DisconnectCause, kubelet: Option<FileId>) {
        self.unlogged = Some((cause, kubelet));
        self.plugin.registration.send_modify(|state| state.set_dropped(&cause.to_string()));
    }

    pub(crate) fn registered(&mut self) {
        self.log_disconnect(true);
        self.last_error = None;
        self.plugin.registration.send_modify(RegistrationState::set_registered);
        info!(resource = %self.plugin.name, "registered with the kubelet");
    }

    pub(crate) async fn attempt_failed(&mut self, error: &RegisterError) {
        let kind = discriminant(error);
        let count = *self.errors.entry(kind).and_modify(|count| *count += 1).or_insert(1);
        if self.last_error.replace(kind) == Some(kind) {
            return;
        }
        let socket = self.plugin.layout().kubelet_socket();
        let is_kubelet_up = is_listening(&socket).await;
        self.log_disconnect(is_kubelet_up);
        let (resource, cause) = (&self.plugin.name, error.to_string());
        if !is_kubelet_up || matches!(error, RegisterError::Dial(_) | RegisterError::Restarted) {
            info!(%resource, socket = socket.to_str(), cause, count, "waiting for the kubelet");
            self.plugin.set_obstacle(&format!("no kubelet answers at {}", socket.display()));
        } else {
            warn!(%resource, cause, count, "cannot register; trying again");
            self.plugin.set_obstacle(&cause);
        }
    }

    fn log_disconnect(&mut self, is_kubelet_up: bool) {
        let Some((mut cause, kubelet)) = self.unlogged.take() else { return };
        let is_same_kubelet =
            is_kubelet_up && FileId::of(&self.plugin.layout().kubelet_socket()) == kubelet;
        if !is_same_kubelet && cause != DisconnectCause::Directory {
            cause = DisconnectCause::Kubelet;
        }
        let count = *self.disconnects.entry(cause).and_modify(|count| *count += 1).or_insert(1);
        self.plugin.context.metrics.disconnects(cause).inc();
        self.plugin.registration.send_modify(|state| {
            state.last_drop.iter_mut().for_each(|(text, _)| *text = cause.to_string());
        });
        info!(resource = %self.plugin.name, cause = cause.to_string(), count, "lost the kubelet");
    }
}
