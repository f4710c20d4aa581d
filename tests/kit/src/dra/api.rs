//! This module implements as much of an API server as a DRA driver uses. It checks resource
//! versions and the size of a ResourceSlice, and drops the fields whose feature gates are off. The
//! limits are those of Kubernetes 1.35 and later.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use serde_json::{Value, json};

/// A stand-in API server, which runs until the test's process ends. Clones share one server.
#[derive(Clone)]
pub struct ApiServer {
    /// The port on 127.0.0.1 at which the server listens.
    pub port: u16,
    shared: Arc<(Mutex<Store>, Condvar)>,
}

#[derive(Default)]
struct Store {
    slices: BTreeMap<String, Value>,
    claims: BTreeMap<String, Value>,
    pods: BTreeMap<String, Value>,
    classes: Vec<Value>,
    /// The feature gates that are on, besides that of a claim's status.
    gates: BTreeSet<&'static str>,
    drops_claim_status: bool,
    /// Each request whose path contains one of these is forbidden.
    forbidden: Vec<&'static str>,
    /// The resource version of the latest change to a claim.
    claim_version: u64,
    /// The resource version of the latest change to a ResourceSlice.
    version: u64,
    /// A counter whose change ends all watches.
    epoch: u64,
    /// The epoch of the latest list, so that a watch which is still on its way ends too.
    listed_epoch: u64,
    is_uninstalled: bool,
}

fn failure(code: u16, reason: &str) -> (u16, Value) {
    let status = json!({ "kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": reason });
    (code, status)
}

/// Returns the name by which a query selects one object.
fn selected_name(query: &str) -> &str {
    query.split_once("metadata.name%3D").unwrap().1.split('&').next().unwrap()
}

impl Store {
    fn put(&mut self, mut slice: Value) -> Value {
        self.version += 1;
        slice["metadata"]["resourceVersion"] = json!(self.version.to_string());
        self.slices.insert(slice["metadata"]["name"].as_str().unwrap().to_owned(), slice.clone());
        slice
    }

    fn put_claim(&mut self, mut claim: Value) -> Value {
        self.claim_version += 1;
        claim["metadata"]["resourceVersion"] = json!(self.claim_version.to_string());
        self.claims.insert(claim["metadata"]["name"].as_str().unwrap().to_owned(), claim.clone());
        claim
    }

    /// Returns a ResourceSlice as the server would store it, or why it would not.
    fn admit(&self, mut slice: Value) -> Result<Value, (u16, Value)> {
        let devices = slice["spec"].get_mut("devices").and_then(Value::as_array_mut);
        let devices = devices.map(Vec::as_mut_slice).unwrap_or_default();
        for device in devices.iter_mut().filter_map(Value::as_object_mut) {
            device.retain(|field, _| match &**field {
                "taints" => self.gates.contains("DRADeviceTaints"),
                "allowMultipleAllocations" => self.gates.contains("DRAConsumableCapacity"),
                _ => true,
            });
            let taints = device.get_mut("taints").and_then(Value::as_array_mut);
            for taint in taints.into_iter().flatten().filter(|one| one["timeAdded"].is_null()) {
                // Each write has another time, which shows whether a client sends the old one back.
                taint["timeAdded"] = json!(format!("{}-01-01T00:00:00Z", 2000 + self.version));
            }
        }
        let has_taints = devices.iter().any(|device| device["taints"].is_array());
        match devices.len() <= if has_taints { 64 } else { 128 } {
            true => Ok(slice),
            false => Err(failure(422, "Invalid")),
        }
    }

    fn patch_status(&mut self, name: &str, mut patch: Value) -> (u16, Value) {
        let Some(mut claim) = self.claims.get(name).cloned() else {
            return failure(404, "NotFound");
        };
        if claim["metadata"]["resourceVersion"] != patch["metadata"]["resourceVersion"] {
            return failure(409, "Conflict");
        } else if !self.drops_claim_status {
            claim["status"]["devices"] = patch["status"]["devices"].take();
        }
        (200, self.put_claim(claim))
    }

