//! This module serves the metrics on the port that the config names.
//!
//! An old pod and a new one share the host's ports, so only the leader listens.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use devplug_node::socket::accept_loop;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::text::render;
use crate::daemon::Daemon;

const BIND_RETRY_INTERVAL: Duration = Duration::from_millis(250);
/// This many failures are not logged, because the previous leader may need a moment to close the
/// port.
const QUIET_RETRIES: u32 = 8;
const MAX_CONNECTIONS: usize = 16;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);

/// Listens while this daemon is the leader and the config has an address. This never returns.
pub(crate) async fn serve(daemon: Arc<Daemon>) {
    let (mut configs, mut leadership) =
        (daemon.config.subscribe(), daemon.node.election.leadership());
    loop {
        let (address, is_leader) = (configs.borrow().metrics, *leadership.borrow());
        let listener = async { listen(&daemon, address.filter(|_| is_leader)?).await };
        tokio::select! {
            Some(never) = listener => match never {},
            _ = configs.wait_for(|config| config.metrics != address) => {}
            _ = leadership.wait_for(|now| *now != is_leader) => {}
        }
    }
}

async fn listen(daemon: &Arc<Daemon>, address: SocketAddr) -> Option<Infallible> {
    let listener = bind(address).await;
    info!(address = %listener.local_addr().unwrap_or(address), "serving metrics");
    // The oldest connection is first. Each flag says whether the connection's request has arrived.
    let mut connections: Vec<(CancellationToken, Arc<AtomicBool>)> = Vec::new();
    let handle = |stream: TcpStream| {
        connections.retain(|(ended, _)| !ended.is_cancelled());
        if connections.len() == MAX_CONNECTIONS {
            // A client that sends nothing must not keep a scrape out.
            let idle = connections
                .iter()
                .position(|(_, has_request)| !has_request.load(Ordering::Relaxed));
            connections.remove(idle.unwrap_or(0)).0.cancel();
        }
        let (ended, has_request) = (CancellationToken::new(), Arc::<AtomicBool>::default());
        connections.push((ended.clone(), Arc::clone(&has_request)));
        let connection = serve_connection(stream, Arc::clone(daemon), has_request);
        async move {
            ended.run_until_cancelled(connection).await;
            ended.cancel();
        }
    };
    Some(accept_loop(listener, handle).await)
}

async fn serve_connection(stream: TcpStream, daemon: Arc<Daemon>, has_request: Arc<AtomicBool>) {
    let service = service_fn(move |request| {
        has_request.store(true, Ordering::Relaxed);
        answer(request, Arc::clone(&daemon))
    });
    let connection =
        http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
    let _ = timeout(CONNECTION_TIMEOUT, connection).await;
}

/// Retries until the port is free. Devices matter more than their metrics, so a port that is taken
/// is no reason to exit.
async fn bind(address: SocketAddr) -> TcpListener {
    let mut failures: u32 = 0;
    loop {
        match TcpListener::bind(address).await {
            Ok(listener) => return listener,
            Err(error) if failures == QUIET_RETRIES => {
                warn!(%address, %error, "cannot serve metrics; trying again");
            }
            Err(_) => {}
        }
        failures = failures.saturating_add(1);
        sleep(BIND_RETRY_INTERVAL).await;
    }
}

async fn answer<B>(request: Request<B>, daemon: Arc<Daemon>) -> std::io::Result<Response<String>> {
    let mut response = Response::new("The metrics are at /metrics.\n".to_owned());
    match (request.method(), request.uri().path()) {
        (&Method::GET | &Method::HEAD, "/metrics") => {
            *response.body_mut() = daemon.report(render).await?;
        }
        (_, "/metrics") => *response.status_mut() = StatusCode::METHOD_NOT_ALLOWED,
        _ => *response.status_mut() = StatusCode::NOT_FOUND,
    }
    let kind = HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
    response.headers_mut().insert(CONTENT_TYPE, kind);
    Ok(response)
}
