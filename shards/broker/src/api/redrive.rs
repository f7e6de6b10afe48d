//! Giving a dead letter another life. The letter itself stays until retention takes it.

use std::rc::Rc;

use rmq_wire::body::TopicConfig;
use rmq_wire::message::{Message, property};
use rmq_wire::name;

use crate::waits::decode;
use crate::{BrokerError, Core, Delivery, Durability};

/// What made it a retry, or would make it wait or die again at once.
const SPENT: [&str; 3] = [property::DELAY, "RECONSUME_TIME", "MAX_RECONSUME_TIMES"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    /// The group's retry topic, which only its push consumers read.
    Group,
    /// A topic, where every group gets it.
    Topic(String),
}

impl Core {
    /// Stores a copy of one of the group's dead letters, with no failures counted. A sensitive message's copy still
    /// ends with its original.
    pub async fn redrive(
        self: &Rc<Self>,
        group: &str,
        position: u64,
        destination: &Destination,
    ) -> Result<Durability, BrokerError> {
        if self.is_follower() {
            return Err(BrokerError::NotMaster);
        }
        let retry_queues =
            self.catalog().group(group).map(|group| group.config.retry_queue_nums.max(1) as u32);
        let retry_queues = retry_queues.ok_or_else(|| BrokerError::NoGroup(group.to_owned()))?;
        let found = self.find_message(position).await?.filter(|found| !found.queue.is_held());
        let found = found.ok_or(BrokerError::NoMessage(position))?;
        let letter = decode(&found.message);
        if letter.topic.strip_prefix(name::DEAD_LETTER_PREFIX) != Some(group) {
            return Err(BrokerError::Forbidden(format!(
                "the message is not a dead letter of the group {group}"
            )));
        }
        let (topic, properties) = match destination {
            Destination::Group => {
                let topic = format!("{}{group}", name::RETRY_PREFIX);
                self.ensure_topic(TopicConfig::new(&topic, retry_queues)).await?;
                (topic, property::edited(letter.properties, &SPENT, &[]))
            }
            // A copy that is stored at once may go anywhere, the audit trail included.
            Destination::Topic(topic) if name::is_internal_topic(topic) => {
                return Err(BrokerError::Forbidden(format!(
                    "{topic} is a system topic; redrive to the group"
                )));
            }
            Destination::Topic(topic) => {
                let dropped = [&SPENT[..], &[property::RETRY_TOPIC]].concat();
                (topic.clone(), property::edited(letter.properties, &dropped, &[]))
            }
        };
        let copy =
            Message { topic: &topic, queue_id: -1, reconsume_times: 0, properties: &properties, ..letter };
        self.resend_copy(copy, (found.queue.topic, &letter), Delivery::AtOnce).await
    }
}
