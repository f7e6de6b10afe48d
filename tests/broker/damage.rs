//! What the broker does with a store whose files were harmed while it was stopped.

use std::fs;
use std::path::PathBuf;

use rmq_wire::code::response::SYSTEM_ERROR;

use crate::remoting::requests::*;
use crate::remoting::{TOPIC, connect, start_with_topic};
use crate::support::broker::Broker;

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
    crate::support::wait_until("the last index", || files(&broker, "index").len() == 4);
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
