//! Readers that hold the store against the model.

use std::collections::BTreeMap;
use std::ops::Range;

use rmq_wire::message::Message;

use super::{BATCHES, COMPACTED, Process, Sent, TOMBSTONE_TIME};
use crate::sim::audit::numbers_in;
use crate::{Cleaned, KeyQuery, Limit, QueueKey, Read, ReadRequest, StoreError};

const PASSES_MAX: usize = 200;

impl Process {
    /// The queues end where the log does, and that is not before what was promised.
    pub fn check_recovery(&self) {
        let end = self.store.appended();
        assert!(end >= self.run.promised.get(), "lost: the log ends at {end}");
        for (&queue, model) in &mut *self.run.queues.borrow_mut() {
            model.retain(|sent| sent.end <= end);
            assert_eq!(self.store.bounds(queue).max_offset, model.len() as u64, "not a prefix: {queue:?}");
        }
    }

    async fn read(&self, queue: QueueKey, offset: u64) -> Result<Read, StoreError> {
        let limit = Limit { count: 1 + self.world.skewed(32) as usize, bytes: usize::MAX };
        let request =
            ReadRequest { queue, offset, from_memory: limit, from_disk: limit, bytes_granted: usize::MAX };
        self.store.read(request, |_| true).await
    }

    fn sent(&self, queue: QueueKey, offset: u64) -> Sent {
        let sent = self.run.queues.borrow()[&queue].get(offset as usize).cloned();
        sent.unwrap_or_else(|| panic!("invented: {queue:?} has no offset {offset}"))
    }

    fn check_message(&self, queue: QueueKey, message: &Message) {
        let sent = self.sent(queue, message.queue_offset);
        let is_right = (message.position, message.body, message.properties)
            == (sent.position, &sent.body(), &sent.properties());
        assert!(is_right, "wrong message: offset {} of {queue:?}", message.queue_offset);
    }

    /// Reads the queue from its start, and gives the offsets that have a message.
    pub async fn read_compacted(&self, queue: QueueKey) -> Result<Vec<u64>, StoreError> {
        let (mut next, mut offsets, bounds) = (0, Vec::new(), self.store.bounds(queue));
        assert_eq!(bounds.min_offset, 0, "lost: the floor of {queue:?} has risen");
        while next < bounds.max_offset {
            let began_ms = self.now_ms();
            let read = self.read(queue, next).await?;
            assert!(read.next_offset > next, "stuck: a read of {queue:?} at {next}");
            let mut rest = &read.messages[..];
            while let Some(message) = Message::decode(&mut rest) {
                self.check_message(queue, &message);
                self.check_gap(queue, next..message.queue_offset);
                let mut queues = self.run.queues.borrow_mut();
                queues.get_mut(&queue).expect("a queue")[message.queue_offset as usize].seen_ms = began_ms;
                offsets.push(message.queue_offset);
                next = message.queue_offset + 1;
            }
            self.check_gap(queue, next..read.next_offset);
            next = read.next_offset;
        }
        Ok(offsets)
    }

    /// A key's last message may be missing only if it is a tombstone, and nobody has seen the key's values for long.
    fn check_gap(&self, queue: QueueKey, offsets: Range<u64>) {
        assert!(offsets.start <= offsets.end, "order: a read of {queue:?} went back to {}", offsets.end);
        let model = &self.run.queues.borrow()[&queue];
        for offset in offsets {
            let (before, [gone, after @ ..]) = model.split_at(offset as usize) else {
                panic!("invented: {offset}")
            };
            if after.iter().any(|later| later.key == gone.key) {
                self.world.count("replaced messages passed");
                continue;
            }
            assert_eq!(gone.body_bytes, 0, "lost: the live value at offset {offset} of {queue:?}");
            let values = before.iter().filter(|earlier| earlier.key == gone.key && earlier.body_bytes > 0);
            let seen_ms = values.map(|value| value.seen_ms).max().unwrap_or(0);
            let is_old = seen_ms + TOMBSTONE_TIME.as_millis() as i64 <= self.now_ms();
            assert!(is_old, "revived: a reader may miss the tombstone at offset {offset} of {queue:?}");
            self.world.count("removed tombstones passed");
        }
    }

