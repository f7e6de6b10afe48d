//! `rmq-shard topic`.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::Subcommand;
use rmq_client::Connection;
use rmq_wire::body::{ClusterInfo, TopicConfig, TopicRouteData};
use rmq_wire::name;

use super::cluster::{Cluster, TIMEOUT};
use super::parse_topic;
use super::terminal::print_line;

/// mqadmin's default.
const DEFAULT_QUEUES: u32 = 8;
const ROUTE_POLL: Duration = Duration::from_millis(50);

#[derive(Subcommand)]
pub enum Topic {
    /// Create a topic on each broker of the cluster that lacks it
    Create {
        #[arg(value_parser = parse_topic)]
        topic: String,
        /// Queues on each broker [default: 8]
        #[arg(short, long, value_parser = clap::value_parser!(u32).range(1..=1024))]
        queues: Option<u32>,
        /// Needed only if the name server knows several clusters
        #[arg(long)]
        cluster: Option<String>,
    },
    /// Print the topics' names
    List {
        /// Include system, retry and dead-letter topics
        #[arg(short, long)]
        all: bool,
    },
}

impl Topic {
    pub fn run(self, cluster: &mut Cluster) -> Result<()> {
        let info = cluster.ask(Connection::cluster_info)?;
        match self {
            Self::Create { topic, queues, cluster: name } => {
                create(cluster, &masters(&info, name.as_deref())?, &topic, queues)
            }
            Self::List { all } => {
                let topics = cluster.ask(Connection::topic_list)?;
                topics
                    .iter()
                    .filter(|topic| all || !is_system(topic, &info))
                    .try_for_each(|topic| print_line(topic))
            }
        }
    }
}

/// Each master's name and address.
fn masters<'a>(info: &'a ClusterInfo, wanted: Option<&str>) -> Result<Vec<(&'a str, &'a str)>> {
    let known: Vec<_> = info.cluster_addr_table.keys().map(String::as_str).collect();
    let name = match (wanted, &known[..]) {
        (_, []) => bail!("the name server knows no broker; start one with `rmq-shard -n HOST:PORT`"),
        (Some(name), _) if known.contains(&name) => name,
        (None, [only]) => only,
        _ => bail!("choose a cluster with --cluster; the name server knows {}", known.join(", ")),
    };
    let brokers = info.broker_addr_table.values().filter(|broker| broker.cluster == name);
    let masters: Vec<_> =
        brokers.filter_map(|broker| Some((&*broker.broker_name, broker.master_address()?))).collect();
    ensure!(!masters.is_empty(), "the cluster {name} has no master; start one");
    Ok(masters)
}

/// An existing topic is never changed: fewer queues would hide messages, and more would reorder keys.
fn create(cluster: &mut Cluster, masters: &[(&str, &str)], topic: &str, queues: Option<u32>) -> Result<()> {
    let before = cluster.route(topic)?;
    for &(broker, address) in masters {
        if let Some(existing) = queue_count(before.as_ref(), broker) {
            let fact = format!("{topic} already exists on {broker} with {}", count_queues(existing));
            ensure!(
                queues.is_none_or(|asked| asked == existing),
                "{fact}; change it with mqadmin updateTopic"
            );
            print_line(&fact)?;
            continue;
        }
        let queues = queues.unwrap_or(DEFAULT_QUEUES);
        let created = cluster.broker(address)?.create_topic(&TopicConfig::new(topic, queues));
        created.with_context(|| format!("{broker} did not create {topic}"))?;
        let start = Instant::now();
        while queue_count(cluster.route(topic)?.as_ref(), broker).is_none() {
            ensure!(
                start.elapsed() < TIMEOUT,
                "{broker} created {topic}, but has not registered it; see its log"
            );
            std::thread::sleep(ROUTE_POLL);
        }
        print_line(&format!("created {topic} on {broker} with {}", count_queues(queues)))?;
    }
    Ok(())
}

fn queue_count(route: Option<&TopicRouteData>, broker: &str) -> Option<u32> {
    route?.queue_datas.iter().find(|data| data.broker_name == broker).map(|data| data.write_queue_nums)
}

fn count_queues(count: u32) -> String {
    format!("{count} queue{}", if count == 1 { "" } else { "s" })
}

fn is_system(topic: &str, info: &ClusterInfo) -> bool {
    let is_cluster = |name| info.cluster_addr_table.contains_key(name);
    name::is_internal_topic(topic)
        || [name::AUTO_CREATE_TEMPLATE, "BenchmarkTest"].contains(&topic)
        || [name::RETRY_PREFIX, name::DEAD_LETTER_PREFIX, "RMQ_SYS_"]
            .iter()
            .any(|prefix| topic.starts_with(prefix))
        || is_cluster(topic.strip_suffix("_REPLY_TOPIC").unwrap_or(topic))
        || info.broker_addr_table.contains_key(topic)
}
