//! The procedures of `docs/repair.md` for a backup, run as they are written there.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use crate::numbered::*;
use crate::remoting::requests::*;
use crate::remoting::{GROUP, TOPIC, connect};
use crate::store_tools::{assert_sound, filled};
use crate::support::process::run;
use crate::support::wait_until;

/// Runs the first script after the heading, and says whether it succeeded.
fn follow(heading: &str, store: &Path, copy: &Path) -> bool {
    let page = include_str!("../../docs/repair.md");
    let script = page.split_once(heading).unwrap().1.split("```").nth(1).unwrap().strip_prefix("sh").unwrap();
    let binaries = Path::new(env!("CARGO_BIN_EXE_rmq-shard")).parent().unwrap();
    let path = format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap());
    let finished =
        run(Command::new("sh").args(["-ec", script]).env("PATH", path).env("STORE", store).env("COPY", copy));
    println!("{finished:?}");
    finished.status.success()
}

#[test]
fn a_copy_of_a_stopped_store_opens_at_another_path_and_on_other_cores() {
    let mut broker = filled(2);
    broker.start();
    let position = connect(&broker).find_numbered(TOPIC, 1, 3).unwrap();
    broker.terminate();
    for cores in [1, 3] {
        let mut restored = small_broker(cores);
        assert!(follow("### A stopped store", &broker.store(), &restored.store()));
        restored.start();
        let mut connection = connect(&restored);
        connection.assert_holds(TOPIC, 0..40);
        assert_eq!(connection.ok(&committed(0)).number("offset"), 2);
        assert_eq!(connection.find_numbered(TOPIC, 1, 3), Some(position));
        connection.send_numbered(&[TOPIC], 40..41);
    }
}

#[test]
fn a_verified_copy_of_a_running_store_has_all_that_was_acknowledged_before_it_began() {
    let broker = small_broker(2).set("messageEraseDelay", 0).started();
    let mut connection = connect(&broker);
    connection.ok(&create_group(GROUP));
    connection.ok(&create_topic(TOPIC, QUEUES));
    connection.ok(&topic_keeping("brief", "200ms"));
    let (acknowledged, is_done) = (AtomicU64::new(0), AtomicBool::new(false));
    let restored = thread::scope(|scope| {
        // Segments roll, retention rewrites them, and the catalog grows.
        scope.spawn(|| {
            for offset in (0..400).take_while(|_| !is_done.load(SeqCst)) {
                let topic = format!("late-{offset}");
                connection.ok(&create_topic(&topic, QUEUES));
                connection.ok(&send(0, "late").with("topic", topic));
                connection.send_numbered(&[TOPIC, "brief"], offset..offset + 1);
                connection.ok(&commit(0, offset + 1));
                acknowledged.store(offset + 1, SeqCst);
                thread::sleep(Duration::from_millis(40));
            }
        });
        let copies = [12, 24, 36].map(|goal| {
            wait_until("more messages", || acknowledged.load(SeqCst) >= goal);
            let restored = small_broker(1);
            let mut count = 0;
            wait_until("a copy that verifies", || {
                let _ = fs::remove_dir_all(restored.store());
                count = acknowledged.load(SeqCst);
                follow("### A running store", &broker.store(), &restored.store())
            });
            (restored, count)
        });
        is_done.store(true, SeqCst);
        copies
    });

    for (mut restored, count) in restored {
        restored.start();
        let mut connection = connect(&restored);
        for queue in 0..QUEUES {
            let offsets = connection.check_queue(TOPIC, queue);
            assert!(offsets.start == 0 && offsets.end >= count, "{offsets:?} of {count}");
        }
        assert!(connection.ok(&committed(0)).number("offset") >= count);
        assert_eq!(connection.bodies_of(&format!("late-{}", count - 1), 0), ["late"]);
        restored.terminate();
        assert_sound(&restored.store());
    }
}
