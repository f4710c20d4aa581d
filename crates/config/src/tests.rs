//! These tests parse whole configs against the built-in backends.

use std::path::Path;
use std::time::Duration;

use devplug_inventory::{DeviceAssignment, Entry};
use devplug_sdk::{Device, DeviceId, Kind, Value};

use crate::config::Config;
use crate::dra::DraConfig;
use crate::features::{Builtin, Features};
use crate::reader::parse;

pub(crate) const FEATURES: Features = Features {
    backends: &[
        Builtin::of::<devplug_nvidia::Nvidia>("nvidia"),
        Builtin::of::<devplug_sriov::Sriov>("sriov"),
        Builtin::of::<devplug_udev::Udev>("udev"),
    ],
    dra: true,
    cluster: true,
};
const ALL_BACKENDS: &str = "[backend.nvidia]\n[backend.sriov]\n[backend.udev]\n";

fn valid(text: &str) -> Config {
    parse(text, Path::new("c.toml"), FEATURES).unwrap()
}

/// Returns a config with one entry on `backend`. The entry ends with `rest`, which starts on line
/// 7.
fn with_entry(backend: &str, rest: &str) -> String {
    format!("{ALL_BACKENDS}[[resource]]\nname = \"a.com/b\"\nbackend = \"{backend}\"\n{rest}")
}

fn entry(backend: &str, rest: &str) -> Entry {
    let config = valid(&with_entry(backend, rest));
    config.backends.into_iter().find(|b| b.name == backend).unwrap().entries.remove(0)
}

/// Returns the first error of `text`, in the form `7: message; help`.
fn first_error(text: &str) -> String {
    let error = parse(text, Path::new("c.toml"), FEATURES).unwrap_err().remove(0);
    format!("{}: {}; {}", error.line.unwrap_or(0), error.message, error.help.unwrap_or_default())
}

#[test]
fn bare_values_are_read_by_the_attributes_type() {
    let takes = |backend: &str, rule: &str, name: &str, kind: Kind, value: &str| {
        let mut device = Device::new(DeviceId::fit("d"));
        device.set(name, kind.parse(value).unwrap());
        let entries = [entry(backend, &format!("match = {{ {rule} }}"))];
        let assignment =
            DeviceAssignment::new(&entries, vec![device], &Default::default(), &[].into());
        !assignment.requests().is_empty()
    };
    assert!(takes("sriov", "vendor = 8086", "vendor", Kind::HexId, "0x8086"));
    assert!(takes("sriov", "vendor = 0x15B3", "vendor", Kind::HexId, "15b3"));
    assert!(takes("sriov", "device = 10e6", "device", Kind::HexId, "10e6"));
    assert!(takes("sriov", "vf_index = [1_0, \"0-3\"]", "vf_index", Kind::Integer, "10"));
    assert!(takes(
        "nvidia",
        "compute_capability = 8.10",
        "compute_capability",
        Kind::Version,
        "8.10"
    ));
    assert!(!takes(
        "nvidia",
        "compute_capability = 8.10",
        "compute_capability",
        Kind::Version,
        "8.1"
    ));
    assert!(takes("udev", "serial = 12345", "serial", Kind::String, "12345"));
    assert!(takes("udev", "property.ID_X = \"a*\"", "property.ID_X", Kind::String, "ab"));
    assert!(takes("udev", "\"property.ID_X\" = 1", "property.ID_X", Kind::String, "1"));
}

#[test]
fn every_way_to_write_a_table_is_the_same() {
    let inline = entry("sriov", "match = [{ vf_index = 1 }]");
    for rest in [
        "match = { vf_index = 1 }",
        "match.vf_index = [1]",
        "[resource.match]\nvf_index = \"1\"",
        "[[resource.match]]\nvf_index = 1",
    ] {
        assert_eq!(entry("sriov", rest), inline, "{rest}");
    }
}

#[test]
fn defaults_apply_only_to_a_backend_with_no_entry() {
    let names = |text: &str| {
        valid(text).backends[0].entries.iter().map(|e| e.name.to_string()).collect::<Vec<_>>()
    };
    assert_eq!(names("[backend.nvidia]"), ["nvidia.com/gpu", "nvidia.com/mig-{profile}"]);
    assert_eq!(names(&with_entry("sriov", "")), ["nvidia.com/gpu", "nvidia.com/mig-{profile}"]);
    assert_eq!(names(&with_entry("nvidia", "")), ["a.com/b"]);
}

