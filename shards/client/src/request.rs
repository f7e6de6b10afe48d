use rmq_guard::access::Credentials;
use rmq_wire::body;
use rmq_wire::frame::{ACCESS_KEY, FRAME_BYTES_MAX, FrameWriter, HEADER_BYTES_MAX, SIGNATURE};
use serde::Serialize;

use crate::{Error, Result};

/// Any request, not yet tied to a connection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub code: i32,
    pub fields: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
}

impl Request {
    pub fn new(code: i32) -> Self {
        Self { code, fields: Vec::new(), body: Vec::new() }
    }

    /// Sets a header field, replacing one of the same name.
    pub fn field(mut self, name: &'static str, value: impl ToString) -> Self {
        self.fields.retain(|(other, _)| *other != name);
        self.fields.push((name, value.to_string()));
        self
    }

    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..self }
    }

    pub fn json(self, value: &impl Serialize) -> Self {
        self.body(body::encode(value))
    }

    /// It must come last, since the signature covers all the rest.
    pub fn signed(self, credentials: &Credentials) -> Self {
        let signature =
            credentials.sign(self.fields.iter().map(|(name, value)| (*name, &**value)), &self.body);
        self.field(ACCESS_KEY, &credentials.access_key).field(SIGNATURE, signature)
    }

    /// Adds the fields and the body to a frame that was opened with this request's code.
    pub fn write(&self, frame: FrameWriter) {
        self.fields.iter().fold(frame, |frame, (name, value)| frame.field(name, value)).finish(&self.body);
    }

    /// Refuses what could not even be framed. Servers have tighter limits of their own.
    pub(crate) fn check_size(&self) -> Result<()> {
        let field_bytes: usize = self.fields.iter().map(|(name, value)| name.len() + value.len()).sum();
        let fits = field_bytes <= HEADER_BYTES_MAX && field_bytes + self.body.len() < FRAME_BYTES_MAX;
        if fits { Ok(()) } else { Err(Error::TooLarge) }
    }
}
