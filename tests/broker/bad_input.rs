//! Clients that are broken or greedy. They get a clear refusal or a closed connection, the broker's
//! memory stays bounded, and other clients carry on.

mod frames;
mod hoarders;
pub mod requests;

use std::time::{Duration, Instant};

use crate::remoting::requests::{pull, route, send};
use crate::remoting::{Connection, TOPIC, connect};
use crate::support::broker::Broker;

/// A well-behaved client finds the broker, sends and reads on every shard, and is not kept waiting
/// for some timeout to clear the others away.
#[track_caller]
fn assert_serves_others(broker: &Broker) {
    assert_serves_body(broker, b"bystander");
}

#[track_caller]
fn assert_serves_body(broker: &Broker, body: &[u8]) {
    let start = Instant::now();
    Connection::open(broker.name_server_address()).ok(&route(TOPIC));
    let mut connection = connect(broker);
    for queue in 0..2 {
        let offset = connection.ok(&send(queue, body).with("topic", "bystanders")).number("queueOffset");
        assert!(connection.ok(&pull(queue, offset).with("topic", "bystanders")).messages()[0].body == body);
    }
    assert!(start.elapsed() < Duration::from_secs(15), "a bystander waited {:?}", start.elapsed());
}
