//! These tests cover the example backends, and the promise that a library of ABI 1.0 always works.

use std::collections::BTreeSet;
use std::fs;

use devplug_sdk::text::digest;
use devplug_testkit::eventually_eq;
use serde_json::json;

use super::*;
use crate::docs::page;

const UIO: &str = "example.com/uio";

/// Checks the example that `install` installs. All three examples must behave alike.
fn serves_cards(install: impl Fn(&Rig)) {
    let rig = rig();
    install(&rig);
    let backend = format!("[backend.uio]\nlibrary = \"$RIG/libuio.so\"\n{QUICK}\n");
    rig.config(&backend);
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(UIO, "");
    let [first, second] = ["0000:5e:00.0", "0000:af:00.0"];
    rig.tree.uio(second, 0);
    rig.tree.uio(first, 1);
    kubelet.expect(UIO, &format!("{first} {second}"));
    let device = &rig.devices()["resources"][0]["devices"][0];
    assert_eq!(device["attributes"], json!({ "driver": "uio_pci_generic", "vendor": "1234" }));
    assert_eq!((&device["id"], &device["numa_node"]), (&json!(first), &json!(1)));
    assert_eq!(rig.run(&["verify", rig.path("libuio.so").to_str().unwrap()]).status, 0);

    let grant = kubelet.allocate("pod", UIO, &[first, second]).unwrap().grant;
    assert_eq!(grant.env["UIO_CARDS"], format!("{first},{second}"));
    let node = &grant.nodes[0];
    assert_eq!((node.container_path.as_str(), node.permissions.as_str()), ("/dev/uio0", "rw"));
    assert!(node.host_path.ends_with(second));
    assert_eq!(fs::read_link(&node.host_path).unwrap().to_str(), Some("/dev/uio0"));

    let reset = |card: &str| rig.tree.pci_dir(card).join("reset");
    let resets = || [first, second].map(|card| fs::read_to_string(reset(card)).unwrap());
    kubelet.start_container(UIO, &[second]).unwrap();
    assert_eq!(resets(), ["", "1"]);
    fs::remove_file(reset(first)).unwrap();
    fs::create_dir(reset(first)).unwrap();
    let error = kubelet.start_container(UIO, &[first]).unwrap_err();
    assert!(error.message().contains("cannot reset 0000:5e:00.0: Is a directory"), "{error}");
    rig.config(&(backend + &entry(UIO, "uio", "match.vendor = 0x1234\noptions.reset = false")));
    eventually_eq(true, || kubelet.start_container(UIO, &[first]).is_ok());

    fs::remove_file(rig.path("dev/uio1")).unwrap();
    kubelet.expect(UIO, &format!("{first}! {second}"));
    daemon.expect_log("device is unhealthy", "reason", "/dev/uio1 is missing");
    assert_eq!(kubelet.seen(UIO).registrations, 1);
    assert!(daemon.records("the backend is down").is_empty());
}

#[test]
fn the_rust_example_serves_cards() {
    serves_cards(|rig| drop(rig.rust_library("libuio.so", "example")));
}

#[test]
fn the_c_example_serves_cards() {
    serves_cards(|rig| {
        drop(rig.compile("libuio.so", &["-Icrates/sdk/include", "backends/example/uio.c"]))
    });
}

#[test]
fn the_frozen_c_example_serves_cards() {
    serves_cards(|rig| drop(rig.compile("libuio.so", &["tests/abi/1.0/uio.c"])));
}

/// If one of these files needs a change, the daemon has broken vendors' libraries.
#[test]
fn the_frozen_files_are_as_released() {
    let files = ["backend.proto", "devplug.h", "uio.c"];
    assert_eq!(
        files.map(|name| digest(&page(&format!("tests/abi/1.0/{name}")))),
        ["5c3066d838", "d5cbb3554d", "7085156074"]
    );
}

/// Returns each field and each enum value of the protocol, as its C constant and its whole
/// declaration.
fn declarations(dir: &str) -> BTreeSet<(String, String)> {
    let dir = format!("{}/../../{dir}", env!("CARGO_MANIFEST_DIR"));
    let mut compiler = protox::Compiler::new([dir]).unwrap();
    let pool = compiler.open_file("backend.proto").unwrap().descriptor_pool();
    let constant = |owner: &str, name: &str, number: i64| {
        let words = owner.replace('.', "").replace("devplugbackendv1", "");
        let words: String = words
            .chars()
            .flat_map(|c| c.is_uppercase().then_some('_').into_iter().chain([c]))
            .collect();
        format!("DEVPLUG{words}_{name} = {number},").to_uppercase()
    };
    let mut all = BTreeSet::new();
    for message in pool.all_messages() {
        for field in message.fields() {
            let declared = field.field_descriptor_proto();
            let shape = (
                declared.label(),
                declared.r#type(),
                declared.type_name(),
                field.supports_presence(),
            );
            let name = constant(message.full_name(), field.name(), field.number().into());
            let name = if message.is_map_entry() { String::new() } else { name };
            all.insert((name, format!("{} {} {shape:?}", field.full_name(), field.number())));
        }
    }
    for value in pool.all_enums().flat_map(|values| values.values().collect::<Vec<_>>()) {
        let name = constant(value.parent_enum().name(), value.name(), value.number().into());
        all.insert((name, value.full_name().to_owned()));
    }
    all
}

#[test]
fn the_protocol_only_grows_and_the_header_has_all_of_it() {
    let (frozen, present) = (declarations("tests/abi/1.0"), declarations("proto"));
    assert_eq!(Vec::from_iter(frozen.difference(&present)), [] as [&(String, String); 0]);
    assert!(frozen == present || devplug_sdk::abi::VERSION > 1 << 16, "raise the minor version");
    let header = page("crates/sdk/include/devplug.h");
    present.iter().for_each(|(constant, _)| assert!(header.contains(constant), "{constant}"));
    let minor = devplug_sdk::abi::VERSION & 0xffff;
    assert!(header.contains(&format!("#define DEVPLUG_ABI ((uint32_t)1 << 16 | {minor})")));
}

#[test]
fn numbers_and_text_cross_the_c_header_whole() {
    let rig = faulty("");
    script(&rig, "bad_text", true);
    let label = format!("é日😀{}", "\u{fffd}".repeat(10));
    for number in [0, -1, 300, i64::MIN, i64::MAX] {
        let survey = rig.config(&acme(&format!("number = {number}"))).devices();
        let attributes = &survey["resources"][0]["devices"][1]["attributes"];
        assert_eq!(*attributes, json!({ "number": number, "label": label }));
    }
}
