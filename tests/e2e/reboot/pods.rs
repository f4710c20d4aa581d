//! This module runs two pods with VFs and two with serial adapters, and checks what they were given
//! at each start of their containers.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use devplug_testkit::{entry, eventually};
use serde_json::json;

use crate::guest::{PFS, SERIALS, cable, share};
use crate::node::{Node, container};

pub const MODEM: &str = "example.com/modem";
pub const VF_RESOURCES: [&str; 2] = ["example.com/early", "example.com/late"];
pub const PODS: [&str; 4] = ["early", "late", "modem-1", "modem-2"];

/// Returns the config, which ends with `rest`. A scan can be slow under emulation.
pub fn config(rest: &str) -> String {
    let vfs = VF_RESOURCES.iter().zip(PFS);
    let vfs = vfs.map(|(name, pf)| entry(name, "sriov", &format!("match.pf_address = \"{pf}\"")));
    let modem = "match = { subsystem = \"tty\", driver = \"ftdi_sio\" }\noptions.container_path = \"/dev/modem\"";
    let backends = "[backend.sriov]\ntimeout = \"2m\"\n[backend.udev]\ntimeout = \"2m\"\n";
    format!("{backends}{}{}{rest}", String::from_iter(vfs), entry(MODEM, "udev", modem))
}

/// Creates the pods. Each start of a container adds a line with the boot's ID to the pod's file.
pub fn create(node: &Node) {
    for (n, name) in PODS.into_iter().enumerate() {
        let (resource, device) = match VF_RESOURCES.get(n) {
            Some(resource) => (
                *resource,
                "echo $PCIDEVICE_EXAMPLE_COM_EARLY$PCIDEVICE_EXAMPLE_COM_LATE \
                $(basename $(readlink /sys/class/net/eth0/device))",
            ),
            None => (MODEM, "echo $HOSTNAME $boot >/dev/modem && echo written"),
        };
        let script = format!(
            "boot=$(cat /proc/sys/kernel/random/boot_id); echo $boot $({device}) >>/io/{name}; exec sleep 99999"
        );
        let mut main = container("main", json!({ resource: 1 }), &script);
        main["volumeMounts"] = json!([{ "name": "io", "mountPath": "/io" }]);
        let volume = json!({ "name": "io", "hostPath": { "path": "/share/pods" } });
        fs::create_dir_all(share("pods")).unwrap();
        fs::write(share("pods").join(name), "").unwrap();
        node.create(name, json!({ "containers": [main], "volumes": [volume], "automountServiceAccountToken": false }));
    }
    SERIALS.iter().for_each(|serial| fs::write(share(&format!("cable-{serial}")), "").unwrap());
}

/// Returns the line of each start of the pod's container.
pub fn starts(pod: &str) -> Vec<String> {
    fs::read_to_string(share("pods").join(pod)).unwrap().lines().map(str::to_owned).collect()
}

/// Waits until the pod has started in this boot, or has failed. The error is the kubelet's reason.
pub fn outcome(node: &Node, pod: &str, boot: &str) -> Result<(), String> {
    let has_started = || starts(pod).last().is_some_and(|line| line.starts_with(boot));
    eventually(&format!("{pod} to start or fail"), || {
        if has_started() {
            return Ok(Ok(()));
        }
        // Each run of kubectl takes CPU time from the guest, so this one waits for a while.
        let wait = ["wait", "--for=jsonpath={.status.phase}=Failed", "--timeout=4s", "pod", pod];
        match Command::new("kubectl").args(wait).output().unwrap().status.success() {
            true => Ok(Err(node.pod(pod, "{.status.message}"))),
            false => Err(starts(pod)),
        }
    })
}

/// Returns the pod that has written to this adapter.
pub fn holder(serial: &str) -> String {
    eventually("a line on the cable", || {
        cable(serial).split_once(' ').map(|(pod, _)| pod.to_owned()).ok_or(())
    })
}

/// Checks that every container has started once in each of `boots`, always with its own device.
pub fn expect_own_devices(boots: &[String]) {
    for pod in PODS {
        let lines = starts(pod);
        let (seen, devices): (Vec<&str>, BTreeSet<&str>) =
            lines.iter().map(|line| line.split_once(' ').unwrap()).unzip();
        assert_eq!(seen, boots, "{pod}");
        let [device] = Vec::from_iter(devices).try_into().unwrap();
        let (granted, in_pod) = device.split_once(' ').unwrap_or((device, "written"));
        assert_eq!(granted, in_pod, "{pod}");
    }
    for serial in SERIALS {
        let expected =
            Vec::from_iter(boots.iter().map(|boot| format!("{} {boot}", holder(serial))));
        devplug_testkit::eventually_eq(expected, || {
            Vec::from_iter(cable(serial).lines().map(|line| line.trim().to_owned()))
        });
    }
}
