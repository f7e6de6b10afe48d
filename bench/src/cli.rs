//! The command line.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::builder::RangedU64ValueParser;
use clap::{Args, Parser, Subcommand};

use crate::load::{BODY_BYTES_MIN, DrainPlan, Kind, SendPlan, Target};
use crate::{cluster, compare, cores, grpc, kinds, light, limit, operations, security, store};

const REQUEST_BYTES_MAX: usize = 4 << 20;
const IN_FLIGHT_BYTES_MAX: usize = 2 << 30;
const SECONDS_DEFAULT: f64 = 10.0;

/// A load generator for brokers that speak Apache RocketMQ's Remoting protocol
#[derive(Parser)]
#[command(version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Folder for the report files [default: bench-results/COMMAND-N]
    #[arg(long, global = true, value_name = "FOLDER")]
    pub out: Option<PathBuf>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Send messages, flat out or at a fixed rate, then read them back
    Send(SendArgs),
    /// Pull stored messages as fast as the broker serves them
    Drain(DrainArgs),
    /// Run rmq-shard, Apache RocketMQ and the limit in turn on one core, and measure the disk
    Compare(compare::Options),
    /// Sweep the number of rmq-shard's cores: rate, memory, rings, idle CPU and spread
    Cores(cores::Options),
    /// Measure the store: restarts, many queues, backlogs, retention and memory
    Store(store::Options),
    /// Measure transactions, POP and timers beside Apache RocketMQ's
    Kinds(kinds::Options),
    /// Measure the gRPC API beside Apache RocketMQ's broker and proxy
    Grpc(grpc::Options),
    /// Measure a group of three replicas, its sends and its failovers, beside Apache RocketMQ's
    Cluster(cluster::Options),
    /// Measure what TLS, access control and the audit trail cost
    Security(security::Options),
    /// Measure what scrapes and the console cost
    Operations(operations::Options),
    /// Measure light queues, MQTT beside mosquitto, and batch queues beside Apache RocketMQ's
    Light(light::Options),
    /// Serve as the limit, which makes sends durable and does nothing else; `compare` starts it by itself
    Limit(limit::Options),
}

#[derive(Args)]
pub struct TargetArgs {
    /// The broker's address (not the name server's)
    #[arg(long, default_value = "127.0.0.1:10911", value_name = "HOST:PORT", value_parser = address)]
    address: SocketAddr,
    /// The topic; `send` creates it if it is missing
    #[arg(long, default_value = "Bench", value_parser = topic)]
    topic: String,
    /// How many of the topic's queues to use
    #[arg(long, default_value_t = 16, value_parser = between(1, 65_536))]
    queues: usize,
    /// Connections to the broker
    #[arg(long, default_value_t = 4, value_parser = between(1, 50_000))]
    connections: usize,
    /// The broker's process on this machine, to report its CPU time
    #[arg(long, value_name = "PID")]
    broker_pid: Option<u32>,
}

impl TargetArgs {
    pub fn target(&self) -> Target {
        Target::new(self.address, &self.topic, self.queues, self.broker_pid)
    }
}

#[derive(Args)]
pub struct SendArgs {
    #[command(flatten)]
    pub target: TargetArgs,
    /// Bytes in a message's body
    #[arg(long, default_value_t = 1024, value_parser = between(BODY_BYTES_MIN, REQUEST_BYTES_MAX))]
    size: usize,
    /// Unanswered requests on each connection
    #[arg(long, default_value_t = 64, value_parser = between(1, 65_536))]
    in_flight: usize,
    /// Messages in a request
    #[arg(long, default_value_t = 1, value_parser = between(1, 10_000))]
    batch: usize,
    /// Stop after this long [default: 10, unless --count is given]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    duration: Option<f64>,
    /// Stop after this many messages, rounded up to whole batches
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..1 << 47))]
    count: Option<u64>,
    /// Messages a second, on a fixed schedule [default: flat out]
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..=1_000_000_000))]
    rate: Option<u64>,
    /// Also time each message until a long-polling consumer has it
    #[arg(long)]
    end_to_end: bool,
    /// Skip the check that every acknowledged message is stored, which keeps 16 bytes for each
    #[arg(long)]
    no_read_back: bool,
}

