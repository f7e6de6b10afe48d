//! What the Java client adds to its requests when it has keys, and when it uses TLS.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, ClientConnection, RootCertStore};
use sha1::Sha1;

const FIELDS_START: &[u8] = br#""extFields":{"#;
const SEND_START: &[u8] = br#"{"code":310,"#;
const SIGNATURE_BYTES: usize = 28;

/// How a broker must be spoken to. By default, in cleartext and unsigned.
#[derive(Clone, Debug, Default)]
pub struct Security {
    pub tls: Option<Arc<ClientConfig>>,
    pub keys: Option<Keys>,
}

/// Neither needs escaping in JSON.
#[derive(Clone, Debug)]
pub struct Keys {
    pub access: String,
    pub secret: String,
}

pub fn trusting(certificate: CertificateDer<'static>) -> Result<Arc<ClientConfig>> {
    let mut roots = RootCertStore::empty();
    roots.add(certificate)?;
    #[allow(deprecated, reason = "the same provider as the broker's")]
    let builder = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    Ok(builder
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth()
        .into())
}

/// One connection's side of a [`Security`].
pub struct Shield {
    tls: Option<ClientConnection>,
    signer: Option<Signer>,
}

impl Shield {
    /// Shakes hands on a socket that still blocks.
    pub fn raise(security: &Security, stream: &mut TcpStream) -> Result<Self> {
        let greet = |config| {
            let mut tls = ClientConnection::new(config, stream.peer_addr()?.ip().into())?;
            tls.set_buffer_limit(None);
            while tls.is_handshaking() {
                tls.complete_io(stream).context("the TLS handshake failed")?;
            }
            anyhow::Ok(tls)
        };
        let tls = security.tls.clone().map(greet).transpose()?;
        Ok(Self { tls, signer: security.keys.as_ref().map(Signer::new) })
    }

    pub fn is_bare(&self) -> bool {
        self.tls.is_none() && self.signer.is_none()
    }

    /// Appends whole `frames` as they go over the wire. Each has its own signature and, as from Netty, its own TLS
    /// record: larger records would spare the broker work that real clients cause.
    pub fn seal(&mut self, mut frames: &[u8], wire: &mut Vec<u8>) -> io::Result<()> {
        while let Some(length) = frames.first_chunk() {
            let frame;
            (frame, frames) = frames.split_at(4 + u32::from_be_bytes(*length) as usize);
            let frame = self.signer.as_mut().map_or(frame, |signer| signer.sign(frame));
            let Some(tls) = &mut self.tls else {
                wire.extend_from_slice(frame);
                continue;
            };
            tls.writer().write_all(frame)?;
            while tls.wants_write() {
                tls.write_tls(wire)?;
            }
        }
        Ok(())
    }

    /// As `Read::read`.
    pub fn read(&mut self, stream: &mut impl Read, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else { return stream.read(buffer) };
        loop {
            match tls.reader().read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                outcome => return outcome,
            }
            tls.read_tls(stream)?;
            tls.process_new_packets().map_err(io::Error::other)?;
        }
    }

    /// Whether a read would succeed although the socket has nothing.
    pub fn holds_back(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| !tls.wants_read())
    }
}

struct Signer {
    access: String,
    keyed: Hmac<Sha1>,
    /// Sends are patched templates, so those whose headers are equally long share a layout.
    send_layouts: Vec<(usize, Layout)>,
    text: Vec<u8>,
    signed: Vec<u8>,
}

/// Where a header has what is signed.
struct Layout {
    fields_start: usize,
    /// The values in the order of their names, without their escapes.
    pieces: Vec<Piece>,
}

/// Bytes of the frame, and the separator of properties that follows them, if one does.
struct Piece(Range<usize>, Option<u8>);

