//! The same requests and calls, through a stand-alone proxy. A request begins with a digit.

use std::sync::LazyLock;

use rmq_wire::code::request::GET_ROUTEINFO_BY_TOPIC;

use super::ports::Ports;
use super::stage::{Stage, cores, launch};
use super::{grpc, remoting, talk};

static PROXY: LazyLock<(Ports, Stage)> = LazyLock::new(|| {
    let (ports, stage) = (Ports::reserve(), Stage::start());
    let settings = vec![
        ("namesrvAddr", format!("127.0.0.1:{}", stage.ports.name_server())),
        ("remotingListenPort", ports.broker().to_string()),
        ("grpcServerPort", ports.grpc().to_string()),
        ("metricsPromExporterPort", "0".into()),
        ("memoryBudget", "64MiB".into()),
    ];
    launch(&format!("proxy --cores {}", cores()), settings);
    (ports, stage)
});

pub fn play(input: &[u8]) -> bool {
    match input.first() {
        Some(b'0'..=b'9') => talk::converse(PROXY.0.broker(), input),
        _ => grpc::converse(PROXY.0.grpc(), input),
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    [vec![talk::request(GET_ROUTEINFO_BY_TOPIC, "topic=t", "")], remoting::of_clients(), grpc::seeds()]
        .concat()
}
