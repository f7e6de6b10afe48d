//! A stand-alone name server that is given brokers and routes until it refuses.

use rmq_wire::code::request::{PUT_KV_CONFIG, REGISTER_BROKER};
use rmq_wire::code::response::SUCCESS;
use serde_json::{Value, json};

use super::{KIB, MIB, tenfold};
use crate::bad_input::requests::assert_refused;
use crate::remoting::requests::route;
use crate::remoting::{Connection, Request};
use crate::support::name_server::NameServer;

/// Registers brokers that all have these topics, and gives how many were taken.
fn fill(topic_count: usize, cap_mib: usize) -> usize {
    let names = NameServer::new().started();
    let mut connection = Connection::open(names.address());
    let topic = |name: String| {
        (name.clone(), json!({ "topicName": name, "readQueueNums": 4, "writeQueueNums": 4, "perm": 6 }))
    };
    let table = Value::from_iter((0..topic_count).map(|number| topic(format!("topic-{number}"))));
    let body = json!({ "topicConfigSerializeWrapper": { "topicConfigTable": table } }).to_string();
    let register = |number: usize| {
        let request = Request::new(REGISTER_BROKER).with("clusterName", "c").with("brokerId", 0);
        let request =
            request.with("brokerName", format!("b{number}")).with("heartbeatTimeoutMillis", 3_600_000);
        request.with("brokerAddr", format!("127.0.0.1:{}", number + 1)).body(body.clone())
    };
    assert_refused(&mut connection, &register(0).with("brokerName", tenfold(512)), "512");
    let put = Request::new(PUT_KV_CONFIG).with("namespace", "n").with("key", "k");
    assert_refused(&mut connection, &put.with("value", tenfold(64 * KIB)), "64");

    let taken = (0..).position(|number| connection.call(&register(number)).code() != SUCCESS).unwrap();
    assert_refused(&mut connection, &register(taken), "the name server is full");
    connection.ok(&register(0));
    assert_eq!(connection.ok(&route("topic-1")).json()["queueDatas"].as_array().unwrap().len(), taken);
    println!("a peak of {} MiB", names.peak_rss_bytes() / MIB);
    assert!(names.peak_rss_bytes() < cap_mib * MIB);
    taken
}

#[test]
fn brokers() {
    assert_eq!(fill(2, 256), 4096);
}

#[test]
#[ignore = "heavy"]
fn routes() {
    assert_eq!(fill(5000, 1024), 400);
}
