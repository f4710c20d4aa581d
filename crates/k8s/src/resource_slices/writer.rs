//! This module reads the stored ResourceSlices, and writes what differs. Each write names the
//! resource version that was read.

use std::collections::{BTreeMap, BTreeSet};

use devplug_sdk::text;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::api::resource::v1::{ResourceSlice, ResourceSliceSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use kube::api::{DeleteParams, ListParams, PostParams, Preconditions};
use kube::{Api, Client, ResourceExt};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use tracing::debug;

use super::gates::Gates;
use super::plan::{self, Step};
use super::pool::{Pool, Pools};
use super::taint::TimesAdded;
use crate::client::{ApiClient, ApiError};
use crate::names;

/// The counters of writes of ResourceSlices, by verb.
pub type ResourceSliceWrites = Family<[(&'static str, &'static str); 1], Counter>;

pub(super) struct Writer<'a> {
    pub(super) api: &'a ApiClient,
    pub(super) driver: &'a str,
    /// The server's feature gates, or `None` if they have to be probed before the next write.
    pub(super) gates: Option<Gates>,
    writes: &'a ResourceSliceWrites,
    /// The resource version that each of our writes made and the digest of what was sent, by the
    /// ResourceSlice's name. The server may store something else, and writing again would not help.
    written: BTreeMap<String, (Option<String>, String)>,
}

pub(super) enum Outcome {
    /// All ResourceSlices are up to date as of this resource version of the collection.
    Settled(String),
    Wrote,
}

pub(super) fn selector(node: &str, driver: &str) -> String {
    format!("spec.nodeName={node},spec.driver={driver}")
}

fn resource_slices(client: Client) -> Api<ResourceSlice> {
    Api::all(client)
}

fn digest(spec: &ResourceSliceSpec) -> String {
    text::digest(&serde_json::to_string(spec).unwrap_or_default())
}

impl<'a> Writer<'a> {
    pub(super) fn new(
        api: &'a ApiClient,
        driver: &'a str,
        writes: &'a ResourceSliceWrites,
    ) -> Self {
        Self { api, driver, gates: None, writes, written: BTreeMap::new() }
    }

    pub(super) async fn reconcile(
        &mut self,
        node: &str,
        wanted: &Pools,
    ) -> Result<Outcome, ApiError> {
        let params = ListParams::default().fields(&selector(node, self.driver));
        let list = async |client| resource_slices(client).list(&params).await;
        let list = self.api.call("list ResourceSlices", list).await?;
        self.written.retain(|name, _| list.items.iter().any(|slice| slice.name_any() == *name));

        if self.gates.is_none() && !wanted.is_empty() {
            self.gates = Some(Gates::probe(self.api, node, self.driver).await?);
        }

        // Unwanted pools are deleted first, because one of their ResourceSlices may have a name
        // that a wanted pool needs.
        let stored = BTreeSet::from_iter(list.items.iter().map(|slice| &slice.spec.pool.name));
        let unwanted = stored.into_iter().filter(|name| !wanted.contains_key(*name));
        let empty = Pool::default();
        let known = wanted.iter().filter_map(|(name, pool)| Some((name, pool.as_ref()?)));
        let pools = Vec::from_iter(unwanted.map(|name| (name, &empty)).chain(known));
        let mut outcome =
            Ok(Outcome::Settled(list.metadata.resource_version.clone().unwrap_or_default()));
        for (name, pool) in pools {
            let stored =
                Vec::from_iter(list.items.iter().filter(|one| one.spec.pool.name == *name));
            // A pool that the server refuses delays no other pool.
            outcome = match (outcome, self.reconcile_pool(node, name, pool, &stored).await) {
                (_, Err(failure @ ApiError { code: None, .. })) => return Err(failure),
                (Err(failure), _) | (_, Err(failure)) => Err(failure),
                (_, Ok(true)) => Ok(Outcome::Wrote),
                (outcome, Ok(false)) => outcome,
            };
        }
        outcome
    }

