//! Requests to a stand-alone name server. A body that begins with `z` is compressed first.

use std::sync::LazyLock;

use rmq_wire::code::request::*;
use tempfile::TempDir;

use super::ports::Ports;
use super::stage::launch;
use super::talk::{converse, request};
use crate::input::{cut_at, join, parts, scratch};

static SERVER: LazyLock<(Ports, TempDir)> = LazyLock::new(|| {
    let (ports, folder) = (Ports::reserve(), scratch());
    let settings = vec![
        ("listenPort", ports.name_server().to_string()),
        ("kvConfigPath", folder.path().join("keys.json").display().to_string()),
        // With notices it would call the addresses in the input.
        ("configBlackList", "notifyMinBrokerIdChanged;needWaitForService".into()),
    ];
    launch("namesrv", settings);
    (ports, folder)
});

pub fn play(input: &[u8]) -> bool {
    let compress = |part| match cut_at(part, b"\n\nz") {
        (_, []) => part.to_vec(),
        (head, body) => [head, b"\n\n", &miniz_oxide::deflate::compress_to_vec_zlib(body, 0)].concat(),
    };
    converse(SERVER.0.name_server(), &join(parts(input).map(compress)))
}

pub fn seeds() -> Vec<Vec<u8>> {
    let names =
        "clusterName=c cluster=c brokerName=b brokerAddr=127.0.0.1:1 topic=t __ZONE_NAME=z __ZONE_MODE=true";
    let register = |id: u32, body: &[u8]| {
        let own = format!(
            "brokerId={id} haServerAddr=127.0.0.1:2 enableActingMaster=true heartbeatTimeoutMillis=9000"
        );
        request(REGISTER_BROKER, &format!("{} {own}", names.replace(":1", &format!(":{}", id + 1))), body)
    };
    let mapping = r#"{"topic":"t","bname":"b","epoch":1,"totalQueues":2,"currIdMap":{0:0}}"#;
    let topics = format!(
        r#"{{"topicConfigSerializeWrapper":{{"dataVersion":{{"counter":1,"stateVersion":1}},
        "topicConfigTable":{{"t":{{"perm":6,"readQueueNums":2}},"u":{{"topicSysFlag":1}}}},"topicQueueMappingInfoMap":{{"t":{mapping}}}}}}}"#
    );
    let part = |text: &str| [&(text.len() as u32).to_be_bytes(), text.as_bytes()].concat();
    let count = |count: u32| count.to_be_bytes().to_vec();
    let compressed = [
        b"z".to_vec(),
        part("{}"),
        count(2),
        part("t 2 2 6 SINGLE_TAG"),
        part("u 1 1 4"),
        part("[]"),
        count(1),
        part(mapping),
    ];
    let after = |codes: &[i32], body: &str| {
        let asked = codes.iter().map(|&code| request(code, names, body));
        join([register(0, topics.as_bytes()), register(1, topics.as_bytes())].into_iter().chain(asked))
    };
    let keys = [PUT_KV_CONFIG, GET_KV_CONFIG, GET_KVLIST_BY_NAMESPACE, DELETE_KV_CONFIG];
    vec![
        join([register(0, &compressed.concat()), request(GET_ROUTEINFO_BY_TOPIC, names, "")]),
        after(
            &[
                GET_BROKER_CLUSTER_INFO,
                GET_TOPICS_BY_CLUSTER,
                GET_UNIT_TOPIC_LIST,
                GET_SYSTEM_TOPIC_LIST_FROM_NS,
            ],
            "",
        ),
        after(&[BROKER_HEARTBEAT, QUERY_DATA_VERSION, GET_BROKER_MEMBER_GROUP], r#"{"counter":2}"#),
        after(
            &[WIPE_WRITE_PERM_OF_BROKER, ADD_WRITE_PERM_OF_BROKER, UNREGISTER_BROKER, GET_ROUTEINFO_BY_TOPIC],
            "",
        ),
        after(
            &[REGISTER_TOPIC_IN_NAMESRV, DELETE_TOPIC_IN_NAMESRV],
            r#"{"queueDatas":[{"brokerName":"b","perm":6}]}"#,
        ),
        join(keys.map(|code| request(code, "namespace=ORDER_TOPIC_CONFIG key=t value=b:2", ""))),
        after(
            &[UPDATE_NAMESRV_CONFIG, GET_NAMESRV_CONFIG],
            "supportActingMaster=true\nscanNotActiveBrokerInterval=5000",
        ),
    ]
}
