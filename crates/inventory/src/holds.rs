//! This module tracks which slots pods may hold. When the records leave doubt, a slot counts as
//! held.
//!
//! The device-plugin API has no release call, and neither of the kubelet's two records is enough
//! alone. The PodResources API is live, but it lags behind Allocate, leaves out init containers and
//! is empty after a kubelet restart. The kubelet's checkpoint has none of those gaps, but it keeps
//! a finished pod until its next write.
//!
//! DRA has a release call, so the holds of ResourceClaims are known exactly.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use devplug_sdk::ResourceName;

use crate::claim_options::ClaimedOptions;
use crate::resource_key::ResourceKey;
use crate::slots::{SlotId, SlotRange};

/// A grant may take this long to appear in either of the kubelet's records.
const LAG: Duration = Duration::from_secs(10);
/// A grant may take this long to appear when the checkpoint cannot be read. The kubelet's own grace
/// period is equally long.
const LAG_WITHOUT_CHECKPOINT: Duration = Duration::from_secs(300);

/// A held slot is identified by its resource and its ID.
pub type HeldSlot = (ResourceKey, SlotId);

/// The contents of the kubelet's two records of allocated devices at one moment.
#[derive(Debug, Clone, Default)]
pub struct KubeletRecords {
    /// The slots that PodResources lists, or `None` if it did not answer.
    pub running: Option<BTreeSet<HeldSlot>>,
    /// The slots that the checkpoint lists, or `None` if it could not be read.
    pub recorded: Option<BTreeSet<HeldSlot>>,
    /// Whether the kubelet was down, or was another process, when the records were last read.
    pub restarted: bool,
    /// Whether the PodResources socket is not mounted, in which case no release can be seen.
    pub pod_resources_unmounted: bool,
}

/// The state of a hold says which record supports it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum HoldState {
    /// The running kubelet has listed the slot in PodResources, so the slot's absence there is a
    /// release.
    Seen,
    /// PodResources has not listed the slot yet. The instant is when the slot was granted, or when
    /// the hold became known.
    Unseen(Instant),
    /// The slot is overdue in PodResources, and only the checkpoint names it. The checkpoint may be
    /// stale.
    CheckpointOnly,
    /// A prepared ResourceClaim has the slot.
    Claimed,
}

/// The slots that pods may hold, in any resource of the node.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Holds {
    holds: BTreeMap<HeldSlot, HoldState>,
    /// The slots that the checkpoint named when it was last read.
    recorded: Arc<BTreeSet<HeldSlot>>,
    /// The resources that other devplugd instances serve. Instances never interact, so holds in
    /// these resources are ignored.
    of_other_instances: BTreeSet<ResourceName>,
    /// The options with which ResourceClaims have their devices.
    pub(crate) claimed_options: ClaimedOptions,
    pod_resources_unmounted: bool,
    has_read_records: bool,
}

impl Holds {
    /// Records that this daemon granted a slot.
    pub fn grant(&mut self, held: HeldSlot, now: Instant) {
        self.holds.insert(held, HoldState::Unseen(now));
    }

    /// Sets the resources that other instances serve. Returns whether they changed.
    pub fn set_other_instances(&mut self, names: BTreeSet<ResourceName>) -> bool {
        std::mem::replace(&mut self.of_other_instances, names) != self.of_other_instances
    }

    pub(crate) fn is_of_other_instance(&self, held: &HeldSlot) -> bool {
        self.of_other_instances.contains(&held.0.name)
    }

    /// Returns whether every hold is also in `earlier`.
    pub fn is_within(&self, earlier: &Self) -> bool {
        self.iter().all(|held| earlier.holds.contains_key(held))
    }

    /// Replaces the slots that ResourceClaims hold, and their options. Returns whether they changed.
    pub fn set_claimed(&mut self, claimed: BTreeSet<HeldSlot>, options: ClaimedOptions) -> bool {
        let before = self.holds.extract_if(.., |_, hold| *hold == HoldState::Claimed);
        let has_changed = !Vec::from_iter(before).iter().map(|(held, _)| held).eq(&claimed);
        self.holds.extend(claimed.into_iter().map(|held| (held, HoldState::Claimed)));
        std::mem::replace(&mut self.claimed_options, options) != self.claimed_options || has_changed
    }

