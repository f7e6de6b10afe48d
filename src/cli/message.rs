//! `rmq-shard message`.

use std::ops::RangeInclusive;

use anyhow::{Context, Result};
use clap::{Subcommand, value_parser};
use rmq_client::{Connection, Pull, PullStatus};
use rmq_wire::message::{Message, position_in_offset_id, property, push_offset_id};
use rmq_wire::name::is_internal_topic;
use serde_json::Value;

use super::consume::TOOLS_GROUP;
use super::masters::Masters;
use super::output::Cell::*;
use super::output::{Column, fields, rows};
use super::status::Status;
use super::{format, moment, parse_topic};

/// What one broker answers at most.
const FOUND_MAX: u32 = 64;
const ALL_TIME: RangeInclusive<i64> = 0..=i64::MAX;

const LISTED: &[Column] = &[
    ("STORED", "storedAtMs", Time),
    ("BROKER", "broker", Text),
    ("QUEUE", "queue", Number),
    ("OFFSET", "offset", Number),
    ("ID", "id", Text),
    ("TAG", "tag", Text),
    ("BODY", "body", Excerpt),
];
const DETAILS: &[Column] = &[
    ("Id", "id", Text),
    ("Offset id", "offsetId", Text),
    ("Topic", "topic", Text),
    ("Broker", "broker", Text),
    ("Queue", "queue", Number),
    ("Offset", "offset", Number),
    ("Born", "bornAtMs", Time),
    ("Producer", "bornHost", Text),
    ("Stored", "storedAtMs", Time),
    ("Failures", "reconsumeTimes", Number),
    ("Tag", "tag", Text),
    ("Keys", "keys", Text),
    ("Properties", "properties", Text),
    ("Body", "body", Text),
    ("Body in hex", "bodyHex", Text),
];

#[derive(Subcommand)]
pub enum Find {
    /// Print the message with an id or an offset id, and its retries and dead letters
    Id {
        id: String,
        /// Search only this topic [default: every one]
        #[arg(short, long, value_parser = parse_topic)]
        topic: Option<String>,
    },
    /// List a topic's newest messages with a key: up to 64 from each broker
    Key {
        #[arg(value_parser = parse_topic)]
        topic: String,
        key: String,
        /// Stored at this time or later: such as 2026-03-01T09:30:00Z, or how long ago, such as 90m
        #[arg(long, value_name = "TIME", value_parser = moment::parse)]
        since: Option<i64>,
        /// Stored at this time or earlier
        #[arg(long, value_name = "TIME", value_parser = moment::parse)]
        until: Option<i64>,
    },
    /// Print the message at an offset of a queue
    Offset {
        #[arg(value_parser = parse_topic)]
        topic: String,
        queue: u16,
        #[arg(value_parser = value_parser!(u64).range(..i64::MAX as u64))]
        offset: u64,
        /// Only this broker's queue
        #[arg(short, long, value_name = "NAME")]
        broker: Option<String>,
    },
}

impl Find {
    pub fn run(self, mut masters: Masters) -> Result<()> {
        let (mut found, advice) = match &self {
            Self::Id { id, topic } => {
                (by_id(&mut masters, id.trim(), topic.as_deref()), "no message has this id".into())
            }
            Self::Key { topic, key, since, until } => {
                let stored_ms = since.unwrap_or(0)..=until.unwrap_or(i64::MAX);
                let found = masters.each(|name, broker| by_key(name, broker, topic, key, stored_ms.clone()));
                (found, format!("no message of {topic} has this key"))
            }
            Self::Offset { topic, queue, offset, broker } => {
                masters.only(broker.as_deref())?;
                let found =
                    masters.each(|name, broker| by_offset(name, broker, topic, (*queue).into(), *offset));
                (found, format!("no message is there; see `rmq-shard topic show {topic}`"))
            }
        };
        masters.require(!found.is_empty(), || Status::NotFound.because(advice))?;
        found.sort_by_key(|message| (message["storedAtMs"].as_i64(), message["offset"].as_u64()));
        match self {
            Self::Key { .. } => masters.output.table(found, LISTED)?,
            _ => masters
                .output
                .show(&found.into(), |all| rows(all).iter().map(|it| fields(it, DETAILS)).collect())?,
        }
        masters.all_answered()
    }
}

