//! gRPC against the real binary: the official clients of five languages with their default settings, the API call by
//! call through the Python client's stubs, and HTTP/2 frame by frame.

#[path = "../support/mod.rs"]
mod support;

#[expect(dead_code, reason = "its sources are the Remoting clients'")]
#[path = "../clients/programs.rs"]
mod builds;

mod attributes;
mod calls;
#[macro_use]
mod clients;
mod failover;
mod frames;
mod listener;
mod lite;
mod programs;
mod proxy;
mod secured;
mod slave;
mod stage;
mod transport;
