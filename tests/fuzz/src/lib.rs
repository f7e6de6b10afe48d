//! What is fuzzed. `run` gives it to libFuzzer, and `tests/replay.rs` plays it in every test run.

mod allocator;
mod input;
mod mutate;
pub mod parsers;
pub mod servers;

use std::path::Path;
use std::{env, fs};

pub use mutate::mutate;

pub struct Target {
    pub name: &'static str,
    /// Panics at a fault. Says whether the input was accepted, as every seed must be.
    pub play: fn(&[u8]) -> bool,
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// How many mutations a test run affords.
    pub rounds: usize,
}

/// Declares `TARGETS`. Each is a module with `play` and `seeds`.
macro_rules! targets {
    ($($name:ident: $rounds:literal,)+) => {
        pub const TARGETS: &[$crate::Target] = &[
            $($crate::Target { name: stringify!($name), play: $name::play, seeds: $name::seeds, rounds: $rounds },)+
        ];
    };
}
use targets;

/// The target that `FUZZ_TARGET` names, whose seeds it adds to `FUZZ_CORPUS`. With none, it lists them and exits.
pub fn choose(targets: &'static [Target]) -> &'static Target {
    let Ok(name) = env::var("FUZZ_TARGET") else {
        targets.iter().for_each(|target| println!("{}", target.name));
        std::process::exit(0);
    };
    let target = targets.iter().find(|target| target.name == name).expect("a target of this program");
    if let Ok(corpus) = env::var("FUZZ_CORPUS") {
        for (number, seed) in (target.seeds)().iter().enumerate() {
            fs::write(Path::new(&corpus).join(format!("seed-{number}")), seed).unwrap();
        }
    }
    target
}

#[macro_export]
macro_rules! under_libfuzzer {
    ($targets:expr) => {
        static TARGET: std::sync::OnceLock<&$crate::Target> = std::sync::OnceLock::new();

        libfuzzer_sys::fuzz_target!(
            init: {
                TARGET.get_or_init(|| $crate::choose($targets));
            },
            |input: &[u8]| {
                (TARGET.wait().play)(input);
            }
        );

        libfuzzer_sys::fuzz_mutator!(|buffer: &mut [u8], length: usize, length_max: usize, seed: u32| {
            if seed % 3 > 0 {
                return libfuzzer_sys::fuzzer_mutate(buffer, length, length_max);
            }
            let mut input = buffer[..length].to_vec();
            $crate::mutate(&mut input, &mut fastrand::Rng::with_seed(seed.into()));
            input.truncate(length_max);
            buffer[..input.len()].copy_from_slice(&input);
            input.len()
        });
    };
}