    /// Updates the holds from records that were read at or after `asked`. Returns whether anything
    /// changed.
    pub fn observe(&mut self, records: &KubeletRecords, asked: Instant) -> bool {
        let before = self.clone();
        self.pod_resources_unmounted = records.pod_resources_unmounted;
        self.has_read_records |= records.running.is_some() || records.recorded.is_some();
        if records.restarted {
            let granted = self.holds.values_mut().filter(|hold| **hold != HoldState::Claimed);
            granted.for_each(|hold| *hold = HoldState::Unseen(hold.since(asked)));
        }
        if let Some(recorded) = &records.recorded {
            // A slot that was in the checkpoint before may be stale. A new slot is a grant, perhaps
            // by another daemon.
            for held in
                recorded.iter().filter(|held| records.restarted || !self.recorded.contains(held))
            {
                self.holds.entry(held.clone()).or_insert(HoldState::Unseen(asked));
            }
            self.recorded = Arc::new(recorded.clone());
        }
        if let Some(running) = &records.running {
            for held in running {
                let hold = self.holds.entry(held.clone()).or_insert(HoldState::Seen);
                // An answer from before a grant describes the slot's previous holder.
                if hold.since(asked) <= asked {
                    *hold = HoldState::Seen;
                }
            }
            self.holds.retain(|held, hold| match (*hold, &records.recorded) {
                (HoldState::Claimed, _) => true,
                (HoldState::Seen, _) => running.contains(held),
                (HoldState::Unseen(since), Some(_)) if asked < since + LAG => true,
                (HoldState::Unseen(since), None) => asked < since + LAG_WITHOUT_CHECKPOINT,
                (_, Some(recorded)) => {
                    *hold = HoldState::CheckpointOnly;
                    recorded.contains(held)
                }
                (HoldState::CheckpointOnly, None) => {
                    *hold = HoldState::Unseen(asked);
                    true
                }
            });
        }
        *self != before
    }

    /// Returns whether a pod may hold this slot, in which case the slot must stay listed.
    pub fn contains(&self, resource: &ResourceKey, slot: &SlotId) -> bool {
        self.holds.contains_key(&(resource.clone(), slot.clone()))
    }

    /// Returns whether the running kubelet has admitted the slot's pod, as far as PodResources shows.
    pub fn is_admitted(&self, held: &HeldSlot) -> bool {
        self.holds.get(held) == Some(&HoldState::Seen)
    }

    /// Returns whether the slot may have been granted anew after `time`. This is known only until
    /// PodResources shows the grant.
    pub fn is_granted_after(&self, held: &HeldSlot, time: Instant) -> bool {
        self.holds.get(held).is_some_and(|hold| hold.since(time) > time)
    }

    /// Returns those of `slots` that a pod may hold.
    pub fn among(
        &self,
        resource: &ResourceKey,
        slots: &SlotRange,
    ) -> impl Iterator<Item = &HeldSlot> + use<'_> {
        let bounds = (resource.clone(), slots.first().clone())..=(resource.clone(), slots.last());
        self.holds.range(bounds).map(|(held, _)| held)
    }

    /// Returns whether either of the kubelet's records has been read. Until then, only this
    /// daemon's own grants are known.
    pub fn has_read_records(&self) -> bool {
        self.has_read_records
    }

    /// Returns every held slot.
    pub fn iter(&self) -> impl Iterator<Item = &HeldSlot> {
        self.holds.keys()
    }

    /// Returns the held slots of one resource.
    pub fn in_resource<'a>(&'a self, resource: &ResourceKey) -> impl Iterator<Item = &'a HeldSlot> {
        let from = self.holds.range((resource.clone(), SlotId::from(""))..).map(|(held, _)| held);
        from.take_while(move |held| held.0 == *resource)
    }

    /// Returns the resources in which a slot is held.
    pub fn resources(&self) -> impl Iterator<Item = &ResourceKey> {
        self.iter().map(|held| &held.0).collect::<BTreeSet<_>>().into_iter()
    }

    /// Returns the holds that only a rewritten checkpoint can confirm or end.
    pub(crate) fn checkpoint_only(&self) -> impl Iterator<Item = &HeldSlot> {
        self.holds
            .iter()
            .filter(|(_, hold)| **hold == HoldState::CheckpointOnly)
            .map(|(held, _)| held)
    }

    pub(crate) fn is_checkpoint_only(&self, held: &HeldSlot) -> bool {
        self.holds.get(held) == Some(&HoldState::CheckpointOnly)
    }

    /// Returns the holds that keep a device from being offered elsewhere, by device ID. Without
    /// PodResources only the holds of ResourceClaims count, because no other release can be seen
    /// and a device could never move.
    pub(crate) fn blocking_by_device(&self) -> BTreeMap<&str, Vec<&HeldSlot>> {
        let mut by_device: BTreeMap<&str, Vec<&HeldSlot>> = BTreeMap::new();
        for (held, _) in self
            .holds
            .iter()
            .filter(|(_, hold)| !self.pod_resources_unmounted || **hold == HoldState::Claimed)
        {
            by_device.entry(held.1.device()).or_default().push(held);
        }
        by_device
    }
}

