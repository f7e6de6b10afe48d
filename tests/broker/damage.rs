//! What the broker does with a store whose files were harmed while it was stopped.

use std::fs;
use std::path::PathBuf;

use rmq_wire::code::response::SYSTEM_ERROR;

use crate::remoting::requests::*;
use crate::remoting::{TOPIC, connect, start_with_topic};
use crate::store_tools::{assert_sound, locate, zero};
use crate::support::broker::Broker;
use crate::support::files::files_ending;

const COUNT: usize = 45;

fn body(number: usize) -> String {
    format!("<{number:03}>{}", ".".repeat(100_000))
}

/// A stopped broker with one queue of messages over five segments, and an offset.
fn stopped_broker() -> Broker {
    let broker = Broker::new(1).set("mappedFileSizeCommitLog", "1MiB").set("maxMessageSize", "400KiB");
    let (mut broker, mut connection) = start_with_topic(broker);
    connection.ok(&commit(0, 1));
    (0..COUNT).for_each(|number| _ = connection.ok(&send(0, body(number))));
    // It follows the last index. Without it, the next start would write that index anew.
    let snapshot = broker.store().join("shard-000/0000000000400000.snapshot");
    crate::support::wait_until("the last snapshot", || snapshot.exists());
    broker.terminate();
    broker
}

fn files(broker: &Broker, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(broker.store().join("shard-000")).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|found| found == extension)).collect()
}

/// Flips a bit in a message's body, and gives the file and its new bytes.
fn flip_a_bit(broker: &Broker, number: usize) -> (PathBuf, Vec<u8>) {
    let marker = &body(number).into_bytes()[..8];
    let damage = |path: PathBuf| {
        let mut bytes = fs::read(&path).unwrap();
        let at = bytes.windows(marker.len()).position(|window| window == marker)?;
        bytes[at + 1000] ^= 4;
        fs::write(&path, &bytes).unwrap();
        Some((path, bytes))
    };
    files(broker, "log").into_iter().find_map(damage).expect("the message is in a segment")
}

#[test]
fn damage_in_the_open_segment_stops_the_start_and_nothing_is_trimmed() {
    let broker = stopped_broker();
    let (path, bytes) = flip_a_bit(&broker, COUNT - 1);
    let refusal = broker.refused_start();
    assert!(refusal.contains(path.to_str().unwrap()) && refusal.contains("at byte"), "{refusal}");
    assert!(fs::read(&path).unwrap() == bytes, "the segment was changed");
}

#[test]
fn damage_in_a_sealed_segment_is_never_served_and_spares_its_neighbours() {
    let mut broker = stopped_broker();
    let (path, _) = flip_a_bit(&broker, 3);
    broker.start();
    let mut connection = connect(&broker);
    let before = connection.ok(&pull(0, 2));
    assert!(before.bodies() == [body(2)] && before.number("nextBeginOffset") == 3);
    connection.call(&pull(0, 3)).expect(SYSTEM_ERROR);
    assert!(broker.log().contains(path.to_str().unwrap()), "{}", broker.log());
    assert!(connection.ok(&pull(0, 4)).bodies()[0] == body(4));
}

#[test]
fn every_file_but_the_log_can_be_lost() {
    let mut broker = stopped_broker();
    for extension in ["index", "snapshot", "mark"] {
        let lost = files(&broker, extension);
        assert!(!lost.is_empty(), "no {extension} to lose");
        lost.iter().for_each(|path| fs::remove_file(path).unwrap());
        broker.start();
        let mut connection = connect(&broker);
        assert!(
            connection.bodies_of(TOPIC, 0).into_iter().eq((0..COUNT).map(body)),
            "without the {extension}"
        );
        assert_eq!(connection.ok(&committed(0)).number("offset"), 1);
        broker.terminate();
    }
}

#[test]
fn a_missing_shard_or_catalog_stops_the_start() {
    let broker = stopped_broker();
    for name in ["shard-000", "catalog"] {
        let (folder, aside) = (broker.store().join(name), broker.folder().join("aside"));
        fs::rename(&folder, &aside).unwrap();
        let refusal = broker.refused_start();
        assert!(refusal.contains(&format!("{name} is missing")), "{refusal}");
        fs::rename(&aside, &folder).unwrap();
    }
}

#[test]
fn an_index_that_lost_its_newest_entries_is_rebuilt() {
    let mut broker = stopped_broker();
    let indexes = files_ending(&broker.store(), ".index");
    // The second block holds the runs, and the third their entries.
    zero(&indexes[3], 2 * 4096 + 64..3 * 4096);
    fs::File::options().write(true).open(&indexes[2]).unwrap().set_len(2 * 4096 + 64).unwrap();
    broker.start();
    assert!(connect(&broker).bodies_of(TOPIC, 0).into_iter().eq((0..COUNT).map(body)));
    assert_eq!(broker.log().matches("rebuilding it from the log").count(), 2);
}

#[test]
fn an_empty_index_beside_a_lost_tail_needs_no_help() {
    let mut broker = stopped_broker().set("flushDiskType", "ASYNC_FLUSH");
    // As if the power had failed before the last message, and the mark that follows it, reached the disk.
    let (open, at) = locate(&broker.store(), &body(COUNT - 1)[..8]);
    zero(&open, at + 512..usize::MAX);
    fs::write(&files(&broker, "mark")[0], "").unwrap();
    fs::write(open.with_extension("index"), "").unwrap();
    assert_sound(&broker.store());

    broker.start();
    let mut connection = connect(&broker);
    assert!(connection.bodies_of(TOPIC, 0).into_iter().eq((0..COUNT - 1).map(body)));
    (COUNT - 1..2 * COUNT).for_each(|number| _ = connection.ok(&send(0, body(number))));
    broker.kill();
    broker.start();
    assert!(connect(&broker).bodies_of(TOPIC, 0).into_iter().eq((0..2 * COUNT).map(body)));
}

#[test]
fn garbled_snapshots_lose_no_committed_offset() {
    let mut broker = stopped_broker().started();
    let mut connection = connect(&broker);
    for number in 0..COUNT {
        connection.ok(&send(1, body(number)));
        connection.ok(&commit(1, number as u64));
    }
    broker.kill();
    let snapshots = files(&broker, "snapshot");
    assert!(snapshots.len() >= 2);
    for (number, path) in snapshots.iter().enumerate() {
        let mut bytes = fs::read(path).unwrap();
        // One keeps its header.
        fastrand::Rng::with_seed(1).fill(&mut bytes[number % 2 * 4096..]);
        fs::write(path, bytes).unwrap();
    }
    broker.start();
    let offsets = [0, 1].map(|queue| connect(&broker).ok(&committed(queue)).number("offset"));
    assert_eq!(offsets, [1, COUNT as u64 - 1]);
}

#[test]
fn a_send_right_after_a_restart_never_takes_an_offset_that_was_seen() {
    let mut broker = stopped_broker();
    let mut seen = Vec::from_iter((0..COUNT).map(body));
    for round in 0..4 {
        broker.start();
        let mut connection = connect(&broker);
        let first = connection.ok(&send(0, format!("first of {round}"))).number("queueOffset");
        assert!(first >= seen.len() as u64, "offset {first} was given out before");
        // These are never confirmed, but a consumer may get some.
        (0..200).for_each(|number| _ = connection.post(&send(0, format!("{round}/{number}"))));
        let now = connect(&broker).bodies_of(TOPIC, 0);
        assert!(now.starts_with(&seen), "an offset names another message");
        seen = now;
        broker.kill();
    }
}
