//! The targets that run whole programs in this process, and speak to them over loopback.
//!
//! No input names anything that they would call or open: such settings are overruled.

mod config;
mod console;
mod controller;
mod grpc;
mod import;
mod mqtt;
mod namesrv;
#[allow(dead_code, reason = "it is the black-box tests' too")]
#[path = "../../../support/ports.rs"]
mod ports;
mod proxy;
mod raft;
mod remoting;
mod stage;
mod talk;

crate::targets! {
    config: 30,
    import: 30,
    remoting: 120,
    grpc: 60,
    mqtt: 100,
    console: 100,
    proxy: 60,
    namesrv: 100,
    controller: 50,
    raft: 30,
}

pub use stage::clear;
