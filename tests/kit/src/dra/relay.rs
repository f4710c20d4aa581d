//! A relay for plain HTTP/1.1, which sees and disturbs the daemon's calls to an API server.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::json;

type Hook = Box<dyn FnOnce() + Send>;

/// It runs until the test's process ends.
pub struct Relay {
    port: u16,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    requests: Vec<String>,
    /// For the next request of a method: what to do first, and whether to lose the reply.
    traps: Vec<(&'static str, Hook, bool)>,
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

    /// A kubeconfig that leads through it.
    pub fn kubeconfig(&self) -> String {
        json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "contexts": [{ "name": "test", "context": { "cluster": "test", "user": "test" } }],
            "clusters": [{ "name": "test", "cluster": { "server": format!("http://127.0.0.1:{}", self.port) } }],
            "users": [{ "name": "test", "user": {} }],
        })
        .to_string()
    }

    /// The first line of each request so far.
    pub fn requests(&self) -> Vec<String> {
        self.state.lock().unwrap().requests.clone()
    }

    /// The method of each write so far.
    pub fn writes(&self) -> Vec<String> {
        let methods =
            self.requests().into_iter().map(|line| line.split(' ').next().unwrap().to_owned());
        methods.filter(|method| method != "GET").collect()
    }

    /// How many watches have been opened.
    pub fn watches(&self) -> usize {
        self.requests().iter().filter(|line| line.contains("watch=true")).count()
    }

    /// The next request of this method takes effect, and then its connection breaks.
    pub fn lose_reply(&self, method: &'static str) {
        self.state.lock().unwrap().traps.push((method, Box::new(|| {}), true));
    }

    /// The next request of this method waits for `hook`.
    pub fn before(&self, method: &'static str, hook: impl FnOnce() + Send + 'static) {
        self.state.lock().unwrap().traps.push((method, Box::new(hook), false));
    }

    /// Whether each of those has met its request.
    pub fn is_spent(&self) -> bool {
        self.state.lock().unwrap().traps.is_empty()
    }

    /// Breaks all connections, and while it is down each new one.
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
        // The client does not pipeline, so a request starts a read.
        let text = String::from_utf8_lossy(bytes);
        if let Some((line, _)) = text.split_once(" HTTP/1.1\r\n") {
            let mut state = state.lock().unwrap();
            state.requests.push(line.to_owned());
            if let Some(at) = state.traps.iter().position(|trap| line.starts_with(trap.0)) {
                let (_, hook, loses) = state.traps.remove(at);
                drop(state);
                lose.store(loses, SeqCst);
                hook();
            }
        }
        true
    });
}

/// Copies for as long as `passes` says so, and then breaks both connections.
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
