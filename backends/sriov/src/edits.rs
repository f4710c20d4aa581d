//! This module builds the edits that grant a device to a container. The names and formats are those
//! of the SR-IOV network device plugin, which DPDK programs and KubeVirt rely on.

use std::collections::BTreeMap;
use std::path::Path;

use devplug_sdk::{CdiKind, Edits, EditsRequest, Error, Merge, Node, Value, Variable};
use devplug_sysfs::Sysfs;

use crate::device_info;
use crate::hardware::Function;

/// Builds the edits that one entry of the config asks for.
pub(crate) struct EditBuilder<'a> {
    request: &'a EditsRequest,
    sysfs: &'a Sysfs,
    env_var_name: String,
    // These device files belong to no single device. They are granted if the entry wants them and
    // the host has them.
    grants_vhost_net: bool,
    grants_rdma_cm: bool,
}

/// One device's device files, and its part of the `_INFO` environment variable.
#[derive(Default)]
struct Grant {
    device_files: Vec<Node>,
    sections: BTreeMap<&'static str, BTreeMap<String, String>>,
}

impl<'a> EditBuilder<'a> {
    pub(crate) fn new(request: &'a EditsRequest, sysfs: &'a Sysfs, dev_root: &Path) -> Self {
        let wants = |option: &str| flag(request, option) == Some(true);
        // A container may not see the host's `/dev`, so sysfs counts too.
        let has = |name: &str, dir: &str| {
            sysfs.has_device("misc", name) || dev_root.join(dir).join(name).exists()
        };
        Self {
            request,
            sysfs,
            env_var_name: request.resource.variable_name("PCIDEVICE"),
            grants_vhost_net: wants("vhost_net") && has("vhost-net", "") && has("tun", "net"),
            grants_rdma_cm: wants("rdma") && has("rdma_cm", "infiniband"),
        }
    }

