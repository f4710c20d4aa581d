//! This module loads a vendor's library in a worker, and passes requests through to it.
#![allow(unsafe_code)]

use std::error::Error as _;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use devplug_sdk::abi::{CallFn, HostTable, VERSION, VersionFn};
use devplug_sdk::wire::{Answerer, Reply, Request};
use devplug_sdk::{Error, Host};
use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};

use crate::trust;

static TABLE: HostTable = HostTable { abi: VERSION, reply, wake, warn };
static HOST: OnceLock<Arc<dyn Host>> = OnceLock::new();
static REPLY: Mutex<Option<Vec<u8>>> = Mutex::new(None);

/// Returns an answerer that calls the library at `path`, or that replies with the reason why the
/// library cannot be loaded. A process may call this once.
pub fn load(path: &Path, host: Arc<dyn Host>) -> Answerer {
    HOST.get_or_init(|| host);
    let (path, loaded) = (path.to_owned(), file_identity(path));
    let call = open(&path).map_err(|why| Error::Failed(format!("{} {why}", path.display())));
    let answer = move |request: &[u8]| {
        let call = call.clone()?;
        // A failed scan ends this worker, and the next one loads the new file.
        if file_identity(&path).is_some_and(|now| Some(now) != loaded)
            && matches!(Request::decode(request), Ok(Request::Scan(_)))
        {
            return Err(Error::Waiting(format!("{} was replaced", path.display())));
        }
        // SAFETY: the pointer and the length are those of the live `request`, as the ABI demands.
        unsafe { call(&TABLE, request.as_ptr(), request.len()) };
        let reply = REPLY.lock().unwrap_or_else(PoisonError::into_inner).take();
        reply.ok_or_else(|| Error::failed("the library returned with no reply"))
    };
    Box::new(move |request: &[u8]| {
        answer(request).unwrap_or_else(|error| Reply::Failure(error).encode())
    })
}

/// Loads the library and checks its ABI version. The caller puts the path in front of an error's
/// text.
fn open(path: &Path) -> Result<CallFn, String> {
    let file = trust::resolve(path)?;
    // SAFETY: the library's code is trusted as the daemon's own is: an admin named it, and nobody
    // else can change it. Binding now makes a missing symbol an error here, and no crash later.
    let library = unsafe { Library::open(Some(&file), RTLD_NOW | RTLD_LOCAL) };
    // The library is never unloaded, because its threads and its exit handlers outlive any call.
    let library: &Library =
        Box::leak(Box::new(library.map_err(|error| describe_load_error(&error, &file))?));

    // SAFETY: the symbol has this type in every version of the ABI, and takes nothing.
    let wanted = unsafe { library.get::<VersionFn>("devplug_abi").map(|version| version()) };
    let wanted = wanted.map_err(|_| "is no devplugd backend: it does not export `devplug_abi`")?;
    if wanted >> 16 != VERSION >> 16 || wanted > VERSION {
        let show = |version: u32| format!("{}.{}", version >> 16, version & 0xffff);
        let advice = if wanted > VERSION { "upgrade devplugd" } else { "rebuild the library" };
        return Err(format!(
            "needs version {} of the backend ABI, and this devplugd has {}; {advice}",
            show(wanted),
            show(VERSION)
        ));
    }
    // SAFETY: the library has said that it follows the version in which the symbol has this type.
    let call = unsafe { library.get::<CallFn>("devplug_v1_call") };
    call.map(|call| *call).map_err(|_| "lacks the symbol `devplug_v1_call`".to_owned())
}

fn describe_load_error(error: &libloading::Error, file: &Path) -> String {
    let cause = error.source().map_or_else(|| error.to_string(), ToString::to_string);
    match cause.strip_prefix(&format!("{}: ", file.display())) {
        // glibc reports a library for another architecture as a missing file.
        Some(own) if own.ends_with("No such file or directory") => {
            format!("cannot be loaded: it is not built for {}", std::env::consts::ARCH)
        }
        own => format!("cannot be loaded: {}", own.unwrap_or(&cause)),
    }
}

fn file_identity(path: &Path) -> Option<(u64, u64, i64, i64)> {
    path.metadata().ok().map(|file| (file.dev(), file.ino(), file.mtime(), file.mtime_nsec()))
}

/// # Safety
///
/// Unless it is null, `bytes` must point to `length` bytes.
unsafe fn copy(bytes: *const u8, length: usize) -> Vec<u8> {
    if bytes.is_null() {
        return Vec::new();
    }
    // SAFETY: the caller guarantees that `bytes` points to `length` bytes.
    unsafe { std::slice::from_raw_parts(bytes, length) }.to_vec()
}

unsafe extern "C" fn reply(bytes: *const u8, length: usize) {
    // SAFETY: the ABI requires the library to pass a pointer to `length` bytes.
    let bytes = unsafe { copy(bytes, length) };
    *REPLY.lock().unwrap_or_else(PoisonError::into_inner) = Some(bytes);
}

extern "C" fn wake() {
    HOST.get().inspect(|host| host.wake());
}

unsafe extern "C" fn warn(text: *const u8, length: usize) {
    // SAFETY: the ABI requires the library to pass a pointer to `length` bytes.
    let text = unsafe { copy(text, length) };
    HOST.get().inspect(|host| host.warn(&String::from_utf8_lossy(&text)));
}
