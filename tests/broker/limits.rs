//! Each stated limit at ten times its size, and loads of ten times the usual, in a broker whose memory is capped.
//! The loads are ignored tests; docs/nemesis.md has their command.

mod capped;
mod catalog;
mod device;
mod floods;
#[allow(dead_code, reason = "it is shared with the tests of gRPC")]
#[path = "../grpc/frames.rs"]
mod frames;
mod grpc_inputs;
mod inputs;
mod loads;
mod name_server;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// A text that is ten times as long as a limit allows.
fn tenfold(limit: usize) -> String {
    "x".repeat(10 * limit)
}
