//! `topic create`, `topic update` and `topic delete`.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Args, value_parser};
use rmq_client::Connection;
use rmq_engine::catalog::{RESERVE_TIME, Retention};
use rmq_wire::body::{PERM_INHERIT, TopicConfig, TopicRouteData};
use rmq_wire::code::response::NO_PERMISSION;
use serde_json::json;

use super::read::{Perm, SETTINGS, settings};
use crate::cli::cluster::{Cluster, TIMEOUT};
use crate::cli::masters::Masters;
use crate::cli::output::{counted, plain};
use crate::cli::status::no_topic;
use crate::cli::{parse_assignment, parse_topic};

/// mqadmin's default.
const DEFAULT_QUEUES: u32 = 8;
const ROUTE_POLL: Duration = Duration::from_millis(50);

#[derive(Args)]
pub struct Create {
    #[arg(value_parser = parse_topic)]
    topic: String,
    /// Queues on each broker [default: 8]
    #[arg(short, long, value_parser = value_parser!(u32).range(1..=1024))]
    queues: Option<u32>,
    /// How long its messages are kept: hours, or a number with ms, s, m, h or d [default: as the broker's]
    #[arg(long, value_name = "TIME", value_parser = parse_reserve_time)]
    reserve_time: Option<String>,
    /// Such as message.type=FIFO or sensitivity=restricted; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_assignment)]
    attribute: Vec<(String, String)>,
}

#[derive(Args)]
#[command(group(ArgGroup::new("change").required(true).multiple(true)))]
pub struct Update {
    #[arg(value_parser = parse_topic)]
    topic: String,
    /// Queues that take sends, on each broker. Those beyond stay readable while they hold messages
    #[arg(short, long, group = "change", value_parser = value_parser!(u32).range(1..=1024))]
    queues: Option<u32>,
    /// Whether it may be read and written
    #[arg(long, group = "change", value_enum, ignore_case = true)]
    perm: Option<Perm>,
    /// How long its messages are kept: hours, or a number with ms, s, m, h or d
    #[arg(long, group = "change", value_name = "TIME", value_parser = parse_reserve_time)]
    reserve_time: Option<String>,
    /// Set an attribute; may be repeated
    #[arg(long, group = "change", value_name = "KEY=VALUE", value_parser = parse_assignment)]
    attribute: Vec<(String, String)>,
    /// Remove an attribute; may be repeated
    #[arg(long, group = "change", value_name = "KEY")]
    remove_attribute: Vec<String>,
}

impl Create {
    pub fn run(self, mut masters: Masters) -> Result<()> {
        let (topic, before) = (&self.topic, masters.cluster.route(&self.topic)?);
        masters.skip_leaderless()?;
        let done = masters.each(|name, broker| {
            if let Some(queues) = queue_count(before.as_ref(), name) {
                return self.check_existing(broker, queues).map(|()| [(name.to_owned(), "exists", queues)]);
            }
            let queues = self.queues.unwrap_or(DEFAULT_QUEUES);
            let attributes = attributes(&self.reserve_time, &self.attribute);
            let created = broker.create_topic(&TopicConfig { attributes, ..TopicConfig::new(topic, queues) });
            created
                .with_context(|| format!("cannot create {topic}"))
                .map(|()| [(name.to_owned(), "created", queues)])
        });
        let mut rows = Vec::new();
        for (broker, result, queues) in done {
            await_route(&mut masters.cluster, topic, &broker, queues)?;
            rows.push(json!({ "topic": topic, "broker": broker, "result": result, "queues": queues }));
        }
        masters.output.lines(rows, |row| {
            let (broker, queues) =
                (plain(&row["broker"]), counted(row["queues"].as_u64().unwrap_or(0), "queue"));
            match row["result"] == "created" {
                true => format!("created {topic} on {broker} with {queues}"),
                false => format!("{topic} already exists on {broker} with {queues}"),
            }
        })?;
        masters.all_answered()
    }

    /// An existing topic is never changed: fewer queues would hide messages, and more would reorder keys.
    fn check_existing(&self, broker: &mut Connection, queues: u32) -> Result<()> {
        let topic = &self.topic;
        let conflict = |fact: String| {
            format!("{topic} already exists with {fact}; change it with `rmq-shard topic update`")
        };
        ensure!(self.queues.is_none_or(|asked| asked == queues), conflict(counted(queues.into(), "queue")));
        for (key, asked) in attributes(&self.reserve_time, &self.attribute) {
            let found = broker.topic_config(topic)?.unwrap_or_default().attributes.remove(&key);
            if key == RESERVE_TIME {
                let found = found.as_deref().unwrap_or("-1");
                ensure!(
                    Retention::parse(found) == Retention::parse(&asked),
                    conflict(format!("{key}={found}"))
                );
            } else {
                ensure!(
                    found.is_some_and(|it| it.eq_ignore_ascii_case(&asked)),
                    conflict(format!("another {key}"))
                );
            }
        }
        Ok(())
    }
}

