//! Reads USB serial numbers without waiting on them.
//!
//! The read takes the device's lock, which a hub holds for as long as a faulty device below it
//! fails to enumerate. So each number is read once, on a thread.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use devplug_sdk::Host;
use devplug_sysfs::{Dir, Result, UsbDevice};

/// A scan waits this long for a new device. A later answer prompts another scan.
const PATIENCE: Duration = Duration::from_millis(250);

pub(crate) struct Serials {
    host: Arc<dyn Host>,
    /// By directory and inode, which tells a device from the next one on its port.
    known: BTreeMap<(PathBuf, u64), Reading>,
}

enum Reading {
    Pending(mpsc::Receiver<Result<Option<String>>>),
    Done(Option<String>),
}

impl Serials {
    pub(crate) fn new(host: Arc<dyn Host>) -> Self {
        Self { host, known: BTreeMap::new() }
    }

    /// The serial number of the device at `dir`, if it has one, or why that is not known yet.
    pub(crate) fn get(&mut self, dir: &Dir) -> std::result::Result<Option<String>, String> {
        let key = (dir.path().to_owned(), dir.inode());
        let (answer, patience) = match self.known.remove(&key) {
            Some(Reading::Done(serial)) => return Ok(self.done(key, serial)),
            Some(Reading::Pending(answer)) => (answer, Duration::ZERO),
            None => (self.start(dir.clone()), PATIENCE),
        };
        match answer.recv_timeout(patience) {
            Ok(serial) => Ok(self.done(key, serial.map_err(|error| error.to_string())?)),
            Err(error) => {
                if error == mpsc::RecvTimeoutError::Timeout {
                    self.known.insert(key, Reading::Pending(answer));
                }
                Err(format!("the kernel is busy with USB device {}", dir.name()))
            }
        }
    }

    /// Forgets the devices that are gone.
    pub(crate) fn prune(&mut self) {
        self.known.retain(|(path, inode), _| Dir::new(path.clone()).inode() == *inode);
    }

    fn done(&mut self, key: (PathBuf, u64), serial: Option<String>) -> Option<String> {
        self.known.insert(key, Reading::Done(serial.clone()));
        serial
    }

    fn start(&self, dir: Dir) -> mpsc::Receiver<Result<Option<String>>> {
        let (sender, answer) = mpsc::channel();
        let (host, started) = (Arc::clone(&self.host), std::time::Instant::now());
        // If no thread can be had, the channel closes and the next scan tries again.
        let _ = thread::Builder::new().name("usb-serial".into()).spawn(move || {
            let _ = sender.send(UsbDevice::serial(&dir));
            if started.elapsed() >= PATIENCE {
                host.wake();
            }
        });
        answer
    }
}
