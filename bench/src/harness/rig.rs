//! Where brokers run: the cores, the disk, and which rmq-shard.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::thread::{CpuSet, sched_getaffinity};

use super::process::pin_thread;
use crate::machine;

#[derive(clap::Args)]
pub struct RigOptions {
    /// The brokers' core [default: the last one available]
    #[arg(long, value_name = "CORE")]
    broker_core: Option<usize>,
    /// The load generator's core [default: the first other one]
    #[arg(long, value_name = "CORE")]
    load_core: Option<usize>,
    /// A folder on the disk to measure; a subfolder is made and deleted [default: Cargo's target folder]
    #[arg(long, value_name = "FOLDER")]
    data: Option<PathBuf>,
    /// The rmq-shard to run [default: the one beside rmq-bench]
    #[arg(long, value_name = "FILE")]
    broker_binary: Option<PathBuf>,
    /// A further setting for rmq-shard; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

pub struct Rig {
    pub broker_core: usize,
    pub load_core: usize,
    /// The other cores that this process may use.
    pub spare_cores: Vec<usize>,
    pub data: PathBuf,
    pub peer_cache: PathBuf,
    pub ours: Ours,
}

/// A build of rmq-shard, and its `--set` arguments.
#[derive(Clone)]
pub struct Ours {
    pub binary: PathBuf,
    pub settings: Vec<String>,
}

impl Ours {
    /// An earlier build, from `--against-binary`. It gets none of `--set`, whose keys it may not know.
    pub fn earlier(binary: &Path) -> Result<Self> {
        ensure!(binary.is_file(), "{binary:?} is missing; name an rmq-shard with --against-binary");
        Ok(Self { binary: std::path::absolute(binary)?, settings: Vec::new() })
    }

    /// Adds settings that `--set` may not override.
    pub fn with_fixed(&self, fixed: &[String]) -> Result<Self> {
        let key = |setting: &String| setting.split('=').next().unwrap_or_default().trim().to_lowercase();
        if let Some(clash) = fixed.iter().find(|fixed| self.settings.iter().any(|own| key(own) == key(fixed)))
        {
            bail!("this row needs {clash}; leave that key out of --set");
        }
        Ok(Self { binary: self.binary.clone(), settings: [&self.settings, fixed].concat() })
    }

    pub fn describe(&self) -> String {
        self.settings.iter().fold("default settings".into(), |text, setting| format!("{text}, {setting}"))
    }
}

impl RigOptions {
    pub fn resolve(&self, runs_ours: bool) -> Result<Rig> {
        let own_binary = std::env::current_exe()?;
        let target = own_binary.ancestors().nth(2).context("rmq-bench is not in a build folder")?;
        let binary = self.broker_binary.clone().unwrap_or_else(|| own_binary.with_file_name("rmq-shard"));
        ensure!(
            binary.is_file() || !runs_ours,
            "{binary:?} is missing; run `cargo build --release`, or name it with --broker-binary"
        );
        let allowed = sched_getaffinity(None)?;
        let mut cores = Vec::from_iter((0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)));
        let (broker_core, load_core) = self.choose(&cores)?;
        cores.retain(|&core| core != broker_core && core != load_core);
        Ok(Rig {
            broker_core,
            load_core,
            spare_cores: cores,
            data: std::path::absolute(self.data.as_deref().unwrap_or(target))?,
            peer_cache: target.join("bench-peer"),
            ours: Ours { binary: std::path::absolute(binary)?, settings: self.set.clone() },
        })
    }

    fn choose(&self, cores: &[usize]) -> Result<(usize, usize)> {
        let broker = self.broker_core.or(cores.iter().copied().rfind(|&core| Some(core) != self.load_core));
        let load = self.load_core.or(cores.iter().copied().find(|&core| Some(core) != broker));
        (broker.zip(load))
            .filter(|(broker, load)| broker != load && cores.contains(broker) && cores.contains(load))
            .with_context(|| format!("the broker and the load need two different cores out of {cores:?}"))
    }
}

impl Rig {
    /// For a broker of two cores. On a machine of two, it is the load's.
    pub fn second_core(&self) -> usize {
        self.spare_cores.last().copied().unwrap_or(self.load_core)
    }

    pub fn move_to_load_core(&self) -> Result<()> {
        pin_thread(self.load_core)
    }

    /// Comes back to the load's core afterwards.
    pub fn on_broker_core<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        pin_thread(self.broker_core)?;
        let outcome = work();
        self.move_to_load_core()?;
        outcome
    }

    /// The first rows of a report's setup.
    pub fn describe(&self) -> Vec<(String, String)> {
        let file_system = Path::canonicalize(&self.data).ok().and_then(|path| machine::file_system(&path));
        let mut rows = machine::describe();
        rows.push(("File system".into(), file_system.unwrap_or_else(|| "unknown".into())));
        rows
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_that_a_row_would_override_is_refused() {
        let ours = |setting: &str| Ours { binary: PathBuf::new(), settings: vec![setting.into()] };
        let fixed = ["memoryBudget=256MiB".to_owned()];
        assert!(ours("MEMORYBUDGET =1G").with_fixed(&fixed).is_err());
        assert_eq!(ours("a=b").with_fixed(&fixed).unwrap().settings, ["a=b", "memoryBudget=256MiB"]);
    }
}