#[test]
fn a_backends_table_has_the_common_keys_and_its_own() {
    let text =
        "version = 1\n[backend.nvidia]\nwait_for = \"/a\"\ntimeout = \"1m 30s\"\nignore_xids = 13";
    let backend = valid(text).backends.remove(0);
    assert_eq!((backend.wait_for[0].as_str(), backend.timeout), ("/a", Duration::from_secs(90)));
    assert_eq!(
        Vec::from_iter(backend.options),
        [("ignore_xids".into(), Value::List(vec![Value::Integer(13)]))]
    );
}

#[test]
fn errors_give_the_line_the_cause_and_the_fix() {
    let nested = format!("a = {}", "[".repeat(100_000));
    let dotted = format!("{}a = 1", "a.".repeat(100_000));
    let many = format!("{ALL_BACKENDS}{}", "[[resource]]\n".repeat(257));
    let whole_files = [
        ("", "0: no backend is turned on"),
        (
            "[[resource]]\nbackend = \"sriov\"",
            "0: no backend is turned on; add the table `[backend.sriov]`",
        ),
        ("[backends.udev]", "1: unknown key `backends`; did you mean `backend`?"),
        (
            "[backend.nvdia]",
            "1: unknown backend `nvdia`; did you mean `nvidia`? (a vendor's backend needs `library`)",
        ),
        (
            "[backend.acme]",
            "1: unknown backend `acme`; use one of `nvidia`, `sriov`, `udev` (a vendor's backend needs `library`)",
        ),
        ("[backend.acme]\nlibrary = \"a.so\"", "2: \"a.so\" is not an absolute path"),
        ("[backend.\"../a\"]\nlibrary = \"/a.so\"", "1: a backend cannot have this name"),
        ("[backend.\"a.b\"]\nlibrary = \"/a.so\"", "1: a backend cannot have this name"),
        ("version = 2\nnew = 1", "1: this release reads only `version = 1`"),
        (
            "[backend.nvidia]\ndriverRoot = \"/\"",
            "2: unknown key `driverRoot`; did you mean `driver_root`?",
        ),
        ("[backend.nvidia]\ndriver_root = \"run\"", "2: \"run\" is not an absolute path"),
        ("[backend.udev]\ntimeout = 10", "2: this is not a duration; write it like"),
        ("[backend.udev]\nforget_after = \"0s\"", "2: `forget_after` must be from 1s to 24h"),
        ("[backend.udev]\n[backend.udev]", "2: duplicate key"),
        ("[backend.udev]\n[[resource]]\nname = \"a.com/b\"", "2: `backend` is missing here"),
        (
            "[backend.udev]\n[[resource]]\nbackend = \"sriov\"",
            "3: backend `sriov` is not turned on; add `[backend.sriov]`",
        ),
        (
            "[backend.sriov]\n[[resource]]\nbackend = \"sriov\"\nname = \"vf\"",
            "4: \"vf\" is not a resource name: it needs a domain",
        ),
        (&nested, "1: this is nested deeper than the limit of 80 levels"),
        (&dotted, "this is nested deeper than the limit of 80 levels"),
        (&many, "260: a config may have 256 `[[resource]]` entries at most"),
    ];
    let entries = [
        (
            "udev",
            "",
            "4: a resource of backend `udev` needs a `match`; without one it would hand out every device",
        ),
        (
            "udev",
            "exclude = { subsystem = \"block\" }",
            "4: a resource of backend `udev` needs a `match`",
        ),
        (
            "udev",
            "permissions = \"r\"",
            "7: unknown key `permissions`; write `options = { permissions = ... }`",
        ),
        (
            "udev",
            "match.bus = \"usb\"\noptions.permissions = \"x\"",
            "8: \"x\" is not a set of permissions",
        ),
        ("udev", "match = { property = {} }", "7: this table is empty"),
        ("sriov", "mach = {}", "7: unknown key `mach`; did you mean `match`?"),
        ("sriov", "pf_name = \"a\"", "7: unknown key `pf_name`; write `match = { pf_name = ... }`"),
        (
            "sriov",
            "match = { pfNames = \"a\" }",
            "7: unknown attribute `pfNames`; did you mean `pf_name`?",
        ),
        ("sriov", "match = {}", "7: this table is empty"),
        ("sriov", "exclude = []", "7: this list is empty"),
        ("sriov", "match = { driver = [] }", "7: this list is empty"),
        ("sriov", "match = \"all\"", "7: expected a table, but this is a string"),
        (
            "sriov",
            "match = { driver = [[\"a\"]] }",
            "7: expected a single value, but this is an array",
        ),
        (
            "sriov",
            "match = { vf_index = \"3-1\" }",
            "7: \"3-1\" is not a range: the lower end comes first",
        ),
        ("sriov", "match = { driver = “a” }", "this line has curly quotes"),
        ("sriov", "nodes = \"/dev/net/*\"", "7: `nodes` takes no globs"),
        ("sriov", "match.vendor = 0403", "put it in quotes"),
        (
            "sriov",
            "mounts = [\"/x\", { host_path = \"/y\", container_path = \"/x\" }]",
            "4: /x and /y would both be /x",
        ),
        ("udev", "match.devnode = \"fuse\"", "7: \"fuse\" is not an absolute path"),
        ("sriov", "replicas = 0", "7: `replicas` must be from 1 to 126629"),
        ("sriov", "replicas = 126_630", "the kubelet's device list, which holds 4 MiB"),
        ("sriov", "replicas = 99999999999999999999", "7: this number is too large"),
        (
            "sriov",
            "options = { vhost = true }",
            "7: unknown key `vhost`; did you mean `vhost_net`?",
        ),
        (
            "udev",
            "match.subsystem = \"tty\"\nignore = \"link\"",
            "8: unknown check `link`; no check can stand here",
        ),
        ("sriov", "options.extra_by_address.eth0.a = 1", "7: \"eth0\" is not a PCI address"),
        (
            "sriov",
            "options.extra_by_address = { \"3b:02.0\" = {}, \"3B:02.0\" = {} }",
            "7: 0000:3b:02.0 is here twice",
        ),
        (
            "sriov",
            "placement = \"pack\"\n[[resource]]\nname = \"a.com/b\"\nbackend = \"sriov\"\nplacement = \"spread\"",
            "11: an earlier entry of this name has another placement",
        ),
        ("sriov", "max_request = 0", "7: `max_request` must be 1 or more"),
        ("sriov", "cdi_annotation = \"ture\"", "7: this is no prefix of an annotation"),
        ("sriov", "mounts = [\"/a:/b\"]", "7: a bare path cannot name the container's side"),
        (
            "sriov",
            "nodes = [{ hostPath = \"/a\" }]",
            "7: unknown key `hostPath`; did you mean `host_path`?",
        ),
        ("sriov", "env = { \"A=B\" = \"c\" }", "7: \"A=B\" is not a variable's name"),
        (
            "sriov",
            "[[resource]]\nname = \"a.com/{model}\"\nbackend = \"nvidia\"",
            "8: `a.com/{model}` clashes with `a.com/b` of backend `sriov`",
        ),
    ];
    let entries = entries.map(|(backend, rest, expected)| (with_entry(backend, rest), expected));
    for (text, expected) in
        whole_files.map(|(text, expected)| (text.to_owned(), expected)).iter().chain(&entries)
    {
        let error = first_error(text);
        assert!(error.contains(expected), "expected {expected:?}, got {error:?}");
    }
}

