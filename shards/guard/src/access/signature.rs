//! RocketMQ's signatures: HMAC-SHA1, keyed with the user's password.

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use rmq_wire::frame::{ACCESS_KEY, Frame, FrameError, FrameWriter, SIGNATURE, SignedFields};
use serde_json::Value;
use sha1::Sha1;

use super::Secret;
use super::lanes::Pads;

pub(super) const MAC_BYTES: usize = 20;
/// Java clients up to 4.9.3 send this field and do not sign it.
const UNSIGNED_BY_OLD_CLIENTS: &str = "_UNIQUE_KEY_QUERY";

/// The hash's state once it has taken the key, which saves two blocks of every signature.
#[derive(Clone)]
pub(super) struct Key {
    hmac: Hmac<Sha1>,
    pub pads: Pads,
}

impl Key {
    pub fn new(password: &Secret) -> Self {
        let secret = password.expose().as_bytes();
        Self {
            hmac: Hmac::new_from_slice(secret).expect("HMAC takes a key of any length"),
            pads: Pads::new(secret),
        }
    }

    #[inline]
    fn over(&self, parts: &[&[u8]]) -> Hmac<Sha1> {
        let mut hmac = self.hmac.clone();
        parts.iter().for_each(|part| hmac.update(part));
        hmac
    }

    /// The comparison takes the same time wherever the difference is.
    #[inline]
    pub fn verifies(&self, parts: &[&[u8]], mac: &[u8]) -> bool {
        self.over(parts).verify_slice(mac).is_ok()
    }

    /// `values` is scratch space.
    pub fn verifies_request(&self, fields: &mut SignedFields, body: &[u8], values: &mut Vec<u8>) -> bool {
        let Some(mac) = read_signature(fields) else { return false };
        let mut verifies = |fields: &mut SignedFields| {
            values.clear();
            fields.write_values(values) && self.verifies(&[values, body], &mac)
        };
        verifies(fields) || (fields.leave_out(UNSIGNED_BY_OLD_CLIENTS) && verifies(fields))
    }
}

#[inline]
pub(super) fn read_signature(fields: &SignedFields) -> Option<[u8; MAC_BYTES]> {
    let mut mac = [0; MAC_BYTES + 4];
    let length = BASE64_STANDARD.decode_slice(&*fields.signature(), &mut mac).ok()?;
    mac[..length].try_into().ok()
}

/// The key and signature in `MQv2-HMAC-SHA1 Credential=key, SignedHeaders=x-mq-date-time, Signature=hex`.
pub(super) fn read_authorization(header: &[u8]) -> (&str, Option<[u8; MAC_BYTES]>) {
    let (_, items) = str::from_utf8(header).unwrap_or_default().split_once(' ').unwrap_or_default();
    let item = |name| items.split(',').find_map(|item| item.trim().strip_prefix(name)).unwrap_or_default();
    let (key, mut mac) = (item("Credential="), [0; MAC_BYTES]);
    let mac = hex::decode_to_slice(item("Signature="), &mut mac).ok().map(|()| mac);
    // Some clients add a region and a service.
    (key.split_once('/').map_or(key, |(key, _)| key), mac)
}

/// What a client signs with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Credentials {
    pub access_key: String,
    pub secret: Secret,
}

impl Credentials {
    pub fn new(access_key: &str, secret: &str) -> Self {
        Self { access_key: access_key.into(), secret: Secret::new(secret) }
    }

    /// Reads `{"accessKey":..,"secretKey":..}` or `{"username":..,"password":..}`. A bare number is text.
    pub fn parse(json: &str) -> Option<Self> {
        let object: Value = serde_json::from_str(json).ok()?;
        let text = |names: [&str; 2]| match names.iter().find_map(|name| object.get(name))? {
            Value::String(text) => Some(text.clone()).filter(|text| !text.trim().is_empty()),
            Value::Number(number) if number.is_u64() => Some(number.to_string()),
            _ => None,
        };
        let (access_key, secret) = (text(["accessKey", "username"])?, text(["secretKey", "password"])?);
        Some(Self { access_key, secret: Secret::new(secret) })
    }

    /// Of the parts, end to end.
    pub fn mac(&self, parts: &[&[u8]]) -> [u8; MAC_BYTES] {
        Key::new(&self.secret).over(parts).finalize().into_bytes().into()
    }

    /// In constant time.
    pub(crate) fn verify_mac(&self, parts: &[&[u8]], mac: &[u8]) -> bool {
        Key::new(&self.secret).verifies(parts, mac)
    }

    pub fn has_signed(&self, request: &Frame) -> bool {
        let mut fields = SignedFields::of_frame(request);
        fields.access_key().as_deref() == Some(&self.access_key)
            && Key::new(&self.secret).verifies_request(&mut fields, &request.body, &mut Vec::new())
    }

    /// The `Signature` of a request that has `fields`, each once, and this `AccessKey`.
    pub fn sign<'a>(&'a self, fields: impl IntoIterator<Item = (&'a str, &'a str)>, body: &[u8]) -> String {
        let fields = fields.into_iter().filter(|&(name, _)| name != ACCESS_KEY);
        let mut values = Vec::new();
        // A request that contradicts itself is refused, whatever its signature.
        let _ = SignedFields::of(fields.chain([(ACCESS_KEY, &*self.access_key)])).write_values(&mut values);
        BASE64_STANDARD.encode(self.mac(&[&values, body]))
    }

    /// One whole request of our own making, written again with its key and signature.
    pub fn sign_frame(&self, bytes: &[u8]) -> Result<Vec<u8>, FrameError> {
        let (frame, mut out) = (Frame::decode(bytes)?, Vec::with_capacity(bytes.len() + 128));
        let fields = frame.fields.iter().map(|(name, value)| (&**name, &**value));
        let fields = fields.filter(|&(name, _)| name != ACCESS_KEY && name != SIGNATURE);
        let signature = self.sign(fields.clone(), &frame.body);
        let open = if frame.is_one_way() { FrameWriter::one_way } else { FrameWriter::request };
        let writer = open(&mut out, frame.encoding, frame.code, frame.opaque);
        (fields.fold(writer, |writer, (name, value)| writer.field(name, value)))
            .field(ACCESS_KEY, &self.access_key)
            .field(SIGNATURE, &signature)
            .finish(&frame.body);
        Ok(out)
    }

    /// The `authorization` header of a gRPC call whose `x-mq-date-time` is `date_time`.
    pub fn sign_grpc(&self, date_time: &str) -> String {
        let (key, mac) = (&self.access_key, hex::encode_upper(self.mac(&[date_time.as_bytes()])));
        format!("MQv2-HMAC-SHA1 Credential={key}, SignedHeaders=x-mq-date-time, Signature={mac}")
    }
}
