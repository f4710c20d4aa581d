//! This module defines the C ABI between a worker and a library, as `include/devplug.h` declares
//! it. A backend needs only [`export!`](crate::export).
//!
//! A library exports two functions. One returns the version that the library needs. The other takes
//! a request of [`wire`] and passes the reply to a callback, so neither side frees the other's
//! memory. A process has one backend, calls it from one thread, and never unloads it.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use crate::backend::{Backend, Host};
use crate::wire::{self, Answerer};

/// The ABI's version has the major in the upper 16 bits, and the minor in the lower. A daemon loads
/// a library of the same major and no higher minor. Raise the minor with each addition to the
/// protocol.
pub const VERSION: u32 = 1 << 16 | 4;

/// The type of `devplug_abi`, which returns the library's [`VERSION`] in every major version.
pub type VersionFn = unsafe extern "C" fn() -> u32;

/// The type of `devplug_v1_call`.
pub type CallFn = unsafe extern "C" fn(host: &'static HostTable, request: *const u8, length: usize);

/// The callbacks that a worker gives a library. Later minor versions append to the C struct. This
/// struct is frozen, so in Rust a longer table is a new `#[repr(C)]` struct that starts with this
/// one.
#[repr(C)]
#[derive(Debug)]
pub struct HostTable {
    /// The daemon's [`VERSION`].
    pub abi: u32,
    /// This callback copies the reply to the current call.
    pub reply: unsafe extern "C" fn(bytes: *const u8, length: usize),
    /// This callback is [`Host::wake`].
    pub wake: extern "C" fn(),
    /// This callback is [`Host::warn`].
    pub warn: unsafe extern "C" fn(text: *const u8, length: usize),
}

impl Host for &HostTable {
    fn wake(&self) {
        (self.wake)();
    }

    fn warn(&self, message: &str) {
        // SAFETY: the pointer and the length are those of a live string, which the worker copies.
        unsafe { (self.warn)(message.as_ptr(), message.len()) }
    }
}

/// Makes the crate, which must be a `cdylib`, a library that the daemon can load. It takes the type
/// that implements [`Backend`], whose example shows it.
///
/// A panic on any of the library's threads is logged and ends the worker, and the daemon starts
/// another.
#[macro_export]
macro_rules! export {
    ($backend:ty) => {
        const _: () = {
            #[unsafe(no_mangle)]
            extern "C" fn devplug_abi() -> u32 {
                $crate::abi::VERSION
            }

            #[unsafe(no_mangle)]
            unsafe extern "C" fn devplug_v1_call(
                host: &'static $crate::abi::HostTable,
                request: *const u8,
                length: usize,
            ) {
                // SAFETY: the ABI makes the same demand of the worker.
                unsafe { $crate::abi::call::<$backend>(host, request, length) }
            }
        };
    };
}

/// Implements `devplug_v1_call`.
///
/// # Safety
///
/// `request` must point to `length` bytes that stay unchanged during the call.
#[doc(hidden)]
pub unsafe fn call<B: Backend + 'static>(
    host: &'static HostTable,
    request: *const u8,
    length: usize,
) {
    thread_local! {
        // An exit in the middle of a call must not drop the backend that is making it.
        static ANSWERER: ManuallyDrop<RefCell<Option<Answerer>>> = ManuallyDrop::default();
    }
    let start = || {
        // The library has a standard library of its own, which the worker's hook does not reach.
        std::panic::set_hook(Box::new(move |panic| {
            host.warn(&panic.to_string());
            std::process::exit(101);
        }));
        wire::answerer::<B>(Arc::new(host))
    };
    // SAFETY: the caller guarantees that `request` points to `length` bytes.
    let request = unsafe { std::slice::from_raw_parts(request, length) };
    let reply = ANSWERER.with(|answerer| answerer.borrow_mut().get_or_insert_with(start)(request));
    // SAFETY: the pointer and the length are those of a live vector, which the worker copies.
    unsafe { (host.reply)(reply.as_ptr(), reply.len()) }
}
