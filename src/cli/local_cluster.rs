//! `rmq-shard cluster`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand, value_parser};

use super::{BrokerFlags, Target, health, parse_assignment};
use crate::local_cluster::{self, PORT_COUNT, Plan};

const DEFAULT_PORT: u16 = 9876;

#[derive(Subcommand)]
enum Question {
    /// Print each broker's role, state and traffic; exit with status 6 if any is not well
    Status(Target),
}

#[derive(Args)]
#[command(subcommand_negates_reqs = true)]
pub struct LocalCluster {
    #[command(subcommand)]
    question: Option<Question>,
    /// Run every part on this machine, on loopback
    #[arg(long, required = true)]
    local: bool,
    /// The folder for the members' stores [default: ~/rmq-shard-cluster]
    #[arg(long, value_name = "FOLDER")]
    folder: Option<PathBuf>,
    /// The name server's port; the members take the 15 after it
    #[arg(long, default_value_t = DEFAULT_PORT, value_parser = value_parser!(u16).range(1..=i64::from(u16::MAX - PORT_COUNT)))]
    port: u16,
    /// The cores on which each member runs a shard [default: all that the process may use]
    #[arg(long, value_name = "LIST")]
    cores: Option<String>,
    /// Set a key of broker.conf on every member; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_assignment)]
    set: Vec<(String, String)>,
}

impl LocalCluster {
    pub fn run(self, before: BrokerFlags, namesrv: Option<String>) -> Result<()> {
        if let Some(Question::Status(target)) = self.question {
            before.refuse_with_command()?;
            let starts =
                self.local || self.port != DEFAULT_PORT || self.folder.is_some() || self.cores.is_some();
            ensure!(
                !starts && self.set.is_empty(),
                "those options start a cluster; point `cluster status` at one with -n"
            );
            return target.run(namesrv, health::status);
        }
        ensure!(before == BrokerFlags::default(), "put the cluster's options after the word cluster");
        let folder = self.folder.or_else(|| Some(std::env::home_dir()?.join("rmq-shard-cluster")));
        let folder = folder.context("this user has no home folder; pass --folder")?;
        let cores = self.cores.into_iter().map(|cores| ["--cores".into(), cores]);
        let settings = self.set.iter().map(|(key, value)| ["--set".into(), format!("{key}={value}")]);
        let broker_arguments = cores.chain(settings).flatten().collect();
        local_cluster::run(&Plan { folder, port: self.port, broker_arguments })
    }
}
