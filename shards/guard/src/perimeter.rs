//! What every kind of node has at its ports, and how nodes know each other: by a secret that they share.

use std::io;

use futures_lite::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use ring::rand::{SecureRandom, SystemRandom};
use rmq_wire::frame::Frame;

use crate::access::Credentials;
use crate::tls::{Secured, Tls};

/// Begins a proof. No Remoting frame begins so, and the last byte is the version.
pub const NODE_MAGIC: [u8; 9] = *b"\xffRMQNODE\x01";
const NONCE_BYTES: usize = 16;
const MAC_BYTES: usize = 20;
const REMEDY: &str = "give every node the same innerClientAuthenticationCredentials";

/// The default has no TLS, and asks nobody for anything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Perimeter {
    pub tls: Tls,
    /// `innerClientAuthenticationCredentials`.
    pub node: Option<Credentials>,
    /// `initAuthenticationUser`.
    pub operator: Option<Credentials>,
}

impl Perimeter {
    /// Signs one whole request of our own making, if there is a secret.
    pub fn signed(&self, frame: Vec<u8>) -> Vec<u8> {
        self.node.as_ref().and_then(|node| node.sign_frame(&frame).ok()).unwrap_or(frame)
    }

    /// For a server that has no users. Once nodes have a secret, a request must be a node's or the operator's.
    pub fn admit(&self, request: &Frame) -> Result<(), &'static str> {
        if self.node.is_none() || self.node.iter().chain(&self.operator).any(|keys| keys.has_signed(request))
        {
            return Ok(());
        }
        Err(
            "sign this request as the server's initAuthenticationUser or innerClientAuthenticationCredentials",
        )
    }

    /// The caller's half of the proof, if there is a secret. A failed proof is `PermissionDenied`.
    pub async fn prove<S: AsyncRead + AsyncWrite + Unpin>(&self, stream: &mut Secured<S>) -> io::Result<()> {
        let Some(node) = &self.node else { return Ok(()) };
        let exchange = async {
            send(stream, &NODE_MAGIC).await?;
            let nonces = [receive(stream).await?, nonce()?];
            let binding = stream.binding();
            let mac = node.mac(&[b"caller", nonces.as_flattened(), &binding]);
            send(stream, &[&nonces[1][..], &mac].concat()).await?;
            let answer: [u8; MAC_BYTES] = receive(stream).await?;
            io::Result::Ok(node.verify_mac(&[b"callee", nonces.as_flattened(), &binding], &answer))
        };
        match exchange.await {
            Ok(true) => Ok(()),
            Ok(false) => Err(refusal("it does not know the nodes' secret")),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => Err(error),
            Err(_) => Err(refusal("it closed the connection while this node proved itself")),
        }
    }

    /// The other half, for a caller that has begun with `magic`. A stranger is shown nothing made with the secret.
    pub async fn challenge<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        magic: &[u8],
        stream: &mut Secured<S>,
    ) -> io::Result<()> {
        let Some(node) = self.node.as_ref().filter(|_| magic == NODE_MAGIC) else {
            return Err(refusal("only one of the two has a secret, or it is no node of this version"));
        };
        let own = nonce()?;
        send(stream, &own).await?;
        let (nonces, mac): (_, [u8; MAC_BYTES]) = ([own, receive(stream).await?], receive(stream).await?);
        let binding = stream.binding();
        if !node.verify_mac(&[b"caller", nonces.as_flattened(), &binding], &mac) {
            return Err(refusal("it does not know the nodes' secret"));
        }
        send(stream, &node.mac(&[b"callee", nonces.as_flattened(), &binding])).await
    }
}

fn refusal(cause: &str) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, format!("{cause}; {REMEDY}"))
}

fn nonce() -> io::Result<[u8; NONCE_BYTES]> {
    let mut nonce = [0; NONCE_BYTES];
    SystemRandom::new().fill(&mut nonce).map_err(|_| io::Error::other("the kernel gives no random bytes"))?;
    Ok(nonce)
}

async fn send(stream: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await
}

async fn receive<const N: usize>(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    stream.read_exact(&mut bytes).await.map(|()| bytes)
}
