//! This module turns the SriovNetworkNodePolicies of sriov-network-operator into the config that
//! the operator writes from them for a node.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use devplug_config::Problem;
use devplug_manifests::installation::Installation;
use devplug_manifests::tree::{Node, Value};

/// A policy names its PF's device ID, and the plugin matches the VF's. Each row has the ID of a VF,
/// and the IDs of the PFs that have such VFs.
#[rustfmt::skip]
const VF_IDS: [(&str, &str); 18] = [
    ("10ca", "10c9"), ("1565", "1563"), ("154c", "0d58 1572 1581 1583 1589 158a 158b 15ff"),
    ("1889", "1249 124a 124c 124d 12d2 12d3 1591 1592 1593 1599 159b 188a 579c 579d 579e"),
    ("1014", "1013"), ("1016", "1015"), ("1018", "1017"), ("101a", "1019"), ("101c", "101b"),
    ("101e", "101d 101f 1021 1023 1025 a2d6 a2dc"), ("16dc", "16d7"), ("1806", "1750"),
    ("1664", "1654"), ("b103", "b100"), ("b203", "b200"), ("b603", "b600"), ("b903", "b900"),
    ("ba03", "ba00"),
];
/// These virtual NICs have no PF, so a policy names their own IDs.
const VIRTUAL_IDS: [&str; 3] = ["1000", "1041", "ec20"];
const SELECTORS: [&str; 5] = ["vendor", "deviceID", "pfNames", "rootDevices", "netFilter"];
/// Each policy is compared with each other one, so their number has a limit.
const MAX_POLICIES: usize = 1000;

type Labels<'a> = BTreeMap<&'a str, &'a str>;

struct Policy<'a> {
    name: &'a str,
    spec: &'a Node,
    /// The labels that a node must have.
    labels: Labels<'a>,
}

/// Returns one installation, or one for each kind of node if no node can fit all policies.
pub(super) fn installations(objects: &[Node]) -> Vec<Installation> {
    let of_kind =
        |kind: &'static str| objects.iter().filter(move |o| o.text_at("kind") == Some(kind));
    let policies = of_kind("SriovNetworkNodePolicy").filter_map(|object| {
        let (name, spec) =
            (object.text_at("metadata.name").unwrap_or_default(), object.get("spec")?);
        let labels = spec.get("nodeSelector").map_or(&[][..], Node::pairs).iter();
        let labels = labels.map(|pair| (&*pair.key, pair.value.scalar().unwrap_or_default()));
        // The operator ignores the policy of this name.
        (name != "default").then(|| Policy { name, spec, labels: labels.collect() })
    });
    let mut policies = Vec::from_iter(policies);
    if let Some(extra) = policies.get(MAX_POLICIES) {
        let problem =
            extra.spec.problem(format!("a file may have {MAX_POLICIES} policies at most"));
        return vec![Installation { errors: vec![problem], ..Installation::default() }];
    }
    // A device goes to the first pool that matches, and the operator writes them in this order.
    let priority = |policy: &Policy| policy.spec.text_at("priority")?.parse::<u32>().ok();
    policies.sort_by_key(|policy| (Reverse(priority(policy).unwrap_or(0)), policy.name));
    let all_labels = Labels::from_iter(policies.iter().flat_map(|policy| policy.labels.clone()));
    let mut seen = BTreeSet::new();
    let nodes: Vec<(&str, &Labels)> = match policies.iter().all(|policy| policy.fits(&all_labels)) {
        true => policies.iter().take(1).map(|policy| (policy.name, &all_labels)).collect(),
        false => {
            policies.iter().map(|p| (p.name, &p.labels)).filter(|(_, l)| seen.insert(*l)).collect()
        }
    };
    let use_cdi = of_kind("SriovOperatorConfig").find_map(|config| config.get("spec.useCDI"));
    let installations = nodes.into_iter().map(|(name, labels)| {
        let mut installation = for_node(&policies, labels);
        installation.name = Some(name.to_owned());
        installation.flags.extend(use_cdi.map(|on| ("use-cdi".to_owned(), on.clone())));
        installation
    });
    installations.collect()
}

