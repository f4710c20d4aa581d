//! `make demo` runs this program. It shows the real daemon serving this machine's real device files
//! to the stand-in kubelet.

use std::error::Error;
use std::fs::File;
use std::io::Read;

use devplug_testkit::{Daemon, Kubelet, Rig, Signal, eventually};

const RESOURCE: &str = "example.com/random";
const CONFIG: &str = r#"[backend.udev]

[[resource]]
name = "example.com/random"
backend = "udev"
match = { subsystem = "mem", devnode = "/dev/*random" }
replicas = 2
options = { permissions = "r" }
devices_env = "RANDOM_DEVICES"
"#;

struct Demo {
    daemon: Daemon,
    kubelet: Kubelet,
    shown: usize,
}

fn main() -> Result<(), Box<dyn Error>> {
    let rig = Rig::new(std::env::current_exe()?.with_file_name("devplugd"))
        .with_real(&["sysfs-root", "dev-root"]);
    rig.config(CONFIG);
    println!("The config:\n");
    CONFIG.lines().for_each(|line| println!("    {line}"));

    println!("\n1. devplugd starts, registers and lists its devices.");
    let kubelet = rig.kubelet();
    let mut demo = Demo { daemon: Daemon::start(rig.command(&["run"])), kubelet, shown: 0 };
    demo.list();

    println!("\n2. A pod asks for one.");
    demo.admit("first")?;

    println!("\n3. The kubelet stops.");
    demo.kubelet.stop();
    demo.show_log("waiting for the kubelet");

    println!("\n4. The kubelet comes back, and so does devplugd.");
    demo.kubelet.start();
    demo.list();
    demo.admit("second")?;

    println!("\n5. SIGTERM ends devplugd.");
    let status = demo.daemon.stop(Signal::SIGTERM);
    demo.show_log("stopping");
    println!("   {status}");
    if status.success() { Ok(()) } else { Err("devplugd failed".into()) }
}

impl Demo {
    fn list(&mut self) {
        let seen = eventually("a list", || {
            Some(self.kubelet.seen(RESOURCE)).filter(|seen| seen.listed).ok_or(())
        });
        self.show_log("registered with the kubelet");
        println!("   kubelet  | {RESOURCE} lists {}", seen.summary());
    }

    fn admit(&mut self, pod: &str) -> Result<(), Box<dyn Error>> {
        let admitted = self.kubelet.admit(pod, RESOURCE, 1)?;
        self.show_log("allocated");
        println!(
            "   kubelet  | pod {pod:?} gets {} with {:?}",
            admitted.ids.join(", "),
            admitted.grant.env
        );
        for node in admitted.grant.nodes {
            let mut bytes = [0; 4];
            File::open(&node.host_path)?.read_exact(&mut bytes)?;
            println!(
                "   pod      | {} ({}) reads {bytes:02x?}",
                node.container_path, node.permissions
            );
        }
        Ok(())
    }

    /// Waits until the daemon has logged `text`, and prints its new lines without their times.
    fn show_log(&mut self, text: &str) {
        let log = eventually(text, || {
            Some(self.daemon.log()).filter(|log| log[self.shown..].contains(text)).ok_or(())
        });
        for line in log[self.shown..].lines() {
            println!(
                "   devplugd | {}",
                line.split_once(' ').map_or(line, |(_, rest)| rest.trim_start())
            );
        }
        self.shown = log.len();
    }
}
