//! Static topics. A logical queue is a row of physical queues, on any brokers, of which the last takes its sends.
//! The broker that has the last serves all of it, and asks the others for what they hold. `docs/topics.md` has
//! the rules.

mod lane;
mod late;
mod offsets;
mod peers;
mod pull;
mod upkeep;

use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::{OptionFuture, join, join_all};
pub(crate) use lane::Lane;
pub(crate) use late::is_late;
pub use peers::{Inquiry, Part, Peers};
use rmq_engine::catalog::{Catalog, CatalogError, Mapping};
use rmq_wire::body::{MappingDetail, MappingItem, TopicConfig};

use crate::api::find_topic;
use crate::core::HOME;
use crate::{BrokerError, Core, Counted, Queue};

/// A logical queue that this broker leads, as it was mapped when the request began.
pub struct LogicalQueue<'a, P> {
    site: Site<'a, P>,
    id: u32,
}

/// One static topic, seen from this broker.
struct Site<'a, P> {
    core: &'a Rc<Core>,
    peers: &'a P,
    mapping: Arc<Mapping>,
}

impl Core {
    pub async fn put_static_topic(
        self: &Rc<Self>,
        config: TopicConfig,
        detail: MappingDetail,
        force: bool,
    ) -> Result<(), BrokerError> {
        let name = &self.settings().broker_name;
        if detail.bname != *name {
            return Err(
                CatalogError::Invalid(format!("the mapping is for another broker than {name}")).into()
            );
        }
        let change = self.change_catalog(move |catalog| catalog.put_static_topic(config, detail, force));
        self.timed(|succeeded| Counted::TopicPut { succeeded }, change).await.map(drop)
    }

    pub fn logical_queue<'a, P: Peers>(
        self: &'a Rc<Self>,
        peers: &'a P,
        topic: &str,
        id: i32,
    ) -> Result<LogicalQueue<'a, P>, BrokerError> {
        let mapping = find_topic(&self.catalog(), topic)?.mapping.clone();
        let led = mapping.zip(u32::try_from(id).ok()).filter(|(mapping, id)| mapping.led(*id).is_some());
        let (mapping, id) = led.ok_or_else(|| BrokerError::NotLeader { topic: topic.into(), queue: id })?;
        Ok(LogicalQueue { site: Site { core: self, peers, mapping }, id })
    }

    /// The queue that stands for `queue_id` in a lock. In a static topic that is a logical id, and only its leader has one.
    pub fn lockable_queue(&self, topic: &str, queue_id: i32) -> Option<Queue> {
        let queue_id = match self.catalog().mapping(topic) {
            Some(mapping) => mapping.led(queue_id.try_into().ok()?)?.last()?.queue_id as i32,
            None => queue_id,
        };
        self.queue(topic, queue_id).ok()
    }

    /// For a physical queue's id that the broker has kept, and is to send to again.
    pub(crate) fn id_for_sends(&self, topic: &str, queue_id: i32) -> i32 {
        let logical_id = self.catalog().mapping(topic).and_then(|it| it.logical_id(queue_id as u32));
        logical_id.map_or(queue_id, |id| id as i32)
    }

    /// Ends when the topic's fenced queues show their last offsets. A send may have slipped in just before its fence.
    pub async fn settle_fences(self: &Rc<Self>, topic: &str) {
        let catalog = self.shared.catalog.load_full();
        let Some((topic, mapping)) = catalog.topic(topic).zip(catalog.mapping(topic)) else { return };
        #[cfg(test)]
        if crate::sim::Bug::ReadFenceEarly.is_planted() {
            return;
        }
        let shards = mapping.fenced_queues().map(|(queue_id, _)| topic.placement[queue_id as usize]);
        let settle = |shard| self.call_shard(shard, |shard| async move { shard.settled().await });
        join_all(std::collections::BTreeSet::from_iter(shards).into_iter().map(settle)).await;
    }

    /// A master's own work for its static topics. Run it on every core, for as long as that serves clients.
    pub async fn keep_static_topics(self: &Rc<Self>, peers: &impl Peers) {
        if !self.is_follower() {
            self.await_catalog(Catalog::has_static_topics).await;
            self.online().await;
            let forwards = self.shards.get().into_iter().flatten().map(|shard| shard.forward_late(peers));
            let upkeep = (self.index() == HOME).then(|| self.keep_mappings(peers));
            join(join_all(forwards), OptionFuture::from(upkeep)).await;
        }
        std::future::pending().await
    }
}

impl<P: Peers> Site<'_, P> {
    fn topic(&self) -> &str {
        &self.mapping.detail.topic
    }

    fn is_here(&self, item: &MappingItem) -> bool {
        item.bname == self.mapping.detail.bname
    }

    fn part<'a>(&'a self, item: &'a MappingItem) -> Part<'a> {
        Part { broker: &item.bname, topic: self.topic(), queue_id: item.queue_id }
    }

    async fn ask(&self, item: &MappingItem, inquiry: Inquiry<'_>) -> Result<Option<u64>, BrokerError> {
        match self.is_here(item) {
            true => self.core.answer(self.topic(), item.queue_id, inquiry).await,
            false => self.peers.ask(self.part(item), inquiry).await.map_err(unanswered(&item.bname)),
        }
    }

    /// For an inquiry whose answer is a physical offset.
    async fn offset(&self, item: &MappingItem, inquiry: Inquiry<'_>) -> Result<u64, BrokerError> {
        Ok(self.ask(item, inquiry).await?.unwrap_or(0))
    }
}

impl<P: Peers> LogicalQueue<'_, P> {
    fn history(&self) -> &[MappingItem] {
        &self.site.mapping.detail.hosted_queues[&self.id]
    }

    /// Those whose start is decided, of which there is at least one. The last has no message before that.
    fn items(&self) -> &[MappingItem] {
        let history = self.history();
        &history[..history.partition_point(|item| item.start().is_some())]
    }

    /// The physical queue that takes the sends.
    pub fn queue_id(&self) -> i32 {
        self.history()[self.history().len() - 1].queue_id as i32
    }

    /// The item that has `offset`, or else the first.
    fn index_of(&self, offset: i64) -> usize {
        self.items().partition_point(|item| item.logic_offset <= offset).saturating_sub(1)
    }
}

/// For an item whose start is decided. Another broker may have given the physical offset.
fn logical(item: &MappingItem, offset: u64) -> u64 {
    (item.logic_offset as u64).saturating_add(offset).min(i64::MAX as u64)
}

fn unanswered(broker: &str) -> impl FnOnce(String) -> BrokerError {
    move |cause| BrokerError::PeerFailed { broker: broker.into(), cause }
}
