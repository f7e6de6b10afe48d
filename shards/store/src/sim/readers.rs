//! Clients that read, and compare every answer with the model.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use rmq_wire::message::Stamp;

use super::process::Process;
use super::writers::TAGS;
use crate::{Limit, QueueKey, ReadRequest, Rule, StoreError};

impl Process {
    /// One question of any kind.
    pub async fn query(self: &Rc<Self>) {
        let queues =
            if self.world.one_in(4) { self.run.all_queues() } else { self.run.queues.borrow().clone() };
        let queue = self.world.pick(&queues);
        let end = self.check_bounds(queue);
        let offset = match self.world.one_in(2) {
            true if self.world.one_in(4) => self.world.number(..=end + 1),
            true => self.world.number(self.floor(queue).saturating_sub(1)..=end + 1),
            false => (end + 2).saturating_sub(self.world.skewed(16)),
        };
        let outcome = match self.world.below(8) {
            0 => self.search_by_time(queue, offset).await,
            1 => return self.wait_for_message(queue, end + self.world.skewed(2)).await,
            2 => self.look_up_position(queue, offset).await,
            3 => self.look_up_key(queue, offset).await,
            4 if self.run.rule(queue.topic) != Rule::Default => self.hide_expired(queue, offset).await,
            _ => {
                let limit = || Limit {
                    count: 1 + self.world.skewed(32) as usize,
                    bytes: self.world.pick(&[1, 4 << 10, 1 << 20]),
                };
                let bytes_granted = self.world.pick(&[2 << 10, usize::MAX, usize::MAX]);
                let request =
                    ReadRequest { queue, offset, from_memory: limit(), from_disk: limit(), bytes_granted };
                let tag = self.world.one_in(3).then(|| rmq_wire::tag::hash(self.world.pick(&TAGS)));
                self.read(request, tag).await.map(drop)
            }
        };
        outcome.unwrap_or_else(|error| self.excuse(&error));
    }

    /// Reads each queue to its end, from the messages of append `first` on.
    /// `failed` is told of each error, which ends the reading of that queue.
    pub async fn read_back(&self, first: usize, failed: impl Fn(&StoreError)) {
        for queue in self.run.all_queues() {
            let mut offset = self.run.model.borrow().queues[&queue]
                .partition_point(|message| message.append < first) as u64;
            let end = self.check_bounds(queue);
            while offset.max(self.floor(queue)) < end.min(self.check_bounds(queue)) {
                let limit = Limit { count: 64, bytes: usize::MAX };
                let request = ReadRequest {
                    queue,
                    offset: offset.max(self.floor(queue)),
                    from_memory: limit,
                    from_disk: limit,
                    bytes_granted: usize::MAX,
                };
                offset = self.read(request, None).await.inspect_err(&failed).unwrap_or(end);
            }
        }
    }

    /// A client has seen that the queue has a message at `offset`.
    pub fn shown(&self, queue: QueueKey, offset: u64) {
        let (append, position) = {
            let model = self.run.model.borrow();
            let Some(message) = model.queues[&queue].get(offset as usize) else {
                panic!("invented: {queue:?} has no offset {offset}");
            };
            (message.append, message.position)
        };
        assert!(self.store.is_committed(position + 1), "uncommitted: offset {offset} of {queue:?} was shown");
        self.promise(append);
    }

    fn check_bounds(&self, queue: QueueKey) -> u64 {
        let end = self.store.bounds(queue).max_offset;
        if let Some(last) = end.checked_sub(1) {
            self.shown(queue, last);
        }
        // This also refuses an end inside a group, since all of that group is now promised.
        assert_eq!(end, self.run.model.borrow().promised_offset(queue), "hidden: the end of {queue:?}");
        end
    }

