use std::time::{Duration, Instant};

use rmq_wire::code::request::LITE_PULL_MESSAGE;
use rmq_wire::code::response::*;
use rmq_wire::header::pull_flag::{COMMIT_OFFSET, HAS_SUBSCRIPTION, MAY_WAIT};

use crate::remoting::requests::*;
use crate::remoting::{Reply, connect, start_with_topic};
use crate::support::broker::Broker;
use crate::support::wait_until;

/// Longer than the tests' patience, so that only a wake-up can end the wait in time.
const FOR_EVER_MS: u64 = 600_000;

crate::on_one_and_two_shards!(
    each_offset_gets_its_code_and_next_offset,
    a_pull_is_limited_in_count_and_bytes_but_never_empty,
    the_broker_filters_by_tag,
    without_a_subscription_the_heartbeats_applies,
    a_long_poll_wakes_for_a_matching_message_only,
    a_long_poll_ends_when_its_time_is_up,
    only_a_pull_at_the_end_of_its_queue_is_held,
    a_pull_commits_its_offset_on_arrival_only,
);

fn outcome(reply: &Reply) -> (i32, u64) {
    (reply.code(), reply.number("nextBeginOffset"))
}

fn each_offset_gets_its_code_and_next_offset(shards: usize) {
    let (_broker, mut connection) = start_with_topic(Broker::new(shards));
    for queue in 0..4 {
        assert_eq!(outcome(&connection.call(&pull(queue, 0))), (PULL_NOT_FOUND, 0));
        assert_eq!(outcome(&connection.call(&pull(queue, 5))), (PULL_OFFSET_MOVED, 0));
        connection.ok(&send_batch(queue, &["a", "b", "c"]));
        let table: [(i64, _, &[&str]); 6] = [
            (-1, (PULL_OFFSET_MOVED, 0), &[]),
            (0, (SUCCESS, 3), &["a", "b", "c"]),
            (2, (SUCCESS, 3), &["c"]),
            (3, (PULL_NOT_FOUND, 3), &[]),
            (4, (PULL_OFFSET_MOVED, 3), &[]),
            (i64::MAX, (PULL_OFFSET_MOVED, 3), &[]),
        ];
        for (offset, expected, bodies) in table {
            let heavy = pull(queue, 0).with("queueOffset", offset);
            let mut lite = heavy.clone();
            lite.code = LITE_PULL_MESSAGE;
            for reply in [connection.call(&heavy), connection.call(&lite)] {
                assert_eq!(outcome(&reply), expected, "at offset {offset}");
                assert_eq!(reply.bodies(), bodies);
                assert_eq!(
                    ["minOffset", "maxOffset", "suggestWhichBrokerId"].map(|name| reply.number(name)),
                    [0, 3, 0]
                );
            }
        }
    }
}

fn a_pull_is_limited_in_count_and_bytes_but_never_empty(shards: usize) {
    let (_broker, mut connection) = start_with_topic(Broker::new(shards));
    connection.ok(&send_batch(0, &["small"; 50]));
    connection.ok(&send_batch(1, &vec![[0; 100_000]; 3]));
    connection.ok(&send_batch(2, &vec![vec![0; 1 << 20]; 2]));
    // The Go client's pull consumer asks for 0 unless told otherwise.
    for (queue, asked, given) in [(0, 0, 1), (0, 5, 5), (0, i32::MAX, 32), (1, 32, 2), (2, 32, 1)] {
        let reply = connection.ok(&pull(queue, 0).with("maxMsgNums", asked));
        assert_eq!((reply.messages().len() as u64, reply.number("nextBeginOffset")), (given, given));
    }
}

fn the_broker_filters_by_tag(shards: usize) {
    let (_broker, mut connection) = start_with_topic(Broker::new(shards));
    for tag in ["red", "green", "", "标签", "blue"] {
        connection.ok(&send_tagged(1, tag));
    }
    let all = ["red", "green", "", "标签", "blue"];
    for (tags, bodies) in
        [("*", &all[..]), ("", &all), ("red", &["red"]), (" 标签||green ", &["green", "标签"])]
    {
        let reply = connection.ok(&pull(1, 0).with("subscription", tags));
        assert_eq!(reply.bodies(), bodies, "for {tags:?}");
        assert_eq!(reply.number("nextBeginOffset"), 5);
    }
    let none = connection.call(&pull(1, 0).with("subscription", "black"));
    assert_eq!(outcome(&none), (PULL_RETRY_IMMEDIATELY, 5));
}

