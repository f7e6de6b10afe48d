//! The gaps of a compacted topic.

use super::*;
use crate::compaction::start;
use crate::remoting::compacted::put;
use crate::support::broker::Broker;

#[test]
fn a_group_passes_the_gaps_and_loses_the_lease_of_a_replaced_value() {
    let (_broker, mut connection) = start(Broker::new(2).set("compactionTombstoneTime", 0));
    connection.ok(&put("a", "first"));
    let leased = connection.pop_exactly(1);
    connection.all_ok((0..100).map(|number| put("a", format!("a{number}"))));
    connection.all_ok([put("b", "b"), put("c", "c"), put("c", "")].into_iter());
    wait_until("compaction", || connection.values() == ["100:a=a99", "101:b=b"]);

    connection.ok(&leased[0].hide(0));
    let messages = connection.pop_exactly(2);
    assert_eq!(bodies(&messages), ["a99", "b"]);
    connection.all_ok(messages.iter().map(Popped::ack));
    connection.assert_nothing_to_pop();
    assert_eq!(connection.ok(&committed(0)).number("offset"), 104);
}
