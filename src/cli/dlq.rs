//! `rmq-shard dlq`. A letter stays stored when it is redriven; a mark in its queue says which still wait.

use std::ops::Range;

use anyhow::{Result, ensure};
use clap::{Subcommand, value_parser};
use rmq_client::{Connection, Pull, PullStatus};
use rmq_wire::name::{DEAD_LETTER_MARK_GROUP, DEAD_LETTER_PREFIX};
use serde_json::{Value, json};

use super::consume::TOOLS_GROUP;
use super::masters::Masters;
use super::message::described;
use super::output::Cell::*;
use super::output::{Column, counted, plain};
use super::parse_group;
use super::status::Status;

const GROUPS: &[Column] = &[
    ("GROUP", "group", Text),
    ("BROKER", "broker", Text),
    ("WAITING", "waiting", Number),
    ("STORED", "stored", Number),
    ("NEWEST", "lastStoredAtMs", Time),
];
const LETTERS: &[Column] = &[
    ("DIED", "storedAtMs", Time),
    ("BROKER", "broker", Text),
    ("OFFSET-ID", "offsetId", Text),
    ("TOPIC", "originTopic", Text),
    ("FAILURES", "reconsumeTimes", Number),
    ("WAITING", "waiting", Text),
    ("BODY", "body", Excerpt),
];

#[derive(Subcommand)]
pub enum Dlq {
    /// Print the groups that have dead letters
    List,
    /// Print a group's oldest dead letters that wait
    Show {
        #[arg(value_parser = parse_group)]
        group: String,
        /// From each broker
        #[arg(long, default_value_t = 20, value_parser = value_parser!(u32).range(1..=1000))]
        count: u32,
        /// Include those that have been redriven or dismissed
        #[arg(short, long)]
        all: bool,
    },
    /// Give a group its waiting dead letters again, oldest first. No other group gets them
    Redrive {
        #[arg(value_parser = parse_group)]
        group: String,
        /// At most this many [default: all that wait now]
        #[arg(long, value_parser = value_parser!(u64).range(1..))]
        count: Option<u64>,
        /// Even if no consumer of the group is known to read its retry topic
        #[arg(long)]
        force: bool,
    },
}

/// One queue of a group's dead letters.
struct Letters {
    queue: i32,
    stored: Range<u64>,
    waiting: Range<u64>,
    last_stored_ms: i64,
}

impl Dlq {
    pub fn run(self, masters: Masters) -> Result<()> {
        match self {
            Self::List => list(masters),
            Self::Show { group, count, all } => show(masters, &group, count as usize, all),
            Self::Redrive { group, count, force } => {
                redrive(masters, &group, count.unwrap_or(u64::MAX), force)
            }
        }
    }
}

fn letters(broker: &mut Connection, topic: &str) -> Result<Vec<Letters>> {
    let mut found = Vec::new();
    for (queue, offsets) in broker.topic_offsets(topic)?.unwrap_or_default() {
        let (first, end) = (offsets.min_offset, offsets.max_offset.max(offsets.min_offset));
        let mark = broker.query_offset(DEAD_LETTER_MARK_GROUP, topic, queue.queue_id as u32)?;
        let (waiting, last_stored_ms) =
            (mark.unwrap_or(first).clamp(first, end)..end, offsets.last_update_timestamp);
        found.push(Letters { queue: queue.queue_id, stored: first..end, waiting, last_stored_ms });
    }
    Ok(found)
}

fn total<'a>(ranges: impl Iterator<Item = &'a Range<u64>>) -> u64 {
    ranges.map(|range| range.end - range.start).fold(0, u64::saturating_add)
}

fn list(mut masters: Masters) -> Result<()> {
    let mut rows = masters.each(|name, broker| {
        let mut rows = Vec::new();
        for topic in broker.topics()?.into_keys() {
            let Some(group) = topic.strip_prefix(DEAD_LETTER_PREFIX) else { continue };
            let queues = letters(broker, &topic)?;
            let (stored, waiting) = (total(queues.iter().map(|it| &it.stored)), total(queues.iter().map(|it| &it.waiting)));
            let newest = queues.iter().map(|it| it.last_stored_ms).max();
            let row = json!({ "group": group, "broker": name, "stored": stored, "waiting": waiting, "lastStoredAtMs": newest });
            rows.extend((stored > 0).then_some(row));
        }
        Ok(rows)
    });
    rows.sort_by_cached_key(|row| plain(&row["group"]));
    masters.output.table(rows, GROUPS)?;
    masters.all_answered()
}

fn show(mut masters: Masters, group: &str, count: usize, all: bool) -> Result<()> {
    let (topic, mut exists) = (format!("{DEAD_LETTER_PREFIX}{group}"), false);
    let mut rows = masters.each(|name, broker| {
        let mut rows = Vec::new();
        for Letters { queue, stored, waiting, .. } in letters(broker, &topic)? {
            exists = true;
            let mut offset = if all { stored.start } else { waiting.start };
            while offset < stored.end && rows.len() < count {
                let count_max = (count - rows.len()).min(32) as u32;
                let pulled = broker
                    .pull(&Pull { count_max, ..Pull::new(TOOLS_GROUP, &topic, queue as u32, offset) })?;
                for mut row in described(name, &pulled.records, |_| true)? {
                    row["originTopic"] = row["properties"]["RETRY_TOPIC"].clone();
                    row["waiting"] = (row["offset"].as_u64() >= Some(waiting.start)).into();
                    rows.push(row);
                }
                if pulled.status == PullStatus::NothingNew || pulled.next_offset <= offset {
                    break;
                }
                offset = pulled.next_offset;
            }
        }
        Ok(rows)
    });
    masters.require(exists, || never_had(group))?;
    rows.sort_by_key(|row| row["storedAtMs"].as_i64());
    masters.output.table(rows, LETTERS)?;
    masters.all_answered()
}

/// It stops at the end that each queue had at the start, so a letter that dies again meanwhile does not go round.
fn redrive(mut masters: Masters, group: &str, mut left: u64, force: bool) -> Result<()> {
    let (topic, mut rows) = (format!("{DEAD_LETTER_PREFIX}{group}"), Vec::<Value>::new());
    masters.each(|name, broker| {
        let (Some(queues), before) = (broker.topic_offsets(&topic)?, left) else { return Ok(None) };
        let outcome = queues.iter().try_for_each(|(queue, offsets)| {
            let (end, mut next) = (offsets.max_offset, 0);
            while next < end && left > 0 {
                let done = broker.redrive(group, (queue.queue_id, end), left, force)?;
                left = left.saturating_sub(done.count);
                ensure!(done.next_offset > next, "the mark in {topic} does not move; see the broker's log");
                next = done.next_offset;
            }
            Ok(())
        });
        rows.push(json!({ "group": group, "broker": name, "redriven": before - left }));
        outcome.map(Some)
    });
    masters.require(!rows.is_empty(), || never_had(group))?;
    masters.output.lines(rows, |row| {
        let count = counted(row["redriven"].as_u64().unwrap_or(0), "dead letter");
        format!("gave {group} {count} again on {}", plain(&row["broker"]))
    })?;
    masters.all_answered()
}

fn never_had(group: &str) -> anyhow::Error {
    Status::NotFound.because(format!("{group} has never had a dead letter; see `rmq-shard dlq list`"))
}
