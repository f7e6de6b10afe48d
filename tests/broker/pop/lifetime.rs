//! Leases across crashes, expiry, deletion and a full disk.

use std::collections::BTreeSet;

use rmq_wire::code::response::*;

use super::*;
use crate::numbered::{numbered, small_broker, topic_keeping};
use crate::remoting::requests::*;
use crate::remoting::{GROUP, TOPIC, connect, start_with_topic};
use crate::support::broker::Broker;
use crate::support::volume::Volume;

crate::on_one_and_two_shards!(
    leases_acks_and_counts_survive_crashes_and_snapshots,
    under_crashes_no_acked_message_returns_and_all_others_do,
    a_lease_ends_when_its_message_expires,
    a_group_that_starts_at_the_end_does_so_in_every_queue_at_once,
    leases_go_with_their_topic_or_group_and_old_handles_ack_nothing,
    receives_and_acks_go_on_when_the_disk_is_full,
);

fn restart(broker: &mut Broker) -> Connection {
    broker.kill();
    broker.start();
    connect(broker)
}

fn leases_acks_and_counts_survive_crashes_and_snapshots(shards: usize) {
    let (mut broker, mut connection) = start_with_topic(small_broker(shards));
    connection.send_round(12);
    let first = connection.pop(&pop(1));
    let mut second = connection.pop_exactly(12);
    second.sort_by_key(|message| message.offset);
    // One in the middle of each queue. Its commit also commits the leases before it.
    connection.all_ok(second.drain(4..8).map(|message| message.ack()));

    for with_snapshots in [false, true] {
        if with_snapshots {
            connection.ok(&create_topic("filler", 2));
            connection.all_ok((0..120).map(|number| numbered("filler", number % 2, 0)));
        }
        connection = restart(&mut broker);
        connection.assert_nothing_to_pop();
        assert_eq!(connection.group_offsets(), [0; 4]);
    }
    connection.all_ok(second.drain(..4).map(|message| message.ack()));
    connection.all_ok(second.iter().map(|message| message.hide(200)));
    connection = restart(&mut broker);
    assert_eq!(connection.group_offsets(), [2; 4]);
    let third = connection.pop_exactly(4);
    assert_eq!(sorted(&third), ["008", "009", "010", "011"]);
    let story = (2, Some(first[0].pop_time));
    assert!(third.iter().all(|message| (message.reconsume_times, message.first_pop_time) == story));
}

fn under_crashes_no_acked_message_returns_and_all_others_do(shards: usize) {
    const COUNT: u32 = 1000;
    let (mut broker, mut connection) = start_with_topic(small_broker(shards));
    connection.send_round(COUNT);
    let (mut acked, mut maybe_acked, mut random) =
        (BTreeSet::new(), BTreeSet::new(), fastrand::Rng::with_seed(1));
    for round in 1.. {
        let mut messages = connection.pop(&pop(150).with("pollTime", 200));
        assert!(messages.iter().all(|message| !acked.contains(&message.body)), "an acked message returned");
        messages.retain(|_| random.u8(..4) > 0);
        let posted: Vec<_> = messages.iter().map(|message| connection.post(&message.ack())).collect();
        maybe_acked.extend(messages.iter().map(|message| message.body.clone()));
        let is_crashing = round % 8 == 0;
        let answers = if is_crashing { random.usize(..=posted.len()) } else { posted.len() };
        for (opaque, message) in posted.into_iter().zip(messages).take(answers) {
            connection.reply_to(opaque).expect(SUCCESS);
            acked.insert(message.body);
        }
        if is_crashing {
            connection.post(&pop(150));
            connection = restart(&mut broker);
        }
        if connection.group_offsets() == [u64::from(COUNT) / 4; 4] {
            break;
        }
        assert!(round < 500, "some messages never return");
    }
    assert_eq!(maybe_acked.len(), COUNT as usize);
}