impl Update {
    pub fn run(self, mut masters: Masters) -> Result<()> {
        let topic = &self.topic;
        let done =
            masters.each(|name, broker| Ok(self.apply(broker)?.map(|config| (name.to_owned(), config))));
        masters.require(!done.is_empty(), || no_topic(topic))?;
        for (broker, config) in done.iter().filter(|_| self.queues.is_some()) {
            await_route(&mut masters.cluster, topic, broker, config.write_queue_nums)?;
        }
        masters
            .output
            .table(done.iter().map(|(broker, config)| settings(broker, config)).collect(), SETTINGS)?;
        masters.all_answered()
    }

    /// What the broker has afterwards.
    fn apply(&self, broker: &mut Connection) -> Result<Option<TopicConfig>> {
        let Some(mut config) = broker.topic_config(&self.topic)? else { return Ok(None) };
        if let Some(queues) = self.queues {
            // A queue that takes sends until now may get one more before its producers hear of the change.
            let offsets = broker.topic_offsets(&self.topic)?.unwrap_or_default();
            let in_use = offsets.iter().filter(|(_, it)| it.min_offset < it.max_offset);
            let in_use =
                in_use.map(|(queue, _)| queue.queue_id as u32 + 1).fold(config.write_queue_nums, u32::max);
            (config.read_queue_nums, config.write_queue_nums) = (queues.max(in_use), queues);
        }
        if let Some(perm) = self.perm {
            config.perm = config.perm & PERM_INHERIT | perm as u32;
        }
        config.attributes = attributes(&self.reserve_time, &self.attribute);
        broker.update_topic(&config, &self.remove_attribute)?;
        Ok(broker.topic_config(&self.topic)?)
    }
}

/// Every master is asked, since a route may lag behind its broker.
pub fn delete(mut masters: Masters, topic: &str) -> Result<()> {
    let before = masters.cluster.route(topic)?;
    masters.skip_leaderless()?;
    let rows = masters.each(|name, broker| {
        broker.delete_topic(topic).with_context(|| format!("cannot delete {topic}"))?;
        let result = if queue_count(before.as_ref(), name).is_some() { "deleted" } else { "absent" };
        Ok([json!({ "topic": topic, "broker": name, "result": result })])
    });
    masters.output.lines(rows, |row| match row["result"] == "deleted" {
        true => format!("deleted {topic} on {}", plain(&row["broker"])),
        false => format!("{topic} does not exist on {}", plain(&row["broker"])),
    })?;
    masters.all_answered()?;
    masters.cluster.ask(|name_server| match name_server.delete_route(topic, &masters.cluster_name) {
        // The brokers withdraw the route themselves, a moment later.
        Err(error) if error.code() == Some(NO_PERMISSION) => Ok(()),
        outcome => outcome,
    })
}

fn attributes(reserve_time: &Option<String>, others: &[(String, String)]) -> BTreeMap<String, String> {
    let time = reserve_time.iter().map(|time| (RESERVE_TIME.to_owned(), time.clone()));
    time.chain(others.iter().cloned()).collect()
}

fn await_route(cluster: &mut Cluster, topic: &str, broker: &str, queues: u32) -> Result<()> {
    let start = Instant::now();
    while queue_count(cluster.route(topic)?.as_ref(), broker) != Some(queues) {
        ensure!(
            start.elapsed() < TIMEOUT,
            "{broker} has {topic} as asked, but has not registered it; see its log"
        );
        std::thread::sleep(ROUTE_POLL);
    }
    Ok(())
}

/// A broker that has deleted the topic may stay in its route, with no queues.
fn queue_count(route: Option<&TopicRouteData>, broker: &str) -> Option<u32> {
    let data = route?.queue_datas.iter().find(|data| data.broker_name == broker)?;
    data.has_queues().then_some(data.write_queue_nums)
}

fn parse_reserve_time(text: &str) -> Result<String, &'static str> {
    let advice = "use a whole number of hours, or one with ms, s, m, h or d, such as 90m";
    Retention::parse(text).map(|_| text.to_owned()).ok_or(advice)
}
