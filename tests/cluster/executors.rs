//! A group whose members have far more executors than this machine has cores.

use crate::remoting::requests::*;
use crate::remoting::{TOPIC, connect};
use crate::support::cluster::Group;

const QUEUES: u32 = 64;

#[test]
fn sixteen_executors_follow_sixty_four_and_take_over() {
    let group = Group::dledger(3, 16).set("mappedFileSizeCommitLog", "1MiB").set("slaveTimeout", 60_000);
    // A hundred threads on a few cores are slow to answer, which is no fault.
    let mut group =
        group.set("haMaxTimeSlaveNotCatchup", 10_000).set("controllerHeartBeatTimeoutMills", 5000);
    group[0].use_cores(64);
    let mut group = group.started();
    group.switch_to(0);
    group.await_in_sync(3);
    let mut connection = connect(&group[0]);
    connection.ok(&create_topic(TOPIC, QUEUES));
    connection.all_ok((0..QUEUES).map(|queue| send(queue, "before")));

    group[0].kill();
    let heir = group.master();
    assert!(group[heir].store().join("shard-063").is_dir());
    let mut connection = connect(&group[heir]);
    connection.all_ok((0..QUEUES).map(|queue| send(queue, "after")));
    (0..QUEUES).for_each(|queue| assert_eq!(connection.bodies_of(TOPIC, queue), ["before", "after"]));
}
