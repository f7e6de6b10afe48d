//! A logical queue that leaves a replicated group, with users and the trail.

use rmq_client::{Connection, NewMessage, Pulled, Reply, Request};
use rmq_wire::code::request::{PULL_MESSAGE, UPDATE_AND_CREATE_STATIC_TOPIC};
use rmq_wire::code::response::*;
use serde_json::{Value, json};

use crate::stage::*;
use crate::support::broker::BROKER_NAME;
use crate::support::cluster::Group;
use crate::support::security::{self, create_user};
use crate::support::{wait_for, wait_until};

const NEW_LEADER: &str = "broker-b";

fn item(generation: u32, broker: &str, start: i64) -> Value {
    json!({ "gen": generation, "bname": broker, "queueId": 0, "logicOffset": start })
}

/// The topic has two logical queues, of which only the second is placed.
fn put(connection: &mut Connection, broker: &str, epoch: i64, items: &[Value]) -> i32 {
    let mapping = json!({ "bname": broker, "topic": MINE, "epoch": epoch, "totalQueues": 2, "hostedQueues": { "1": items } });
    let request = Request::new(UPDATE_AND_CREATE_STATIC_TOPIC).field("topic", MINE).field("perm", 6);
    connection
        .call(&request.field("readQueueNums", 1).field("writeQueueNums", 1).json(&mapping))
        .unwrap()
        .code
}

fn send(connection: &mut Connection, message: NewMessage) -> Reply {
    connection.call(&message.request()).unwrap()
}

fn pull(connection: &mut Connection, group: &str, offset: u64) -> Reply {
    let request =
        Request::new(PULL_MESSAGE).field("topic", MINE).field("queueId", 1).field("consumerGroup", group);
    let request = request.field("queueOffset", offset).field("maxMsgNums", 32);
    connection.call(&request.field("sysFlag", 4).field("subscription", "*")).unwrap()
}

/// As `offset:body`, up to the end or to a refusal.
fn read_all(connection: &mut Connection) -> Vec<String> {
    let (mut read, mut offset) = (Vec::new(), 0);
    loop {
        let reply = pull(connection, GROUP, offset);
        if ![SUCCESS, PULL_RETRY_IMMEDIATELY, PULL_OFFSET_MOVED].contains(&reply.code) {
            return read;
        }
        let (delta, pulled) =
            (reply.number::<u64>("offsetDelta").unwrap(), Pulled::from_reply(reply).unwrap());
        let messages = pulled.messages().unwrap();
        read.extend(
            messages.iter().map(|it| format!("{}:{}", it.queue_offset + delta, it.body.escape_ascii())),
        );
        offset = pulled.next_offset;
    }
}

#[test]
fn a_move_that_its_tool_abandons_is_finished_and_outlives_the_old_leaders_master() {
    security::turn_on();
    let mut group = Group::dledger(3, 1).set("cleanResourceInterval", 200).started();
    let other =
        group.names.broker(2).set("brokerName", NEW_LEADER).set("cleanResourceInterval", 200).started();
    let first = group.master();
    for broker in [&group[first], &other] {
        create_user(&mut broker.connect(), TENANT, &[("Topic:mine", "Pub,Sub"), ("Group:readers", "Sub")]);
    }
    let (old, new) = (&mut login(&group[first], TENANT), &mut login(&other, TENANT));
    let items = [item(0, BROKER_NAME, 0), item(1, NEW_LEADER, -1)];
    assert_eq!(put(old, BROKER_NAME, 1, &items[..1]), NO_PERMISSION);
    assert_eq!(put(&mut group[first].connect(), NEW_LEADER, 1, &items[..1]), INVALID_PARAMETER);
    assert_eq!(put(&mut group[first].connect(), BROKER_NAME, 1, &items[..1]), SUCCESS);
    let message = |body: &'static str| NewMessage::new(MINE, 1, body.as_bytes());
    assert_eq!(send(old, message("before")).field("queueId"), Some("1"));
    assert_eq!(send(old, NewMessage::new(MINE, 0, b"nowhere")).code, NOT_LEADER_FOR_QUEUE);
    let half = message("decided later").property("TRAN_MSG", "true").property("PGROUP", "rmq-shard");
    let half = old.send(&NewMessage { sys_flag: 4, ..half.property("UNIQ_KEY", "HALF") }).unwrap();

    // The tool takes its first step, and no other.
    assert_eq!(put(&mut other.connect(), NEW_LEADER, 2, &items), SUCCESS);
    let sent = wait_for("the move", || {
        Some(send(new, message("after"))).filter(|it| it.code != SERVICE_NOT_AVAILABLE)
    });
    assert_eq!(sent.field("queueOffset"), Some("10000"), "{sent:?}");
    assert_eq!(send(old, message("fenced")).code, NOT_LEADER_FOR_QUEUE);
    assert_eq!(pull(old, GROUP, 0).code, NOT_LEADER_FOR_QUEUE);
    assert_eq!(pull(new, "strangers", 0).code, NO_PERMISSION);

    group[first].kill();
    let old = &mut login(&group[group.master()], TENANT);
    wait_until("the new master's fence", || send(old, message("fenced")).code == NOT_LEADER_FOR_QUEUE);
    let verdict = Request::new(rmq_wire::code::request::END_TRANSACTION)
        .field("producerGroup", "rmq-shard")
        .field("commitLogOffset", position(&half))
        .field("tranStateTableOffset", half.queue_offset)
        .field("commitOrRollback", 8)
        .field("msgId", "HALF");
    assert_eq!(old.call(&verdict).unwrap().code, SUCCESS);
    wait_until("all three messages", || read_all(new) == ["0:before", "10000:after", "10001:decided later"]);

    let names = group.names.address();
    await_trail(names, "--kind config", |all| all.iter().any(|it| it.action == "PutStaticTopic"));
    await_trail(names, "--kind consume --user tenant", |all| all.iter().any(|it| it.count > 0));
    let sent = crate::support::process::run(&mut command(names, "send mine typed"));
    assert!(sent.stdout.contains("broker=broker-b queue=1 offset=10002"), "{sent:?}");

    other.connect().delete_topic(MINE).unwrap();
    wait_until("the mapping's withdrawal", || {
        let route = group.names.connect().route(MINE).unwrap().unwrap();
        route.topic_queue_mapping_by_broker.keys().eq([BROKER_NAME])
    });
}

#[test]
fn a_logical_queue_is_held_to_its_topics_quotas() {
    let broker = secured().started();
    create_user(&mut broker.connect(), TENANT, &[("Topic:mine", "Pub,Sub"), ("Group:readers", "Sub")]);
    assert_eq!(put(&mut broker.connect(), BROKER_NAME, 1, &[item(0, BROKER_NAME, 0)]), SUCCESS);
    let tenant = &mut login(&broker, TENANT);
    (0..30).for_each(|_| assert_eq!(send(tenant, NewMessage::new(MINE, 1, b"body")).code, SUCCESS));

    operate(&broker, "quota set Topic:mine consume-messages=5 consume-bytes=10 send-bytes=10");
    assert_eq!(Pulled::from_reply(pull(tenant, GROUP, 0)).unwrap().next_offset, 5);
    assert_eq!(pull(tenant, GROUP, 5).code, FLOW_CONTROL);
    assert_eq!(send(tenant, NewMessage::new(MINE, 1, &[0; 10_000])).code, SUCCESS);
    assert_eq!(send(tenant, NewMessage::new(MINE, 1, b"refused")).code, SYSTEM_BUSY);
    // This call names the physical queue.
    assert_eq!(broker.connect().max_offset(MINE, 0).unwrap(), 31);
}
