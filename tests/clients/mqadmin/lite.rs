//! The commands for lite topics, and the console's and the metrics' view of the same scene.

use rmq_client::{NewMessage, Request};
use rmq_wire::code::request::{ACK_MESSAGE, POP_LITE_TOPICS, SYNC_LITE_TOPICS};
use rmq_wire::lite::{Action, LiteSync};
use rmq_wire::message::property;
use serde_json::json;

use super::shell::Mqadmin;
use crate::console::http::{Api, column};
use crate::java::VERSION_5;
use crate::support::metrics::Scrape;

/// As a proxy makes it.
fn of_client(code: i32) -> Request {
    Request::new(code).field("consumerGroup", "agents").field("topic", "chat").field("clientId", "desk-1")
}

#[test]
fn the_lite_commands_and_the_console_give_true_figures() {
    let mqadmin = &mut Mqadmin::start(VERSION_5);
    let topic =
        "updateTopic -c DefaultCluster -t chat -r 2 -w 2 -a +message.type=LITE,+lite.topic.expiration=";
    assert!(mqadmin.attempt(&format!("{topic}43201")).contains("1 to 43200 minutes"));
    mqadmin.run(&format!("{topic}90"), &["success"]);
    let group =
        "updateSubGroup -c DefaultCluster -g agents --attributes +lite.bind.topic=chat,+lite.sub.model=";
    assert!(mqadmin.attempt(&format!("{group}Private")).contains("Shared or Exclusive"));
    mqadmin.run(&format!("{group}Exclusive"), &["success"]);

    // Of three messages in `busy`, one is acknowledged and one is out. Nobody subscribes to `unread`.
    let mut broker = mqadmin.broker.connect();
    for lite_topic in ["busy", "busy", "busy", "unread"] {
        broker
            .send(&NewMessage::new("chat", 0, b"hello").property(property::LITE_TOPIC, lite_topic))
            .unwrap();
    }
    let sync = rmq_wire::body::encode(&LiteSync::new(Action::Add, "busy,quiet"));
    broker.call_ok(&of_client(SYNC_LITE_TOPICS).body(sync)).unwrap();
    let pop = of_client(POP_LITE_TOPICS)
        .field("queueId", -1)
        .field("maxMsgNums", 2)
        .field("invisibleTime", 600_000);
    let popped_at_ms: i64 = broker.call_ok(&pop).unwrap().number("popTime").unwrap();
    let ack = of_client(ACK_MESSAGE).field("liteTopic", "busy").field("queueId", 0).field("offset", 0);
    broker.call_ok(&ack.field("extraInfo", format!("0 {popped_at_ms} 600000 999 0 broker-a 0 0"))).unwrap();

    let printed =
        mqadmin.run("getBrokerLiteInfo -b BROKER -d", &["{\"chat\":90}", "{\"chat\":[\"agents\"]}"]);
    let row = Vec::from_iter(printed.lines().find(|line| line.starts_with("BROKER")).unwrap().split(' '));
    assert_eq!([row[1], row[3], row[4], row[5], row[7]], ["rmq-shard", "2", "2", "1", "1"], "{printed}");
    mqadmin.await_output("getParentTopicInfo -p chat", &["broker-a 90 2 2 [agents]"]);
    mqadmin.run("getLiteTopicInfo -p chat -l busy -s", &["broker-a 0 3 20", " true 1\n", "[desk-1@agents]"]);
    mqadmin.run("getLiteTopicInfo -p chat -l quiet", &["broker-a 0 0 - false 1\n"]);
    let listed = ["broker-a 2 20", "%LMQ%$chat$busy", "%LMQ%$chat$quiet"];
    assert!(!mqadmin.run("getLiteClientInfo -p chat -g agents -c desk-1 -s", &listed).contains("N/A"));
    mqadmin.run("getLiteClientInfo -p chat -g agents -c nobody", &["broker-a N/A N/A N/A"]);
    mqadmin.run("getLiteGroupInfo -p chat -g agents", &["Total Lag Count: 2\n", "1 busy 2 20"]);
    mqadmin.run("getLiteGroupInfo -p chat -g agents -l busy", &["broker-a 3 1 2 20"]);
    mqadmin.run("getLiteGroupInfo -p chat -g agents -l unread", &["broker-a 1 0 1 -"]);
    mqadmin.run("triggerLiteDispatch -p chat -g agents", &["broker-a dispatched"]);
    mqadmin.run("triggerLiteDispatch -p chat -g TOOLS_CONSUMER", &["broker-a error"]);

    let lag = |name| format!("rocketmq_consumer_{name}_messages consumer_group=agents topic=chat");
    let figures =
        || ["lag", "inflight"].map(|name| Scrape::of(mqadmin.broker.http_address()).sum(&lag(name)));
    assert_eq!(figures(), [2.0, 1.0]);

    let shown = &Api::of(&mqadmin.broker).get("/groups/agents")["lite"];
    assert_eq!(json!([shown["parent"], shown["model"], shown["lag"]]), json!(["chat", "Exclusive", 2]));
    let columns = ["liteTopic", "lag", "inFlight"].map(|name| column(&shown["topics"], name));
    assert_eq!(json!(columns), json!([["busy", "quiet"], [2, 0], [1, 0]]));
    assert_eq!(shown["clients"], json!([{ "clientId": "desk-1", "liteTopics": 2 }]));

    // A lite topic counts once a client subscribes to it, and for as long as its group has an offset in it.
    let sync = rmq_wire::body::encode(&LiteSync::new(Action::Replace, "unread"));
    broker.call_ok(&of_client(SYNC_LITE_TOPICS).body(sync)).unwrap();
    assert_eq!(figures(), [3.0, 1.0]);
}
