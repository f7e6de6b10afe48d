//! `rmq-shard consume`. It reads every queue itself, and does not join the group's rebalancing.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, VecDeque};
use std::convert::Infallible;
use std::sync::mpsc::{self, SyncSender};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::Args;
use rmq_client::{Access, Pull, PullStatus, Pulled};
use rmq_wire::body::{PERM_READ, TopicRouteData};
use rmq_wire::message::{Message, property};

use super::cluster::{self, Cluster, Queue, TIMEOUT};
use super::format::Format;
use super::terminal::print;
use super::{parse_group, parse_topic};

/// The group under which RocketMQ's own tools read. Reading commits nothing.
pub const TOOLS_GROUP: &str = "TOOLS_CONSUMER";
const LONG_POLL: Duration = Duration::from_secs(15);
const ROUTE_POLL: Duration = Duration::from_millis(200);

#[derive(Args, Clone)]
pub struct Consume {
    #[arg(value_parser = parse_topic)]
    topic: String,
    /// Start at this group's offsets, and commit what is printed [default: from the beginning, committing nothing]
    #[arg(short, long, value_parser = parse_group)]
    group: Option<String>,
    /// Wait for new messages instead of stopping at the end
    #[arg(short, long)]
    follow: bool,
    /// Stop after this many messages
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Only messages with one of these tags, such as 'paid || shipped'
    #[arg(short, long, value_name = "EXPRESSION", default_value = "*")]
    tag: String,
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
}

/// Our place in one queue.
struct Cursor {
    queue: Queue,
    /// Pulled and not yet printed.
    waiting: VecDeque<Waiting>,
    next_pull: u64,
    committed: u64,
}

struct Waiting {
    stored_at_ms: i64,
    offset: u64,
    /// As stored, so that nothing waits here inflated.
    record: Vec<u8>,
}

impl Cursor {
    /// Everything before this offset has been printed or filtered out.
    fn progress(&self) -> u64 {
        self.waiting.front().map_or(self.next_pull, |next| next.offset)
    }
}

impl Consume {
    pub fn run(mut self, cluster: &mut Cluster) -> Result<()> {
        let mut cursors = Vec::new();
        for queue in cluster::queues(&self.await_route(cluster)?, PERM_READ)? {
            let broker = cluster.broker(&queue.address)?;
            let stored = self.group.as_ref().map(|group| broker.query_offset(group, &self.topic, queue.id));
            let start = match stored.transpose()?.flatten() {
                Some(offset) => offset,
                None => broker.min_offset(&self.topic, queue.id)?,
            };
            cursors.push(Cursor { queue, waiting: VecDeque::new(), next_pull: start, committed: start });
        }
        self.print_backlog(cluster, &mut cursors)?;
        cursors.iter_mut().try_for_each(|cursor| self.commit(cluster, cursor))?;
        if self.follow && !self.is_done() {
            self.print_arrivals(cluster, &mut cursors)?;
        }
        Ok(())
    }

    fn await_route(&self, cluster: &mut Cluster) -> Result<TopicRouteData> {
        let topic = &self.topic;
        if let Some(route) = cluster.route(topic)? {
            return Ok(route);
        }
        if !self.follow {
            bail!(
                "the topic {topic} does not exist; see `rmq-shard topic list`, or wait for it with --follow"
            );
        }
        tracing::info!("waiting for the topic {topic} to be created");
        loop {
            thread::sleep(ROUTE_POLL);
            if let Some(route) = cluster.route(topic)? {
                return Ok(route);
            }
        }
    }

    /// Prints what the queues hold now, merged by the time of storing.
    fn print_backlog(&mut self, cluster: &mut Cluster, cursors: &mut [Cursor]) -> Result<()> {
        let mut oldest_first = BinaryHeap::new();
        for (index, cursor) in cursors.iter_mut().enumerate() {
            let end = cluster.broker(&cursor.queue.address)?.max_offset(&self.topic, cursor.queue.id)?;
            oldest_first.extend(self.peek(cluster, cursor, end)?.map(|time| Reverse((time, index, end))));
        }
        while let Some(Reverse((_, index, end))) = oldest_first.pop() {
            let cursor = &mut cursors[index];
            self.print_next(cursor)?;
            if self.is_done() {
                break;
            }
            oldest_first.extend(self.peek(cluster, cursor, end)?.map(|time| Reverse((time, index, end))));
        }
        Ok(())
    }

