//! Passes each event to the subscriptions that want it.

use std::sync::{Arc, Mutex, Weak};

use devplug_sdk::Event;

use crate::subscription::{Mailbox, Notice, lock};

/// The list of subscriptions, which the event sources share.
#[derive(Debug, Clone, Default)]
pub(crate) struct Dispatcher {
    mailboxes: Arc<Mutex<Vec<Weak<Mailbox>>>>,
}

impl Dispatcher {
    pub(crate) fn subscribe(&self) -> Arc<Mailbox> {
        let mailbox = Arc::new(Mailbox::new(Vec::new()));
        lock(&self.mailboxes).push(Arc::downgrade(&mailbox));
        mailbox
    }

    pub(crate) fn wants(&self, event: &Event) -> bool {
        lock(&self.mailboxes).iter().filter_map(Weak::upgrade).any(|mailbox| mailbox.wants(event))
    }

    pub(crate) fn deliver(&self, notice: &Notice) {
        lock(&self.mailboxes)
            .retain(|weak| weak.upgrade().inspect(|m| m.deliver(notice)).is_some());
    }
}
