//! Stores clients' messages and wills, as sends to their first level's topic that name their light queue.

use std::hash::BuildHasher;
use std::net::SocketAddr;
use std::rc::Rc;

use futures_util::future::join_all;
use rmq_engine::catalog::Catalog;
use rmq_engine::mqtt::state::MqttRecord;
use rmq_engine::shard_state::{ShardRecord, StateFull};
use rmq_store::{Drafts, Position};
use rmq_wire::body::PERM_WRITE;
use rmq_wire::name::AUTO_CREATE_TEMPLATE;

use super::link::Link;
use super::{Letter, Qos, RECORD_OVERHEAD_BYTES, too_large_for_a_segment, topic};
use crate::api::find_topic;
use crate::shard::{Shard, now_ms};
use crate::{BrokerError, Core, Delivery, Durability, Outgoing, Payload, SendRequest, Stored};

/// With one more message of any size, a batch still fits a segment, as it must if it has receipts.
const BATCH_BYTES: usize = 256 << 10;
/// About what a record has beside its body and our properties.
const HEADER_BYTES: usize = 192;
/// As RocketMQ's producers ask for.
const QUEUES_MIN: usize = 4;

/// Messages of one client that have been checked, but not yet submitted.
pub struct Batch {
    outgoing: Outgoing<Ticket>,
    bytes: usize,
    /// At its first message.
    reserved_bytes: usize,
    born_at_ms: Option<i64>,
    properties: String,
    /// Where its retained copy ends.
    retained: Option<(u8, Position)>,
}

pub struct Ticket {
    /// The caller's own.
    pub index: usize,
    /// The packet id of a message at QoS 2.
    receipt: Option<u16>,
}

impl Batch {
    /// `packet_bytes` is about how much will be staged, as it was on the wire.
    pub fn expecting(packet_bytes: usize) -> Self {
        let reserved_bytes = (3 * packet_bytes + 2 * HEADER_BYTES).min(BATCH_BYTES + 4 * HEADER_BYTES);
        let outgoing = Outgoing::expecting(reserved_bytes);
        Self {
            outgoing,
            bytes: 0,
            reserved_bytes,
            born_at_ms: None,
            properties: String::new(),
            retained: None,
        }
    }

    pub fn byte_count(&self) -> usize {
        if self.bytes == 0 { 0 } else { self.bytes.max(self.reserved_bytes) }
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= BATCH_BYTES
    }
}

impl Core {
    /// One client's messages to one topic all go to one of its queues, so they keep their order.
    fn stage_letter(
        &self,
        batch: &mut Batch,
        catalog: &Catalog,
        (letter, born_host): (&Letter, SocketAddr),
        ticket: Ticket,
    ) -> Result<(), BrokerError> {
        let parent = topic::parent_of(&letter.topic);
        let rmq_engine::catalog::Topic { config, mapping, .. } = find_topic(catalog, parent)?;
        if mapping.is_some() {
            return Err(BrokerError::Unsupported("MQTT messages to static topics"));
        }
        // RocketMQ's clients learn of this from their routes.
        if config.perm & self.tunables().permission & PERM_WRITE == 0 {
            let cause = format!("the topic {parent} is not writable; check its perm, and brokerPermission");
            return Err(BrokerError::Forbidden(cause));
        }
        let queue =
            rustc_hash::FxBuildHasher.hash_one(&letter.client) % u64::from(config.write_queue_nums.max(1));
        let send = SendRequest {
            topic: parent,
            queue_id: queue as i32,
            sys_flag: 0,
            born_at_ms: *batch.born_at_ms.get_or_insert_with(now_ms),
            born_host,
            reconsume_times: 0,
            add_unique_key: false,
            delivery: Delivery::AsAsked,
        };
        batch.properties.clear();
        batch.properties.reserve(HEADER_BYTES);
        letter.push_properties(&mut batch.properties);
        let payload = Payload { flag: 0, body: &letter.body, properties: &batch.properties };
        self.stage(&mut batch.outgoing, catalog, &send, [Ok(payload)], ticket)?;
        batch.bytes += HEADER_BYTES + letter.body.len() + batch.properties.len();
        Ok(())
    }

    /// The retained copy is in place before the message is sent, so a new subscriber gets at least one of the two.
    pub(super) async fn stage_letter_alone(
        self: &Rc<Self>,
        (letter, born_host): (Letter<'static>, SocketAddr),
        receipt: Option<u16>,
    ) -> Result<Batch, BrokerError> {
        let parent = topic::parent_of(&letter.topic);
        if self.catalog().topic(parent).is_none() {
            let queue_count = self.catalog().shard_count().max(QUEUES_MIN) as u32;
            self.create_topic_for_send(parent, AUTO_CREATE_TEMPLATE, queue_count).await?;
        }
        let mut batch = Batch::expecting(0);
        self.stage_letter(&mut batch, &self.catalog(), (&letter, born_host), Ticket { index: 0, receipt })?;
        if letter.retain {
            batch.retained = Some(self.retain(letter).await?);
        }
        Ok(batch)
    }

    /// `receipts` may give a record for each shard's part, which is then stored together with it.
    pub(super) fn submit_batch<R: FnMut(u8, &[Ticket]) -> Option<Vec<u8>>>(
        self: &Rc<Self>,
        batch: Batch,
        mut receipts: R,
    ) -> impl Future<Output = Vec<Stored<Ticket>>> + 'static + use<R> {
        let submit = |sends: crate::Sends<Ticket>| {
            let record = receipts(sends.shard, &sends.tokens);
            self.submit_with(sends, move |shard, drafts| match record {
                Some(record) => shard.append_with_receipts(drafts, record),
                None => shard.append(drafts),
            })
        };
        let stored = join_all(batch.outgoing.into_sends().map(submit));
        let retained = batch.retained.map(|(shard, end)| {
            Box::pin(self.call_shard(shard, move |shard| async move { shard.await_durability(end).await }))
        });
        async move {
            let mut stored = stored.await;
            if let Some(retained) = retained
                && let doubt = retained.await
                && doubt != Durability::Committed
            {
                stored.iter_mut().for_each(|stored| stored.outcome = Ok(doubt));
            }
            stored
        }
    }
}

