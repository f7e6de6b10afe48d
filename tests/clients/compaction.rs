//! A compacted topic, as each client reads it. Only Go's can send an empty body.

use rmq_client::Pull;
use rmq_wire::body::TopicConfig;

use crate::go::Go;
use crate::java::{V4, V5};
use crate::support::broker::Broker;
use crate::support::wait_until;

#[test]
fn every_client_reads_the_newest_values_past_the_gaps() {
    let broker = Broker::new(2).set("compactionScheduleInternal", 50).started();
    let (mut connection, attributes) =
        (broker.connect(), [("+cleanup.policy".into(), "COMPACTION".into())].into());
    connection.create_topic(&TopicConfig { attributes, ..TopicConfig::new("prices", 1) }).unwrap();
    let (names, address) = (broker.name_server_address(), broker.address());
    Go.play("values_and_a_tombstone_are_sent", names, address);
    let pull = Pull::new("inspector", "prices", 0, 0);
    wait_until("compaction", || connection.pull(&pull).unwrap().messages().unwrap().len() == 3);
    [&V5, &V4].iter().for_each(|java| java.play("the_newest_values_are_read", names, address));
    Go.play("the_newest_values_are_read", names, address);
}
