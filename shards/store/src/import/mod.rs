//! Filling a new store with messages that already have their offsets and store times.

mod marker;

use std::time::Duration;

use futures_lite::FutureExt;
pub(crate) use marker::refuse_half_imported;
use rmq_wire::message::Stamp;

use crate::log::format::{MESSAGE_PREFIX_BYTES, begin_message};
use crate::retention::removal::{Action, Floor};
use crate::{Disk, Held, Machine, NoSpace, Position, QueueKey, Store};

const SPACE_CHECK_INTERVAL: Duration = Duration::from_millis(20);

impl<D: Disk, M: Machine> Store<D, M> {
    /// Appends an encoded message with its own store time and, unless `queue` is held, at its own offset, which must
    /// lie past the queue's last. A queue starts at its first message. `record` is scratch space.
    pub fn append_imported(
        &self,
        queue: QueueKey,
        message: &[u8],
        record: &mut Vec<u8>,
    ) -> Result<Held, NoSpace> {
        if self.log.is_out_of_space() {
            return Err(NoSpace);
        }
        record.clear();
        begin_message(record, queue);
        record.extend_from_slice(message);
        self.make_room(record.len());

        let mut appender = self.log.appender.borrow_mut();
        appender.begin_append();
        let (segment, position) = (appender.end().segment.start, appender.end().position);
        let own = Stamp::read(message).expect("an encoded message");
        let queue_offset = if queue.is_held() { position } else { own.queue_offset };
        Stamp { queue_offset, position, ..own }.write(&mut record[MESSAGE_PREFIX_BYTES..]);
        let mut queues = self.derived.queues.borrow_mut();
        let is_first = !queues.by_key.contains_key(&queue);
        let positions = position..position + record.len() as u64;
        queues
            .replay(queue, segment, positions, &record[MESSAGE_PREFIX_BYTES..])
            .expect("offsets that ascend");
        appender.push(record);
        drop((appender, queues));
        self.log.wake_writer();

        if is_first && !queue.is_held() && queue_offset > 0 {
            self.start_queue_at(queue, queue_offset)?;
        }
        Ok(Held { queue, position, length: record.len() as u32 })
    }

    /// Raises the queue's floor, which never passes its last message.
    pub fn start_queue_at(&self, queue: QueueKey, offset: u64) -> Result<(), NoSpace> {
        self.append_removal(Action::Release, 0, &[Floor::new(queue, offset)]).map(drop)
    }

    /// Ends when `position` is committed and at most `unsealed_max` full segments lack their index. A broker
    /// would wait for space instead.
    pub async fn await_imported(&self, position: Position, unsealed_max: usize) -> Result<(), NoSpace> {
        let written = async {
            self.committed(position).await;
            while self.derived.pending.borrow().len() > unsealed_max {
                self.derived.checkpoint_saved.listen().await;
            }
            Ok(())
        };
        let full = async {
            while !self.log.is_out_of_space() && !self.derived.is_starved.get() {
                self.derived.folder.disk.sleep(SPACE_CHECK_INTERVAL).await;
            }
            Err(NoSpace)
        };
        written.or(full).await
    }
}
