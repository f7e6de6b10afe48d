//! Which seeds a simulation runs, and what it says of one that fails.

use std::panic::catch_unwind;
use std::time::{Duration, Instant};

use crate::Tally;

pub struct Simulation {
    pub package: &'static str,
    /// Picks out the package's test that runs it.
    pub test: &'static str,
    /// Runs a seed, with or without a trace, and panics at the first broken promise.
    pub simulate: fn(u64, bool) -> Tally,
}

impl Simulation {
    /// Gives the broken promise, if there is one.
    pub fn attempt(&self, seed: u64, tracing: bool) -> Result<Tally, String> {
        catch_unwind(|| (self.simulate)(seed, tracing)).map_err(|panic| match panic.downcast::<String>() {
            Ok(text) => *text,
            Err(panic) => panic.downcast_ref::<&str>().copied().unwrap_or_default().into(),
        })
    }

    /// Replays `RMQ_SIM_SEED`, or tries random seeds for `RMQ_SIM_SECONDS`, or else runs the `quick` ones.
    /// Unless it is a replay, each of `events` must happen.
    pub fn check(&self, quick: impl Iterator<Item = u64>, events: &[&str]) {
        if let Some(seed) = setting("RMQ_SIM_SEED") {
            self.run(std::iter::once(seed), true);
            return;
        }
        let tally = match setting("RMQ_SIM_SECONDS") {
            Some(seconds) => {
                // Not the thread's generator, which a simulation may seed.
                let (end, mut random) = (Instant::now() + Duration::from_secs(seconds), fastrand::Rng::new());
                self.run(
                    std::iter::repeat_with(|| random.u64(..)).take_while(|_| Instant::now() < end),
                    false,
                )
            }
            None => self.run(quick, false),
        };
        for event in events {
            assert!(tally.contains_key(event), "the seeds led to no {event}");
        }
    }

    fn run(&self, seeds: impl Iterator<Item = u64>, tracing: bool) -> Tally {
        let (mut total, Self { package, test, .. }) = (Tally::new(), self);
        for seed in seeds {
            let tally = self.attempt(seed, tracing).unwrap_or_else(|failure| {
                panic!("{failure}\nReplay it with: RMQ_SIM_SEED={seed} cargo test -p {package} {test}")
            });
            for (event, count) in tally.into_iter().chain([("seeds", 1)]) {
                *total.entry(event).or_default() += count;
            }
        }
        println!("{total:#?}");
        total
    }
}

fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.trim().parse().unwrap_or_else(|_| panic!("{name} is {text:?}; set it to a whole number")))
}
