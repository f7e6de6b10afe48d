//! What the tour sees beside the shop: MQTT's devices, lite topics, and the kinds of topic that have a badge.

use rmq_client::{NewMessage, Request};
use rmq_wire::body::{SubscriptionGroupConfig, TopicConfig};
use rmq_wire::code::request::{SYNC_LITE_TOPICS, UPDATE_AND_CREATE_STATIC_TOPIC};
use rmq_wire::lite::{Action, LiteSync};
use rmq_wire::message::property;
use serde_json::json;

use super::shop::{MARKUP, Shop};
use crate::support::broker::{BROKER_NAME, Broker};
use crate::support::mosquitto::tool;
use crate::support::process::{Process, run};
use crate::support::security::{self, APPLICATION};

/// Gives the device that is connected.
pub fn furnish(shop: &mut Shop) -> Process {
    for (name, key, value) in [
        ("chat", "message.type", "LITE"),
        ("bulk", "queue.type", "BatchCQ"),
        ("prices", "cleanup.policy", "COMPACTION"),
    ] {
        let attributes = [(format!("+{key}"), value.into())].into();
        shop.operator.create_topic(&TopicConfig { attributes, ..TopicConfig::new(name, 1) }).unwrap();
    }
    let items = json!([{ "gen": 0, "bname": BROKER_NAME, "queueId": 0, "logicOffset": 0 }]);
    let mapping = json!({ "bname": BROKER_NAME, "topic": "ledger", "epoch": 1, "totalQueues": 2, "hostedQueues": { "1": items } });
    let put = Request::new(UPDATE_AND_CREATE_STATIC_TOPIC).field("topic", "ledger").field("perm", 6);
    shop.operator.call_ok(&put.field("readQueueNums", 1).field("writeQueueNums", 1).json(&mapping)).unwrap();

    let mut group = SubscriptionGroupConfig::new("agents");
    group.attributes.insert("+lite.bind.topic".into(), "chat".into());
    shop.operator.create_group(&group).unwrap();
    for _ in 0..7 {
        shop.operator
            .send(&NewMessage::new("chat", 0, b"hello").property(property::LITE_TOPIC, "lobby"))
            .unwrap();
    }
    let sync = Request::new(SYNC_LITE_TOPICS).field("consumerGroup", "agents").field("topic", "chat");
    shop.operator
        .call_ok(&sync.field("clientId", "help-desk").json(&LiteSync::new(Action::Add, "lobby,attic")))
        .unwrap();
    connect_devices(&shop.broker)
}

fn connect_devices(broker: &Broker) -> Process {
    let keys = format!("-u {APPLICATION} -P {}", security::password(APPLICATION));
    let device = |name, arguments| tool(broker, name, &format!("{keys} -q 1 {arguments}"));
    assert!(run(device("pub", "-i sensor -t home/hall/heat -r -m").arg(MARKUP)).status.success());
    assert!(run(&mut device("sub", "-i absent -c -t home/+/door -E")).status.success());
    Process::spawn(&mut device("sub", "-i lamp -V mqttv5 -t home/#"))
}
