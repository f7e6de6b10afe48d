//! `rmq-shard cluster status`.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use rmq_client::Connection;
use rmq_wire::body::MASTER_ID;
use serde_json::{Value, json};

use super::cluster::Cluster;
use super::masters::{choose_cluster, no_broker};
use super::output::Cell::*;
use super::output::{Column, Output, table};
use super::status::Status;

const MEMBERS: &[Column] = &[
    ("CLUSTER", "cluster", Text),
    ("BROKER", "broker", Text),
    ("ID", "id", Number),
    ("ADDRESS", "address", Text),
    ("ROLE", "role", Text),
    ("STATE", "state", Text),
    ("VERSION", "version", Text),
    ("UP", "uptimeMs", Span),
    ("IN/S", "sentPerSecond", Number),
    ("OUT/S", "consumedPerSecond", Number),
    ("DISK%", "diskPercent", Number),
    ("IN-SYNC", "followersInSync", Number),
];

/// Of every cluster, unless one is `wanted`.
pub fn status(mut cluster: Cluster, wanted: Option<&str>, output: Output) -> Result<()> {
    let info = cluster.ask(Connection::cluster_info)?;
    ensure!(!info.broker_addr_table.is_empty(), no_broker());
    let wanted = wanted.map(|name| choose_cluster(&info, Some(name))).transpose()?;
    let (mut members, mut problems) = (Vec::new(), Vec::new());
    for group in info.broker_addr_table.values().filter(|it| wanted.is_none_or(|name| name == it.cluster)) {
        let name = &group.broker_name;
        if group.master_address().is_none() {
            problems.push(format!("{name} has no master, and takes no sends"));
        }
        for (&id, address) in &group.broker_addrs {
            let role = if id == MASTER_ID { "master" } else { "follower" };
            let mut row = json!({ "cluster": group.cluster, "broker": name, "id": id, "address": address, "role": role });
            let (state, faults) = match cluster
                .broker(address)
                .and_then(|broker| examine(broker, id, group.broker_addrs.len(), &mut row))
            {
                Ok(faults) => (if faults.is_empty() { "ok" } else { "degraded" }, faults),
                Err(error) if Status::of(&error) == Status::Denied => return Err(error),
                Err(error) => ("down", vec![format!("{error:#}")]),
            };
            row["state"] = state.into();
            // Indexing adds a null for each figure that is unknown.
            MEMBERS.iter().for_each(|(_, name, _)| _ = &mut row[name]);
            problems.extend(faults.iter().map(|fault| format!("{name} at {address}: {fault}")));
            members.push(row);
        }
    }
    let shown = json!({ "healthy": problems.is_empty(), "members": members, "problems": problems });
    output.show(&shown, |shown| vec![table(&shown["members"], MEMBERS)])?;
    if problems.is_empty() { Ok(()) } else { Err(Status::Unhealthy.because(problems.join("\n"))) }
}

/// Adds a member's figures to its row, and gives what is wrong with it.
fn examine(broker: &mut Connection, id: i64, member_count: usize, row: &mut Value) -> Result<Vec<String>> {
    let runtime = broker.runtime_info()?;
    // A rate is three figures, of which the first is over ten seconds.
    let number = |name: &str| runtime.get(name)?.split(' ').next()?.parse::<f64>().ok();
    let rounded = |number: Option<f64>| json!(number.map(|number| number.round() as i64));
    row["version"] = json!(runtime.get("rmqShardVersion").or(runtime.get("brokerVersionDesc")));
    row["uptimeMs"] = rounded(number("bootTimestamp").map(|boot| rmq_runtime::now_ms() as f64 - boot));
    row["sentPerSecond"] = rounded(number("putTps"));
    row["consumedPerSecond"] = rounded(number("getTransferredTps").or(number("getTransferedTps")));
    row["diskPercent"] = rounded(number("commitLogDiskRatio").map(|ratio| ratio * 100.0));

    let replicas = broker.replicas()?;
    if id != MASTER_ID {
        // RocketMQ's followers never say that they are linked.
        let is_ours = runtime.contains_key("rmqShardVersion");
        let is_cut_off = is_ours && replicas.is_some_and(|it| !it.ha_client_runtime_info.activated);
        return Ok(Vec::from_iter(is_cut_off.then(|| "it is not linked to a master".into())));
    }
    row["followersInSync"] =
        json!(replicas.as_ref().map(|it| it.ha_connection_info.iter().filter(|it| it.in_sync).count()));
    let behind = replicas.iter().flat_map(|it| &it.ha_connection_info).filter(|it| !it.in_sync);
    let mut faults = Vec::from_iter(
        behind.map(|it| format!("its follower {} is out of sync, {} bytes behind", it.addr, it.diff)),
    );
    let expected = expected_members(&broker.broker_config()?);
    if member_count < expected {
        faults
            .push(format!("its settings name {expected} members, and the name server knows {member_count}"));
    }
    Ok(faults)
}

/// A member that has stopped leaves no trace in the name server, so only the master's settings tell of it.
fn expected_members(settings: &BTreeMap<String, String>) -> usize {
    let setting = |key: &str| settings.get(key).map_or("", |value| value.trim());
    if setting("enableDLegerCommitLog") == "true" {
        return setting("dLegerPeers").split(';').filter(|peer| !peer.trim().is_empty()).count();
    }
    let least = if setting("brokerRole") == "SYNC_MASTER" && setting("enableControllerMode") != "true" {
        2
    } else {
        1
    };
    setting("totalReplicas").parse().unwrap_or(1).max(least)
}
