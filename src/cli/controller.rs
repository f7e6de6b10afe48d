//! `rmq-shard controller`.

use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;

use super::{BrokerFlags, parse_assignment};
use crate::config::{self, Sources};

#[derive(Args)]
pub struct Controller {
    /// A controller.conf
    #[arg(short, long, alias = "configFile", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Override one key of the file; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_assignment)]
    set: Vec<(String, String)>,
    /// Bind to this address; 0.0.0.0 opens the controller to the network
    #[arg(long, value_name = "IP")]
    listen: Option<IpAddr>,
    /// Print the effective settings and exit
    #[arg(short, long = "print-config", alias = "printConfigItem")]
    print: bool,
}

impl Controller {
    /// `-n` is ignored, since a controller knows no name server.
    pub fn run(self, before: BrokerFlags) -> Result<()> {
        ensure!(before == BrokerFlags::default(), "put the controller's options after the word controller");
        let sources =
            Sources { file: self.config, overrides: self.set, listen: self.listen, ..Sources::default() };
        let loaded = config::controller::load(&sources)?;
        loaded.log_remarks();
        if self.print {
            super::print(loaded.listing.as_bytes())
        } else {
            crate::controller::run(loaded.config)
        }
    }
}
