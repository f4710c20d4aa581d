//! This test backend panics in its scan or, with `thread = true`, on a thread of its own.
#![allow(clippy::panic)]

use std::sync::Arc;
use std::thread;

use devplug_sdk::*;

struct Panicky(Setup);

export!(Panicky);

impl Backend for Panicky {
    fn describe() -> Description {
        let options = vec![Field::new("thread", Kind::Boolean, "Where it panics.")];
        let default_resources = vec![DefaultResource::new("acme.com/card")];
        Description { options, default_resources, ..Default::default() }
    }

    fn open(setup: Setup, _: Arc<dyn Host>) -> Result<Self, Error> {
        Ok(Self(setup))
    }

    fn scan(&mut self, _: ScanRequest) -> Result<Snapshot, Error> {
        assert!(self.0.options.contains_key("thread"), "no luck in the scan");
        let _ = thread::spawn(|| panic!("no luck on a thread")).join();
        Ok(Snapshot::default())
    }

    fn edits(&mut self, _: EditsRequest) -> Result<ResourceEdits, Error> {
        Ok(ResourceEdits::default())
    }
}
