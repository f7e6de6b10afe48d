//! The real binary with TLS and users: whom each port refuses, and the trail, alerts, quotas and masks.

#[path = "../support/mod.rs"]
mod support;

mod access;
mod alerts;
mod audit;
mod light;
mod manual;
mod nodes;
mod plain_acl;
mod ports;
mod quotas;
mod secrets;
mod sensitive;
mod stage;
mod static_topics;
mod tls;
