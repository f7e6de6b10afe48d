//! RocketMQ's compaction logs: one for each queue of a compacted topic, in the CommitLog's layout. They hold the values
//! that have outlived the CommitLog.

use rmq_wire::message::Message;

use super::Source;
use super::commit_log::{CommitLog, Step};
use crate::Result;

impl Source {
    /// Shows `visit` the queue's messages before the offset `end`, in order. Gives the places that are damaged.
    pub(crate) fn scan_compacted(
        &self,
        (topic, queue_id): (&str, i32),
        end: u64,
        visit: &mut dyn FnMut(&Message) -> Result<()>,
    ) -> Result<Vec<String>> {
        let folder = self.root.join("compaction/compactionLog").join(topic).join(queue_id.to_string());
        let (log, mut next, mut damage) = (CommitLog::open(&[folder])?, 0, Vec::new());
        log.scan(u64::MAX, &mut |step| {
            match step {
                Step::Message(message) if (next..end).contains(&message.queue_offset) => {
                    if (message.topic, message.queue_id) == (topic, queue_id) && !message.is_batch() {
                        next = message.queue_offset + 1;
                        visit(&message)?;
                    } else {
                        damage.push(format!("{}: a message of another queue", log.locate(message.position)));
                    }
                }
                // Compaction leaves files that are partly empty, and room between them.
                Step::Hole { position, cause, has_remains: true, .. } if next < end => {
                    damage.push(format!("{}: {cause}", log.locate(position)));
                }
                _ => {}
            }
            Ok(())
        })?;
        Ok(damage)
    }
}
