//! This module tests the supervisor against backends that misbehave. This executable is also the
//! worker.
#![allow(clippy::unwrap_used, clippy::panic)]

use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use devplug_sdk::*;
use devplug_worker::{Launch, Supervisor};
use libtest_mimic::{Arguments, Trial};

/// The worker's socket, for writing what the SDK's types would not allow.
static SOCKET: OnceLock<UnixStream> = OnceLock::new();

/// This backend misbehaves as the notes of a scan say.
struct Faulty;

impl Backend for Faulty {
    fn describe() -> Description {
        Description::default()
    }

    fn open(_: Setup, _: Arc<dyn Host>) -> Result<Self, Error> {
        Ok(Self)
    }

    fn scan(&mut self, request: ScanRequest) -> Result<Snapshot, Error> {
        let send = |bytes: &[u8]| SOCKET.get().unwrap().write_all(bytes).unwrap();
        match request.notes.keys().next().map(String::as_str) {
            None => return Ok(Snapshot::default()),
            Some("error") => return Err(Error::failed("no luck")),
            Some("panic") => panic!("on purpose"),
            Some("panic on a thread") => drop(std::thread::spawn(|| panic!("on purpose"))),
            Some("garbage") => send(b"\0\0\0\x02\xff\xff"),
            Some("huge message") => send(b"\x7f\0\0\0"),
            // These bytes are a snapshot with a fault of the device "a,b".
            Some("bad ID") => send(b"\0\0\0\x09\x22\x07\x12\x05\x0a\x03a,b"),
            Some("wrong reply") => send(b"\0\0\0\x02\x1a\0"),
            Some(_) => {}
        }
        loop {
            std::thread::park();
        }
    }

    fn edits(&mut self, _: EditsRequest) -> Result<ResourceEdits, Error> {
        Err(Error::failed("it has no devices"))
    }
}

async fn fails_and_recovers(fault: &str, reason: &str) {
    let patient = Duration::from_secs(60);
    let launch = |timeout| Launch {
        backend: "faulty".into(),
        args: vec!["worker".into()],
        setup: Setup { timeout, ..Default::default() },
    };
    let mut supervisor = Supervisor::new(launch(patient));
    supervisor.scan(ScanRequest::default(), None).await.unwrap();

    supervisor.configure(launch(if fault == "hang" { Duration::from_millis(50) } else { patient }));
    let notes = [(fault.to_owned(), String::new())].into();
    let outage = supervisor
        .scan(ScanRequest { notes, ..Default::default() }, None)
        .await
        .unwrap_err()
        .to_string();
    assert!(outage.contains(reason), "{outage}");

    supervisor.configure(launch(patient));
    assert_eq!(
        supervisor.scan(ScanRequest::default(), None).await.unwrap().snapshot,
        Snapshot::default()
    );
}

fn main() {
    if std::env::args().nth(1).as_deref() == Some("worker") {
        SOCKET.set(std::io::stdin().as_fd().try_clone_to_owned().unwrap().into()).unwrap();
        return devplug_worker::serve("faulty", wire::answerer::<Faulty>).unwrap();
    }
    let cases = [
        ("error", "no luck"),
        ("panic", "exit status: 101"),
        ("panic on a thread", "exit status: 101"),
        ("hang", "did not answer within 50ms"),
        ("garbage", "sent a bad message"),
        ("huge message", "over 64 MiB"),
        ("bad ID", "\"a,b\" is not a device ID"),
        ("wrong reply", "the reply to another call"),
    ];
    let trials = cases.map(|(fault, reason)| {
        Trial::test(
            format!("{fault} ends the worker with a reason, and the next one works"),
            move || {
                tokio::runtime::Builder::new_current_thread()
                    .enable_all()
                    .build()?
                    .block_on(fails_and_recovers(fault, reason));
                Ok(())
            },
        )
    });
    libtest_mimic::run(&Arguments::from_args(), trials.into()).exit();
}
