//! The harness of the black-box tests: it runs the real binary, and looks at it only from outside.

#![allow(dead_code, reason = "each test binary uses its own part of the harness")]

pub mod batches;
pub mod broker;
pub mod clock;
pub mod cluster;
pub mod container;
pub mod controller;
pub mod files;
pub mod metrics;
pub mod mosquitto;
pub mod name_server;
pub mod ports;
pub mod process;
pub mod proxy;
pub mod security;
pub mod volume;

use std::time::{Duration, Instant};

/// How long anything that must happen may take. It is generous, because it only ends a hang.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls `probe` until it yields a value, and fails the test after [`PATIENCE`].
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(Instant::now() < deadline, "waited {PATIENCE:?} for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Polls `condition` until it holds, and fails the test after [`PATIENCE`].
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Turns each named `fn(shards: usize)` into the tests `one_shard::name` and `two_shards::name`.
#[macro_export]
macro_rules! on_one_and_two_shards {
    ($($test:ident),+ $(,)?) => {
        mod one_shard {
            $(#[test] fn $test() { super::$test(1) })+
        }
        mod two_shards {
            $(#[test] fn $test() { super::$test(2) })+
        }
    };
}

/// The same, and `secured::name`, which has two shards and first calls `$client.secure()`.
#[macro_export]
macro_rules! plain_and_secured {
    ($client:expr; $($test:ident),+) => {
        $crate::on_one_and_two_shards!($($test),+);
        mod secured {
            $(#[test] fn $test() { $client.secure(); super::$test(2) })+
        }
    };
}
