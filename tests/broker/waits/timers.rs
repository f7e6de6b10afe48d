use std::collections::BTreeSet;

use rmq_wire::code::request::RECALL_MESSAGE;
use rmq_wire::code::response::*;

use super::*;
use crate::numbered::{marker, small_broker};
use crate::remoting::{connect, start_with_topic};
use crate::support::broker::Broker;
use crate::support::clock::with_clock_ahead;
use crate::support::files::any_file_holds;

crate::on_one_and_two_shards!(
    every_timer_fires_once_in_order_and_never_early_across_kills,
    after_days_down_overdue_timers_fire_and_later_ones_do_not,
    a_recall_outlives_a_kill_and_comes_too_late_after_delivery,
    a_timer_outlives_its_topics_retention_but_not_its_deletion,
);

/// More timers than the smallest budget keeps in memory, so that they are read from the disk in several passes.
fn every_timer_fires_once_in_order_and_never_early_across_kills(shards: usize) {
    const COUNT: u64 = 40_000;
    let (mut broker, mut connection) = start_with_topic(small_broker(shards).set("memoryBudget", "64MiB"));
    let (start, mut random) = (now_ms(), fastrand::Rng::with_seed(1));
    // On a slow machine some are past due when they are sent, and then they overtake the others.
    let timers = (0..COUNT).map(|number| {
        let due_ms = start + random.i64(6000..9000);
        timer(1, format!("{due_ms} {number}"), due_ms)
    });
    connection.all_ok(timers);
    let sent_by_ms = now_ms();
    for fired in [0, COUNT / 3, COUNT / 2] {
        await_count(&mut connection, 1, fired);
        broker.kill();
        broker.start();
        connection = connect(&broker);
    }
    await_count(&mut connection, 1, COUNT);

    let (mut seen, mut last_due_ms) = (BTreeSet::new(), 0);
    connection.read_queue(TOPIC, 1, |message| {
        let (due_ms, number) = str::from_utf8(message.body).unwrap().split_once(' ').unwrap();
        let due_ms: i64 = due_ms.parse().unwrap();
        assert!(message.stored_at_ms >= due_ms, "timer {number} is early");
        assert!(seen.insert(number.to_owned()), "timer {number} came twice");
        if sent_by_ms < start + 6000 {
            assert!(due_ms >= std::mem::replace(&mut last_due_ms, due_ms), "timer {number} is out of order");
        }
    });
    assert_eq!(seen.len() as u64, COUNT);
}

/// Eight days are longer than messages are kept.
fn after_days_down_overdue_timers_fire_and_later_ones_do_not(shards: usize) {
    const DAY_MS: i64 = 24 * 3_600_000;
    let (mut broker, mut connection) = start_with_topic(small_broker(shards));
    let start = now_ms();
    connection.all_ok([365, 9, 7, 1].into_iter().map(|day| timer(1, day.to_string(), start + day * DAY_MS)));
    for (days_ahead, due) in [(8, &["1", "7"][..]), (364, &["9"]), (365, &["365"])] {
        let first = connection.offsets(TOPIC, 1).end;
        broker.kill();
        broker = with_clock_ahead(broker, days_ahead * DAY_MS / 1000).started();
        connection = connect(&broker);
        // A timer that fired early would be here, or be missing from the next turn.
        connection.ok(&send_with(1, "now", &[("TIMER_DELAY_MS", "100")]));
        await_count(&mut connection, 1, first + due.len() as u64 + 1);
        assert_eq!(connection.ok(&pull(1, first)).bodies(), [due, &["now"]].concat());
    }
}

#[test]
fn a_delayed_message_says_its_level_and_a_level_past_the_last_counts_as_that() {
    let (_broker, mut connection) = start_with_topic(Broker::new(1).set("messageDelayLevel", "1h 1s"));
    let start = now_ms();
    let sent = ["1", "2", "99"].map(|level| connection.ok(&send_with(1, level, &[("DELAY", level)])));
    assert!(sent.iter().all(|reply| reply.0.field("recallHandle").is_none()));
    await_count(&mut connection, 1, 2);
    let reply = connection.ok(&pull(1, 0));
    assert_eq!(reply.bodies(), ["2", "99"]);
    for message in reply.messages() {
        assert_eq!(message.property("DELAY"), Some("2"));
        assert!(message.stored_at_ms >= start + 1000);
    }
}

