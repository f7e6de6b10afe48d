//! Batch queues: a batch is stored as it was sent, in one record, and is taken apart only for readers that need that.

use std::rc::Rc;

use rmq_engine::catalog::Topic;
use rmq_store::{BatchTerms, Drafts, LogId, QueueKey, Read, ReadRequest, Terms};
use rmq_wire::grpc::property::is_reserved;
use rmq_wire::message::batch::BatchItem;
use rmq_wire::message::inner::{COUNT_MAX, INNER_NUM};
use rmq_wire::message::{Message, PROPERTIES_BYTES_MAX, property, sys_flag};
use rmq_wire::{body, tag};

use crate::api::compose::check_length;
use crate::waits::decode;
use crate::{BrokerError, Core, Payload, SendRequest};

/// A larger batch becomes several records, since whoever wants one message must read all of its record.
const RECORD_BODY_BYTES_MAX: usize = 128 << 10;

impl<'a> Payload<'a> {
    /// The messages of a batch, one by one.
    pub fn items(self) -> impl Iterator<Item = Result<Self, BrokerError>> {
        let mut rest = self.body;
        std::iter::from_fn(move || (!rest.is_empty()).then(|| next_item(&mut rest)))
    }
}

#[inline]
fn next_item<'a>(batch: &mut &'a [u8]) -> Result<Payload<'a>, BrokerError> {
    let item = BatchItem::decode(batch)
        .ok_or_else(|| BrokerError::IllegalMessage("the batch ends inside a message".into()))?;
    let properties = str::from_utf8(item.properties).map_err(|_| {
        BrokerError::IllegalMessage("a message of the batch has properties that are not UTF-8".into())
    })?;
    Ok(Payload { flag: item.flag, body: item.body, properties })
}

/// Cuts a batch into the bodies of its records. `None` if it is malformed, or if a message has a property that may mean
/// something to the broker, or lacks a unique key by which a send-back can tell it from its record's first.
fn cut(mut rest: &[u8], properties_bytes_max: usize) -> Option<Vec<(&[u8], BatchTerms<'_>)>> {
    let mut records = Vec::new();
    while !rest.is_empty() {
        let (all, mut batch, mut first_key) = (rest, BatchTerms::default(), "");
        while !rest.is_empty() && batch.count() < COUNT_MAX {
            let mut after = rest;
            let (Payload { properties, .. }, mut terms) = (next_item(&mut after).ok()?, Terms::default());
            if all.len() - after.len() > RECORD_BODY_BYTES_MAX && batch.count() > 0 {
                break;
            }
            let mut is_plain = |(name, value)| {
                terms.note(name, value)
                    || name == property::WAIT
                    || !(name.starts_with('_') || name.starts_with("INNER_") || is_reserved(name))
            };
            if !property::pairs(properties).all(&mut is_plain)
                || terms.unique_key.is_empty()
                || terms.unique_key == first_key
                || properties.len() > properties_bytes_max
            {
                return None;
            }
            if batch.count() == 0 {
                first_key = terms.unique_key;
            }
            batch.add(terms);
            rest = after;
        }
        records.push((&all[..all.len() - rest.len()], batch));
    }
    Some(records).filter(|records| !records.is_empty())
}

impl Core {
    /// Like `draft`, for a send that has the inner-batch flags. What cannot stay whole is drafted message by message.
    pub(crate) fn draft_batch(
        &self,
        drafts: &mut Drafts,
        (topic, queue): (&Topic, QueueKey),
        send: &SendRequest,
        whole: Payload,
        suffix: &str,
    ) -> Result<(), BrokerError> {
        if send.sys_flag != sys_flag::INNER_BATCH_MASK || !topic.keeps_batches() {
            return Err(BrokerError::InnerBatchFlags);
        }
        let id = property::last(whole.properties, property::UNIQ_KEY).filter(|_| send.reconsume_times == 0);
        let records = id.and_then(|_| cut(whole.body, PROPERTIES_BYTES_MAX - 1 - suffix.len()));
        let Some(records) = records else {
            let send = SendRequest { sys_flag: 0, ..*send };
            return self.draft(drafts, (topic, queue), &send, whole.items(), suffix);
        };
        let multi_tag = topic.config.topic_filter_type == body::TopicFilterType::MultiTag;
        let (mut properties, mut id) = (self.composer.properties.borrow_mut(), id);
        for (body, terms) in records {
            properties.clear();
            property::push(&mut properties, INNER_NUM, &terms.count().to_string());
            id.take().inspect(|id| property::push(&mut properties, property::UNIQ_KEY, id));
            properties.push_str(suffix);
            check_length(&properties, PROPERTIES_BYTES_MAX)?;
            let record = Message {
                queue_id: queue.queue as i32,
                flag: whole.flag,
                sys_flag: send.sys_flag | if multi_tag { sys_flag::MULTI_TAG } else { 0 },
                born_at_ms: send.born_at_ms,
                born_host: send.born_host,
                store_host: self.settings().store_host,
                body,
                topic: send.topic,
                properties: &properties,
                ..Message::default()
            };
            self.check_send_size(drafts.push_batch(&record, &terms))?;
        }
        Ok(())
    }

