//! `rmq-shard send`.

use std::ffi::OsString;
use std::io::{self, BufRead, IsTerminal, Read};
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use rmq_client::{AUTO_CREATE_QUEUES, NewMessage};
use rmq_wire::body::{MappingInfo, PERM_WRITE};
use rmq_wire::frame::FRAME_BYTES_MAX;
use rmq_wire::message::property;
use rmq_wire::name::AUTO_CREATE_TEMPLATE;

use super::cluster::{self, Cluster, Queue};
use super::terminal::print_line;
use super::{OutputClosed, parse_topic};

#[derive(Args)]
pub struct Send {
    /// Created if it does not exist and the broker allows that
    #[arg(value_parser = parse_topic)]
    topic: String,
    /// One message each [default: each line of standard input that is not empty]
    #[arg(value_name = "BODY")]
    bodies: Vec<OsString>,
    /// The tag that consumers filter by
    #[arg(short, long, value_parser = parse_property)]
    tag: Option<String>,
    /// A key to find the messages by; may be repeated
    #[arg(short, long = "key", value_name = "KEY", value_parser = parse_property)]
    keys: Vec<String>,
    /// The queue that takes all the messages, in order [default: a random one]
    #[arg(short, long, value_name = "ID")]
    queue: Option<u32>,
}

impl Send {
    pub fn run(self, cluster: &mut Cluster) -> Result<()> {
        ensure!(
            !self.keys.is_empty() || self.bodies.iter().all(|body| !body.is_empty()),
            "a body is empty; give each at least one byte, or a --key to delete from a compacted topic"
        );
        let queue = self.choose_queue(cluster)?;
        if !self.bodies.is_empty() {
            return self.bodies.iter().try_for_each(|body| self.send(cluster, &queue, body.as_bytes()));
        }
        let mut input = io::stdin().lock();
        if input.is_terminal() {
            eprintln!("Type one message a line; Ctrl-D ends.");
        }
        let mut line = Vec::new();
        while let Some(body) = read_line(&mut input, &mut line)? {
            if !body.is_empty() {
                self.send(cluster, &queue, body)?;
            }
        }
        Ok(())
    }

    fn choose_queue(&self, cluster: &mut Cluster) -> Result<Queue> {
        let topic = &self.topic;
        let (route, id_limit) = match cluster.route(topic)? {
            Some(route) => (route, u32::MAX),
            None => {
                let template = cluster.route(AUTO_CREATE_TEMPLATE)?.with_context(|| {
                    format!("{topic} does not exist, and no broker auto-creates topics; run `rmq-shard topic create {topic}`")
                })?;
                (template, AUTO_CREATE_QUEUES)
            }
        };
        let mut queues = cluster::queues(&route, PERM_WRITE)?;
        queues.retain(|queue| queue.id < id_limit);
        if !route.topic_queue_mapping_by_broker.is_empty() {
            let logical = |(id, leader): (u32, &MappingInfo)| {
                queues.iter().find(|it| it.broker_name == leader.bname).map(|it| Queue { id, ..it.clone() })
            };
            let leaders = MappingInfo::leaders(route.topic_queue_mapping_by_broker.values());
            queues = leaders.into_iter().filter_map(logical).collect();
        }
        let last = queues.iter().map(|queue| queue.id).max().unwrap_or_default();
        let chosen = match self.queue {
            Some(id) => queues.into_iter().find(|queue| queue.id == id),
            None => fastrand::choice(queues),
        };
        chosen.with_context(|| format!("{topic} has no such queue; give --queue a number from 0 to {last}"))
    }

    fn send(&self, cluster: &mut Cluster, queue: &Queue, body: &[u8]) -> Result<()> {
        let id = format!("{:032X}", fastrand::u128(..));
        let mut message = NewMessage::new(&self.topic, queue.id, body).property(property::UNIQ_KEY, &id);
        if let Some(tag) = &self.tag {
            message = message.tag(tag);
        }
        if !self.keys.is_empty() {
            message = message.property(property::KEYS, &self.keys.join(" "));
        }
        let sent = cluster.broker(&queue.address)?.send(&message);
        let sent = sent.with_context(|| format!("{} did not acknowledge", queue.broker_name))?;
        let place =
            format!("broker={} queue={} offset={}", queue.broker_name, sent.queue_id, sent.queue_offset);
        // Stopping in silence would pass for having sent everything.
        print_line(&format!("sent id={id} {place}")).map_err(|error| match error.downcast::<OutputClosed>() {
            Ok(closed) => anyhow!("{closed}, so no more was sent; redirect it to /dev/null instead"),
            Err(other) => other,
        })
    }
}

/// The next line without its ending or a byte order mark; `None` at the end of the input.
fn read_line<'a>(input: &mut impl BufRead, line: &'a mut Vec<u8>) -> Result<Option<&'a [u8]>> {
    line.clear();
    let count =
        input.take(FRAME_BYTES_MAX as u64).read_until(b'\n', line).context("cannot read standard input")?;
    ensure!(count < FRAME_BYTES_MAX, "a line is longer than 16 MiB, which no message can be; split it");
    let body = line.strip_suffix(b"\n").unwrap_or(line);
    let body = body.strip_suffix(b"\r").unwrap_or(body);
    Ok((count > 0).then(|| body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)))
}

fn parse_property(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() || text.contains(char::is_control) {
        return Err("give some text without control characters");
    }
    Ok(text.trim().to_owned())
}
