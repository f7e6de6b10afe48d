//! Static topics: which physical queues make up each logical one.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// What one broker tells the name servers of a static topic.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MappingInfo {
    pub bname: String,
    /// The logical queues that it leads, each with its physical queue.
    pub curr_id_map: BTreeMap<i64, i64>,
    pub dirty: bool,
    pub epoch: i64,
    pub scope: String,
    pub topic: String,
    pub total_queues: i32,
}

impl MappingInfo {
    /// Each logical queue's leader. Of two that claim one, clients believe the later epoch.
    pub fn leaders<'a>(route: impl IntoIterator<Item = &'a Self>) -> BTreeMap<u32, &'a Self> {
        let mut route = Vec::from_iter(route);
        route.sort_by_key(|info| info.epoch);
        let claims = |info: &'a Self| {
            info.curr_id_map.keys().filter_map(move |&id| Some((u32::try_from(id).ok()?, info)))
        };
        let mut leaders = BTreeMap::new();
        leaders.extend(route.into_iter().flat_map(claims));
        leaders
    }
}

/// All that one broker knows of a static topic: the body of UPDATE_AND_CREATE_STATIC_TOPIC (513).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MappingDetail {
    pub bname: String,
    pub epoch: i64,
    /// The history of each logical queue that it leads or has led, oldest first. The last item leads.
    pub hosted_queues: BTreeMap<u32, Vec<MappingItem>>,
    pub scope: String,
    pub topic: String,
    pub total_queues: u32,
}

impl Default for MappingDetail {
    fn default() -> Self {
        let (bname, hosted_queues, topic) = Default::default();
        Self { bname, epoch: 0, hosted_queues, scope: "__global__".into(), topic, total_queues: 0 }
    }
}

/// One stretch of a logical queue, which is all of one physical queue.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MappingItem {
    pub bname: String,
    #[serde(rename = "gen")]
    pub generation: u32,
    /// Of the physical queue's first message; negative until the end of the item before is known.
    pub logic_offset: i64,
    pub queue_id: u32,
    /// RocketMQ's tools insist on 0.
    pub start_offset: i64,
}

impl MappingItem {
    /// Its first logical offset, once that is decided.
    pub fn start(&self) -> Option<u64> {
        self.logic_offset.try_into().ok()
    }
}