impl SendArgs {
    pub fn plan(&self) -> Result<SendPlan> {
        let request_bytes = self.size * self.batch;
        ensure!(request_bytes <= REQUEST_BYTES_MAX, "--size times --batch is over 4 MiB; lower one of them");
        ensure!(
            (request_bytes + 512 * self.batch) * self.in_flight * self.target.connections
                <= IN_FLIGHT_BYTES_MAX,
            "over 2 GiB would be in flight; lower --in-flight, --connections, --size or --batch"
        );
        Ok(SendPlan {
            body_bytes: self.size,
            connections: self.target.connections,
            in_flight: self.in_flight,
            batch: self.batch,
            seconds: self.duration.or(self.count.is_none().then_some(SECONDS_DEFAULT)),
            count: self.count,
            count_min: 0,
            rate: self.rate,
            end_to_end: self.end_to_end,
            read_back: !self.no_read_back,
            kind: Kind::Plain,
        })
    }
}

#[derive(Args)]
pub struct DrainArgs {
    #[command(flatten)]
    pub target: TargetArgs,
    /// Messages to ask for in a pull
    #[arg(long, default_value_t = 32, value_parser = between(1, 10_000))]
    batch: usize,
    /// Read only the newest COUNT messages [default: all]
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Read the messages over and over for this long [default: read them once]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    duration: Option<f64>,
}

impl DrainArgs {
    pub fn plan(&self) -> DrainPlan {
        DrainPlan {
            connections: self.target.connections,
            messages_per_pull: self.batch as u64,
            last: self.count,
            seconds: self.duration,
        }
    }
}

pub fn between(low: usize, high: usize) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(low as u64..=high as u64)
}

pub fn seconds(text: &str) -> Result<f64, &'static str> {
    let seconds = text.strip_suffix('s').unwrap_or(text).parse().ok();
    seconds.filter(|seconds| (0.01..=604_800.0).contains(seconds)).ok_or("expected 0.01 to 604800 seconds")
}

pub fn scale(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|scale| (0.01..=1.0).contains(scale)).ok_or("expected 0.01 to 1")
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let found = text.to_socket_addrs().map_err(|error| format!("{error}; expected HOST:PORT"))?;
    found.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| "the host has no address".into())
}

/// RocketMQ's rule for names, which also lets the name go into JSON unescaped.
fn topic(text: &str) -> Result<String, &'static str> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"%_-|".contains(&byte);
    let is_valid = (1..=127).contains(&text.len()) && text.bytes().all(allowed);
    is_valid.then(|| text.to_owned()).ok_or("expected 1 to 127 letters, digits, %, _, - or |")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(arguments: &str) -> Result<SendPlan> {
        match Cli::try_parse_from(["rmq-bench", "send"].into_iter().chain(arguments.split_whitespace()))?
            .command
        {
            Command::Send(send) => send.plan(),
            _ => unreachable!(),
        }
    }

    #[test]
    fn a_count_replaces_the_default_duration() {
        assert_eq!(plan("").unwrap().seconds, Some(10.0));
        assert_eq!(plan("--count 5").unwrap().seconds, None);
    }

    #[test]
    fn values_that_cannot_work_are_refused_before_any_load() {
        let refused = [
            "--size 15",
            "--rate 0",
            "--queues 0",
            "--duration nan",
            "--topic a\"b",
            "--size 4000000 --batch 2",
            "--size 4000000 --in-flight 1000",
        ];
        for arguments in refused {
            assert!(plan(arguments).is_err(), "{arguments}");
        }
    }
}
