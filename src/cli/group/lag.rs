//! `group list` and `group show`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use rmq_client::{Connection, Member};
use rmq_wire::body::{MessageModel, SubscriptionGroupConfig};
use rmq_wire::name::{BUILT_IN_GROUPS, RETRY_PREFIX};
use serde::Serialize;
use serde_json::{Value, json};

use crate::cli::masters::Masters;
use crate::cli::output::Cell::*;
use crate::cli::output::{Column, counted, fields, table};
use crate::cli::status::{Status, no_group, unless_denied};

const UPSTREAM_GROUP_PREFIXES: [&str; 4] =
    ["CID_RMQ_SYS_", "CID_ONS", "FILTERSRV_CONSUMER", "CID_DefaultHeartBeat"];

const GROUPS: &[Column] = &[
    ("GROUP", "group", Text),
    ("CONSUMERS", "consumerCount", Number),
    ("LAG", "lag", Number),
    ("OLDEST", "lagMs", Span),
    ("TOPICS", "topics", Text),
];
const SUMMARY: &[Column] = &[
    ("Group", "group", Text),
    ("Enabled", "enabled", Text),
    ("Ordered", "ordered", Text),
    ("Retries", "retries", Number),
    ("Broadcasting", "broadcasting", Text),
    ("Subscriptions", "subscriptions", Text),
    ("Consumers", "consumerCount", Number),
    ("Lag", "lag", Number),
    ("Oldest", "lagMs", Span),
];
const CONSUMERS: &[Column] =
    &[("CONSUMER", "id", Text), ("ADDRESS", "address", Text), ("LANGUAGE", "language", Text)];
const QUEUES: &[Column] = &[
    ("TOPIC", "topic", Text),
    ("BROKER", "broker", Text),
    ("QUEUE", "queue", Number),
    ("OFFSET", "offset", Number),
    ("END", "maxOffset", Number),
    ("LAG", "lag", Number),
    ("IN-FLIGHT", "inFlight", Number),
    ("OLDEST", "lagMs", Span),
];

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct QueueLag {
    topic: String,
    broker: String,
    queue: i32,
    offset: u64,
    max_offset: u64,
    lag: u64,
    in_flight: u64,
    /// The age of the next message to consume.
    lag_ms: Option<u64>,
}

/// One group, over all the brokers.
#[derive(Default)]
struct Standing {
    config: Option<SubscriptionGroupConfig>,
    /// By client id.
    members: BTreeMap<String, Member>,
    subscriptions: BTreeMap<String, String>,
    is_broadcasting: bool,
    queues: Vec<QueueLag>,
}

impl Standing {
    fn add(&mut self, group: &str, name: &str, broker: &mut Connection) -> Result<()> {
        let running = broker.consumers(group)?.unwrap_or_default();
        self.members
            .extend(running.connection_set.into_iter().map(|member| (member.client_id.clone(), member)));
        self.subscriptions
            .extend(running.subscription_table.into_iter().map(|(topic, it)| (topic, it.sub_string)));
        // Such consumers keep their offsets to themselves.
        if running.message_model == MessageModel::Broadcasting {
            self.is_broadcasting = true;
            return Ok(());
        }
        let mut offsets = broker.group_offsets(group, None)?;
        // A consumer that has never committed is behind all the same.
        for topic in self.subscriptions.keys() {
            if offsets.iter().all(|(queue, _)| queue.topic != *topic) {
                offsets.extend(unless_denied(broker.group_offsets(group, Some(topic)))?.unwrap_or_default());
            }
        }
        for queues in offsets.chunk_by(|a, b| a.0.topic == b.0.topic) {
            let is_behind = queues.iter().any(|(_, it)| it.consumer_offset < it.broker_offset);
            let delays =
                if is_behind { unless_denied(broker.group_delays(group, &queues[0].0.topic))? } else { None };
            self.queues.extend(queues.iter().map(|(queue, it)| {
                let lag = it.broker_offset.saturating_sub(it.consumer_offset);
                QueueLag {
                    topic: queue.topic.clone(),
                    broker: name.to_owned(),
                    queue: queue.queue_id,
                    offset: it.consumer_offset,
                    max_offset: it.broker_offset,
                    lag,
                    in_flight: it.pull_offset.saturating_sub(it.consumer_offset),
                    lag_ms: delays
                        .as_ref()
                        .and_then(|all| all.get(&queue.queue_id).copied())
                        .filter(|_| lag > 0),
                }
            }));
        }
        Ok(())
    }

    fn lag(&self) -> u64 {
        self.queues.iter().map(|queue| queue.lag).fold(0, u64::saturating_add)
    }

    fn summary(&self, group: &str) -> Value {
        let topics = self.queues.iter().map(|queue| &queue.topic).chain(self.subscriptions.keys());
        json!({
            "group": group,
            "enabled": self.config.as_ref().map(|config| config.consume_enable),
            "ordered": self.config.as_ref().map(|config| config.consume_message_orderly),
            "retries": self.config.as_ref().map(|config| config.retry_max_times),
            "broadcasting": self.is_broadcasting,
            "consumerCount": self.members.len(),
            "topics": BTreeSet::from_iter(topics.filter(|topic| !topic.starts_with(RETRY_PREFIX))),
            "lag": (!self.is_broadcasting).then(|| self.lag()),
            "lagMs": self.queues.iter().filter_map(|queue| queue.lag_ms).max(),
        })
    }
}

pub fn list(mut masters: Masters, all: bool) -> Result<()> {
    let is_tools = |group: &str| {
        BUILT_IN_GROUPS.contains(&group)
            || UPSTREAM_GROUP_PREFIXES.iter().any(|prefix| group.starts_with(prefix))
    };
    let mut groups = BTreeMap::<String, Standing>::new();
    masters.each(|name, broker| {
        for (group, config) in broker.groups()?.into_iter().filter(|(group, _)| all || !is_tools(group)) {
            let standing = groups.entry(group.clone()).or_default();
            standing.config = Some(config);
            standing.add(&group, name, broker)?;
        }
        Ok([()])
    });
    masters.output.table(groups.iter().map(|(group, standing)| standing.summary(group)).collect(), GROUPS)?;
    masters.all_answered()
}

pub fn show(mut masters: Masters, group: &str, max_lag: Option<u64>) -> Result<()> {
    let mut standing = Standing::default();
    masters.each(|name, broker| {
        if let Some(config) = unless_denied(broker.groups())?.and_then(|mut groups| groups.remove(group)) {
            standing.config = Some(config);
        }
        standing.add(group, name, broker).map(|()| [()])
    });
    let is_known = standing.config.is_some() || !standing.queues.is_empty() || !standing.members.is_empty();
    masters.require(is_known, || no_group(group))?;

    let member =
        |it: &Member| json!({ "id": it.client_id, "address": it.client_addr, "language": it.language });
    let mut shown = standing.summary(group);
    shown["subscriptions"] = json!(standing.subscriptions);
    shown["consumers"] = standing.members.values().map(member).collect();
    shown["queues"] = json!(standing.queues);
    masters.output.show(&shown, |shown| {
        vec![fields(shown, SUMMARY), table(&shown["consumers"], CONSUMERS), table(&shown["queues"], QUEUES)]
    })?;
    masters.all_answered()?;
    match max_lag {
        Some(_) if standing.is_broadcasting => {
            anyhow::bail!("{group} broadcasts, so no broker knows its lag")
        }
        Some(max) if standing.lag() > max => {
            let lag = counted(standing.lag(), "message");
            Err(Status::Unhealthy.because(format!("{group} is {lag} behind, and --max-lag is {max}")))
        }
        _ => Ok(()),
    }
}
