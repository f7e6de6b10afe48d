//! The rules of Remoting that clients rely on, request by request.

mod groups;
mod lookups;
mod offsets;
mod pulls;
mod topics;
mod transport;
