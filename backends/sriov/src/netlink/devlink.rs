//! This module asks devlink which DDP package a card runs. The numbers are those of
//! `linux/devlink.h`.

use std::io;

use devplug_sdk::PciAddress;
use netlink_packet_core::{
    DecodeError, DefaultNla, Emitable, NetlinkSerializable, NlasIterator, ParseableParametrized,
};
use netlink_packet_generic::constants::CTRL_ATTR_FAMILY_ID;
use netlink_packet_generic::ctrl::nlas::GenlCtrlAttrs;
use netlink_packet_generic::ctrl::{GenlCtrl, GenlCtrlCmd};
use netlink_packet_generic::{GenlFamily, GenlHeader, GenlMessage};
use netlink_sys::protocols::NETLINK_GENERIC;

use super::socket::exchange;

const GET_INFO: u8 = 51;
const BUS_NAME: u16 = 1;
const DEVICE_NAME: u16 = 2;
const RUNNING_VERSION: u16 = 101;
const VERSION_NAME: u16 = 103;
const VERSION_VALUE: u16 = 104;

/// The request `DEVLINK_CMD_INFO_GET`, with the attributes that name a device.
#[derive(Debug)]
struct InfoRequest([DefaultNla; 2]);

impl GenlFamily for InfoRequest {
    fn family_name() -> &'static str {
        "devlink"
    }

    fn command(&self) -> u8 {
        GET_INFO
    }

    fn version(&self) -> u8 {
        1
    }
}

impl Emitable for InfoRequest {
    fn buffer_len(&self) -> usize {
        self.0.as_slice().buffer_len()
    }

    fn emit(&self, buffer: &mut [u8]) {
        self.0.as_slice().emit(buffer);
    }
}

/// The unparsed attributes of a reply. The library has no type for devlink's, and its `GenlCtrl`
/// refuses a reply with an attribute that a later kernel has added.
#[derive(Debug)]
pub(crate) struct Attributes(pub(crate) Vec<u8>);

impl ParseableParametrized<[u8], GenlHeader> for Attributes {
    fn parse_with_param(bytes: &[u8], _: GenlHeader) -> Result<Self, DecodeError> {
        Ok(Self(bytes.to_vec()))
    }
}

pub(crate) fn ddp_profile(address: PciAddress) -> io::Result<Option<String>> {
    let device = [text(BUS_NAME, "pci"), text(DEVICE_NAME, &address.to_string())];
    let mut request = GenlMessage::from_payload(InfoRequest(device));
    request.set_resolved_family_id(family(InfoRequest::family_name())?);
    Ok(profile(&call(request)?))
}

fn family(name: &str) -> io::Result<u16> {
    let nlas = vec![GenlCtrlAttrs::FamilyName(name.to_owned())];
    let reply = call(GenlMessage::from_payload(GenlCtrl { cmd: GenlCtrlCmd::GetFamily, nlas }))?;
    let id = values(&reply, CTRL_ATTR_FAMILY_ID).find_map(|id| id.try_into().ok());
    id.map(u16::from_ne_bytes).ok_or_else(|| io::ErrorKind::InvalidData.into())
}

pub(crate) fn profile(info: &[u8]) -> Option<String> {
    let string = |version: &[u8], kind: u16| {
        Some(
            String::from_utf8_lossy(&values(version, kind).next()?)
                .trim_end_matches('\0')
                .to_owned(),
        )
    };
    let is_package =
        |version: &Vec<u8>| string(version, VERSION_NAME).as_deref() == Some("fw.app.name");
    string(&values(info, RUNNING_VERSION).find(is_package)?, VERSION_VALUE)
}

/// Returns the attributes of the reply.
fn call(request: impl NetlinkSerializable) -> io::Result<Vec<u8>> {
    let mut attributes = Vec::new();
    exchange(NETLINK_GENERIC, request, 0, |reply: GenlMessage<Attributes>| {
        attributes.extend(reply.payload.0);
        Ok(())
    })?;
    Ok(attributes)
}

fn text(kind: u16, text: &str) -> DefaultNla {
    DefaultNla::new(kind, [text.as_bytes(), &[0]].concat())
}

fn values(attributes: &[u8], kind: u16) -> impl Iterator<Item = Vec<u8>> {
    let all = NlasIterator::new(attributes).map_while(Result::ok);
    all.filter(move |attribute| attribute.kind() == kind).map(|found| found.value().to_vec())
}

#[cfg(test)]
mod tests {
    use netlink_packet_generic::constants::GENL_ID_CTRL as CONTROLLER;

    use super::*;

    fn encode(attributes: &[DefaultNla]) -> Vec<u8> {
        let mut bytes = vec![0; attributes.buffer_len()];
        attributes.emit(&mut bytes);
        bytes
    }

    #[test]
    fn the_running_package_counts_and_not_the_stored_one() {
        let version = |kind: u16, name: &str, value: &str| {
            DefaultNla::new(kind, encode(&[text(VERSION_NAME, name), text(VERSION_VALUE, value)]))
        };
        let info = [
            text(BUS_NAME, "pci"),
            version(RUNNING_VERSION, "fw.app", "1.3.30.0"),
            version(RUNNING_VERSION + 1, "fw.app.name", "stored"),
            version(RUNNING_VERSION, "fw.app.name", "ICE COMMS Package"),
        ];
        assert_eq!(profile(&encode(&info)).unwrap(), "ICE COMMS Package");
        assert_eq!(profile(&encode(&info[..3])), None);
    }

    #[test]
    fn the_kernel_understands_our_requests() {
        assert_eq!(family("nlctrl").unwrap(), CONTROLLER);
        assert_eq!(family("devplugd-none").unwrap_err().kind(), io::ErrorKind::NotFound);
    }
}
