//! This test runs each config of the cookbook on a node that has all of its hardware.

use devplug_testkit::{eventually_eq, put};

use super::*;
use crate::docs::page;

pub fn add_hardware(rig: &Rig) {
    for name in ["fuse", "net/tun", "vhost-net", "snd/timer"] {
        put(&rig.path("dev").join(name), "");
    }
    rig.tree.node(None, "misc", "kvm", "10:232");
    rig.tree.plug(adapter(1, Some("A"), 0));
    rig.tree.plug(adapter(2, Some("B"), 1));
    dev_link(rig, "serial/by-id/usb-FTDI_FT232R_A-if00-port0", "../../ttyUSB0");
    dev_link(
        rig,
        "serial/by-id/usb-ITead_Sonoff_Zigbee_3.0_USB_Dongle_B-if00-port0",
        "../../ttyUSB1",
    );
    let camera = rig.tree.plug_product(adapter(3, None, 2), (0x046d, 0x0825));
    for (index, name) in ["video2", "video3"].iter().enumerate() {
        rig.tree.node(Some(&camera), "video4linux", name, &format!("81:{index}"));
        dev_link(
            rig,
            &format!("v4l/by-path/pci-0000:00:14.0-usb-0:3:1.0-video-index{index}"),
            &format!("../../{name}"),
        );
    }
    rig.tree.plug_product(adapter(4, Some("00000001"), 3), (0x0bda, 0x2838));
    rig.tree.plug_product(adapter(5, None, 4), BOOTLOADER);
    rig.tree.plug_product(adapter(6, None, 5), CORAL);
    sound_card(rig, 3, 0, &["D3p"]);
    sound_card(rig, 4, 1, &["D0c"]);
    for (minor, name) in ["gpiochip0", "gpiochip1", "gpiomem", "i2c-1", "i2c-20"].iter().enumerate()
    {
        rig.tree.node(None, "gpio", name, &format!("254:{minor}"));
    }
}

#[test]
fn each_config_gives_a_container_the_files_that_the_cookbook_says() {
    let expected = [
        ("fuse", 100, "/dev/fuse:/dev/fuse:rw"),
        ("tun", 100, "/dev/net/tun:/dev/net/tun:rw"),
        (
            "kvm",
            100,
            "/dev/kvm:/dev/kvm:rw /dev/net/tun:/dev/net/tun:rw /dev/vhost-net:/dev/vhost-net:rw",
        ),
        ("zigbee", 1, "/dev/ttyUSB1:/dev/zigbee:rw"),
        ("webcam", 1, "/dev/video2:/dev/video0:rw"),
        ("sound", 10, "/dev/snd:/dev/snd:rw"),
        (
            "microphone",
            1,
            "/dev/snd/controlC1:/dev/snd/controlC0:rw /dev/snd/pcmC1D0c:/dev/snd/pcmC0D0c:rw /dev/snd/timer:/dev/snd/timer:rw",
        ),
        ("rtl-sdr", 1, "/dev/bus/usb/001/005:/dev/bus/usb/001/005:rw"),
        ("coral", 2, "/dev/bus/usb/001/007:/dev/bus/usb/001/007:rw"),
        (
            "header",
            1,
            "/dev/gpiochip0:/dev/gpiochip0:rw /dev/gpiomem:/dev/gpiomem:rw /dev/i2c-1:/dev/i2c-1:rw",
        ),
    ];
    let cookbook = page("docs/cookbook.md");
    let configs = cookbook.split("```toml\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    assert_eq!(configs.clone().count(), expected.len());
    for (config, (name, count, granted)) in configs.zip(expected) {
        let (rig, name) = (rig(), format!("example.com/{name}"));
        add_hardware(rig.config(config));
        let (kubelet, _daemon) = (rig.kubelet(), rig.daemon());
        eventually_eq(count, || kubelet.seen(&name).healthy().len());
        let first = kubelet.seen(&name).healthy().remove(0);
        let grant = kubelet.allocate("pod", &name, &[&first]).unwrap().grant;
        assert_eq!(files(&rig, &grant).join(" "), granted);
    }
}
