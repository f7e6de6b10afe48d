//! Ordered POP.

use rmq_wire::code::response::*;

use super::*;
use crate::remoting::requests::*;
use crate::remoting::{TOPIC, connect, start_with_topic};
use crate::support::broker::Broker;

crate::on_one_and_two_shards!(
    a_queue_waits_for_its_last_ack_and_holds_up_no_other,
    what_expires_comes_again_first_and_only_its_new_holder_can_ack_it,
    a_repeated_attempt_gets_its_messages_again_even_after_a_crash,
    two_consumers_keep_the_order_of_a_fifo_topic_and_an_unordered_group_is_warned,
);

fn in_order(request: Request, count: usize) -> Request {
    request.with("order", true).with("maxMsgNums", count)
}

fn a_queue_waits_for_its_last_ack_and_holds_up_no_other(shards: usize) {
    let (broker, mut connection) = start_with_topic(Broker::new(shards));
    connection.ok(&send_batch(0, &["a", "b", "c"]));
    let stalled = connection.pop(&in_order(pop(FOR_EVER_MS), 2));
    assert_eq!((bodies(&stalled), stalled[0].revive_queue), (vec!["a", "b"], 999));
    for queue in 1..4 {
        connection.ok(&send(queue, "free"));
        let free = connection.pop_one(&in_order(long_pop(FOR_EVER_MS), 32));
        assert_eq!(free.body, "free");
        connection.ok(&free.ack());
    }
    let mut next = connect(&broker);
    let waiting = next.post(&in_order(long_pop(FOR_EVER_MS), 32));
    connection.await_pollers(1);
    connection.ok(&stalled[1].ack());
    next.assert_silent();
    connection.ok(&stalled[0].ack());
    assert_eq!(next.reply_to(waiting).bodies(), ["c"]);
}

fn what_expires_comes_again_first_and_only_its_new_holder_can_ack_it(shards: usize) {
    let (_broker, mut connection) = start_with_topic(Broker::new(shards));
    connection.ok(&send_batch(1, &["a", "b", "c", "d"]));
    let late = connection.pop(&in_order(pop(FOR_EVER_MS), 3));
    connection.ok(&late[1].ack());
    let renewed = late[0].renewed_by(&connection.ok(&late[0].hide(0)));
    assert_eq!(renewed.pop_time, late[0].pop_time);
    sleep_ms(20);
    assert!(connection.pop(&in_order(pop(FOR_EVER_MS), 32)).is_empty(), "c is still out");
    connection.ok(&late[2].hide(100));

    let again = connection.pop(&in_order(long_pop(FOR_EVER_MS), 32));
    assert_eq!((bodies(&again), again[1].reconsume_times), (vec!["a", "c"], 1));
    [0, 2].iter().for_each(|&index| _ = connection.call(&late[index].ack()).expect(NO_MESSAGE));
    connection.all_ok(again.iter().map(Popped::ack));
    assert_eq!(connection.pop_one(&in_order(pop(FOR_EVER_MS), 32)).body, "d");
}

fn a_repeated_attempt_gets_its_messages_again_even_after_a_crash(shards: usize) {
    let (mut broker, mut connection) = start_with_topic(Broker::new(shards));
    connection.send_round(16);
    let attempt = |id| in_order(pop(FOR_EVER_MS), 2).with("attemptId", id);
    let lost = connection.pop(&attempt("first"));
    broker.kill();
    broker.start();
    let mut connection = connect(&broker);
    assert!(connection.pop(&attempt("second").with("queueId", lost[0].queue)).is_empty());
    let again = connection.pop(&attempt("first"));
    assert_eq!((bodies(&again), again[0].reconsume_times), (bodies(&lost), 0));
    connection.all_ok(again.iter().map(Popped::ack));
    assert_eq!(connection.group_offsets().iter().sum::<u64>(), 2);
}

fn two_consumers_keep_the_order_of_a_fifo_topic_and_an_unordered_group_is_warned(shards: usize) {
    let (broker, mut connection) = start_with_topic(Broker::new(shards));
    connection.ok(&create_topic(TOPIC, 4).with("attributes", "+message.type=FIFO"));
    let sent: Vec<_> = (0..60).map(|number| number.to_string()).collect();
    sent.chunks(10).for_each(|batch| _ = connection.ok(&send_batch(3, batch)));
    let handled = std::sync::Mutex::new(Vec::new());
    let consume = || {
        let mut connection = connect(&broker);
        while handled.lock().unwrap().len() < sent.len() {
            for message in connection.pop(&in_order(pop(FOR_EVER_MS), 4).with("pollTime", 100)) {
                handled.lock().unwrap().push(message.body.clone());
                connection.ok(&message.ack());
            }
        }
    };
    std::thread::scope(|scope| _ = [scope.spawn(consume), scope.spawn(consume)]);
    assert_eq!(*handled.lock().unwrap(), sent);

    let warning = "the group careless pops from the FIFO topic orders without asking for order";
    assert!(!broker.log().contains("FIFO"));
    assert_eq!(bodies(&connection.pop(&pop(FOR_EVER_MS).with("consumerGroup", "careless"))), sent[..32]);
    wait_until("the warning", || broker.log().contains(warning));
}
