//! This module lets plugins that are written in Go register. They send the socket's path as the
//! HTTP/2 header `:authority`, which h2 refuses.
//!
//! Register is the socket's only call, so each request's headers can be replaced unread.

use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::net::UnixStream;

const HEADERS: u8 = 1;
const END_HEADERS: u8 = 4;
const FIELDS: [(&str, &str); 6] = [
    (":method", "POST"),
    (":scheme", "http"),
    (":path", "/v1beta1.Registration/Register"),
    (":authority", "localhost"),
    ("content-type", "application/grpc"),
    ("te", "trailers"),
];

pub(super) fn rewrite_headers(stream: UnixStream) -> DuplexStream {
    let (near, far) = tokio::io::duplex(1 << 16);
    tokio::spawn(relay(stream, far));
    near
}

async fn relay(client: UnixStream, server: DuplexStream) -> io::Result<()> {
    let (mut from_client, mut to_client) = client.into_split();
    let (mut from_server, mut to_server) = tokio::io::split(server);
    let inward = async {
        let (mut preface, mut head) = ([0; 24], [0; 9]);
        from_client.read_exact(&mut preface).await?;
        to_server.write_all(&preface).await?;
        loop {
            from_client.read_exact(&mut head).await?;
            let mut payload = vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize];
            from_client.read_exact(&mut payload).await?;
            if head[3] == HEADERS {
                payload = literal_headers();
                head[..3].copy_from_slice(&payload.len().to_be_bytes()[size_of::<usize>() - 3..]);
                head[4] = END_HEADERS;
            }
            to_server.write_all(&[&head[..], &payload].concat()).await?;
        }
    };
    tokio::select! {
        result = inward => result,
        result = tokio::io::copy(&mut from_server, &mut to_client) => result.map(drop),
    }
}

/// Encodes [`FIELDS`] in HPACK, with no table and no compression.
fn literal_headers() -> Vec<u8> {
    let text = |text: &str| [&[u8::try_from(text.len()).unwrap()], text.as_bytes()].concat();
    FIELDS.iter().flat_map(|(name, value)| [vec![0], text(name), text(value)].concat()).collect()
}
