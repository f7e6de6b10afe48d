//! Damaged messages, and the gaps that a repair leaves.

use rmq_wire::code::response::SYSTEM_ERROR;

use super::*;
use crate::numbered::label;
use crate::remoting::{TOPIC, connect};
use crate::store_tools::{filled, locate, zero};
use crate::support::broker::Broker;
use crate::support::process::{rmq_shard, run};

crate::on_one_and_two_shards!(damage_holds_up_only_its_queue_and_a_repair_costs_only_what_it_drops);

fn harm(broker: &Broker, queue: u32, offset: u64) {
    let (path, at) = locate(&broker.store(), &label(TOPIC, queue, offset));
    zero(&path, at + 100..at + 101);
}

fn damage_holds_up_only_its_queue_and_a_repair_costs_only_what_it_drops(shards: usize) {
    let mut broker = filled(shards);
    harm(&broker, 0, 6);
    broker.start();
    let mut connection = connect(&broker);
    let held = connection.pop_exactly(4 + 40);
    connection.call(&pop(1)).expect(SYSTEM_ERROR);
    connection.all_ok(held.iter().map(|message| message.hide(0)));
    broker.terminate();

    // Beside the first, which is new: leased in the middle and at the end, and new at the end.
    let lost = [(0, 6), (0, 3), (1, 20), (1, 39), (0, 39)];
    lost[1..].iter().for_each(|&(queue, offset)| harm(&broker, queue, offset));
    assert!(run(rmq_shard().args(["store", "repair", "--yes"]).arg(broker.store())).status.success());
    broker.start();
    let mut connection = connect(&broker);
    let messages = connection.pop_exactly(38 + 40 - lost.len());
    assert!(messages.iter().all(|message| !lost.contains(&(message.queue, message.offset))));
    connection.all_ok(messages.iter().map(Popped::ack));
    assert!(connection.pop(&pop(1).with("pollTime", 100)).is_empty());
    assert_eq!([0, 1].map(|queue| connection.ok(&committed(queue)).number("offset")), [40, 40]);
}
