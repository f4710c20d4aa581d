//! This module is the client of the API server. It reads and opens nothing before the first call.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::resource::v1::ResourceClaim;
use kube::config::KubeConfigOptions;
use kube::{Client, Config};
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::timeout;
use tracing::debug;

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
pub(crate) const WATCH_SECONDS: u32 = 290;
/// A watch that the server has not ended after this long is dead.
pub(crate) const WATCH_LIMIT: Duration = Duration::from_secs(300);

/// A request whose answer is read as plain JSON. That spares the binary the code for whole Nodes
/// and Pods, of which only a few fields matter.
pub(crate) type JsonRequest = Result<http::Request<Vec<u8>>, kube::core::request::Error>;

/// The client connects on the first call, and again after a call that got no answer.
#[derive(Default)]
pub struct ApiClient(Mutex<Option<Client>>);

/// The error of a call that did not succeed. A write may have taken effect all the same.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ApiError {
    /// The HTTP status, if there was an answer.
    pub(crate) code: Option<u16>,
    /// A message that describes the failure.
    pub reason: String,
}

impl ApiError {
    pub(crate) fn new(reason: impl Into<String>) -> Self {
        Self { code: None, reason: reason.into() }
    }

    /// Returns whether the daemon's account lacks the right for the call.
    pub fn is_forbidden(&self) -> bool {
        self.code == Some(403)
    }
}

impl ApiClient {
    /// Runs `call` with a timeout. The message of an error starts with "cannot" and `what`.
    pub(crate) async fn call<T, F>(
        &self,
        what: &str,
        call: impl FnOnce(Client) -> F,
    ) -> Result<T, ApiError>
    where
        F: Future<Output = kube::Result<T>>,
    {
        debug!(what, "calling the API server");
        let (code, cause) = match timeout(CALL_TIMEOUT, call(self.client().await?)).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(kube::Error::Api(status))) => (Some(status.code), status.message),
            Ok(Err(error)) => (None, root_cause(error)),
            Err(_) => (None, format!("no answer within {CALL_TIMEOUT:?}")),
        };
        debug!(code, cause, "a call has failed");
        if matches!(code, None | Some(401)) {
            // The client's connections may be dead, or its credentials may have been replaced.
            self.0.lock().await.take();
        }
        Err(ApiError { code, reason: format!("cannot {what}: {cause}") })
    }

    /// Sends `request` as [`call`](Self::call) does.
    pub(crate) async fn json(&self, what: &str, request: JsonRequest) -> Result<Value, ApiError> {
        let send = async |client: Client| {
            client.request(request.map_err(kube::Error::BuildRequest)?).await
        };
        self.call(what, send).await.map(Value::Object)
    }

    /// Returns a ResourceClaim, or `None` if it does not exist or a later claim has its name.
    pub async fn claim(
        &self,
        namespace: &str,
        name: &str,
        uid: &str,
    ) -> Result<Option<ResourceClaim>, ApiError> {
        let get = async |client: Client| {
            kube::Api::<ResourceClaim>::namespaced(client, namespace).get_opt(name).await
        };
        let claim = self.call("read the claim", get).await?;
        Ok(claim.filter(|claim| claim.metadata.uid.as_deref() == Some(uid)))
    }

    /// Returns the spec of each DeviceClass, by its name.
    pub async fn device_classes(&self) -> Result<BTreeMap<String, Value>, ApiError> {
        let all = kube::core::Request::new("/apis/resource.k8s.io/v1/deviceclasses");
        let list = self.json("list DeviceClasses", all.list(&Default::default())).await?;
        let named = |class: &Value| {
            Some((class["metadata"]["name"].as_str()?.to_owned(), class["spec"].clone()))
        };
        Ok(list["items"].as_array().into_iter().flatten().filter_map(named).collect())
    }

    /// Returns whether a DaemonSet exists, is not being deleted, and may be read by this account.
    pub async fn may_read_daemon_set(&self, namespace: &str, name: &str) -> Result<bool, ApiError> {
        let all =
            kube::core::Request::new(format!("/apis/apps/v1/namespaces/{namespace}/daemonsets"));
        match self.json("read the DaemonSet", all.get(name, &Default::default())).await {
            Ok(set) => Ok(set["metadata"]["deletionTimestamp"].is_null()),
            Err(ApiError { code: Some(401 | 403 | 404), .. }) => Ok(false),
            Err(error) => Err(error),
        }
    }

    pub(crate) async fn client(&self) -> Result<Client, ApiError> {
        let mut cached = self.0.lock().await;
        let client = match cached.take() {
            Some(client) => client,
            None => connect().await.map_err(ApiError::new)?,
        };
        Ok(cached.insert(client).clone())
    }
}

/// Returns the URL path of a namespace's ResourceClaims.
pub(crate) fn claims_path(namespace: &str) -> String {
    format!("/apis/resource.k8s.io/v1/namespaces/{namespace}/resourceclaims")
}

/// Returns the builder of requests for a namespace's pods.
pub(crate) fn pods_of(namespace: &str) -> kube::core::Request {
    kube::core::Request::new(format!("/api/v1/namespaces/{namespace}/pods"))
}

/// Creates a client from `KUBECONFIG` or the pod's service account. `~/.kube/config` does not
/// count, because a daemon should not come by an admin's credentials by chance.
async fn connect() -> Result<Client, String> {
    let mut config = match std::env::var_os("KUBECONFIG").filter(|path| !path.is_empty()) {
        Some(path) => Config::from_kubeconfig(&KubeConfigOptions::default())
            .await
            .map_err(|error| format!("cannot use KUBECONFIG {path:?}: {}", root_cause(error)))?,
        None => Config::incluster().map_err(|error| {
            format!("KUBECONFIG is not set, and there is no service account: {error}")
        })?,
    };
    // kube's retry would repeat a write, where the caller must read again first.
    config.default_retry = false;
    // rustls panics if it must choose, and any crate in a build may bring a second provider.
    #[allow(
        deprecated,
        reason = "it has no post-quantum key exchange, but it is kube's default and small"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Client::try_from(config).map_err(|error| format!("cannot use the credentials: {error}"))
}

fn root_cause(error: impl Into<anyhow::Error>) -> String {
    error.into().root_cause().to_string()
}
