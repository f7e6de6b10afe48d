//! Which member of the group a consumer should pull from next.

use std::future::ready;
use std::rc::Rc;

use rmq_wire::body::MASTER_ID;
use rmq_wire::message::Stamp;

use crate::{Core, Pulled};

impl Core {
    /// Ask only if [`slow_reader_bytes`](crate::Tunables::slow_reader_bytes) is set; else it is the master.
    pub async fn suggested_broker(self: &Rc<Self>, group: &str, pulled: &Pulled) -> i64 {
        let Some(slow_bytes) = self.tunables().slow_reader_bytes else { return MASTER_ID };
        let first = Stamp::read(&pulled.messages).filter(|_| pulled.next_offset < pulled.max_offset);
        let is_slow = match first.and_then(|first| Some((self.shard_of(first.position)?, first.position))) {
            Some((log, position)) => {
                let (end, shard_count) = (
                    self.call_shard(log.0, |shard| ready(shard.store.appended())).await,
                    self.catalog().shard_count(),
                );
                end.saturating_sub(position) > slow_bytes / shard_count as u64
            }
            None => false,
        };
        match self.catalog().group(group) {
            Some(group) if is_slow => group.config.which_broker_when_consume_slowly,
            Some(group) if self.master_address().is_none() => group.config.broker_id,
            _ => MASTER_ID,
        }
    }
}