    /// Asks for one message in every way.
    pub async fn read_batches(&self) -> Result<(), StoreError> {
        let bounds = self.store.bounds(BATCHES);
        for bound in [bounds.min_offset, bounds.max_offset] {
            let model = &self.run.queues.borrow()[&BATCHES];
            assert!(
                model.get(bound as usize).is_none_or(|sent| sent.starts_record),
                "split: a batch at {bound}"
            );
        }
        if bounds.min_offset == bounds.max_offset {
            return Ok(());
        }
        let offset = self.world.number(bounds.min_offset..bounds.max_offset);
        let sent = self.sent(BATCHES, offset);
        let query =
            KeyQuery { topic: BATCHES.topic, key: sent.unique_key(), stored_ms: 0..=i64::MAX, count_max: 4 };
        let (read, listed) = (self.read(BATCHES, offset).await?, self.store.list(BATCHES, offset, 1).await?);
        let (by_key, found) =
            (self.store.find_by_key(&query).await?, self.store.message_at(sent.position).await?);
        if offset < self.store.bounds(BATCHES).min_offset || self.disk.has_failed.get() {
            return Ok(());
        }

        let (mut rest, mut next) = (&read.messages[..], offset);
        while let Some(record) = Message::decode(&mut rest) {
            record.unpack(offset, |message| {
                assert_eq!(message.queue_offset, next, "order: a read of batches");
                self.check_message(BATCHES, message);
                next += 1;
                Ok::<_, StoreError>(())
            })?;
        }
        assert!(next > offset && next == read.next_offset, "hidden: a read of batches from {offset}");
        let found = found.unwrap_or_else(|| panic!("hidden: the message at {}", sent.position));
        let message = Message::decode(&mut &found.message[..]).expect("a message");
        self.check_message(BATCHES, &message);
        assert_eq!(
            (message.queue_offset, &by_key[..]),
            (offset, &[listed[0].stamp][..]),
            "wrong message: a look-up"
        );
        assert_eq!(by_key[0].position, sent.position, "wrong message: by key");
        self.world.count(if sent.starts_record {
            "whole records read"
        } else {
            "batches read from the middle"
        });
        Ok(())
    }

    /// With no faults, exactly the live values are left in the end: to readers, and in the files.
    pub async fn come_to_rest(&self) {
        let unprovoked = |error| panic!("unprovoked: {error}");
        self.store.committed(self.store.appended()).await;
        // For the tombstones, and then for the rewrites.
        for _ in 0..3 {
            self.world.sleep(2 * TOMBSTONE_TIME).await;
            self.store.roll();
            self.store.checkpoints_saved().await;
            self.work_until_done().await.unwrap_or_else(unprovoked);
        }
        let on_disk = numbers_in(&self.disk.media.borrow(), |_| true);
        for queue in COMPACTED {
            let model = self.run.queues.borrow()[&queue].clone();
            let newest = BTreeMap::from_iter((0..).zip(&model).map(|(offset, sent)| (sent.key, offset)));
            let is_live = |&offset: &u64| {
                let sent = &model[offset as usize];
                newest[&sent.key] == offset && sent.body_bytes > 0
            };
            let live = Vec::from_iter((0..model.len() as u64).filter(is_live));
            let served =
                self.read_compacted(queue).await.unwrap_or_else(|error| panic!("unprovoked: {error}"));
            assert_eq!(served, live, "left behind: what {queue:?} serves");
            let stored = (0..).zip(&model).filter(|(_, sent)| on_disk.contains(&sent.number));
            assert_eq!(
                Vec::from_iter(stored.map(|it| it.0)),
                live,
                "left behind: what the files have of {queue:?}"
            );
        }
        assert_eq!(self.store.derived.gaps.borrow().count, 0, "left behind: gaps in memory");
        self.read_batches().await.unwrap_or_else(unprovoked);
    }

    async fn work_until_done(&self) -> Result<(), StoreError> {
        for _ in 0..PASSES_MAX {
            let (pass, round) = (self.compact().await?, self.clean(false).await?);
            if pass == Default::default() && round.cleaned == Cleaned::default() && !round.is_waiting {
                return Ok(());
            }
            self.store.checkpoints_saved().await;
        }
        panic!("stuck: compaction does not come to rest");
    }
}
