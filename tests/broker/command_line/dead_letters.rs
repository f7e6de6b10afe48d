//! `dlq`.

use rmq_client::{Connection, NewMessage, Pull, Request};
use rmq_wire::body::SubscriptionGroupConfig;
use rmq_wire::code::request::{CONSUMER_SEND_MSG_BACK, HEART_BEAT, REDRIVE_DEAD_LETTERS};
use rmq_wire::code::response::NO_PERMISSION;
use serde_json::json;

use super::{assert_exit, command, document, members, output};
use crate::support::broker::Broker;
use crate::support::process::Process;
use crate::support::{security, wait_until};

fn give_up(client: &mut Connection, group: &str, topic: &str, offset: u64) {
    let pulled = client.pull(&Pull { count_max: 1, ..Pull::new(group, topic, 0, offset) }).unwrap();
    let request = Request::new(CONSUMER_SEND_MSG_BACK).field("group", group).field("delayLevel", -1);
    client.call_ok(&request.field("offset", pulled.messages().unwrap()[0].position)).unwrap();
}

fn join(client: &mut Connection, topic: &str) {
    let data = json!([{ "groupName": "g", "subscriptionDataSet": [{ "topic": topic, "subString": "*", "subVersion": 1 }] }]);
    client
        .call_ok(&Request::new(HEART_BEAT).json(&json!({ "clientID": "a", "consumerDataSet": data })))
        .unwrap();
}

#[test]
fn each_letter_goes_once_and_only_to_the_group_that_failed() {
    const COUNT: u64 = 150;
    let mut broker = Broker::new(2).started();
    let mut client = broker.connect();
    assert_eq!(document(&broker, "dlq list"), json!([]));
    assert_exit(&broker, "dlq redrive g", 3, "rmq-shard dlq list");
    for offset in 0..COUNT {
        client.send(&NewMessage::new("t", 0, offset.to_string().as_bytes())).unwrap();
        give_up(&mut client, "g", "t", offset);
    }
    give_up(&mut client, "other", "t", 0);
    let waiting = |broker: &Broker| members(&document(broker, "dlq list"), "waiting");
    assert_eq!(waiting(&broker), json!([COUNT, 1]));
    assert_eq!(members(&document(&broker, "dlq show g --count 2"), "originTopic"), json!(["t", "t"]));
    assert_eq!(output(&broker, "dlq show g --count 100").lines().count(), 101);

    assert_exit(&broker, "dlq redrive g", 1, "might never arrive");
    join(&mut client, "t");
    assert_exit(&broker, "dlq redrive g", 1, "might never arrive");
    assert_eq!(
        output(&broker, "dlq redrive g --count 1 --force"),
        "gave g 1 dead letter again on broker-a\n"
    );
    client.leave_group("a", "g").unwrap();
    join(&mut client, "%RETRY%g");
    assert_eq!(members(&document(&broker, "dlq redrive g --count 2"), "redriven"), json!([2]));
    assert_eq!(members(&document(&broker, "dlq show g --count 1"), "body"), json!(["3"]));
    assert_eq!(
        members(&document(&broker, "dlq show g --all --count 4"), "waiting"),
        json!([false, false, false, true])
    );
    // Having read its retries once, a group that is stopped needs no --force.
    assert_eq!(output(&broker, "consume %RETRY%g --group g --count 1"), "0\n");
    broker.kill();
    broker.start();

    // A client that hangs up, and several at once, repeat no letter.
    let request = Request::new(REDRIVE_DEAD_LETTERS).field("group", "g").field("queueId", 0);
    let mut quitter = broker.connect();
    quitter.submit(&request.field("endOffset", COUNT).field("maxNum", 64)).unwrap();
    wait_until("the first copies", || broker.connect().max_offset("%RETRY%g", 0).unwrap() > 3);
    drop(quitter);
    wait_until("the rest", || {
        for mut racer in [(); 3].map(|()| Process::spawn(&mut command(&broker, "dlq redrive g"))) {
            let finished = racer.wait();
            assert!(finished.status.success() || finished.stderr.contains("another redrive"), "{finished:?}");
        }
        waiting(&broker) == json!([0, 1])
    });
    let mut bodies =
        Vec::from_iter(output(&broker, "consume %RETRY%g").lines().map(|it| it.parse::<u64>().unwrap()));
    bodies.sort_unstable();
    assert_eq!(bodies, Vec::from_iter(0..COUNT));
    assert_eq!(members(&document(&broker, "dlq redrive g"), "redriven"), json!([0]));
    assert_eq!(members(&document(&broker, "dlq list"), "stored"), json!([COUNT, 1]));
    let mut client = broker.connect();
    assert_eq!(["t", "%RETRY%other"].map(|topic| client.max_offset(topic, 0).unwrap()), [COUNT, 0]);
    let copy = &document(&broker, "message offset %RETRY%g 0 0")[0];
    assert_eq!((&copy["reconsumeTimes"], &copy["properties"]["RETRY_TOPIC"]), (&json!(0), &json!("t")));

    give_up(&mut client, "g", "%RETRY%g", 0);
    assert_eq!(members(&document(&broker, "dlq show g"), "body"), json!(["0"]));
}

#[test]
fn a_redrive_needs_the_group_and_its_letters() {
    security::turn_on_but_allow_cleartext();
    let broker = Broker::new(1).started();
    let mut operator = broker.connect();
    operator.create_group(&SubscriptionGroupConfig::new("g")).unwrap();
    operator.send(&NewMessage::new("t", 0, b"body")).unwrap();
    give_up(&mut operator, "g", "t", 0);
    let credentials = rmq_guard::access::Credentials::new(
        security::APPLICATION,
        &security::password(security::APPLICATION),
    );
    let access = rmq_client::Access { credentials: Some(credentials), ..Default::default() };
    let redrive = || security::connect(broker.address(), &access).redrive("g", (0, 1), 1, true);
    let as_operator = |line: &str| {
        let mut command = command(&broker, line);
        command
            .env("RMQ_ACCESS_KEY", security::OPERATOR)
            .env("RMQ_SECRET_KEY", security::password(security::OPERATOR));
        assert!(Process::spawn(&mut command).wait().status.success(), "{line}");
    };
    for resource in ["Group:g", "Topic:%DLQ%g"] {
        as_operator(&format!("acl grant User:application {resource} All --deny"));
        assert_eq!(redrive().unwrap_err().code(), Some(NO_PERMISSION), "{resource}");
        as_operator(&format!("acl revoke User:application {resource}"));
    }
    assert_eq!(redrive().unwrap().count, 1);
}
