//! MQTT 5 loads, for any server. All messages are at QoS 1.

mod crowd;
mod fleet;
mod packet;
mod pairs;

use std::net::SocketAddr;

pub use crowd::Crowd;
pub use pairs::{PairsPlan, pairs};

/// Where the load goes.
pub struct Site {
    pub address: SocketAddr,
    /// Of every topic.
    pub first_level: &'static str,
    pub pid: u32,
}

impl Site {
    fn topic(&self, device: usize) -> String {
        format!("{}/device/{device}", self.first_level)
    }
}
