use std::time::Duration;

use super::*;
use crate::*;

fn fault() -> Fault {
    let notes = [("k".into(), "v".into())].into();
    Fault { notes, ..Fault::new(DeviceId::fit("a"), "xid:79", "fell off") }
}

fn every_value() -> Options {
    let texts = [
        (Kind::String, "text"),
        (Kind::Integer, "-3"),
        (Kind::Boolean, "true"),
        (Kind::Version, "8.0"),
        (Kind::HexId, "15b3"),
        (Kind::PciAddress, "3b:02.0"),
        (Kind::Size, "40Gi"),
    ];
    let values = texts.map(|(kind, text)| kind.parse(text).unwrap());
    let table = Value::Table([("key".to_owned(), Value::List(values.into()))].into());
    [("all".to_owned(), table)].into()
}

#[test]
fn requests_survive_the_wire() {
    let requests = [
        Request::Describe,
        Request::Prepare(PrepareRequest {
            resource: "a.com/b".parse().unwrap(),
            options: every_value(),
            devices: vec![DeviceId::fit("a")],
        }),
        Request::Open(Setup {
            options: every_value(),
            sysfs_root: "/s".into(),
            dev_root: "/d".into(),
            host_root: "/h".into(),
            timeout: Duration::from_millis(1500),
        }),
        Request::Scan(ScanRequest {
            events: vec![
                Event::Link("eth0".into()),
                Event::Routes,
                Event::Uevent([("A".into(), "b".into())].into()),
            ],
            full: true,
            faults: vec![fault()],
            notes: [("k".into(), "v".into())].into(),
        }),
        Request::Edits(EditsRequest {
            resource: "a.com/b".parse().unwrap(),
            options: every_value(),
            cdi: true,
            devices: vec![DeviceId::fit("a")],
        }),
    ];
    for request in requests {
        assert_eq!(Request::decode(&request.clone().encode()).unwrap(), request);
    }
}

#[test]
fn replies_survive_the_wire() {
    let path = |text: &str| text.parse::<AbsolutePath>().unwrap();
    let device = Device {
        id: DeviceId::fit("a"),
        attributes: every_value(),
        unknown: vec!["tag".into()],
        health: Health::Unhealthy("hot".into()),
        parent: Some(DeviceId::fit("p")),
        locality: Locality {
            numa_node: Some(0),
            pci_root: Some("pci0000:40".into()),
            pci_path: vec!["40:00.0".parse().unwrap()],
            links: [(DeviceId::fit("b"), 100)].into(),
        },
        withheld: Some("busy".into()),
        findings: [Effect::Withheld, Effect::Unhealthy, Effect::Shares("bus".into())]
            .map(|effect| Finding { check: "c".into(), effect, reason: "r".into() })
            .into(),
    };
    let mut edits = Edits {
        nodes: vec![Node {
            alias: Some(DeviceId::fit("n")),
            container_path: path("/c"),
            ..Node::new(path("/h"))
        }],
        mounts: vec![Mount { host_path: path("/h"), container_path: path("/c"), read_only: true }],
        env: [Merge::Set, Merge::Join, Merge::JsonUnion]
            .map(|m| Variable::new("A", "{}", m).unwrap())
            .into(),
        cdi_names: vec!["a.com/b=c".into()],
        cdi_entries: vec![],
        cdi_kind: Some("a.com/b".parse().unwrap()),
        files: vec![HostFile { path: path("/f"), contents: vec![0, 255] }],
    };
    for name in [None, Some(DeviceId::fit("c"))] {
        let Edits { nodes, mounts, env, .. } = edits.clone();
        let kind = "a.com/b".parse().unwrap();
        edits.cdi_entries.push(CdiEntry { kind, name, nodes, mounts, env }.into());
    }
    let kinds = [
        Kind::String,
        Kind::Caseless,
        Kind::Integer,
        Kind::Boolean,
        Kind::Version,
        Kind::HexId,
        Kind::PciAddress,
        Kind::Size,
        Kind::Path,
        Kind::Permissions,
    ];
    let description = Description {
        options: vec![Field::table("t", &kinds, Kind::Size, "h")],
        resource_options: vec![Field::list("l", Kind::Path, "h").one_of(["/a"])],
        attributes: vec![Field::new("a.*", Kind::HexId, "h")],
        checks: vec![Check::new("c", "h")],
        default_resources: vec![DefaultResource {
            name: "a.com/{b}".into(),
            matches: every_value().into_iter().collect(),
        }],
        match_required: Some("why".into()),
        place_near: true,
        list_variable: Some(ListVariable {
            name: "V".into(),
            option: "o".into(),
            alternatives: vec!["a".into()],
        }),
        triggers: vec![
            Trigger::Subsystem("pci".into()),
            Trigger::Nodes,
            Trigger::Links,
            Trigger::Routes,
        ],
        prepares: true,
    };
    let replies = [
        Reply::Description(description),
        Reply::Prepared,
        Reply::Wake,
        Reply::Opened,
        Reply::Failure(Error::Waiting("driver".into())),
        Reply::Failure(Error::Failed("broken".into())),
        Reply::Snapshot(Snapshot {
            devices: vec![device, Device::new(DeviceId::fit("b"))],
            raise: vec![fault()],
            clear: vec![fault(), fault()],
            notes: [("k".into(), "v".into())].into(),
        }),
        Reply::Edits(ResourceEdits {
            common: edits.clone(),
            devices: [(DeviceId::fit("a"), Ok(edits)), (DeviceId::fit("b"), Err("no".into()))]
                .into(),
        }),
    ];
    for reply in replies {
        assert_eq!(Reply::decode(&reply.clone().encode()).unwrap(), reply);
    }
}

