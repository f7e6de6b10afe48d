//! `rmq-shard audit`: the trails of all brokers, merged by time.

use std::collections::{HashMap, HashSet, VecDeque};
use std::net::IpAddr;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result};
use clap::Args;
use rmq_client::{Pull, PullStatus, Request};
use rmq_engine::catalog::Retention;
use rmq_guard::audit::{Kind, Record};
use rmq_wire::body::PERM_READ;
use rmq_wire::code::request::SEARCH_OFFSET_BY_TIMESTAMP;
use rmq_wire::name::AUDIT_TOPIC;

use super::cluster::{self, Cluster};
use super::consume::TOOLS_GROUP;
use super::format::safe_json;
use super::terminal::print_line;

const POLL_PERIOD: Duration = Duration::from_millis(250);
/// A record that is stored twice comes again within this many.
const IDS_KEPT: usize = 1 << 16;

#[derive(Args)]
pub struct Audit {
    /// How far back to begin: a number with s, m, h or d
    #[arg(long, default_value = "1h", value_name = "TIME", value_parser = parse_time)]
    since: Duration,
    /// Leave out what is newer than this
    #[arg(long, value_name = "TIME", value_parser = parse_time, conflicts_with = "follow")]
    until: Option<Duration>,
    /// Go on printing records as they come
    #[arg(short, long)]
    follow: bool,
    /// Only send, consume, delete, permission, config, denial, alert or gap; may be repeated
    #[arg(long, value_delimiter = ',', value_parser = parse_kind)]
    kind: Vec<Kind>,
    /// Only this user, proved or claimed
    #[arg(long)]
    user: Option<String>,
    /// Only this client address
    #[arg(long, value_name = "IP")]
    address: Option<IpAddr>,
    /// Only resources that begin so, such as Topic:orders
    #[arg(long)]
    resource: Option<String>,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

/// Our place in one broker's trail.
struct Cursor {
    address: String,
    next_pull: u64,
    end: u64,
    waiting: VecDeque<Record>,
}

/// The ids that were printed last.
#[derive(Default)]
struct Seen([HashSet<String>; 2]);

impl Seen {
    fn is_new(&mut self, id: &str) -> bool {
        if self.0[0].len() == IDS_KEPT {
            self.0 = [HashSet::new(), std::mem::take(&mut self.0[0])];
        }
        !self.0[1].contains(id) && self.0[0].insert(id.into())
    }
}

impl Audit {
    pub fn run(self, cluster: &mut Cluster) -> Result<()> {
        let ago =
            |time: Duration| UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(time).as_millis() as i64;
        let span = ago(self.since)..self.until.map_or(i64::MAX, ago);
        let (mut cursors, mut seen) = (HashMap::new(), Seen::default());
        let mut round = |cluster: &mut Cluster| {
            locate(cluster, &mut cursors, span.start)?;
            while let Some(record) = oldest(cluster, &mut cursors)? {
                if span.contains(&record.time_ms) && self.wants(&record) && seen.is_new(&record.id) {
                    print_line(&if self.json {
                        safe_json(&serde_json::to_value(&record)?)
                    } else {
                        line(&record)
                    })?;
                }
            }
            anyhow::Ok(())
        };
        round(cluster)?;
        if !self.follow {
            return Ok(());
        }
        let warnings = rmq_runtime::Throttle::default();
        loop {
            std::thread::sleep(POLL_PERIOD);
            match round(cluster) {
                Err(error) if error.is::<super::OutputClosed>() => return Err(error),
                // A group may be changing its master, whose successor has the same offsets.
                Err(error) if warnings.allows() => tracing::warn!("{:?}; trying again", format!("{error:#}")),
                _ => {}
            }
        }
    }

