//! Why a request to another server has failed, and whether it can have taken effect.

use rmq_wire::body::BodyError;
use rmq_wire::code::response;
use rmq_wire::frame::{FieldError, Frame};

const REMARK_BYTES_MAX: usize = 1024;

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Trouble {
    #[error("{0}")]
    NotSent(String),
    /// The server may or may not have acted.
    #[error("{0}")]
    Unanswered(String),
    #[error("{remark} (response code {code})")]
    Refused { code: i32, remark: String },
}

impl Trouble {
    pub fn refused(reply: &Frame) -> Self {
        let remark =
            reply.remark.as_deref().filter(|remark| !remark.is_empty()).unwrap_or("the broker refused");
        Self::Refused {
            code: reply.code,
            remark: remark[..remark.floor_char_boundary(REMARK_BYTES_MAX)].into(),
        }
    }

    pub fn malformed(fault: impl std::fmt::Display) -> Self {
        Self::Unanswered(format!("the server's reply cannot be read: {fault}"))
    }

    /// Whether the server has said that there is no such topic or group.
    pub fn is_absence(&self) -> bool {
        matches!(
            self,
            Self::Refused { code: response::TOPIC_NOT_EXIST | response::SUBSCRIPTION_GROUP_NOT_EXIST, .. }
        )
    }
}

impl From<FieldError> for Trouble {
    fn from(fault: FieldError) -> Self {
        Self::malformed(fault)
    }
}

impl From<BodyError> for Trouble {
    fn from(fault: BodyError) -> Self {
        Self::malformed(fault)
    }
}

pub(crate) fn successful(reply: Frame<'static>) -> Result<Frame<'static>, Trouble> {
    if reply.code == response::SUCCESS { Ok(reply) } else { Err(Trouble::refused(&reply)) }
}
