//! The command line: the broker's flags, subcommands that talk to a running cluster, and those for a stopped store.

mod audit;
mod cert;
mod cluster;
mod consume;
mod container;
mod controller;
mod format;
mod local_cluster;
mod login;
mod masters;
mod namesrv;
mod proxy;
mod quota;
mod send;
mod store;
mod subjects;
mod terminal;
mod topic;

use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::{Args, Parser, Subcommand};

use crate::config::Sources;
use cluster::Cluster;
use login::Login;
use masters::Masters;
pub use terminal::{OutputClosed, print, printable};

const EXAMPLES: &str = "\
Examples:
  rmq-shard                         run a broker and a name server on loopback
  rmq-shard -c broker.conf          run with an Apache RocketMQ configuration
  rmq-shard cluster --local         run a replicated group of three on loopback
  rmq-shard send orders hello       send a message, creating the topic
  rmq-shard consume orders          print the topic's messages";

/// A thread-per-core message broker that speaks Apache RocketMQ's protocols.
///
/// Without a command it runs the broker.
#[derive(Parser)]
#[command(version, after_help = EXAMPLES)]
pub struct Arguments {
    /// Name servers [default: $NAMESRV_ADDR, else the embedded one at 127.0.0.1:9876]
    #[arg(short, long, global = true, value_name = "HOST:PORT;...")]
    pub namesrv: Option<String>,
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
    /// Run a name server and a group of three brokers on this machine, to try replication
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
}

impl Command {
    pub fn run(self, flags: BrokerFlags, namesrv: Option<String>) -> Result<()> {
        match self {
            Self::Client(command) => flags.refuse_with_command().and_then(|()| command.run(namesrv)),
            Self::Namesrv(server) => server.run(flags),
            Self::Controller(server) => server.run(flags),
            Self::Cluster(cluster) => cluster.run(flags),
            Self::Container(container) => container.run(flags, namesrv),
            Self::Proxy(proxy) => proxy.run(flags, namesrv),
            Self::Cert(cert) => flags.refuse_with_command().and_then(|()| cert.run()),
            Self::Store(store) => store.run(flags),
        }
    }
}

#[derive(Subcommand)]
pub enum ClientCommand {
    /// Create or list topics
    Topic {
        #[command(subcommand)]
        command: topic::Topic,
        #[command(flatten)]
        login: Login,
    },
    /// Send messages, given as arguments or as lines on standard input
    Send(WithLogin<send::Send>),
    /// Print a topic's messages
    Consume(WithLogin<consume::Consume>),
    /// Manage users
    User(OnMasters<subjects::User>),
    /// Manage the rules of users and roles
    Acl(OnMasters<subjects::Acl>),
    /// Manage limits on users, topics and groups
    Quota(OnMasters<quota::Quota>),
    /// Print or follow the audit trail
    Audit(WithLogin<audit::Audit>),
}

#[derive(Args)]
pub struct WithLogin<T: Args> {
    #[command(flatten)]
    command: T,
    #[command(flatten)]
    login: Login,
}

#[derive(Args)]
pub struct OnMasters<T: Subcommand> {
    #[command(subcommand)]
    command: T,
    /// Needed only if the name server knows several clusters
    #[arg(long, global = true)]
    cluster: Option<String>,
    #[command(flatten)]
    login: Login,
}

impl<T: Subcommand> OnMasters<T> {
    fn run(self, name_servers: &str, run: fn(T, Masters) -> Result<()>) -> Result<()> {
        let mut cluster = Cluster::connect(name_servers, self.login.access()?)?;
        run(self.command, Masters::find(&mut cluster, self.cluster.as_deref())?)
    }
}

impl ClientCommand {
    fn run(self, namesrv: Option<String>) -> Result<()> {
        let name_servers = &namesrv.or_else(namesrv_from_environment).unwrap_or_default();
        let connect = |login: Login| Cluster::connect(name_servers, login.access()?);
        match self {
            Self::Topic { command, login } => command.run(&mut connect(login)?),
            Self::Send(WithLogin { command, login }) => command.run(&mut connect(login)?),
            Self::Consume(WithLogin { command, login }) => command.run(&mut connect(login)?),
            Self::Audit(WithLogin { command, login }) => command.run(&mut connect(login)?),
            Self::User(user) => user.run(name_servers, subjects::User::run),
            Self::Acl(acl) => acl.run(name_servers, subjects::Acl::run),
            Self::Quota(quota) => quota.run(name_servers, quota::Quota::run),
        }
    }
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
