//! A static topic's queues move there and back, under the Java client's traffic and behind Apache's NameServer.

use super::shell::Mqadmin;
use crate::java::VERSION_5;
use crate::support::metrics::get;
use crate::support::name_server::NameServer;
use crate::support::{security, wait_until};

#[test]
fn clients_lose_nothing_and_keep_their_order_while_queues_move() {
    let (apache, names) = (crate::name_server::NameServer::start(VERSION_5, ""), NameServer::new().started());
    let both = format!("{};{}", apache.address, names.address());
    let [first, other] = ["broker-a", "broker-b"]
        .map(|name| names.broker(2).set("brokerName", name).set("namesrvAddr", &both).started());
    let mqadmin = &mut Mqadmin::with(VERSION_5, apache.address, names, first);
    mqadmin.await_output("clusterList", &["broker-a 0", "broker-b 0"]);
    mqadmin.run("updateStaticTopic -t moving -b broker-a -qn 2", &["new mapping data"]);
    mqadmin.await_output(
        "topicRoute -t moving",
        &["\"brokerName\":\"broker-a\"", "\"brokerName\":\"broker-b\""],
    );
    mqadmin.run("@traffic start moving", &[]);

    // Each move starts a queue at the next multiple of 10,000.
    let await_blocks = |mqadmin: &mut Mqadmin, block: u32| {
        let [one, other] = [0, 1].map(|queue| format!("queue {queue} is in block {block}"));
        mqadmin.await_output("@traffic blocks moving", &[&one, &other]);
    };
    await_blocks(mqadmin, 0);
    for (block, brokers) in [(1, "broker-b"), (2, "broker-a")] {
        mqadmin.run(&format!("remappingStaticTopic -t moving -b {brokers}"), &["mapping data"]);
        await_blocks(mqadmin, block);
    }
    mqadmin.run("remappingStaticTopic -t moving -c DefaultCluster", &["mapping data"]);
    mqadmin.await_output("@traffic blocks moving", &["is in block 2", "is in block 3"]);
    mqadmin.run("@traffic stop moving", &["failures: []"]);
    mqadmin.await_output("@traffic check moving", &["consumed in order: yes"]);
    mqadmin.run("@traffic reread moving", &["read again in order: yes"]);

    mqadmin.run("topicStatus -t moving", &["__syslo__global__ 0 0 ", "__syslo__global__ 1 0 "]);
    let printed = mqadmin.await_output("consumerProgress -g orderly", &["Diff Total: 0\n"]);
    assert_eq!(printed.matches("moving __syslo__global__").count(), 2, "{printed}");
    mqadmin.run("resetOffsetByTime -g late -t moving -s 1000", &["broker-a"]);
    let printed = mqadmin.run("consumerProgress -g late -t moving", &[]);
    let offsets =
        printed.lines().filter(|line| line.starts_with("moving")).map(|line| line.split(' ').nth(4));
    assert_eq!(Vec::from_iter(offsets), [Some("0"); 2], "{printed}");

    mqadmin.run("updateStaticTopic -t moving -c DefaultCluster -qn 4", &["new mapping data"]);
    let mut servers = [security::connect(apache.address, &security::operator()), mqadmin.names.connect()];
    wait_until("both name servers to have four queues", || {
        let [one, other] =
            servers.each_mut().map(|it| it.route("moving").unwrap().unwrap().topic_queue_mapping_by_broker);
        one == other && one.values().map(|info| info.curr_id_map.len()).sum::<usize>() == 4
    });
    let (_, shown) = get(other.http_address(), "/api/v1/topics/moving");
    for part in [r#""logicalQueues":4"#, r#""isLed":true"#, r#""isLed":false"#, r#""start":30000"#] {
        assert!(shown.contains(part), "{shown}");
    }
}
