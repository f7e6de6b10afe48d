//! Clients that append, and tell the model what they were answered.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::rc::Rc;

use rmq_wire::message::{Message, Stamp};

use super::held::{NUMBERS, mark_of};
use super::model::{Content, Ledger, Stored};
use super::process::Process;
use crate::log::format::MESSAGE_PREFIX_BYTES;
use crate::{Drafts, Epoch, NoSpace, QueueKey, Rule, Terms};

pub const TAGS: [&str; 4] = ["", "red", "green", "blue"];
pub const START_MS: i64 = 1_700_000_000_000;
/// More than a message takes in the log beside its body.
const OVERHEAD_BYTES: usize = 256;
/// The copy must fit the smallest segment that a later life may have.
const HELD_BODY_BYTES_MAX: usize = 3000;

impl Process {
    pub fn begin_epoch(&self) -> usize {
        self.run.epoch_count.update(|count| count + 1);
        let epoch = Epoch { counter: self.run.epoch_count.get(), id: self.world.number(..) };
        let end = self.store.begin_epoch(epoch);
        self.run.model.borrow_mut().append(Content::Epoch(epoch), end)
    }

    /// Makes a few appends without waiting in between, then waits for them all.
    pub async fn write(self: &Rc<Self>) {
        let mut last = None;
        for _ in 0..=self.world.skewed(4) {
            match if self.world.one_in(4) { self.append_state() } else { self.append_messages() } {
                Ok(append) => {
                    self.spawn(async move |process| process.acknowledge(append).await);
                    last = Some(append);
                }
                Err(NoSpace) => self.note_refusal(),
            }
            if self.world.one_in(2) {
                self.disk.delay().await;
            }
        }
        match last {
            Some(append) => self.acknowledge(append).await,
            None => self.world.sleep(self.disk.latency * self.world.skewed(2000) as u32).await,
        }
    }

    pub async fn acknowledge(&self, append: usize) {
        let end = self.run.model.borrow().log[append].end;
        self.store.committed(end).await;
        self.world.trace(format_args!("append {append} is acknowledged"));
        self.world.count("acknowledged appends");
        self.promise(append);
    }

    pub async fn flush(&self) {
        let count = self.run.model.borrow().log.len();
        match self.store.flush().await {
            Ok(()) => {
                let mut model = self.run.model.borrow_mut();
                model.promise(count - 1, true);
                model.marked = model.marked.max(count);
            }
            Err(error) => self.excuse(&error),
        }
    }

    pub fn append_state(&self) -> Result<usize, NoSpace> {
        let record =
            Ledger::record(self.world.number(..8) as u8, self.noise(self.world.skewed(600) as usize));
        let end = self.store.append_state(&record)?;
        Ok(self.run.model.borrow_mut().append_state(record, end))
    }

    /// Gives the index of the last group.
    pub fn append_messages(&self) -> Result<usize, NoSpace> {
        let step_back_ms = if self.world.one_in(8) { self.world.skewed(5000) as i64 } else { 0 };
        self.append_messages_at(self.now_ms() - step_back_ms)
    }

    pub fn append_messages_at(&self, now_ms: i64) -> Result<usize, NoSpace> {
        let extra_groups = if self.run.is_uniform { 0 } else { self.world.skewed(2) };
        let mut drafts = Drafts::default();
        let groups: Vec<_> = (0..=extra_groups).map(|_| self.draft_group(&mut drafts)).collect();
        if self.world.one_in(16) {
            self.draft_group(&mut drafts);
            drafts.cancel_group();
        }
        if drafts.may_hold() {
            let Ok(()) = drafts.remark(|_, mark| Ok::<_, Infallible>(!mark));
            self.count_revivals(groups.iter().map(|group| group.0));
        }
        let end = self.store.append_messages(&mut drafts, now_ms)?;
        self.note_groups(&drafts, groups, now_ms);
        let log = &self.run.model.borrow().log;
        assert_eq!(log.last().map(|last| last.end), Some(end), "receipt: the position to wait for");
        Ok(log.len() - 1)
    }

