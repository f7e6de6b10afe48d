//! `topic list` and `topic show`.

use std::collections::BTreeSet;

use anyhow::Result;
use clap::ValueEnum;
use rmq_client::Connection;
use rmq_wire::body::{ClusterInfo, PERM_READ, PERM_WRITE, TopicConfig};
use rmq_wire::name;
use serde_json::{Value, json};

use crate::cli::cluster::Cluster;
use crate::cli::masters::Masters;
use crate::cli::output::Cell::*;
use crate::cli::output::{Column, fields, plain, table};
use crate::cli::status::{no_topic, unless_denied};
use crate::cli::terminal::print_line;

pub(super) const SETTINGS: &[Column] = &[
    ("TOPIC", "topic", Text),
    ("BROKER", "broker", Text),
    ("WRITE-QUEUES", "writeQueues", Number),
    ("READ-QUEUES", "readQueues", Number),
    ("PERM", "perm", Text),
    ("ATTRIBUTES", "attributes", Text),
];
const QUEUES: &[Column] = &[
    ("BROKER", "broker", Text),
    ("QUEUE", "queue", Number),
    ("FIRST", "minOffset", Number),
    ("END", "maxOffset", Number),
    ("MESSAGES", "messages", Number),
    ("LAST-STORED", "lastStoredAtMs", Time),
];

#[derive(Clone, Copy, ValueEnum)]
pub enum Perm {
    Rw = (PERM_READ | PERM_WRITE) as isize,
    R = PERM_READ as isize,
    W = PERM_WRITE as isize,
    None = 0,
}

pub(super) fn settings(broker: &str, config: &TopicConfig) -> Value {
    let perm = match (config.perm & PERM_READ != 0, config.perm & PERM_WRITE != 0) {
        (true, true) => "rw",
        (true, false) => "r",
        (false, true) => "w",
        (false, false) => "none",
    };
    json!({
        "topic": config.topic_name,
        "broker": broker,
        "writeQueues": config.write_queue_nums,
        "readQueues": config.read_queue_nums,
        "perm": perm,
        "attributes": config.attributes,
    })
}

/// Of every cluster, from the name server alone.
pub fn names(cluster: &mut Cluster, all: bool) -> Result<()> {
    let info = cluster.ask(Connection::cluster_info)?;
    let topics = cluster.ask(Connection::topic_list)?;
    topics.iter().filter(|topic| all || !is_system(topic, &info)).try_for_each(|topic| print_line(topic))
}

pub fn list(mut masters: Masters, all: bool, long: bool) -> Result<()> {
    let info = masters.info.clone();
    let mut rows = masters.each(|name, broker| {
        let topics = broker.topics()?.into_values().filter(|it| all || !is_system(&it.topic_name, &info));
        Ok(Vec::from_iter(topics.map(|config| settings(name, &config))))
    });
    rows.sort_by_cached_key(|row| plain(&row["topic"]));
    if long || masters.output.json {
        masters.output.table(rows, SETTINGS)?;
    } else {
        rows.dedup_by(|a, b| a["topic"] == b["topic"]);
        masters.output.lines(rows, |row| plain(&row["topic"]))?;
    }
    masters.all_answered()
}

pub fn show(mut masters: Masters, topic: &str) -> Result<()> {
    let (mut queues, mut groups, mut messages) = (Vec::new(), BTreeSet::new(), 0u64);
    let brokers = masters.each(|name, broker| {
        let Some(config) = broker.topic_config(topic)? else { return Ok(None) };
        for (queue, offsets) in broker.topic_offsets(topic)?.unwrap_or_default() {
            let count = offsets.max_offset.saturating_sub(offsets.min_offset);
            messages = messages.saturating_add(count);
            queues.push(json!({
                "broker": name,
                "queue": queue.queue_id,
                "minOffset": offsets.min_offset,
                "maxOffset": offsets.max_offset,
                "messages": count,
                "lastStoredAtMs": Some(offsets.last_update_timestamp).filter(|ms| *ms > 0),
            }));
        }
        groups.extend(unless_denied(broker.groups_of_topic(topic))?.unwrap_or_default());
        Ok(Some(settings(name, &config)))
    });
    masters.require(!brokers.is_empty(), || no_topic(topic))?;
    let shown = json!({ "topic": topic, "messages": messages, "groups": groups, "brokers": brokers, "queues": queues });
    masters.output.show(&shown, |shown| {
        vec![
            fields(
                shown,
                &[("Topic", "topic", Text), ("Messages", "messages", Number), ("Groups", "groups", Text)],
            ),
            table(&shown["brokers"], &SETTINGS[1..]),
            table(&shown["queues"], QUEUES),
        ]
    })?;
    masters.all_answered()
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
