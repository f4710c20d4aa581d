//! These tests cover the boot service, and the pods whose devices are late after a boot.

mod late;
mod service;
