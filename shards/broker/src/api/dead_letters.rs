//! Redriving a group's dead letters, and the marks that say which have been dealt with.

use std::collections::BTreeMap;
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

pub struct Letter {
    pub position: u64,
    pub queue_id: i32,
    pub offset: u64,
    /// `None` for one that is only to be passed.
    pub destination: Option<Destination>,
    /// No letter before it is left waiting, so its queue's mark may pass it.
    pub moves_mark: bool,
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

    /// Whether the group's consumers do so now or, if none runs, ever have. `None` if there is nothing to tell by.
    pub async fn reads_retries(self: &Rc<Self>, group: &str) -> Option<bool> {
        let topic = format!("{RETRY_PREFIX}{group}");
        if let Some(running) = self.consumer_group(group) {
            return Some(running.subscriptions.contains_key(&*topic));
        }
        for queue in (0..).map_while(|id| self.queue(&topic, id).ok()) {
            if self.group_offset(group, queue, false).await.is_some() {
                return Some(true);
            }
        }
        None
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
            let outcome = core.redrive_from_mark(&turn, &group, queue_id, end, count_max).await;
            drop((turn, answer.send(outcome)));
        });
        // The task is dropped only as the core stops.
        answered.await.unwrap_or(Err(BrokerError::NotMaster))
    }

    async fn redrive_from_mark(
        self: &Rc<Self>,
        turn: &RedriveTurn,
        group: &str,
        queue_id: u16,
        end: u64,
        count_max: usize,
    ) -> Result<Redriven, BrokerError> {
        let queue = self.queue(&format!("{DEAD_LETTER_PREFIX}{group}"), queue_id.into())?;
        let mark = self.group_offset(DEAD_LETTER_MARK_GROUP, queue, false).await.unwrap_or(0);
        let stamps = self.index_entries(queue, mark, count_max).await?.into_iter().map(|entry| entry.stamp);
        let letters = Vec::from_iter(stamps.filter(|it| it.queue_offset < end).map(|stamp| Letter {
            position: stamp.position,
            queue_id: queue_id.into(),
            offset: stamp.queue_offset,
            destination: Some(Destination::Group),
            moves_mark: true,
        }));
        let count = self.redrive_letters(turn, group, &letters).await?;
        Ok(Redriven { count, next: letters.last().map_or(end, |last| last.offset + 1) })
    }

    /// Says how many of `letters`, which are in their queues' order, were still there to be copied. The copies are
    /// committed before a mark moves, so a failure or a crash repeats letters and never loses one.
    pub async fn redrive_letters(
        self: &Rc<Self>,
        turn: &RedriveTurn,
        group: &str,
        letters: &[Letter],
    ) -> Result<usize, BrokerError> {
        let mut count = 0;
        for slice in letters.chunks(SLICE_LETTERS) {
            let outcomes = join_all(slice.iter().map(|letter| self.redrive_letter(group, letter))).await;
            let done = slice.iter().zip(&outcomes).take_while(|(_, outcome)| outcome.is_ok()).map(|it| it.0);
            let marks = done.filter(|it| it.moves_mark).map(|it| (it.queue_id, it.offset + 1)).collect();
            self.mark_letters(turn, group, marks).await?;
            count +=
                outcomes.into_iter().map(|outcome| outcome.map(usize::from)).sum::<Result<usize, _>>()?;
        }
        Ok(count)
    }

    /// For each queue, the offset of the first letter that is still to wait.
    pub async fn mark_letters(
        self: &Rc<Self>,
        _: &RedriveTurn,
        group: &str,
        marks: BTreeMap<i32, u64>,
    ) -> Result<(), BrokerError> {
        self.ensure_group(DEAD_LETTER_MARK_GROUP).await?;
        for (queue_id, offset) in marks {
            let queue = self.queue(&format!("{DEAD_LETTER_PREFIX}{group}"), queue_id)?;
            self.commit_offset(DEAD_LETTER_MARK_GROUP, queue, offset).await?;
        }
        Ok(())
    }

    /// False if the letter has expired, or has gone with its sensitive original.
    async fn redrive_letter(self: &Rc<Self>, group: &str, letter: &Letter) -> Result<bool, BrokerError> {
        let Some(destination) = &letter.destination else { return Ok(false) };
        if self.message_at(letter.position).await?.is_none() {
            return Ok(false);
        }
        match self.redrive(group, letter.position, destination).await? {
            Durability::Committed | Durability::NoSlave => Ok(true),
            Durability::Unknown => Err(BrokerError::DiskStalled),
            Durability::SlaveTimeout => Err(BrokerError::ReplicasStalled),
        }
    }
}
