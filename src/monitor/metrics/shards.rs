//! The metrics of shards, their disks and their followers.

use std::collections::BTreeMap;

use rmq_broker::{CacheGauges, Gauges, ShardGauges};
use rmq_guard::alert::Replicas;

use super::text::{Buckets, Labels, Page};

type Read = fn(&ShardGauges) -> u64;

#[rustfmt::skip]
const BY_SHARD: [(&str, &str, Read); 12] = [
    ("rmq_shard_appended_messages_total", "Messages appended, with the broker's own copies.", |it| it.store.counts.messages_appended),
    ("rmq_shard_appended_bytes_total", "Bytes of those messages.", |it| it.store.counts.message_bytes_appended),
    ("rmq_shard_read_bytes_total", "Bytes of messages read for consumers.", |it| it.store.counts.bytes_read),
    ("rmq_shard_compacted_messages_total", "Messages that compaction has removed, on a master.", |it| it.store.counts.messages_compacted),
    ("rmq_shard_log_writes_total", "Writes to the log.", |it| it.store.counts.writes),
    ("rmq_shard_log_written_bytes_total", "Bytes of those writes, in whole blocks.", |it| it.store.counts.bytes_written),
    ("rmq_shard_unsynced_bytes", "Appended, and not yet synced.", |it| it.store.unsynced_bytes),
    ("rmq_shard_uncommitted_bytes", "Written, and waiting for replicas.", |it| it.store.uncommitted_bytes),
    ("rmq_shard_segments", "Segments of the log.", |it| it.store.segment_count),
    ("rmq_shard_queues", "Queues that are in use.", |it| it.store.queue_count),
    ("rmq_shard_refusing_sends", "1 while a master's disk or replicas make it refuse sends.", |it| it.refusal.is_some().into()),
    ("rmq_shard_damaged", "1 if a read has met damage in the log.", |it| it.is_damaged.into()),
];

pub(super) fn storage_labels() -> Labels {
    Labels::of([("storage_type", "local"), ("storage_medium", "disk")])
}

pub(super) async fn write(page: &mut Page, gauges: &Gauges) {
    let shards = Vec::from_iter(gauges.shards.iter().map(|it| (Labels::one("shard", it.index), it)));
    for (name, help, read) in BY_SHARD {
        page.add(name, help, shards.iter().map(|(labels, it)| (labels, read(it)))).await;
    }
    let syncs = shards.iter().map(|(labels, it)| (labels, it.store.counts.sync_latency));
    page.histogram("rmq_shard_sync_seconds", "Each sync of the log.", Buckets::SECONDS, syncs).await;
    let sends =
        gauges.cores.iter().enumerate().map(|(core, it)| (Labels::one("core", core), it.send_latency));
    page.histogram("rmq_shard_send_seconds", "From a send's check to its commit.", Buckets::SECONDS, sends)
        .await;

    let reads = shards.iter().flat_map(|(labels, it)| {
        let counts = &it.store.counts;
        [("memory", counts.messages_read_from_memory), ("disk", counts.messages_read_from_disk)]
            .map(|(source, count)| (labels.and("source", source), count))
    });
    page.add("rmq_shard_read_messages_total", "Messages read for consumers.", reads).await;
    let caches = |read: fn(CacheGauges) -> u64| {
        shards.iter().flat_map(move |(labels, ShardGauges { store, .. })| {
            [("tail", store.tail_cache), ("index", store.index_cache), ("backlog", store.backlog_cache)]
                .map(|(name, cache)| (labels.and("cache", name), read(cache)))
        })
    };
    page.add("rmq_shard_cache_bytes", "What a cache holds.", caches(|it| it.bytes)).await;
    page.add("rmq_shard_cache_limit_bytes", "What it may hold.", caches(|it| it.bytes_max)).await;

    let disks = || shards.iter().filter_map(|(labels, it)| Some((labels, it.disk?)));
    let (used, free) = (disks().map(|it| (it.0, it.1.used_bytes)), disks().map(|it| (it.0, it.1.free_bytes)));
    page.add("rmq_shard_disk_used_bytes", "Used on the shard's file system.", used).await;
    page.add("rmq_shard_disk_free_bytes", "Free on the shard's file system.", free).await;
    let lags = shards.iter().flat_map(|(labels, it)| {
        it.follower_lags.iter().map(|&(follower, bytes)| (labels.and("follower", follower), bytes))
    });
    page.add("rmq_shard_replica_lag_bytes", "What a linked follower lacks of the master's log.", lags).await;
    storage(page, &gauges.shards).await;
}

async fn storage(page: &mut Page, shards: &[ShardGauges]) {
    let row = |value: Option<u64>| value.map(|value| (storage_labels(), value));
    let devices =
        BTreeMap::from_iter(shards.iter().filter_map(|it| it.disk).map(|it| (it.device, it.used_bytes)));
    let used = devices.into_values().reduce(|sum, more| sum + more);
    page.add("rocketmq_storage_size[bytes]", "Used on the store's file systems.", row(used)).await;
    let unsynced = shards.iter().map(|it| it.store.unsynced_bytes).sum();
    page.add("rocketmq_storage_flush_behind_bytes", "Appended, and not yet synced.", row(Some(unsynced)))
        .await;
    let now_ms = rmq_runtime::now_ms();
    let age = shards.iter().filter_map(|it| it.oldest_stored_ms).min().map(|it| (now_ms - it).max(0) as u64);
    let help = "The age of the oldest message in the store.";
    page.add("rocketmq_storage_message_reserve_time[milliseconds]", help, row(age)).await;
}

pub(super) async fn replicas(page: &mut Page, replicas: Replicas) {
    let is_follower = matches!(replicas, Replicas::Follower { .. });
    page.one("rmq_shard_master", "1 on a master, 0 on a follower.", u64::from(!is_follower)).await;
    match replicas {
        Replicas::Follower { is_linked } => {
            page.one(
                "rmq_shard_master_linked",
                "1 while a follower hears from its master.",
                u64::from(is_linked),
            )
            .await;
        }
        Replicas::Master { in_sync, wanted, .. } => {
            page.one("rmq_shard_followers_in_sync", "Followers in the in-sync set.", in_sync).await;
            page.one("rmq_shard_followers_wanted", "Followers that the settings ask for.", wanted).await;
        }
        Replicas::Alone | Replicas::Waiting => {}
    }
}
