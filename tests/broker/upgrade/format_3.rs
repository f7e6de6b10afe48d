//! A store with every kind of record. Each check runs on what its snapshots hold, and on what only its open segments do.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use rmq_client::{Access, NewMessage};
use rmq_guard::access::Credentials;
use rmq_wire::code::request::*;
use rmq_wire::code::response::*;
use serde_json::{Value, json};

use super::{broker_on_format, give_store};
use crate::remoting::requests::*;
use crate::remoting::{Connection, GROUP, Request, connect};
use crate::store_tools::assert_sound;
use crate::support::broker::{BROKER_NAME, Broker};
use crate::support::cluster::Group;
use crate::support::{PATIENCE, security, wait_until};

/// How each set's names begin, and the positions of its half messages.
const SETS: [(&str, [u64; 3]); 2] =
    [("sealed", [6988, 7306, 7628]), ("open", [3_355_829, 3_356_145, 3_356_465])];
const LEVELS: &str = "lasting:876000h";
const GET_SYNC_STATE_DATA: i32 = 1006;

#[test]
fn every_record_reads_back() {
    let mut broker = broker_on_format(3).with_mqtt().set("sensitivityRetention", LEVELS);
    assert_sound(&broker.store());
    broker.start();
    let connection = &mut connect(&broker);
    let settings = connection.ok(&Request::new(GET_BROKER_CONFIG)).0.body;
    assert!(String::from_utf8_lossy(&settings).contains("defaultTopicQueueNums=3\n"));
    let group = connection.ok(&Request::new(GET_SUBSCRIPTIONGROUP_CONFIG).with("group", GROUP));
    assert_eq!(group.json()["retryMaxTimes"], 7);
    connection.call(&pull(0, 0).with("topic", "deleted")).expect(TOPIC_NOT_EXIST);
    assert_eq!(connection.bodies_of("%DLQ%readers", 0), ["dead"; 2]);
    assert_eq!(connection.bodies_of("%DLQ%auditors", 0), [r#"{"card":"***"}"#; 2]);

    for (set, halves) in SETS {
        check_leases(connection, set);
        check_groups(connection, set);
        check_waits(connection, set, halves);
        check_kinds_of_queues(connection, set);
        check_mqtt(&broker, set);
    }
    broker.kill();
    assert_sound(&broker.store());
}

/// Each message's body, and how often it has failed.
fn receive(connection: &mut Connection, request: Request) -> Vec<(String, i32)> {
    let request = request.with("maxMsgNums", 32).with("invisibleTime", 600_000);
    let mut received = Vec::new();
    loop {
        let reply = connection.call(&request);
        if reply.code() == POLLING_TIMEOUT {
            return received;
        }
        let reply = reply.expect(SUCCESS);
        received.extend(reply.bodies().into_iter().zip(reply.messages().iter().map(|it| it.reconsume_times)));
    }
}

fn check_leases(connection: &mut Connection, set: &str) {
    let topic = &format!("{set}-popped");
    let pop = |queue| on_queue(POP_MESSAGE, queue).with("topic", topic);
    let expected = [("leased".into(), 1), ("extended".into(), 0), ("unread".into(), 0)];
    assert_eq!(receive(connection, pop(0)), expected, "{set}");
    assert_eq!(receive(connection, pop(1).with("order", true))[0], ("first".into(), 1), "{set}");

    let asked = json!({ "topic": topic, "consumerGroup": GROUP, "clientId": "me" });
    connection.ok(&heartbeat("me", consumer("*", 1)));
    let assigned = connection.ok(&Request::new(QUERY_ASSIGNMENT).body(asked.to_string())).json();
    assert_eq!(assigned["messageQueueAssignments"][0]["mode"], "POP", "{set}");

    let lite = |code| {
        let request = Request::new(code).with("consumerGroup", format!("{set}-lite-readers"));
        request.with("topic", format!("{set}-lite")).with("queueId", -1).with("clientId", "me")
    };
    connection.ok(&lite(SYNC_LITE_TOPICS).body(r#"{"action":"Add","liteTopics":"room","seek":"Stay"}"#));
    assert_eq!(receive(connection, lite(POP_LITE_TOPICS))[0], ("leased".into(), 1), "{set}");
}

fn check_groups(connection: &mut Connection, set: &str) {
    let (topic, gone) = (&format!("{set}-plain"), &format!("{set}-gone"));
    assert_eq!(connection.bodies_of(topic, 0), ["one", "two", "dead"]);
    let query = Request::new(QUERY_MESSAGE).with("topic", topic).with("key", "two").with("maxNum", 8);
    assert_eq!(
        connection.ok(&query.with("beginTimestamp", 0).with("endTimestamp", i64::MAX)).bodies(),
        ["two"]
    );

    let offset = committed(0).with("topic", topic);
    assert_eq!(connection.ok(&offset).number("offset"), 1, "{set}");
    connection.ok(&create_group(gone));
    assert_eq!(connection.ok(&offset.with("consumerGroup", gone)).number("offset"), 2, "{set}");

    let queues = [0, 1].map(|id| json!({ "topic": topic, "brokerName": BROKER_NAME, "queueId": id }));
    let wanted = json!({ "consumerGroup": GROUP, "clientId": "second", "mqSet": queues });
    let granted = connection.ok(&Request::new(LOCK_BATCH_MQ).body(wanted.to_string())).json();
    assert_eq!(granted["lockOKMQSet"], json!([queues[1]]), "{set}");

    let quota = json!({ "subject": { "kind": "topic", "name": topic }, "limits": { "send-messages": 5000 } });
    let quotas = connection.ok(&Request::new(LIST_QUOTAS)).json();
    assert!(quotas.as_array().unwrap().iter().any(|used| used["quota"] == quota), "{quotas}");
}

fn check_waits(connection: &mut Connection, set: &str, [committed, rolled_back, open]: [u64; 3]) {
    for (position, code) in
        [(committed, ILLEGAL_OPERATION), (rolled_back, ILLEGAL_OPERATION), (open, SUCCESS)]
    {
        let verdict = Request::new(END_TRANSACTION).with("producerGroup", "writers");
        connection.call(&verdict.with("commitLogOffset", position).with("commitOrRollback", 8)).expect(code);
    }
    assert_eq!(connection.bodies_of(&format!("{set}-halves"), 0), ["committed", "open"]);

    let topic = &format!("{set}-timed");
    wait_until("the timer", || connection.offsets(topic, 0).end > 1);
    assert_eq!(connection.bodies_of(topic, 0), ["fired", "pending"]);
}

fn check_kinds_of_queues(connection: &mut Connection, set: &str) {
    let mut read = |topic: String, queue| connection.ok(&pull(queue, 0).with("topic", topic));
    for number in 0..4 {
        assert_eq!(read(format!("%LMQ%{set}-{number}"), 0).bodies(), ["from 0", "from 1"]);
    }
    assert_eq!(read(format!("%LMQ%${set}-lite$room"), 0).bodies(), ["leased", "unread"]);
    assert_eq!(read(format!("{set}-static"), 3).bodies(), ["logical"]);
    // The tombstone has had its time, and may go at any moment.
    assert_eq!(read(format!("{set}-compacted"), 0).bodies()[..2], ["kept", "newest"]);
    let mut bodies = Vec::new();
    for record in read(format!("{set}-batches"), 0).messages() {
        let Ok(()) = record.unpack(0, |message| {
            bodies.push(message.body.to_vec());
            Ok::<_, std::convert::Infallible>(())
        });
    }
    assert_eq!(bodies, [b"b-0", b"b-1", b"b-2"]);

    let offset = committed(0).with("topic", format!("%LMQ%{set}-0")).with("consumerGroup", "%LMQ%reader");
    assert_eq!(connection.ok(&offset).number("offset"), 1, "{set}");
    let mut config =
        |name| connection.ok(&Request::new(GET_TOPIC_CONFIG).with("topic", name).with("lo", true));
    assert_eq!(config(format!("{set}-batches")).json()["attributes"]["queue.type"], "BatchCQ");
    let mapping = config(format!("{set}-static")).0.body;
    let mapping = &rmq_wire::body::decode::<Value>(&mapping).unwrap()["mappingDetail"];
    assert_eq!([&mapping["epoch"], &mapping["totalQueues"]], [5, 4], "{set}");
}

/// An MQTT 3.1.1 client, for packets of under 128 bytes.
struct Device(TcpStream);

impl Device {
    const PUBLISH: u8 = 0x32;
    const DUPLICATE: u8 = 0x08;

    /// The broker must have its session.
    fn resume(broker: &Broker, id: &str) -> Self {
        let mut device = Self(TcpStream::connect(broker.mqtt_address()).unwrap());
        device.0.set_read_timeout(Some(PATIENCE)).unwrap();
        device.write(0x10, &[&Self::text("MQTT"), &[4, 0, 0, 0], &Self::text(id)]);
        assert_eq!(device.read(), (0x20, vec![1, 0]), "the session of {id}");
        device
    }

    fn text(text: &str) -> Vec<u8> {
        [&[0, text.len() as u8], text.as_bytes()].concat()
    }

    fn write(&mut self, kind: u8, parts: &[&[u8]]) {
        self.0.write_all(&[vec![kind, parts.concat().len() as u8], parts.concat()].concat()).unwrap();
    }

    fn read(&mut self) -> (u8, Vec<u8>) {
        let mut head = [0; 2];
        self.0.read_exact(&mut head).unwrap();
        let mut body = vec![0; head[1].into()];
        self.0.read_exact(&mut body).unwrap();
        (head[0], body)
    }

    #[track_caller]
    fn expect(&mut self, kind: u8, payload: &str) {
        let (found, body) = self.read();
        assert_eq!(
            (found, String::from_utf8_lossy(&body[usize::from(body[1]) + 4..])),
            (kind, payload.into())
        );
    }
}

fn check_mqtt(broker: &Broker, set: &str) {
    let resume = |name| Device::resume(broker, &format!("{set}-{name}"));
    resume("heir").expect(Device::PUBLISH, "last words");

    let (mut sender, topic) = (resume("sender"), &Device::text(&format!("{set}/2")));
    sender.write(0x3C, &[topic, &[0, 7], b"once"]);
    assert_eq!(sender.read(), (0x50, vec![0, 7]));
    sender.write(Device::PUBLISH, &[topic, &[0, 8], b"new"]);
    for (name, first) in [("device", Device::PUBLISH | Device::DUPLICATE), ("sharer", Device::PUBLISH)] {
        let mut device = resume(name);
        device.expect(first, "in flight");
        ["once", "new"].iter().for_each(|payload| device.expect(Device::PUBLISH, payload));
    }

    assert_eq!(sender.read(), (0x40, vec![0, 8]));
    for (id, filter) in [(1, format!("kept-{set}/2")), (2, format!("kept-{set}/+"))] {
        sender.write(0x82, &[&[0, id], &Device::text(&filter), &[1]]);
        assert_eq!(sender.read(), (0x90, vec![0, id, 1]));
    }
    sender.expect(Device::PUBLISH | 1, "retained");
}

#[test]
fn its_member_goes_on_in_its_group_and_its_users_keep_their_rights() {
    let group = Group::dledger(1, 2).set("sensitivityRetention", LEVELS).set("authorizationEnabled", true);
    let mut group = group.set("innerClientAuthenticationCredentials", security::node_secret("secret"));
    give_store(&mut group[0], 3);
    let member = group[0].store().join("member");
    group.names.start();
    group[0].start();
    group.names.await_master(BROKER_NAME);

    let access = |name: &str, password: &str| Access {
        credentials: Some(Credentials::new(name, password)),
        ..Access::default()
    };
    let asked = rmq_client::Request::new(GET_SYNC_STATE_DATA).json(&[BROKER_NAME]);
    let mut controller = security::connect(group[0].raft_address(), &access(security::NODE, "secret"));
    let state: Value = controller.call_json(&asked).unwrap();
    assert!(state["replicasInfoTable"][BROKER_NAME]["masterEpoch"].as_u64() > Some(1), "{state}");
    let journal = fs::read(group[0].store().join("raft/raft.log")).unwrap();
    assert!(String::from_utf8_lossy(&journal).contains(r#"{"Lineage":3451531845000197076}"#));
    assert!(fs::read_to_string(member).unwrap().contains(r#""disk":7918078814667941075"#));

    for (set, _) in SETS {
        let user = &format!("{set}-user");
        let mut connection = security::connect(group[0].address(), &access(user, &security::password(user)));
        let mut send = |topic| {
            connection.call(&NewMessage::new(&format!("{set}-{topic}"), 0, b"m").request()).unwrap().code
        };
        assert_eq!([send("plain"), send("timed")], [SUCCESS, NO_PERMISSION], "{set}");
    }
}
