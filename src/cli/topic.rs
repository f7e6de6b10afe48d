//! `rmq-shard topic`.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use rmq_client::Connection;
use rmq_engine::catalog::{RESERVE_TIME, Retention};
use rmq_wire::body::{ClusterInfo, TopicConfig, TopicRouteData};
use rmq_wire::name;

use super::cluster::{Cluster, TIMEOUT};
use super::masters::choose_cluster;
use super::terminal::print_line;
use super::{parse_assignment, parse_topic};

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
        /// How long its messages are kept: hours, or a number with ms, s, m, h or d [default: as the broker's]
        #[arg(long, value_name = "TIME", value_parser = parse_reserve_time)]
        reserve_time: Option<String>,
        /// Such as message.type=FIFO or sensitivity=restricted; may be repeated
        #[arg(long, value_name = "KEY=VALUE", value_parser = parse_assignment)]
        attribute: Vec<(String, String)>,
        /// Needed only if the name server knows several clusters
        #[arg(long)]
        cluster: Option<String>,
    },
    /// Delete a topic and all its messages from each broker of the cluster
    Delete {
        #[arg(value_parser = parse_topic)]
        topic: String,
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
            Self::Create { topic, queues, reserve_time, attribute, cluster: name } => {
                let masters = masters(&info, choose_cluster(&info, name.as_deref())?)?;
                create(cluster, &masters, &topic, queues, reserve_time.as_deref(), &attribute)
            }
            Self::Delete { topic, cluster: name } => {
                let name = choose_cluster(&info, name.as_deref())?;
                delete(cluster, name, &masters(&info, name)?, &topic)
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

fn parse_reserve_time(text: &str) -> Result<String, &'static str> {
    let advice = "use a whole number of hours, or one with ms, s, m, h or d, such as 90m";
    Retention::parse(text).map(|_| text.to_owned()).ok_or(advice)
}

/// Each master's name and address.
fn masters<'a>(info: &'a ClusterInfo, name: &str) -> Result<Vec<(&'a str, &'a str)>> {
    let brokers = info.broker_addr_table.values().filter(|broker| broker.cluster == name);
    let masters: Vec<_> =
        brokers.filter_map(|broker| Some((&*broker.broker_name, broker.master_address()?))).collect();
    ensure!(!masters.is_empty(), "the cluster {name} has no master; start one");
    Ok(masters)
}

/// An existing topic is never changed: fewer queues would hide messages, and more would reorder keys.
fn create(
    cluster: &mut Cluster,
    masters: &[(&str, &str)],
    topic: &str,
    queues: Option<u32>,
    reserve_time: Option<&str>,
    attributes: &[(String, String)],
) -> Result<()> {
    let before = cluster.route(topic)?;
    for &(broker, address) in masters {
        if let Some(existing) = queue_count(before.as_ref(), broker) {
            let fact = format!("{topic} already exists on {broker} with {}", count_queues(existing));
            ensure!(
                queues.is_none_or(|asked| asked == existing),
                "{fact}; change it with mqadmin updateTopic"
            );
            if let Some(asked) = reserve_time {
                let config = cluster.broker(address)?.topic_config(topic)?.unwrap_or_default();
                let found = config.attributes.get(RESERVE_TIME).map_or("-1", String::as_str);
                ensure!(
                    Retention::parse(found) == Retention::parse(asked),
                    "{fact} and {RESERVE_TIME}={found}; change it with mqadmin updateTopic -a +{RESERVE_TIME}={asked}"
                );
            }
            for (key, asked) in attributes {
                let config = cluster.broker(address)?.topic_config(topic)?.unwrap_or_default();
                ensure!(
                    config.attributes.get(key).is_some_and(|found| found.eq_ignore_ascii_case(asked)),
                    "{fact} and another {key}; change it with mqadmin updateTopic -a +{key}={asked}"
                );
            }
            print_line(&fact)?;
            continue;
        }
        let queues = queues.unwrap_or(DEFAULT_QUEUES);
        let mut config = TopicConfig::new(topic, queues);
        config.attributes.extend(reserve_time.map(|time| (RESERVE_TIME.to_owned(), time.to_owned())));
        config.attributes.extend(attributes.iter().cloned());
        let created = cluster.broker(address)?.create_topic(&config);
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

/// Every master is asked, since a route may lag behind its broker.
fn delete(cluster: &mut Cluster, cluster_name: &str, masters: &[(&str, &str)], topic: &str) -> Result<()> {
    let before = cluster.route(topic)?;
    for &(broker, address) in masters {
        cluster
            .broker(address)?
            .delete_topic(topic)
            .with_context(|| format!("{broker} did not delete {topic}"))?;
        print_line(&match queue_count(before.as_ref(), broker) {
            Some(_) => format!("deleted {topic} on {broker}"),
            None => format!("{topic} does not exist on {broker}"),
        })?;
    }
    cluster.ask(|name_server| match name_server.delete_route(topic, cluster_name) {
        // The brokers withdraw the route themselves, a moment later.
        Err(error) if error.code() == Some(rmq_wire::code::response::NO_PERMISSION) => Ok(()),
        outcome => outcome,
    })
}

/// A broker that has deleted the topic may stay in its route, with no queues.
fn queue_count(route: Option<&TopicRouteData>, broker: &str) -> Option<u32> {
    let data = route?.queue_datas.iter().find(|data| data.broker_name == broker)?;
    data.has_queues().then_some(data.write_queue_nums)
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