/// Returns the installation on a node that has `labels`.
fn for_node(policies: &[Policy], labels: &Labels) -> Installation {
    let mut installation = Installation::default();
    let (own, others): (Vec<&Policy>, Vec<&Policy>) = policies.iter().partition(|p| p.fits(labels));
    let Some(first) = own.first() else { return installation };
    let differs = |policy: &&&Policy| policy.labels != first.labels;
    if let Some(policy) = own.iter().find(differs) {
        let problem = policy.spec.problem(format!(
            "this policy selects other nodes than {:?}; the config is for a node that fits both",
            first.name
        ));
        installation.warnings.push(problem.help("for other nodes, import only their policies"));
    }
    let could_fit = |policy: &&&Policy| {
        policy.labels.iter().all(|(key, value)| labels.get(key).is_none_or(|own| own == value))
    };
    if let Some(policy) = others.iter().find(could_fit) {
        let message = "this policy is left out, though the same nodes may have its labels too";
        installation.warnings.push(policy.spec.problem(message));
    }
    let mut pools = Vec::new();
    let name = |policy: &Policy| policy.spec.text_at("resourceName").map(str::to_owned);
    let mut seen = BTreeSet::new();
    for policy in own.iter().filter(|policy| seen.insert(name(policy))) {
        let same = own.iter().filter(|other| name(other) == name(policy));
        let selectors = same.map(|other| selector(other.spec, &mut installation));
        let selectors = ("selectors", policy.spec.with_list(selectors));
        let copied = copied(policy.spec, &["resourceName", "excludeTopology"]);
        pools.push(policy.spec.with_map(copied.chain([selectors])));
    }
    let config = first.spec.with_map([("resourceList", first.spec.with_list(pools))]);
    installation.configs.push((String::new(), config));
    // The operator always passes this flag, and its own settings give the value.
    installation.flags.push(("resource-prefix".to_owned(), first.spec.with(Value::Null)));
    installation
}

impl Policy<'_> {
    fn fits(&self, node: &Labels) -> bool {
        self.labels.iter().all(|(key, value)| node.get(key) == Some(value))
    }
}

fn copied<'a>(from: &'a Node, keys: &'a [&str]) -> impl Iterator<Item = (&'a str, Node)> {
    keys.iter().filter_map(|key| Some((*key, from.get(key)?.clone())))
}

fn selector(spec: &Node, installation: &mut Installation) -> Node {
    let Some(nic) = spec.get("nicSelector").filter(|nic| nic.has_any(&SELECTORS)) else {
        installation.errors.push(spec.problem("this policy has no `nicSelector`"));
        return spec.with_map([]);
    };
    for pair in nic.pairs().iter().filter(|pair| !SELECTORS.contains(&&*pair.key)) {
        installation.errors.push(Problem::unknown(
            pair.key_span.clone(),
            "key",
            &pair.key,
            &SELECTORS,
        ));
    }
    if let Some(filter) = nic.get("netFilter") {
        let problem = filter.problem("only the operator knows which devices are on this network");
        installation.errors.push(problem.help(OPERATORS_CONFIG));
    }
    let mut pairs = Vec::from_iter(copied(nic, &["pfNames", "rootDevices"]));
    let mut add =
        |key: &'static str, value: Node| pairs.push((key, value.with_list([value.clone()])));
    nic.get("vendor").into_iter().for_each(|vendor| add("vendors", vendor.clone()));
    if let Some(id) = nic.get("deviceID") {
        let text = id.scalar().unwrap_or_default().to_lowercase();
        let row =
            VF_IDS.iter().find(|(vf, pfs)| *vf == text || pfs.split(' ').any(|pf| pf == text));
        let unknown = id.problem("devplugd does not know the device ID of this PF's VFs");
        match row {
            _ if spec.text_at("numVfs") == Some("0") || VIRTUAL_IDS.contains(&&*text) => {
                add("devices", id.clone());
            }
            Some((vf, _)) => add("devices", id.with_text(vf)),
            None if nic.has_any(&["pfNames", "rootDevices"]) => {
                installation.warnings.push(unknown.with_detail("the other selectors decide"));
            }
            None => installation.errors.push(unknown.help(OPERATORS_CONFIG)),
        }
    }
    match (spec.get("deviceType"), spec.get("linkType")) {
        (Some(driver), _) if driver.scalar() == Some("vfio-pci") => add("drivers", driver.clone()),
        (Some(other), _) if other.scalar() != Some("netdevice") => {
            installation.errors.push(other.problem("use one of `netdevice`, `vfio-pci`"));
        }
        (_, Some(link)) => {
            let is_infiniband = link.scalar().is_some_and(|text| text.eq_ignore_ascii_case("ib"));
            add("linkTypes", link.with_text(if is_infiniband { "infiniband" } else { "ether" }));
        }
        (_, None) => {}
    }
    pairs.extend(copied(spec, &["isRdma", "needVhostNet", "vdpaType"]));
    nic.with_map(pairs)
}

const OPERATORS_CONFIG: &str =
    "import the operator's ConfigMap `device-plugin-config`, with the node's name as `--key`";
