//! This module proposes resources for the device files that pods commonly want. It leaves out all
//! that it does not know, and so never offers a disk, a console or a keyboard.

use devplug_status::some_of;

use super::draft::{Draft, Entry};
use super::found::{Found, Selector, group};

pub(super) const OPTIONS: &str =
    r#"group = ["drm", "video4linux"]   # the files of one card or camera form one device"#;

/// Hardware that is known by fixed attributes.
struct Known {
    about: &'static str,
    name: &'static str,
    matches: &'static [&'static [(&'static str, &'static str)]],
    rest: &'static str,
}

const SHARED: &str = "replicas = 100   # this many containers can have it at once";
const RAW_USB: &str =
    "cdi = true   # libusb needs the present device number; the runtime must support CDI";

const KNOWN: [Known; 10] = [
    Known {
        about: "FUSE file systems",
        name: "fuse",
        matches: &[&[("devnode", "/dev/fuse")]],
        rest: SHARED,
    },
    Known {
        about: "TUN and TAP interfaces, as for a VPN",
        name: "tun",
        matches: &[&[("devnode", "/dev/net/tun")]],
        rest: SHARED,
    },
    Known {
        about: "Virtual machines",
        name: "kvm",
        matches: &[&[("devnode", "/dev/kvm")]],
        rest: SHARED,
    },
    Known {
        about: "Coral USB sticks, before and after they get their firmware",
        name: "coral",
        matches: &[
            &[("subsystem", "usb"), ("vendor", "1a6e"), ("product", "089a")],
            &[("subsystem", "usb"), ("vendor", "18d1"), ("product", "9302")],
        ],
        rest: RAW_USB,
    },
    Known {
        about: "Coral PCIe and M.2 cards",
        name: "apex",
        matches: &[&[("subsystem", "apex")]],
        rest: "",
    },
    Known {
        about: "RTL-SDR radios",
        name: "rtl_sdr",
        matches: &[
            &[("subsystem", "usb"), ("vendor", "0bda"), ("product", "2832")],
            &[("subsystem", "usb"), ("vendor", "0bda"), ("product", "2838")],
        ],
        rest: RAW_USB,
    },
    Known {
        about: "Intel NPUs",
        name: "npu.intel.com/accel",
        matches: &[&[("subsystem", "accel"), ("vendor", "8086")]],
        rest: "",
    },
    Known {
        about: "Intel SGX enclaves",
        name: "sgx.intel.com/enclave",
        matches: &[&[("devnode", "/dev/sgx_enclave")]],
        rest: "replicas = 110",
    },
    Known {
        about: "The provisioning of SGX enclaves",
        name: "sgx.intel.com/provision",
        matches: &[&[("devnode", "/dev/sgx_provision")]],
        rest: "replicas = 110",
    },
    Known {
        about: "AWS EFA adapters",
        name: "vpc.amazonaws.com/efa",
        matches: &[&[("subsystem", "infiniband_verbs"), ("driver", "efa")]],
        rest: "",
    },
];

/// A bundle that is proposed if a device file's path starts with `sign`.
struct Bundle {
    sign: &'static str,
    about: &'static str,
    name: &'static str,
    files: &'static str,
    rest: &'static str,
}

const BUNDLES: [Bundle; 2] = [
    Bundle {
        sign: "/dev/snd/pcm",
        about: "All sound cards.",
        name: "sound",
        files: r#"["/dev/snd"]"#,
        rest: "replicas = 10",
    },
    Bundle {
        sign: "/dev/gpiomem",
        about: "A Raspberry Pi's header, with the I²C and SPI buses that are turned on.",
        name: "header",
        files: r#"[
  "/dev/gpiochip0",
  "/dev/gpiomem*",
  { path = "/dev/i2c-1", optional = true },
  { path = "/dev/spidev0.*", optional = true },
]"#,
        rest: "",
    },
];