#[test]
fn an_unknown_health_is_unhealthy_and_a_bad_id_costs_only_its_own_device() {
    let devices =
        ["a", "a,b"].map(|id| pb::Device { id: id.into(), health: 7, ..Default::default() });
    let snapshot = pb::Snapshot { devices: devices.into(), ..Default::default() };
    let [good, bad] = &Snapshot::try_from(snapshot).unwrap().devices[..] else { panic!() };
    assert!(good.health != Health::Healthy && good.withheld.is_none());
    assert!(bad.withheld.as_ref().unwrap().contains("\"a,b\" is not a device ID"));
}

#[test]
fn a_name_that_no_config_could_hold_is_refused() {
    for name in ["", "*", "a b", "a\nb", "a*b"] {
        let attributes = vec![Field::new(name, Kind::String, "")];
        let reply = Reply::Description(Description { attributes, ..Default::default() });
        assert!(Reply::decode(&reply.encode()).is_err(), "{name}");
    }
}

#[test]
fn a_bad_path_costs_only_its_own_device() {
    let file = pb::HostFile { path: "/run/../etc/passwd".into(), contents: vec![] };
    let bad = pb::Edits { files: vec![file], ..Default::default() };
    let devices = [("bad".to_owned(), bad), ("good".to_owned(), pb::Edits::default())].into();
    let edits =
        ResourceEdits::try_from(pb::ResourceEdits { devices, ..Default::default() }).unwrap();
    assert!(edits.devices[&DeviceId::fit("bad")].as_ref().unwrap_err().contains("`..`"));
    assert!(edits.devices[&DeviceId::fit("good")].is_ok());
}

#[test]
fn a_doctor_check_survives_the_wire_and_either_side_may_lack_it() {
    let description = Description { place_near: true, ..Default::default() };
    let check = DoctorCheck::new("acme").with_fix("a", "b").with_default_fix("c");
    let new = ExtendedDescription {
        description: description.clone(),
        doctor_check: Some(check),
        has_labels: true,
        open_timeout_factor: 9,
    };
    let old = Reply::Description(description);
    assert_eq!(ExtendedDescription::decode(&new.clone().encode()).unwrap(), Some(new.clone()));
    assert_eq!(Reply::decode(&new.clone().encode()).unwrap(), old);
    let without = ExtendedDescription {
        doctor_check: None,
        open_timeout_factor: 6,
        has_labels: false,
        ..new
    };
    assert_eq!(ExtendedDescription::decode(&old.encode()).unwrap(), Some(without));
    assert_eq!(ExtendedDescription::decode(&Reply::Opened.encode()).unwrap(), None);
}

#[test]
fn extended_edits_survive_the_wire_and_either_side_may_lack_them() {
    let id = DeviceId::fit("a");
    let edits = ResourceEdits {
        devices: [(id.clone(), Ok(Edits::default()))].into(),
        ..Default::default()
    };
    let hook = CdiHook {
        name: Some(id.clone()),
        env: vec![Variable::new("A", "b", Merge::Set).unwrap()],
        ..CdiHook::new("a.com/b".parse().unwrap(), "/bin/hook".parse().unwrap(), vec!["x".into()])
    };
    let unhealthy = [(id, "it waits".to_owned())].into();
    let new = ExtendedEdits { edits: edits.clone(), cdi_hooks: vec![hook], unhealthy };
    let old = Reply::Edits(edits.clone());
    assert_eq!(ExtendedEdits::decode(&new.clone().encode()).unwrap(), Some(new.clone()));
    assert_eq!(Reply::decode(&new.encode()).unwrap(), old);
    assert_eq!(ExtendedEdits::decode(&old.encode()).unwrap(), Some(ExtendedEdits::new(edits)));
    assert_eq!(ExtendedEdits::decode(&Reply::Opened.encode()).unwrap(), None);
}