fn a_lease_ends_when_its_message_expires(shards: usize) {
    let (_broker, mut connection) = start_with_topic(small_broker(shards));
    connection.send_round(8);
    let held = connection.pop(&pop(FOR_EVER_MS).with("queueId", 0).with("order", true).with("maxMsgNums", 1));
    connection.pop(&pop(1).with("queueId", 1));
    connection.ok(&create_topic(TOPIC, 4).with("attributes", "+reserve.time=1ms"));
    sleep_ms(20);
    assert!(connection.pop(&pop(FOR_EVER_MS).with("queueId", 1)).is_empty());
    // No receive comes to this queue.
    wait_until("the offset to pass what has expired", || {
        connection.ok(&on_queue(GET_MIN_OFFSET, 0));
        [0, 1].map(|queue| connection.ok(&committed(queue)).number("offset")) == [2, 2]
    });
    connection.ok(&held[0].ack());

    connection.ok(&topic_keeping(TOPIC, "1h"));
    connection.ok(&send(0, "fresh"));
    assert_eq!(connection.pop_one(&pop(FOR_EVER_MS).with("order", true)).body, "fresh");
}

fn a_group_that_starts_at_the_end_does_so_in_every_queue_at_once(shards: usize) {
    let (_broker, mut connection) = start_with_topic(small_broker(shards));
    let from_last = |group| pop(FOR_EVER_MS).with("initMode", 1).with("consumerGroup", group);
    connection.send_round(8);
    assert_eq!(connection.pop(&from_last("early")).len(), 8, "young queues are read from their start");

    let keep_for = |time| create_topic(TOPIC, 4).with("attributes", format!("+reserve.time={time}"));
    connection.ok(&keep_for("1ms"));
    for queue in 0..4 {
        wait_until("expiry", || connection.ok(&on_queue(GET_MIN_OFFSET, queue)).number("offset") == 2);
    }
    connection.ok(&keep_for("1h"));
    connection.send_round(12);
    assert_eq!(connection.pop_one(&from_last(GROUP).with("maxMsgNums", 1)).offset, 4);
    assert_eq!(connection.group_offsets(), [4; 4]);
    assert_eq!(connection.pop(&from_last("all").with("initMode", 0)).len(), 12);
}

fn leases_go_with_their_topic_or_group_and_old_handles_ack_nothing(shards: usize) {
    let (_broker, mut connection) = start_with_topic(small_broker(shards));
    connection.ok(&send(0, "old"));
    connection.pop_one(&pop(FOR_EVER_MS));
    connection.ok(&delete_group(GROUP, false));
    connection.assert_nothing_to_pop();
    connection.ok(&delete_group(GROUP, true));
    let old = connection.pop_one(&pop(FOR_EVER_MS));
    assert_eq!(old.reconsume_times, 0);

    connection.ok(&delete_topic(TOPIC));
    connection.call(&old.ack()).expect(TOPIC_NOT_EXIST);
    connection.ok(&create_topic(TOPIC, 4));
    connection.ok(&send(0, "new"));
    sleep_ms(2);
    connection.pop_one(&pop(100));
    connection.call(&old.ack()).expect(NO_MESSAGE);
    assert_eq!(connection.pop_one(&long_pop(FOR_EVER_MS)).body, "new");
}

fn receives_and_acks_go_on_when_the_disk_is_full(shards: usize) {
    let volume = Volume::new(48);
    let (mut broker, mut connection) = start_with_topic(volume.host(small_broker(shards)));
    volume.fill_leaving(4 << 20);
    let mut fill =
        |queue| (0..).find(|&offset| connection.call(&numbered(TOPIC, queue, offset)).code() != SUCCESS);
    let ends = [0, 1, 2, 3].map(|queue| fill(queue).unwrap());
    volume.fill_leaving(0);
    let messages = connection.pop_exactly(ends.iter().sum::<u64>() as usize);
    assert!(!messages.is_empty());
    connection.all_ok(messages.iter().map(Popped::ack));
    assert_eq!(restart(&mut broker).group_offsets(), ends);
}
