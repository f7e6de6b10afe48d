//! The metrics of a gateway, on a broker or on a proxy: its cores, its clients and their requests.

use std::collections::BTreeMap;

use rmq_broker::Connections;
use rmq_gateway::meters::{GatewayGauges, GrpcClient};
use rmq_runtime::Latencies;
use rmq_wire::body::ConsumeType;

use super::text::{Buckets, Labels, Page, flag};
use super::topics::is_system_group;

/// RocketMQ's buckets.
const RPC_MILLISECONDS: Buckets = Buckets {
    bounds: &Latencies::BOUNDS_US,
    shown: &[1_000, 3_000, 5_000, 7_000, 10_000, 100_000, 1_000_000, 2_000_000, 3_000_000],
    per_unit: 1e3,
};

pub(super) async fn write(page: &mut Page, gauges: &GatewayGauges, remoting: Connections) {
    let cores =
        Vec::from_iter(gauges.cores.iter().enumerate().map(|(core, it)| (Labels::one("core", core), it)));
    let busy = cores.iter().map(|(labels, it)| (labels, it.busy.as_secs_f64()));
    page.add("rmq_shard_core_busy_seconds_total", "CPU time of a core's thread.", busy).await;
    let connections = cores.iter().map(|(labels, it)| (labels, it.connection_count));
    page.add("rmq_shard_connections", "Clients' connections.", connections).await;
    let memory = |part: usize| {
        cores.iter().flat_map(move |(labels, it)| {
            it.memory.map(|(pool, bytes)| (labels.and("pool", pool), bytes[part]))
        })
    };
    page.add("rmq_shard_network_memory_bytes", "What connections hold.", memory(0)).await;
    page.add("rmq_shard_network_memory_limit_bytes", "Where they are made to wait.", memory(1)).await;

    let calls = gauges.calls.iter().map(|(kind, times)| {
        let labels = Labels::of([
            ("protocol_type", kind.protocol),
            ("request_code", &kind.request),
            ("response_code", &kind.response),
            ("is_long_polling", flag(kind.is_long_polling)),
            ("result", kind.result),
        ]);
        (labels, *times)
    });
    let help = "From a request's arrival to its answer.";
    page.histogram("rocketmq_rpc_latency[milliseconds]", help, RPC_MILLISECONDS, calls).await;
    connected(page, &gauges.grpc_clients, remoting).await;
}

async fn connected(page: &mut Page, grpc: &BTreeMap<GrpcClient, u64>, remoting: Connections) {
    let mut clients =
        BTreeMap::from_iter(grpc.iter().map(|(client, &count)| (("grpc", client.clone()), count)));
    let consumers = remoting.consumers.into_iter().map(|(group, kind, makes)| {
        let mode = match kind {
            ConsumeType::Actively => "pull",
            ConsumeType::Passively => "push",
            ConsumeType::Pop => "pop",
        };
        (Some((group.to_string(), mode)), makes)
    });
    for (consumer, makes) in consumers.chain([(None, remoting.producers)]) {
        for ((language, version), count) in makes {
            let (language, version) = (language.to_ascii_lowercase(), version_name(version));
            let client = GrpcClient { consumer: consumer.clone(), language, version };
            *clients.entry(("remoting", client)).or_default() += count;
        }
    }
    let (mut producers, mut consumers) = (Vec::new(), Vec::new());
    for ((protocol, GrpcClient { consumer, language, version }), count) in clients {
        let make = [("protocol_type", protocol), ("language", &language), ("version", &version)];
        match &consumer {
            None => producers.push((Labels::of(make), count)),
            Some((group, mode)) => {
                let more = [
                    ("consumer_group", &**group),
                    ("consume_mode", mode),
                    ("is_system", flag(is_system_group(group))),
                ];
                consumers.push((Labels::of(make.into_iter().chain(more)), count));
            }
        }
    }
    page.add("rocketmq_producer_connections", "Producers, once for each of their groups.", producers).await;
    page.add("rocketmq_consumer_connections", "Consumers.", consumers).await;
}

/// RocketMQ numbers a snapshot and a release of every version from 4.0.0 to 5.9.9, in order.
fn version_name(number: i32) -> String {
    match number.saturating_sub(212) {
        ..0 => "lower_version".into(),
        400.. => "higher_version".into(),
        place => {
            let (version, ending) = (400 + place / 2, if place % 2 == 0 { "_snapshot" } else { "" });
            format!("v{}_{}_{}{ending}", version / 100, version / 10 % 10, version % 10)
        }
    }
}

#[test]
fn versions_have_rocketmqs_names() {
    let names = ["lower_version", "v4_5_2", "v4_9_8", "v5_5_0_snapshot", "v5_5_0", "higher_version"];
    assert_eq!([i32::MIN, 317, 409, 512, 513, 612].map(version_name), names);
}
