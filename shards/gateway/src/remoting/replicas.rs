//! What mqadmin's haStatus and getBrokerEpoch ask: requests 907 and 1007.

use rmq_broker::FollowerStatus;
use rmq_wire::body::MASTER_ID;
use serde_json::json;

use super::Session;
use super::reply::{Outcome, Reply};

/// RocketMQ has one log, so its offsets are here the bytes of all shards' logs together.
pub(super) async fn status(Session { core, .. }: Session<'_>) -> Outcome {
    let status = core.replication().await;
    if core.is_follower() {
        let master = core.master_address().map(|address| address.to_string());
        let link = json!({ "masterAddr": master, "maxOffset": status.bytes, "activated": status.is_linked });
        return Reply::json(&json!({ "master": false, "haClientRuntimeInfo": link }));
    }
    let link = |follower: &FollowerStatus| {
        json!({
            "addr": follower.address.to_string(),
            "slaveAckOffset": status.bytes.saturating_sub(follower.lag_bytes),
            "diff": follower.lag_bytes,
            "inSync": follower.is_in_sync,
        })
    };
    Reply::json(&json!({
        "master": true,
        "masterCommitLogMaxOffset": status.bytes,
        "inSyncSlaveNums": status.followers.iter().filter(|follower| follower.is_in_sync).count(),
        "haConnectionInfo": Vec::from_iter(status.followers.iter().map(link)),
    }))
}

pub(super) async fn epochs(Session { core, .. }: Session<'_>) -> Outcome {
    let (status, end, settings) = (core.replication().await, core.first_log_end().await, core.settings());
    let ends = status.epochs.iter().skip(1).map(|&(_, start)| start).chain([end]);
    let entry = |(&(epoch, start), end): (&(u32, u64), u64)| json!({ "epoch": epoch, "startOffset": start, "endOffset": end });
    Reply::json(&json!({
        "clusterName": settings.cluster_name,
        "brokerName": settings.broker_name,
        "brokerId": if core.is_follower() { status.me.id as i64 } else { MASTER_ID },
        "epochList": Vec::from_iter(status.epochs.iter().zip(ends).map(entry)),
        "maxOffset": end,
    }))
}
