//! Receiving, acknowledging, and what comes again.

use rmq_wire::body::{self, BatchAck, BatchAckMessageRequestBody};
use rmq_wire::code::response::*;
use rmq_wire::frame::Encoding;

use super::*;
use crate::remoting::requests::*;
use crate::remoting::{GROUP, TOPIC, connect, start_with_topic};
use crate::support::broker::Broker;

crate::on_one_and_two_shards!(
    a_receive_takes_from_one_queue_or_all_and_hides_what_it_takes,
    the_groups_offset_follows_the_acks_and_a_pull_can_take_over,
    an_unacked_message_returns_with_its_count_and_first_time,
    each_unacked_message_returns_once_though_renewed_to_the_same_deadline,
    an_old_handle_can_ack_but_cannot_take_a_message_from_its_holder,
    a_batch_acks_exactly_its_bits,
    acks_that_arrive_together_share_a_record,
    a_filter_passes_over_what_it_does_not_want,
    a_reply_is_limited_in_bytes_but_a_large_message_gets_through,
    a_peek_takes_nothing,
    competing_consumers_get_each_message_once,
    at_the_limit_of_leases_a_receive_gives_nothing_until_an_ack,
    bad_requests_are_refused_by_name,
);

fn a_receive_takes_from_one_queue_or_all_and_hides_what_it_takes(shards: usize) {
    let (_broker, mut connection) = start_with_topic(Broker::new(shards));
    connection.assert_nothing_to_pop();
    connection.send_round(48);
    let reply = connection.ok(&pop(FOR_EVER_MS).with("queueId", 1).with("maxMsgNums", 3));
    assert_eq!(reply.bodies(), ["001", "005", "009"]);
    let fields = ["startOffsetInfo", "msgOffsetInfo", "restNum"].map(|name| reply.0.field(name).unwrap());
    assert_eq!(fields, ["0 1 0", "0 1 0,1,2", "9"]);

    // Its code does not fit a binary header.
    connection.encoding = Encoding::Binary;
    let mut rest = connection.pop(&pop(FOR_EVER_MS));
    assert_eq!(rest.len(), 32);
    rest.extend(connection.pop(&pop(FOR_EVER_MS)));
    let expected = (0..48).filter(|number| ![1, 5, 9].contains(number)).map(|number| format!("{number:03}"));
    assert_eq!(sorted(&rest), Vec::from_iter(expected));
    assert!(rest.iter().all(|message| (message.reconsume_times, message.first_pop_time) == (0, None)));
    connection.assert_nothing_to_pop();
    assert_eq!(connection.pop(&pop(FOR_EVER_MS).with("consumerGroup", "others")).len(), 32);
}

fn the_groups_offset_follows_the_acks_and_a_pull_can_take_over(shards: usize) {
    let (_broker, mut connection) = start_with_topic(Broker::new(shards));
    connection.ok(&send_batch(0, &["a", "b", "c", "d", "e", "f", "g"]));
    connection.ok(&commit(0, 1));
    let messages = connection.pop(&pop(FOR_EVER_MS).with("maxMsgNums", 4));
    assert_eq!(bodies(&messages), ["b", "c", "d", "e"]);
    for (acked, offset) in [(1, 1), (0, 3), (3, 3)] {
        connection.ok(&messages[acked].ack());
        assert_eq!(connection.group_offsets(), [offset, 0, 0, 0]);
    }
    assert_eq!(connection.ok(&pull(0, 3)).bodies(), ["d", "e", "f", "g"]);
    connection.ok(&commit(0, 6));
    connection.call(&messages[2].hide(0)).expect(NO_MESSAGE);
    assert_eq!(bodies(&connection.pop(&pop(FOR_EVER_MS))), ["g"]);
    connection.ok(&commit(0, 5));
    assert_eq!(bodies(&connection.pop(&pop(FOR_EVER_MS))), ["f", "g"]);

    connection.ok(&commit(0, 100));
    connection.assert_nothing_to_pop();
    connection.ok(&send(0, "h"));
    assert_eq!(connection.pop_one(&pop(FOR_EVER_MS)).body, "h");
}

