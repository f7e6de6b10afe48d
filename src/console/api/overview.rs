//! The broker's health and load. Counts only grow, and a reader takes two answers' difference for a rate.

use rmq_broker::{Amount, Latencies, ShardGauges};
use serde_json::{Value, json};

use crate::console::refusal::Outcome;
use crate::console::request::Request;

fn amount(Amount { messages, bytes, .. }: Amount) -> Value {
    json!({ "messages": messages, "bytes": bytes })
}

fn shard(shard: &ShardGauges) -> Value {
    let (store, counts) = (&shard.store, &shard.store.counts);
    json!({
        "shard": shard.index,
        "core": shard.core,
        "queues": store.queue_count,
        "segments": store.segment_count,
        "appended": counts.messages_appended,
        "bytesWritten": counts.bytes_written,
        "readFromMemory": counts.messages_read_from_memory,
        "readFromDisk": counts.messages_read_from_disk,
        "unsyncedBytes": store.unsynced_bytes,
        "oldestStoredMs": shard.oldest_stored_ms,
        "disk": shard.disk.map(|disk| json!({ "usedBytes": disk.used_bytes, "freeBytes": disk.free_bytes })),
        "refusal": shard.refusal.as_ref().map(ToString::to_string),
        "isDamaged": shard.is_damaged,
    })
}

pub(in crate::console) async fn show(request: &Request<'_>) -> Outcome {
    let (gauges, is_follower) =
        request.read(async |broker| (broker.gauges().await, broker.is_follower())).await?;
    let (total, replication) = (gauges.total(), &gauges.replication);
    let cores =
        gauges.cores.iter().map(|core| json!({ "cpu": core.cpu, "busyUs": core.busy.as_micros() as u64 }));
    let followers = replication.followers.iter().map(|it| {
        json!({ "id": it.member.id, "address": it.address.ip(), "isInSync": it.is_in_sync, "lagBytes": it.lag_bytes })
    });
    Ok(json!({
        "timeMs": rmq_runtime::now_ms(),
        "role": if is_follower { "follower" } else { "master" },
        "isLinked": is_follower.then_some(replication.is_linked),
        "followers": Vec::from_iter(followers),
        "topics": request.catalog.topic_count(),
        "groups": request.catalog.group_count(),
        "alerts": request.monitor.watch().map_or(0, |(watch, _)| watch.firing().count()),
        "sent": amount(total.sent),
        "consumed": amount(total.consumed),
        "latencyBoundsUs": Latencies::BOUNDS_US.split_last().map(|(_, finite)| finite),
        "sendLatency": total.send_latency.counts,
        "syncLatency": gauges.sync_latency().counts,
        "cores": Vec::from_iter(cores),
        "shards": Vec::from_iter(gauges.shards.iter().map(shard)),
    }))
}
