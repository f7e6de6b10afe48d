//! `store repair`. The store's own tests try it on random damage, and cut it short at every step.

use rmq_wire::code::response::*;

use super::*;
use crate::remoting::Connection;
use crate::support::files::any_file_holds;

/// Repairs the store, starts the broker, and gives the report.
#[track_caller]
fn repair(broker: &mut Broker) -> (String, Connection) {
    let (store, before) = (broker.store(), contents(&broker.store()));
    assert_says(&tool(&["repair"], &store, 1).stderr, "add --yes");
    assert!(contents(&store) == before, "a plan changed the store");

    let report = tool(&["repair", "--yes"], &store, 0).stdout;
    let after = contents(&store);
    for (path, bytes) in &before {
        let kept = path.with_file_name("originals-1").join(path.file_name().unwrap());
        assert!([path, &kept].iter().any(|path| after.get(*path) == Some(bytes)), "{path:?} was not kept");
    }
    assert_says(&tool(&["repair", "--yes"], &store, 0).stdout, "nothing was changed");
    broker.start();
    (report, connect(broker))
}

/// The offsets of the whole messages that a consumer gets on its way from 0 to the queue's end.
fn consume(connection: &mut Connection, topic: &str, queue: u32) -> Vec<u64> {
    let (mut offsets, mut next) = (Vec::new(), 0);
    loop {
        let reply = connection.call(&pull(queue, next).with("topic", topic));
        if reply.code() == PULL_NOT_FOUND {
            return offsets;
        }
        assert!(
            [SUCCESS, PULL_RETRY_IMMEDIATELY].contains(&reply.code()),
            "{} {}",
            reply.code(),
            reply.remark()
        );
        for message in reply.messages() {
            let padding = message.body.strip_prefix(label(topic, queue, message.queue_offset).as_bytes());
            assert!(padding.is_some_and(|padding| *padding == [b'.'; BODY_BYTES][..padding.len()]));
            offsets.push(message.queue_offset);
        }
        assert!(reply.number("nextBeginOffset") > next, "the consumer is stuck at {next}");
        next = reply.number("nextBeginOffset");
    }
}

fn all_but(lost: impl Fn(&u64) -> bool) -> Vec<u64> {
    (0..40).filter(|offset| !lost(offset)).collect()
}

fn next_offset(connection: &mut Connection, queue: u32) -> u64 {
    connection.ok(&send(queue, "new")).number("queueOffset")
}

#[test]
fn bad_records_cost_only_their_own_messages_in_sealed_and_open_segments() {
    let mut broker = filled(2);
    for (queue, offset) in [(0, 3), (1, 35), (0, 39)] {
        harm(&broker.store(), queue, offset);
    }
    assert_says(&broker.refused_start(), "store repair");
    let (report, mut connection) = repair(&mut broker);
    for lost in ["0 offset 3", "1 offset 35", "0 offset 39"] {
        assert_says(&report, &format!("lost: topic orders queue {lost}\n"));
    }
    assert_says(&report, "Lost messages: 3.");
    assert_eq!(consume(&mut connection, TOPIC, 0), all_but(|offset| [3, 39].contains(offset)));
    assert_eq!(consume(&mut connection, TOPIC, 1), all_but(|&offset| offset == 35));
    assert_eq!(connection.ok(&committed(0)).number("offset"), 2);
    assert!(
        connection.find_numbered(TOPIC, 0, 4).is_some() && connection.find_numbered(TOPIC, 0, 3).is_none()
    );

    // Past the lost last message, and across a crash and the loss of all that can be made again.
    connection.send_numbered(&[TOPIC], 40..60);
    broker.kill();
    for suffix in [".index", ".snapshot", ".mark"] {
        files_ending(&broker.store(), suffix).iter().for_each(|path| fs::remove_file(path).unwrap());
    }
    broker.start();
    let mut connection = connect(&broker);
    assert_eq!(consume(&mut connection, TOPIC, 1).len(), 59);

    connection.ok(&delete_topic(TOPIC));
    let is_live = |path: &PathBuf| !path.to_string_lossy().contains("originals-1");
    wait_until("the erasure", || {
        let segments = files_ending(&broker.store(), ".log");
        !segments.iter().filter(|path| is_live(path)).any(|path| any_file_holds(path, &marker(TOPIC)))
    });
    assert!(any_file_holds(&broker.store(), &label(TOPIC, 0, 3)), "retention spares the originals");
}

#[test]
fn a_tail_that_left_no_trace_is_called_unknown_and_its_offsets_are_skipped() {
    let mut broker = filled(1);
    let (path, at) = locate(&broker.store(), &label(TOPIC, 0, 38));
    zero(&path, at - 200..usize::MAX);
    let (report, mut connection) = repair(&mut broker);
    assert_says(&report, "unknown: topic orders queue 0 offsets 38-");
    assert_says(&report, "consumer offsets");
    assert_says(&report, "more may be lost than can be named");
    for queue in 0..QUEUES {
        assert_eq!(consume(&mut connection, TOPIC, queue), all_but(|&offset| offset >= 38));
        assert!(next_offset(&mut connection, queue) >= 40);
    }
}

