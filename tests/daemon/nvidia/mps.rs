//! These tests share GPUs through MPS, with the programs of `fake_mps.c`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use nix::unistd::Pid;

use super::*;

const MPS: &str = "match.index = \"0-1\"\nreplicas = 4\noptions.mps = true";
const SHARED: &str = "nvidia.com/gpu.shared";

/// Only a change of the supervisor's status can bring a scan.
fn share(rig: &Rig, shared: &str) {
    let entries = entry(SHARED, "nvidia", shared) + &entry(GPUS, "nvidia", "");
    configure(rig, &format!("{EVENTS_ONLY}\nmps_root = \"$RIG/mps\"\n{entries}"));
}

fn machine() -> (Rig, FakeNvml) {
    let rig = rig().with_real(&["files-root"]);
    let nvml = rig.gpus(Gpus::BridgedPairs);
    nvml.install_mps();
    share(&rig, MPS);
    (rig, nvml)
}

/// Starts the supervisor in namespaces of its own, in which it may mount.
fn supervisor(rig: &Rig) -> Daemon {
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount"]).arg(rig.command(&[]).get_program());
    command.args(["mps", "--log-format=json", "--interval=100ms", "--root"]).arg(rig.path("mps"));
    Daemon::start(command)
}

fn control(rig: &Rig) -> Command {
    let mut command = Command::new(rig.path("driver/usr/bin/nvidia-cuda-mps-control"));
    command.env("CUDA_MPS_PIPE_DIRECTORY", rig.path(format!("mps/{SHARED}/pipe")));
    command
}

/// A CUDA program, which ends with its control daemon.
struct Client(Child);