pub(super) fn propose(devices: &[Found], draft: &mut Draft) {
    let (cards, cameras) =
        (graphics_cards(devices, draft), usb_devices(devices, "video4linux", "camera"));
    let options = if cards.is_empty() && cameras.is_empty() { "" } else { OPTIONS };
    let is_present = |bundle: &&Bundle| devices.iter().any(|one| has_path(*one, bundle.sign));
    let bundles = Vec::from_iter(BUNDLES.iter().filter(is_present));
    let mut entries = Vec::from_iter(KNOWN.iter().filter_map(|known| known.entry(devices)));
    entries.extend([usb_devices(devices, "tty", "serial"), cameras, cards].into_iter().flatten());
    entries.extend(bundles.iter().map(|bundle| bundle.entry()));
    // A config needs at least one backend, and this one lets `devices` show the rest of the node.
    if entries.is_empty() && !draft.backends.is_empty() {
        return draft.leave_backend_off("it finds none of the usual device files");
    }
    draft.comment(
        "Anything with a file under /dev. To see all of them, run: devplugd devices --backend udev",
    );
    draft.turn_backend_on(options);
    for Bundle { name, files, .. } in bundles {
        draft.lines(&format!("\n[[backend.udev.bundle]]\nname = \"{name}\"\nfiles = {files}"));
    }
    entries.iter().for_each(|entry| draft.entry(entry));
}

impl Known {
    fn entry(&self, devices: &[Found]) -> Option<Entry> {
        let fits = |device: &&Found| {
            self.matches.iter().any(|all| all.iter().all(|(name, value)| device.has(name, value)))
        };
        let found = Vec::from_iter(devices.iter().filter(fits).copied());
        let selector = |all: &&[(&'static str, &str)]| {
            all.iter().map(|(name, value)| (*name, (*value).to_owned())).collect()
        };
        (!found.is_empty()).then(|| Entry {
            about: format!("{}: {}.", self.about, paths(&found)),
            name: self.name.to_owned(),
            matches: self.matches.iter().map(selector).collect(),
            rest: self.rest,
            is_off: false,
        })
    }
}

impl Bundle {
    fn entry(&self) -> Entry {
        Entry {
            about: self.about.to_owned(),
            name: self.name.to_owned(),
            matches: vec![vec![("bundle", self.name.to_owned())]],
            rest: self.rest,
            is_off: false,
        }
    }
}

/// Returns an entry for each USB device of the subsystem. Unrelated sticks often have the same
/// serial chip, so the serial number is part of the `match`.
fn usb_devices(devices: &[Found], subsystem: &str, kind: &str) -> Vec<Entry> {
    let is_wanted = |one: &&Found| one.has("subsystem", subsystem) && one.has("bus", "usb");
    let selector = |one: Found| one.selector(&["subsystem", "vendor", "product", "serial"]);
    let entry = |(selector, found): (Selector, Vec<Found>)| {
        let ids = ["vendor", "product"].map(|name| found[0].literal(name).unwrap_or_default());
        let model = found[0].values("property.ID_MODEL").next();
        let model = model.unwrap_or_else(|| format!("The USB device {}", ids.join(":")));
        Entry {
            about: format!("{model}: {}.", paths(&found)),
            name: format!("{kind}_{}", ids.join("_")),
            matches: vec![selector],
            ..Entry::default()
        }
    };
    group(devices.iter().filter(is_wanted), selector).into_iter().map(entry).collect()
}

/// Returns an entry for each driver of cards that can render, unless they have a backend of their
/// own. Intel's cards get the names of Intel's plugin.
fn graphics_cards(devices: &[Found], draft: &Draft) -> Vec<Entry> {
    let has_backend = |one: Found| {
        one.has("driver", "nvidia")
            || (one.has("driver", "amdgpu") && draft.backends.contains(&"amd"))
    };
    // The files of an AMD partition have no driver, and an entry for them would take every card.
    let is_wanted = |one: &&Found| {
        one.literal("driver").is_some()
            && has_path(**one, "/dev/dri/renderD")
            && !has_backend(**one)
    };
    let entry = |(selector, found): (Selector, Vec<Found>)| {
        let driver = found[0].literal("driver").unwrap_or_default();
        Entry {
            about: format!("Graphics cards, as for transcoding video: {}.", paths(&found)),
            name: if ["i915", "xe"].contains(&&*driver) {
                format!("gpu.intel.com/{driver}")
            } else {
                driver
            },
            matches: vec![selector],
            rest: match found.iter().any(|one| one.has("has_vfs", "true")) {
                true => "exclude = { has_vfs = true }\nreplicas = 10",
                false => "replicas = 10",
            },
            is_off: false,
        }
    };
    let selector = |one: Found| one.selector(&["subsystem", "driver", "vendor"]);
    group(devices.iter().filter(is_wanted), selector).into_iter().map(entry).collect()
}

fn has_path(device: Found, prefix: &str) -> bool {
    device.values("devnode").any(|path| path.starts_with(prefix))
}

fn paths(devices: &[Found]) -> String {
    let all = Vec::from_iter(devices.iter().flat_map(|device| device.values("devnode")));
    some_of(all.iter().map(String::as_str))
}
