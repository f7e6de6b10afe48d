//! `rmq-shard cluster status`.

use crate::support::cluster::Group;
use crate::support::process::{rmq_shard, run};
use crate::support::wait_until;

#[test]
fn a_member_that_is_gone_is_missed() {
    let mut group = Group::fixed("SYNC_MASTER", 1, 1).started();
    let name_server = group.names.address().to_string();
    let await_exit = |command: [&str; 2], status, complaint: &str| {
        wait_until(&format!("status {status} with {complaint:?}"), || {
            let finished = run(rmq_shard().args(["-n", &name_server]).args(command));
            finished.status.code() == Some(status) && finished.stderr.contains(complaint)
        })
    };
    await_exit(["cluster", "status"], 0, "");
    group[1].terminate();
    await_exit(["cluster", "status"], 6, "name 2 members, and the name server knows 1");
    group[1].start();
    await_exit(["cluster", "status"], 0, "");
    group[0].terminate();
    await_exit(["cluster", "status"], 6, "has no master");
    await_exit(["group", "list"], 4, "has no master");
}