fn an_unacked_message_returns_with_its_count_and_first_time(shards: usize) {
    let (_broker, mut connection) = start_with_topic(Broker::new(shards));
    connection.ok(&send_tagged(2, "flaky").with("reconsumeTimes", 5));
    let first = connection.pop_one(&pop(300));
    let second = connection.pop_one(&long_pop(FOR_EVER_MS));
    assert!(second.pop_time >= first.pop_time + 300, "it came back early");
    connection.ok(&second.hide(50));
    let third = connection.pop_one(&long_pop(FOR_EVER_MS));
    connection.ok(&third.hide(0).with("suspend", true));
    let fourth = connection.pop_one(&long_pop(50));

    let story = |message: &Popped| (message.reconsume_times, message.first_pop_time);
    let since = Some(first.pop_time);
    assert_eq!(
        [&first, &second, &third, &fourth].map(story),
        [(5, None), (6, since), (7, since), (7, since)]
    );
    assert_eq!((&*fourth.body, &*fourth.topic, fourth.queue, fourth.offset), ("flaky", TOPIC, 2, 0));
    connection.ok(&fourth.ack());
    assert!(connection.pop(&pop(50).with("pollTime", 300)).is_empty());
}

fn each_unacked_message_returns_once_though_renewed_to_the_same_deadline(shards: usize) {
    let (_broker, mut connection) = start_with_topic(Broker::new(shards));
    connection.send_round(32);
    let (mut unacked, mut random) = (connection.pop(&pop(1500)), fastrand::Rng::with_seed(7));
    random.shuffle(&mut unacked);
    connection.all_ok(unacked.split_off(16).iter().map(Popped::ack));
    for message in &unacked[..8] {
        let now_ms = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
        let renewal = message.hide((message.pop_time + 1500).saturating_sub(now_ms));
        connection.all_ok([renewal.clone(), renewal].into_iter());
    }
    let returned = connection.pop_exactly(16);
    assert_eq!(sorted(&returned), sorted(&unacked));
    assert!(returned.iter().all(|message| message.reconsume_times == 1));
    connection.all_ok(returned.iter().map(Popped::ack));
    assert!(connection.pop(&pop(1).with("pollTime", 200)).is_empty());
    assert_eq!(connection.group_offsets(), [8; 4]);
}

fn an_old_handle_can_ack_but_cannot_take_a_message_from_its_holder(shards: usize) {
    let (_broker, mut connection) = start_with_topic(Broker::new(shards));
    connection.ok(&send(1, "slow"));
    let late = connection.pop_one(&pop(1));
    let holder = connection.pop_one(&long_pop(FOR_EVER_MS));
    assert!(connection.call(&late.hide(0)).expect(NO_MESSAGE).remark().contains("receipt handle"));
    let renewed = holder.renewed_by(&connection.ok(&holder.hide(FOR_EVER_MS)));
    [&holder, &renewed].iter().for_each(|handle| _ = connection.ok(&handle.hide(FOR_EVER_MS)));
    connection.assert_nothing_to_pop();

    [&late, &late, &renewed].iter().for_each(|handle| _ = connection.ok(&handle.ack()));
    connection.call(&renewed.hide(0)).expect(NO_MESSAGE);
    connection.ok(&send(1, "never popped"));
    connection.call(&Popped { offset: 1, ..renewed }.ack()).expect(NO_MESSAGE);
    assert_eq!(connection.pop_one(&pop(FOR_EVER_MS)).body, "never popped");
}

fn batch_ack(pop_time: u64, queues: &[(i32, &[u8])]) -> Request {
    let ack = |&(queue_id, bits): &(i32, &[u8])| BatchAck {
        group: GROUP.into(),
        topic: TOPIC.into(),
        queue_id,
        popped_at_ms: pop_time as i64,
        bits: bits.into(),
        ..BatchAck::default()
    };
    let acks = queues.iter().map(ack).collect();
    Request::new(BATCH_ACK_MESSAGE).body(body::encode(&BatchAckMessageRequestBody { acks }))
}

fn a_batch_acks_exactly_its_bits(shards: usize) {
    let (_broker, mut connection) = start_with_topic(Broker::new(shards));
    connection.send_round(12);
    let messages = connection.pop(&pop(FOR_EVER_MS));
    let time = messages[0].pop_time;
    connection.ok(&batch_ack(time, &[(0, &[0b111]), (1, &[0b101]), (2, &[0b110])]));
    connection.call(&batch_ack(time, &[(3, &[0b1000_0011])])).expect(NO_MESSAGE);
    connection.call(&batch_ack(time, &[])).expect(NO_MESSAGE);
    connection.call(&batch_ack(time, &[(1, &[0xFF; 513])])).expect(INVALID_PARAMETER);
    assert_eq!(connection.group_offsets(), [3, 1, 0, 2]);
    messages.iter().for_each(|message| _ = connection.call(&message.hide(0)));
    assert_eq!(sorted(&connection.pop_exactly(3)), ["002", "005", "011"]);
}