    /// Returns a warning if the entry wants vhost-net and the host lacks it. That is no error,
    /// because pods that ran without it under the SR-IOV network device plugin must keep running.
    pub(crate) fn missing_vhost_warning(&self) -> Option<&'static str> {
        (flag(self.request, "vhost_net") == Some(true) && !self.grants_vhost_net).then_some(
            "containers get no /dev/vhost-net and /dev/net/tun: load the module vhost_net",
        )
    }

    pub(crate) fn edits(&self, function: &Function) -> Result<Edits, Error> {
        let [rdma, vdpa] = ["rdma", "vdpa"].map(|name| flag(self.request, name) == Some(true));
        let (id, mut grant) = (function.id.as_str(), Grant::default());
        grant.set_info("generic", "deviceID", id);
        self.add_vfio(function, &mut grant)?;
        if let Some(device_file) = &function.uio {
            grant.add_device_file("uio", "mount", &format!("/dev/{device_file}"))?;
        }
        if rdma {
            self.add_rdma(function, &mut grant)?;
        }
        if vdpa {
            add_vdpa(function, &mut grant)?;
        }
        if self.grants_vhost_net {
            grant.add_device_file("vhost", "net-mount", "/dev/vhost-net")?;
            grant.add_device_file("vhost", "tun-mount", "/dev/net/tun")?;
        }
        self.add_extra(function, &mut grant);

        let info = serde_json::to_string(&BTreeMap::from([(id, grant.sections)]))
            .map_err(Error::failed)?;
        let wants_file = flag(self.request, "device_info") != Some(false);
        let file =
            wants_file.then(|| device_info::file(&self.request.resource, function, rdma, vdpa));
        Ok(Edits {
            nodes: grant.device_files,
            env: vec![
                Variable::new(&self.env_var_name, id, Merge::Join)?,
                Variable::new(&format!("{}_INFO", self.env_var_name), info, Merge::JsonUnion)?,
            ],
            files: file.transpose()?.flatten().into_iter().collect(),
            cdi_kind: self.cdi_kind(function),
            ..Edits::default()
        })
    }

    /// Returns `None` for a domain that CDI refuses, which leaves the choice of kind to the daemon.
    fn cdi_kind(&self, function: &Function) -> Option<CdiKind> {
        let class = match (function.is_auxiliary(), function.is_network()) {
            (true, _) => "net-sf",
            (false, true) => "net-pci",
            (false, false) => "net-accel",
        };
        format!("{}/{class}", self.request.resource.as_str().split('/').next()?).parse().ok()
    }

    fn add_vfio(&self, function: &Function, grant: &mut Grant) -> Result<(), Error> {
        let (Some(vfio), Some(group)) = (&function.vfio, function.pci.group) else { return Ok(()) };
        let name = format!("{}{}", if group.no_iommu { "noiommu-" } else { "" }, group.number);
        // A kernel with iommufd may be built without the groups' device files.
        if vfio.device_file.is_none() || self.sysfs.has_device("vfio", &name) {
            let path = format!("/dev/vfio/{}", group.number);
            grant.add_device_file("vfio", "mount", "/dev/vfio/vfio")?;
            grant.set_info("vfio", "dev-mount", &path);
            let host_path = format!("/dev/vfio/{name}").parse()?;
            grant.device_files.push(Node { host_path, ..Node::new(path.parse()?) });
        }
        if let Some(device_file) = &vfio.device_file {
            grant.device_files.push(Node::new("/dev/iommu".parse()?));
            grant.device_files.push(Node::new(format!("/dev/vfio/devices/{device_file}").parse()?));
        }
        Ok(())
    }

    fn add_rdma(&self, function: &Function, grant: &mut Grant) -> Result<(), Error> {
        let (first, _) = function.rdma.first().ok_or(Error::failed("it has no RDMA device"))?;
        grant.set_info("rdma", "rdma_dev", first);
        let device_files =
            function.rdma.iter().flat_map(|(_, device_files)| device_files).map(String::as_str);
        for device_file in device_files.chain(self.grants_rdma_cm.then_some("rdma_cm")) {
            let path = format!("/dev/infiniband/{device_file}");
            match device_file.trim_end_matches(|c: char| c.is_ascii_digit()) {
                "ucm" => grant.device_files.push(Node::new(path.parse()?)),
                key => grant.add_device_file("rdma", key, &path)?,
            }
        }
        Ok(())
    }

    fn add_extra(&self, function: &Function, grant: &mut Grant) {
        let option = |name: &str| self.request.options.get(name).and_then(Value::as_table);
        let (common, by_address) = (option("extra"), option("extra_by_address"));
        if common.is_some() || by_address.is_some() {
            let own =
                by_address.and_then(|all| all.get(&function.pci.address.to_string())?.as_table());
            let pairs = common.into_iter().chain(own).flatten();
            let section = pairs.map(|(key, value)| (key.clone(), value.to_string())).collect();
            grant.sections.insert("extra", section);
        }
    }
}

fn flag(request: &EditsRequest, name: &str) -> Option<bool> {
    request.options.get(name).map(|value| *value == Value::Boolean(true))
}

fn add_vdpa(function: &Function, grant: &mut Grant) -> Result<(), Error> {
    grant.sections.entry("vdpa").or_default();
    match (function.vdpa_type(), function.vdpa.as_ref().and_then(|vdpa| vdpa.device_file.as_ref()))
    {
        (Some("vhost"), Some(device_file)) => {
            grant.add_device_file("vdpa", "mount", &format!("/dev/{device_file}"))
        }
        (Some("virtio"), _) => Ok(()),
        _ => Err(Error::failed("it has no vDPA device with a driver")),
    }
}

impl Grant {
    fn set_info(&mut self, section: &'static str, key: &str, value: &str) {
        self.sections.entry(section).or_default().insert(key.to_owned(), value.to_owned());
    }

    /// Adds a device file, and names it in a section of `_INFO`.
    fn add_device_file(
        &mut self,
        section: &'static str,
        key: &str,
        path: &str,
    ) -> Result<(), Error> {
        self.set_info(section, key, path);
        self.device_files.push(Node::new(path.parse()?));
        Ok(())
    }
}