    /// Checks the receipts of `drafts`, which were just appended, and gives each group its append in the model.
    pub fn note_groups(&self, drafts: &Drafts, groups: Vec<(QueueKey, Vec<Stored>)>, now_ms: i64) {
        let mut model = self.run.model.borrow_mut();
        let stamp = Stamp::read(&drafts.bytes[MESSAGE_PREFIX_BYTES..]).expect("a stamped message");
        let stored_at_ms = stamp.stored_at_ms;
        // A store need not remember the times of messages that are gone.
        let served = model.queues.iter().filter_map(|(&queue, messages)| {
            messages[self.store.bounds(queue).min_offset as usize..].last().map(|last| last.stored_at_ms)
        });
        self.run.newest_ms.update(|newest| newest.max(now_ms));
        let allowed = served.fold(now_ms, i64::max)..=self.run.newest_ms.get();
        assert!(
            allowed.contains(&stored_at_ms),
            "order: the store time {stored_at_ms} is not in {allowed:?}"
        );
        assert_eq!(drafts.receipts().count(), groups.len(), "receipt: the count of groups");
        for (receipt, (queue, mut messages)) in drafts.receipts().zip(groups) {
            if queue.is_held() {
                let (mut message, position) = (messages.remove(0), receipt.positions[0]);
                Stamp { queue_offset: position, position, stored_at_ms }.write(&mut message.bytes);
                let held = (&message.bytes[..], (MESSAGE_PREFIX_BYTES + message.bytes.len()) as u32);
                let told = (receipt.queue, receipt.first_offset, receipt.held);
                assert!(told == (queue, position, Some(held)), "receipt: the held message at {position}");
                let (segment, append) =
                    (self.store.segment_of(position).expect("a segment"), model.log.len());
                model.hold(queue, Stored { position, segment, stored_at_ms, append, ..message });
                self.world.trace(format_args!("append {append}: held in {queue:?} at {position}"));
                continue;
            }
            let first_offset = model.queues[&queue].len() as u64;
            if first_offset == 0 && model.forget_count > 0 && self.run.rule(queue.topic) == Rule::Deleted {
                self.world.count("sends to forgotten queues");
            }
            let told = (receipt.queue, receipt.first_offset, receipt.positions.len());
            assert_eq!(told, (queue, first_offset, messages.len()), "receipt: queue, offset and count");
            let last = messages.len() - 1;
            let end = receipt.positions[last] + (MESSAGE_PREFIX_BYTES + messages[last].bytes.len()) as u64;
            let append = model.append(Content::Group { queue, first_offset }, end);
            self.world.trace(format_args!("append {append}: {receipt:?}, to {end}"));
            for ((mut message, &position), queue_offset) in
                messages.into_iter().zip(receipt.positions).zip(first_offset..)
            {
                Stamp { queue_offset, position, stored_at_ms }.write(&mut message.bytes);
                model.queues.entry(queue).or_default().push(Stored {
                    position,
                    segment: self.store.segment_of(position).expect("a segment"),
                    stored_at_ms,
                    append,
                    ..message
                });
            }
        }
    }

    pub fn now_ms(&self) -> i64 {
        START_MS + self.world.now().as_millis() as i64
    }

    fn draft_group(&self, drafts: &mut Drafts) -> (QueueKey, Vec<Stored>) {
        let queue = self.run.pick_queue();
        drafts.begin_group(queue);
        if self
            .run
            .holding
            .is_some_and(|holding| self.run.is_barren(queue.topic) || self.world.one_in(holding.odds))
        {
            let number = self.world.pick(&NUMBERS);
            drafts.hold_group(number);
            let body = self.noise(self.body_bytes().min(HELD_BODY_BYTES_MAX));
            return (
                QueueKey::held(queue.topic, number),
                vec![self.draft_message(drafts, queue, true, body)],
            );
        }
        let mut room = self.group_bytes_max.get();
        let count = if !self.run.is_uniform && self.world.one_in(4) { self.world.number(2..8) } else { 1 };
        let mut messages = Vec::new();
        while messages.len() < count as usize && room >= OVERHEAD_BYTES {
            let body_bytes = self.body_bytes().min(room - OVERHEAD_BYTES);
            room -= body_bytes + OVERHEAD_BYTES;
            messages.push(self.draft_message(drafts, queue, false, self.noise(body_bytes)));
        }
        (queue, messages)
    }

    fn body_bytes(&self) -> usize {
        match self.world.one_in(self.run.large_odds) {
            _ if self.run.is_uniform => 17 << 10,
            true if self.world.one_in(16) => self.world.below(self.run.noise.len()),
            true => self.world.number(16 << 10..22 << 10) as usize,
            false => self.world.skewed(3000) as usize,
        }
    }

    /// No two messages of a run are alike. A held one is drafted with its mark inverted, for [`Drafts::remark`] to set.
    pub fn draft_message(&self, drafts: &mut Drafts, queue: QueueKey, is_held: bool, body: &[u8]) -> Stored {
        let number = self.run.sent_count.replace(self.run.sent_count.get() + 1);
        let tag = self.world.pick(&TAGS);
        let keys = [format!("k{}", self.world.skewed(64)), format!("u{number}")];
        let properties = format!("TAGS\u{1}{tag}\u{2}KEYS\u{1}{}\u{2}UNIQ_KEY\u{1}{}\u{2}", keys[0], keys[1]);
        let host = SocketAddr::from(([127, 0, 0, 1], 1));
        let message = Message {
            queue_id: queue.queue as i32,
            born_host: host,
            store_host: host,
            prepared_position: if is_held { mark_of(number) } else { 0 },
            body,
            topic: "topic",
            properties: &properties,
            ..Message::default()
        };
        let prepared_position = if is_held { !message.prepared_position } else { 0 };
        drafts.push(&Message { prepared_position, ..message }, &Terms::of(&properties));
        let mut bytes = Vec::new();
        message.encode(&mut bytes);
        let tag_hash = rmq_wire::tag::hash(tag);
        Stored { bytes, number, keys, tag_hash, position: 0, segment: 0, stored_at_ms: 0, append: 0 }
    }

    fn noise(&self, length: usize) -> &[u8] {
        &self.run.noise[self.world.below(self.run.noise.len() - length + 1)..][..length]
    }
}
