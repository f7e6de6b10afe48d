//! Batch queues and compacted topics.

use rmq_wire::body::TopicConfig;

use crate::programs::Program;
use crate::stage::{Stage, broker};
use crate::support::batches::send_whole_batch;
use crate::support::wait_until;

#[test]
fn an_empty_body_deletes_its_key_and_a_batch_arrives_unpacked() {
    let (stage, java) = (Stage::new(broker().set("compactionScheduleInternal", 50)), Program::Java("5.2.2"));
    for (name, key, value) in
        [("Prices", "cleanup.policy", "COMPACTION"), ("Clicks", "queue.type", "BatchCQ")]
    {
        let attributes = [(key.into(), value.into())].into();
        stage.remoting().create_topic(&TopicConfig { attributes, ..TopicConfig::new(name, 1) }).unwrap();
    }
    send_whole_batch(&mut stage.remoting(), "Clicks", 40);
    // The Java, Python and Rust clients refuse an empty body themselves.
    Program::Go.play("values_and_a_tombstone_are_sent", stage.endpoint(), &[]);
    wait_until("compaction", || stage.read("Prices", |message| message.queue_offset) == [2, 3]);
    java.play("newest_values_and_batches_are_received", stage.endpoint(), &[]);
}
