//! Compacted topics and batch queues on slaves.

use crate::load::opened_alone;
use crate::remoting::compacted::*;
use crate::remoting::connect;
use crate::remoting::requests::*;
use crate::support::cluster::Group;
use crate::support::files::any_file_holds;
use crate::support::wait_until;

#[test]
fn a_deleted_value_leaves_a_slave_that_follows_and_one_that_missed_its_tombstone() {
    let group = Group::fixed("ASYNC_MASTER", 2, 2).set("mappedFileSizeCommitLog", "1MiB");
    let group = group.set("logFlushInterval", 50).set("compactionScheduleInternal", 50);
    let mut group = group.set("compactionTombstoneTime", 100).started();
    let mut connection = connect(&group[0]);
    let batched = create_topic("batched", 1).with("attributes", "+queue.type=BatchCQ");
    connection.all_ok([create_compacted(), batched].into_iter());
    connection.all_ok([put("kept", "value"), put("gone", "secret")].into_iter());
    // Live values, so that the segment is sealed and stays.
    connection.all_ok((0..24).map(|number| put(&format!("wide{number}"), " ".repeat(100_000))));
    wait_until("the slave", || any_file_holds(&group[2].store(), "wide23"));
    group[2].kill();

    connection.ok(&put("gone", ""));
    let items = [("x", 1), ("y", 2)].map(|(body, id)| batch_body(&[body], &format!("UNIQ_KEY\u{1}{id}")));
    let batch = send(0, items.concat()).with("batch", true).with("properties", "UNIQ_KEY\u{1}batch");
    assert_eq!(connection.ok(&batch.with("topic", "batched")).0.field("batchUniqId"), Some("batch"));
    connection.all_ok(filler());
    let holds_key = |member: usize, group: &Group| any_file_holds(&group[member].store(), "KEYS\u{1}gone");
    wait_until("the master and its slave", || !holds_key(0, &group) && !holds_key(1, &group));
    wait_until("compaction", || connection.values().len() == 26);
    let values = connection.values();

    group[2].start();
    wait_until("the stale slave", || !holds_key(2, &group));
    connection.ok(&send(0, "the end").with("topic", "batched"));
    for slave in 1..=2 {
        wait_until("the slave", || any_file_holds(&group[slave].store(), "the end"));
        wait_until("its values", || connect(&group[slave]).values() == values);
        group[slave].kill();
        let alone = opened_alone(&group[slave]);
        assert_eq!(connect(&alone).values(), values);
        assert_eq!(connect(&alone).bodies_of("batched", 0)[..2], ["x", "y"]);
    }
}
