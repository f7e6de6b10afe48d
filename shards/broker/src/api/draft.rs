//! Builds a send's records, on the caller's core, and holds them to their limits.

use rmq_engine::catalog::Topic;
use rmq_engine::waits::delay::{Wait, is_committed_copy};
use rmq_store::{Drafts, QueueKey};
use rmq_wire::body::TopicFilterType;
use rmq_wire::message::{Message, property, sys_flag};

use super::compose::{Composed, Composer, Hold};
use crate::cleanup::compaction;
use crate::shard::now_ms;
use crate::{BrokerError, Core, Delivery, Payload, SendRequest, light};

impl Core {
    pub(crate) fn draft<'a>(
        &self,
        drafts: &mut Drafts,
        (topic, queue): (&Topic, QueueKey),
        send: &SendRequest,
        payloads: impl IntoIterator<Item = Result<Payload<'a>, BrokerError>>,
        suffix: &str,
    ) -> Result<(), BrokerError> {
        if send.sys_flag & sys_flag::INNER_BATCH_MASK != 0 {
            let whole = payloads.into_iter().next().expect("a batch is one payload")?;
            return self.draft_batch(drafts, (topic, queue), send, whole, suffix);
        }
        let multi_tag = topic.config.topic_filter_type == TopicFilterType::MultiTag;
        let mut scratch = self.composer.properties.borrow_mut();
        let (mut send_bytes, mut is_held) = (0, false);
        let is_special =
            send.sys_flag & sys_flag::TRANSACTION_MASK != 0 || send.delivery != Delivery::AsAsked;
        for payload in payloads {
            let payload = payload?;
            if send.sys_flag & sys_flag::HOLLOW == 0 {
                self.check_body_size(payload.body.len())?;
            }
            let Composed { properties, terms, may_wait, is_ordered, light_queues } =
                Composer::compose(payload.properties, send.add_unique_key, suffix, &mut scratch)?;
            if topic.is_compacted() {
                compaction::check_key(&terms)?;
            }
            if is_ordered {
                drafts.mark_ordered();
            }
            let mut sys_flag =
                send.sys_flag & !sys_flag::DISPATCHED | if multi_tag { sys_flag::MULTI_TAG } else { 0 };
            if !light_queues.is_empty() && light::is_dispatched(topic, light_queues)? {
                sys_flag |= sys_flag::DISPATCHED;
            }
            if may_wait
                && sys_flag & sys_flag::TRANSACTION_MASK == sys_flag::TRANSACTION_PREPARED
                && is_committed_copy(properties)
            {
                sys_flag &= !sys_flag::TRANSACTION_MASK;
            }
            let message = Message {
                queue_id: queue.queue as i32,
                flag: payload.flag,
                queue_offset: 0,
                position: 0,
                sys_flag,
                born_at_ms: send.born_at_ms,
                born_host: send.born_host,
                stored_at_ms: 0,
                store_host: self.settings().store_host,
                reconsume_times: send.reconsume_times,
                prepared_position: 0,
                body: payload.body,
                topic: send.topic,
                properties,
            };
            let hold = if may_wait || is_special { self.hold(&message, send.delivery)? } else { None };
            if is_held || (hold.is_some() && send_bytes > 0) {
                return Err(waiting_batch());
            }
            send_bytes = match hold {
                None => drafts.push(&message, &terms),
                Some(Hold { number, mark, properties }) => {
                    is_held = true;
                    drafts.hold_group(number);
                    drafts.push(
                        &Message { prepared_position: mark as u64, properties: &properties, ..message },
                        &terms,
                    )
                }
            };
            self.check_send_size(send_bytes)?;
        }
        if send_bytes == 0 {
            Err(BrokerError::IllegalMessage("the batch has no messages".into()))
        } else {
            Ok(())
        }
    }

    /// Checks a batch as a whole: its size, and the properties that were meant for all of it.
    pub fn check_envelope(&self, batch: &Payload) -> Result<(), BrokerError> {
        self.check_body_size(batch.body.len())?;
        if self.tunables().waits.delays.wait_of(batch.properties, false, now_ms())? != Wait::None {
            return Err(waiting_batch());
        }
        let of_messages = [property::INNER_MULTI_DISPATCH, property::LITE_TOPIC, property::PRIORITY];
        if let Some((name, _)) =
            property::pairs(batch.properties).find(|(name, _)| of_messages.contains(name))
        {
            return Err(BrokerError::IllegalMessage(format!(
                "{name} is set on a batch as a whole; set it on each of its messages"
            )));
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn check_send_size(&self, stored_bytes: usize) -> Result<(), BrokerError> {
        match self.composer.send_bytes_max {
            limit if stored_bytes > limit => Err(BrokerError::IllegalMessage(format!(
                "the batch takes over {limit} bytes when stored; split it"
            ))),
            _ => Ok(()),
        }
    }

    fn check_body_size(&self, bytes: usize) -> Result<(), BrokerError> {
        match self.settings().message_bytes_max {
            limit if bytes > limit => Err(BrokerError::IllegalMessage(format!(
                "the body has {bytes} bytes, and maxMessageSize is {limit}; send less, or raise that setting"
            ))),
            _ => Ok(()),
        }
    }
}

fn waiting_batch() -> BrokerError {
    BrokerError::IllegalMessage(
        "a delayed or transactional message cannot be part of a batch; send it alone".into(),
    )
}
