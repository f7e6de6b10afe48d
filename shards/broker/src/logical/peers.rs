//! What one broker asks another about a static topic. All ids and offsets here are physical, but for a send's queue.

use std::rc::Rc;

use rmq_wire::body::{MappingDetail, MappingInfo};
use rmq_wire::message::Message;

use crate::{Boundary, BrokerError, Core, Pulled};

/// A physical queue on another broker.
#[derive(Clone, Copy, Debug)]
pub struct Part<'a> {
    pub broker: &'a str,
    pub topic: &'a str,
    pub queue_id: u32,
}

#[derive(Clone, Copy, Debug)]
pub enum Inquiry<'a> {
    MinOffset,
    /// Of a fenced queue, it is final.
    MaxOffset,
    OffsetAt(i64, Boundary),
    /// In milliseconds; `None` for an empty queue.
    EarliestTime,
    /// As [`Core::group_offset`].
    GroupOffset {
        group: &'a str,
        young_from_start: bool,
    },
    /// Gives the offset once it is committed, or `None` if that broker has no such group.
    Commit {
        group: &'a str,
        offset: u64,
    },
}

/// The way to other groups' masters. An error is text for the operator.
pub trait Peers {
    fn ask(&self, part: Part, inquiry: Inquiry) -> impl Future<Output = Result<Option<u64>, String>>;
    /// At once, and with no filter.
    fn pull(
        &self,
        part: Part,
        group: &str,
        offset: u64,
        count_max: usize,
    ) -> impl Future<Output = Result<Pulled, String>>;
    /// At least the groups that have an offset in the topic.
    fn readers(&self, broker: &str, topic: &str) -> impl Future<Output = Result<Vec<String>, String>>;
    fn mapping(&self, broker: &str, topic: &str) -> impl Future<Output = Result<MappingDetail, String>>;
    /// What the name servers have been told. It is empty if there are none.
    fn route(&self, topic: &str) -> impl Future<Output = Result<Vec<MappingInfo>, String>>;
    /// Ends when the message is stored in the logical queue that it names. Sends leave in the order of their first polls.
    fn send(&self, broker: &str, message: Message) -> impl Future<Output = Result<(), String>>;
}

impl Core {
    /// This broker's own answer.
    pub(crate) async fn answer(
        self: &Rc<Self>,
        topic: &str,
        queue_id: u32,
        inquiry: Inquiry<'_>,
    ) -> Result<Option<u64>, BrokerError> {
        let queue = self.queue(topic, queue_id as i32)?;
        Ok(match inquiry {
            Inquiry::MinOffset => Some(self.bounds(queue).await.min_offset),
            Inquiry::MaxOffset => {
                if self.catalog().mapping(topic).is_some_and(|mapping| mapping.is_fenced(queue_id)) {
                    self.settle_fences(topic).await;
                }
                Some(self.bounds(queue).await.max_offset)
            }
            Inquiry::OffsetAt(time_ms, boundary) => {
                Some(self.offset_at_time(queue, time_ms, boundary).await?)
            }
            Inquiry::EarliestTime => self.earliest_store_time(queue).await?.map(|time_ms| time_ms as u64),
            Inquiry::GroupOffset { group, young_from_start } => {
                self.group_offset(group, queue, young_from_start).await
            }
            Inquiry::Commit { group, offset } => match self.commit_offset(group, queue, offset).await {
                Err(BrokerError::NoGroup(_)) => None,
                committed => committed.map(|()| Some(offset))?,
            },
        })
    }
}
