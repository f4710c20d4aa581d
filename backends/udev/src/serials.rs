//! This module reads USB serial numbers in the background.
//!
//! The read takes the device's lock, which a hub keeps for as long as a faulty device below it
//! fails to enumerate. Each serial number is therefore read once, on a thread of its own.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use devplug_sdk::Host;
use devplug_sysfs::{BackgroundReader, BlockingRead, Dir, UsbDevice};

use crate::hardware::{DeviceFileInfo, Hardware};

/// A scan waits this long for all new devices together.
const TIMEOUT: Duration = Duration::from_millis(250);

struct SerialRead;

impl BlockingRead for SerialRead {
    /// The inode distinguishes a device from the next one on the same port.
    type Key = (PathBuf, u64);
    type Value = Result<Option<String>, String>;
    type Group = Self::Key;
    const THREAD_NAME: &'static str = "usb-serial";

    fn group(key: &Self::Key) -> Self::Group {
        key.clone()
    }

    fn read(&self, (dir, _): &Self::Key) -> Self::Value {
        UsbDevice::serial(&Dir::new(dir.clone())).map_err(|error| error.to_string())
    }
}

pub(crate) struct SerialReader(BackgroundReader<SerialRead>);

impl SerialReader {
    pub(crate) fn new(host: Arc<dyn Host>) -> Self {
        Self(BackgroundReader::new(SerialRead, host, TIMEOUT))
    }

    /// Fills in the serial numbers of the USB devices in `all`. A device file whose serial number
    /// is unknown is removed from `all`, and `withhold` gets its name and the reason.
    pub(crate) fn fill(
        &mut self,
        all: &mut Vec<DeviceFileInfo>,
        mut withhold: impl FnMut(&str, String),
    ) {
        let reader = &mut self.0;
        reader.begin_scan();
        for info in all.iter() {
            if let Some(Hardware::Usb { dir, inode, .. }) = &info.hardware {
                reader.get((dir.path().into(), *inode));
            }
        }
        while reader.fetch() {}
        all.retain_mut(|info| {
            let Some(Hardware::Usb { dir, inode, serial, .. }) = &mut info.hardware else {
                return true;
            };
            let busy = || Err(format!("the kernel is busy with USB device {}", dir.name()));
            let result = reader.peek(&(dir.path().into(), *inode)).cloned().unwrap_or_else(busy);
            let result = result.map(|read| *serial = read);
            result.map_err(|reason| withhold(&info.file.devname, reason)).is_ok()
        });
        // The next scan repeats the reads that failed.
        reader.retain(Result::is_ok);
    }
}
