//! What the alerts need to know of the shards.

use std::collections::BTreeMap;
use std::rc::Rc;

use rmq_guard::alert::{Disk, Lag};

use crate::api::pop::lite::Parents;
use crate::shard::{Shard, queue_of};
use crate::{BrokerError, Core, host};

/// Between yields.
const SLICE_OFFSETS: usize = 8192;

impl Core {
    pub async fn disk_readings(self: &Rc<Self>) -> Vec<Disk> {
        let mut disks = BTreeMap::new();
        for index in 0..self.catalog().shard_count() as u8 {
            let read = |shard: Rc<Shard>| async move {
                let refusal = shard.refusal.borrow().clone().or(shard.check_writable().err());
                let refuses_sends =
                    matches!(refusal, Some(BrokerError::NoSpace(_) | BrokerError::DiskLimit(_)));
                let (volume, folder) = (shard.volume().await?, shard.shared.storage.log_folder(shard.log));
                let folder = folder.parent().unwrap_or(&folder).display().to_string();
                Some(Disk { folder, used_percent: volume.used_percent(), refuses_sends })
            };
            if let Some(disk) = self.call_shard(index, read).await {
                disks.entry(disk.folder.clone()).or_insert(disk.clone()).refuses_sends |= disk.refuses_sends;
            }
        }
        disks.into_values().collect()
    }

    /// Each group that is at least `messages_min` behind on a topic.
    pub async fn lags(self: &Rc<Self>, messages_min: u64) -> Vec<Lag> {
        let mut lags = BTreeMap::<_, u64>::new();
        for index in 0..self.catalog().shard_count() as u8 {
            for (key, lag) in self.call_shard(index, Shard::lags).await {
                *lags.entry(key).or_default() += lag;
            }
        }
        let catalog = self.catalog();
        let name = |((group, topic), messages)| {
            let (group, topic) = (catalog.group_by_id(group)?, catalog.topic_by_id(topic)?);
            Some(Lag {
                group: group.config.group_name.clone(),
                topic: topic.config.topic_name.clone(),
                messages,
            })
        };
        lags.into_iter().filter(|&(_, lag)| lag >= messages_min).filter_map(name).collect()
    }
}

impl Shard {
    /// By the ids of group and topic.
    async fn lags(self: Rc<Self>) -> BTreeMap<(u32, u32), u64> {
        let (mut lags, mut parents) = (BTreeMap::new(), Parents::default());
        let mut offsets = Vec::from_iter(self.store.machine().0.offsets());
        offsets.extend(self.unread_lite_topics().await.into_iter().map(|key| (key, 0)));
        for slice in offsets.chunks(SLICE_OFFSETS) {
            for (key, offset) in slice {
                let bounds = self.store.bounds(queue_of(*key));
                if let lag @ 1.. = bounds.max_offset.saturating_sub(bounds.min_offset.max(*offset))
                    && let Some(topic) = parents.topic_of(&self, *key)
                {
                    *lags.entry((key.group, topic)).or_default() += lag;
                }
            }
            host::yield_now().await;
        }
        lags
    }
}
