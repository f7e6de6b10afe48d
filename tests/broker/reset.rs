//! Request 222, and what a consumer that runs meanwhile is told.

use rmq_client::{Connection, NewMessage, Pull, PullStatus, Pulled, Request};
use rmq_wire::body::{SubscriptionGroupConfig, TopicConfig};
use rmq_wire::code::request::{HEART_BEAT, INVOKE_BROKER_TO_RESET_OFFSET, POP_MESSAGE};
use rmq_wire::code::response::*;
use serde_json::json;

use crate::support::PATIENCE;
use crate::support::broker::Broker;

crate::on_one_and_two_shards!(
    a_running_consumer_cannot_undo_a_reset,
    a_stopped_group_may_be_moved_again_at_once,
    leases_end_and_stay_ended_across_a_kill,
    what_cannot_be_reset_is_refused_and_unchanged,
);

/// The queue 0 of `t` has five messages, and the group `g` stands at its end.
fn start(shards: usize) -> (Broker, Connection) {
    let broker = Broker::new(shards).started();
    let mut client = broker.connect();
    client.create_topic(&TopicConfig::new("t", 1)).unwrap();
    client.create_group(&SubscriptionGroupConfig::new("g")).unwrap();
    (0..5).for_each(|_| _ = client.send(&NewMessage::new("t", 0, b"body")).unwrap());
    client.commit_offset("g", "t", 0, 5).unwrap();
    (broker, client)
}

fn reset(group: &str, offset: i64) -> Request {
    let request = Request::new(INVOKE_BROKER_TO_RESET_OFFSET).field("topic", "t").field("group", group);
    request.field("queueId", 0).field("offset", offset).field("timestamp", 0)
}

fn join(client: &mut Connection, model: &str) {
    let beat = json!({ "clientID": "a", "consumerDataSet": [{ "groupName": "g", "messageModel": model }] });
    client.call_ok(&Request::new(HEART_BEAT).json(&beat)).unwrap();
}

fn offset(client: &mut Connection) -> u64 {
    client.query_offset("g", "t", 0).unwrap().unwrap()
}

fn a_running_consumer_cannot_undo_a_reset(shards: usize) {
    let (broker, mut consumer) = start(shards);
    join(&mut consumer, "CLUSTERING");
    // The second is to where the consumer pulls already, which must drop what it has fetched all the same.
    for target in [1, 5] {
        let held =
            consumer.submit(&Pull { wait: 10 * PATIENCE, ..Pull::new("g", "t", 0, 5) }.request()).unwrap();
        offset(&mut consumer);
        broker.connect().call_ok(&reset("g", target as i64)).unwrap();
        let told = Pulled::from_reply(consumer.receive(held).unwrap()).unwrap();
        assert_eq!((told.status, told.next_offset), (PullStatus::OffsetMoved, target));
        consumer.commit_offset("g", "t", 0, 4).unwrap();
        assert_eq!(offset(&mut consumer), target);

        let pulled = consumer.pull(&Pull::new("g", "t", 0, target)).unwrap();
        assert_eq!(pulled.messages().unwrap().len() as u64, 5 - target);
        consumer.commit_offset("g", "t", 0, 3).unwrap();
        assert_eq!(offset(&mut consumer), 3);
    }
}

fn a_stopped_group_may_be_moved_again_at_once(shards: usize) {
    let (_broker, mut client) = start(shards);
    client.call_ok(&reset("g", 1)).unwrap();
    client.commit_offset("g", "t", 0, 2).unwrap();
    join(&mut client, "CLUSTERING");
    assert_eq!(offset(&mut client), 2);
    assert_eq!(client.pull(&Pull::new("g", "t", 0, 2)).unwrap().status, PullStatus::Found);
}

fn leases_end_and_stay_ended_across_a_kill(shards: usize) {
    let (mut broker, mut client) = start(shards);
    let pop = Request::new(POP_MESSAGE).field("consumerGroup", "g").field("topic", "t").field("queueId", 0);
    let numbers =
        [("maxMsgNums", 32), ("invisibleTime", 600_000), ("pollTime", 0), ("bornTime", 0), ("initMode", 0)];
    let pop = numbers.into_iter().fold(pop, |pop, (name, value)| pop.field(name, value));
    let count = |client: &mut Connection| {
        let body = client.call(&pop).unwrap().body;
        let mut rest = &body[..];
        std::iter::from_fn(|| rmq_wire::message::Message::decode(&mut rest)).count()
    };
    for (target, is_killed) in [(0, false), (0, false), (2, true)] {
        client.call_ok(&reset("g", target)).unwrap();
        if is_killed {
            broker.kill();
            broker.start();
            client = broker.connect();
        }
        assert_eq!([(); 2].map(|()| count(&mut client)), [5 - target as usize, 0]);
    }
}

fn what_cannot_be_reset_is_refused_and_unchanged(shards: usize) {
    let (_broker, mut client) = start(shards);
    join(&mut client, "BROADCASTING");
    for (request, code, remedy) in [
        (reset("g", 6), INVALID_PARAMETER, "from 0 to 5"),
        (reset("g", -2), INVALID_PARAMETER, "from 0 to 5"),
        (reset("unknown", 1), SUBSCRIPTION_GROUP_NOT_EXIST, "unknown"),
        (reset("g", 1), NO_PERMISSION, "broadcasts"),
    ] {
        let error = client.call_ok(&request).unwrap_err();
        assert!(error.code() == Some(code) && error.to_string().contains(remedy), "{error}");
    }
    assert_eq!(offset(&mut client), 5);
}
