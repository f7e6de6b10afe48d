//! A broker with something on every page: a shop whose groups have each a different trouble.

use std::time::UNIX_EPOCH;

use rmq_client::{Connection, NewMessage, Pull, Request};
use rmq_wire::body::{SubscriptionGroupConfig, TopicConfig};
use rmq_wire::code::request::{CONSUMER_SEND_MSG_BACK, HEART_BEAT};
use rmq_wire::message::position_in_offset_id;
use serde_json::json;

use crate::support::broker::Broker;

pub const ORDERS: u64 = 12;
pub const MARKUP: &str = r#"<img src=x onerror="document.title='run'"><script>document.title='run'</script>"#;
const HOUR_MS: i64 = 3_600_000;

pub struct Shop {
    pub broker: Broker,
    pub operator: Connection,
    /// The offset ids of the orders. Order `n` is in queue `n % 4`, and in the light queue `%LMQ%customer/(n % 3)`, and has the key `order-n`.
    pub orders: Vec<String>,
    /// Of a message in `clicks`, whose body, tag, key and a property are all [`MARKUP`].
    pub markup: String,
    _consumers: Vec<Connection>,
}

pub fn now_ms() -> i64 {
    UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

/// A consumer of `orders`, and of these topics.
pub fn join(broker: &Broker, group: &str, client: &str, tags: &str, others: &[&str]) -> Connection {
    let subscription =
        |topic: &str, tags: &str| json!({ "topic": topic, "subString": tags, "subVersion": 1 });
    let all =
        Vec::from_iter(others.iter().map(|it| subscription(it, "*")).chain([subscription("orders", tags)]));
    let consumer = json!({ "groupName": group, "messageModel": "CLUSTERING", "subscriptionDataSet": all });
    let mut connection = broker.connect();
    let beat = json!({ "clientID": client, "consumerDataSet": [consumer] });
    connection.call_ok(&Request::new(HEART_BEAT).json(&beat)).unwrap();
    connection
}

/// Makes it one of the group's dead letters.
pub fn give_up(connection: &mut Connection, group: &str, id: &str) {
    let back = Request::new(CONSUMER_SEND_MSG_BACK).field("group", group).field("delayLevel", -1);
    connection.call_ok(&back.field("offset", position_in_offset_id(id).unwrap())).unwrap();
}

/// Each one's body and count of failures.
pub fn read(connection: &mut Connection, topic: &str, offset: u64) -> Vec<(String, i32)> {
    let pulled = connection.pull(&Pull::new("SELF_TEST_C_GROUP", topic, 0, offset)).unwrap();
    let messages = pulled.messages().unwrap();
    messages.iter().map(|it| (String::from_utf8_lossy(it.body).into(), it.reconsume_times)).collect()
}

pub fn order(number: u64) -> String {
    format!(
        r#"{{"order":{number},"customer":9007199254740993,"items":[{{"sku":"tea-{number}","count":2}}]}}"#
    )
}

impl Shop {
    /// `billing` keeps up and has three dead letters, `shipping` has no consumers, `search` is stuck in queue 2,
    /// `mailer` has clashing ids, and `fraud` has conflicting subscriptions.
    pub fn open(broker: Broker) -> Self {
        let broker = broker.set("alertWindowSeconds", 2).set("alertDiskPercent", 0).started();
        let mut operator = broker.connect();
        for (name, queues) in [("orders", 4), ("payments", 2), ("reminders", 2), ("clicks", 1)] {
            operator.create_topic(&TopicConfig::new(name, queues)).unwrap();
        }
        let mut send = |message: NewMessage| operator.send(&message).unwrap().message_id;
        let orders = Vec::from_iter((0..ORDERS).map(|number| {
            let body = order(number);
            let message = NewMessage::new("orders", number as u32 % 4, body.as_bytes()).tag("paid");
            send(
                message
                    .property("INNER_MULTI_DISPATCH", &format!("%LMQ%customer/{}", number % 3))
                    .property("KEYS", &format!("order-{number} shop"))
                    .property("UNIQ_KEY", &format!("{number:032X}")),
            )
        }));
        let markup = NewMessage::new("clicks", 0, MARKUP.as_bytes()).tag(MARKUP);
        let markup = send(markup.property("KEYS", MARKUP).property(MARKUP, MARKUP));
        for hours in [30, 1, 2] {
            let (body, due) = (format!("in {hours} h"), now_ms() + hours * HOUR_MS);
            let timer = NewMessage::new("reminders", hours as u32 % 2, body.as_bytes());
            send(timer.property("TIMER_DELIVER_MS", &due.to_string()));
        }
        for queue in 0..2 {
            let half = NewMessage { sys_flag: 4, ..NewMessage::new("payments", queue, b"unsettled") };
            send(half.property("TRAN_MSG", "true").property("PGROUP", "checkout"));
        }

        for group in ["billing", "shipping", "search", "mailer", "fraud"] {
            operator.create_group(&SubscriptionGroupConfig::new(group)).unwrap();
            for queue in 0..4 {
                let is_behind = group == "shipping" || (group, queue) == ("search", 2);
                operator
                    .commit_offset(group, "orders", queue, if is_behind { 1 } else { ORDERS / 4 })
                    .unwrap();
            }
        }
        orders[4..7].iter().for_each(|id| give_up(&mut operator, "billing", id));
        let _consumers = vec![
            join(&broker, "billing", "10.0.0.7@billing", "*", &["%RETRY%billing"]),
            join(&broker, "search", "10.0.0.8@search", "*", &[]),
            join(&broker, "mailer", "172.17.0.2@1", "refunded", &[]),
            join(&broker, "mailer", "172.17.0.2@1", "refunded", &[]),
            join(&broker, "fraud", "10.0.0.9@old", "refunded", &[]),
            join(&broker, "fraud", MARKUP, "paid", &[]),
        ];
        Self { broker, operator, orders, markup, _consumers }
    }
}
