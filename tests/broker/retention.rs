//! What retention removes, what it keeps, and that the removed really leaves the disk.

use std::fs;
use std::process::Command;
use std::time::Duration;

use rmq_wire::code::request::*;
use rmq_wire::code::response::*;

use crate::numbered::*;
use crate::remoting::requests::*;
use crate::remoting::{Connection, TOPIC, connect};
use crate::support::broker::Broker;
use crate::support::files::{any_file_holds, files_ending};
use crate::support::wait_until;

crate::on_one_and_two_shards!(
    age_deletes_only_at_delete_when_and_the_rest_survives_the_loss_of_every_derived_file,
    a_topics_own_time_hides_its_messages_without_waiting_for_a_clean_up,
    expired_messages_leave_a_quiet_disk_and_their_neighbours_keep_their_ids,
    a_topic_can_outlive_file_reserved_time,
    a_deleted_topic_leaves_the_disk_even_across_a_kill,
    a_size_limit_drops_the_oldest_and_counts_them,
    the_archive_gets_what_age_removes_and_nothing_that_was_erased,
);

fn every_hour() -> String {
    Vec::from_iter((0..24).map(|hour| format!("{hour:02}"))).join(";")
}

fn start(broker: Broker, topics: &[&str]) -> (Broker, Connection) {
    let broker = broker.started();
    let mut connection = connect(&broker);
    connection.ok(&create_group(crate::remoting::GROUP));
    topics.iter().for_each(|topic| _ = connection.ok(&create_topic(topic, QUEUES)));
    (broker, connection)
}

fn restart(mut broker: Broker, change: impl FnOnce(Broker) -> Broker) -> (Broker, Connection) {
    broker.kill();
    start(change(broker), &[])
}

fn await_erasure(broker: &Broker, topic: &str) {
    wait_until("the erasure", || !any_file_holds(&broker.store(), &marker(topic)));
}

/// Ends once every shard has had a whole round.
fn await_clean_up(broker: &Broker, connection: &mut Connection) {
    connection.ok(&create_topic("probe", QUEUES));
    connection.send_numbered(&["probe"], 0..1);
    connection.ok(&delete_topic("probe"));
    await_erasure(broker, "probe");
}

fn age_deletes_only_at_delete_when_and_the_rest_survives_the_loss_of_every_derived_file(shards: usize) {
    let hour = String::from_utf8(Command::new("date").arg("+%H").output().unwrap().stdout).unwrap();
    let hour: u8 = hour.trim().parse().unwrap();
    let broker = small_broker(shards).set("fileReservedTime", 0).set("deleteWhen", (hour + 12) % 24);
    let (broker, mut connection) = start(broker, &[TOPIC]);
    connection.ok(&commit(1, 3));
    connection.send_numbered(&[TOPIC], 0..40);
    await_clean_up(&broker, &mut connection);
    connection.send_numbered(&[TOPIC], 40..42);
    connection.assert_holds(TOPIC, 0..42);
    let first_position = connection.find_numbered(TOPIC, 0, 0).unwrap();

    let (mut broker, mut connection) =
        restart(broker, |broker| broker.set("deleteWhen", format!("{hour};{}", (hour + 1) % 24)));
    for queue in 0..QUEUES {
        wait_until("the deletion", || !any_file_holds(&broker.store(), &label(TOPIC, queue, 39)));
    }
    let check = |connection: &mut Connection| {
        // As upstream, age never takes the segment that is being written.
        connection.assert_holds(TOPIC, 40..42);
        assert_eq!(connection.call(&pull(0, 39)).expect(PULL_OFFSET_MOVED).number("nextBeginOffset"), 40);
        let by_time = on_queue(SEARCH_OFFSET_BY_TIMESTAMP, 0).with("timestamp", 0);
        assert_eq!(connection.ok(&by_time).number("offset"), 40);
        assert_eq!(connection.find_numbered(TOPIC, 0, 0), None);
        assert!(!connection.has_message_at(first_position));
        assert_eq!(connection.ok(&committed(1)).number("offset"), 3);
    };
    check(&mut connection);

    broker.kill();
    for suffix in [".snapshot", ".index", ".mark"] {
        files_ending(&broker.store(), suffix).iter().for_each(|path| fs::remove_file(path).unwrap());
    }
    broker.start();
    let mut connection = connect(&broker);
    check(&mut connection);
    connection.send_numbered(&[TOPIC], 42..43);
}

