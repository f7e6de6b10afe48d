//! Black-box tests of the real binary that need nothing but Rust: a module per subject.

#[path = "../support/mod.rs"]
mod support;

mod backup;
mod bad_input;
mod batch_queues;
mod command_line;
mod compaction;
mod config;
mod crash;
mod damage;
mod executors;
mod full_disk;
mod import;
mod lifecycle;
mod light;
mod limits;
mod manual;
mod many_topics;
mod metrics;
mod numbered;
mod placement;
mod pop;
mod protocol;
mod registration;
mod remoting;
mod reset;
mod retention;
mod settings;
mod store_tools;
mod upgrade;
mod waits;
