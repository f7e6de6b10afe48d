use rmq_wire::code::request::*;
use rmq_wire::code::response::*;
use serde_json::json;

use crate::remoting::requests::*;
use crate::remoting::{Connection, GROUP, Request, TOPIC, connect, start_with_topic};
use crate::support::broker::{BROKER_NAME, Broker};
use crate::support::wait_until;

crate::on_one_and_two_shards!(
    every_member_is_told_of_a_join_or_a_leave,
    broadcasting_members_get_no_notices,
    a_silent_member_expires,
    a_heartbeat_creates_the_group_and_its_retry_topic,
    a_group_keeps_its_settings_and_may_forbid_consuming,
    without_auto_creation_an_unknown_group_cannot_pull,
    a_lock_has_one_holder_in_each_group,
    a_holder_keeps_its_lock_across_a_disconnect_and_a_restart,
);

fn member_ids(connection: &mut Connection) -> Vec<String> {
    let list = connection.ok(&members()).json()["consumerIdList"].take();
    let mut ids: Vec<String> = serde_json::from_value(list).unwrap();
    ids.sort();
    ids
}

/// Takes a notice, after which the list of members must already be the new one.
#[track_caller]
fn expect_change(member: &mut Connection, ids: &[&str]) {
    let notice = member.notice();
    assert_eq!((notice.code, notice.field("consumerGroup")), (NOTIFY_CONSUMER_IDS_CHANGED, Some(GROUP)));
    assert!(notice.is_one_way());
    assert_eq!(member_ids(member), ids);
}

fn every_member_is_told_of_a_join_or_a_leave(shards: usize) {
    let (broker, mut a) = start_with_topic(Broker::new(shards));
    a.call(&members()).expect(SYSTEM_ERROR);
    let (mut b, mut c) = (connect(&broker), connect(&broker));
    a.ok(&heartbeat("a", consumer("*", 1)));
    expect_change(&mut a, &["a"]);
    b.ok(&heartbeat("b", consumer("*", 1)));
    [&mut a, &mut b].into_iter().for_each(|member| expect_change(member, &["a", "b"]));
    c.ok(&heartbeat("c", consumer("*", 1)));
    [&mut a, &mut b, &mut c].into_iter().for_each(|member| expect_change(member, &["a", "b", "c"]));

    b.ok(&heartbeat("b", consumer("*", 2)));
    a.assert_silent();
    let mut elsewhere = consumer("*", 3);
    elsewhere["subscriptionDataSet"][0]["topic"] = json!("another");
    b.ok(&heartbeat("b", elsewhere));
    [&mut a, &mut b, &mut c].into_iter().for_each(|member| expect_change(member, &["a", "b", "c"]));

    b.ok(&Request::new(UNREGISTER_CLIENT).with("clientID", "b").with("consumerGroup", GROUP));
    [&mut a, &mut c].into_iter().for_each(|member| expect_change(member, &["a", "c"]));
    drop(c);
    expect_change(&mut a, &["a"]);
    b.assert_silent();
}

fn broadcasting_members_get_no_notices(shards: usize) {
    let (broker, mut a) = start_with_topic(Broker::new(shards));
    let mut broadcasting = consumer("*", 1);
    broadcasting["messageModel"] = json!("BROADCASTING");
    a.ok(&heartbeat("a", broadcasting.clone()));
    let mut b = connect(&broker);
    b.ok(&heartbeat("b", broadcasting));
    assert_eq!(member_ids(&mut a), ["a", "b"]);
    a.assert_silent();
}

fn a_silent_member_expires(shards: usize) {
    let (broker, mut alive) = start_with_topic(Broker::new(shards).set("channelExpiredTimeout", 1000));
    let mut silent = connect(&broker);
    silent.ok(&heartbeat("silent", consumer("*", 1)));
    wait_until("the silent member to go", || {
        alive.ok(&heartbeat("alive", consumer("*", 1)));
        member_ids(&mut alive) == ["alive"]
    });
}

