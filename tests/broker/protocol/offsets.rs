use std::time::Duration;

use rmq_wire::code::request::*;
use rmq_wire::code::response::*;

use crate::remoting::requests::*;
use crate::remoting::{Connection, TOPIC, connect, start_with_topic};
use crate::support::broker::Broker;

crate::on_one_and_two_shards!(
    a_new_group_starts_a_young_or_unwritten_queue_at_0,
    a_commit_belongs_to_one_group_and_queue_and_may_go_back,
    a_commit_needs_its_topic_and_group,
    a_pull_that_a_commit_has_overtaken_does_not_undo_it,
    offsets_are_found_by_time_across_segments_and_restarts,
);

fn a_new_group_starts_a_young_or_unwritten_queue_at_0(shards: usize) {
    let (mut broker, mut connection) = start_with_topic(Broker::new(shards));
    connection.ok(&send(0, "young"));
    assert_eq!(connection.ok(&committed(1)).number("offset"), 0, "a queue never written");
    assert_eq!(connection.ok(&committed(0)).number("offset"), 0, "a young queue");
    connection.call(&committed(0).with("setZeroIfNotFound", false)).expect(QUERY_NOT_FOUND);
    connection.call(&committed(0).with("topic", "missing")).expect(QUERY_NOT_FOUND);
    broker.terminate();
    broker.start();
    assert_eq!(connect(&broker).ok(&committed(0)).number("offset"), 0, "a cold cache changes nothing");
}

fn a_commit_belongs_to_one_group_and_queue_and_may_go_back(shards: usize) {
    let (_broker, mut connection) = start_with_topic(Broker::new(shards));
    connection.ok(&create_group("others"));
    for queue in 0..4 {
        connection.ok(&send_batch(queue, &["m"; 10]));
        connection.ok(&commit(queue, 9));
        connection.ok(&commit(queue, 5).with("consumerGroup", "others"));
        connection.post(&commit(queue, u64::from(queue) + 1).one_way());
    }
    for queue in 0..4 {
        assert_eq!(connection.ok(&committed(queue)).number("offset"), u64::from(queue) + 1);
        assert_eq!(connection.ok(&committed(queue).with("consumerGroup", "others")).number("offset"), 5);
    }
}

fn a_pull_that_a_commit_has_overtaken_does_not_undo_it(shards: usize) {
    let (_broker, mut connection) = start_with_topic(Broker::new(shards));
    connection.ok(&send_batch(1, &["m"; 12]));
    connection.ok(&commit(1, 10));
    for (read_from, riding, stored) in [(10, 5, 10), (11, 11, 11), (3, 2, 2)] {
        connection.ok(&pull(1, read_from).with("sysFlag", 0b101).with("commitOffset", riding));
        assert_eq!(connection.ok(&committed(1)).number("offset"), stored);
    }
}

fn a_commit_needs_its_topic_and_group(shards: usize) {
    let (_broker, mut connection) =
        start_with_topic(Broker::new(shards).set("autoCreateSubscriptionGroup", false));
    connection.call(&commit(0, 0).with("topic", "missing")).expect(TOPIC_NOT_EXIST);
    connection.call(&commit(0, 0).with("consumerGroup", "missing")).expect(SUBSCRIPTION_GROUP_NOT_EXIST);
}

fn offsets_are_found_by_time_across_segments_and_restarts(shards: usize) {
    let broker = Broker::new(shards).set("mappedFileSizeCommitLog", "1MiB").set("maxMessageSize", "400KiB");
    let (mut broker, mut connection) = start_with_topic(broker);
    for _ in 0..12 {
        connection.ok(&send_batch(1, &vec![[0; 100_000]; 3]));
        std::thread::sleep(Duration::from_millis(3));
    }
    let mut times = Vec::new();
    connection.read_queue(TOPIC, 1, |message| times.push(message.stored_at_ms));
    assert!(times.is_sorted());

    check_searches(&mut connection, &times);
    broker.kill();
    broker.start();
    check_searches(&mut connect(&broker), &times);
}

fn check_searches(connection: &mut Connection, times: &[i64]) {
    let search = |queue, time| on_queue(SEARCH_OFFSET_BY_TIMESTAMP, queue).with("timestamp", time);
    for time in times.iter().flat_map(|time| [time - 1, *time, time + 1]).chain([0, i64::MAX]) {
        let first_not_before = times.partition_point(|&stored| stored < time) as u64;
        assert_eq!(connection.ok(&search(1, time)).number("offset"), first_not_before, "at {time}");
        let last_not_after = times.partition_point(|&stored| stored <= time).saturating_sub(1) as u64;
        let upper = connection.ok(&search(1, time).with("boundaryType", "UPPER"));
        assert_eq!(upper.number("offset"), last_not_after, "UPPER at {time}");
    }
    assert_eq!(connection.ok(&search(2, times[0])).number("offset"), 0, "a queue never written");
    assert_eq!(connection.ok(&on_queue(GET_EARLIEST_MSG_STORETIME, 1)).number("timestamp"), times[0] as u64);
    assert_eq!(connection.ok(&on_queue(GET_MIN_OFFSET, 1)).number("offset"), 0);
    assert_eq!(connection.ok(&max_offset(1)).number("offset"), times.len() as u64);
}
