//! This module builds fake machines with the topologies of real GPU servers.

use crate::{FakeNvml, MigDevice, Rig, put};

/// A kind of GPU machine.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Gpus {
    /// 8 cards on NVSwitches, like a DGX A100: two on each PCIe switch, and four on each socket.
    Switched8,
    /// 16 cards on NVSwitches, like a DGX-2: two on a PCIe switch, four on a root and eight on a
    /// socket.
    Switched16,
    /// 4 PCIe cards of one socket, with NVLink bridges from 0 to 1 and from 2 to 3.
    BridgedPairs,
    /// 8 cards in the hybrid cube mesh of a DGX-1 with V100s.
    CubeMesh,
    /// 3 cards. Card 0 is whole, card 1 has a `3g.20gb` and two `1g.5gb`, and card 2 a `1g.5gb`.
    MixedMig,
    /// 4 cards of a cloud's virtual machine. Card N is in PCI domain `0x1000 * (N + 1)`, and has
    /// minor number `3 - N`.
    Cloud,
    /// 2 cards on the PCIe roots `pci0000:3b` and `pci0000:5e`. A PF on either bus shares that
    /// card's root.
    TwoRoots,
}

/// The connected pairs of cards in the cube mesh, each with its number of NVLinks.
#[rustfmt::skip]
const MESH: [(u32, u32, usize); 16] = [
    (0, 1, 1), (0, 2, 1), (0, 3, 2), (0, 4, 2), (1, 2, 2), (1, 3, 1), (1, 5, 2), (2, 3, 2),
    (2, 6, 1), (3, 7, 1), (4, 5, 1), (4, 6, 1), (4, 7, 2), (5, 6, 2), (5, 7, 1), (6, 7, 2),
];

impl Gpus {
    /// Returns how many cards the machine has.
    pub fn count(self) -> u32 {
        match self {
            Self::TwoRoots => 2,
            Self::MixedMig => 3,
            Self::BridgedPairs | Self::Cloud => 4,
            Self::Switched8 | Self::CubeMesh => 8,
            Self::Switched16 => 16,
        }
    }

    /// Returns the path of the PCIe root and bridges above a card, and the card's NUMA node.
    fn place(self, card: u32) -> (String, u32) {
        let (pair, four) = (card / 2, card / 4);
        let root = |n: u32| format!("pci0000:{n:02x}/0000:{n:02x}:01.0");
        let switch =
            |bus: u32, port: u32| format!("0000:{bus:02x}:00.0/0000:{:02x}:{port:02x}.0", bus + 1);
        let leaf = switch(0x40 + 2 * pair, card % 2);
        match self {
            Self::Switched8 | Self::CubeMesh => (format!("{}/{leaf}", root(pair)), four),
            Self::Switched16 => {
                (format!("{}/{}/{leaf}", root(four), switch(0x20 + 2 * four, pair % 2)), card / 8)
            }
            Self::BridgedPairs | Self::MixedMig => (root(card), 0),
            Self::TwoRoots => (root([0x3b, 0x5e][card as usize]), card),
            Self::Cloud => (format!("pci{:04x}:00", (card + 1) << 12), pair),
        }
    }

    /// Returns the far end of each of a card's NVLinks.
    fn links(self, card: u32) -> Vec<String> {
        let to =
            |other: u32, count: usize| vec![format!("0000{}", FakeNvml::pci_address(other)); count];
        match self {
            Self::Switched8 => vec!["switch".to_owned(); 12],
            Self::Switched16 => vec!["switch".to_owned(); 6],
            Self::BridgedPairs => to(card ^ 1, 12),
            Self::CubeMesh => {
                let pairs = MESH.iter().filter(|(a, b, _)| card == *a || card == *b);
                pairs.flat_map(|(a, b, count)| to(a + b - card, *count)).collect()
            }
            Self::MixedMig | Self::Cloud | Self::TwoRoots => Vec::new(),
        }
    }
}

impl Rig {
    /// Installs a driver in `$RIG/driver`, and creates the cards with their sysfs directories and
    /// device files.
    pub fn gpus(&self, kind: Gpus) -> FakeNvml {
        let nvml = self.nvml(kind.count());
        for card in 0..kind.count() {
            let mut address = FakeNvml::pci_address(card);
            if kind == Gpus::Cloud {
                address = format!("{:04x}:00:00.0", (card + 1) << 12);
                nvml.set(&format!("gpu{card}/bus_id"), format!("0000{address}"));
                nvml.set(&format!("gpu{card}/minor"), 3 - card);
            }
            let (bridges, node) = kind.place(card);
            self.tree.pci_below(
                &bridges,
                &address,
                (0x10de, 0x20b0),
                0x03_0200,
                node.cast_signed(),
            );
            self.tree.bind(&address, Some("nvidia"));
            put(&self.path(format!("dev/nvidia{card}")), "");
            for (link, far) in kind.links(card).iter().enumerate() {
                nvml.set(&format!("gpu{card}/nvlink{link}"), far);
            }
        }
        for name in ["nvidiactl", "nvidia-uvm", "nvidia-uvm-tools"] {
            put(&self.path("dev").join(name), "");
        }
        if kind == Gpus::MixedMig {
            nvml.partition(1, &[MigDevice::large(2), MigDevice::small(7), MigDevice::small(8)]);
            nvml.partition(2, &[MigDevice::small(13)]);
            self.mig_capabilities(kind.count());
        }
        nvml.install();
        nvml
    }

    /// Creates the MIG capability files. The driver numbers 15 GPU instances of each card, each
    /// followed by 8 compute instances.
    fn mig_capabilities(&self, cards: u32) {
        let mut names = vec!["config".to_owned(), "monitor".to_owned()];
        for instance in
            (0..cards).flat_map(|card| (0..15).map(move |gi| format!("gpu{card}/gi{gi}")))
        {
            names.push(format!("{instance}/access"));
            names.extend((0..8).map(|ci| format!("{instance}/ci{ci}/access")));
        }
        let lines = names.iter().zip(1..).map(|(name, minor)| format!("{name} {minor}\n"));
        put(&self.path("driver/proc/driver/nvidia-caps/mig-minors"), lines.collect::<String>());
        (1..=names.len())
            .for_each(|n| put(&self.path(format!("dev/nvidia-caps/nvidia-cap{n}")), ""));
    }
}
