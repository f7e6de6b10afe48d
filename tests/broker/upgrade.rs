//! Stores that earlier releases wrote; `tests/fixtures/README.md` says what is in them.

mod format_3;

use std::process::Command;

use rmq_wire::code::request::{END_TRANSACTION, LOCK_BATCH_MQ, POP_MESSAGE};
use rmq_wire::code::response::ILLEGAL_OPERATION;

use crate::numbered::*;
use crate::remoting::requests::*;
use crate::remoting::{GROUP, Request, TOPIC, connect};
use crate::store_tools::{assert_sound, dump};
use crate::support::broker::Broker;
use crate::support::files::any_file_holds;
use crate::support::wait_until;

const OTHERS: &str = "others";

fn broker_on_format(format: u32) -> Broker {
    let mut broker = small_broker(2);
    give_store(&mut broker, format);
    broker
}

/// The fixtures' messages get older, and no test here may depend on that.
fn give_store(broker: &mut Broker, format: u32) {
    broker.configure("fileReservedTime", 876_000);
    let fixture = format!("{}/tests/fixtures/store-format-{format}.tar.gz", env!("CARGO_MANIFEST_DIR"));
    assert!(
        Command::new("tar")
            .args(["-xzmf", &fixture])
            .current_dir(broker.folder())
            .status()
            .unwrap()
            .success()
    );
}

#[test]
fn a_store_of_format_1_verifies_and_opens_whole() {
    let mut broker = broker_on_format(1);
    assert_sound(&broker.store());
    assert_eq!(dump(&broker.store(), &[]).len(), 120);

    for end in [30, 50] {
        broker.start();
        let mut connection = connect(&broker);
        [TOPIC, OTHERS].iter().for_each(|topic| connection.assert_holds(topic, 0..end));
        assert_eq!([0, 1].map(|queue| connection.ok(&committed(queue)).number("offset")), [5, 7]);
        let granted = connection.ok(&locks(LOCK_BATCH_MQ, GROUP, "second", &[0])).json();
        assert_eq!(granted["lockOKMQSet"], serde_json::json!([]), "the lock is the first client's");
        for offset in [0, 29] {
            let position = connection.find_numbered(OTHERS, 1, offset).expect("the key finds the message");
            assert!(connection.has_message_at(position));
        }
        connection.send_numbered(&[TOPIC, OTHERS], end..end + 20);
        broker.kill();
        assert_sound(&broker.store());
    }
}

#[test]
fn deletion_and_retention_work_on_a_store_of_format_1() {
    let mut broker = broker_on_format(1).started();
    let mut connection = connect(&broker);
    connection.ok(&delete_topic(OTHERS));
    wait_until("the erasure", || !any_file_holds(&broker.store(), &marker(OTHERS)));
    connection.assert_holds(TOPIC, 0..30);
    broker.kill();
    assert_sound(&broker.store());

    let mut broker = broker.set("logRetentionBytes", "2MiB").started();
    let mut connection = connect(&broker);
    wait_until("the oldest to go", || !any_file_holds(&broker.store(), &label(TOPIC, 0, 0)));
    let kept = connection.check_queue(TOPIC, 0);
    assert!(kept.start > 0 && kept.end == 30, "{kept:?}");
    assert_eq!(connection.ok(&committed(1)).number("offset"), 7);
    broker.kill();
    assert_sound(&broker.store());
}

#[test]
fn a_store_of_format_2_keeps_its_timers_verdicts_and_leases() {
    let mut broker = broker_on_format(2);
    assert_sound(&broker.store());
    broker.start();
    let mut connection = connect(&broker);

    let pop =
        on_queue(POP_MESSAGE, 0).with("maxMsgNums", 32).with("invisibleTime", 600_000).with("pollTime", 0);
    let pop = pop.with("bornTime", 0).with("initMode", 0);
    let replies = [(); 2].map(|()| connection.ok(&pop));
    let popped = replies.iter().flat_map(|reply| reply.messages());
    let popped = Vec::from_iter(popped.map(|message| (message.body, message.reconsume_times)));
    assert_eq!(popped, [(&b"leased"[..], 1), (b"unread", 0), (b"last", 0)]);

    let commit = |position: u64| {
        let verdict = Request::new(END_TRANSACTION).with("producerGroup", "writers");
        verdict.with("commitLogOffset", position).with("commitOrRollback", 8)
    };
    connection.call(&commit(5504)).expect(ILLEGAL_OPERATION);
    connection.call(&commit(6135)).expect(ILLEGAL_OPERATION);
    connection.ok(&commit(6526));
    assert_eq!(connection.bodies_of(TOPIC, 2), ["committed", "open"]);

    wait_until("the timer", || connection.offsets(TOPIC, 1).end > 1);
    assert_eq!(connection.bodies_of(TOPIC, 1), ["fired", "pending"]);
    broker.kill();
    assert_sound(&broker.store());
}
