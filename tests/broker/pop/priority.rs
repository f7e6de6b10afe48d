//! Topics whose queues are levels of priority.

use rmq_wire::code::response::{INVALID_PARAMETER, MESSAGE_ILLEGAL};
use serde_json::json;

use super::*;
use crate::remoting::requests::{batch_body, create_topic};
use crate::remoting::{GROUP, TOPIC, connect, start_with_topic};
use crate::support::broker::Broker;

/// Four levels, which lie on two shards in turn.
fn start(broker: Broker) -> (Broker, Connection) {
    let (broker, mut connection) = start_with_topic(broker);
    connection.ok(&create_topic(TOPIC, 4).with("attributes", "+message.type=PRIORITY"));
    (broker, connection)
}

fn property(priority: &str) -> String {
    format!("_SYS_MSG_PRIORITY_\u{1}{priority}\u{2}")
}

/// Its body is its priority, and it names the queue 1.
fn urgent(priority: &str) -> Request {
    send(1, priority).with("properties", property(priority))
}

fn with_factor(factor: &str) -> Request {
    let group = json!({ "groupName": GROUP, "attributes": { "+priority.factor": factor } });
    Request::new(UPDATE_AND_CREATE_SUBSCRIPTIONGROUP).body(group.to_string())
}

#[test]
fn a_send_goes_to_the_queue_of_its_priority() {
    let (_broker, mut connection) = start(Broker::new(2));
    let queues = ["0", "2", "3", "900"].map(|priority| connection.ok(&urgent(priority)).number("queueId"));
    assert_eq!(queues, [0, 2, 3, 3]);
    assert_eq!(connection.ok(&send(1, "none")).number("queueId"), 1);
    for bad in ["-1", "high", "2147483648"] {
        assert!(connection.call(&urgent(bad)).expect(MESSAGE_ILLEGAL).remark().contains("whole number"));
    }
    let batch = |priorities: [&str; 2]| {
        send(0, priorities.map(|it| batch_body(&[it], &property(it))).concat()).with("batch", true)
    };
    connection.ok(&create_topic(TOPIC, 4).with("attributes", "+queue.type=BatchCQ"));
    assert_eq!(connection.ok(&batch(["2", "2"])).number("queueId"), 2);
    connection.call(&batch(["2", "3"])).expect(MESSAGE_ILLEGAL);
    assert_eq!(connection.bodies_of(TOPIC, 2), ["2"; 3]);

    connection.ok(&create_topic("plain", 4));
    assert_eq!(connection.ok(&urgent("3").with("topic", "plain")).number("queueId"), 1);
}

#[test]
fn no_message_overtakes_a_more_urgent_one() {
    // A level gives only two at a time.
    let (mut broker, mut connection) = start(Broker::new(2).set("maxTransferCountOnMessageInMemory", 2));
    let mut sent = Vec::from_iter((0..40).map(|number| (number * 7 % 11 % 4).to_string()));
    connection.all_ok(sent.iter().map(|priority| urgent(priority)));
    sent.sort_by(|one, other| other.cmp(one));
    let held = connection.pop_exactly(40);
    assert_eq!(bodies(&held), sent);

    // Those that come again keep their levels, also after a crash.
    connection.all_ok(held.iter().map(|message| message.hide(0)));
    broker.kill();
    broker.start();
    let mut connection = connect(&broker);
    assert_eq!(bodies(&connection.pop_exactly(40)), sent);

    let mut waiter = connect(&broker);
    let waiting = waiter.post(&long_pop(FOR_EVER_MS));
    connection.await_pollers(1);
    connection.ok(&urgent("0"));
    assert_eq!(waiter.reply_to(waiting).bodies(), ["0"]);
}

#[test]
fn the_order_can_be_reversed_and_a_group_can_loosen_it() {
    let (_broker, mut connection) = start(Broker::new(2).set("priorityOrderAsc", false));
    connection.all_ok((0..400).map(|number| urgent(["0", "1", "2", "3"][number % 4])));
    let take_forty = |connection: &mut Connection| {
        Vec::from_iter((0..40).map(|_| connection.pop_one(&pop(FOR_EVER_MS).with("maxMsgNums", 1)).body))
    };
    assert_eq!(take_forty(&mut connection), ["0"; 40]);

    assert!(connection.call(&with_factor("101")).expect(INVALID_PARAMETER).remark().contains("0 to 100"));
    connection.ok(&with_factor("0"));
    assert!(take_forty(&mut connection).iter().any(|body| body != "0"));
}
