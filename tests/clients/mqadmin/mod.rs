//! Upstream's `mqadmin`, command by command. Each test asserts the figures that it prints.

mod attributes;
mod lite;
mod servers;
mod shell;
mod static_topics;

use std::time::{Duration, UNIX_EPOCH};

use rmq_client::{NewMessage, Pull, Request, Sent};
use rmq_wire::body::{SubscriptionGroupConfig, TopicConfig};
use rmq_wire::code::request::HEART_BEAT;
use rmq_wire::message::property;
use serde_json::json;
use shell::Mqadmin;

use crate::java::{VERSION_4, VERSION_5};
use crate::support::wait_until;

macro_rules! with_both_versions {
    ($($test:ident),+) => {
        mod v5 {
            $(#[test] fn $test() { super::$test(&mut super::Mqadmin::start(super::VERSION_5)) })+
        }
        mod v4 {
            $(#[test] fn $test() { super::$test(&mut super::Mqadmin::start(super::VERSION_4)) })+
        }
    };
}

with_both_versions!(
    topics_groups_and_keys,
    progress_and_resets_of_a_stopped_group,
    a_running_consumer,
    messages,
    the_broker_and_its_traffic
);

/// The topic `orders` gets `m0` to `m4` in queue 0, and nothing in queue 1. The group `billing` exists.
fn furnish(mqadmin: &Mqadmin) -> Vec<Sent> {
    let mut broker = mqadmin.broker.connect();
    broker.create_topic(&TopicConfig::new("orders", 2)).unwrap();
    broker.create_group(&SubscriptionGroupConfig::new("billing")).unwrap();
    wait_until("the route", || mqadmin.names.connect().route("orders").unwrap().is_some());
    let send = |number| {
        // So that each has a time of its own.
        std::thread::sleep(Duration::from_millis(3));
        let body = format!("m{number}");
        let message = NewMessage::new("orders", 0, body.as_bytes()).tag("paid");
        broker.send(&message.property(property::KEYS, &format!("key{number}"))).unwrap()
    };
    (0..5).map(send).collect()
}

fn topics_groups_and_keys(mqadmin: &mut Mqadmin) {
    mqadmin.run("updateTopic -c DefaultCluster -t made -r 3 -w 3", &["create topic to BROKER success"]);
    mqadmin.await_output("topicList", &["made\n"]);
    mqadmin.run("topicRoute -t made", &["\"readQueueNums\":3"]);
    mqadmin.run("topicClusterList -t made", &["DefaultCluster"]);
    mqadmin.run("allocateMQ -t made -i 10.0.0.1,10.0.0.2", &["10.0.0.2"]);
    mqadmin.run("updateTopicPerm -c DefaultCluster -t made -p 4", &["success"]);
    assert_eq!(mqadmin.broker.connect().topic_config("made").unwrap().unwrap().perm, 4);
    mqadmin.run("updateSubGroup -c DefaultCluster -g readers -r 7", &["success"]);
    mqadmin.run("getConsumerConfig -g readers", &["retryMaxTimes = 7"]);
    mqadmin.run("exportMetadata -c DefaultCluster -f exported", &["success"]);
    let exported = std::fs::read_to_string(mqadmin.broker.folder().join("exported/metadata.json")).unwrap();
    assert!(
        exported.contains("\"made\"") && exported.contains("\"readers\"") && !exported.contains("TBW102"),
        "{exported}"
    );
    if mqadmin.is_5 {
        let topics = json!([{ "topicName": "listed", "readQueueNums": 5, "writeQueueNums": 5, "perm": 6 }]);
        std::fs::write(mqadmin.broker.folder().join("topics.json"), topics.to_string()).unwrap();
        std::fs::write(
            mqadmin.broker.folder().join("groups.json"),
            r#"[{"groupName":"listed","retryMaxTimes":9}]"#,
        )
        .unwrap();
        mqadmin.run("updateTopicList -b BROKER -f topics.json", &["success"]);
        mqadmin.run("updateSubGroupList -b BROKER -f groups.json", &["success"]);
        assert_eq!(mqadmin.broker.connect().topic_config("listed").unwrap().unwrap().read_queue_nums, 5);
        mqadmin.run("getConsumerConfig -g listed", &["retryMaxTimes = 9"]);
        mqadmin.run("setConsumeMode -c DefaultCluster -t listed -g listed -m POP", &["success"]);
    }
    mqadmin.run("deleteSubGroup -c DefaultCluster -g readers", &["success"]);
    mqadmin.run("deleteTopic -c DefaultCluster -t made", &["from NameServer success"]);
    assert_eq!(mqadmin.broker.connect().topic_config("made").unwrap(), None);

    mqadmin.run("updateOrderConf -m put -t made -v broker-a:3", &["success"]);
    mqadmin.run("updateOrderConf -m get -t made", &["broker-a:3"]);
    mqadmin.run("updateKvConfig -s ORDER_TOPIC_CONFIG -k made -v broker-a:4", &["success"]);
    mqadmin.run("updateOrderConf -m get -t made", &["broker-a:4"]);
    mqadmin.run("deleteKvConfig -s ORDER_TOPIC_CONFIG -k made", &["success"]);
    mqadmin.run("wipeWritePerm -b broker-a", &["OK"]);
    mqadmin.run("addWritePerm -b broker-a", &["OK"]);
    mqadmin.run("updateNamesrvConfig -k orderMessageEnable -v true", &["success"]);
    mqadmin.names.kill();
    mqadmin.names.start();
    mqadmin.run("getNamesrvConfig", &["orderMessageEnable = true"]);
}

fn progress_and_resets_of_a_stopped_group(mqadmin: &mut Mqadmin) {
    let (sent, mut broker) = (furnish(mqadmin), mqadmin.broker.connect());
    broker.commit_offset("billing", "orders", 0, 2).unwrap();
    let pulled = broker.pull(&Pull { count_max: 2, ..Pull::new("billing", "orders", 0, 2) }).unwrap();
    // mqadmin finds a group's brokers by its retry topic.
    broker.create_topic(&TopicConfig::new("%RETRY%billing", 1)).unwrap();
    mqadmin.await_output("topicList", &["%RETRY%billing"]);

    mqadmin.run("topicStatus -t orders", &["broker-a 0 0 5 20", "broker-a 1 0 0\n"]);
    let lag = if mqadmin.is_5 { "orders broker-a 0 5 2 3 2 20" } else { "orders broker-a 0 5 2 3 20" };
    mqadmin.run("consumerProgress -g billing", &[lag, "Diff Total: 3"]);
    mqadmin.run("brokerConsumeStats -b BROKER", &["orders billing broker-a 0 5 2 3 20", "Diff Total: 3"]);
    mqadmin.run("topicList -c", &["DefaultCluster orders billing"]);
    let position = rmq_wire::message::position_in_offset_id(&sent[3].message_id).unwrap();
    mqadmin
        .run("queryCq -t orders -q 0 -i 3 -c 1", &["max: 5, min: 0", &format!("physicOffset={position},")]);
    mqadmin.run("cloneGroupOffset -s billing -d TOOLS_CONSUMER -t orders", &["success"]);
    assert_eq!(broker.query_offset("TOOLS_CONSUMER", "orders", 0).unwrap(), Some(2));

    let time_ms = pulled.messages().unwrap()[1].stored_at_ms;
    mqadmin
        .run(&format!("resetOffsetByTime -g billing -t orders -s {time_ms} -f false"), &["broker-a 0 2\n"]);
    mqadmin.run(&format!("resetOffsetByTime -g billing -t orders -s {time_ms}"), &["broker-a 0 3\n"]);
    mqadmin.run("skipAccumulatedMessage -g billing -t orders", &["broker-a 0 5\n"]);
    if mqadmin.is_5 {
        mqadmin.run("resetOffsetByTime -g billing -t orders -s now -b BROKER -q 0 -o 4", &[]);
    }
    mqadmin.broker.kill();
    mqadmin.broker.start();
    let offset = mqadmin.broker.connect().query_offset("billing", "orders", 0).unwrap();
    assert_eq!(offset, Some(if mqadmin.is_5 { 4 } else { 5 }));
}

fn a_running_consumer(mqadmin: &mut Mqadmin) {
    let sent = furnish(mqadmin);
    assert!(
        mqadmin.attempt("consumerConnection -g billing -b BROKER").contains("Exception") || !mqadmin.is_5
    );
    mqadmin.run("@consume billing orders paid||shipped", &[]);
    assert_eq!(mqadmin.consumed(5), ["m0", "m1", "m2", "m3", "m4"]);
    mqadmin.await_output("consumerProgress -g billing", &["orders broker-a 0 5 5 0 ", "Diff Total: 0"]);
    let version = if mqadmin.is_5 { "JAVA V5_5_0" } else { "JAVA V4_9_8" };
    let shown = [
        version,
        "@billing",
        "orders paid || shipped",
        "CONSUME_PASSIVELY",
        "CLUSTERING",
        "CONSUME_FROM_FIRST_OFFSET",
    ];
    mqadmin.run("consumerConnection -g billing", &shown);
    mqadmin.run("consumerProgress", &["billing 1 ", " PUSH CLUSTERING "]);

    let client = mqadmin.broker.connect().consumer_ids("billing").unwrap().remove(0);
    mqadmin.run(
        &format!("consumerStatus -g billing -i {client}"),
        &["#Consumer Offset#", "orders broker-a 0 5"],
    );
    let by_id =
        format!("queryMsgById -i {}{}", sent[1].message_id, if mqadmin.is_5 { " -t orders" } else { "" });
    mqadmin.run(&by_id, &["consumerGroup=billing, trackType=CONSUMED,"]);
    mqadmin.run(&format!("{by_id} -g billing -d {client}"), &["CR_SUCCESS"]);
    assert_eq!(mqadmin.consumed(1), ["m1"]);

    let seen = [
        "listed=true\nrouted=2\nconfigured=2\ntopics=true\ngroups=true\nretries=1\nstored=5\nreaders=[billing]\nbehind=0\n",
        "subscribed=2\nproducers=true\nflush=SYNC_FLUSH\ntracked=CONSUMED\n",
        "TOPIC_PUT_NUMS=5\n",
        "GROUP_GET_NUMS=5\n",
        "SNDBCK_PUT_NUMS=0\nBROKER_PUT_NUMS=5\nBROKER_GET_NUMS=5\n",
        "capacity=true\ntimed=5\n",
    ];
    mqadmin.await_output("@boards orders billing", &seen);

    // The consumer goes on committing its old place meanwhile.
    mqadmin.run("resetOffsetByTime -g billing -t orders -s 1", &["broker-a 0 0\n"]);
    assert_eq!(mqadmin.consumed(5), ["m0", "m1", "m2", "m3", "m4"]);
    mqadmin.await_output("consumerProgress -g billing", &["orders broker-a 0 5 5 0 "]);
}

fn messages(mqadmin: &mut Mqadmin) {
    furnish(mqadmin);
    let sent = mqadmin
        .run("sendMessage -t orders -p hello -k greeting -c note -b broker-a -i 1", &["broker-a 1 SEND_OK"]);
    let id = sent.split_whitespace().last().unwrap();
    mqadmin.run("queryMsgByKey -t orders -k greeting", &[&format!("{id} 1 0")]);
    mqadmin.run(&format!("queryMsgByUniqueKey -t orders -i {id}"), &["Tags: [note]", "Queue ID: 1"]);
    mqadmin.run("queryMsgByOffset -t orders -b broker-a -i 0 -o 3", &["Keys: [key3]"]);
    mqadmin.run("printMsg -t orders -s note", &["BODY: hello"]);
    mqadmin.run("printMsgByQueue -t orders -a broker-a -i 0 -p true -d true", &["BODY: m0", "BODY: m4"]);
    mqadmin.run("consumeMessage -t orders -b broker-a -i 0 -o 2 -c 1", &["BODY: m2"]);
    mqadmin.run("checkMsgSendRT -t orders -a 3", &["Avg RT"]);
    mqadmin.run("sendMsgStatus -b broker-a -c 2", &["SEND_OK"]);
    let traced = mqadmin.run("@send orders", &[]);
    mqadmin.await_output(&format!("queryMsgTraceById -i {}", traced.trim()), &["Pub traced ", "success"]);
    mqadmin.run("@start clusterRT -c DefaultCluster -a 2 -i 3600", &[]);
    mqadmin.await_unasked("DefaultCluster broker-a ");
}

fn the_broker_and_its_traffic(mqadmin: &mut Mqadmin) {
    furnish(mqadmin);
    let mut client = mqadmin.broker.connect();
    client.pull(&Pull { count_max: 3, ..Pull::new("billing", "orders", 0, 0) }).unwrap();
    client.commit_offset("billing", "orders", 0, 3).unwrap();
    client.create_topic(&TopicConfig::new("%RETRY%billing", 1)).unwrap();
    let heartbeat = json!({ "clientID": "till@7", "producerDataSet": [{ "groupName": "tills" }] });
    client.call_ok(&Request::new(HEART_BEAT).json(&heartbeat)).unwrap();

    let totals = ["msgPutTotalTodayNow : 5\n", "msgGetTotalTodayNow : 3\n", "timerCongestNum : 0\n"];
    mqadmin.await_output("brokerStatus -b BROKER", &totals);
    let status = mqadmin.run("brokerStatus -b BROKER", &["brokerActive : true"]);
    let booted = status.lines().find_map(|line| line.strip_prefix("bootTimestamp : ")).unwrap();
    assert!(
        UNIX_EPOCH.elapsed().unwrap() - Duration::from_millis(booted.parse().unwrap())
            < Duration::from_secs(3600)
    );
    mqadmin.run("clusterList", &["DefaultCluster broker-a 0 BROKER V5_5_0 "]);
    mqadmin.run("clusterList -m", &["DefaultCluster broker-a "]);
    mqadmin.await_output("statsAll -t orders", &["orders billing 2 ", " 5 3\n"]);
    mqadmin.run("producerConnection -g tills -t orders", &["till@7 127.0.0.1:", "JAVA"]);
    mqadmin.run("producer -b BROKER", &["tills", "clientId=till@7"]);
    mqadmin.run("getBrokerConfig -b BROKER", &["brokerName = broker-a", "flushDiskType = SYNC_FLUSH"]);
    mqadmin.run("exportConfigs -c DefaultCluster -f exported", &["success"]);
    let exported = std::fs::read_to_string(mqadmin.broker.folder().join("exported/configs.json")).unwrap();
    assert!(exported.contains("SYNC_FLUSH"), "{exported}");
    mqadmin.run("exportMetrics -c DefaultCluster -f exported", &["success"]);
    let exported = std::fs::read_to_string(mqadmin.broker.folder().join("exported/metrics.json")).unwrap();
    assert!(exported.contains("commitLogDiskRatio"), "{exported}");

    mqadmin.run("cleanExpiredCQ -b BROKER", &["success"]);
    mqadmin.run("cleanUnusedTopic -b BROKER", &["success"]);
    mqadmin.run("deleteExpiredCommitLog -b BROKER", &["success"]);
    mqadmin.run("updateBrokerConfig -c DefaultCluster -k brokerPermission -v 4", &["success"]);
    mqadmin.await_output("topicRoute -t orders", &["\"perm\":4"]);
    mqadmin.run("updateBrokerConfig -b BROKER -k brokerPermission -v 6", &["success"]);
    mqadmin.await_output("topicRoute -t orders", &["\"perm\":6"]);
    assert!(mqadmin.attempt("updateBrokerConfig -b BROKER -k listenPort -v 9").contains("and restart"));

    check_manual(mqadmin);
}

/// The manual has every command, and those that it calls tested are.
fn check_manual(mqadmin: &mut Mqadmin) {
    let (works, others) =
        include_str!("../../../docs/compatibility.md").split_once("### Commands that do not apply").unwrap();
    let (tests, printed) = (
        [
            include_str!("mod.rs"),
            include_str!("servers.rs"),
            include_str!("static_topics.rs"),
            include_str!("lite.rs"),
        ]
        .concat(),
        mqadmin.attempt("@list"),
    );
    let commands = Vec::from_iter(
        printed.lines().skip(1).map_while(|line| line.split(' ').next().filter(|it| !it.is_empty())),
    );
    assert!(commands.len() > 40, "{printed}");
    let is_missing = |command: &&str| {
        let is_tested = [format!("\"{command} "), format!("\"{command}\""), format!("@start {command}")]
            .iter()
            .any(|it| tests.contains(it));
        !if is_tested { works } else { others }.contains(&format!("`{command}`"))
    };
    assert_eq!(Vec::from_iter(commands.into_iter().filter(is_missing)), [""; 0]);
}
