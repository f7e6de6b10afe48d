//! A broker whose wall clock is not the machine's.

use std::process::Command;

use super::broker::Broker;
use super::process::run;

/// Takes effect at the next start.
pub fn with_clock_ahead(broker: Broker, seconds: i64) -> Broker {
    let library = broker.folder().join("clock_ahead.so");
    if !library.exists() {
        let built = run(Command::new("rustc")
            .current_dir(env!("CARGO_MANIFEST_DIR"))
            .args([
                "--edition=2024",
                "--crate-type=cdylib",
                "-Dwarnings",
                "tests/support/clock_ahead.rs",
                "-o",
            ])
            .arg(&library));
        assert!(built.status.success(), "{}", built.stderr);
    }
    let preload = format!("LD_PRELOAD={}", library.display());
    broker.launched_by(vec!["env".into(), preload, format!("CLOCK_AHEAD_SECONDS={seconds}")])
}
