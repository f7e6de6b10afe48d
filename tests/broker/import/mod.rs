//! `rmq-shard import` when it is interrupted or refused, and on sources that a healthy broker does not leave.
//! `tests/clients/import` has the stores that Apache RocketMQ itself writes.

mod attributes;
mod forged;
mod sources;

use std::fs;
use std::process::Command;

use forged::Forged;
use rmq_client::{NewMessage, Pull};
use rustix::process::Signal;

use crate::support::broker::Broker;
use crate::support::files::files_under;
use crate::support::name_server::NameServer;
use crate::support::process::{Process, run, run_refused};
use crate::support::volume::Volume;
use crate::support::wait_until;

/// Gives the report.
#[track_caller]
fn succeed(command: &mut Command) -> String {
    let finished = run(command);
    assert!(finished.status.success(), "{}{}", finished.stdout, finished.stderr);
    finished.stdout
}

#[track_caller]
fn assert_says(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "expected {parts:#?} in:\n{text}");
}

/// Each message of a queue as `OFFSET:BODY`.
fn contents(broker: &Broker, topic: &str, queue: u32) -> Vec<String> {
    let (mut connection, mut seen) = (broker.connect(), Vec::new());
    let mut offset = connection.min_offset(topic, queue).unwrap();
    while offset < connection.max_offset(topic, queue).unwrap() {
        let pulled = connection.pull(&Pull::new("TOOLS_CONSUMER", topic, queue, offset)).unwrap();
        for message in pulled.messages().unwrap() {
            seen.push(format!("{}:{}", message.queue_offset, String::from_utf8_lossy(message.body).trim()));
        }
        offset = pulled.next_offset;
    }
    seen
}

