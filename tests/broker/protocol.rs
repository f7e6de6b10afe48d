//! The rules of Remoting that clients rely on, request by request.

mod conflicts;
mod deletion;
mod filters;
mod groups;
mod listing;
mod lookups;
mod offsets;
mod pulls;
mod replies;
mod topics;
mod transport;