fn acks_that_arrive_together_share_a_record(shards: usize) {
    let (_broker, mut connection) = start_with_topic(Broker::new(shards));
    connection.ok(&send_batch(1, &["."; 32]));
    let messages = connection.pop(&pop(FOR_EVER_MS));
    let log_end = |connection: &mut Connection| {
        let offset = connection.ok(&send(1, ".")).number("queueOffset");
        connection.ok(&pull(1, offset)).messages()[0].position
    };
    let [first, second] = [(); 2].map(|()| log_end(&mut connection));
    let acks: Vec<_> = messages.iter().flat_map(|message| message.ack().encode(Encoding::Json, 0)).collect();
    std::io::Write::write_all(&mut connection.stream, &acks).unwrap();
    (0..32).for_each(|_| _ = connection.reply_to(0).expect(SUCCESS));
    let ack_bytes = (log_end(&mut connection) - second) - (second - first);
    assert!(ack_bytes < 32 * 8, "32 acks took {ack_bytes} bytes of the log");
}

fn a_filter_passes_over_what_it_does_not_want(shards: usize) {
    let (_broker, mut connection) = start_with_topic(Broker::new(shards));
    // The first two share a hash.
    for tag in ["Aa", "BB", "x", "Aa", "x"] {
        connection.ok(&send_tagged(0, tag));
    }
    let tagged = long_pop(FOR_EVER_MS).with("expType", "TAG").with("exp", "Aa");
    let messages = connection.pop(&tagged);
    assert_eq!(Vec::from_iter(messages.iter().map(|message| message.offset)), [0, 3]);
    connection.all_ok(messages.iter().map(Popped::ack));
    assert_eq!(connection.group_offsets(), [5, 0, 0, 0]);

    let waiting = connection.post(&tagged);
    connection.all_ok((0..20).map(|_| send_batch(1, &[""; 1000])));
    connection.assert_silent();
    connection.ok(&send_tagged(1, "Aa"));
    assert_eq!(connection.reply_to(waiting).bodies(), ["Aa"]);
}

fn a_reply_is_limited_in_bytes_but_a_large_message_gets_through(shards: usize) {
    let (_broker, mut connection) = start_with_topic(Broker::new(shards));
    for (queue, bytes) in [(0, 100_000), (1, 100_000), (1, 1 << 20), (1, 1), (2, 100_000), (3, 100_000)] {
        connection.ok(&send(queue, vec![b'.'; bytes]));
    }
    for delivery in 0..2 {
        let mut messages = Vec::new();
        while messages.len() < 6 {
            let some = connection.pop(&long_pop(FOR_EVER_MS));
            assert!(
                some.len() == 1 || some.iter().map(|message| message.body.len()).sum::<usize>() < 256 << 10
            );
            messages.extend(some);
        }
        assert!(messages.iter().all(|message| message.reconsume_times == delivery));
        connection.all_ok(messages.iter().map(|message| message.hide(0)));
    }
}

fn a_peek_takes_nothing(shards: usize) {
    let (_broker, mut connection) = start_with_topic(Broker::new(shards));
    let peek = on_topic(PEEK_MESSAGE).with("maxMsgNums", 100);
    connection.call(&peek).expect(PULL_NOT_FOUND);
    connection.send_round(4);
    assert_eq!(sorted(&connection.pop(&peek)), ["000", "001", "002", "003"]);
    connection.call(&committed(0).with("setZeroIfNotFound", false)).expect(QUERY_NOT_FOUND);
    connection.pop_one(&pop(FOR_EVER_MS).with("queueId", 2));
    assert_eq!(sorted(&connection.pop(&peek)), ["000", "001", "003"]);
    assert!(connection.pop_exactly(3).iter().all(|message| message.reconsume_times == 0));
}

