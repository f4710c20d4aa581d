//! This module runs the driver's programs: `nvidia-cuda-mps-control`, which is both the control
//! daemon and its client, and `nvidia-smi`.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::time::Duration;

use tokio::process::Command;
use tokio::time::timeout;

use devplug_mps_files::{CONTROL, MpsRoot, SMI};

/// A program may wait this long for a busy driver.
const PROGRAM_TIMEOUT: Duration = Duration::from_secs(60);
/// A control daemon answers from memory.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// A control daemon logs each question to a file that is in memory.
const MAX_LOG_BYTES: u64 = 1 << 20;

/// The control daemon of one resource.
pub(crate) struct ControlDaemon<'a> {
    pub(crate) root: &'a MpsRoot,
    pub(crate) resource: &'a str,
}

impl ControlDaemon<'_> {
    /// Starts the daemon for these cards alone. Each has its UUID and its memory limit in MiB.
    pub(crate) async fn start(
        &self,
        cards: &[(&str, Option<u64>)],
        thread_percentage: u32,
    ) -> io::Result<()> {
        let uuids = Vec::from_iter(cards.iter().map(|(uuid, _)| *uuid)).join(",");
        let mut command = self.command();
        run(self.root, command.arg("-d").env("CUDA_VISIBLE_DEVICES", uuids), "", PROGRAM_TIMEOUT)
            .await?;
        for (number, (_, limit)) in cards.iter().enumerate() {
            if let Some(limit) = limit {
                self.ask(&format!("set_default_device_pinned_mem_limit {number} {limit}M")).await?;
            }
        }
        // This comes last, so that it shows a later supervisor that all limits are set.
        self.ask(&format!("set_default_active_thread_percentage {thread_percentage}"))
            .await
            .map(drop)
    }

    /// Returns the daemon's limit on threads, if it can be read. Fails if no daemon answers.
    pub(crate) async fn thread_percentage(&self) -> io::Result<Option<u32>> {
        let answer = self.ask("get_default_active_thread_percentage").await?;
        Ok(answer.split('.').next().and_then(|whole| whole.trim().parse().ok()))
    }

    pub(crate) async fn has_clients(&self) -> io::Result<bool> {
        for server in process_ids(&self.ask("get_server_list").await?) {
            if process_ids(&self.ask(&format!("get_client_list {server}")).await?).next().is_some()
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Tells the daemon to end once its clients have, and fails if that takes long. The exit status
    /// says only whether a server has ever failed.
    pub(crate) async fn quit(&self) -> io::Result<()> {
        match self.ask("quit").await {
            Err(error) if error.kind() == io::ErrorKind::TimedOut => Err(error),
            _ => Ok(()),
        }
    }

    pub(crate) fn trim_log(&self) -> io::Result<()> {
        let log = File::options()
            .write(true)
            .open(self.root.log_dir(self.resource).join("control.log"))?;
        if log.metadata()?.len() > MAX_LOG_BYTES { log.set_len(0) } else { Ok(()) }
    }

    async fn ask(&self, line: &str) -> io::Result<String> {
        run(self.root, &mut self.command(), &format!("{line}\n"), ANSWER_TIMEOUT).await
    }

    fn command(&self) -> Command {
        let mut command = driver_command(self.root, CONTROL);
        command.env("CUDA_MPS_PIPE_DIRECTORY", self.root.pipe_dir(self.resource));
        command.env("CUDA_MPS_LOG_DIRECTORY", self.root.log_dir(self.resource));
        command
    }
}

/// Sets a card's compute mode to `EXCLUSIVE_PROCESS` or to `DEFAULT`. Using a program keeps NVML
/// closed in the supervisor, so that it never stands in the way of a reset.
pub(crate) async fn set_exclusive(
    root: &MpsRoot,
    card: &str,
    is_exclusive: bool,
) -> io::Result<()> {
    let mode = if is_exclusive { "EXCLUSIVE_PROCESS" } else { "DEFAULT" };
    let mut command = driver_command(root, SMI);
    run(root, command.args(["-i", card, "-c", mode]), "", PROGRAM_TIMEOUT).await.map(drop)
}

fn driver_command(root: &MpsRoot, program: &str) -> Command {
    let mut command = Command::new(root.program_dir().join(program));
    // The control daemon looks for its server in `PATH`.
    let path = format!("{}:/usr/bin:/bin", root.program_dir().display());
    command.env_clear().env("PATH", path).env("LD_LIBRARY_PATH", root.library_dir());
    command.process_group(0).kill_on_drop(true);
    command
}

/// Runs a program, and returns what it printed. Its output is a file, because a daemon that it
/// leaves behind would keep a pipe open.
async fn run(
    root: &MpsRoot,
    command: &mut Command,
    input: &str,
    limit: Duration,
) -> io::Result<String> {
    let ((stdin, mut writer), mut output) = (io::pipe()?, tempfile::tempfile_in(&root.0)?);
    writer.write_all(input.as_bytes())?;
    drop(writer);
    let status =
        command.stdin(stdin).stdout(output.try_clone()?).stderr(output.try_clone()?).status();
    let no_answer = |_| io::Error::new(io::ErrorKind::TimedOut, format!("no answer in {limit:?}"));
    let status = timeout(limit, status).await.map_err(no_answer)??;
    let mut bytes = Vec::new();
    output.rewind()?;
    output.read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes).trim().to_owned();
    if status.success() { Ok(text) } else { Err(io::Error::other(format!("{text} ({status})"))) }
}

fn process_ids(answer: &str) -> impl Iterator<Item = u32> {
    answer.lines().filter_map(|line| line.trim().parse().ok())
}
