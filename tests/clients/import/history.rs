//! What happens on Apache's broker before the import, beside the official client's work.

use rmq_client::{Connection, NewMessage, Pull, Reply, Request};
use rmq_wire::body::{SubscriptionGroupConfig, TopicConfig};
use rmq_wire::code::request::{
    ACK_MESSAGE, CHANGE_MESSAGE_INVISIBLETIME, POP_MESSAGE, RECALL_MESSAGE, SET_MESSAGE_REQUEST_MODE,
};
use rmq_wire::message::{Message, position_in_offset_id};

use super::apache::LOG_FILE_BYTES;
use crate::support::wait_until;

const HOUR_MS: u64 = 3_600_000;
/// With their counts of queues.
pub const TOPICS: [(&str, u32); 6] =
    [("Orders", 2), ("Waits", 1), ("Popped", 1), ("Expired", 1), ("Again", 2), ("%RETRY%Resuming", 1)];

pub fn send(broker: &mut Connection, topic: &str, queue: u32, body: &str) -> u64 {
    let message = NewMessage::new(topic, queue, body.as_bytes()).property("UNIQ_KEY", body.trim());
    position_in_offset_id(&broker.send(&message).unwrap().message_id).unwrap()
}

/// A queue's records from `offset` to its end.
pub fn read(broker: &mut Connection, topic: &str, queue: u32, mut offset: u64) -> Vec<u8> {
    let (end, mut records) = (broker.max_offset(topic, queue).unwrap(), Vec::new());
    while offset < end {
        let pulled = broker.pull(&Pull::new("TOOLS_CONSUMER", topic, queue, offset)).unwrap();
        assert!(pulled.next_offset > offset, "{topic} {queue}: {:?} at {offset}", pulled.status);
        records.extend(pulled.records);
        offset = pulled.next_offset;
    }
    records
}

pub fn decode(mut records: &[u8]) -> Vec<Message<'_>> {
    std::iter::from_fn(|| Message::decode(&mut records)).collect()
}

/// Makes the topics, and fills the log's first file, which the test deletes as retention would.
pub fn fill_first_file(broker: &mut Connection) {
    for (topic, queues) in TOPICS {
        broker.create_topic(&TopicConfig::new(topic, queues)).unwrap();
    }
    let group = SubscriptionGroupConfig { retry_max_times: 7, ..SubscriptionGroupConfig::new("Resuming") };
    broker.create_group(&group).unwrap();
    (0..30).for_each(|number| _ = send(broker, "Expired", 0, &format!("expired-{number}")));
    broker.commit_offset("Resuming", "Expired", 0, 25).unwrap();
    for number in 0.. {
        let body = format!("old-{number}{}", " ".repeat(20_000));
        if send(broker, "Orders", number % 2, &body) > LOG_FILE_BYTES + 100_000 {
            break;
        }
    }
}

/// The log keeps the first generation, under the same name and offsets as the second.
pub fn make_a_topic_again(broker: &mut Connection) {
    (0..6).for_each(|number| _ = send(broker, "Again", number % 2, &format!("deleted-{number}")));
    wait_until("the first generation's entries", || broker.max_offset("Again", 1).unwrap() == 3);
    broker.delete_topic("Again").unwrap();
    broker.create_topic(&TopicConfig::new("Again", 2)).unwrap();
    (0..2).for_each(|number| _ = send(broker, "Again", 0, &format!("again-{number}")));
}

pub fn set_timers(broker: &mut Connection) {
    let mut timer = |name: &str, seconds: &str| {
        let message = NewMessage::new("Waits", 0, name.as_bytes()).property("UNIQ_KEY", name);
        broker.call_ok(&message.property("TIMER_DELAY_SEC", seconds).request()).unwrap()
    };
    timer("timer-fired", "1");
    timer("timer-waiting", "3600");
    let handle = timer("timer-recalled", "3600").required("recallHandle").unwrap().to_owned();
    let recall = Request::new(RECALL_MESSAGE).field("producerGroup", "Selling").field("topic", "Waits");
    broker.call_ok(&recall.field("recallHandle", handle)).unwrap();
}

/// Leaves 1, 3 and 4 out, and 6 and 7 on their way to the retry topic.
pub fn pop_some(broker: &mut Connection) {
    broker.create_group(&SubscriptionGroupConfig::new("Popping")).unwrap();
    let mode = r#"{"topic":"Popped","consumerGroup":"Popping","mode":"POP","popShareQueueNum":0}"#;
    broker.call_ok(&Request::new(SET_MESSAGE_REQUEST_MODE).body(mode)).unwrap();
    (0..8).for_each(|number| _ = send(broker, "Popped", 0, &format!("pop-{number}")));
    wait_until("the messages' entries", || broker.max_offset("Popped", 0).unwrap() == 8);

    let held = pop(broker, 6, HOUR_MS);
    for offset in [0, 2, 5] {
        broker.call_ok(&about(ACK_MESSAGE, &held, offset)).unwrap();
    }
    broker.call_ok(&about(CHANGE_MESSAGE_INVISIBLETIME, &held, 3).field("invisibleTime", HOUR_MS)).unwrap();
    pop(broker, 2, 1000);
}

/// Leaves the retry of 6 out, that of 7 waiting, and 8 new.
pub fn pop_a_retry(broker: &mut Connection) {
    wait_until("POP's retries", || broker.max_offset("%RETRY%Popping_Popped", 0).unwrap() == 2);
    assert_eq!(decode(&pop(broker, 1, HOUR_MS).body)[0].body, b"pop-6");
    send(broker, "Popped", 0, "pop-8");
}

fn on_popped(code: i32) -> Request {
    Request::new(code).field("consumerGroup", "Popping").field("topic", "Popped").field("queueId", 0)
}

fn pop(broker: &mut Connection, count: usize, invisible_ms: u64) -> Reply {
    let now_ms = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis();
    let request = on_popped(POP_MESSAGE).field("maxMsgNums", count).field("invisibleTime", invisible_ms);
    let request = request.field("pollTime", 10_000).field("bornTime", now_ms).field("initMode", 0);
    let reply = broker.call_ok(&request).unwrap();
    assert_eq!(decode(&reply.body).len(), count);
    reply
}

fn about(code: i32, popped: &Reply, offset: u64) -> Request {
    let [time, invisible, log] =
        ["popTime", "invisibleTime", "reviveQid"].map(|name| popped.required(name).unwrap());
    let start = decode(&popped.body)[0].queue_offset;
    let handle = format!("{start} {time} {invisible} {log} 0 broker-a 0 {offset}");
    on_popped(code).field("extraInfo", handle).field("offset", offset)
}
