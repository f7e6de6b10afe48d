use std::time::Duration;

use rmq_wire::code::response::PULL_RETRY_IMMEDIATELY;

use crate::remoting::requests::*;
use crate::remoting::{Connection, Request, connect, start_with_topic};
use crate::support::broker::Broker;
use crate::support::wait_for;

crate::on_one_and_two_shards!(
    two_connections_with_one_client_id_are_reported,
    members_with_different_tags_are_reported_with_what_was_skipped,
);

fn start(shards: usize) -> (Broker, Connection) {
    start_with_topic(Broker::new(shards).set("channelExpiredTimeout", 2000))
}

/// Repeats the heartbeats until the broker warns, and gives the one warning.
fn await_warning(broker: &Broker, members: &mut [(Connection, Request)]) -> String {
    let mut warnings = wait_for("a warning", || {
        members.iter_mut().for_each(|(connection, heartbeat)| drop(connection.ok(heartbeat)));
        std::thread::sleep(Duration::from_millis(50));
        let warnings: Vec<_> =
            broker.log().lines().filter(|line| line.contains("WARN")).map(String::from).collect();
        (!warnings.is_empty()).then_some(warnings)
    });
    assert_eq!(warnings.len(), 1, "{warnings:?}");
    warnings.remove(0)
}

fn two_connections_with_one_client_id_are_reported(shards: usize) {
    let (broker, first) = start(shards);
    let beat = heartbeat("172.17.0.1@1\nforged", consumer("*", 1));
    let mut members = [(first, beat.clone()), (connect(&broker), beat)];
    let warning = await_warning(&broker, &mut members);
    let addresses =
        members.each_ref().map(|(connection, _)| connection.stream.local_addr().unwrap().to_string());
    for part in [r#"the same client id "172.17.0.1@1\nforged""#, &addresses[0], &addresses[1], "instanceName"]
    {
        assert!(warning.contains(part), "no {part} in {warning}");
    }
}

fn members_with_different_tags_are_reported_with_what_was_skipped(shards: usize) {
    let (broker, mut first) = start(shards);
    first.all_ok((0..7).map(|_| send_tagged(0, "A")));
    first.all_ok(["A", "B", "A"].into_iter().map(|tag| send_tagged(1, tag)));
    let mut members =
        [(first, heartbeat("a", consumer("A", 1))), (connect(&broker), heartbeat("b", consumer("B", 2)))];
    members.iter_mut().for_each(|(connection, heartbeat)| drop(connection.ok(heartbeat)));
    members[0].0.call(&pull(0, 0).with("sysFlag", 0)).expect(PULL_RETRY_IMMEDIATELY);
    assert_eq!(members[1].0.ok(&pull(1, 0).with("sysFlag", 0)).bodies(), ["B"]);
    let warning = await_warning(&broker, &mut members);
    for part in [r#""orders", the first wants "A""#, r#"is now "B""#, "filtered out 9 ", "a group of its own"]
    {
        assert!(warning.contains(part), "no {part} in {warning}");
    }
}
