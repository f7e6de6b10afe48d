//! Reads a subscription's queue, in the form that devices take.

use rmq_engine::catalog::Catalog;
use rmq_wire::body::PERM_READ;
use rmq_wire::message::{Message, sys_flag, sys_flags_among};

use super::link::Link;
use super::{Outlet, topic};
use crate::{BrokerError, Core, Limit, Pulled, Queue};

const READ_BYTES: usize = 256 << 10;
/// While memory is short.
pub(super) const SMALL_READ_BYTES: usize = 16 << 10;

impl Link {
    /// It gives at least one message, whatever its size. One that the outlet has no room for is read again when it has.
    pub(super) async fn read<O: Outlet>(
        &self,
        queue: Queue,
        offset: u64,
        count: usize,
        outlet: &O,
    ) -> Result<(Pulled, O::Charge), BrokerError> {
        let mut needed = SMALL_READ_BYTES;
        loop {
            outlet.room_for(needed).await;
            let _turn = self.core.mqtt.reads.acquire().await;
            let bytes = if outlet.has_room(READ_BYTES) { READ_BYTES } else { SMALL_READ_BYTES };
            let mut pulled = self.core.read_light(queue, offset, Limit { count, bytes }).await?;
            if sys_flags_among(&pulled.messages) & sys_flag::COMPRESSED != 0 {
                inflate(&mut pulled, bytes, self.core.settings().message_bytes_max);
            }
            let read_bytes = pulled.messages.len();
            if read_bytes <= SMALL_READ_BYTES || outlet.has_room(read_bytes) {
                return Ok((pulled, outlet.charge(read_bytes)));
            }
            needed = if bytes == SMALL_READ_BYTES { read_bytes } else { SMALL_READ_BYTES };
        }
    }
}

/// Producers compress large bodies unasked, and MQTT has no way to say so. The read is cut short after about
/// `bytes_max` of work. A body that is damaged, or holds more than `body_bytes_max`, stays as it is.
#[cold]
fn inflate(pulled: &mut Pulled, bytes_max: usize, body_bytes_max: usize) {
    let (mut rest, mut records, mut wasted_bytes) = (&pulled.messages[..], Vec::new(), 0);
    while let Some(message) = Message::decode(&mut rest) {
        if records.len() + wasted_bytes >= bytes_max {
            pulled.next_offset = message.queue_offset;
            break;
        }
        let is_compressed = message.sys_flag & sys_flag::COMPRESSED != 0;
        match is_compressed.then(|| rmq_guard::mask::inflate(message.body, message.sys_flag, body_bytes_max))
        {
            Some(Ok(body)) => Message { body: &body, ..message }.encode(&mut records),
            failure => {
                wasted_bytes += failure.map_or(0, |_| body_bytes_max);
                message.encode(&mut records);
            }
        }
    }
    pulled.messages = records;
}

impl Core {
    /// Whether `brokerPermission` and the `perm` of the filter's one topic let it be read.
    pub(super) fn is_readable(&self, written: &str) -> bool {
        let parent = topic::parent_of_filter(topic::unshared(written));
        self.tunables().permission & PERM_READ != 0
            && parent.is_none_or(|it| has_read_bit(&self.catalog(), it))
    }
}

/// A filter that spans all topics cannot wait for one of them, so it passes over one that is not readable.
pub(super) fn passes_over(catalog: &Catalog, filter: &str, parent: &str) -> bool {
    topic::spans_parents(filter) && !has_read_bit(catalog, parent)
}

fn has_read_bit(catalog: &Catalog, parent: &str) -> bool {
    catalog.topic(parent).is_none_or(|topic| topic.config.perm & PERM_READ != 0)
}
