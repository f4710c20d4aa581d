//! This module turns requests into calls of a backend, whether it is linked in or in a library.

use std::sync::Arc;

use super::message::{ExtendedDescription, Reply, Request};
use crate::backend::{Backend, Error, Host};

/// An answerer takes the bytes of a request, and returns the bytes of its reply.
pub type Answerer = Box<dyn FnMut(&[u8]) -> Vec<u8>>;

/// Returns an answerer that passes requests to one instance of `B`.
pub fn answerer<B: Backend + 'static>(host: Arc<dyn Host>) -> Answerer {
    let mut backend: Option<B> = None;
    Box::new(move |bytes: &[u8]| {
        let request = Request::decode(bytes).map_err(Error::failed);
        let reply = request.and_then(|request| answer(&mut backend, request, &host));
        reply.unwrap_or_else(|error| Reply::Failure(error).encode())
    })
}

fn answer<B: Backend>(
    slot: &mut Option<B>,
    request: Request,
    host: &Arc<dyn Host>,
) -> Result<Vec<u8>, Error> {
    let reply = match (request, &mut *slot) {
        (Request::Describe, _) => return Ok(ExtendedDescription::of::<B>().encode()),
        (Request::Open(setup), None) => {
            *slot = Some(B::open(setup, Arc::clone(host))?);
            Ok(Reply::Opened)
        }
        (Request::Scan(request), Some(backend)) => backend.scan(request).map(Reply::Snapshot),
        (Request::Edits(request), Some(backend)) => backend.edits(request).map(Reply::Edits),
        (Request::Prepare(request), Some(backend)) => {
            let prepare = B::PREPARE.ok_or_else(|| Error::failed("it has no `prepare`"))?;
            prepare(backend, request).map(|()| Reply::Prepared)
        }
        _ => Err(Error::failed("`open` must come once, before any call but `describe`")),
    };
    reply.map(Reply::encode)
}
