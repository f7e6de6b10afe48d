//! The `rmq-shard` program: a broker, and the subcommands to run it with. It is a library only so that `tests/fuzz`
//! can run it in its own process.

mod cli;
mod config;
mod console;
mod container;
mod controller;
mod durable;
#[doc(hidden)]
pub mod fuzzing;
mod huge_pages;
mod link;
mod listeners;
mod local_cluster;
mod logging;
mod monitor;
mod namesrv;
mod node;
mod own_thread;
mod proxy;
mod registration;
mod routes;
mod serve;
mod service;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use cli::Arguments;

pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let log_format = arguments.log_format;
    logging::init(log_format);
    match run(arguments) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<cli::OutputClosed>() => ExitCode::SUCCESS,
        Err(error) if log_format == logging::Format::Json => {
            tracing::error!("{error:#}");
            ExitCode::from(cli::Status::of(&error) as u8)
        }
        Err(error) => {
            // A cause may quote a file or a server.
            for line in format!("{error:#}").lines() {
                let _ = writeln!(io::stderr(), "error: {}", cli::printable(line.as_bytes()));
            }
            ExitCode::from(cli::Status::of(&error) as u8)
        }
    }
}

fn run(arguments: Arguments) -> Result<()> {
    if let Some(command) = arguments.command {
        return command.run(arguments.broker, arguments.namesrv);
    }
    let print = arguments.broker.print;
    let loaded = config::load(&arguments.broker.into_sources(arguments.namesrv))?;
    loaded.log_remarks();
    if print {
        return cli::print(loaded.listing.as_bytes());
    }
    huge_pages::allow_advised();
    serve::run(loaded.config)
}
