//! This module keeps a copy of one object up to date.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures_util::StreamExt;
use kube::Client;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::core::Request;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::client::{ApiClient, ApiError, WATCH_LIMIT, WATCH_SECONDS};

/// A watch that has lasted this long resets the backoff.
const STABLE_AFTER: Duration = Duration::from_secs(30);

pub(crate) struct ObjectWatch {
    /// The URL path of the object's collection.
    pub(crate) collection: String,
    name: String,
    /// The latest resource version that `stored` reflects.
    version: AtomicU64,
    /// The object. This is `None` until it has been read, and JSON's null while it does not exist.
    pub(crate) stored: watch::Sender<Option<Arc<Value>>>,
}

fn resource_version(object: &Value) -> &str {
    object["metadata"]["resourceVersion"].as_str().unwrap_or_default()
}

impl ObjectWatch {
    pub(crate) fn new(collection: &str, name: &str) -> Self {
        Self {
            collection: collection.to_owned(),
            name: name.to_owned(),
            version: AtomicU64::new(0),
            stored: watch::Sender::default(),
        }
    }

    /// Returns the object, if it is known to exist.
    pub(crate) fn get(&self) -> Option<Arc<Value>> {
        self.stored.borrow().clone().filter(|object| !object.is_null())
    }

    /// Keeps `object` unless a later version is known. The reply to a write can overtake the watch.
    pub(crate) fn update(&self, object: Value) {
        if self.advance(&object) {
            self.stored.send_replace(Some(object.into()));
        }
    }

    /// Returns whether `object` is later than all that was seen before.
    fn advance(&self, object: &Value) -> bool {
        let Ok(version) = resource_version(object).parse() else { return true };
        self.version.fetch_max(version, Ordering::Relaxed) < version
    }

    /// Reads the object, and returns the resource version from which to watch it.
    pub(crate) async fn read(&self, api: &ApiClient) -> Result<String, ApiError> {
        let params = ListParams::default().fields(&self.selector());
        let mut list =
            api.json(&self.describe("read"), Request::new(&self.collection).list(&params)).await?;
        let object = list["items"].get_mut(0).map(Value::take).unwrap_or_default();
        self.stored.send_replace(Some(object.into()));
        self.version.store(resource_version(&list).parse().unwrap_or(0), Ordering::Relaxed);
        Ok(resource_version(&list).to_owned())
    }

    /// Follows the object. `report` gets each failure, and `None` whenever a watch is open.
    pub(crate) async fn run(
        &self,
        api: &ApiClient,
        backoff: ExponentialBuilder,
        report: impl Fn(Option<ApiError>),
    ) -> Infallible {
        let (mut version, mut delays) = (None, backoff.build());
        loop {
            let began = Instant::now();
            match self.follow(api, &mut version, &report).await {
                Err(ApiError { code: Some(410), .. }) => version = None,
                Err(error) => report(Some(error)),
                Ok(()) => {}
            }
            if began.elapsed() >= STABLE_AFTER {
                delays = backoff.build();
            }
            sleep(delays.next().unwrap_or_default()).await;
        }
    }

    /// Watches once. A watch resumes from `version`, so that a server which restarts gets no list
    /// that it does not need.
    async fn follow(
        &self,
        api: &ApiClient,
        version: &mut Option<String>,
        report: &impl Fn(Option<ApiError>),
    ) -> Result<(), ApiError> {
        let from = match version.take() {
            Some(known) => known,
            None => self.read(api).await?,
        };
        let from = version.insert(from);
        // The random part keeps the nodes from renewing their watches together.
        let seconds = WATCH_SECONDS - fastrand::u32(0..60);
        let params = WatchParams::default().fields(&self.selector()).timeout(seconds);
        let request = Request::new(&self.collection).watch(&params, from);
        let open = async |client: Client| {
            client.request_events::<Value>(request.map_err(kube::Error::BuildRequest)?).await
        };
        let mut events = api.call(&self.describe("watch"), open).await?.boxed();
        report(None);
        while let Ok(Some(event)) = timeout(WATCH_LIMIT, events.next()).await {
            match event {
                Ok(WatchEvent::Added(object) | WatchEvent::Modified(object)) => {
                    *from = resource_version(&object).to_owned();
                    self.update(object);
                }
                Ok(WatchEvent::Deleted(object)) => {
                    *from = resource_version(&object).to_owned();
                    if self.advance(&object) {
                        self.stored.send_replace(Some(Value::Null.into()));
                    }
                }
                Ok(WatchEvent::Bookmark(mark)) => *from = mark.metadata.resource_version,
                // A server that was restored from a backup may not know the version at all.
                Ok(WatchEvent::Error(_)) | Err(kube::Error::Api(_)) => {
                    *version = None;
                    break;
                }
                Err(_) => break,
            }
        }
        Ok(())
    }

    fn selector(&self) -> String {
        format!("metadata.name={}", self.name)
    }

    fn describe(&self, verb: &str) -> String {
        format!("{verb} {}/{}", self.collection.rsplit('/').next().unwrap_or_default(), self.name)
    }
}
