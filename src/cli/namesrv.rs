//! `rmq-shard namesrv`.

use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;

use super::{BrokerFlags, parse_assignment};
use crate::config::{self, Sources};

#[derive(Args)]
pub struct Namesrv {
    /// A namesrv.conf
    #[arg(short, long, alias = "configFile", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Override one key of the file; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_assignment)]
    set: Vec<(String, String)>,
    /// Bind to this address; 0.0.0.0 opens the name server to the network
    #[arg(long, value_name = "IP")]
    listen: Option<IpAddr>,
    /// Print the effective settings and exit
    #[arg(short, long = "print-config", alias = "printConfigItem")]
    print: bool,
}

impl Namesrv {
    /// `-n` is ignored, as mqnamesrv ignores it.
    pub fn run(self, before: BrokerFlags) -> Result<()> {
        ensure!(before == BrokerFlags::default(), "put the name server's options after the word namesrv");
        let sources =
            Sources { file: self.config, overrides: self.set, listen: self.listen, ..Sources::default() };
        let loaded = config::namesrv::load(&sources)?;
        loaded.log_remarks();
        if self.print { super::print(loaded.listing.as_bytes()) } else { crate::namesrv::run(loaded.config) }
    }
}
