//! What must hold after each fault.

use std::collections::BTreeSet;

use super::*;

/// A daemon with three resources has about 25 descriptors and 20 tasks.
const MOST_DESCRIPTORS: usize = 45;
const MOST_TASKS: u64 = 45;

fn device(slot: &str) -> &str {
    slot.split("::").next().unwrap()
}

impl World {
    /// Gives a pod any slot that the kubelet believes free, and checks that its device is.
    pub(super) fn try_admission(&mut self) {
        let held = self.kubelet.held();
        let lists = self
            .kubelet
            .resources()
            .into_iter()
            .map(|name| (self.kubelet.seen(&name).healthy(), name));
        let slots = lists.flat_map(|(ids, name)| ids.into_iter().map(move |id| (name.clone(), id)));
        let free = slots
            .filter(|slot| !held.contains(slot) && device(&slot.1) < address(POD_VFS).as_str());
        // Not the world's generator: how often this runs depends on timing.
        let Some((resource, slot)) = fastrand::choice(free.collect::<Vec<_>>()) else { return };
        let pod = format!("pod-{}", self.admitted);
        if self.pods.len() < 4 && self.kubelet.allocate(&pod, &resource, &[&slot]).is_ok() {
            for (other_resource, other) in
                held.iter().filter(|(_, other)| device(other) == device(&slot))
            {
                let is_shared =
                    *other_resource == resource && other.contains("::") && slot.contains("::");
                assert!(
                    is_shared,
                    "{slot} of {resource} was granted while {other} of {other_resource} is held"
                );
            }
            self.pods.push(pod);
            self.admitted += 1;
        }
    }

    /// Until all has `drained`, the pods' VFs may still be where they were.
    pub(super) fn check(&self, drained: bool) -> Result<(), String> {
        let ensure = |holds: bool, complaint: &dyn Fn() -> String| {
            if holds { Ok(()) } else { Err(complaint()) }
        };
        let held = self.kubelet.held();
        let configured = CONFIGS[self.config].iter().flatten().map(|(name, _)| name.to_string());
        let required: BTreeSet<String> =
            configured.chain([FUSE.to_owned()]).chain(held.iter().map(|h| h.0.clone())).collect();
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
            let is_exact = |id: &&String| drained || device(id) >= address(POD_VFS).as_str();
            ensure(
                seen.healthy().iter().filter(is_exact).eq(healthy.iter().filter(is_exact)),
                &complaint,
            )?;
            ensure(
                listed.iter().filter(is_exact).all(|id| seen.devices.contains_key(id)),
                &complaint,
            )?;
            ensure(!drained || seen.devices.keys().eq(&listed), &complaint)?;
            let is_well = |id: &String| {
                id == "fuse" || self.cable && self.vfs.keys().any(|vf| address(*vf) == device(id))
            };
            ensure(seen.healthy().iter().all(is_well), &complaint)?;
        }
        ensure(sockets(&self.rig) == streams, &|| {
            format!("{} sockets for {streams} streams", sockets(&self.rig))
        })?;
        let (descriptors, tasks) = self.daemon().footprint();
        ensure(descriptors <= MOST_DESCRIPTORS && tasks <= MOST_TASKS, &|| {
            format!("{descriptors} descriptors, {tasks} tasks")
        })
    }

    /// The slots that the hardware and the config call for, and those of them that are healthy.
    fn expected(&self, resource: &str) -> (Vec<String>, Vec<String>) {
        if resource == FUSE {
            return (vec!["fuse".to_owned()], vec!["fuse".to_owned()]);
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