    /// Brings one pool up to date, and returns whether that took any write.
    async fn reconcile_pool(
        &mut self,
        node: &str,
        name: &str,
        pool: &Pool,
        stored: &[&ResourceSlice],
    ) -> Result<bool, ApiError> {
        let (driver, gates) = (self.driver, self.gates.unwrap_or_default());
        let indices = 0..pool.slices(gates).len();
        let names = Vec::from_iter(indices.map(|n| names::resource_slice(driver, name, n)));
        let times_added = TimesAdded::new(stored);
        let spec = |index: usize, generation: i64| {
            let mut spec = pool.spec(node, driver, gates, index);
            times_added.fill_in(&mut spec);
            spec.pool.generation = generation;
            spec
        };
        let is_right = |index: usize, slice: &ResourceSlice| {
            let spec = spec(index, slice.spec.pool.generation);
            spec == slice.spec
                || self.written.get(&names[index])
                    == Some(&(slice.resource_version(), digest(&spec)))
        };
        let mut steps = plan::steps(stored, &names, is_right);
        // A ResourceSlice that is being deleted waits for a finalizer, and deleting it again would
        // change nothing.
        steps.retain(
            |step| !matches!(step, Step::Delete(one) if one.metadata.deletion_timestamp.is_some()),
        );
        let mut owner: Option<OwnerReference> = None;
        for step in &steps {
            match *step {
                Step::Delete(slice) => self.delete(slice).await?,
                Step::Write { index, generation, stored } => {
                    if stored.is_none() && owner.is_none() {
                        owner = Some(self.owner(node).await?);
                    }
                    let new = || ObjectMeta {
                        name: Some(names[index].clone()),
                        owner_references: Some(Vec::from_iter(owner.clone())),
                        ..Default::default()
                    };
                    let metadata = stored.map_or_else(new, |slice| slice.metadata.clone());
                    self.write(ResourceSlice { metadata, spec: spec(index, generation) }).await?;
                    // The plan is void if the server has dropped a field.
                    if self.gates != Some(gates) {
                        break;
                    }
                }
            }
        }
        Ok(!steps.is_empty())
    }

    async fn write(&mut self, slice: ResourceSlice) -> Result<(), ApiError> {
        let (name, params) = (slice.name_any(), PostParams::default());
        let is_new = slice.resource_version().is_none();
        let what = self.count_write(if is_new { "create" } else { "update" }, &name);
        let write = async |client| match is_new {
            true => resource_slices(client).create(&params, &slice).await,
            false => resource_slices(client).replace(&name, &params, &slice).await,
        };
        let stored = self.api.call(&what, write).await?;
        self.gates = self.gates.map(|gates| gates.after_write(&slice.spec, &stored.spec));
        self.written.insert(name, (stored.resource_version(), digest(&slice.spec)));
        Ok(())
    }

    async fn delete(&self, slice: &ResourceSlice) -> Result<(), ApiError> {
        let (uid, resource_version) = (slice.uid(), slice.resource_version());
        let params = DeleteParams::default().preconditions(Preconditions { resource_version, uid });
        let name = slice.name_any();
        let delete =
            async |client| resource_slices(client).delete_opt(&name, &params).await.map(drop);
        self.api.call(&self.count_write("delete", &name), delete).await
    }

    /// Counts and logs a write, and returns its description for an error message.
    fn count_write(&self, verb: &'static str, slice: &str) -> String {
        debug!(driver = self.driver, verb, slice, "writing a ResourceSlice");
        self.writes.get_or_create(&[("verb", verb)]).inc();
        format!("{verb} the ResourceSlice {slice}")
    }

    /// Returns a reference to the Node, so that its ResourceSlices are deleted with it. The Node is
    /// read each time, since it may have been created anew.
    async fn owner(&self, node: &str) -> Result<OwnerReference, ApiError> {
        let get = async |client| Api::<Node>::all(client).get_metadata(node).await;
        let found = self.api.call("read the node that NODE_NAME names", get).await;
        // The status code is dropped, so that a missing Node is not taken for a ResourceSlice that
        // has just been deleted.
        let uid = found.map_err(|failure| ApiError::new(failure.reason))?.metadata.uid;
        Ok(OwnerReference {
            api_version: "v1".to_owned(),
            kind: "Node".to_owned(),
            name: node.to_owned(),
            uid: uid.unwrap_or_default(),
            controller: Some(true),
            block_owner_deletion: None,
        })
    }
}