/// The two kinds of id look alike. The address in an offset id is compared, and never dialled.
fn by_id(masters: &mut Masters, id: &str, topic: Option<&str>) -> Vec<Value> {
    if let Some(position) = position_in_offset_id(id) {
        let is_it = |it: &Message| {
            offset_id(it).eq_ignore_ascii_case(id) && topic.is_none_or(|only| only == it.topic)
        };
        let found = masters.each(|name, broker| match broker.message_at(position) {
            // A position that was read into a unique id may be another topic's.
            Err(error) if topic.is_some() && error.code().is_some() => Ok(Vec::new()),
            record => described(name, &record?, is_it),
        });
        if !found.is_empty() {
            return found;
        }
    }
    masters.each(|name, broker| {
        const ADVICE: &str = "cannot search every topic; name one with --topic";
        let topics = match topic {
            Some(topic) => vec![topic.to_owned()],
            None => {
                broker.topics().context(ADVICE)?.into_keys().filter(|it| !is_internal_topic(it)).collect()
            }
        };
        let mut found = Vec::new();
        for topic in &topics {
            let records = broker.find_by_key(topic, id, ALL_TIME, FOUND_MAX);
            let records = if topics.len() > 1 { records.context(ADVICE)? } else { records? };
            found.extend(described(name, &records, |it| it.property(property::UNIQ_KEY) == Some(id))?);
        }
        Ok(found)
    })
}

fn by_key(
    name: &str,
    broker: &mut Connection,
    topic: &str,
    key: &str,
    stored_ms: RangeInclusive<i64>,
) -> Result<Vec<Value>> {
    let has_key = |it: &Message| {
        it.property(property::KEYS)
            .unwrap_or_default()
            .split(' ')
            .chain(it.property(property::UNIQ_KEY))
            .any(|it| it == key)
    };
    let found = described(name, &broker.find_by_key(topic, key, stored_ms, FOUND_MAX)?, has_key)?;
    if found.len() == FOUND_MAX as usize {
        tracing::warn!("{name:?} may have more than these {FOUND_MAX}; see older ones with --until");
    }
    Ok(found)
}

fn by_offset(
    name: &str,
    broker: &mut Connection,
    topic: &str,
    queue: u32,
    offset: u64,
) -> Result<Vec<Value>> {
    if offset >= broker.max_offset(topic, queue)? {
        return Ok(Vec::new());
    }
    let pulled = broker.pull(&Pull { count_max: 1, ..Pull::new(TOOLS_GROUP, topic, queue, offset) })?;
    let records = if pulled.status == PullStatus::Found { &pulled.records[..] } else { &[] };
    described(name, records, |message| message.queue_offset == offset)
}

fn offset_id(message: &Message) -> String {
    let mut id = Vec::new();
    push_offset_id(&mut id, message.store_host, message.position);
    String::from_utf8_lossy(&id).into_owned()
}

/// The wanted ones of a broker's records: what `consume` prints of each, and more.
pub fn described(
    broker: &str,
    mut records: &[u8],
    is_wanted: impl Fn(&Message) -> bool,
) -> Result<Vec<Value>> {
    let mut found = Vec::new();
    while !records.is_empty() {
        let message = Message::decode(&mut records).context("the broker sent a malformed message")?;
        if is_wanted(&message) {
            let mut object = format::whole(&message, broker, &format::body(&message));
            object["offsetId"] = offset_id(&message).into();
            object["bornAtMs"] = message.born_at_ms.into();
            object["bornHost"] = message.born_host.to_string().into();
            object["reconsumeTimes"] = message.reconsume_times.into();
            found.push(object);
        }
    }
    Ok(found)
}