impl Client {
    fn start(rig: &Rig) -> Self {
        let mut child = control(rig).arg("client").stdout(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        assert!(line.ends_with(".0"), "{line}");
        Self(child)
    }

    fn is_running(&mut self) -> bool {
        self.0.try_wait().unwrap().is_none()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

fn lines(rig: &Rig, file: &str) -> Vec<String> {
    let text = fs::read_to_string(rig.path("mps").join(file)).unwrap_or_default();
    let short =
        (0..4).fold(text, |text, card| text.replace(&FakeNvml::uuid(card), &format!("gpu{card}")));
    short.lines().map(str::to_owned).collect()
}

fn log(rig: &Rig) -> Vec<String> {
    lines(rig, &format!("{SHARED}/log/control.log"))
}

fn starts(rig: &Rig) -> Vec<String> {
    log(rig).iter().filter_map(|line| line.strip_prefix("start ")).map(str::to_owned).collect()
}

fn signal_control_daemon(rig: &Rig, signal: Signal) {
    let pid = starts(rig).last().unwrap().split(' ').next().unwrap().parse().unwrap();
    nix::sys::signal::kill(Pid::from_raw(pid), signal).unwrap();
}

#[track_caller]
fn expect_healthy(kubelet: &Kubelet, replicas: usize) {
    eventually_eq((true, replicas), || {
        (kubelet.seen(SHARED).listed, kubelet.seen(SHARED).healthy().len())
    });
}

#[test]
fn the_limits_the_reply_and_the_compute_mode_are_those_of_nvidias_plugin() {
    let (rig, nvml) = machine();
    nvml.set("gpu1/memory", 81_559_u64 << 20);
    let (kubelet, daemon) = serve(&rig, SHARED);
    daemon.expect_log("device is unhealthy", "reason", "start `devplugd mps --root");
    let mut supervisor = supervisor(&rig);
    expect_healthy(&kubelet, 8);
    assert!(starts(&rig)[0].ends_with(" gpu0,gpu1"));
    let limits = [
        "set_default_device_pinned_mem_limit 0 10240M",
        "set_default_device_pinned_mem_limit 1 20389M",
        "set_default_active_thread_percentage 25",
    ];
    assert_eq!(log(&rig)[1..], limits);
    assert_eq!(lines(&rig, "modes"), ["gpu0 EXCLUSIVE_PROCESS", "gpu1 EXCLUSIVE_PROCESS"]);

    let grant = kubelet.admit("pod", SHARED, 1).unwrap().grant;
    let pipe = format!("/mps/{SHARED}/pipe");
    assert_eq!(Vec::from_iter(grant.env.keys()), ["CUDA_MPS_PIPE_DIRECTORY", VARIABLE]);
    assert_eq!(grant.env["CUDA_MPS_PIPE_DIRECTORY"], pipe);
    let mounts =
        grant.mounts.iter().map(|m| (m.host_path.clone().into(), &*m.container_path, m.read_only));
    assert_eq!(
        Vec::from_iter(mounts),
        [(rig.path("mps/shm"), "/dev/shm", false), (rig.path(&pipe[1..]), &pipe, false)]
    );
    assert_eq!(kubelet.admit("whole", GPUS, 1).unwrap().grant.mounts, []);

    assert!(supervisor.stop(Signal::SIGTERM).success());
    assert_eq!(lines(&rig, "modes")[2..], ["gpu0 DEFAULT", "gpu1 DEFAULT"]);
    assert_eq!(log(&rig).last().unwrap(), "quit");
    expect_healthy(&kubelet, 0);
    let _supervisor = self::supervisor(&rig);
    expect_healthy(&kubelet, 8);
}

#[test]
fn a_client_outlives_a_restart_and_an_upgrade_of_the_daemon_and_a_crash_of_the_supervisor() {
    let (rig, _nvml) = machine();
    let (mut supervisor, (kubelet, mut daemon)) = (supervisor(&rig), serve(&rig, SHARED));
    expect_healthy(&kubelet, 8);
    let mut client = Client::start(&rig);
    for signal in [Some(Signal::SIGTERM), Some(Signal::SIGKILL), None] {
        signal.map(|signal| daemon.stop(signal));
        let new = rig.daemon();
        new.expect_log("registered with the kubelet", "resource", SHARED);
        assert_eq!(new.records("device is unhealthy").len(), 0);
        daemon = new;
    }
    supervisor.stop(Signal::SIGKILL);
    daemon.expect_log("device is unhealthy", "reason", "nothing runs its MPS control daemon");
    let _supervisor = self::supervisor(&rig);
    expect_healthy(&kubelet, 8);
    assert!(client.is_running());
    assert_eq!((starts(&rig).len(), log(&rig).len()), (1, 4));
    assert!(lines(&rig, "modes").iter().all(|line| line.ends_with("EXCLUSIVE_PROCESS")));
}

#[test]
fn a_card_that_cannot_be_read_at_a_restart_stays_with_its_control_daemon_and_modes_are_set_anew() {
    let (rig, nvml) = machine();
    let (_supervisor, (kubelet, mut daemon)) = (supervisor(&rig), serve(&rig, SHARED));
    expect_healthy(&kubelet, 8);
    daemon.stop(Signal::SIGKILL);
    nvml.set("gpu1/error", FakeNvml::UNKNOWN);
    daemon = rig.daemon();
    eventually_eq(Some("gpu0 EXCLUSIVE_PROCESS".to_owned()), || {
        lines(&rig, "modes").get(2).cloned()
    });
    daemon.stop(Signal::SIGKILL);
    nvml.unset("gpu1/error");
    daemon = rig.daemon();
    daemon.expect_log("registered with the kubelet", "resource", SHARED);
    expect_healthy(&kubelet, 8);
    assert_eq!(starts(&rig).len(), 1);
}

#[test]
fn a_control_daemon_that_was_told_to_quit_is_not_taken_over() {
    let (rig, _nvml) = machine();
    let (mut supervisor, (kubelet, daemon)) = (supervisor(&rig), serve(&rig, SHARED));
    expect_healthy(&kubelet, 8);
    let client = Client::start(&rig);
    supervisor.stop(Signal::SIGTERM);
    let _supervisor = self::supervisor(&rig);
    daemon.expect_log("device is unhealthy", "reason", "waits until its clients have ended");
    drop(client);
    expect_healthy(&kubelet, 8);
    assert_eq!(starts(&rig).len(), 2);
}

#[test]
fn a_control_daemon_that_dies_is_started_again_and_one_that_cannot_start_is_a_reason() {
    let (rig, _nvml) = machine();
    let (_supervisor, (kubelet, daemon)) = (supervisor(&rig), serve(&rig, SHARED));
    expect_healthy(&kubelet, 8);
    let broken = rig.path(format!("mps/{SHARED}/log/broken"));
    put(&broken, "");
    signal_control_daemon(&rig, Signal::SIGKILL);
    daemon.expect_log(
        "device is unhealthy",
        "reason",
        "does not start: Failed to start on purpose",
    );
    assert_eq!(kubelet.seen(GPUS).healthy().len(), 2);

    // The card that the driver no longer knows must not keep the other one out.
    put(&rig.path("mps").join(FakeNvml::uuid(0)), "");
    daemon.expect_log("device is unhealthy", "reason", "its compute mode cannot be set");
    fs::remove_file(broken).unwrap();
    expect_healthy(&kubelet, 4);
    assert!(starts(&rig)[1].ends_with(" gpu1"));
}

#[test]
fn a_change_waits_for_the_clients_and_a_card_that_leaves_gets_its_mode_back_at_once() {
    let (rig, _nvml) = machine();
    let (_supervisor, (kubelet, daemon)) = (supervisor(&rig), serve(&rig, SHARED));
    expect_healthy(&kubelet, 8);
    let mut client = Client::start(&rig);
    share(&rig, &MPS.replace("\"0-1\"", "[0, 2]"));
    daemon.expect_log("device is unhealthy", "reason", "waits until its clients have ended");
    assert!(lines(&rig, "modes").contains(&"gpu1 DEFAULT".to_owned()));
    expect_healthy(&kubelet, 4);
    assert!(client.is_running() && starts(&rig).len() == 1);
    drop(client);
    expect_healthy(&kubelet, 8);
    assert!(starts(&rig)[1].ends_with(" gpu0,gpu2"));
}

#[test]
fn no_card_is_changed_or_stays_changed_unless_the_serving_config_asks_for_mps() {
    let (rig, _nvml) = machine();
    let supervisor = supervisor(&rig);
    supervisor.expect_count("supervising MPS", 1);
    assert_eq!(rig.devices()["resources"][1]["devices"][0]["healthy"], false);
    assert!(!rig.path("mps/.requests").exists());

    let (kubelet, mut daemon) = serve(&rig, SHARED);
    expect_healthy(&kubelet, 8);
    daemon.stop(Signal::SIGKILL);
    configure(
        &rig,
        &format!(
            "{EVENTS_ONLY}\nmps_root = \"$RIG/mps\"\n{}",
            entry(GPUS, "nvidia", "match.index = 0")
        ),
    );
    let _daemon = rig.daemon();
    eventually_eq(Some("quit".to_owned()), || log(&rig).pop());
    assert_eq!(lines(&rig, "modes")[2..], ["gpu0 DEFAULT", "gpu1 DEFAULT"]);
}

#[test]
fn a_control_daemon_that_nvidias_plugin_started_keeps_its_clients() {
    let (rig, _nvml) = machine();
    let dirs = ["pipe", "log"].map(|dir| rig.path(format!("mps/{SHARED}/{dir}")));
    dirs.iter().for_each(|dir| fs::create_dir_all(dir).unwrap());
    let script =
        "mount -t tmpfs shm /dev/shm && $0 -d && echo set_default_active_thread_percentage 25 | $0";
    let mut theirs = Command::new("unshare");
    theirs
        .args(["--map-root-user", "--mount", "sh", "-c", script])
        .arg(control(&rig).get_program());
    theirs.env("CUDA_MPS_PIPE_DIRECTORY", &dirs[0]).env("CUDA_MPS_LOG_DIRECTORY", &dirs[1]);
    theirs
        .env("LD_LIBRARY_PATH", rig.path("driver/usr/lib64"))
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    assert!(theirs.status().unwrap().success());
    let mut client = Client::start(&rig);
    let (_supervisor, (kubelet, _daemon)) = (supervisor(&rig), serve(&rig, SHARED));
    expect_healthy(&kubelet, 8);
    assert!(client.is_running() && starts(&rig).len() == 1);
}

#[test]
fn what_mps_cannot_share_says_why() {
    let (rig, nvml) = machine();
    nvml.set("gpu1/compute_capability", "7.0");
    let reasons = |replicas: u32| {
        configure(
            &rig,
            &entry(SHARED, "nvidia", &format!("replicas = {replicas}\noptions.mps = true")),
        );
        rig.devices()["resources"][0]["devices"].to_string()
    };
    assert_eq!(reasons(1).matches("MPS needs `replicas` of 2").count(), 4);
    assert_eq!(reasons(16).matches("MPS serves").count(), 0);
    assert_eq!(reasons(48).matches("MPS serves 16 clients of this GPU at most").count(), 1);
    assert_eq!(reasons(49).matches("MPS serves 48 clients").count(), 3);
    nvml.partition(3, &[MigDevice::small(9)]);
    assert_eq!(reasons(2).matches("MPS can share only a whole card").count(), 1);
    fs::remove_file(rig.path("driver/usr/bin/nvidia-cuda-mps-server")).unwrap();
    assert_eq!(
        reasons(2).matches("MPS needs nvidia-cuda-mps-server, which is not under").count(),
        3
    );
}
