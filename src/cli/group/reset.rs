//! `group reset`.

use anyhow::{Result, ensure};
use clap::{ArgGroup, Args, value_parser};
use rmq_client::{Connection, ResetTo};
use rmq_wire::body::MessageModel;
use rmq_wire::name::{DEAD_LETTER_PREFIX, RETRY_PREFIX};
use serde_json::{Value, json};

use crate::cli::masters::Masters;
use crate::cli::output::Cell::*;
use crate::cli::output::{Column, counted, table};
use crate::cli::status::{Status, no_group, unless_denied};
use crate::cli::{moment, parse_group, parse_topic};

const MOVES: &[Column] = &[
    ("TOPIC", "topic", Text),
    ("BROKER", "broker", Text),
    ("QUEUE", "queue", Number),
    ("FROM", "from", Number),
    ("TO", "to", Number),
    ("REPLAYS", "replays", Number),
    ("SKIPS", "skips", Number),
];

#[derive(Args)]
#[command(group(ArgGroup::new("target").required(true)))]
pub struct Reset {
    #[arg(id = "name", value_name = "GROUP", value_parser = parse_group)]
    group: String,
    /// earliest, latest, a time such as 2026-03-01T09:30:00Z, or how long ago, such as 90m
    #[arg(long, group = "target", value_name = "WHERE", value_parser = parse_target)]
    to: Option<ResetTo>,
    /// An offset in one queue
    #[arg(long, group = "target", requires = "queue")]
    offset: Option<u64>,
    /// Only this topic [default: each that the group has read, but not its retries]
    #[arg(short, long, value_parser = parse_topic)]
    topic: Option<String>,
    /// Only this queue
    #[arg(short, long, requires = "topic", value_name = "ID", value_parser = value_parser!(i32).range(0..))]
    queue: Option<i32>,
    /// Only this broker
    #[arg(short, long, value_name = "NAME")]
    broker: Option<String>,
    /// Move the offsets. Without this nothing changes
    #[arg(long)]
    execute: bool,
}

#[derive(Clone)]
struct Move {
    broker: String,
    topic: String,
    queue: i32,
    from: u64,
    to: u64,
}

impl Reset {
    pub fn run(self, mut masters: Masters) -> Result<()> {
        let group = &self.group;
        masters.only(self.broker.as_deref())?;
        let known = masters.each(|_, broker| {
            Ok(unless_denied(broker.groups())?.is_none_or(|groups| groups.contains_key(group)).then_some(()))
        });
        masters.require(!known.is_empty(), || no_group(group))?;
        let mut moves = masters.each(|name, broker| self.plan(name, broker));
        // Nothing moves unless the whole plan is known.
        masters.all_answered()?;
        masters.require(!moves.is_empty(), || {
            Status::NotFound.because(match &self.topic {
                Some(topic) => format!("there is no such topic or queue; see `rmq-shard topic show {topic}`"),
                None => format!("{group} has read no topic yet; name one with --topic"),
            })
        })?;
        ensure!(
            self.offset.is_none() || moves.len() == 1,
            "several brokers have that queue; choose one with --broker"
        );
        if self.execute {
            let planned = std::mem::take(&mut moves);
            masters.each(|name, broker| {
                let own = planned.chunk_by(|a, b| (&a.broker, &a.topic) == (&b.broker, &b.topic));
                for queues in own.filter(|queues| queues[0].broker == name) {
                    moves.extend(self.apply(broker, queues)?);
                }
                Ok([()])
            });
        }
        self.report(&masters, &moves)?;
        masters.all_answered()
    }

    fn target(&self) -> ResetTo {
        self.offset.map(ResetTo::Offset).or(self.to).expect("clap requires one")
    }

    fn plan(&self, name: &str, broker: &mut Connection) -> Result<Vec<Move>> {
        let group = &self.group;
        ensure!(
            broker.consumers(group)?.is_none_or(|it| it.message_model != MessageModel::Broadcasting),
            "{group} broadcasts, so each consumer keeps its own offsets; reset them there"
        );
        let mut moves = Vec::new();
        for (queue, offsets) in broker.group_offsets(group, self.topic.as_deref())? {
            let (topic, id, end) = (queue.topic, queue.queue_id, offsets.broker_offset);
            let is_own = [RETRY_PREFIX, DEAD_LETTER_PREFIX].iter().any(|prefix| topic.starts_with(prefix));
            if self.queue.is_some_and(|only| only != id) || (is_own && self.topic.is_none()) {
                continue;
            }
            let first = broker.min_offset(&topic, id as u32)?;
            let to = match self.target() {
                ResetTo::Time(0) => first,
                ResetTo::Time(ms) => broker.offset_at_time(&topic, id, ms)?,
                ResetTo::End => end,
                ResetTo::Offset(offset) => {
                    ensure!((first..=end).contains(&offset), "give --offset a number from {first} to {end}");
                    offset
                }
            };
            moves.push(Move {
                broker: name.into(),
                topic,
                queue: id,
                from: offsets.consumer_offset.max(first),
                to,
            });
        }
        Ok(moves)
    }

    /// For the queues of one topic. The offsets that it gives are the broker's own word.
    fn apply(&self, broker: &mut Connection, planned: &[Move]) -> Result<Vec<Move>> {
        let set = broker.reset_offsets(&self.group, &planned[0].topic, self.queue, self.target())?;
        let done = |(queue, to): (rmq_wire::body::MessageQueue, u64)| {
            let planned = planned.iter().find(|it| it.queue == queue.queue_id).unwrap_or(&planned[0]);
            let from = if planned.queue == queue.queue_id { planned.from } else { to };
            Move { queue: queue.queue_id, from, to, ..planned.clone() }
        };
        Ok(set.into_iter().map(done).collect())
    }

    fn report(&self, masters: &Masters, moves: &[Move]) -> Result<()> {
        let (replays, skips) =
            (|it: &Move| it.from.saturating_sub(it.to), |it: &Move| it.to.saturating_sub(it.from));
        let row = |it: &Move| {
            json!({
                "topic": it.topic,
                "broker": it.broker,
                "queue": it.queue,
                "from": it.from,
                "to": it.to,
                "replays": replays(it),
                "skips": skips(it),
            })
        };
        let (queues, replays, skips) = (
            Value::from_iter(moves.iter().map(row)),
            moves.iter().map(replays).sum(),
            moves.iter().map(skips).sum::<u64>(),
        );
        let shown = json!({ "group": self.group, "executed": self.execute, "replays": replays, "skips": skips, "queues": queues });
        masters.output.show(&shown, |shown| vec![table(&shown["queues"], MOVES)])?;
        let (group, replays) = (&self.group, counted(replays, "message"));
        masters.remark(&match self.execute {
            true => format!("{group} gets {replays} again, and skips {skips}."),
            false => format!(
                "{group} would get {replays} again, and skip {skips}. Nothing has changed; add --execute."
            ),
        })
    }
}

fn parse_target(text: &str) -> Result<ResetTo, String> {
    match &*text.trim().to_ascii_lowercase() {
        "earliest" => Ok(ResetTo::Time(0)),
        "latest" => Ok(ResetTo::End),
        _ => moment::parse(text)
            .map(ResetTo::Time)
            .map_err(|advice| format!("write earliest or latest, or {advice}")),
    }
}
