//! This module finds the program of NVIDIA's container toolkit that serves as a CDI hook, and
//! builds the calls to it.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use devplug_sdk::{AbsolutePath, CdiHook, Error, Merge, Setup, Value, Variable};
use devplug_sysfs::FileVersion;
use memchr::memmem;

use super::names::cdi_kind;
use crate::driver::root::{Root, path_option};

/// The GPU operator installs its toolkit in the first directory.
const DIRS: [&str; 4] = ["/usr/local/nvidia/toolkit", "/usr/bin", "/usr/local/bin", "/opt/bin"];
/// Before toolkit 1.16 there is only this program, which has the hooks below its command `hook`.
const CTK: &str = "nvidia-ctk";
const PROGRAMS: [&str; 2] = ["nvidia-cdi-hook", CTK];
/// The hook runs the first of these unless it is told otherwise. The last two are Talos's.
const LDCONFIGS: [&str; 5] = [
    "/sbin/ldconfig",
    "/usr/sbin/ldconfig",
    "/usr/local/sbin/ldconfig",
    "/usr/local/glibc/usr/sbin/ldconfig",
    "/usr/local/glibc/sbin/ldconfig",
];

/// The program's subcommands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Hook {
    CreateSymlinks,
    UpdateLdcache,
    EnableCudaCompat,
    DisableDeviceNodeModification,
    UpdateApplicationProfile,
}

impl Hook {
    /// Every release of the toolkit has these, and the libraries' layout depends on both.
    const REQUIRED: [Self; 2] = [Self::CreateSymlinks, Self::UpdateLdcache];
    const OPTIONAL: [Self; 3] = [
        Self::EnableCudaCompat,
        Self::DisableDeviceNodeModification,
        Self::UpdateApplicationProfile,
    ];

    pub(crate) fn names() -> impl Iterator<Item = &'static str> {
        Self::REQUIRED.into_iter().chain(Self::OPTIONAL).map(Self::name)
    }

    fn name(self) -> &'static str {
        match self {
            Self::CreateSymlinks => "create-symlinks",
            Self::UpdateLdcache => "update-ldcache",
            Self::EnableCudaCompat => "enable-cuda-compat",
            Self::DisableDeviceNodeModification => "disable-device-node-modification",
            Self::UpdateApplicationProfile => "update-application-profile",
        }
    }
}

#[derive(Debug, Clone)]
pub(super) struct HookProgram {
    /// The path of the program on the host.
    path: AbsolutePath,
    /// The version of the file that `optional` was read from.
    version: Option<FileVersion>,
    /// The optional hooks that the program has and that the config leaves on.
    optional: Vec<Hook>,
    /// The host's `ldconfig`, if that is not in its usual place.
    ldconfig: Option<&'static str>,
}

impl HookProgram {
    /// Returns `None` if the node has no hooks, or if the config turns them off. The program is
    /// read only if it differs from the `previous` one.
    pub(super) fn find(
        setup: &Setup,
        driver_root: &Root,
        previous: Option<&Self>,
    ) -> Result<Option<Self>, Error> {
        let disabled = setup.options.get("disable_cdi_hooks").map(Value::items).unwrap_or_default();
        let is_on = |hook: &Hook| {
            ["all", hook.name()].iter().all(|name| !disabled.contains(&(*name).into()))
        };
        if !Hook::REQUIRED.iter().all(is_on) {
            return Ok(None);
        }
        let host = host_root(setup, driver_root);
        let found = match path_option(setup, "cdi_hook") {
            Some(path) if is_program(&host, &path) => Some(path),
            Some(path) => {
                let path = host.local(path);
                return Err(Error::Failed(format!("`cdi_hook` is no program: {}", path.display())));
            }
            None => usual_paths().find(|path| is_program(&host, path)),
        };
        let Some(path) = found else { return Ok(None) };
        // The operator installs a shell script in front of the program itself.
        let file = host.resolve(path.with_added_extension("real")).or_else(|| host.resolve(&path));
        let file = host.local(file.inspect(|file| host.visit(file)).unwrap_or_default());
        let version = FileVersion::of(&file);
        let optional = match previous.filter(|previous| previous.version == version) {
            Some(previous) => previous.optional.clone(),
            None => {
                // A hook that an old toolkit lacks would fail every container. The program is built
                // for the host and may not run here, so its file is searched for the names.
                let contents = fs::read(file).map_err(Error::failed)?;
                let is_known =
                    |hook: &Hook| memmem::find(&contents, hook.name().as_bytes()).is_some();
                Hook::OPTIONAL.into_iter().filter(is_on).filter(is_known).collect()
            }
        };
        let ldconfig = LDCONFIGS.into_iter().find(|path| host.resolve(path).is_some());
        let ldconfig = ldconfig.filter(|path| *path != LDCONFIGS[0]);
        Ok(host.on_host(&path).map(|path| Self { path, version, optional, ldconfig }))
    }

    /// Returns a call of `hook` that comes with any GPU, or `None` if that hook is not available.
    pub(super) fn call(
        &self,
        hook: Hook,
        args: impl IntoIterator<Item = String>,
    ) -> Option<CdiHook> {
        if !Hook::REQUIRED.contains(&hook) && !self.optional.contains(&hook) {
            return None;
        }
        let program = self.path.as_str().rsplit('/').next()?;
        let command = [Some(program), (program == CTK).then_some("hook"), Some(hook.name())];
        let args = command.into_iter().flatten().map(str::to_owned).chain(args).collect();
        let mut call = CdiHook::new(cdi_kind("gpu").ok()?, self.path.clone(), args);
        call.env.extend(Variable::new("NVIDIA_CTK_DEBUG", "false", Merge::Set));
        Some(call)
    }

    /// `links` maps the path of each link to its target.
    pub(super) fn create_symlinks(&self, links: &BTreeMap<String, String>) -> Option<CdiHook> {
        let pairs = links.iter().map(|(link, target)| format!("{target}::{link}"));
        // The program splits its argument at these marks.
        let pairs = pairs.filter(|pair| !pair.contains(',') && pair.matches("::").count() == 1);
        let args = Vec::from_iter(pairs.flat_map(|pair| ["--link".to_owned(), pair]));
        if args.is_empty() { None } else { self.call(Hook::CreateSymlinks, args) }
    }

    pub(super) fn update_loader_cache(&self, dir: &str) -> Option<CdiHook> {
        let ldconfig = self.ldconfig.into_iter().flat_map(|path| ["--ldconfig-path", path]);
        self.call(Hook::UpdateLdcache, ldconfig.chain(["--folder", dir]).map(str::to_owned))
    }
}

/// Returns the root that the toolkit is installed in. That is the host's, which this process may
/// see only as the driver's root.
fn host_root(setup: &Setup, driver_root: &Root) -> Root {
    let host = Root { visited: driver_root.visited.clone(), ..Root::of_host(setup) };
    let is_same = driver_root.host == host.host || driver_root.local_dir == host.local_dir;
    if is_same { driver_root.clone() } else { host }
}

fn usual_paths() -> impl Iterator<Item = PathBuf> {
    DIRS.into_iter().flat_map(|dir| PROGRAMS.map(|program| Path::new(dir).join(program)))
}

fn is_program(root: &Root, path: &Path) -> bool {
    // A change of a file's mode does not show in its directory.
    let file = root.resolve(path).inspect(|file| root.visit(file));
    let metadata = file.and_then(|file| root.found(root.local(file).metadata()));
    metadata.is_some_and(|file| file.is_file() && file.mode() & 0o111 != 0)
}
