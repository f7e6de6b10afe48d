//! Batches that Java 5 has sent to a batch queue, as each client reads them.

use rmq_wire::body::TopicConfig;

use crate::go::Go;
use crate::java::{V4, V5};
use crate::waits::impatient_broker;

#[test]
fn every_client_gets_each_message_of_a_batch() {
    let broker = impatient_broker(2);
    let attributes = [("+queue.type".into(), "BatchCQ".into())].into();
    broker.connect().create_topic(&TopicConfig { attributes, ..TopicConfig::new("batched", 1) }).unwrap();
    let (names, address) = (broker.name_server_address(), broker.address());
    V5.play("batches_are_sent_and_read_whole", names, address);
    for java in [&V5, &V4] {
        java.play("a_batch_is_searched_and_filtered", names, address);
        java.play("one_message_of_a_batch_is_retried_alone", names, address);
    }
    Go.play("one_message_of_a_batch_is_retried_alone", names, address);
}
