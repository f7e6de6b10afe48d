//! The official Java clients on a master and its slave.

use super::*;
use crate::java::{Java, V4, V5};

fn play(client: &Java, pair: &Pair, scenario: &str) {
    client.play(scenario, pair.names.address(), pair.master.address());
}

#[test]
fn a_slow_consumer_reads_from_the_slave_and_returns() {
    let pair = Pair::start(&[("slaveReadEnable", "true"), ("accessMessageInMemoryMaxRatio", "0")]);
    for client in [&V5, &V4] {
        play(client, &pair, "a_slow_consumer_reads_from_the_slave_and_returns");
    }
}

#[test]
fn consumers_fall_back_to_the_slave_and_nothing_comes_again() {
    let mut pair = Pair::start(&[]);
    play(&V4, &pair, "half_a_backlog_is_consumed");
    pair.kill_master();
    play(&V4, &pair, "the_rest_is_consumed");
    pair.master.start();
    pair.await_slave();
    let mut master = connect(&pair.master);
    wait_until("the hand-back", || {
        (0..2).all(|queue| master.query_offset("lasting-group", "lasting-topic", queue).unwrap() == Some(20))
    });
    play(&V4, &pair, "only_new_messages_are_consumed");
}

#[test]
fn an_orderly_consumer_goes_on_with_the_acting_master_and_nothing_comes_again() {
    let mut pair = Pair::start(ACTING);
    play(&V5, &pair, "half_a_backlog_is_consumed");
    pair.kill_master();
    pair.await_acting();
    play(&V5, &pair, "the_rest_is_consumed_in_order");
    pair.master.start();
    pair.await_slave();
    play(&V5, &pair, "only_new_messages_are_consumed");
}