impl HoldState {
    /// Returns the later of `earliest` and the time since which the hold has been unseen.
    fn since(self, earliest: Instant) -> Instant {
        if let Self::Unseen(since) = self { since.max(earliest) } else { earliest }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// This fixture follows one slot. Its instant is second 0.
    struct Scenario(Holds, Instant);

    fn slot() -> HeldSlot {
        ("a.com/b".parse::<devplug_sdk::ResourceName>().unwrap().into(), "d".into())
    }

    impl Scenario {
        fn granted() -> Self {
            let mut scenario = Self(Holds::default(), Instant::now());
            scenario.0.grant(slot(), scenario.1);
            scenario
        }

        /// Returns whether the slot is held after a reading of the records. `running` and
        /// `recorded` say whether PodResources and the checkpoint name the slot, and are `None` for
        /// a record that is unavailable.
        fn held(
            &mut self,
            second: u64,
            running: Option<bool>,
            recorded: Option<bool>,
            restarted: bool,
        ) -> bool {
            let set = |named: bool| named.then(slot).into_iter().collect();
            let records = KubeletRecords {
                running: running.map(set),
                recorded: recorded.map(set),
                restarted,
                pod_resources_unmounted: false,
            };
            self.0.observe(&records, self.1 + Duration::from_secs(second));
            self.0.contains(&slot().0, &slot().1)
        }
    }

    #[test]
    fn a_pod_that_was_seen_and_left_is_released_despite_a_stale_checkpoint() {
        let mut scenario = Scenario::granted();
        assert!(scenario.held(1, Some(true), Some(true), false));
        assert!(scenario.held(2, None, Some(false), false), "no answer is no release");
        assert!(!scenario.held(3, Some(false), Some(true), false));
    }

    #[test]
    fn a_grant_is_held_while_the_records_lag() {
        let mut scenario = Scenario::granted();
        assert!(scenario.held(9, Some(false), Some(false), false));
        assert!(!scenario.held(10, Some(false), Some(false), false));
    }

    #[test]
    fn an_init_containers_device_is_held_while_the_checkpoint_has_it() {
        let mut scenario = Scenario::granted();
        assert!(scenario.held(9000, Some(false), Some(true), false));
        assert!(!scenario.held(9001, Some(false), Some(false), false));
    }

    #[test]
    fn a_restarted_kubelets_empty_answer_releases_nothing() {
        for recorded in [Some(true), None] {
            let mut scenario = Scenario::granted();
            assert!(scenario.held(1000, Some(true), recorded, false));
            assert!(scenario.held(1001, Some(false), recorded, true));
            assert!(scenario.held(1200, Some(false), recorded, false));
            assert_eq!(scenario.held(1301, Some(false), recorded, false), recorded.is_some());
        }
    }

    #[test]
    fn an_answer_from_before_a_grant_does_not_confirm_it() {
        let mut scenario = Scenario::granted();
        scenario.0.grant(slot(), scenario.1 + Duration::from_secs(5));
        assert!(scenario.held(4, Some(true), Some(true), false));
        assert!(scenario.held(6, Some(false), Some(false), false));
    }

    #[test]
    fn a_grant_that_another_daemon_makes_later_shows_in_the_checkpoint_alone() {
        let mut scenario = Scenario(Holds::default(), Instant::now());
        assert!(!scenario.held(0, Some(false), Some(false), true));
        assert!(scenario.held(2, Some(false), Some(true), false));
        assert!(scenario.held(9000, Some(false), Some(true), false));
    }

    #[test]
    fn the_checkpoint_tells_a_new_daemon_what_is_held() {
        let mut scenario = Scenario(Holds::default(), Instant::now());
        assert!(scenario.held(0, None, Some(true), true));
    }
}
