//! Who a caller is, and what it may do. One engine serves ACL 2.0's users and roles, and ACL 1.0's files.
//!
//! An [`Authority`] answers both questions for one state of the rules. Each core keeps its own, and makes a new one
//! when the rules change.

mod authority;
mod batch;
mod caller;
pub mod edit;
mod files;
mod lanes;
mod need;
mod network;
mod plain;
mod policy;
mod signature;
#[cfg(test)]
mod tests;
mod yaml;

use std::fmt;
use std::sync::Arc;

pub use authority::Authority;
pub use caller::{Caller, Cause, Denial, Gate, User};
pub use files::AccountFiles;
pub use need::{Action, Need, Resource};
pub use rmq_wire::body::access::{Secret, Subject};
pub use signature::Credentials;

/// Users and roles, by their names with the prefix.
pub type Subjects = imbl::OrdMap<Arc<str>, Arc<Subject>>;

/// The default checks nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    /// Every request must prove its user.
    pub authenticates: bool,
    /// Its user must also have the permission.
    pub authorizes: bool,
    /// The name that `Cluster:` rules are matched with.
    pub cluster: String,
    /// What nodes sign with. It is a Super user that no request can change.
    pub node: Option<Credentials>,
    /// A master adds these to its catalog when it opens, unless their names are there.
    pub first_subjects: Vec<Subject>,
    /// ACL 1.0's.
    pub files: Option<Arc<AccountFiles>>,
    /// The [`Operation`]s that need no user, and those that need no permission, as they are displayed.
    pub unauthenticated: Vec<String>,
    pub unauthorized: Vec<String>,
}

impl Settings {
    #[inline]
    pub fn needs_user(&self, operation: Operation) -> bool {
        self.authenticates && !operation.is_among(&self.unauthenticated)
    }

    #[inline]
    pub fn needs_permission(&self, operation: Operation) -> bool {
        self.authorizes && !operation.is_among(&self.unauthorized)
    }
}

/// A kind of request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation<'a> {
    Remoting(i32),
    /// A method of the gRPC service, such as `SendMessage`.
    Grpc(&'a str),
    /// All that an MQTT client does.
    Mqtt,
}

impl Operation<'_> {
    #[inline]
    fn is_among(self, list: &[String]) -> bool {
        !list.is_empty() && list.contains(&self.to_string())
    }
}

/// As RocketMQ's whitelists name it.
impl fmt::Display for Operation<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Remoting(code) => write!(formatter, "{code}"),
            Self::Mqtt => formatter.write_str("MQTT"),
            Self::Grpc("Telemetry") => formatter.write_str("apache.rocketmq.v2.TelemetryCommand"),
            Self::Grpc(method) => write!(formatter, "apache.rocketmq.v2.{method}Request"),
        }
    }
}