    /// The batch whose first message is at `position`, as it is stored.
    async fn batch_at(self: &Rc<Self>, position: u64) -> Result<Option<Vec<u8>>, BrokerError> {
        let Some(LogId(shard)) = self.shard_of(position) else { return Ok(None) };
        self.call_shard(shard, move |shard| async move {
            let found = shard.store.batch_at(position).await.map_err(|error| shard.read_fault(error))?;
            Ok(found.map(|found| found.message))
        })
        .await
    }

    /// What [`Core::find_by_key`] has found at `position`: a message or, as in RocketMQ, the batch whose own key it is.
    pub async fn record_with_key(
        self: &Rc<Self>,
        position: u64,
        key: &str,
    ) -> Result<Option<Vec<u8>>, BrokerError> {
        let Some(message) = self.message_at(position).await? else { return Ok(None) };
        if Terms::of(decode(&message).properties).keys().any(|own| own == key.as_bytes()) {
            return Ok(Some(message));
        }
        Ok(self.batch_at(position).await?.or(Some(message)))
    }

    /// Where the messages with `unique_key` are, if a batch starts at `position`.
    pub(crate) async fn positions_in_batch(
        self: &Rc<Self>,
        position: u64,
        unique_key: &str,
    ) -> Result<Vec<u64>, BrokerError> {
        let Some(batch) = self.batch_at(position).await? else { return Ok(Vec::new()) };
        let mut positions = Vec::new();
        decode(&batch).unpack(0, |message| {
            let is_meant = message.property(property::UNIQ_KEY) == Some(unique_key);
            positions.extend(is_meant.then_some(message.position));
            Ok::<_, BrokerError>(())
        })?;
        Ok(positions)
    }
}

/// What a reader can take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Packing {
    Messages,
    /// Whole batches too, which may hold more messages than it asked for.
    Batches,
}

/// Holds a read that has batches to the request's offset, limits and tags, which the store applies only to whole records.
pub(crate) fn unpack(read: &mut Read, request: &ReadRequest, packing: Packing, wants: impl Fn(i32) -> bool) {
    let is_whole = |first: Message| first.queue_offset >= request.offset;
    if packing == Packing::Batches && Message::decode(&mut &read.messages[..]).is_some_and(is_whole) {
        return;
    }
    let ReadRequest { from_memory, from_disk, bytes_granted, .. } = *request;
    let bytes_max = from_memory.bytes.max(from_disk.bytes).min(bytes_granted);
    let (mut count_left, records) =
        (from_memory.count.max(from_disk.count), std::mem::take(&mut read.messages));
    let (mut rest, out) = (&records[..], &mut read.messages);
    // Gives the offset of the first message that does not fit.
    let mut add = |message: &Message| {
        if count_left == 0 {
            return Err(message.queue_offset);
        }
        if wants(tag::hash(message.property(property::TAGS).unwrap_or_default())) {
            let start = out.len();
            message.encode(out);
            if out.len() > bytes_max && start > 0 {
                out.truncate(start);
                return Err(message.queue_offset);
            }
            count_left -= 1;
        }
        Ok(())
    };
    while let Some(record) = Message::decode(&mut rest) {
        // A reader that began inside a batch gets back into step with the next.
        let added = match packing == Packing::Batches && is_whole(record) {
            true => Err(record.queue_offset),
            false => record.unpack(request.offset, &mut add),
        };
        if let Err(next_offset) = added {
            read.next_offset = next_offset;
            break;
        }
    }
    // A reply is charged for its length.
    read.messages.shrink_to_fit();
}