impl Layout {
    /// `frame` is the generator's own: its names are in lower case, so `AccessKey` sorts first, and its values have no
    /// escapes but those of the separators of properties.
    fn of(frame: &[u8]) -> Self {
        let start = memchr::memmem::find(frame, FIELDS_START).expect("a JSON header") + FIELDS_START.len();
        let (mut quotes, mut end) = (memchr::memchr_iter(b'"', &frame[start..]).map(|at| start + at), start);
        let (mut fields, mut pieces) = (Vec::new(), Vec::new());
        while frame[end] != b'}' {
            let [a, b, c, d] = [(); 4].map(|()| quotes.next().expect("a name and a value"));
            fields.push((&frame[a + 1..b], c + 1..d));
            end = d + 1;
        }
        fields.sort_by_key(|&(name, _)| name);
        for (_, mut rest) in fields {
            while let Some(at) = memchr::memchr(b'\\', &frame[rest.clone()]).map(|at| rest.start + at) {
                pieces.push(Piece(rest.start..at, Some(frame[at + r"\u000".len()] - b'0')));
                rest.start = at + r"\u0001".len();
            }
            pieces.push(Piece(rest, None));
        }
        Self { fields_start: start, pieces }
    }
}

impl Signer {
    fn new(keys: &Keys) -> Self {
        let keyed = Hmac::new_from_slice(keys.secret.as_bytes()).expect("HMAC takes any key");
        Self {
            access: keys.access.clone(),
            keyed,
            send_layouts: Vec::new(),
            text: Vec::new(),
            signed: Vec::new(),
        }
    }

    fn sign(&mut self, frame: &[u8]) -> &[u8] {
        let header_bytes = u32::from_be_bytes(frame[4..8].try_into().expect("four bytes")) as usize;
        let layout = if frame[8..].starts_with(SEND_START) {
            if !self.send_layouts.iter().any(|&(bytes, _)| bytes == header_bytes) {
                self.send_layouts.push((header_bytes, Layout::of(frame)));
            }
            &self.send_layouts.iter().find(|&&(bytes, _)| bytes == header_bytes).expect("just added").1
        } else {
            &Layout::of(frame)
        };
        let start = layout.fields_start;
        self.text.clear();
        self.text.extend_from_slice(self.access.as_bytes());
        for Piece(place, separator) in &layout.pieces {
            self.text.extend_from_slice(&frame[place.clone()]);
            self.text.extend(separator);
        }
        let digest = self.keyed.clone().chain_update(&self.text).chain_update(&frame[8 + header_bytes..]);
        let mut signature = [0; SIGNATURE_BYTES];
        STANDARD.encode_slice(digest.finalize().into_bytes(), &mut signature).expect("room for 20 bytes");

        let close: &[u8] = if layout.pieces.is_empty() { b"\"" } else { b"\"," };
        let (access, signed) = (self.access.as_bytes(), &mut self.signed);
        signed.clear();
        let added = [br#""AccessKey":""#, access, br#"","Signature":""#, &signature, close];
        [&frame[..start]].iter().chain(&added).for_each(|part| signed.extend_from_slice(part));
        signed.extend_from_slice(&frame[start..]);
        let lengths = [signed.len() - 4, header_bytes + signed.len() - frame.len()];
        signed[..8].copy_from_slice(lengths.map(|length| (length as u32).to_be_bytes()).as_flattened());
        signed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn signed(fields: &str, body: &str) -> String {
        let header = format!(r#"{{"code":310,"extFields":{{{fields}}},"flag":0}}"#);
        let lengths = [4 + header.len() + body.len(), header.len()].map(|it| (it as u32).to_be_bytes());
        let frame = [lengths.as_flattened(), header.as_bytes(), body.as_bytes()].concat();
        let mut signer = Signer::new(&Keys { access: "app".into(), secret: "secret".into() });
        let signed = signer.sign(&frame);
        let lengths = [signed.len() - 4, signed.len() - 8 - body.len()].map(|it| (it as u32).to_be_bytes());
        assert_eq!(signed[..8], *lengths.as_flattened());
        String::from_utf8(signed[8..].into()).unwrap()
    }

    /// The signatures are those of `openssl dgst -sha1 -hmac secret`.
    #[test]
    fn values_are_signed_unescaped_in_the_order_of_their_names_and_then_the_body() {
        assert_eq!(
            signed(r#""i":"K\u0001v\u0002","b":"T","c":"""#, "\"body\""),
            r#"{"code":310,"extFields":{"AccessKey":"app","Signature":"aCheUWlchx3uyxv83Ln/YwPAExA=","i":"K\u0001v\u0002","b":"T","c":""},"flag":0}"body""#
        );
        assert_eq!(
            signed("", ""),
            r#"{"code":310,"extFields":{"AccessKey":"app","Signature":"0Sy8DmeQvxOuIElUM/2iBHHsVl0="},"flag":0}"#
        );
    }
}
