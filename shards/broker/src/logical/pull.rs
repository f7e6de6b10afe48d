//! Reading a logical queue. One pull reads one item, so that one number turns its records' offsets into logical ones.

use std::sync::Arc;
use std::time::Duration;

use futures_lite::FutureExt;
use rmq_wire::body::MappingItem;
use rmq_wire::message::Message;

use super::{LogicalQueue, Peers, logical, unanswered};
use crate::filters::sift;
use crate::{BrokerError, Catalog, Filter, Pull, PullStatus, Pulled, host};

/// How long a pull waits at the end of the old leader's messages, in the middle of a move.
const MOVE_POLL: Duration = Duration::from_millis(200);

impl<P: Peers> LogicalQueue<'_, P> {
    /// `pull` has a logical offset, and `group`'s leave to read [`Self::queue_id`]. The result's offsets are logical.
    /// Its records' are physical, and lack the number that comes with it.
    pub async fn pull(
        &self,
        group: &str,
        pull: &Pull,
        bytes_granted: usize,
    ) -> Result<(Pulled, u64), BrokerError> {
        let (items, index) = (self.items(), self.index_of(pull.offset));
        let (item, next) = (&items[index], items.get(index + 1));
        let offset = pull.offset.saturating_sub(item.logic_offset);
        let mut pulled = self.read(item, group, &Pull { offset, ..pull.clone() }, bytes_granted).await?;

        let Pulled { status, next_offset, min_offset, max_offset, .. } = pulled;
        let is_at_end = matches!(status, PullStatus::NothingNew | PullStatus::OffsetMoved)
            && u64::try_from(offset).is_ok_and(|offset| offset >= max_offset && next_offset >= max_offset);
        // The next item has a start only once this one is complete, which a follower's copy need not be.
        let may_pass = is_at_end && !(self.site.is_here(item) && self.site.core.is_follower());
        (pulled.status, pulled.next_offset) = match next.filter(|_| may_pass) {
            Some(next) => (PullStatus::NoMatch, logical(next, 0)),
            // What has expired in the middle of a queue is a gap like any other.
            None if status == PullStatus::OffsetMoved && index > 0 && (offset as u64) < min_offset => {
                (PullStatus::NoMatch, logical(item, next_offset))
            }
            None => (status, logical(item, next_offset)),
        };
        pulled.min_offset = logical(&items[0], if index == 0 { min_offset } else { 0 });
        pulled.max_offset = logical(item, max_offset).max(logical(&items[items.len() - 1], 0));
        Ok((pulled, logical(item, 0)))
    }

    async fn read(
        &self,
        item: &MappingItem,
        group: &str,
        pull: &Pull,
        bytes_granted: usize,
    ) -> Result<Pulled, BrokerError> {
        let site = &self.site;
        if site.is_here(item) {
            let consumer = site.core.consumer(group, site.topic(), item.queue_id as i32).await?;
            return site.core.pull(&Pull { consumer, ..pull.clone() }, bytes_granted).await;
        }
        let asked = site.peers.pull(site.part(item), group, pull.offset.max(0) as u64, pull.count_max);
        let mut pulled = asked.await.map_err(unanswered(&item.bname))?;
        if pull.offset < 0 {
            let (status, next_offset) = (PullStatus::OffsetMoved, pulled.min_offset);
            return Ok(Pulled { status, next_offset, messages: Vec::new(), ..pulled });
        }
        if pulled.status == PullStatus::Found && !matches!(pull.filter, Filter::All) {
            sift(&pull.filter, &mut pulled.messages).await;
            pulled.status = if pulled.messages.is_empty() { PullStatus::NoMatch } else { PullStatus::Found };
        }
        keep_to_grant(&mut pulled, bytes_granted);
        Ok(pulled)
    }

    /// For an offset that rides on a pull. One in an earlier item is left to the consumer's next commit.
    pub fn note_progress(&self, pull: &Pull, offset: i64) {
        if let Some(start) = self.own_start().filter(|&start| offset > start) {
            self.site.core.note_progress(
                pull.consumer,
                (offset - start) as u64,
                pull.offset.saturating_sub(start),
            );
        }
    }

    /// Ends when a pull that found nothing new is worth making again.
    pub async fn await_message(&self, pull: &Pull) {
        let (core, mapping) = (self.site.core, &self.site.mapping);
        let arrived = async {
            match self.own_start().filter(|&start| pull.offset >= start) {
                Some(start) => {
                    core.await_message(&Pull { offset: pull.offset - start, ..pull.clone() }).await
                }
                None => host::sleep(MOVE_POLL).await,
            }
        };
        let is_remapped = |catalog: &Catalog| {
            catalog.mapping(self.site.topic()).is_none_or(|now| !Arc::ptr_eq(now, mapping))
        };
        arrived.or(core.await_catalog(is_remapped)).await;
    }

    fn own_start(&self) -> Option<i64> {
        self.history().last()?.start().map(|start| start as i64)
    }
}

/// Another broker cannot be told how much memory is set aside for its reply, and a client may be slow to take that.
fn keep_to_grant(pulled: &mut Pulled, bytes_granted: usize) {
    let (mut rest, mut kept) = (&pulled.messages[..], 0);
    while let Some(Message { queue_offset, .. }) = Message::decode(&mut rest) {
        let end = pulled.messages.len() - rest.len();
        if end > bytes_granted {
            pulled.status = if kept == 0 { PullStatus::NeedsGrant(end) } else { pulled.status };
            pulled.next_offset = queue_offset;
            pulled.messages = pulled.messages[..kept].to_vec();
            return;
        }
        kept = end;
    }
}

#[test]
fn what_another_broker_gives_beyond_the_grant_is_left_for_the_next_pull() {
    let mut records = Vec::new();
    for queue_offset in [4, 5, 7] {
        Message { queue_offset, body: &[0; 900], ..Message::default() }.encode(&mut records);
    }
    let size = records.len() / 3;
    let within = |bytes_granted| {
        let (status, messages) = (PullStatus::Found, records.clone());
        let mut pulled = Pulled { status, messages, next_offset: 9, min_offset: 0, max_offset: 9 };
        keep_to_grant(&mut pulled, bytes_granted);
        (pulled.status, pulled.messages.len(), pulled.next_offset)
    };
    assert_eq!(within(3 * size), (PullStatus::Found, 3 * size, 9));
    assert_eq!(within(3 * size - 1), (PullStatus::Found, 2 * size, 7));
    assert_eq!(within(size - 1), (PullStatus::NeedsGrant(size), 0, 4));
}
