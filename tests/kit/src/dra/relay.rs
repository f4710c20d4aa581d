//! This module relays plain HTTP/1.1, so that a test can observe and disturb the daemon's calls to
//! an API server.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::json;

type Hook = Box<dyn FnOnce() + Send>;

/// A TCP proxy in front of an API server. It runs until the test's process ends.
pub struct Relay {
    port: u16,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    requests: Vec<String>,
    /// The pending interceptions. Each has the method of the request that triggers it, a hook to
    /// run first, and whether to lose the reply.
    interceptions: Vec<(&'static str, Hook, bool)>,
    is_down: bool,
    clients: Vec<TcpStream>,
}

impl Relay {
    /// Passes connections on to a port of 127.0.0.1.
    pub fn to(server: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        let state = Arc::clone(&relay.state);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let mut locked = state.lock().unwrap();
                if let (false, Ok(server)) =
                    (locked.is_down, TcpStream::connect(("127.0.0.1", server)))
                {
                    locked.clients.push(client.try_clone().unwrap());
                    connect(client, server, Arc::clone(&state));
                }
            }
        });
        relay
    }

    /// Returns a kubeconfig that points at this relay.
    pub fn kubeconfig(&self) -> String {
        json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "contexts": [{ "name": "test", "context": { "cluster": "test", "user": "test" } }],
            "clusters": [{ "name": "test", "cluster": { "server": format!("http://127.0.0.1:{}", self.port) } }],
            "users": [{ "name": "test", "user": {} }],
        })
        .to_string()
    }

    /// Returns the first line of each request so far.
    pub fn requests(&self) -> Vec<String> {
        self.state.lock().unwrap().requests.clone()
    }

    /// Returns the first line of each request about ResourceSlices so far, other than dry runs.
    pub fn slice_requests(&self) -> Vec<String> {
        let is_real = |line: &String| line.contains("/resourceslices") && !line.contains("dryRun=");
        self.requests().into_iter().filter(is_real).collect()
    }

    /// Returns the method of each write of a ResourceSlice so far.
    pub fn writes(&self) -> Vec<String> {
        let lines = self.slice_requests().into_iter();
        lines
            .map(|line| line.split(' ').next().unwrap().to_owned())
            .filter(|method| method != "GET")
            .collect()
    }

    /// Returns how many watches have been opened.
    pub fn watches(&self) -> usize {
        self.requests().iter().filter(|line| line.contains("watch=true")).count()
    }

    /// Lets the next request of this method take effect, and then breaks its connection.
    pub fn lose_reply(&self, method: &'static str) {
        self.state.lock().unwrap().interceptions.push((method, Box::new(|| {}), true));
    }

    /// Runs `hook` before the next request of this method is passed on.
    pub fn before(&self, method: &'static str, hook: impl FnOnce() + Send + 'static) {
        self.state.lock().unwrap().interceptions.push((method, Box::new(hook), false));
    }

    /// Breaks all open connections. While `is_down` is set, each new connection is broken too.
    pub fn set_down(&self, is_down: bool) {
        let mut state = self.state.lock().unwrap();
        state.is_down = is_down;
        state.clients.drain(..).for_each(|client| drop(client.shutdown(Shutdown::Both)));
    }
}

fn connect(client: TcpStream, server: TcpStream, state: Arc<Mutex<State>>) {
    let is_lost = Arc::new(AtomicBool::new(false));
    let lose = Arc::clone(&is_lost);
    pump(&server, &client, move |_| !is_lost.load(SeqCst));
    pump(&client, &server, move |bytes| {
        // The client does not pipeline, so each request begins at the start of a read.
        let text = String::from_utf8_lossy(bytes);
        if let Some((line, _)) = text.split_once(" HTTP/1.1\r\n") {
            let mut state = state.lock().unwrap();
            state.requests.push(line.to_owned());
            if let Some(at) =
                state.interceptions.iter().position(|interception| line.starts_with(interception.0))
            {
                let (_, hook, loses) = state.interceptions.remove(at);
                drop(state);
                lose.store(loses, SeqCst);
                hook();
            }
        }
        true
    });
}

/// Copies bytes for as long as `passes` accepts them, and then breaks both connections.
fn pump(from: &TcpStream, to: &TcpStream, passes: impl Fn(&[u8]) -> bool + Send + 'static) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        let _ = to.set_nodelay(true);
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            if !passes(&buffer[..length]) || to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
    });
}
