//! Redriving a group's oldest dead letters, each once.

use std::rc::Rc;

use async_lock::MutexGuardArc;
use futures_util::future::join_all;
use rmq_wire::name::{DEAD_LETTER_MARK_GROUP, DEAD_LETTER_PREFIX, RETRY_PREFIX};

use crate::{BrokerError, Core, Destination, Durability, host};

/// The copies that share a sync.
const SLICE_LETTERS: usize = 8;

/// While it lives, nobody else moves a mark. Two redrives at once would both take the same letters.
pub struct RedriveTurn {
    _held: MutexGuardArc<()>,
}

#[derive(Clone, Copy, Debug)]
pub struct Redriven {
    pub count: usize,
    /// The offset of the first letter that still waits.
    pub next: u64,
}

impl Core {
    /// `None` while another has it.
    pub fn redrive_turn(&self) -> Option<RedriveTurn> {
        Some(RedriveTurn { _held: self.shared.redriving.try_lock_arc()? })
    }

    pub async fn await_redrive_turn(&self) -> RedriveTurn {
        RedriveTurn { _held: self.shared.redriving.lock_arc().await }
    }

    /// Whether the group's consumers do so now or, if none runs, ever have.
    pub async fn reads_retries(self: &Rc<Self>, group: &str) -> bool {
        let topic = format!("{RETRY_PREFIX}{group}");
        match self.consumer_group(group) {
            Some(running) => running.subscriptions.contains_key(&*topic),
            None => !self.readers(Some(group), Some(&topic)).await.is_empty(),
        }
    }

    /// Copies to the group's retry topic up to `count_max` letters of one queue, from its mark and before `end`.
    /// It goes on if the future is dropped, so that no copy is left without its mark.
    pub async fn redrive_oldest(
        self: &Rc<Self>,
        turn: RedriveTurn,
        group: &str,
        (queue_id, end): (u16, u64),
        count_max: usize,
    ) -> Result<Redriven, BrokerError> {
        let ((answer, answered), core, group) =
            (futures_channel::oneshot::channel(), self.clone(), group.to_owned());
        host::spawn(async move {
            let outcome = core.redrive_from_mark(&group, queue_id, end, count_max).await;
            drop((turn, answer.send(outcome)));
        });
        // The task is dropped only as the core stops.
        answered.await.unwrap_or(Err(BrokerError::NotMaster))
    }

    /// The copies are committed before the mark moves, so a failure or a crash repeats letters and never loses one.
    async fn redrive_from_mark(
        self: &Rc<Self>,
        group: &str,
        queue_id: u16,
        end: u64,
        count_max: usize,
    ) -> Result<Redriven, BrokerError> {
        let topic = format!("{DEAD_LETTER_PREFIX}{group}");
        let queue = self.queue(&topic, queue_id.into())?;
        self.ensure_group(DEAD_LETTER_MARK_GROUP).await?;
        let mark = async || self.group_offset(DEAD_LETTER_MARK_GROUP, queue, false).await.unwrap_or(0);
        let mut entries = self.index_entries(queue, mark().await, count_max).await?;
        entries.retain(|entry| entry.stamp.queue_offset < end);
        let mut count = 0;
        for slice in entries.chunks(SLICE_LETTERS) {
            let outcomes =
                join_all(slice.iter().map(|entry| self.redrive_letter(group, entry.stamp.position))).await;
            if let Some(last) = slice.iter().zip(&outcomes).take_while(|(_, outcome)| outcome.is_ok()).last()
            {
                self.commit_offset(DEAD_LETTER_MARK_GROUP, queue, last.0.stamp.queue_offset + 1).await?;
            }
            count +=
                outcomes.into_iter().map(|outcome| outcome.map(usize::from)).sum::<Result<usize, _>>()?;
        }
        Ok(Redriven { count, next: if entries.is_empty() { end } else { mark().await } })
    }

    /// False if the letter has expired, or has gone with its sensitive original.
    async fn redrive_letter(self: &Rc<Self>, group: &str, position: u64) -> Result<bool, BrokerError> {
        if self.message_at(position).await?.is_none() {
            return Ok(false);
        }
        match self.redrive(group, position, &Destination::Group).await? {
            Durability::Committed | Durability::NoSlave => Ok(true),
            Durability::Unknown => Err(BrokerError::DiskStalled),
            Durability::SlaveTimeout => Err(BrokerError::ReplicasStalled),
        }
    }
}