#[test]
fn a_bad_header_costs_nothing_and_a_missing_segment_only_its_messages() {
    let mut broker = filled(1);
    let segments = files_ending(&broker.store().join("shard-000"), ".log");
    [0, 4, 5].iter().for_each(|&number| zero(&segments[number], 0..512));
    fs::remove_file(&segments[1]).unwrap();
    fs::remove_file(&segments[2]).unwrap();
    fs::remove_file(segments[2].with_extension("index")).unwrap();
    let (report, mut connection) = repair(&mut broker);
    assert_says(&report, "lost: topic orders queue 1 offsets 8-15\n");
    assert_says(&report, "lost: topic orders queue 1 offsets 16-23\n");
    assert_says(&report, "Lost messages: 32.");
    assert_eq!(consume(&mut connection, TOPIC, 1), all_but(|offset| (8..24).contains(offset)));
    assert_eq!(next_offset(&mut connection, 1), 40);
}

#[test]
fn packed_segments_outlive_their_map_and_every_snapshot() {
    let mut broker = small_broker(1).started();
    let mut connection = connect(&broker);
    connection.ok(&create_topic(TOPIC, QUEUES));
    connection.ok(&create_topic("deleted", QUEUES));
    connection.send_numbered(&[TOPIC, "deleted"], 0..12);
    connection.ok(&delete_topic("deleted"));
    wait_until("the erasure", || !any_file_holds(&broker.store(), &marker("deleted")));
    broker.terminate();

    let shard = broker.store().join("shard-000");
    let packed = &files_ending(&shard, ".log")[0];
    zero(packed, fs::metadata(packed).unwrap().len() as usize - 4096..usize::MAX);
    files_ending(&shard, ".snapshot").iter().for_each(|path| fs::remove_file(path).unwrap());
    files_ending(&shard, ".base").iter().for_each(|path| zero(path, 0..512));
    broker.refused_start();
    let (report, mut connection) = repair(&mut broker);
    assert_says(&report, "a bad position map");
    assert_says(&report, "the base is damaged");
    assert_says(&report, "consumer offsets");
    assert_eq!(consume(&mut connection, TOPIC, 0), Vec::from_iter(0..12));
    assert!(next_offset(&mut connection, 0) >= 12);
}

#[test]
fn a_topic_that_the_catalog_lost_comes_back_with_its_messages() {
    let harms: [fn(&Path); 3] = [
        |catalog| {
            let (path, at) = locate(catalog, "\"orders\"");
            zero(&path, at..at + 1);
        },
        |catalog| zero(&files_ending(catalog, ".log")[0], 0..usize::MAX),
        |catalog| files_under(catalog).iter().for_each(|path| fs::remove_file(path).unwrap()),
    ];
    for (number, harm) in harms.into_iter().enumerate() {
        let mut broker = filled(2);
        harm(&broker.store().join("catalog"));
        broker.refused_start();
        let (report, mut connection) = repair(&mut broker);
        assert_says(&report, "it lacks the topic orders");
        assert_says(&report, "changes to topics and groups may be lost");
        connection.ok(&create_topic("new", QUEUES));
        connection.assert_holds("new", 0..0);
        connection.assert_holds(TOPIC, 0..40);
        if number == 0 {
            assert_eq!(connection.ok(&committed(0)).number("offset"), 2, "the group's record was whole");
        }
        broker.terminate();
        assert_sound(&broker.store());
    }
}

#[test]
fn a_catalog_from_an_older_backup_is_brought_up_to_its_shards() {
    let mut broker = filled(2);
    let older = contents(&broker.store().join("catalog"));
    broker.start();
    let mut connection = connect(&broker);
    connection.ok(&create_topic("later", QUEUES));
    connection.send_numbered(&["later"], 0..2);
    connection.ok(&create_topic(TOPIC, 4));
    connection.ok(&numbered(TOPIC, 3, 0));
    broker.terminate();
    older.iter().for_each(|(path, bytes)| fs::write(path, bytes).unwrap());

    let (report, mut connection) = repair(&mut broker);
    assert_says(&report, "older than the shards");
    connection.assert_holds("later", 0..2);
    assert_eq!(connection.check_queue(TOPIC, 3), 0..1);
}

#[test]
fn a_whole_shard_is_given_up_only_when_an_empty_folder_says_so() {
    let mut broker = filled(2);
    let shard = locate(&broker.store(), &label(TOPIC, 1, 0)).0.parent().unwrap().to_owned();
    fs::remove_dir_all(&shard).unwrap();
    assert_says(&tool(&["verify"], &broker.store(), 1).stdout, "missing");
    assert_says(&tool(&["repair", "--yes"], &broker.store(), 1).stderr, "Mount it");

    fs::create_dir(&shard).unwrap();
    let (report, mut connection) = repair(&mut broker);
    assert_says(&report, "queues that show no message may have had some");
    assert_eq!(consume(&mut connection, TOPIC, 0), all_but(|_| false));
    assert_eq!(consume(&mut connection, TOPIC, 1), all_but(|_| true));
    assert!(next_offset(&mut connection, 1) >= 40);
}
