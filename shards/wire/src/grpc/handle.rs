//! What a client is given to name a delivery or a transaction. Each holds all that the broker needs, so any gateway
//! can act on it, also after a restart. Clients keep them across an upgrade, so these forms must always be read.

use crate::header::ORDERED_REVIVE_QUEUE;

/// One delivery of a message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lease {
    /// The first offset that the receive took from this queue.
    pub start_offset: u64,
    pub popped_at_ms: i64,
    pub invisible_ms: i64,
    pub revive_queue: i32,
    /// 0, unless a Java broker took the message from a retry topic of the first or second kind.
    pub retry_kind: u8,
    pub queue_id: i32,
    pub offset: u64,
    pub position: u64,
}

impl Lease {
    pub fn is_ordered(&self) -> bool {
        self.revive_queue == ORDERED_REVIVE_QUEUE
    }

    pub fn hidden_until_ms(&self) -> i64 {
        self.popped_at_ms.saturating_add(self.invisible_ms)
    }
}

/// In the nine words of RocketMQ's proxy. The first eight are a Remoting ack's `extraInfo`. For a message of a lite
/// topic, the name of its light queue comes before them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReceiptHandle<'a> {
    pub broker: &'a str,
    pub lease: Lease,
    pub light_queue: Option<&'a str>,
}

impl<'a> ReceiptHandle<'a> {
    pub fn encode(&self) -> String {
        let mut text = String::with_capacity(96);
        self.write(&mut text);
        text
    }

    /// Replaces what `text` holds.
    pub fn write(&self, text: &mut String) {
        fn word(text: &mut String, number: impl itoa::Integer) {
            text.push_str(itoa::Buffer::new().format(number));
            text.push(' ');
        }
        let lease = &self.lease;
        text.clear();
        text.extend(self.light_queue.into_iter().flat_map(|name| [name, " "]));
        word(text, lease.start_offset);
        word(text, lease.popped_at_ms);
        word(text, lease.invisible_ms);
        word(text, lease.revive_queue);
        word(text, lease.retry_kind);
        text.push_str(self.broker);
        text.push(' ');
        word(text, lease.queue_id);
        word(text, lease.offset);
        word(text, lease.position);
        text.pop();
    }

    /// The broker's name may have spaces.
    pub fn decode(text: &'a str) -> Option<Self> {
        let (light_queue, text) = match text.split_once(' ') {
            Some((name, words)) if crate::lite::split(name).is_some() => (Some(name), words),
            _ => (None, text),
        };
        let mut front = text.splitn(6, ' ');
        let (start_offset, popped_at_ms) = (front.next()?.parse().ok()?, front.next()?.parse().ok()?);
        let (invisible_ms, revive_queue) = (front.next()?.parse().ok()?, front.next()?.parse().ok()?);
        let retry_kind = front.next()?.parse().ok()?;
        let mut back = front.next()?.rsplitn(4, ' ');
        let (position, offset) = (back.next()?.parse().ok()?, back.next()?.parse().ok()?);
        let queue_id = back.next()?.parse().ok()?;
        let lease = Lease {
            start_offset,
            popped_at_ms,
            invisible_ms,
            revive_queue,
            retry_kind,
            queue_id,
            offset,
            position,
        };
        Some(Self { broker: back.next()?, lease, light_queue })
    }
}

/// Names a half message, as `t1:position:offset:broker`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TransactionId<'a> {
    pub position: u64,
    /// In a Java broker's queue of half messages.
    pub offset: u64,
    pub broker: &'a str,
}

impl<'a> TransactionId<'a> {
    pub fn encode(&self) -> String {
        format!("t1:{}:{}:{}", self.position, self.offset, self.broker)
    }

    pub fn decode(text: &'a str) -> Option<Self> {
        let mut words = text.strip_prefix("t1:")?.splitn(3, ':');
        let (position, offset) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
        Some(Self { position, offset, broker: words.next()? })
    }
}
