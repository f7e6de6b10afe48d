use std::process::Command;

use rmq_wire::code::request::*;
use rmq_wire::code::response::*;

use crate::remoting::requests::*;
use crate::remoting::{Connection, GROUP, Request, TOPIC, connect, start_with_topic};
use crate::support::broker::{BROKER_NAME, Broker, CLUSTER_NAME};
use crate::support::process::{rmq_shard, run, run_refused};

crate::on_one_and_two_shards!(
    a_topic_made_again_has_no_messages_offsets_or_locks,
    a_deletion_ends_the_long_polls_of_its_topic_and_no_others,
    a_deleted_group_keeps_its_offsets_unless_told_to_clean_them,
    what_does_not_exist_is_deleted_and_system_topics_are_not,
);

fn a_topic_made_again_has_no_messages_offsets_or_locks(shards: usize) {
    let (mut broker, mut connection) = start_with_topic(Broker::new(shards));
    connection.all_ok((0..4).flat_map(|queue| [send(queue, "old"), send(queue, "old"), commit(queue, 2)]));
    connection.ok(&locks(LOCK_BATCH_MQ, GROUP, "first", &[0, 1]));
    connection.ok(&delete_topic(TOPIC));
    for _ in 0..2 {
        connection.call(&pull(0, 0)).expect(TOPIC_NOT_EXIST);
        Connection::open(broker.name_server_address()).call(&route(TOPIC)).expect(TOPIC_NOT_EXIST);
        broker.kill();
        broker.start();
        connection = connect(&broker);
    }
    connection.ok(&create_topic(TOPIC, 4));
    for queue in 0..4 {
        assert_eq!(connection.ok(&send(queue, "new")).number("queueOffset"), 0);
        assert_eq!(connection.bodies_of(TOPIC, queue), ["new"]);
        connection.call(&committed(queue).with("setZeroIfNotFound", false)).expect(QUERY_NOT_FOUND);
    }
    let granted = connection.ok(&locks(LOCK_BATCH_MQ, GROUP, "second", &[0, 1])).json();
    assert_eq!(granted["lockOKMQSet"].as_array().unwrap().len(), 2);
}

fn a_deletion_ends_the_long_polls_of_its_topic_and_no_others(shards: usize) {
    let (broker, mut admin) = start_with_topic(Broker::new(shards));
    admin.ok(&create_topic("other", 1));
    let mut consumers = [connect(&broker), connect(&broker)];
    let polls = consumers.each_mut().map(|consumer| {
        let other = consumer.post(&long_poll(0, 0, 600_000).with("topic", "other"));
        let doomed = [0, 1].map(|queue| consumer.post(&long_poll(queue, 0, 600_000)));
        consumer.assert_silent();
        (other, doomed)
    });
    admin.ok(&delete_topic(TOPIC));
    for (consumer, (_, doomed)) in consumers.iter_mut().zip(polls) {
        doomed.into_iter().for_each(|poll| drop(consumer.reply_to(poll).expect(TOPIC_NOT_EXIST)));
        consumer.assert_silent();
    }
    admin.ok(&send(0, "still heard").with("topic", "other"));
    for (consumer, (other, _)) in consumers.iter_mut().zip(polls) {
        assert_eq!(consumer.reply_to(other).bodies(), ["still heard"]);
    }
}

fn a_deleted_group_keeps_its_offsets_unless_told_to_clean_them(shards: usize) {
    let broker = Broker::new(shards).set("autoCreateSubscriptionGroup", false);
    let (mut broker, mut connection) = start_with_topic(broker);
    let (keep, clean) = (delete_group(GROUP, false), delete_group(GROUP, true));
    let clean_as_in_4 = keep.clone().without("cleanOffset").with("removeOffset", true);
    for (deletions, code) in [
        (vec![&keep], SUCCESS),
        (vec![&clean], QUERY_NOT_FOUND),
        (vec![&clean_as_in_4], QUERY_NOT_FOUND),
        (vec![&keep, &clean], QUERY_NOT_FOUND),
    ] {
        connection.ok(&commit(1, 7));
        connection.all_ok(deletions.into_iter().cloned());
        connection.call(&pull(1, 0)).expect(SUBSCRIPTION_GROUP_NOT_EXIST);
        broker.kill();
        broker.start();
        connection = connect(&broker);
        connection.ok(&create_group(GROUP));
        let offset = connection.call(&committed(1).with("setZeroIfNotFound", false)).expect(code);
        assert!(code != SUCCESS || offset.number("offset") == 7);
    }
}

fn what_does_not_exist_is_deleted_and_system_topics_are_not(shards: usize) {
    let (broker, mut connection) = start_with_topic(Broker::new(shards));
    connection.all_ok([delete_topic("missing"), delete_group("missing", true)].into_iter());
    for topic in ["TBW102", CLUSTER_NAME, BROKER_NAME, "SCHEDULE_TOPIC_XXXX"] {
        assert!(
            connection.call(&delete_topic(topic)).expect(INVALID_PARAMETER).remark().contains("system topic")
        );
    }
    let mut name_server = Connection::open(broker.name_server_address());
    for topic in ["missing", TOPIC] {
        name_server.ok(&Request::new(DELETE_TOPIC_IN_NAMESRV).with("topic", topic));
    }
    name_server.ok(&route(TOPIC));
    name_server.call(&Request::new(DELETE_TOPIC_IN_NAMESRV)).expect(SYSTEM_ERROR);
}

#[test]
fn the_topic_command_sets_a_reserve_time_and_deletes() {
    let broker = Broker::new(1).started();
    let topic = |line: &str| -> Command {
        let mut command = rmq_shard();
        command
            .env("NAMESRV_ADDR", broker.name_server_address().to_string())
            .arg("topic")
            .args(line.split(' '));
        command
    };
    let output = |line| {
        let finished = run(&mut topic(line));
        assert!(finished.status.success(), "{}", finished.stderr);
        finished.stdout
    };
    output("create t --reserve-time 120m");
    let config = connect(&broker).ok(&Request::new(GET_TOPIC_CONFIG).with("topic", "t")).json();
    assert_eq!(config["attributes"]["reserve.time"], "120m");
    assert!(output("create t --reserve-time 2").contains("already exists"));
    assert!(run_refused(&mut topic("create t --reserve-time 3h")).contains("reserve.time=120m"));
    assert!(run_refused(&mut topic("create u --reserve-time soon")).contains("whole number of hours"));
    assert!(run_refused(&mut topic("delete TBW102")).contains("system topic"));
    assert_eq!(output("delete t"), "deleted t on broker-a\n");
    assert_eq!(output("delete t"), "t does not exist on broker-a\n");
    assert_eq!(output("list"), "");
}