    fn answer(&mut self, method: &str, target: &str, body: Value) -> (u16, Value) {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let (parent, last) = path.rsplit_once('/').unwrap();
        let body = match (method, self.forbidden.iter().any(|part| path.contains(part))) {
            (_, true) => Err(failure(403, "Forbidden")),
            ("POST" | "PUT", _) => self.admit(body),
            _ => Ok(body),
        };
        let body = match body {
            Ok(body) => body,
            Err(failure) => return failure,
        };
        let found = |object: Option<&Value>| {
            object.map_or(failure(404, "NotFound"), |one| (200, one.clone()))
        };
        let name = body["metadata"]["name"].as_str().unwrap_or(last);
        let stored = self.slices.get(name).map(|slice| &slice["metadata"]["resourceVersion"]);
        match (method, stored) {
            ("GET", _) if parent.ends_with("/nodes") => {
                (200, json!({ "metadata": { "name": last, "uid": "node-uid" } }))
            }
            ("GET", _) if parent.ends_with("/daemonsets") => match self.is_uninstalled {
                true => failure(404, "NotFound"),
                false => (200, json!({ "metadata": { "name": last } })),
            },
            ("GET", _) if parent.ends_with("/resourceclaims") => found(self.claims.get(last)),
            ("GET", _) if parent.ends_with("/pods") => found(self.pods.get(last)),
            ("GET", _) if last == "deviceclasses" => (200, json!({ "items": self.classes })),
            ("GET", _) if last == "resourceclaims" => {
                let items = Vec::from_iter(self.claims.get(selected_name(query)));
                (
                    200,
                    json!({ "metadata": { "resourceVersion": self.claim_version.to_string() }, "items": items }),
                )
            }
            ("PATCH", _) => self.patch_status(parent.rsplit('/').next().unwrap(), body),
            ("GET", _) => {
                let is_selected = |slice: &&Value| {
                    query.contains(&format!(
                        "driver%3D{}",
                        slice["spec"]["driver"].as_str().unwrap()
                    ))
                };
                let items = Vec::from_iter(self.slices.values().filter(is_selected));
                (
                    200,
                    json!({ "metadata": { "resourceVersion": self.version.to_string() }, "items": items }),
                )
            }
            ("POST", None) if query.contains("dryRun=All") => (201, body),
            ("POST", None) => (201, self.put(body)),
            ("POST", Some(_)) => failure(409, "AlreadyExists"),
            (_, None) => failure(404, "NotFound"),
            ("PUT", Some(version)) if *version == body["metadata"]["resourceVersion"] => {
                (200, self.put(body))
            }
            ("DELETE", Some(version)) if *version == body["preconditions"]["resourceVersion"] => {
                self.version += 1;
                (200, self.slices.remove(name).unwrap())
            }
            _ => failure(409, "Conflict"),
        }
    }
}

