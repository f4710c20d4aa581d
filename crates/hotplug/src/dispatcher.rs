//! This module passes each event to the subscriptions that want it.

use std::sync::{Arc, Mutex, Weak};

use devplug_sdk::Event;

use crate::subscription::{Notification, Subscription, lock};

/// The list of subscriptions, which the event sources share.
#[derive(Debug, Clone, Default)]
pub(crate) struct Dispatcher {
    subscriptions: Arc<Mutex<Vec<Weak<Subscription>>>>,
}

impl Dispatcher {
    pub(crate) fn subscribe(&self) -> Arc<Subscription> {
        let subscription = Arc::new(Subscription::new(Vec::new()));
        lock(&self.subscriptions).push(Arc::downgrade(&subscription));
        subscription
    }

    pub(crate) fn wants(&self, event: &Event) -> bool {
        lock(&self.subscriptions)
            .iter()
            .filter_map(Weak::upgrade)
            .any(|subscription| subscription.wants(event))
    }

    pub(crate) fn deliver(&self, notification: &Notification) {
        lock(&self.subscriptions)
            .retain(|weak| weak.upgrade().inspect(|m| m.deliver(notification)).is_some());
    }
}
