//! The light queues that a run's messages go to, and the check that they hold them.

use anyhow::{Context, Result, bail, ensure};

use super::admin::Admin;
use super::body::Bodies;
use super::consumer::{FOUND, NOT_FOUND, OFFSET_MOVED, RETRY_IMMEDIATELY};
use super::reply::{NEXT_BEGIN_OFFSET, Record};
use super::request::{Pull, SEQUENCE_DIGITS};
use crate::interrupt;

/// A send's sequence number follows it.
pub const OWN_PREFIX: &str = "%LMQ%inbox-";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fan {
    /// Message `n` goes to queue `n` alone.
    Own,
    /// Every message goes to the same so many queues.
    Shared(u64),
}

impl Fan {
    fn name(self, queue: u64) -> String {
        match self {
            Self::Own => format!("{OWN_PREFIX}{queue:0SEQUENCE_DIGITS$X}"),
            Self::Shared(_) => format!("%LMQ%device-{queue:04}"),
        }
    }

    /// The first message's `INNER_MULTI_DISPATCH`.
    pub(super) fn list(self) -> String {
        let width = match self {
            Self::Own => 1,
            Self::Shared(width) => width,
        };
        Vec::from_iter((0..width).map(|queue| self.name(queue))).join(",")
    }
}

/// What a run has left in its light queues, if none of its sends was refused.
#[derive(Clone, Copy)]
pub struct LightQueues {
    pub(super) fan: Fan,
    pub(super) bodies: Bodies,
    pub(super) messages: u64,
}

impl LightQueues {
    /// Succeeds if the broker answers a pull of a light queue, whatever that holds.
    pub fn probe(admin: &mut Admin) -> Result<()> {
        read(admin, &Fan::Own.name(0), |_| {})
    }

    /// Checks `count` of the queues, spread evenly from the last one down.
    pub fn check_sample(&self, admin: &mut Admin, count: u64) -> Result<()> {
        let queues = match self.fan {
            Fan::Own => self.messages,
            Fan::Shared(width) => width,
        };
        let count = count.min(queues);
        (0..count).try_for_each(|step| self.check(admin, queues - 1 - step * queues / count))
    }

    /// The queue must hold each of its messages once. Those of other runs are passed over.
    fn check(&self, admin: &mut Admin, queue: u64) -> Result<()> {
        let (name, mut scratch, mut found) = (self.fan.name(queue), Vec::new(), Vec::new());
        read(admin, &name, |record| {
            let sequence = self.bodies.stamp(record.body).map(|(sequence, _)| sequence);
            found.extend(sequence.filter(|&sequence| {
                self.bodies.matches(record.body, sequence, &mut scratch) && sequence < self.messages
            }));
        })?;
        found.sort_unstable();
        let expected = if self.fan == Fan::Own { queue..queue + 1 } else { 0..self.messages };
        ensure!(
            found.iter().copied().eq(expected.clone()),
            "light queue {name} gave {} intact messages, which are not the {} that were sent to it",
            found.len(),
            expected.count()
        );
        Ok(())
    }
}

/// A light queue's first offset may be above 0, so this goes wherever the broker sends it.
fn read(admin: &mut Admin, name: &str, mut visit: impl FnMut(&Record)) -> Result<()> {
    let mut pull = Pull::first(name, 32);
    loop {
        interrupt::check()?;
        let reply = admin.pull(&pull)?;
        let next = match reply.code {
            FOUND | NOT_FOUND | RETRY_IMMEDIATELY | OFFSET_MOVED => reply.field(&NEXT_BEGIN_OFFSET)?,
            _ => bail!("the broker refused a pull of {name}: {}", reply.refusal()),
        };
        let mut records = reply.body;
        while !records.is_empty() {
            visit(&Record::take(&mut records).context("a pull returned a malformed message")?);
        }
        if next <= pull.offset {
            return Ok(());
        }
        pull.offset = next;
    }
}
