//! This module checks what must be true after each fault.

use std::collections::BTreeSet;

use devplug_testkit::kubelet::Admitted;

use super::*;

/// A daemon with four resources has about 35 descriptors and 20 tasks.
const MOST_DESCRIPTORS: usize = 55;
const MOST_TASKS: u64 = 45;

fn device(slot: &str) -> &str {
    slot.split("::").next().unwrap()
}

fn is_for_pods(slot: &str) -> bool {
    match slot.strip_prefix("usb-0403-6001-") {
        Some(serial) => !serial.starts_with(ADAPTERS[2]),
        None => device(slot) < address(POD_VFS).as_str(),
    }
}

impl World {
    /// Returns the host's files that a container gets if it starts now. A VF with no device file is
    /// granted by its address, which stands for its directory in sysfs.
    fn files(&self, grant: &ContainerAllocateResponse) -> Vec<String> {
        let addresses = grant.env.iter().filter(|(name, _)| !name.ends_with("_INFO"));
        let dirs = addresses.map(|(_, address)| format!("/sys/bus/pci/devices/{address}"));
        let nodes =
            host_files(&self.rig, grant).into_iter().filter(|node| node != "/dev/vfio/vfio");
        nodes.chain(dirs).collect()
    }

    /// Gives a pod any ID that the kubelet believes free, and checks that its host files are free
    /// too.
    pub(super) fn try_admission(&mut self) {
        let held = self.kubelet.held();
        let lists = self
            .kubelet
            .resources()
            .into_iter()
            .map(|name| (self.kubelet.seen(&name).healthy(), name));
        let slots = lists.flat_map(|(ids, name)| ids.into_iter().map(move |id| (name.clone(), id)));
        let free = slots.filter(|slot| !held.contains(slot) && is_for_pods(&slot.1));
        // This does not use the seeded generator, because how often it runs depends on timing.
        let Some((resource, slot)) = fastrand::choice(free.collect::<Vec<_>>()) else { return };
        let name = format!("pod-{}", self.admitted);
        let admitted = (self.is_admitting && self.pods.len() < 5)
            .then(|| self.kubelet.allocate(&name, &resource, &[&slot]));
        let Some(Ok(Admitted { grant, .. })) = admitted else { return };
        self.note(format!("{name} gets {slot} of {resource}"));
        let files = eventually(&format!("the files of {grant:?}"), || {
            Some(self.files(&grant)).filter(|files| !files.is_empty()).ok_or(())
        });
        for other in
            self.pods.iter().filter(|other| other.files.iter().any(|file| files.contains(file)))
        {
            let is_shared =
                other.resource == resource && other.slot.contains("::") && slot.contains("::");
            assert!(
                is_shared,
                "{files:?} went to {slot} of {resource} while {} of {} is held",
                other.slot, other.resource
            );
        }
        self.pods.push(Pod { name, resource, slot, grant, files });
        self.admitted += 1;
    }

    /// Checks the kubelet's lists and the pods' files. Unless `drained` is set, the pods' VFs may
    /// still be in their old resources.
    pub(super) fn check(&self, drained: bool) -> Result<(), String> {
        let ensure = |holds: bool, complaint: &dyn Fn() -> String| {
            if holds { Ok(()) } else { Err(complaint()) }
        };
        let held = self.kubelet.held();
        let configured = CONFIGS[self.config].iter().flatten().map(|(name, _)| name.to_string());
        let draining = held.iter().filter(|_| !self.may_lack_history).map(|held| held.0.clone());
        let required: BTreeSet<String> =
            configured.chain([FUSE, TTYS].map(str::to_owned)).chain(draining).collect();
        for pod in &self.pods {
            let files = self.files(&pod.grant);
            // A container must be able to restart, unless its spec cannot be written again.
            ensure(files == pod.files || (self.is_cdi_broken && files.is_empty()), &|| {
                format!("{} had {:?} and would now get {files:?}", pod.slot, pod.files)
            })?;
        }
        let mut streams = 0;
        for name in
            required.iter().cloned().chain(self.kubelet.resources()).collect::<BTreeSet<_>>()
        {
            let seen = self.kubelet.seen(&name);
            let complaint = || {
                format!(
                    "{name}: {} streams, list {:?}, held {held:?}",
                    seen.streams,
                    seen.summary()
                )
            };
            streams += seen.streams;
            if !required.contains(&name) && seen.streams == 0 {
                continue;
            }
            ensure(required.contains(&name) || !drained, &complaint)?;
            ensure(seen.streams == 1 && seen.listed && self.kubelet.reaches(&name), &complaint)?;
            ensure(
                seen.endpoint.is_empty()
                    || self.rig.path("kubelet/device-plugins").join(&seen.endpoint).exists(),
                &complaint,
            )?;
            ensure(
                held.iter()
                    .all(|(resource, id)| *resource != name || seen.devices.contains_key(id)),
                &complaint,
            )?;

            let (listed, healthy) = self.expected(&name);
            let is_exact = |id: &&String| drained || !is_for_pods(id);
            let may_lack_spec = name == TTYS && self.uses_cdi && self.is_cdi_broken;
            ensure(
                may_lack_spec
                    || seen.healthy().iter().filter(is_exact).eq(healthy.iter().filter(is_exact)),
                &complaint,
            )?;
            ensure(
                listed.iter().filter(is_exact).all(|id| seen.devices.contains_key(id)),
                &complaint,
            )?;
            ensure(!drained || seen.devices.keys().eq(&listed), &complaint)?;
            let is_well = |id: &String| {
                [FUSE, TTYS].contains(&&*name)
                    || self.cable && self.vfs.keys().any(|vf| address(*vf) == device(id))
            };
            ensure(seen.healthy().iter().all(is_well), &complaint)?;
        }
        ensure(sockets(&self.rig) == streams, &|| {
            format!("{} sockets for {streams} streams", sockets(&self.rig))
        })?;
        let (descriptors, tasks) = self.daemon().descriptors_and_tasks();
        ensure(descriptors <= MOST_DESCRIPTORS && tasks <= MOST_TASKS, &|| {
            format!("{descriptors} descriptors, {tasks} tasks")
        })
    }

    /// Returns the IDs that the hardware and the config call for, and those of them that are
    /// healthy.
    fn expected(&self, resource: &str) -> (Vec<String>, Vec<String>) {
        if resource == FUSE {
            return (vec!["fuse".to_owned()], vec!["fuse".to_owned()]);
        }
        if resource == TTYS {
            let role = if self.is_grouped { "" } else { "-if0-ttyUSB" };
            let ids = Vec::from(ADAPTERS.map(|serial| format!("usb-0403-6001-{serial}{role}")));
            return (ids.clone(), ids);
        }
        let mut slots = Vec::new();
        for (index, driver) in &self.vfs {
            match CONFIGS[self.config][*driver] {
                Some((name, 1)) if name == resource => slots.push(address(*index)),
                Some((name, replicas)) if name == resource => {
                    slots.extend((0..replicas).map(|n| format!("{}::{n}", address(*index))))
                }
                _ => {}
            }
        }
        (slots.clone(), if self.cable { slots } else { Vec::new() })
    }
}
