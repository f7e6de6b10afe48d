use std::io;
use std::time::Duration;

use rmq_wire::body::BodyError;
use rmq_wire::code::response;
use rmq_wire::frame::{FRAME_BYTES_MAX, FieldError, FrameError};

use crate::Reply;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot connect to {address}: {cause}")]
    Connect { address: String, cause: io::Error },
    #[error("the connection failed: {0}")]
    Io(io::Error),
    #[error("the server closed the connection")]
    Closed,
    /// The connection stays usable.
    #[error("no answer came within {0:?}")]
    Timeout(Duration),
    /// Nothing was sent.
    #[error("the request is too large for a frame of {FRAME_BYTES_MAX} bytes")]
    TooLarge,
    #[error("the server does not speak RocketMQ's Remoting protocol: {0}")]
    Frame(FrameError),
    #[error("the reply is malformed: {0}")]
    Malformed(String),
    /// The server's answer, when that is not a success.
    #[error("{remark} (response code {code})")]
    Refused { code: i32, remark: String },
}

impl Error {
    /// The response code, if the server answered.
    pub fn code(&self) -> Option<i32> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }

    pub(crate) fn refused(reply: &Reply) -> Self {
        Self::Refused { code: reply.code, remark: reply.remark.as_deref().unwrap_or("refused").to_owned() }
    }
}

/// Turns any response code but success into [`Error::Refused`].
pub fn successful(reply: Reply) -> Result<Reply> {
    if reply.code == response::SUCCESS { Ok(reply) } else { Err(Error::refused(&reply)) }
}

impl From<FieldError> for Error {
    fn from(error: FieldError) -> Self {
        Self::Malformed(error.to_string())
    }
}

impl From<BodyError> for Error {
    fn from(error: BodyError) -> Self {
        Self::Malformed(error.to_string())
    }
}