fn recall(sent: &Reply) -> Request {
    Request::new(RECALL_MESSAGE)
        .with("topic", TOPIC)
        .with("recallHandle", sent.0.field("recallHandle").unwrap())
}

fn a_recall_outlives_a_kill_and_comes_too_late_after_delivery(shards: usize) {
    let (mut broker, mut connection) = start_with_topic(Broker::new(shards));
    connection.ok(&create_topic("other", 1));
    let due_ms = now_ms() + 5000;
    let [recalled, kept] = ["recalled", "kept"].map(|body| connection.ok(&timer(1, body, due_ms)));
    assert_eq!(kept.number("queueId"), 1);
    connection.ok(&recall(&recalled));
    assert_eq!(connection.ok(&recall(&recalled)).0.field("MSG_REGION"), Some("DefaultRegion"));
    connection.call(&recall(&kept).with("topic", "other")).expect(ILLEGAL_OPERATION);
    connection.call(&recall(&kept).with("recallHandle", "djEgdCBiIDEgaw==")).expect(ILLEGAL_OPERATION);

    broker.kill();
    broker.start();
    let mut connection = connect(&broker);
    await_count(&mut connection, 1, 1);
    assert_eq!(connection.bodies_of(TOPIC, 1), ["kept"]);
    connection.call(&recall(&kept)).expect(ILLEGAL_OPERATION);
    assert!(![recalled, kept].iter().any(|sent| connection.has_message_at(position_of(sent))));
}

fn a_timer_outlives_its_topics_retention_but_not_its_deletion(shards: usize) {
    let broker = small_broker(shards).set("messageEraseDelay", 0).set("logRetentionBytes", "1MiB");
    let (mut broker, mut connection) = start_with_topic(broker);
    connection.ok(&create_topic("brief", 2).with("attributes", "+reserve.time=1ms"));
    let next_year = now_ms() + 365 * 24 * 3_600_000;
    let distant = connection.ok(&timer(1, "<next year>", next_year).with("topic", "brief"));
    connection.ok(&timer(1, "soon", now_ms() + 3000));
    connection.send_numbered(&["brief"], 0..40);
    wait_until("the erasure", || !any_file_holds(&broker.store(), &marker("brief")));

    broker.kill();
    broker.start();
    let mut connection = connect(&broker);
    await_count(&mut connection, 1, 1);
    assert!(connection.has_message_at(position_of(&distant)));
    connection.ok(&delete_topic("brief"));
    wait_until("the erasure of the timer", || !any_file_holds(&broker.store(), "<next year>"));
}

#[test]
fn recall_can_be_turned_off() {
    let (_broker, mut connection) = start_with_topic(Broker::new(1).set("recallMessageEnable", false));
    let sent = connection.ok(&timer(1, "x", now_ms() + 600_000));
    assert!(connection.call(&recall(&sent)).expect(NO_PERMISSION).remark().contains("recallMessageEnable"));
}

#[test]
fn a_wait_that_cannot_be_kept_is_refused_and_a_past_one_is_none() {
    let (_broker, mut connection) = start_with_topic(Broker::new(1));
    for (request, hint) in [
        (timer(0, "x", now_ms() + 367 * 24 * 3_600_000), "timerMaxDelaySec"),
        (send_with(0, "x", &[("TIMER_DELAY_MS", "soon")]), "TIMER_DELAY_MS"),
        (send_with(0, "x", &[("TRAN_MSG", "true")]), "PGROUP"),
        (send(0, "x").with("sysFlag", 4), "TRAN_MSG"),
        (send(0, batch_body(&["a", "b"], "DELAY\u{1}1")).with("batch", true), "batch"),
        (send_batch(0, &["a"]).with("properties", "DELAY\u{1}1"), "batch"),
    ] {
        let reply = connection.call(&request).expect(MESSAGE_ILLEGAL);
        assert!(reply.remark().contains(hint), "{}", reply.remark());
    }
    connection.ok(&timer(0, "past", 1));
    assert_eq!(connection.bodies_of(TOPIC, 0), ["past"]);
}
