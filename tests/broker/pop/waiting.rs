//! Long polls and notifications.

use rmq_wire::code::response::*;

use super::*;
use crate::remoting::requests::*;
use crate::remoting::{TOPIC, connect, start_with_topic};
use crate::support::broker::Broker;

crate::on_one_and_two_shards!(
    a_long_poll_wakes_for_any_queue_even_a_new_one,
    a_long_poll_of_one_queue_ends_on_time_whatever_the_clients_clock_says,
    thousands_wait_without_holding_up_requests_and_each_message_wakes_one,
    a_consumer_that_goes_away_only_delays_its_messages,
    a_notification_waits_like_a_receive_and_takes_nothing,
    a_long_poll_ends_when_its_topic_is_deleted,
);

fn a_long_poll_wakes_for_any_queue_even_a_new_one(shards: usize) {
    let (broker, mut sender) = start_with_topic(Broker::new(shards));
    let mut consumer = connect(&broker);
    for queue in 0..6 {
        let waiting = consumer.post(&long_pop(FOR_EVER_MS));
        sender.await_pollers(1);
        sender.ok(&create_topic(TOPIC, 4.max(queue + 1)));
        sender.ok(&send(queue, queue.to_string()));
        assert_eq!(consumer.reply_to(waiting).bodies(), [queue.to_string()]);
        sender.await_pollers(0);
    }
}

fn a_long_poll_of_one_queue_ends_on_time_whatever_the_clients_clock_says(shards: usize) {
    let (_broker, mut connection) = start_with_topic(Broker::new(shards));
    connection.ok(&send(0, "elsewhere"));
    for born_ms in [1, i64::MAX] {
        let start = std::time::Instant::now();
        let request = pop(1).with("queueId", 1).with("pollTime", 200).with("bornTime", born_ms);
        assert_eq!(connection.call(&request).expect(POLLING_TIMEOUT).number("restNum"), 0);
        assert!(start.elapsed() >= Duration::from_millis(200));
    }
}

fn thousands_wait_without_holding_up_requests_and_each_message_wakes_one(shards: usize) {
    let (_broker, mut connection) = start_with_topic(Broker::new(shards).set("memoryBudget", "256MiB"));
    let request = long_pop(FOR_EVER_MS).with("maxMsgNums", 1);
    let mut posted = 0;
    let is_full = |frame: &rmq_wire::frame::Frame| frame.code == POLLING_FULL;
    // Once a later request is answered, each poll has been refused or is on its way to wait.
    let waiting = loop {
        posted += (0..500).map(|_| connection.post(&request)).count() as u64;
        sleep_ms(200);
        let waiting = connection.ok(&on_topic(POLLING_INFO)).number("pollingNum");
        if posted - waiting > 1000 {
            break waiting;
        }
    };
    assert!(waiting > 1000, "only {waiting} polls could wait");
    (waiting..posted).for_each(|_| _ = connection.try_receive(is_full).unwrap());

    (0..40).for_each(|number| _ = connection.ok(&send(number % 4, "one each")));
    for _ in 0..40 {
        assert_eq!(connection.try_receive(|_| true).unwrap().bodies(), ["one each"]);
    }
    connection.assert_silent();
    connection.await_pollers(waiting - 40);
}

fn a_consumer_that_goes_away_only_delays_its_messages(shards: usize) {
    let (broker, mut connection) = start_with_topic(Broker::new(shards));
    let mut gone = connect(&broker);
    gone.post(&long_pop(FOR_EVER_MS));
    connection.await_pollers(1);
    drop(gone);
    connection.await_pollers(0);
    connection.ok(&send(1, "not given to the dead"));
    assert_eq!(connection.pop_one(&pop(FOR_EVER_MS)).reconsume_times, 0);

    connection.ok(&send(2, "never read"));
    connection.post(&pop(300).with("queueId", 2).one_way());
    let again = connection.pop_one(&long_pop(FOR_EVER_MS).with("queueId", 2));
    assert_eq!((&*again.body, again.reconsume_times), ("never read", 1));
}

fn a_notification_waits_like_a_receive_and_takes_nothing(shards: usize) {
    let (_broker, mut connection) = start_with_topic(Broker::new(shards));
    let notification = |wait_ms: u64| on_topic(NOTIFICATION).with("pollTime", wait_ms).with("bornTime", 0);
    let has_message = |reply: Reply| reply.expect(SUCCESS).0.boolean("hasMsg").unwrap();
    assert!(!has_message(connection.call(&notification(50))));
    let waiting = [(); 2].map(|()| connection.post(&notification(FOR_EVER_MS)));
    connection.await_pollers(2);
    connection.ok(&send(3, "a"));
    assert_eq!(waiting.map(|waiting| has_message(connection.reply_to(waiting))), [true; 2]);
    assert!(!has_message(connection.call(&notification(0).with("queueId", 2))));

    let message = connection.pop_one(&pop(FOR_EVER_MS));
    assert_eq!((message.reconsume_times, has_message(connection.call(&notification(0)))), (0, false));
    connection.ok(&send(3, "b"));
    assert!(has_message(connection.call(&notification(0))));
    let in_order = connection.post(&notification(FOR_EVER_MS).with("order", true));
    connection.assert_silent();
    connection.ok(&message.hide(10));
    assert!(has_message(connection.reply_to(in_order)));
}

fn a_long_poll_ends_when_its_topic_is_deleted(shards: usize) {
    let (_broker, mut connection) = start_with_topic(Broker::new(shards));
    let waiting = connection.post(&long_pop(FOR_EVER_MS));
    connection.await_pollers(1);
    connection.ok(&delete_topic(TOPIC));
    connection.reply_to(waiting).expect(TOPIC_NOT_EXIST);
}