impl Shard {
    /// A crash leaves both or neither, so a message that is sent again is stored exactly once.
    fn append_with_receipts(&self, drafts: &mut Drafts, record: Vec<u8>) -> Result<Position, BrokerError> {
        self.prepare_for_sends(drafts)?;
        if self.mqtt_state().receipt_count() >= self.state_keys_max {
            return Err(
                StateFull { what: "unreleased MQTT packet ids", count_max: self.state_keys_max }.into()
            );
        }
        if drafts.record_bytes() + record.len() + RECORD_OVERHEAD_BYTES > self.store.append_bytes_max() {
            return Err(too_large_for_a_segment());
        }
        #[cfg(test)]
        if crate::sim::Bug::SkipReceipt.is_planted() {
            return self.append(drafts);
        }
        Ok(self.store.append_together(drafts, &[record], now_ms())?)
    }
}

impl Link {
    /// Whether a QoS 2 message with this id has been taken and not released. If so, it must only be answered.
    pub fn has_receipt(&self, id: u16) -> bool {
        self.state.borrow().receipts.contains_key(&id)
    }

    /// For one that is not retained, and whose topic has been checked. If its parent is missing, see [`Link::stage_alone`].
    pub fn stage(
        &self,
        batch: &mut Batch,
        catalog: &Catalog,
        letter: &Letter,
        id: u16,
        index: usize,
    ) -> Result<(), BrokerError> {
        let receipt = (letter.qos == Qos::ExactlyOnce).then_some(id);
        self.core.stage_letter(batch, catalog, (letter, self.peer), Ticket { index, receipt })?;
        self.note_staged(receipt);
        Ok(())
    }

    /// It creates the parent if the settings allow, and keeps the retained copy. Its ticket's index is 0.
    pub async fn stage_alone(&self, letter: Letter<'static>, id: u16) -> Result<Batch, BrokerError> {
        let receipt = (letter.qos == Qos::ExactlyOnce).then_some(id);
        let batch = self.core.stage_letter_alone((letter, self.peer), receipt).await?;
        // Once its receipt is logged it is never taken again, so a crash must not leave that without the copy.
        if let Some((shard, end)) = batch.retained.filter(|_| receipt.is_some() && self.lasting().is_some()) {
            self.core.call_shard(shard, move |shard| async move { shard.store.committed(end).await }).await;
        }
        self.note_staged(receipt);
        Ok(batch)
    }

    fn note_staged(&self, receipt: Option<u16>) {
        self.core.mqtt.received.update(|count| count + 1);
        receipt.inspect(|&id| _ = self.state.borrow_mut().receipts.insert(id, None));
    }

    /// The messages take their place in the order of these calls, awaited or not.
    pub fn submit(&self, batch: Batch) -> impl Future<Output = Vec<Stored<Ticket>>> {
        let stored = self.core.submit_batch(batch, |shard, tickets| {
            let (session, ids) =
                (self.lasting()?, Vec::from_iter(tickets.iter().filter_map(|it| it.receipt)));
            self.state.borrow_mut().receipts.extend(ids.iter().map(|&id| (id, Some(shard))));
            (!ids.is_empty()).then(|| ShardRecord::Mqtt(MqttRecord::Received { session, ids }).encode())
        });
        async move {
            let stored = stored.await;
            let refused = stored.iter().filter(|stored| stored.outcome.is_err()).flat_map(Stored::tokens);
            refused
                .filter_map(|ticket| ticket.receipt)
                .for_each(|id| _ = self.state.borrow_mut().receipts.remove(&id));
            stored
        }
    }

    /// For PUBRELs. Once it ends, the client may use these ids for other messages. After an error the link must end.
    pub fn release(&self, ids: &[u16]) -> impl Future<Output = Result<(), BrokerError>> + use<> {
        let receipts = &mut self.state.borrow_mut().receipts;
        let mut logged = Vec::from_iter(ids.iter().filter_map(|&id| Some((receipts.remove(&id)??, id))));
        logged.sort_unstable();
        let release = |run: &[(u8, u16)]| {
            let (session, ids) =
                (self.session.get().expect("a stored session"), run.iter().map(|it| it.1).collect());
            self.core.call_shard(run[0].0, move |shard| {
                let logged = shard.log_mqtt(MqttRecord::Released { session, ids });
                async move {
                    shard.settled().await;
                    logged
                }
            })
        };
        let released = join_all(logged.chunk_by(|one, other| one.0 == other.0).map(release));
        async { released.await.into_iter().collect() }
    }
}
