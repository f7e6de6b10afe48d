//! A small real file system that fills up, or stalls.

use std::time::Duration;

use rmq_wire::code::response::*;

use crate::numbered::*;
use crate::remoting::requests::*;
use crate::remoting::{Connection, GROUP, TOPIC, connect};
use crate::support::broker::Broker;
use crate::support::files::any_file_holds;
use crate::support::volume::Volume;
use crate::support::{wait_for, wait_until};

crate::on_one_and_two_shards!(
    a_full_disk_refuses_sends_and_keeps_everything_else_going,
    a_deletion_frees_a_disk_that_has_not_one_block_left,
    forced_deletion_keeps_sends_going_and_counts_what_it_drops,
);

const VOLUME_MEBIBYTES: u64 = 48;

fn start(volume: &Volume, broker: Broker) -> (Broker, Connection) {
    let broker = volume.host(broker).started();
    let mut connection = connect(&broker);
    connection.ok(&create_group(GROUP));
    [TOPIC, "other"].iter().for_each(|topic| _ = connection.ok(&create_topic(topic, QUEUES)));
    (broker, connection)
}

/// Sends to the queue until it is refused, and gives the offset that was refused and the remark.
fn send_until_refused(connection: &mut Connection, queue: u32) -> (u64, String) {
    let refusal = |offset| {
        let reply = connection.call(&numbered(TOPIC, queue, offset));
        (reply.code() != SUCCESS).then(|| (offset, reply.expect(SERVICE_NOT_AVAILABLE).remark().to_owned()))
    };
    (0..(VOLUME_MEBIBYTES << 20) / BODY_BYTES as u64).find_map(refusal).expect("a refusal")
}

fn await_acceptance(connection: &mut Connection, queue: u32, offset: u64) {
    let reply = wait_for("sends to resume", || {
        Some(connection.call(&numbered(TOPIC, queue, offset))).filter(|reply| reply.code() == SUCCESS)
    });
    assert_eq!(reply.number("queueOffset"), offset, "a refused send was stored");
}

fn a_full_disk_refuses_sends_and_keeps_everything_else_going(shards: usize) {
    let volume = Volume::new(VOLUME_MEBIBYTES);
    let (mut broker, mut connection) = start(&volume, small_broker(shards).unset("diskMaxUsedSpaceRatio"));
    volume.fill_leaving(16 << 20);
    let ends = [0, 1].map(|queue| {
        let (end, remark) = send_until_refused(&mut connection, queue);
        assert!(remark.contains("disk is full"), "{remark}");
        end
    });
    assert!(ends[0] as usize * BODY_BYTES > 10 << 20, "refused with space left, after {} sends", ends[0]);
    volume.fill_leaving(0);

    let check = |connection: &mut Connection, offset| {
        assert_eq!([0, 1].map(|queue| connection.check_queue(TOPIC, queue)), ends.map(|end| 0..end));
        connection.ok(&commit(0, offset));
        connection.ok(&create_topic("passing", 1));
        connection.ok(&delete_topic("passing"));
    };
    check(&mut connection, 5);
    broker.kill();
    broker.start();
    let mut connection = connect(&broker);
    assert_eq!(connection.ok(&committed(0)).number("offset"), 5);
    check(&mut connection, 6);

    volume.remove_foreign_file();
    (0..QUEUES).for_each(|queue| await_acceptance(&mut connection, queue, ends[queue as usize]));
}

fn a_deletion_frees_a_disk_that_has_not_one_block_left(shards: usize) {
    let volume = Volume::new(VOLUME_MEBIBYTES);
    let (_broker, mut connection) = start(&volume, small_broker(shards));
    // No segment can be dropped whole, and a rewrite needs room first.
    connection.ok(&create_topic("kept", QUEUES));
    connection.send_numbered(&["other", "kept"], 0..80);
    volume.fill_leaving(0);
    let ends = [0, 1].map(|queue| send_until_refused(&mut connection, queue).0);
    volume.fill_leaving(0);

    connection.ok(&delete_topic("other"));
    (0..QUEUES).for_each(|queue| await_acceptance(&mut connection, queue, ends[queue as usize]));
    wait_until("the erasure", || !any_file_holds(&volume.path().join("store"), &marker("other")));
    connection.assert_holds("kept", 0..80);
}

fn forced_deletion_keeps_sends_going_and_counts_what_it_drops(shards: usize) {
    let volume = Volume::new(VOLUME_MEBIBYTES);
    let broker =
        small_broker(shards).set("cleanFileForciblyEnable", true).set("diskSpaceCleanForciblyRatio", 70);
    let (broker, mut connection) = start(&volume, broker);
    let end = (VOLUME_MEBIBYTES << 20) / BODY_BYTES as u64;
    for offset in 0..end {
        (0..QUEUES).for_each(|queue| await_acceptance(&mut connection, queue, offset));
    }
    let mut floors = || (0..QUEUES).map(|queue| connection.check_queue(TOPIC, queue).start).sum::<u64>();
    wait_until("the count of all that was dropped", || {
        volume.free_bytes() > 11 << 20 && dropped_count(&broker) == floors()
    });
    assert!((2 * end - floors()) as usize * BODY_BYTES > 8 << 20, "more was dropped than the ratio asks");
}

#[test]
fn limits_in_bytes_and_in_percent_refuse_sends_by_name_until_there_is_room() {
    for (key, value) in [("diskFreeBytesMin", "10MiB"), ("diskSpaceWarningLevelRatio", "75")] {
        let volume = Volume::new(VOLUME_MEBIBYTES);
        let (_broker, mut connection) = start(&volume, small_broker(1).set(key, value));
        connection.send_numbered(&[TOPIC], 0..1);
        volume.fill_leaving(8 << 20);
        let probe = send(0, "x").with("topic", "other");
        let refused =
            wait_for("a refusal", || Some(connection.call(&probe)).filter(|reply| reply.code() != SUCCESS));
        assert!(refused.expect(SERVICE_NOT_AVAILABLE).remark().contains(key));
        connection.assert_holds(TOPIC, 0..1);
        volume.remove_foreign_file();
        await_acceptance(&mut connection, 0, 1);
    }
}

#[test]
fn a_crowded_disk_loses_its_expired_messages_at_any_hour() {
    let volume = Volume::new(VOLUME_MEBIBYTES);
    let broker =
        small_broker(1).unset("diskMaxUsedSpaceRatio").set("fileReservedTime", 0).set("deleteWhen", "");
    let (_broker, mut connection) = start(&volume, broker);
    connection.send_numbered(&[TOPIC], 0..20);
    connection.assert_holds(TOPIC, 0..20);
    volume.fill_leaving(6 << 20);
    wait_until("the deletion", || connection.offsets(TOPIC, 0).start > 0);
}

#[test]
fn a_short_stall_of_the_disk_delays_sends_and_refuses_none() {
    let volume = Volume::new(VOLUME_MEBIBYTES);
    let (broker, mut connection) = start(&volume, small_broker(1).set("syncFlushTimeout", 60_000));
    let posted = volume.stalled(&broker, || {
        let post = |_| {
            std::thread::sleep(Duration::from_millis(5));
            connection.post(&send(0, "patient"))
        };
        let posted = Vec::from_iter((0..100).map(post));
        connection.assert_silent();
        posted
    });
    for (opaque, offset) in posted.into_iter().zip(0..) {
        assert_eq!(connection.reply_to(opaque).expect(SUCCESS).number("queueOffset"), offset);
    }
}