    /// Gives the next offset.
    async fn read(&self, request: ReadRequest, tag: Option<i32>) -> Result<u64, StoreError> {
        let ReadRequest { queue, offset, .. } = request;
        let wanted = |hash| tag.is_none_or(|tag| tag == hash);
        let promised = self.run.model.borrow().promised_offset(queue);
        let Some(read) = self.ask(queue.topic, self.store.read(request, wanted)).await? else {
            return Ok(offset);
        };
        let is_gone = offset < self.floor(queue);
        if is_gone {
            assert!(read.next_offset == offset, "below the floor: offset {offset} of {queue:?} was read");
            self.world.count("reads below a floor");
        }
        self.world.trace(format_args!("read {queue:?} {offset}..{}", read.next_offset));
        assert!(read.next_offset >= offset, "order: a read of {queue:?} went back from {offset}");
        if read.next_offset > offset {
            self.shown(queue, read.next_offset - 1);
        } else {
            let excused = is_gone || offset >= promised || read.bytes_needed.is_some();
            assert!(excused, "hidden: offset {offset} of {queue:?}");
        }

        let model = self.run.model.borrow();
        let messages = &model.queues[&queue];
        let (mut rest, mut count) = (&read.messages[..], 0);
        for offset in (offset..read.next_offset).filter(|&offset| wanted(messages[offset as usize].tag_hash))
        {
            let expected = &messages[offset as usize].bytes[..];
            let Some(after) = rest.strip_prefix(expected) else {
                panic!("wrong message: {:?} of {queue:?} for {:?}", Stamp::read(rest), Stamp::read(expected));
            };
            (rest, count) = (after, count + 1);
            self.world.count("messages read");
        }
        assert!(rest.is_empty(), "invented: a read of {queue:?} from {offset} gave too much");

        let within =
            |limit: Limit| count <= 1 || (count <= limit.count && read.messages.len() <= limit.bytes);
        let (memory, disk) = (request.from_memory, request.from_disk);
        let laxer = Limit { count: memory.count.max(disk.count), bytes: memory.bytes.max(disk.bytes) };
        assert!(within(laxer), "limit: {count} messages for {request:?}");
        assert!(read.messages.len() <= request.bytes_granted, "limit: more than was granted for {request:?}");
        if let Some(needed) = read.bytes_needed {
            assert_eq!(needed, messages[read.next_offset as usize].bytes.len(), "limit: the grant asked for");
            assert!(needed > request.bytes_granted, "limit: the grant was enough");
        }
        Ok(read.next_offset)
    }

    /// Searches for a time near that of the message at `near`.
    async fn search_by_time(&self, queue: QueueKey, near: u64) -> Result<(), StoreError> {
        let (time_ms, promised) = {
            let model = self.run.model.borrow();
            let time_ms =
                model.queues[&queue].get(near as usize).map_or(self.now_ms(), |near| near.stored_at_ms);
            (time_ms + self.world.pick(&[-1, 0, 1]), model.promised_offset(queue))
        };
        let Some(found) = self.ask(queue.topic, self.store.first_stored_from(queue, time_ms)).await? else {
            return Ok(());
        };
        let floor = self.floor(queue);
        let expected = (0..)
            .zip(&self.run.model.borrow().queues[&queue])
            .map(|(offset, message)| (offset, message.stored_at_ms))
            .find(|&(offset, stored_at_ms)| offset >= floor && stored_at_ms >= time_ms)
            .filter(|&(offset, _)| offset < promised || found.is_some());
        assert_eq!(found, expected, "wrong message: the first of {queue:?} from {time_ms}");
        if let Some((offset, _)) = found {
            self.shown(queue, offset);
            self.world.count("searches by time");
        }
        Ok(())
    }

    /// The wait has a task of its own, so that only the store can wake it.
    async fn wait_for_message(self: &Rc<Self>, queue: QueueKey, offset: u64) {
        let woken = Rc::new(Cell::new(false));
        let (process, flag) = (self.clone(), woken.clone());
        self.world.spawn(async move {
            process.store.message_committed(queue, offset).await;
            process.shown(queue, offset);
            process.world.count("waits ended");
            flag.set(true);
        });
        self.world.sleep(self.disk.latency * 10).await;
        // A wait does not outlive a queue that is forgotten.
        let is_due = self.check_bounds(queue) > offset && self.run.rule(queue.topic) != Rule::Deleted;
        self.world.sleep(Duration::from_nanos(1)).await;
        assert!(woken.get() || !is_due, "stuck: a wait for offset {offset} of {queue:?}");
    }
}
