//! This module turns requests into calls of a backend, whether it is linked in or in a library.

use std::sync::Arc;

use prost::Message;

use super::labels::LabelsReply;
use super::message::{ExtendedDescription, Reply, Request};
use super::pb;
use crate::backend::{Backend, Error, Host};
use crate::changes::ChangesRequest;
use crate::extended_edits::ExtendedEdits;

/// An answerer takes the bytes of a request, and returns the bytes of its reply.
pub type Answerer = Box<dyn FnMut(&[u8]) -> Vec<u8>>;

/// Returns an answerer that passes requests to one instance of `B`.
pub fn answerer<B: Backend + 'static>(host: Arc<dyn Host>) -> Answerer {
    let mut backend: Option<B> = None;
    Box::new(move |bytes: &[u8]| {
        answer(&mut backend, bytes, &host).unwrap_or_else(|error| Reply::Failure(error).encode())
    })
}

fn answer<B: Backend>(
    slot: &mut Option<B>,
    bytes: &[u8],
    host: &Arc<dyn Host>,
) -> Result<Vec<u8>, Error> {
    let request = match (pb::Request::decode(bytes).map_err(Error::failed)?.call, &mut *slot) {
        (Some(pb::request::Call::Edits(request)), Some(backend)) => {
            let request = request.try_into().map_err(Error::failed)?;
            return backend.extended_edits(request).map(ExtendedEdits::encode);
        }
        (Some(pb::request::Call::Labels(request)), Some(backend)) => {
            let labels = B::LABELS.ok_or_else(|| Error::failed("it has no labels"))?;
            let request = request.try_into().map_err(Error::failed)?;
            return labels(backend, request).map(|labels| LabelsReply::new(labels).encode());
        }
        (Some(pb::request::Call::Scan(request)), Some(backend)) if request.changes.is_some() => {
            let request = ChangesRequest::try_from(request).map_err(Error::failed)?;
            match backend.scan_changes(&request)? {
                Some(changes) => return Ok(changes.encode()),
                None => Request::Scan(request.request),
            }
        }
        (call, _) => Request::from_call(call).map_err(Error::failed)?,
    };
    let reply = match (request, &mut *slot) {
        (Request::Describe, _) => return Ok(ExtendedDescription::of::<B>().encode()),
        (Request::Open(setup), None) => {
            *slot = Some(B::open(setup, Arc::clone(host))?);
            Ok(Reply::Opened)
        }
        (Request::Scan(request), Some(backend)) => backend.scan(request).map(Reply::Snapshot),
        (Request::Prepare(request), Some(backend)) => {
            let prepare = B::PREPARE.ok_or_else(|| Error::failed("it has no `prepare`"))?;
            prepare(backend, request).map(|()| Reply::Prepared)
        }
        _ => Err(Error::failed("`open` must come once, before any call but `describe`")),
    };
    reply.map(Reply::encode)
}
