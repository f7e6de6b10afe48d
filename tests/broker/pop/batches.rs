//! A batch queue's messages are leased one by one.

use super::*;
use crate::batch_queues::{batch, start};
use crate::support::broker::Broker;

#[test]
fn each_message_of_a_batch_has_its_own_lease() {
    let (_broker, mut connection) = start(Broker::new(2));
    connection.all_ok([batch(0..50), batch(50..60)].into_iter());
    let messages = connection.pop_exactly(60);
    assert!((0..).zip(&messages).all(|(offset, it)| it.offset == offset && it.body == format!("m{offset};")));
    let fails = |message: &Popped| [7, 49, 50].contains(&message.offset);
    connection.all_ok(messages.iter().map(|it| if fails(it) { it.hide(0) } else { it.ack() }));
    assert_eq!(connection.ok(&committed(0)).number("offset"), 7);

    let again = connection.pop_exactly(3);
    assert_eq!((bodies(&again), again[0].reconsume_times), (vec!["m7;", "m49;", "m50;"], 1));
    connection.all_ok(again.iter().map(Popped::ack));
    assert_eq!(connection.ok(&committed(0)).number("offset"), 60);
}