fn competing_consumers_get_each_message_once(shards: usize) {
    let (mut broker, mut connection) = start_with_topic(Broker::new(shards));
    connection.send_round(500);
    // So that the first half is read from the disk, where receives overlap.
    broker.terminate();
    broker.start();
    let consume = || {
        let (mut connection, mut all) = (connect(&broker), Vec::new());
        while connection.group_offsets() != [250; 4] {
            let messages = connection.pop(&pop(FOR_EVER_MS).with("maxMsgNums", 7).with("pollTime", 100));
            connection.all_ok(messages.iter().map(Popped::ack));
            all.extend(messages.iter().map(|message| (message.queue, message.offset)));
        }
        all
    };
    let mut all: Vec<_> = std::thread::scope(|scope| {
        let consumers: Vec<_> = (0..6).map(|_| scope.spawn(consume)).collect();
        connect(&broker).send_round(500);
        consumers.into_iter().flat_map(|consumer| consumer.join().unwrap()).collect()
    });
    all.sort_unstable();
    assert!(all.into_iter().eq((0..4).flat_map(|queue| (0..250).map(move |offset| (queue, offset)))));
}

fn at_the_limit_of_leases_a_receive_gives_nothing_until_an_ack(shards: usize) {
    let (broker, mut connection) = start_with_topic(Broker::new(shards).set("memoryBudget", "64MiB"));
    connection.all_ok((0..8).map(|_| send_batch(0, &["."; 1000])));
    let batches = std::iter::repeat_with(|| connection.pop(&pop(FOR_EVER_MS)));
    let out: Vec<_> = batches.take_while(|batch| !batch.is_empty()).flatten().collect();
    assert!((7700..7750).contains(&out.len()), "{} messages are out", out.len());
    assert_eq!(connection.pop(&pop(FOR_EVER_MS).with("consumerGroup", "others")).len(), 32);

    let waiting = connection.post(&long_pop(FOR_EVER_MS));
    connection.await_pollers(1);
    let mut other = connect(&broker);
    other.all_ok(out[1..100].iter().map(Popped::ack));
    assert_eq!(Popped::all_in(connection.reply_to(waiting))[0].offset, out.len() as u64);
}

fn bad_requests_are_refused_by_name(shards: usize) {
    let (_broker, mut connection) = start_with_topic(Broker::new(shards));
    connection.ok(&create_topic("closed", 1).with("perm", 2));
    connection.ok(&send(0, "kept"));
    let held = connection.pop_one(&pop(FOR_EVER_MS));
    for (request, code, hint) in [
        (pop(1).with("maxMsgNums", 33), INVALID_PARAMETER, "1 to 32"),
        (pop(1).with("maxMsgNums", 0), INVALID_PARAMETER, "1 to 32"),
        (pop(1).with("invisibleTime", -1), INVALID_PARAMETER, "invisibleTime"),
        (pop(u64::MAX), INVALID_PARAMETER, "365 days"),
        (pop(1).with("queueId", 4), INVALID_PARAMETER, "no queue 4"),
        (pop(1).with("topic", "nowhere"), TOPIC_NOT_EXIST, "nowhere"),
        (pop(1).with("topic", "closed"), NO_PERMISSION, "not readable"),
        (pop(1).with("exp", "||"), SUBSCRIPTION_PARSE_FAILED, "no tag"),
        (pop(1).with("order", true).with("attemptId", "a".repeat(129)), INVALID_PARAMETER, "128 bytes"),
        (held.ack().with("extraInfo", "0 1"), INVALID_PARAMETER, "extraInfo"),
        (held.ack().with("offset", -1), INVALID_PARAMETER, "offset"),
        (held.ack().with("offset", u64::MAX), NO_MESSAGE, "receipt handle"),
        (held.ack().with("queueId", -1), MESSAGE_ILLEGAL, "no queue -1"),
        (held.hide(0).with("queueId", 4), MESSAGE_ILLEGAL, "no queue 4"),
        (pop(1).with("expType", "SQL92").with("exp", "a && b"), SUBSCRIPTION_PARSE_FAILED, "character 3"),
        (held.ack().with("consumerGroup", "nobody"), SUBSCRIPTION_GROUP_NOT_EXIST, "nobody"),
        (held.ack().with("liteTopic", "x y"), INVALID_PARAMETER, "lite topic"),
        (held.hide(u64::MAX), INVALID_PARAMETER, "365 days"),
        (Request::new(BATCH_ACK_MESSAGE).body(r#"{"acks":[{"b":"?"}]}"#), INVALID_PARAMETER, "JSON"),
    ] {
        let reply = connection.call(&request).expect(code);
        assert!(reply.remark().contains(hint), "{:?} lacks {hint:?}", reply.remark());
    }
    connection.ok(&held.hide(0));
    assert_eq!(connection.pop_one(&long_pop(1)).body, "kept");
}
