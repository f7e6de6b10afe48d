//! MQTT's rules: topics and filters, what a shard keeps of sessions, and the messages in flight to a client.
//!
//! Each filter that is subscribed to has a light queue, and a subscription is an offset in it.

pub mod filters;
pub mod letter;
pub mod session;
pub mod share;
pub mod state;
#[cfg(test)]
mod tests;
pub mod topic;
pub mod window;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Qos {
    #[default]
    AtMostOnce,
    AtLeastOnce,
    ExactlyOnce,
}

impl Qos {
    pub const ALL: [Self; 3] = [Self::AtMostOnce, Self::AtLeastOnce, Self::ExactlyOnce];
}
