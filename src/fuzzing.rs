//! The ways in that `tests/fuzz` needs.

use std::path::Path;

use anyhow::Result;
use clap::Parser;

use crate::cli::Arguments;
use crate::config::{self, ConfigError, Sources};
use crate::node::{self, Host};

/// Each as `--set` takes it.
type Overrides<'a> = &'a [(&'a str, String)];

/// A kind of configuration file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    Broker,
    NameServer,
    Controller,
    Container,
    Proxy,
}

fn sources(file: Option<&Path>, overrides: Overrides) -> Sources {
    let overrides = overrides.iter().map(|(key, value)| (key.to_string(), value.clone())).collect();
    Sources { file: file.map(Into::into), overrides, ..Sources::default() }
}

/// What `-p` prints.
pub fn effective_settings(program: Program, file: &Path, overrides: Overrides) -> Result<String> {
    let sources = &sources(Some(file), overrides);
    let listing: Result<_, ConfigError> = match program {
        Program::Broker => config::load(sources).map(|loaded| loaded.listing),
        Program::NameServer => config::namesrv::load(sources).map(|loaded| loaded.listing),
        Program::Controller => config::controller::load(sources).map(|loaded| loaded.listing),
        Program::Container => config::container::load(sources).map(|loaded| loaded.listing),
        Program::Proxy => config::proxy::load(sources).map(|loaded| loaded.listing),
    };
    Ok(listing?)
}

fn broker_config(cores: &str, overrides: Overrides) -> Result<config::Config> {
    Ok(config::load(&Sources { cores: Some(cores.into()), ..sources(None, overrides) })?.config)
}

pub fn broker_settings(cores: &str, overrides: Overrides) -> Result<rmq_broker::Settings> {
    Ok(node::broker_settings(&broker_config(cores, overrides)?, None))
}

/// Runs a broker on the caller's tokio runtime, until `stop` ends.
pub async fn serve(cores: &str, overrides: Overrides<'_>, stop: impl Future<Output = ()>) -> Result<()> {
    node::run(broker_config(cores, overrides)?, Host { file_limit: 1024, started: None }, stop).await
}

/// Runs a command line, whose first word is the program's name, without setting up the log.
pub fn run(arguments: &[String]) -> Result<()> {
    crate::run(Arguments::try_parse_from(arguments)?)
}

/// Reads the store's member file, if it has one, and writes it anew.
pub fn rewrite_member_file(store: &Path) -> Result<()> {
    node::distrust(store)
}
