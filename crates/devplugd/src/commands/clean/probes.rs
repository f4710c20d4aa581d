//! This module answers `devplugd probe` for `devplugd clean --wait`.

use std::convert::Infallible;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::PathBuf;

use devplug_daemon::{Settings, control};
use devplug_node::socket;
use tokio::net::UnixListener;
use tokio::sync::watch;

/// Dropping this removes the socket.
struct SocketFile(PathBuf);

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// Binds a socket at once, and returns the future that reports `outcome` on it.
pub(super) fn serve(
    settings: &Settings,
    outcome: watch::Receiver<Result<(), String>>,
) -> io::Result<impl Future<Output = Infallible>> {
    DirBuilder::new().recursive(true).mode(0o755).create(&settings.run_dir)?;
    let path = control::new_cleaner_socket(settings);
    let (listener, file) = (UnixListener::bind(&path)?, SocketFile(path));
    fs::set_permissions(&file.0, PermissionsExt::from_mode(0o600))?;
    Ok(async move {
        let _file = file;
        let answer = |stream| {
            let readiness = outcome.borrow().clone().map(|()| "the node is clean".to_owned());
            control::answer_probe(stream, readiness)
        };
        socket::accept_loop(listener, answer).await
    })
}
