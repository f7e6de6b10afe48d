//! `rmq-shard cluster`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};

use super::{BrokerFlags, parse_assignment};
use crate::local_cluster::{self, PORT_COUNT, Plan};

#[derive(Args)]
pub struct LocalCluster {
    /// Run every part on this machine, on loopback
    #[arg(long, required = true)]
    local: bool,
    /// The folder for the members' stores [default: ~/rmq-shard-cluster]
    #[arg(long, value_name = "FOLDER")]
    folder: Option<PathBuf>,
    /// The name server's port; the members take the 15 after it
    #[arg(long, default_value_t = 9876, value_parser = value_parser!(u16).range(1..=i64::from(u16::MAX - PORT_COUNT)))]
    port: u16,
    /// The cores on which each member runs a shard [default: all that the process may use]
    #[arg(long, value_name = "LIST")]
    cores: Option<String>,
    /// Set a key of broker.conf on every member; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_assignment)]
    set: Vec<(String, String)>,
}

impl LocalCluster {
    pub fn run(self, before: BrokerFlags) -> Result<()> {
        ensure!(before == BrokerFlags::default(), "put the cluster's options after the word cluster");
        let folder = self.folder.or_else(|| Some(std::env::home_dir()?.join("rmq-shard-cluster")));
        let folder = folder.context("this user has no home folder; pass --folder")?;
        let cores = self.cores.into_iter().map(|cores| ["--cores".into(), cores]);
        let settings = self.set.iter().map(|(key, value)| ["--set".into(), format!("{key}={value}")]);
        let broker_arguments = cores.chain(settings).flatten().collect();
        local_cluster::run(&Plan { folder, port: self.port, broker_arguments })
    }
}
