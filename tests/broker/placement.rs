//! Where the shards live: on several disks, or only in memory.

use std::fs;

use rmq_wire::code::response::*;

use crate::numbered::*;
use crate::remoting::requests::*;
use crate::remoting::{TOPIC, connect, start_with_topic};
use crate::support::files::files_under;

crate::on_one_and_two_shards!(a_store_in_memory_is_bounded_says_so_and_keeps_nothing);

#[test]
fn shards_are_spread_over_the_disks_and_found_wherever_they_are() {
    let (mut broker, mut connection) =
        start_with_topic(small_broker(2).set("storePathCommitLog", "~/a, ~/b"));
    connection.send_numbered(&[TOPIC], 0..20);
    broker.kill();
    let home = broker.folder().to_owned();
    assert!(home.join("a/shard-000").is_dir() && home.join("b/shard-001").is_dir());

    // A disk that is not mounted must not look like an empty shard.
    fs::rename(home.join("a"), home.join("c")).unwrap();
    assert!(broker.refused_start().contains("shard-000 is missing"));

    let mut broker = broker.set("storePathCommitLog", "~/b,~/c,~/d");
    broker.use_cores(3);
    broker.start();
    connect(&broker).assert_holds(TOPIC, 0..20);
    assert!(home.join("d/shard-002").is_dir());
    broker.kill();

    fs::create_dir(home.join("b/shard-000")).unwrap();
    fs::write(home.join("b/shard-000/0000000000000000.log"), "a copy").unwrap();
    assert!(broker.refused_start().contains("are the same shard"));
}

fn a_store_in_memory_is_bounded_says_so_and_keeps_nothing(shards: usize) {
    const BUDGET_BYTES: usize = 64 << 20;
    let broker = small_broker(shards)
        .unset("logFlushInterval")
        .set("storeMsgTrue", false)
        .set("memoryBudget", BUDGET_BYTES);
    let (mut broker, mut connection) = start_with_topic(broker);
    assert!(broker.log().contains("NOTHING IS KEPT"));
    let end = (BUDGET_BYTES / BODY_BYTES) as u64;
    connection.send_numbered(&[TOPIC], 0..end);
    connection.ok(&commit(0, end));

    let kept = connection.check_queue(TOPIC, 0);
    let kept_bytes = (kept.end - kept.start) as usize * BODY_BYTES * QUEUES as usize;
    assert!(
        kept.end == end && (BUDGET_BYTES / 4..BUDGET_BYTES / 2).contains(&kept_bytes),
        "{kept:?} is kept"
    );
    assert!(connection.find_numbered(TOPIC, 1, end - 100).is_some());
    assert!(broker.log().contains("unexpired messages dropped"));
    assert_eq!(files_under(broker.folder()), [] as [std::path::PathBuf; 0]);

    broker.terminate();
    broker.start();
    connect(&broker).call(&pull(0, 0)).expect(TOPIC_NOT_EXIST);
}
