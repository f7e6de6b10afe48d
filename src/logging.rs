//! Logs go to stderr, at the levels that `RUST_LOG` names.

use std::io::{self, IsTerminal};

use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

pub fn init() {
    let asked = std::env::var("RUST_LOG").ok().filter(|text| !text.trim().is_empty());
    let (targets, problem) = match asked.map(|text| text.trim().parse::<Targets>()).transpose() {
        Ok(targets) => (targets.unwrap_or_default(), None),
        Err(problem) => (Targets::new(), Some(problem)),
    };
    // A RUST_LOG that names only some modules, or another program's, must not silence the rest.
    let level = targets.default_level().unwrap_or(Level::INFO.into());
    // openraft logs every heartbeat that a stopped peer misses. The controller says what matters, once.
    let names_raft = targets.iter().any(|(target, _)| target.starts_with("openraft"));
    let targets = if names_raft { targets } else { targets.with_target("openraft", LevelFilter::OFF) };
    let colours =
        io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    // Reporting a failed write would go to the same closed stderr, and panic.
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    let lines = lines.with_ansi(colours).with_target(false);
    tracing_subscriber::registry().with(lines).with(targets.with_default(level)).init();
    if let Some(problem) = problem {
        tracing::warn!("RUST_LOG is ignored: {problem}");
    }
}
