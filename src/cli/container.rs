//! `rmq-shard container`.

use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;

use super::{BrokerFlags, parse_assignment};
use crate::config::container::{load, load_broker};

#[derive(Args)]
pub struct Container {
    /// The cores on which every broker runs a shard, such as 0-15 [default: all that the process may use]
    #[arg(long, value_name = "LIST")]
    cores: Option<String>,
    /// A container.conf
    #[arg(short, long, alias = "configFile", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Override one key of the file; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_assignment)]
    set: Vec<(String, String)>,
    /// Bind every listener, the brokers' too, to this address; 0.0.0.0 opens them to the network
    #[arg(long, value_name = "IP")]
    listen: Option<IpAddr>,
    /// Check the brokers' files, print the container's effective settings and exit
    #[arg(short, long = "print-config", alias = "printConfigItem")]
    print: bool,
}

impl Container {
    pub fn run(self, before: BrokerFlags, namesrv: Option<String>) -> Result<()> {
        ensure!(before == BrokerFlags::default(), "put the container's options after the word container");
        let Self { cores, config, set, listen, print } = self;
        let loaded = load(&BrokerFlags { cores, config, set, listen, print }.into_sources(namesrv))?;
        loaded.log_remarks();
        let config = loaded.config;
        let listed = config.listed.iter().map(|file| load_broker(&config.sources_for(file)));
        let listed = listed.collect::<Result<Vec<_>, _>>()?;
        if print {
            for broker in listed {
                broker.loaded.warnings.iter().for_each(|warning| tracing::warn!("{}: {warning}", broker.id));
            }
            return super::print(loaded.listing.as_bytes());
        }
        crate::huge_pages::allow_advised();
        crate::container::run(config, listed)
    }
}