/// About 24 MiB, of which the first file has expired, and with it all of the topic `spent`.
fn large_source() -> Forged {
    let mut source = Forged::new(&["t", "spent"]);
    (0..3).for_each(|_| _ = source.add("spent", 0, "gone"));
    (0..240).for_each(|number| _ = source.add("t", number % 2, &format!("m{number}{}", " ".repeat(100_000))));
    fs::remove_file(source.log_file(0)).unwrap();
    source.set_offsets(r#""t@g":{0:50,1:60}"#);
    source
}

#[track_caller]
fn assert_large_source_is_served(broker: &Broker) {
    for queue in 0..2 {
        let expected = (5..120).map(|offset| format!("{offset}:m{}", 2 * offset + queue));
        assert_eq!(contents(broker, "t", queue), Vec::from_iter(expected));
    }
    let connection = &mut broker.connect();
    assert_eq!(connection.query_offset("g", "t", 1).unwrap(), Some(60));
    assert_eq!(
        (connection.min_offset("spent", 0).unwrap(), connection.max_offset("spent", 0).unwrap()),
        (3, 3)
    );
}

fn small_segments(shards: usize) -> Broker {
    Broker::new(shards).set("mappedFileSizeCommitLog", 1 << 20)
}

#[test]
fn a_killed_import_is_never_served_and_can_be_run_again() {
    let (source, mut broker) = (large_source(), small_segments(2));
    let (marker, mut unfinished_count) = (broker.store().join("importing"), 0);
    // Each run also has to clear up after the one before, which had another count of shards.
    for (file_count, cores) in [(1, 2), (3, 3), (8, 1), (25, 3), (45, 2)] {
        broker.use_cores(cores);
        let earlier = fs::read(&marker).ok();
        let mut import = Process::spawn(&mut source.import(&broker));
        wait_until("the import to get under way", || {
            let has_begun = fs::read(&marker).is_ok_and(|own| Some(own) != earlier);
            import.exit_status().is_some() || (has_begun && files_under(&broker.store()).len() >= file_count)
        });
        import.signal(Signal::KILL);
        import.wait();
        if marker.exists() {
            unfinished_count += 1;
            assert_says(&broker.refused_start(), &["has not finished", "rmq-shard import"]);
            assert_says(&run_refused(broker.command().args(["store", "verify"])), &["has not finished"]);
        } else {
            broker.start();
            assert_large_source_is_served(&broker);
            broker.kill();
            broker.wipe();
        }
    }
    assert!(unfinished_count > 0, "every import had ended before it was killed");

    let finished = run(&mut source.import(&broker));
    assert_says(&finished.stderr, &["1/3 reading", "2/3 copying", "3/3 verifying"]);
    assert_says(&finished.stdout, &["Messages: 230.", "imported and verified"]);
    assert_says(&fs::read_to_string(broker.store().join("import-report.txt")).unwrap(), &["Messages: 230."]);
    succeed(broker.command().args(["store", "verify"]));
    broker.start();
    assert_large_source_is_served(&broker);
    assert_eq!(broker.connect().send(&NewMessage::new("spent", 0, b"next")).unwrap().queue_offset, 3);
    broker.kill();
    broker.start();
    assert_eq!(contents(&broker, "spent", 0), ["3:next"]);
}

#[test]
fn an_imported_store_is_copied_by_a_slave() {
    let (source, master) = (large_source(), small_segments(2));
    succeed(&mut source.import(&master));
    let master = master.started();
    let slave = small_segments(1).set("brokerRole", "SLAVE").set("brokerId", 1).set("slaveReadEnable", true);
    let names = NameServer::new().started();
    let slave = slave.unset("namesrvListenPort").set("namesrvAddr", names.address());
    let slave = slave.set("haMasterAddress", master.replication_address()).started();
    let connection = &mut slave.connect();
    wait_until("the slave to catch up", || {
        [0, 1]
            .iter()
            .all(|&queue| connection.query_offset("g", "t", queue).is_ok_and(|offset| offset > Some(0)))
    });
    assert_large_source_is_served(&slave);
}

#[test]
fn a_full_disk_ends_the_import_and_leaves_no_store_to_serve() {
    let (source, volume) = (large_source(), Volume::new(24));
    let broker = volume.host(small_segments(1));
    assert_says(&run_refused(&mut source.import(&broker)), &["disk is full"]);
    assert_says(&broker.refused_start(), &["has not finished"]);
}

#[test]
fn an_import_writes_neither_into_its_source_nor_over_a_store() {
    let mut source = Forged::new(&["t"]);
    source.add("t", 0, &"x".repeat(2000));
    let (before, broker) = (files_under(&source.path("")), Broker::new(1));
    std::os::unix::fs::symlink(source.path(""), broker.folder().join("link")).unwrap();
    let inside = [source.path(""), source.path("new/store"), source.path("new/../../out"), "link/new".into()];
    for (key, folder) in
        inside.iter().flat_map(|folder| [("storePathRootDir", folder), ("storePathCommitLog", folder)])
    {
        let refusal =
            run_refused(source.import(&broker).arg("--set").arg(format!("{key}={}", folder.display())));
        assert_says(&refusal, &["is part of RocketMQ's store"]);
    }
    let refusal = run_refused(source.import(&broker).args(["--set", "maxMessageSize=1024"]));
    assert_says(&refusal, &["2000 bytes", "maxMessageSize"]);
    assert_says(
        &run_refused(source.import(&broker).args(["--set", "storeMsgTrue=false"])),
        &["storeMsgTrue"],
    );
    assert_says(&succeed(source.import(&broker).arg("--dry-run")), &["Messages: 1.", "nothing was written"]);
    assert!(!broker.store().exists() && !source.path("new").exists());
    assert_eq!(files_under(&source.path("")), before);

    let mut broker = broker.started();
    broker.connect().send(&NewMessage::new("own", 0, b"kept")).unwrap();
    broker.terminate();
    assert_says(&run_refused(&mut source.import(&broker)), &["only makes a new one"]);
    // An unfinished import's marker is no licence to delete another store's shards.
    let other = Broker::new(1).set("storePathCommitLog", broker.store().display());
    fs::create_dir(other.store()).unwrap();
    fs::write(other.store().join("importing"), "rmq-shard importing 1\n0000000000000001\n").unwrap();
    assert_says(&run_refused(&mut source.import(&other)), &["only makes a new one"]);
    broker.start();
    assert_eq!(contents(&broker, "own", 0), ["0:kept"]);
}
