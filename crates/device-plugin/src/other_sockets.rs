//! This module follows the sockets of other plugins, which show at once when one comes or goes.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use devplug_node::{NodeContext, watch_sockets};
use devplug_sdk::ResourceName;
use futures_util::future::OptionFuture;
use tokio::sync::watch;
use tokio::time::Instant;

/// A socket is remembered for this long after its removal, because PodResources may show only later
/// that its plugin had taken a name.
const REMEMBER_FOR: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct OtherSocket {
    pub(crate) path: PathBuf,
    pub(crate) created: SystemTime,
    /// The resource that the socket's name stands for.
    pub(crate) resource: Option<ResourceName>,
    pub(crate) removed: Option<Instant>,
}

impl OtherSocket {
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        (&self.path, self.created) == (&other.path, other.created)
    }
}

/// Returns the time at which a socket was bound.
pub(crate) fn created(socket: &Path) -> Option<SystemTime> {
    socket.metadata().and_then(|file| file.modified()).ok()
}

/// Returns a channel with the sockets that exist, and those that were removed a moment ago.
pub(crate) fn watch(
    node: &NodeContext,
    resource_of_socket: fn(&str) -> Option<ResourceName>,
) -> watch::Receiver<Vec<OtherSocket>> {
    let layout = Arc::clone(&node.layout);
    let registry = Some(layout.registry_dir()).filter(|dir| dir.is_dir());
    let (mut plugin_events, mut registry_events) =
        (node.socket_events.clone(), registry.map(watch_sockets));
    let list = move || {
        let describe = |path: PathBuf| {
            let resource = resource_of_socket(path.file_name()?.to_str()?);
            Some(OtherSocket { created: created(&path)?, path, resource, removed: None })
        };
        Vec::from_iter(layout.other_plugins_sockets().into_iter().filter_map(describe))
    };
    let (sender, sockets) = watch::channel(list());
    tokio::spawn(async move {
        loop {
            tokio::select! {
                Ok(()) = plugin_events.changed() => {}
                Some(Ok(())) = OptionFuture::from(registry_events.as_mut().map(watch::Receiver::changed)) => {}
                else => return,
            }
            let mut all = list();
            sender.send_if_modified(|known| {
                for socket in known.iter() {
                    let removed = socket.removed.unwrap_or_else(Instant::now);
                    if removed.elapsed() < REMEMBER_FOR
                        && !all.iter().any(|one| one.is_same(socket))
                    {
                        all.push(OtherSocket { removed: Some(removed), ..socket.clone() });
                    }
                }
                std::mem::replace(known, all) != *known
            });
        }
    });
    sockets
}
