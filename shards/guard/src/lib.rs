//! The rules of who may do what: TLS, access, quotas, masking, the audit trail and alerts. It opens no socket.

pub mod access;
pub mod alert;
pub mod audit;
pub mod mask;
mod perimeter;
pub mod quota;
pub mod tls;
mod watch;

pub use perimeter::{NODE_MAGIC, Perimeter};