impl ApiServer {
    /// Starts a server that has no objects.
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { port: listener.local_addr().unwrap().port(), shared: Arc::default() };
        let serving = server.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let serving = serving.clone();
                thread::spawn(move || serving.serve(stream));
            }
        });
        server
    }

    /// Returns the ResourceSlices in the order of their names.
    pub fn slices(&self) -> Vec<Value> {
        self.change(|store| store.slices.values().cloned().collect())
    }

    /// Writes a ResourceSlice, as another client might.
    pub fn put_slice(&self, slice: Value) {
        self.change(|store| store.put(slice));
    }

    /// Deletes all ResourceSlices, as a kubelet does at its start.
    pub fn wipe(&self) {
        self.change(|store| (store.slices, store.version) = (BTreeMap::new(), store.version + 1));
    }

    /// Deletes every DaemonSet.
    pub fn uninstall(&self) {
        self.change(|store| store.is_uninstalled = true);
    }

    /// Ends all watches without an error.
    pub fn end_watches(&self) {
        self.change(|store| store.epoch += 1);
    }

    /// Stores a claim whose UID is `uid-<name>`, with `status.allocation.devices`.
    pub fn put_claim(&self, name: &str, devices: Value) {
        let claim = json!({
            "metadata": { "name": name, "namespace": "default", "uid": format!("uid-{name}") },
            "spec": {}, "status": { "allocation": { "devices": devices } },
        });
        self.change(|store| store.put_claim(claim));
    }

    /// Returns the claim of this name.
    pub fn claim(&self, name: &str) -> Value {
        self.change(|store| store.claims[name].clone())
    }

    /// Changes a stored claim, as another client might.
    pub fn edit_claim(&self, name: &str, edit: impl FnOnce(&mut Value)) {
        self.change(|store| {
            let mut claim = store.claims[name].clone();
            edit(&mut claim);
            store.put_claim(claim)
        });
    }

    /// Reserves a stored claim for one more pod.
    pub fn reserve_claim(&self, name: &str, pod: &str) {
        self.edit_claim(name, |claim| {
            let mut pods = claim["status"]["reservedFor"].as_array().cloned().unwrap_or_default();
            pods.push(json!({ "resource": "pods", "name": pod, "uid": format!("uid-{pod}") }));
            claim["status"]["reservedFor"] = pods.into();
        });
    }

    /// Stores a pod. `pod` has its spec and its status, and a UID if that is not `uid-<name>`.
    pub fn put_pod(&self, name: &str, mut pod: Value) {
        let uid = pod["metadata"]["uid"].as_str().map_or(format!("uid-{name}"), str::to_owned);
        pod["metadata"] = json!({ "name": name, "uid": uid });
        self.change(|store| store.pods.insert(name.to_owned(), pod));
    }

    /// Stores a DeviceClass with this spec.
    pub fn put_class(&self, name: &str, spec: Value) {
        self.change(|store| {
            store.classes.push(json!({ "metadata": { "name": name }, "spec": spec }))
        });
    }

    /// Restarts the server with these feature gates on. The others are off.
    pub fn set_gates(&self, gates: &[&'static str]) {
        self.set_gates_unseen(gates);
        self.end_watches();
    }

    /// Changes the gates and keeps the watches, as if another server of the cluster got the writes.
    pub fn set_gates_unseen(&self, gates: &[&'static str]) {
        self.change(|store| store.gates = gates.iter().copied().collect());
    }

    /// Turns off the one feature gate that is on by default, which is that of a claim's status.
    pub fn drop_claim_status(&self) {
        self.change(|store| store.drops_claim_status = true);
    }

    /// Forbids each request whose path contains `part`.
    pub fn forbid(&self, part: &'static str) {
        self.change(|store| store.forbidden.push(part));
    }

    /// Deletes the claim of this name.
    pub fn delete_claim(&self, name: &str) {
        self.change(|store| store.claims.remove(name));
    }

    fn change<T>(&self, change: impl FnOnce(&mut Store) -> T) -> T {
        let result = change(&mut self.shared.0.lock().unwrap());
        self.shared.1.notify_all();
        result
    }

    /// Answers one request, and then closes the connection.
    fn serve(&self, mut stream: TcpStream) -> io::Result<()> {
        let mut reader = BufReader::new(stream.try_clone()?);
        let head = (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let head = Vec::from_iter(head);
        let length =
            head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        reader.read_exact(&mut body)?;
        let Some((method, rest)) = head.first().and_then(|line| line.split_once(' ')) else {
            return Ok(());
        };
        let target = rest.trim_end_matches(" HTTP/1.1");
        let start = |code: u16| format!("HTTP/1.1 {code} -\r\nconnection: close\r\n\r\n");
        if let Some((_, rest)) =
            target.split_once("resourceVersion=").filter(|_| target.contains("watch=true"))
        {
            let since: u64 = rest.split('&').next().unwrap().parse().unwrap();
            let store = self.shared.0.lock().unwrap();
            stream.write_all(start(200).as_bytes())?;
            if target.contains("/resourceclaims?") {
                let changed = |store: &Store| {
                    let is_later = |claim: &&Value| {
                        claim["metadata"]["resourceVersion"]
                            .as_str()
                            .unwrap()
                            .parse::<u64>()
                            .unwrap()
                            > since
                    };
                    store.claims.get(selected_name(target)).filter(is_later).cloned()
                };
                let store =
                    self.shared.1.wait_while(store, |store| changed(store).is_none()).unwrap();
                return writeln!(
                    stream,
                    "{}",
                    json!({ "type": "MODIFIED", "object": changed(&store) })
                );
            }
            let epoch = store.listed_epoch;
            let is_quiet = |store: &mut Store| store.version == since && store.epoch == epoch;
            let has_changed = self.shared.1.wait_while(store, is_quiet).unwrap().version != since;
            let event = json!({ "type": "MODIFIED", "object": { "metadata": {} } });
            return if has_changed { writeln!(stream, "{event}") } else { Ok(()) };
        }
        let body = serde_json::from_slice(&body).unwrap_or_default();
        let (code, answer) = self.change(|store| {
            if method == "GET" && target.contains("/resourceslices") {
                store.listed_epoch = store.epoch;
            }
            store.answer(method, target, body)
        });
        stream.write_all(format!("{}{answer}", start(code)).as_bytes())
    }
}