    /// The time of the cursor's next message, pulling for one unless `end` has been reached.
    fn peek(&self, cluster: &mut Cluster, cursor: &mut Cursor, end: u64) -> Result<Option<i64>> {
        while cursor.waiting.is_empty() && cursor.next_pull < end {
            self.commit(cluster, cursor)?;
            let pull = self.pull(&cursor.queue, cursor.next_pull);
            let pulled = cluster.broker(&cursor.queue.address)?.pull(&pull).context("cannot pull")?;
            self.take(cursor, &pulled)?;
            if pulled.status == PullStatus::NothingNew {
                break;
            }
        }
        Ok(cursor.waiting.front().map(|next| next.stored_at_ms))
    }

    /// Prints messages as they come, with a thread for each broker that keeps a long poll on every queue.
    fn print_arrivals(&mut self, cluster: &mut Cluster, cursors: &mut [Cursor]) -> Result<()> {
        let mut by_broker: HashMap<_, Vec<_>> = HashMap::new();
        for (index, cursor) in cursors.iter().enumerate() {
            let queues = by_broker.entry(cursor.queue.address.clone()).or_default();
            queues.push((index, cursor.queue.clone(), cursor.next_pull));
        }
        let (sender, arrivals) = mpsc::sync_channel(0);
        for (address, queues) in by_broker {
            let (this, sender, access) = (self.clone(), sender.clone(), cluster.access.clone());
            thread::spawn(move || {
                let Err(cause) = this.poll(&address, &access, &queues, &sender);
                let _ = sender.send(Err(cause.context(format!("cannot pull from {address}"))));
            });
        }
        while !self.is_done() {
            let (index, pulled) = arrivals.recv()??;
            let cursor = &mut cursors[index];
            self.take(cursor, &pulled)?;
            while !cursor.waiting.is_empty() && !self.is_done() {
                self.print_next(cursor)?;
            }
            self.commit(cluster, cursor)?;
        }
        Ok(())
    }

    fn poll(
        &self,
        address: &str,
        access: &Access,
        queues: &[(usize, Queue, u64)],
        arrivals: &SyncSender<Result<(usize, Pulled)>>,
    ) -> Result<Infallible> {
        let mut broker = cluster::connect_to_broker(address, access)?;
        broker.set_timeout(LONG_POLL + TIMEOUT);
        let long_poll = |queue, offset| Pull { wait: LONG_POLL, ..self.pull(queue, offset) }.request();
        let mut polls = HashMap::new();
        for (index, queue, offset) in queues {
            polls.insert(broker.submit(&long_poll(queue, *offset))?, (*index, queue));
        }
        loop {
            let (ticket, reply) = broker.receive_any()?;
            let (index, queue) = polls.remove(&ticket).expect("only submitted requests are answered");
            let pulled = Pulled::from_reply(reply)?;
            polls.insert(broker.submit(&long_poll(queue, pulled.next_offset))?, (index, queue));
            arrivals.send(Ok((index, pulled)))?;
        }
    }

    fn pull(&self, queue: &Queue, offset: u64) -> Pull<'_> {
        let group = self.group.as_deref().unwrap_or(TOOLS_GROUP);
        Pull { subscription: Some(&self.tag), ..Pull::new(group, &self.topic, queue.id, offset) }
    }

    fn take(&self, cursor: &mut Cursor, pulled: &Pulled) -> Result<()> {
        let mut rest = &pulled.records[..];
        while !rest.is_empty() {
            let start = rest;
            let message = Message::decode(&mut rest).context("the broker sent a malformed message")?;
            if self.wants(&message) {
                let (stored_at_ms, offset) = (message.stored_at_ms, message.queue_offset);
                let record = start[..start.len() - rest.len()].to_vec();
                cursor.waiting.push_back(Waiting { stored_at_ms, offset, record });
            }
        }
        cursor.next_pull = pulled.next_offset;
        Ok(())
    }

    /// Brokers compare only the tags' hashes.
    fn wants(&self, message: &Message) -> bool {
        let tag = message.property(property::TAGS);
        matches!(self.tag.trim(), "*" | "") || self.tag.split("||").any(|wanted| Some(wanted.trim()) == tag)
    }

    fn print_next(&mut self, cursor: &mut Cursor) -> Result<()> {
        let next = cursor.waiting.pop_front().expect("the caller saw a message waiting");
        let message = Message::decode(&mut &next.record[..]).expect("the record was decoded before");
        print(&self.format.line(&message, &cursor.queue.broker_name))?;
        self.count = self.count.map(|left| left - 1);
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.count == Some(0)
    }

    fn commit(&self, cluster: &mut Cluster, cursor: &mut Cursor) -> Result<()> {
        let progress = cursor.progress();
        if let Some(group) = &self.group
            && progress != cursor.committed
        {
            let broker = cluster.broker(&cursor.queue.address)?;
            broker.commit_offset(group, &self.topic, cursor.queue.id, progress).context("cannot commit")?;
            cursor.committed = progress;
        }
        Ok(())
    }
}
