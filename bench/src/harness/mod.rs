//! What it takes to run brokers side by side: processes, stores, the peer, workloads and the disk's own speed.

pub mod broker;
pub mod disk;
pub mod duel;
pub mod group;
pub mod http;
pub mod mosquitto;
pub mod names;
pub mod peer;
pub mod process;
pub mod relay;
pub mod rig;
pub mod rounds;
pub mod terms;
pub mod workload;
