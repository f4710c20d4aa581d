//! This module controls and observes a running daemon and its workers.

use std::fs;
use std::process::{Child, Command, ExitStatus};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::{eventually, eventually_eq};

/// A running `devplugd run`. Dropping this value kills the process, and prints its log if the test
/// is failing.
#[derive(Debug)]
pub struct Daemon {
    child: Child,
    log: NamedTempFile,
}

/// A process that a test started, directly or not.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Process(i32);

impl Daemon {
    /// Starts `command` and captures its standard error as the log.
    pub fn start(mut command: Command) -> Self {
        let log = tempfile::Builder::new().append(true).tempfile().unwrap();
        Self { child: command.stderr(log.as_file().try_clone().unwrap()).spawn().unwrap(), log }
    }

    /// Starts `command` without capturing its standard error.
    pub fn start_unlogged(mut command: Command) -> Self {
        Self { child: command.spawn().unwrap(), log: NamedTempFile::new().unwrap() }
    }

    /// Returns the daemon's own process.
    pub fn process(&self) -> Process {
        Process(self.child.id().try_into().unwrap())
    }

    /// Waits for a live worker of `backend`.
    pub fn worker(&self, backend: &str) -> Process {
        let name = format!("devplug-{backend}");
        let is_worker = |process: &Process| {
            process.is_alive()
                && process.status("PPid") == Some(self.child.id().to_string())
                && process.status("Name").as_ref() == Some(&name)
        };
        eventually(&name, || {
            let pids = fs::read_dir("/proc").unwrap().flatten();
            pids.filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Process))
                .find(is_worker)
                .ok_or(())
        })
    }

    /// Sends `signal` and waits for the daemon to exit.
    pub fn stop(&mut self, signal: Signal) -> ExitStatus {
        self.process().signal(signal);
        self.wait()
    }

    /// Kills the daemon, unless it has already exited.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Waits for the daemon to exit by itself.
    pub fn wait(&mut self) -> ExitStatus {
        eventually("the daemon to exit", || self.child.try_wait().unwrap().ok_or("it runs"))
    }

    /// Returns the number of the daemon's open descriptors, and of its async tasks at its latest
    /// scan.
    pub fn descriptors_and_tasks(&self) -> (usize, u64) {
        let log = self.log();
        let scan = log.lines().rev().find(|line| line.contains("\"scanned\""));
        let tasks = scan.map_or(0, |line| {
            serde_json::from_str::<Value>(line).unwrap()["tasks"].as_u64().unwrap()
        });
        (fs::read_dir(format!("/proc/{}/fd", self.child.id())).unwrap().count(), tasks)
    }

    /// Returns the complete lines that the daemon has logged so far.
    pub fn log(&self) -> String {
        let mut text = String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into_owned();
        text.truncate(text.rfind('\n').map_or(0, |end| end + 1));
        text
    }

    /// Returns the records of a JSON log whose message contains `message`.
    pub fn records(&self, message: &str) -> Vec<Value> {
        let parse = |line: &str| {
            serde_json::from_str::<Value>(line).unwrap_or_else(|_| panic!("not JSON: {line}"))
        };
        self.log()
            .lines()
            .map(parse)
            .filter(|record| record["message"].as_str().unwrap().contains(message))
            .collect()
    }

    /// Waits until `count` records have `message`.
    #[track_caller]
    pub fn expect_count(&self, message: &str, count: usize) {
        eventually(message, || {
            Some(self.records(message))
                .filter(|records| records.len() == count)
                .ok_or_else(|| self.records(message))
        });
    }

    /// Waits for a record with `message` whose `field` contains `text`.
    #[track_caller]
    pub fn expect_log(&self, message: &str, field: &str, text: &str) {
        eventually(&format!("{message:?} with {text:?} in the log"), || {
            let records = self.records(message);
            let found = records
                .iter()
                .any(|record| record[field].as_str().is_some_and(|value| value.contains(text)));
            if found { Ok(()) } else { Err(records) }
        });
    }

    /// Waits for three more scans of `backend`, so that a scan which began after this call has
    /// taken effect.
    pub fn await_scans(&self, backend: &str) {
        let scans = || self.log().matches(&format!(r#""scanned","backend":"{backend}""#)).count();
        let before = scans();
        eventually_eq(true, || scans() >= before + 3);
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            log.lines().filter(|line| !line.contains("DEBUG")).for_each(|line| eprintln!("{line}"));
        }
    }
}

impl Process {
    /// Returns the process ID.
    pub fn pid(self) -> Pid {
        Pid::from_raw(self.0)
    }

    /// Sends a signal.
    pub fn signal(self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    /// Sends SIGSTOP and waits until the process has stopped.
    pub fn freeze(self) {
        self.signal(Signal::SIGSTOP);
        eventually_eq(true, || {
            self.status("State").is_none_or(|state| state.starts_with(['T', 'Z']))
        });
    }

    /// Returns whether the process exists and is not a zombie.
    pub fn is_alive(self) -> bool {
        self.status("State").is_some_and(|state| !state.starts_with(['Z', 'X']))
    }

    /// Returns the value of `key` in the process's `/proc/<pid>/status`.
    pub fn status(self, key: &str) -> Option<String> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0)).ok()?;
        status
            .lines()
            .find_map(|line| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim().to_owned()))
    }
}