#[test]
fn a_key_or_value_in_the_wrong_place_gets_the_right_one() {
    for (backend, rest, place) in [
        ("sriov", "match.device = \"0000:3b:02.0\"", "belongs under `pci_address` or `pf_address`"),
        ("sriov", "match.vendor = \"vfio-pci\"", "belongs under `driver`"),
        ("sriov", "match.pci_address = \"ens1f0\"", "`pf_name`"),
        ("sriov", "match.pf_address = \"enp59s0f0np0#0-3\"", "`pf_name`"),
        (
            "sriov",
            "match.vendor = \"8086:154c\"",
            "\"8086\" under `vendor` and \"154c\" under `device`",
        ),
        ("sriov", "match.pci_address = \"154c\"", "belongs under `vendor` or `device`"),
        ("sriov", "exclude.kind = \"infiniband\"", "belongs under `link_type`"),
        ("udev", "match.product = \"1a86:7523\"", "\"7523\" under `product`"),
        ("udev", "match.vendor = \"/dev/ttyUSB*\"", "belongs under `devnode`"),
        ("nvidia", "match.index = \"40Gi\"", "belongs under `memory`"),
        ("nvidia", "match.index = \"GPU-8f6a7c3e-0000-4000-8000-000000000000\"", "under `uuid`"),
        ("nvidia", "match.kind = \"1g.5gb\"", "belongs under `profile`"),
        ("udev", "match.path = \"/dev/fuse\"", "belongs under `devnode`"),
        ("sriov", "match.vendors = [\"8086\"]", "did you mean `vendor`"),
        ("sriov", "options.replicas = 2", "write `replicas = ...` directly in a `[[resource]]`"),
        ("sriov", "match.env.A = \"b\"", "write `env = ...` directly in a `[[resource]]`"),
        ("sriov", "options.driver = \"iavf\"", "write `match = { driver = ... }`"),
        ("sriov", "match.vhost_net = true", "write `options = { vhost_net = ... }`"),
        ("nvidia", "options.driver_root = \"/\"", "it belongs in the backend's own table"),
        ("sriov", "listen = 9420", "it belongs in `[metrics]`"),
    ] {
        let error = first_error(&with_entry(backend, rest));
        assert!(error.starts_with("7: ") && error.contains(place), "{rest}: {error}");
    }
    for (rest, place) in [
        ("replicas = 2", "directly in a `[[resource]]`"),
        ("subsystem = \"tty\"", "write `match = { subsystem = ... }` in the entry"),
        ("bundle = [{ name = \"a\", path = \"/dev/a\" }]", "it belongs in an item of `files`"),
        ("bundle = [{ name = \"a\", usb.vendor = \"1a86:7523\" }]", "\"7523\" under `product`"),
        ("[[resource]]\nbackend = \"udev\"\ncopies = 2", "it belongs in an item of `bundle`"),
    ] {
        let error = first_error(&format!("[backend.udev]\n{rest}"));
        assert!(error.contains(place), "{rest}: {error}");
    }
}

