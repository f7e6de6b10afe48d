//! A logical queue's offsets, and each group's place among them.
//!
//! As in RocketMQ, a group's offset is a physical one, on the broker of the item that it is in. The newest item in which
//! the group is past 0 says where it stands. So a reset that each broker makes in its own queues comes out right.

use rmq_wire::body::MappingItem;

use super::{Inquiry, LogicalQueue, Peers, Site, logical};
use crate::{Boundary, BrokerError};

impl<P: Peers> Site<'_, P> {
    pub(super) async fn stored_offset(
        &self,
        item: &MappingItem,
        group: &str,
    ) -> Result<Option<u64>, BrokerError> {
        self.ask(item, Inquiry::GroupOffset { group, young_from_start: false }).await
    }
}

impl<P: Peers> LogicalQueue<'_, P> {
    pub async fn min_offset(&self) -> Result<u64, BrokerError> {
        self.logical_answer(&self.items()[0], Inquiry::MinOffset).await
    }

    pub async fn max_offset(&self) -> Result<u64, BrokerError> {
        self.logical_answer(&self.items()[self.items().len() - 1], Inquiry::MaxOffset).await
    }

    pub async fn earliest_store_time(&self) -> Result<Option<i64>, BrokerError> {
        for item in self.items() {
            if let Some(time_ms) = self.site.ask(item, Inquiry::EarliestTime).await? {
                return Ok(Some(time_ms as i64));
            }
        }
        Ok(None)
    }

    /// It looks from the newest item back, so that a recent time needs no other broker.
    pub async fn offset_at_time(&self, time_ms: i64, boundary: Boundary) -> Result<u64, BrokerError> {
        let (mut found, inquiry) = (None, Inquiry::OffsetAt(time_ms, boundary));
        for item in self.items().iter().rev() {
            let Some(earliest_ms) = self.site.ask(item, Inquiry::EarliestTime).await? else { continue };
            let offset = self.site.offset(item, inquiry).await?;
            let is_past_end = boundary == Boundary::Lower
                && found.is_some()
                && offset >= self.site.offset(item, Inquiry::MaxOffset).await?;
            if !is_past_end {
                found = Some(logical(item, offset));
            }
            if (earliest_ms as i64).saturating_add((boundary == Boundary::Lower).into()) <= time_ms {
                break;
            }
        }
        match found {
            Some(offset) => Ok(offset),
            None => self.max_offset().await,
        }
    }

    /// It fails while a broker that may have a say does not answer. Guessing would skip that broker's messages.
    pub async fn group_offset(
        &self,
        group: &str,
        young_from_start: bool,
    ) -> Result<Option<u64>, BrokerError> {
        let mut found = None;
        for item in self.items().iter().rev() {
            match self.site.stored_offset(item, group).await? {
                Some(0) => found = Some(logical(item, 0)),
                Some(offset) => return Ok(Some(logical(item, offset))),
                None => {}
            }
        }
        if found.is_some() || !young_from_start {
            return Ok(found);
        }
        let first = &self.items()[0];
        let offset = self.site.ask(first, Inquiry::GroupOffset { group, young_from_start }).await?;
        Ok(offset.map(|offset| logical(first, offset)))
    }

    /// One that fails half way leaves the group where it was, or further back.
    pub async fn commit_offset(&self, group: &str, offset: i64) -> Result<(), BrokerError> {
        let commit = async |item: &MappingItem, offset| {
            let committed = self.site.ask(item, Inquiry::Commit { group, offset }).await?;
            committed.ok_or_else(|| BrokerError::NoGroup(group.to_owned()))
        };
        let (items, index) = (self.items(), self.index_of(offset));
        let mut committed = commit(&items[index], (offset - items[index].logic_offset).max(0) as u64).await?;
        // At an item's start the one before has the say, and after a step back no later one may.
        for item in items[..index].iter().rev() {
            if committed > 0 {
                break;
            }
            let end = self.site.offset(item, Inquiry::MaxOffset).await?;
            committed = self.site.offset(item, Inquiry::Commit { group, offset: end }).await?;
        }
        for item in &items[index + 1..] {
            if self.site.stored_offset(item, group).await? > Some(0) {
                commit(item, 0).await?;
            }
        }
        Ok(())
    }

    async fn logical_answer(&self, item: &MappingItem, inquiry: Inquiry<'_>) -> Result<u64, BrokerError> {
        Ok(logical(item, self.site.offset(item, inquiry).await?))
    }
}