fn without_a_subscription_the_heartbeats_applies(shards: usize) {
    let (_broker, mut connection) = start_with_topic(Broker::new(shards));
    connection.ok(&send_tagged(1, "red"));
    connection.ok(&send_tagged(1, "green"));
    let bare = |version| pull(1, 0).with("sysFlag", 0).without("subscription").with("subVersion", version);
    connection.call(&bare(10)).expect(SUBSCRIPTION_NOT_EXIST);
    connection.ok(&heartbeat("me", consumer("red", 10)));
    assert_eq!(connection.ok(&bare(10)).bodies(), ["red"]);
    connection.call(&bare(11)).expect(SUBSCRIPTION_NOT_LATEST);
    connection.ok(&heartbeat("me", consumer("green", 11)));
    assert_eq!(connection.ok(&bare(11)).bodies(), ["green"]);
    connection.ok(&heartbeat("me", consumer("red", 10)));
    assert_eq!(connection.ok(&bare(10)).bodies(), ["green"], "an older subscription replaces nothing");
}

fn a_long_poll_wakes_for_a_matching_message_only(shards: usize) {
    let (broker, mut producer) = start_with_topic(Broker::new(shards));
    let mut consumers = [connect(&broker), connect(&broker)];
    for queue in 0..4 {
        let poll = long_poll(queue, 0, FOR_EVER_MS).with("subscription", "wanted");
        let polls = consumers.each_mut().map(|consumer| consumer.post(&poll));
        for consumer in &mut consumers {
            consumer.ok(&max_offset(queue));
        }
        producer.ok(&send_tagged(queue, "unwanted"));
        consumers[0].assert_silent();
        producer.ok(&send_tagged(queue, "wanted"));
        for (consumer, poll) in consumers.iter_mut().zip(polls) {
            let reply = consumer.reply_to(poll);
            assert_eq!((outcome(&reply), reply.bodies()), ((SUCCESS, 2), vec!["wanted".to_owned()]));
        }
    }
}

fn a_long_poll_ends_when_its_time_is_up(shards: usize) {
    let (_broker, mut connection) = start_with_topic(Broker::new(shards));
    for queue in 0..2 {
        connection.post(&long_poll(queue, 0, FOR_EVER_MS));
        let start = Instant::now();
        assert_eq!(outcome(&connection.call(&long_poll(queue, 0, 300))), (PULL_NOT_FOUND, 0));
        assert!(start.elapsed() >= Duration::from_millis(290), "answered after {:?}", start.elapsed());
    }
}

fn only_a_pull_at_the_end_of_its_queue_is_held(shards: usize) {
    let (_broker, mut connection) = start_with_topic(Broker::new(shards));
    connection.ok(&send_tagged(0, "red"));
    connection.ok(&long_poll(0, 0, FOR_EVER_MS));
    connection.call(&long_poll(0, 2, FOR_EVER_MS)).expect(PULL_OFFSET_MOVED);
    connection
        .call(&long_poll(0, 0, FOR_EVER_MS).with("subscription", "green"))
        .expect(PULL_RETRY_IMMEDIATELY);
    connection.call(&pull(0, 1).with("suspendTimeoutMillis", FOR_EVER_MS)).expect(PULL_NOT_FOUND);
}

fn a_pull_commits_its_offset_on_arrival_only(shards: usize) {
    let (_broker, mut connection) = start_with_topic(Broker::new(shards));
    connection.ok(&send_batch(1, &["a", "b", "c"]));
    connection.ok(&pull(1, 0).with("commitOffset", 2));
    assert_eq!(connection.ok(&committed(1)).number("offset"), 0, "the flag was not set");

    let flags = HAS_SUBSCRIPTION | MAY_WAIT | COMMIT_OFFSET;
    let poll = connection.post(&long_poll(1, 3, FOR_EVER_MS).with("sysFlag", flags).with("commitOffset", 1));
    wait_until("the pull's commit", || connection.ok(&committed(1)).number("offset") == 1);
    connection.ok(&commit(1, 3));
    connection.ok(&send(1, "d"));
    assert_eq!(connection.reply_to(poll).bodies(), ["d"]);
    assert_eq!(connection.ok(&committed(1)).number("offset"), 3);
}