#[test]
fn a_misplaced_value_that_is_valid_text_is_a_warning() {
    let help = |backend: &str, rest: &str| {
        let warnings = valid(&with_entry(backend, rest)).warnings;
        warnings.into_iter().find(|warning| warning.line == Some(7))?.help
    };
    for (backend, rest, place) in [
        ("sriov", "match.pf_name = \"0000:3b:00.0\"", "`pf_address`"),
        ("sriov", "match.pf_name = \"iavf\"", "`driver`"),
        ("sriov", "match.driver = [\"iavf\", \"ens1f0\"]", "`pf_name`"),
        ("sriov", "match.driver = \"154c\"", "`device`"),
        ("sriov", "match.driver = \"infiniband\"", "`link_type`"),
        ("sriov", "match.pf_name = \"ens1f0#0-3\"", "\"0-3\" under `vf_index`"),
        ("nvidia", "match.model = \"GPU-8f6a7c3e-0000-4000-8000-000000000000\"", "`uuid`"),
        ("nvidia", "match.model = \"1g.5gb\"", "`profile`"),
        ("udev", "match.subsystem = \"/dev/ttyUSB0\"", "`devnode`"),
    ] {
        assert!(help(backend, rest).is_some_and(|help| help.contains(place)), "{rest}");
    }
    for (backend, rest) in [
        (
            "sriov",
            "match = { pf_name = [\"ens1f0\", \"data_0\", \"face\"], driver = [\"ena\", \"e1000\"] }",
        ),
        ("udev", "match.serial = [\"0001\", \"0000:00:14.0\", \"eth0\"]"),
        ("udev", "match.property.DEVNAME = \"/dev/sda\""),
        ("udev", "match = { subsystem = \"nvme\", driver = [\"8250\", \"usb\"] }"),
        ("udev", "match.subsystem = \"usb\""),
        ("nvidia", "match.profile = \"1g.5gb\""),
    ] {
        assert_eq!(help(backend, rest), None, "{rest}");
    }
}

#[test]
fn what_can_never_offer_a_device_is_a_warning() {
    let config =
        valid(&with_entry("sriov", "[[resource]]\nname = \"a.com/c\"\nbackend = \"sriov\""));
    let warnings: Vec<_> =
        config.warnings.iter().map(|w| (w.line.unwrap(), w.message.as_str())).collect();
    let shadowed = (8, "this entry will get no device: `a.com/b` takes them first");
    assert_eq!(warnings, [shadowed, (3, "backend `udev` has no resource, so it offers nothing")]);
}

#[test]
fn claims_that_outlast_the_table_get_its_default() {
    let config = valid(&format!("dra.driver = \"a.com\"\n{ALL_BACKENDS}"));
    assert_eq!(config.dra.unwrap().release_after, DraConfig::RELEASE_AFTER);
}

#[test]
fn a_build_without_dra_refuses_the_table() {
    let (text, features) =
        (format!("dra.driver = \"a.com\"\n{ALL_BACKENDS}"), Features { dra: false, ..FEATURES });
    assert_eq!(
        parse(&text, Path::new(""), features).unwrap_err()[0].message,
        "this build has no DRA"
    );
}