fn a_topics_own_time_hides_its_messages_without_waiting_for_a_clean_up(shards: usize) {
    let (broker, mut connection) =
        start(small_broker(shards).set("logFlushInterval", 3_600_000), &[TOPIC, "kept"]);
    connection.send_numbered(&[TOPIC, "kept"], 0..10);
    let position = connection.find_numbered(TOPIC, 1, 9).unwrap();
    connection.ok(&topic_keeping(TOPIC, "1"));
    connection.assert_holds(TOPIC, 0..10);

    std::thread::sleep(Duration::from_millis(20));
    connection.ok(&topic_keeping(TOPIC, "10ms"));
    assert!(!connection.has_message_at(position));
    assert_eq!(connection.find_numbered(TOPIC, 1, 9), None);
    assert_eq!(connection.call(&pull(0, 4)).expect(PULL_OFFSET_MOVED).number("nextBeginOffset"), 10);
    assert_eq!(connection.offsets(TOPIC, 1), 10..10);
    connection.assert_holds("kept", 0..10);
    assert!(any_file_holds(&broker.store(), &marker(TOPIC)));
}

fn expired_messages_leave_a_quiet_disk_and_their_neighbours_keep_their_ids(shards: usize) {
    let (broker, mut connection) = start(small_broker(shards).set("messageEraseDelay", 100), &["kept"]);
    connection.ok(&topic_keeping("brief", "1s"));
    connection.send_numbered(&["brief", "kept"], 0..21);
    let find_all = |connection: &mut Connection| {
        Vec::from_iter((0..21).map(|offset| connection.find_numbered("kept", 1, offset).unwrap()))
    };
    let positions = find_all(&mut connection);
    await_erasure(&broker, "brief");

    let check = |connection: &mut Connection| {
        connection.assert_holds("brief", 21..21);
        connection.assert_holds("kept", 0..21);
        assert_eq!(find_all(connection), positions);
        assert!(positions.iter().all(|&position| connection.has_message_at(position)));
    };
    check(&mut connection);
    // The second start reads the packed segments from the disk, and rebuilds their indexes.
    let (_broker, mut connection) = restart(broker, |broker| {
        files_ending(&broker.store(), ".index").iter().for_each(|path| fs::remove_file(path).unwrap());
        broker
    });
    check(&mut connection);
    connection.send_numbered(&["brief"], 21..22);
}

fn a_topic_can_outlive_file_reserved_time(shards: usize) {
    let (broker, mut connection) =
        start(small_broker(shards).set("fileReservedTime", 0).set("deleteWhen", every_hour()), &[TOPIC]);
    connection.ok(&topic_keeping("ledger", "30d"));
    connection.send_numbered(&["ledger", TOPIC], 0..30);
    for queue in 0..QUEUES {
        wait_until("the deletion", || !any_file_holds(&broker.store(), &label(TOPIC, queue, 15)));
    }
    let (_broker, mut connection) = restart(broker, |broker| broker);
    connection.assert_holds("ledger", 0..30);
    assert!(connection.check_queue(TOPIC, 0).start > 15);
}

fn a_deleted_topic_leaves_the_disk_even_across_a_kill(shards: usize) {
    let (broker, mut connection) =
        start(small_broker(shards).set("logFlushInterval", 3_600_000), &[TOPIC, "kept"]);
    connection.send_numbered(&[TOPIC, "kept"], 0..21);
    let position = connection.find_numbered(TOPIC, 0, 20).unwrap();
    connection.ok(&delete_topic(TOPIC));
    assert!(!connection.has_message_at(position));

    let (broker, mut connection) = restart(broker, |broker| broker.set("logFlushInterval", 50));
    assert!(!connection.has_message_at(position));
    await_erasure(&broker, TOPIC);
    connection.assert_holds("kept", 0..21);
    connection.ok(&create_topic(TOPIC, QUEUES));
    connection.send_numbered(&[TOPIC], 0..2);

    let (_broker, mut connection) = restart(broker, |broker| broker);
    connection.assert_holds(TOPIC, 0..2);
    connection.assert_holds("kept", 0..21);
}

fn a_size_limit_drops_the_oldest_and_counts_them(shards: usize) {
    let (broker, mut connection) = start(small_broker(shards).set("logRetentionBytes", "4MiB"), &[TOPIC]);
    assert!(broker.log().contains("even if unexpired"));
    connection.send_numbered(&[TOPIC], 0..100);
    let sealed_count = || files_ending(&broker.store(), ".index").len();
    let mut floors = || (0..QUEUES).map(|queue| connection.check_queue(TOPIC, queue).start).sum::<u64>();
    wait_until("the count of all that was dropped", || {
        sealed_count() == 4 && dropped_count(&broker) == floors()
    });
    let kept_bytes = (200 - floors() as usize) * BODY_BYTES;
    assert!((3 << 20..(4 + shards) << 20).contains(&kept_bytes), "{kept_bytes} bytes are kept");
}

