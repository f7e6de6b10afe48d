//! The command line: the broker's flags, subcommands that talk to a running cluster, and those for a stopped store.

mod audit;
mod cert;
mod client;
mod cluster;
mod consume;
mod container;
mod controller;
mod dlq;
mod doctor;
mod format;
mod group;
mod health;
mod import;
mod local_cluster;
mod login;
mod masters;
mod message;
mod moment;
mod namesrv;
mod output;
mod proxy;
mod quota;
mod send;
mod status;
mod store;
mod subjects;
mod terminal;
mod topic;

use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::{Args, CommandFactory, Parser, Subcommand};

use crate::config::Sources;
use crate::logging;
use client::{ClientCommand, Target};
pub use format::safe_json;
pub use status::Status;
pub use terminal::{OutputClosed, print, printable};

const EXAMPLES: &str = "\
Examples:
  rmq-shard                         run a broker and a name server on loopback
  rmq-shard -c broker.conf          run with an Apache RocketMQ configuration
  rmq-shard cluster --local         run a replicated group of three on loopback
  rmq-shard send orders hello       send a message, creating the topic
  rmq-shard consume orders          print the topic's messages
  rmq-shard group show billing      see who consumes, and how far behind
  rmq-shard doctor                  check that this machine can run a broker";

/// A thread-per-core message broker that speaks Apache RocketMQ's protocols.
///
/// Without a command it runs the broker.
#[derive(Parser)]
#[command(version, after_help = EXAMPLES)]
pub struct Arguments {
    /// Name servers [default: $NAMESRV_ADDR, else the embedded one at 127.0.0.1:9876]
    #[arg(short, long, global = true, value_name = "HOST:PORT;...")]
    pub namesrv: Option<String>,
    /// How the log on stderr is written
    #[arg(long, global = true, env = logging::FORMAT_VARIABLE, default_value = "text", ignore_case = true, value_name = "FORMAT")]
    pub log_format: logging::Format,
    #[command(flatten)]
    pub broker: BrokerFlags,
    #[command(subcommand)]
    pub command: Option<Command>,
}

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "Broker options")]
pub struct BrokerFlags {
    /// The cores to run a shard on, such as 0-15 or 0,0,1,1 [default: all that the process may use]
    #[arg(long, value_name = "LIST")]
    cores: Option<String>,
    /// A broker.conf
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Override one key of the file; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_assignment)]
    set: Vec<(String, String)>,
    /// Bind every listener to this address; 0.0.0.0 opens them to the network
    #[arg(long, value_name = "IP")]
    listen: Option<IpAddr>,
    /// Print the effective settings and exit
    #[arg(short, long = "print-config")]
    pub print: bool,
}

impl BrokerFlags {
    pub fn into_sources(self, namesrv: Option<String>) -> Sources {
        Sources {
            namesrv_from_environment: namesrv_from_environment(),
            defaults: Vec::new(),
            file: self.config,
            overrides: self.set,
            namesrv,
            listen: self.listen,
            cores: self.cores,
        }
    }

    /// A subcommand that ignored `-c` would talk to another cluster than the user meant.
    fn refuse_with_command(&self) -> Result<()> {
        if *self != Self::default() {
            bail!(
                "--cores, -c, --set, --listen and -p are for running a broker; point a command at one with -n"
            );
        }
        Ok(())
    }
}

#[derive(Subcommand)]
pub enum Command {
    #[command(flatten)]
    Client(ClientCommand),
    /// Run a stand-alone name server, for brokers of ours and of Apache RocketMQ
    Namesrv(namesrv::Namesrv),
    /// Run a controller, which elects the masters of broker groups
    Controller(controller::Controller),
    /// Print a cluster's status, or with --local run a group of three brokers on this machine
    Cluster(local_cluster::LocalCluster),
    /// Run several brokers in one process
    Container(container::Container),
    /// Run a stateless proxy in front of the name servers' brokers, ours or Apache RocketMQ's
    Proxy(proxy::Proxy),
    /// Make a CA and certificates, to try TLS
    Cert(cert::Cert),
    /// Check, read or repair the files of a stopped broker
    #[command(subcommand)]
    Store(store::Store),
    /// Print the reference of broker.conf's keys, in Markdown
    Settings,
    /// Check this machine and the settings, and say how to mend what is wrong
    Doctor(doctor::Doctor),
    /// Print the script that completes commands in a shell
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
    /// Make a store from a stopped Apache RocketMQ store, with its messages, offsets and all that waits
    Import(import::Import),
}

impl Command {
    pub fn run(self, flags: BrokerFlags, namesrv: Option<String>) -> Result<()> {
        match self {
            Self::Client(command) => flags.refuse_with_command().and_then(|()| command.run(namesrv)),
            Self::Namesrv(server) => server.run(flags),
            Self::Controller(server) => server.run(flags),
            Self::Cluster(cluster) => cluster.run(flags, namesrv),
            Self::Container(container) => container.run(flags, namesrv),
            Self::Proxy(proxy) => proxy.run(flags, namesrv),
            Self::Cert(cert) => flags.refuse_with_command().and_then(|()| cert.run()),
            Self::Store(store) => store.run(flags),
            Self::Doctor(doctor) => doctor.run(flags, namesrv),
            Self::Settings => {
                flags.refuse_with_command().and_then(|()| print(crate::config::reference().as_bytes()))
            }
            Self::Completions { shell } => {
                flags.refuse_with_command().and_then(|()| print_completions(shell))
            }
            Self::Import(import) => import.run(flags),
        }
    }
}

fn print_completions(shell: clap_complete::Shell) -> Result<()> {
    // clap_complete panics if its writer fails, as a closed pipe does.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "rmq-shard", &mut script);
    // Its script for bash spells a name with a hyphen in two ways, and then completes nothing.
    print(String::from_utf8_lossy(&script).replace("rmq__subcmd__shard", "rmq__shard").as_bytes())
}

fn namesrv_from_environment() -> Option<String> {
    std::env::var_os("NAMESRV_ADDR").map(|list| list.to_string_lossy().into_owned())
}

fn parse_assignment(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it as key=value")?;
    Ok((key.to_owned(), value.to_owned()))
}

fn parse_topic(name: &str) -> Result<String, rmq_wire::name::NameError> {
    rmq_wire::name::check_topic(name).map(|()| name.to_owned())
}

fn parse_group(name: &str) -> Result<String, rmq_wire::name::NameError> {
    rmq_wire::name::check_group(name).map(|()| name.to_owned())
}
