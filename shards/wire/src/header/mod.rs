//! Typed headers of the requests that carry messages. Simpler ones are read with [`Frame::field`].
//!
//! [`Frame::field`]: crate::frame::Frame::field

mod pop;
mod pull;
mod send;

pub use pop::{ORDERED_REVIVE_QUEUE, OffsetInfo, PopScope, ReceiptHeader};
pub use pull::{PullHeader, PullReply, pull_flag};
pub use send::{SendFrame, SendHeader, SendReplier, SendReply};