fn the_archive_gets_what_age_removes_and_nothing_that_was_erased(shards: usize) {
    let (broker, mut connection) =
        start(small_broker(shards).set("logFlushInterval", 3_600_000), &[TOPIC, "deleted"]);
    connection.ok(&topic_keeping("brief", "1ms"));
    connection.send_numbered(&["brief", "deleted", TOPIC], 0..12);
    connection.ok(&delete_topic("deleted"));

    // A file where the folder should be: nothing may go while the archive cannot take it.
    let archive = broker.folder().join("archive");
    fs::write(&archive, "").unwrap();
    let (broker, mut connection) = restart(broker, |broker| {
        let broker =
            broker.set("fileReservedTime", 0).set("deleteWhen", every_hour()).set("messageEraseDelay", 0);
        broker.set("storePathArchive", archive.display()).set("logFlushInterval", 50)
    });
    await_erasure(&broker, "deleted");
    await_erasure(&broker, "brief");
    connection.assert_holds(TOPIC, 0..12);
    assert!(
        broker.log().contains(&format!("the clean-up will try again: cannot create {}", archive.display()))
    );

    fs::remove_file(&archive).unwrap();
    await_erasure(&broker, TOPIC);
    for (queue, offset) in (0..QUEUES).flat_map(|queue| (0..12).map(move |offset| (queue, offset))) {
        assert!(any_file_holds(&archive, &label(TOPIC, queue, offset)));
    }
    assert!(!any_file_holds(&archive, &marker("brief")) && !any_file_holds(&archive, &marker("deleted")));
}

#[test]
fn a_consumer_behind_a_moving_floor_is_told_once_and_then_served() {
    let (_broker, mut connection) = start(small_broker(1), &[]);
    let expire_all = |connection: &mut Connection| {
        connection.ok(&topic_keeping(TOPIC, "1ms"));
        wait_until("the expiry", || connection.offsets(TOPIC, 0).is_empty());
        connection.ok(&topic_keeping(TOPIC, "1h"));
    };
    connection.ok(&create_topic(TOPIC, QUEUES));
    connection.send_numbered(&[TOPIC], 0..2);
    expire_all(&mut connection);
    assert_eq!(connection.call(&pull(0, 0)).expect(PULL_OFFSET_MOVED).number("nextBeginOffset"), 2);

    connection.send_numbered(&[TOPIC], 2..4);
    expire_all(&mut connection);
    assert_eq!(connection.call(&pull(0, 2)).expect(PULL_RETRY_IMMEDIATELY).number("nextBeginOffset"), 4);
    connection.send_numbered(&[TOPIC], 4..5);
    assert_eq!(connection.ok(&pull(0, 2)).messages()[0].queue_offset, 4);
}

#[test]
fn the_catalogs_log_does_not_grow_with_changes_that_are_long_past() {
    let (broker, mut connection) = start(small_broker(1), &[TOPIC]);
    connection.send_numbered(&[TOPIC], 0..1);
    // Each change lists the placement of all 60,000 queues.
    (0..120)
        .for_each(|round| _ = connection.ok(&create_topic("wide", 60_000).with("perm", 4 + round % 2 * 2)));
    let catalog = broker.store().join("catalog");
    wait_until("the catalog's old segments to go", || files_ending(&catalog, ".log").len() == 2);
    let (_broker, mut connection) = restart(broker, |broker| broker);
    connection.assert_holds(TOPIC, 0..1);
    assert_eq!(connection.offsets("wide", 59_999), 0..0);
}

#[test]
fn a_stop_in_the_middle_of_a_clean_up_is_a_clean_one() {
    let (mut broker, mut connection) = start(small_broker(2).set("logFlushInterval", 10), &["kept"]);
    for round in 0..8 {
        connection.ok(&create_topic(TOPIC, QUEUES));
        connection.send_numbered(&[TOPIC], 0..10);
        connection.send_numbered(&["kept"], round..round + 1);
        connection.ok(&delete_topic(TOPIC));
        std::thread::sleep(Duration::from_millis(10 + 5 * round));
        broker.terminate();
        broker.start();
        connection = connect(&broker);
    }
    assert!(!broker.log().contains("panicked"));
    connection.assert_holds("kept", 0..8);
}
