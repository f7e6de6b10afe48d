//! Puts what the store finds into an operator's words.

use std::io;
use std::ops::Range;

use rmq_store::QueueKey;
use rmq_store::offline::{Finding, Observer};
use rmq_wire::message::Message;

use super::catalog::SalvagedCatalog;
use crate::shard::now_ms;

pub(super) const CATALOG_IN_DOUBT: &str = "changes to topics and groups may be lost, and which cannot be known: a topic without \
    messages or a group may be gone or have older settings, a deleted one may be back, and a group that is made \
    again starts without its offsets";
const SHARD_IN_DOUBT: &str = "consumer offsets and queue locks may have gone back to earlier values or be gone, and \
    which cannot be known; messages may then be delivered again, and timers and open transactions lost";

/// What a line of a report is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Damage,
    /// So many messages.
    Lost(u64),
    /// More may be lost.
    Unknown,
    /// The broker deals with it by itself.
    Note,
    Plan,
}

/// An error ends the work.
pub trait Audience {
    fn line(&mut self, verdict: Verdict, text: &str) -> io::Result<()>;
    /// It is not `served` if it has expired or its topic is deleted.
    fn message(&mut self, message: &Message, served: bool) -> io::Result<()>;
}

pub(super) struct Narrator<'a> {
    audience: &'a mut dyn Audience,
    /// Present for a shard of a store.
    catalog: Option<&'a SalvagedCatalog>,
    now_ms: i64,
    /// How many doubtful queues show no message at all, and the most that one skips. They share a line.
    unused_queues: (u64, u64),
}

impl<'a> Narrator<'a> {
    pub fn new(audience: &'a mut dyn Audience, catalog: Option<&'a SalvagedCatalog>) -> Self {
        Self { audience, catalog, now_ms: now_ms(), unused_queues: (0, 0) }
    }

    /// `None` for a deleted topic, whose messages nobody misses.
    fn name(&self, queue: QueueKey, offsets: &Range<u64>) -> Option<String> {
        let (first, last) = (offsets.start, offsets.end - 1);
        if queue.is_light() {
            return Some(format!(
                "a light queue: offsets {first}-{last}, whose messages stay in their topics"
            ));
        }
        let topic = self.catalog.filter(|catalog| catalog.is_live(queue.topic))?.topic_name(queue.topic)?;
        if queue.is_held() {
            return Some(format!(
                "topic {topic}: the timer or half message at position {first}, unless its wait had ended"
            ));
        }
        let offsets =
            if first == last { format!("offset {first}") } else { format!("offsets {first}-{last}") };
        Some(format!("topic {topic} queue {} {offsets}", queue.queue))
    }
}

impl Observer for Narrator<'_> {
    fn finding(&mut self, finding: Finding) -> io::Result<()> {
        let (verdict, text) = match finding {
            Finding::Damage { path, byte: Some(byte), what } => {
                (Verdict::Damage, Some(format!("{} at byte {byte}: {what}", path.display())))
            }
            Finding::Damage { path, what, .. } => {
                (Verdict::Damage, Some(format!("{}: {what}", path.display())))
            }
            Finding::Harmless { path, what } => (Verdict::Note, Some(format!("{}: {what}", path.display()))),
            Finding::Step { path, what } => (Verdict::Plan, Some(format!("{}: {what}", path.display()))),
            Finding::Lost { queue, offsets } => {
                (Verdict::Lost(offsets.end - offsets.start), self.name(queue, &offsets))
            }
            Finding::Doubtful { offsets: Range { start: 0, end }, .. } => {
                self.unused_queues = (self.unused_queues.0 + 1, self.unused_queues.1.max(end));
                return Ok(());
            }
            Finding::Doubtful { queue, offsets } => {
                let text = |name| format!("{name} may have been in use; a repair skips them");
                (Verdict::Unknown, self.name(queue, &offsets).map(text))
            }
            Finding::StateInDoubt { path } => {
                if let (count @ 1.., end) = std::mem::take(&mut self.unused_queues) {
                    let text = format!(
                        "{}: {count} queues that show no message may have had some; a repair starts them at offset {end}",
                        path.display()
                    );
                    self.audience.line(Verdict::Unknown, &text)?;
                }
                let what = if self.catalog.is_some() { SHARD_IN_DOUBT } else { CATALOG_IN_DOUBT };
                (Verdict::Unknown, Some(format!("{}: {what}", path.display())))
            }
        };
        text.map_or(Ok(()), |text| self.audience.line(verdict, &text))
    }

    fn message(&mut self, queue: QueueKey, message: &Message, removed: bool) -> io::Result<()> {
        let is_kept = |catalog: &SalvagedCatalog| {
            message.stored_at_ms >= catalog.rule(queue.topic).stored_from_ms(self.now_ms)
        };
        let served = !removed && self.catalog.is_none_or(is_kept);
        message.unpack(0, |message| self.audience.message(message, served))
    }
}
