//! This module implements as much of an API server as a DRA driver uses. It checks resource
//! versions, and validates nothing else.

use std::collections::BTreeMap;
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
    /// The resource version of the latest change to a ResourceSlice.
    version: u64,
    /// A counter whose change ends all watches.
    epoch: u64,
    is_uninstalled: bool,
}

fn failure(code: u16, reason: &str) -> (u16, Value) {
    let status = json!({ "kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": reason });
    (code, status)
}

impl Store {
    fn put(&mut self, mut slice: Value) -> Value {
        self.version += 1;
        slice["metadata"]["resourceVersion"] = json!(self.version.to_string());
        self.slices.insert(slice["metadata"]["name"].as_str().unwrap().to_owned(), slice.clone());
        slice
    }

    fn answer(&mut self, method: &str, target: &str, body: Value) -> (u16, Value) {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let (parent, last) = path.rsplit_once('/').unwrap();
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
            ("GET", _) if parent.ends_with("/resourceclaims") => {
                self.claims.get(last).map_or(failure(404, "NotFound"), |claim| (200, claim.clone()))
            }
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
        self.change(|store| store.claims.insert(name.to_owned(), claim));
    }

    /// Reserves a stored claim for a pod.
    pub fn reserve_claim(&self, name: &str, pod: &str) {
        let pods = json!([{ "resource": "pods", "name": pod, "uid": format!("uid-{pod}") }]);
        self.change(|store| store.claims.get_mut(name).unwrap()["status"]["reservedFor"] = pods);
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
            let epoch = store.epoch;
            let is_quiet = |store: &mut Store| store.version == since && store.epoch == epoch;
            let has_changed = self.shared.1.wait_while(store, is_quiet).unwrap().version != since;
            let event = json!({ "type": "MODIFIED", "object": { "metadata": {} } });
            return if has_changed { writeln!(stream, "{event}") } else { Ok(()) };
        }
        let body = serde_json::from_slice(&body).unwrap_or_default();
        let (code, answer) = self.change(|store| store.answer(method, target, body));
        stream.write_all(format!("{}{answer}", start(code)).as_bytes())
    }
}
