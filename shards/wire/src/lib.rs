//! RocketMQ's Remoting protocol, gRPC API and message layout. Nothing here does I/O.

pub mod body;
pub mod code;
mod cursor;
pub mod frame;
pub mod grpc;
pub mod header;
pub mod lite;
pub mod message;
pub mod name;
pub mod recall;
mod search;
pub mod tag;
