//! `rmq-shard proxy`.

use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;

use super::{BrokerFlags, parse_assignment};
use crate::config;

#[derive(Args)]
pub struct Proxy {
    /// The cores to run on, such as 0-3 [default: all that the process may use]
    #[arg(long, value_name = "LIST")]
    cores: Option<String>,
    /// An rmq-proxy.json
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Override one key of the file; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_assignment)]
    set: Vec<(String, String)>,
    /// Bind every listener to this address; 0.0.0.0 opens them to the network
    #[arg(long, value_name = "IP")]
    listen: Option<IpAddr>,
    // With a short form, mqproxy's `-pc FILE` would print the settings and exit as if all were well.
    /// Print the effective settings and exit
    #[arg(long = "print-config")]
    print: bool,
}

impl Proxy {
    pub fn run(self, before: BrokerFlags, namesrv: Option<String>) -> Result<()> {
        ensure!(before == BrokerFlags::default(), "put the proxy's options after the word proxy");
        let Self { cores, config, set, listen, print } = self;
        let loaded =
            config::proxy::load(&BrokerFlags { cores, config, set, listen, print }.into_sources(namesrv))?;
        loaded.log_remarks();
        if print { super::print(loaded.listing.as_bytes()) } else { crate::proxy::run(loaded.config) }
    }
}