    fn wants(&self, record: &Record) -> bool {
        (self.kind.is_empty() || self.kind.contains(&record.kind))
            && self.user.as_ref().is_none_or(|user| [&record.user, &record.claimed].contains(&user))
            && self.address.is_none_or(|address| record.address == Some(address))
            && self.resource.as_ref().is_none_or(|start| record.resource.starts_with(start))
    }
}

/// Finds each broker's trail and its end. `cursors` are by broker name.
fn locate(cluster: &mut Cluster, cursors: &mut HashMap<String, Cursor>, from_ms: i64) -> Result<()> {
    let route =
        cluster.route(AUDIT_TOPIC)?.context("no broker keeps an audit trail; set auditEnable=true")?;
    cursors.values_mut().for_each(|cursor| cursor.end = 0);
    for cluster::Queue { broker_name, address, .. } in cluster::queues(&route, PERM_READ)? {
        let broker = cluster.broker(&address)?;
        let end = broker.max_offset(AUDIT_TOPIC, 0)?;
        if let Some(cursor) = cursors.get_mut(&broker_name) {
            (cursor.address, cursor.end) = (address, end);
            continue;
        }
        let search = Request::new(SEARCH_OFFSET_BY_TIMESTAMP).field("topic", AUDIT_TOPIC).field("queueId", 0);
        let next_pull = broker.call_ok(&search.field("timestamp", from_ms))?.number("offset")?;
        cursors.insert(broker_name, Cursor { address, next_pull, end, waiting: VecDeque::new() });
    }
    Ok(())
}

fn oldest(cluster: &mut Cluster, cursors: &mut HashMap<String, Cursor>) -> Result<Option<Record>> {
    for cursor in cursors.values_mut() {
        while cursor.waiting.is_empty() && cursor.next_pull < cursor.end {
            let pulled = cluster.broker(&cursor.address)?.pull(&Pull::new(
                TOOLS_GROUP,
                AUDIT_TOPIC,
                0,
                cursor.next_pull,
            ))?;
            for message in pulled.messages()? {
                match Record::decode(message.body) {
                    Ok(record) => cursor.waiting.push_back(record),
                    Err(error) => {
                        tracing::warn!("offset {} is left out: {:?}", message.queue_offset, error.to_string())
                    }
                }
            }
            cursor.next_pull = pulled.next_offset;
            if pulled.status == PullStatus::NothingNew {
                break;
            }
        }
    }
    let heads = cursors.values_mut().filter_map(|cursor| Some((cursor.waiting.front()?.time_ms, cursor)));
    Ok(heads.min_by_key(|&(time_ms, _)| time_ms).and_then(|(_, cursor)| cursor.waiting.pop_front()))
}

/// A client's text is quoted unless it is one plain word, so it cannot pass for another field.
fn line(record: &Record) -> String {
    let time = time::OffsetDateTime::from_unix_timestamp(record.time_ms / 1000)
        .unwrap_or(time::OffsetDateTime::UNIX_EPOCH);
    let (hour, minute, second) = time.to_hms();
    let mut line = format!(
        "{}T{hour:02}:{minute:02}:{second:02}Z {} {}",
        time.date(),
        record.kind.name(),
        record.outcome.name()
    );
    let amount = |value: u64| {
        if record.kind.is_summed() || record.kind == Kind::Gap { value.to_string() } else { String::new() }
    };
    for (name, text) in [
        ("action", &record.action),
        ("user", &record.user),
        ("claimed", &record.claimed),
        ("address", &record.address.map(|address| address.to_string()).unwrap_or_default()),
        ("resource", &record.resource),
        ("group", &record.group),
        ("count", &amount(record.count)),
        ("bytes", &amount(record.bytes)),
        ("node", &record.node),
        ("detail", &record.detail),
    ] {
        match text.chars().all(|letter| letter.is_alphanumeric() || ":._-%|*".contains(letter)) {
            _ if text.is_empty() => {}
            true => line += &format!(" {name}={text}"),
            false => line += &format!(" {name}={text:?}"),
        }
    }
    line
}

fn parse_time(text: &str) -> Result<Duration, &'static str> {
    match Retention::parse(text) {
        Some(Retention::Own(time)) => Ok(time),
        _ => Err("use a whole number with s, m, h or d, such as 90m"),
    }
}

fn parse_kind(text: &str) -> Result<Kind, String> {
    let kind = Kind::KNOWN.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(text));
    kind.ok_or_else(|| format!("name one of {}", Kind::KNOWN.map(Kind::name).join(", ")))
}
