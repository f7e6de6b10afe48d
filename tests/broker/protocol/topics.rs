use rmq_wire::code::request::*;
use rmq_wire::code::response::*;
use serde_json::{Value, json};

use crate::remoting::requests::*;
use crate::remoting::{Connection, Request, TOPIC, connect, start_with_topic};
use crate::support::broker::{BROKER_NAME, Broker, CLUSTER_NAME};

crate::on_one_and_two_shards!(
    a_route_shows_one_broker_whatever_the_shards,
    a_send_creates_a_topic_with_at_most_the_templates_queues,
    racing_sends_create_one_topic,
    without_auto_creation_an_unknown_topic_is_refused,
    permissions_gate_pulls_and_let_stale_senders_drain,
    resizing_a_topic_keeps_its_messages,
    a_negative_queue_id_means_any_queue,
    the_brokers_own_topics_take_no_sends,
);

fn queues_in_route(broker: &Broker, topic: &str) -> Value {
    let route = Connection::open(broker.name_server_address()).ok(&route(topic)).json();
    let [queues] = &route["queueDatas"].as_array().unwrap()[..] else { panic!("one broker in {route}") };
    json!([queues["readQueueNums"], queues["writeQueueNums"], queues["perm"]])
}

fn a_route_shows_one_broker_whatever_the_shards(shards: usize) {
    let (broker, mut connection) = start_with_topic(Broker::new(shards));
    let mut name_server = Connection::open(broker.name_server_address());
    let brokers = name_server.ok(&route(TOPIC)).json()["brokerDatas"].take();
    assert_eq!(brokers.as_array().unwrap().len(), 1);
    assert_eq!([&brokers[0]["cluster"], &brokers[0]["brokerName"]], [CLUSTER_NAME, BROKER_NAME]);
    assert_eq!(brokers[0]["brokerAddrs"], json!({ "0": broker.address().to_string() }));
    assert_eq!(queues_in_route(&broker, TOPIC), json!([4, 4, 6]));
    assert_eq!(queues_in_route(&broker, "TBW102"), json!([8, 8, 7]));
    for topic in [CLUSTER_NAME, BROKER_NAME] {
        assert_eq!(queues_in_route(&broker, topic)[2], 7, "the permission of {topic}");
    }
    name_server.call(&route("missing")).expect(TOPIC_NOT_EXIST);

    let config = |topic| Request::new(GET_TOPIC_CONFIG).with("topic", topic);
    assert_eq!(connection.ok(&config(TOPIC)).json()["writeQueueNums"], 4);
    connection.call(&config("missing")).expect(TOPIC_NOT_EXIST);
}

fn a_send_creates_a_topic_with_at_most_the_templates_queues(shards: usize) {
    let (broker, mut connection) = start_with_topic(Broker::new(shards));
    for (topic, asked, given) in [("few", 2, 2), ("many", 100, 8)] {
        connection.call(&pull(0, 0).with("topic", topic)).expect(TOPIC_NOT_EXIST);
        connection.ok(&send(1, "first").with("topic", topic).with("defaultTopicQueueNums", asked));
        assert_eq!(queues_in_route(&broker, topic), json!([given, given, 6]));
        assert_eq!(connection.bodies_of(topic, 1), ["first"]);
    }
}

fn racing_sends_create_one_topic(shards: usize) {
    let broker = Broker::new(shards).started();
    let mut producers: Vec<_> = (0..4).map(|_| connect(&broker)).collect();
    let bodies: Vec<_> = (0..20).map(|turn| turn.to_string()).collect();
    let mut sends = Vec::new();
    for body in &bodies {
        for (queue, producer) in producers.iter_mut().enumerate() {
            sends.push((queue, producer.post(&send(queue as u32, &**body))));
        }
    }
    for (queue, opaque) in sends {
        producers[queue].reply_to(opaque).expect(SUCCESS);
    }
    for queue in 0..4 {
        assert_eq!(producers[0].bodies_of(TOPIC, queue), bodies, "pipelined sends keep their order");
    }
}

fn without_auto_creation_an_unknown_topic_is_refused(shards: usize) {
    let (broker, mut connection) = start_with_topic(Broker::new(shards).set("autoCreateTopicEnable", false));
    let refusal = connection.call(&send(0, "lost").with("topic", "missing")).expect(TOPIC_NOT_EXIST);
    assert!(refusal.remark().contains("missing"), "{}", refusal.remark());
    Connection::open(broker.name_server_address()).call(&route("TBW102")).expect(TOPIC_NOT_EXIST);
    connection.ok(&send(0, "kept"));
}

fn permissions_gate_pulls_and_let_stale_senders_drain(shards: usize) {
    let (_broker, mut connection) = start_with_topic(Broker::new(shards));
    connection.ok(&create_topic(TOPIC, 4).with("perm", 2));
    connection.ok(&send(1, "while writable"));
    connection.call(&pull(1, 0)).expect(NO_PERMISSION);
    connection.ok(&create_topic(TOPIC, 4).with("perm", 4));
    connection.ok(&send(1, "by a stale route"));
    assert_eq!(connection.bodies_of(TOPIC, 1), ["while writable", "by a stale route"]);

    let (_broker, mut connection) = start_with_topic(Broker::new(shards).set("brokerPermission", 4));
    connection.ok(&send(0, "by a stale route"));
    connection.ok(&create_topic(TOPIC, 4).with("order", true));
    connection.call(&send(1, "ordered, to a read-only broker")).expect(NO_PERMISSION);
    connection.call(&pull(1, 0)).expect(PULL_NOT_FOUND);
}

fn resizing_a_topic_keeps_its_messages(shards: usize) {
    let (mut broker, mut connection) = start_with_topic(Broker::new(shards));
    connection.ok(&send(3, "old"));
    connection.call(&send(4, "beyond")).expect(INVALID_PARAMETER);
    connection.ok(&create_topic(TOPIC, 2));
    connection.call(&send(3, "beyond")).expect(INVALID_PARAMETER);
    connection.ok(&create_topic(TOPIC, 6));
    connection.ok(&send(3, "new"));
    connection.ok(&send(5, "newer"));
    broker.kill();
    broker.start();
    assert_eq!(queues_in_route(&broker, TOPIC), json!([6, 6, 6]));
    assert_eq!(connect(&broker).bodies_of(TOPIC, 3), ["old", "new"]);
    assert_eq!(connect(&broker).bodies_of(TOPIC, 5), ["newer"]);
}

fn a_negative_queue_id_means_any_queue(shards: usize) {
    let (_broker, mut connection) = start_with_topic(Broker::new(shards));
    let queue = connection.ok(&send(0, "anywhere").with("queueId", -1)).number("queueId");
    assert_eq!(connection.bodies_of(TOPIC, queue as u32), ["anywhere"]);
}

fn the_brokers_own_topics_take_no_sends(shards: usize) {
    let (_broker, mut connection) = start_with_topic(Broker::new(shards));
    for topic in ["SCHEDULE_TOPIC_XXXX", "RMQ_SYS_TRANS_HALF_TOPIC", "RMQ_SYS_TRANS_OP_HALF_TOPIC"] {
        connection.call(&send(0, "forged").with("topic", topic)).expect(NO_PERMISSION);
        connection.call(&create_topic(topic, 1)).expect(INVALID_PARAMETER);
    }
}
