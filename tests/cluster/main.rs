//! Black-box tests of broker groups, each member a process of the real binary: a module per subject.

#[allow(dead_code, reason = "it is shared with the tests of one broker")]
#[path = "../clients/java.rs"]
mod java;
#[allow(dead_code, reason = "it is shared with the tests of one broker")]
#[path = "../broker/numbered.rs"]
mod numbered;
#[allow(dead_code, reason = "it is shared with the tests of one broker")]
#[path = "../clients/programs.rs"]
mod programs;
#[allow(dead_code, reason = "it is shared with the tests of one broker")]
#[path = "../broker/remoting/mod.rs"]
mod remoting;
#[path = "../support/mod.rs"]
mod support;

mod catch_up;
mod compaction;
mod container;
mod controller;
mod executors;
mod failover;
mod fixed_roles;
mod load;
mod local;
mod name_server;
mod operations;
mod relay;
mod slaves;
mod status;
