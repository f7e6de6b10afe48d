//! Requests 400 and 401.

use rmq_wire::code::response::*;
use serde_json::json;

use super::*;
use crate::remoting::requests::*;
use crate::remoting::{GROUP, TOPIC, connect, start_with_topic};
use crate::support::broker::Broker;

crate::on_one_and_two_shards!(
    queues_are_divided_by_the_groups_mode_which_survives_a_crash,
    the_default_mode_applies_to_all_but_retry_topics,
);

fn set_mode(topic: &str, mode: &str, shared_with: i32) -> Request {
    let body =
        json!({ "topic": topic, "consumerGroup": GROUP, "mode": mode, "popShareQueueNum": shared_with });
    Request::new(SET_MESSAGE_REQUEST_MODE).body(body.to_string())
}

fn query(topic: &str, client: &str, strategy: &str, model: &str) -> Request {
    let body = json!({
        "topic": topic, "consumerGroup": GROUP, "clientId": client, "strategyName": strategy, "messageModel": model,
    });
    Request::new(QUERY_ASSIGNMENT).body(body.to_string())
}

/// Each assignment as `MODE broker/queue`, or `unknown`.
fn assigned(connection: &mut Connection, request: &Request) -> String {
    let body = connection.ok(request).json();
    let Some(assignments) = body["messageQueueAssignments"].as_array() else { return "unknown".into() };
    let describe = |assignment: &serde_json::Value| {
        let (mode, queue) = (&assignment["mode"], &assignment["messageQueue"]);
        format!("{mode} {}/{}", queue["brokerName"], queue["queueId"]).replace('"', "").replace("broker-", "")
    };
    assignments.iter().map(describe).collect::<Vec<_>>().join(", ")
}

fn share(connection: &mut Connection, client: &str) -> String {
    assigned(connection, &query(TOPIC, client, "AVG", "CLUSTERING"))
}

fn join(broker: &Broker, client: &str) -> Connection {
    let mut connection = connect(broker);
    connection.ok(&heartbeat(client, consumer("*", 1)));
    connection
}

fn queues_are_divided_by_the_groups_mode_which_survives_a_crash(shards: usize) {
    let (mut broker, mut admin) = start_with_topic(Broker::new(shards));
    assert_eq!(share(&mut admin, "x"), "unknown");
    let mut members = ["x", "y", "z"].map(|client| join(&broker, client));
    let shares = |admin: &mut Connection| ["x", "y", "z", "stranger"].map(|client| share(admin, client));
    assert_eq!(shares(&mut admin), ["PULL a/0, PULL a/1", "PULL a/2", "PULL a/3", ""]);
    assert_eq!(assigned(&mut admin, &query(TOPIC, "x", "AVG_BY_CIRCLE", "CLUSTERING")), "PULL a/0, PULL a/3");
    assert_eq!(assigned(&mut admin, &query("nowhere", "x", "AVG", "CLUSTERING")), "unknown");
    let refusal = admin.call(&query(TOPIC, "x", "CONSISTENT_HASH", "CLUSTERING"));
    assert!(refusal.expect(REQUEST_CODE_NOT_SUPPORTED).remark().contains("AVG_BY_CIRCLE"));

    members[1].notice();
    members[1].notice();
    members[1].assert_silent();
    admin.ok(&set_mode(TOPIC, "POP", 1));
    assert_eq!(members[1].notice().code, NOTIFY_CONSUMER_IDS_CHANGED);
    assert_eq!(share(&mut admin, "y"), "POP a/2, POP a/3");
    admin.ok(&set_mode(TOPIC, "POP", 0));
    assert_eq!(shares(&mut admin), ["POP a/-1"; 4]);
    let everything = "PULL a/0, PULL a/1, PULL a/2, PULL a/3";
    assert_eq!(assigned(&mut admin, &query(TOPIC, "x", "AVG", "BROADCASTING")), everything);
    admin.call(&set_mode(TOPIC, "POPP", 0)).expect(INVALID_PARAMETER);
    admin.call(&set_mode("nowhere", "POP", 0)).expect(TOPIC_NOT_EXIST);
    admin.call(&set_mode("%RETRY%readers", "POP", 0)).expect(NO_PERMISSION);

    let changed = json!({ "groupName": GROUP, "retryMaxTimes": 3 });
    admin.ok(&create_group(GROUP).body(changed.to_string()));
    broker.kill();
    broker.start();
    let mut member = join(&broker, "x");
    assert_eq!(share(&mut member, "x"), "POP a/-1");
    member.ok(&set_mode(TOPIC, "PULL", 0));
    assert_eq!(share(&mut member, "x"), everything);
}

fn the_default_mode_applies_to_all_but_retry_topics(shards: usize) {
    let broker =
        Broker::new(shards).set("defaultMessageRequestMode", "POP").set("defaultPopShareQueueNum", 1);
    let (broker, mut admin) = start_with_topic(broker);
    let _first = join(&broker, "x");
    assert_eq!(share(&mut admin, "x"), "POP a/-1");
    assert_eq!(assigned(&mut admin, &query("%RETRY%readers", "x", "AVG", "CLUSTERING")), "PULL a/0");
    let _others = ["y", "z"].map(|client| join(&broker, client));
    assert_eq!(share(&mut admin, "z"), "POP a/0, POP a/1, POP a/3");
}
