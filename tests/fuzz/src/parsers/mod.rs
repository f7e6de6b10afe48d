//! The targets that run on the caller's thread, and depend on nothing but their input.

mod acl;
mod body;
mod catalog;
mod filter;
mod frame;
mod handle;
mod mask;
mod message;
mod mqtt_topic;
pub(crate) mod protobuf;
mod state;
mod store;

use store::{files, link, offline};

crate::targets! {
    frame: 1000,
    body: 1000,
    filter: 1000,
    message: 1000,
    handle: 1000,
    protobuf: 1000,
    mask: 500,
    mqtt_topic: 500,
    acl: 100,
    state: 500,
    catalog: 300,
    files: 60,
    offline: 20,
    link: 50,
}