fn a_heartbeat_creates_the_group_and_its_retry_topic(shards: usize) {
    let broker = Broker::new(shards).started();
    let mut connection = connect(&broker);
    connection.ok(&heartbeat("me", consumer("*", 1)));
    let groups = connection.ok(&Request::new(GET_ALL_SUBSCRIPTIONGROUP_CONFIG)).json();
    assert_eq!(groups["subscriptionGroupTable"][GROUP]["groupName"], GROUP);
    let route = Connection::open(broker.name_server_address()).ok(&route(&format!("%RETRY%{GROUP}"))).json();
    assert_eq!(route["queueDatas"][0]["readQueueNums"], 1);
}

fn a_group_keeps_its_settings_and_may_forbid_consuming(shards: usize) {
    let (mut broker, mut connection) = start_with_topic(Broker::new(shards));
    let settings = json!({ "groupName": GROUP, "consumeEnable": false, "retryMaxTimes": 3 });
    connection.ok(&create_group(GROUP).body(settings.to_string()));
    broker.kill();
    broker.start();
    let mut connection = connect(&broker);
    let stored = connection.ok(&Request::new(GET_SUBSCRIPTIONGROUP_CONFIG).with("group", GROUP)).json();
    for (name, value) in settings.as_object().unwrap() {
        assert_eq!(stored[name], *value, "{name}");
    }
    connection.call(&pull(0, 0)).expect(NO_PERMISSION);
    connection.ok(&create_group(GROUP));
    connection.call(&pull(0, 0)).expect(PULL_NOT_FOUND);
}

fn without_auto_creation_an_unknown_group_cannot_pull(shards: usize) {
    let (_broker, mut connection) =
        start_with_topic(Broker::new(shards).set("autoCreateSubscriptionGroup", false));
    let pull = pull(0, 0).with("consumerGroup", "strangers");
    connection.call(&pull).expect(SUBSCRIPTION_GROUP_NOT_EXIST);
    connection.ok(&create_group("strangers"));
    connection.call(&pull).expect(PULL_NOT_FOUND);
}

/// Asks for the queues, and returns those granted.
fn lock(connection: &mut Connection, group: &str, client: &str, queues: &[u32]) -> Vec<u64> {
    let reply = connection.ok(&locks(LOCK_BATCH_MQ, group, client, queues)).json();
    let granted = reply["lockOKMQSet"].as_array().unwrap();
    assert!(granted.iter().all(|queue| queue["topic"] == TOPIC && queue["brokerName"] == BROKER_NAME));
    let mut ids: Vec<_> = granted.iter().map(|queue| queue["queueId"].as_u64().unwrap()).collect();
    ids.sort();
    ids
}

fn a_lock_has_one_holder_in_each_group(shards: usize) {
    let (broker, mut a) = start_with_topic(Broker::new(shards));
    let mut b = connect(&broker);
    assert_eq!(lock(&mut a, GROUP, "a", &[0, 1]), [0, 1]);
    assert_eq!(lock(&mut b, GROUP, "b", &[0, 1, 2, 3]), [2, 3]);
    assert_eq!(lock(&mut a, GROUP, "a", &[0, 1, 2]), [0, 1], "a renewal");
    assert_eq!(lock(&mut b, "others", "b", &[0, 1]), [0, 1], "another group");
    b.ok(&locks(UNLOCK_BATCH_MQ, GROUP, "b", &[0, 1]));
    assert_eq!(lock(&mut b, GROUP, "b", &[0, 1]), [0_u64; 0], "only the holder unlocks");
    a.ok(&locks(UNLOCK_BATCH_MQ, GROUP, "a", &[1]));
    assert_eq!(lock(&mut b, GROUP, "b", &[0, 1]), [1]);
}

fn a_holder_keeps_its_lock_across_a_disconnect_and_a_restart(shards: usize) {
    let (mut broker, mut a) = start_with_topic(Broker::new(shards));
    assert_eq!(lock(&mut a, GROUP, "a", &[0, 1, 2]), [0, 1, 2]);
    a.ok(&locks(UNLOCK_BATCH_MQ, GROUP, "a", &[2]));
    drop(a);
    assert_eq!(lock(&mut connect(&broker), GROUP, "b", &[0, 1]), [0_u64; 0]);
    broker.kill();
    broker.start();
    assert_eq!(lock(&mut connect(&broker), GROUP, "b", &[0, 1, 2]), [2]);
    assert_eq!(lock(&mut connect(&broker), GROUP, "a", &[0, 1, 2]), [0, 1]);
}
