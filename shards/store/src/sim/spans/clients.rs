//! Those who change the store: a writer, compaction and retention.

use std::net::SocketAddr;
use std::time::Duration;

use rmq_wire::message::batch::BatchItem;
use rmq_wire::message::{Message, sys_flag};

use super::{BATCHES, COMPACTED, Process, Sent, TOMBSTONE_TIME};
use crate::{BatchTerms, Compacted, Compaction, Drafts, Flush, Policy, Round, Rule, StoreError, Terms};

impl Sent {
    /// Long enough to have a stem, which neighbours share.
    pub fn unique_key(&self) -> String {
        format!("u{:022}", self.number)
    }

    pub fn properties(&self) -> String {
        format!("KEYS\u{1}all k{}\u{2}UNIQ_KEY\u{1}{}\u{2}", self.key, self.unique_key())
    }

    pub fn body(&self) -> Vec<u8> {
        vec![b'a' + (self.number % 26) as u8; self.body_bytes]
    }
}

fn message<'a>(sys_flag: i32, body: &'a [u8], properties: &'a str) -> Message<'a> {
    let host = SocketAddr::from(([127, 0, 0, 1], 1));
    Message {
        sys_flag,
        born_host: host,
        store_host: host,
        body,
        topic: "topic",
        properties,
        ..Message::default()
    }
}

impl Process {
    fn invent(&self, body_bytes: usize) -> Sent {
        let number = self.run.sent_count.replace(self.run.sent_count.get() + 1);
        let key = self.world.number(..self.run.key_count);
        Sent { number, key, body_bytes, position: 0, end: 0, starts_record: true, seen_ms: self.now_ms() }
    }

    /// Sends one group of a few records.
    pub async fn write(&self) -> Result<(), StoreError> {
        let world = &self.world;
        let queue = if world.one_in(5) { BATCHES } else { world.pick(&COMPACTED) };
        let (mut drafts, mut records) = (Drafts::default(), Vec::new());
        drafts.begin_group(queue);
        for _ in 0..world.number(1..4) {
            if queue != BATCHES || world.one_in(4) {
                let sent = self.invent(if world.one_in(5) { 0 } else { 1 + world.skewed(1500) as usize });
                drafts.push(&message(0, &sent.body(), &sent.properties()), &Terms::of(&sent.properties()));
                records.push(vec![sent]);
                continue;
            }
            let batch = Vec::from_iter((0..=world.skewed(12)).map(|_| self.invent(world.below(100))));
            let (mut body, count) = (Vec::new(), format!("INNER_NUM\u{1}{}\u{2}", batch.len()));
            for sent in &batch {
                BatchItem { flag: 0, body: &sent.body(), properties: sent.properties().as_bytes() }
                    .encode(&mut body);
            }
            let record = message(sys_flag::INNER_BATCH_MASK, &body, &count);
            drafts.push_batch(&record, &BatchTerms::of(&record).expect("a whole batch"));
            records.push(batch);
        }
        let Ok(end) = self.store.append_messages(&mut drafts, self.now_ms()) else {
            assert!(self.disk.has_refused_space.get(), "unprovoked: a refused append");
            return Ok(());
        };
        {
            let (receipt, mut queues) =
                (drafts.receipts().next().expect("a group"), self.run.queues.borrow_mut());
            let model = queues.get_mut(&queue).expect("a queue");
            assert_eq!(receipt.first_offset, model.len() as u64, "receipt: the first offset");
            for (record, &position) in records.into_iter().zip(receipt.positions) {
                let place = |(index, sent)| Sent {
                    position: position + index,
                    end,
                    starts_record: index == 0,
                    ..sent
                };
                model.extend((0..).zip(record).map(place));
            }
            assert_eq!(receipt.first_offset + receipt.messages, model.len() as u64, "receipt: the count");
        }
        self.store.committed(end).await;
        if self.flush == Flush::Sync {
            self.run.promised.set(end);
        }
        Ok(())
    }

    pub async fn compact(&self) -> Result<Compacted, StoreError> {
        let orders = Compaction {
            now_ms: &|| self.now_ms(),
            is_compacted: &|topic| topic > 0,
            tombstone_time: TOMBSTONE_TIME,
        };
        let run_round = async || {
            self.world.count("rounds that compaction asked for");
            for _ in 0..2 {
                self.clean(false).await.map(drop).unwrap_or_else(|error| self.excuse(error));
                self.store.checkpoints_saved().await;
            }
        };
        let done = self.store.compact(&orders, run_round).await?;
        self.world.trace(format_args!("{done:?}"));
        if done.has_more {
            self.world.count("passes with too many keys");
        }
        Ok(done)
    }

    /// With `sweeps`, age or force takes all that it can.
    pub async fn clean(&self, sweeps: bool) -> Result<Round, StoreError> {
        let is_forced = self.world.one_in(2);
        let policy = Policy {
            now_ms: self.now_ms(),
            rule: &|topic| if topic > 0 { Rule::Compacted } else { Rule::Default },
            rules_version: 1,
            aged_before_ms: if sweeps && !is_forced { i64::MAX } else { i64::MIN },
            forced_before: if sweeps && is_forced { self.store.appended() } else { 0 },
            erase_delay: Duration::from_secs(300),
        };
        let mut round = self.store.clean(&policy, None).await;
        self.world.trace(format_args!("{round:?}"));
        (0..round.cleaned.segments_rewritten).for_each(|_| self.world.count("segments rewritten"));
        round.error.take().map_or(Ok(round), Err)
    }
}
