//! One tenant's quota, which the others never meet.

use std::time::{Duration, Instant};

use rmq_client::{NewMessage, Pull};

use crate::stage::*;
use crate::support::batches::send_whole_batch;
use crate::support::proxy::Proxy;
use crate::support::security::{self, APPLICATION, connect};
use crate::support::wait_until;

#[test]
fn a_noisy_sender_is_held_to_its_rate_and_loses_nothing() {
    let mut broker = furnished(secured());
    operate(&broker, "quota set User:tenant send-messages=20");
    broker.kill();
    broker.start();
    let proxy = Proxy::new(broker.name_server_address(), 1).started();
    let mut both =
        [broker.address(), proxy.remoting_address()].map(|it| connect(it, &security::user(TENANT)));
    let (request, started) =
        (NewMessage::new(MINE, 0, b"noise").request().field("n", "broker-a"), Instant::now());
    (0..61).for_each(|count| _ = both[count % 2].call_ok(&request).unwrap());
    // A second's worth passes at once. This is a least time, which no slow machine can fail.
    assert!(started.elapsed() >= Duration::from_millis(1900));
    assert_eq!(broker.connect().max_offset(MINE, 0).unwrap(), 61);

    let slowed = || metric(&broker, "quota_slowed_total{subject=\"User:tenant\"}");
    let (before, mut other) = (slowed(), login(&broker, APPLICATION));
    (0..100).for_each(|_| _ = send(&mut other, MINE, "quiet").unwrap());
    assert_eq!(slowed(), before);
}

#[test]
fn a_sender_far_beyond_its_rate_is_refused_until_the_quota_is_lifted() {
    let broker = furnished(secured());
    operate(&broker, "quota set Topic:mine send-bytes=10");
    let (mut noisy, mut other) = (login(&broker, APPLICATION), login(&broker, APPLICATION));
    send(&mut noisy, MINE, &"x".repeat(10_000)).unwrap();
    let error = send(&mut noisy, MINE, "refused").unwrap_err().to_string();
    assert!(error.contains("over its quota of send-bytes=10"), "{error}");
    send(&mut other, THEIRS, "body").unwrap();
    assert!(operate(&broker, "quota list").contains("Topic:mine\tsend-bytes=10\t"));
    operate(&broker, "quota set Topic:mine send-bytes=none");
    assert_eq!(send(&mut noisy, MINE, "body").unwrap().queue_offset, 1);
}

#[test]
fn a_whole_batch_counts_as_its_messages() {
    let broker = furnished(secured());
    operate(&broker, "topic update mine --attribute queue.type=BatchCQ");
    operate(&broker, "quota set Topic:mine send-messages=1");
    let mut noisy = login(&broker, APPLICATION);
    send_whole_batch(&mut noisy, MINE, 1000);
    let error = send(&mut noisy, MINE, "refused").unwrap_err().to_string();
    assert!(error.contains("over its quota of send-messages=1"), "{error}");
}

#[test]
fn a_group_reads_a_seconds_worth_at_a_time() {
    let broker = furnished(secured());
    let mut reader = login(&broker, APPLICATION);
    (0..30).for_each(|_| _ = send(&mut reader, MINE, "body").unwrap());
    operate(&broker, "quota set Group:readers consume-messages=5");
    assert_eq!(read(&mut reader, MINE).unwrap().len(), 5);
    assert_eq!(reader.pull(&Pull::new("others", MINE, 0, 0)).unwrap().messages().unwrap().len(), 30);
}

#[test]
fn connections_are_counted_until_they_close() {
    let broker = furnished(secured());
    operate(&broker, "quota set User:tenant connections=2");
    let [mut first, mut second, mut third] = [(); 3].map(|()| login(&broker, TENANT));
    send(&mut first, MINE, "body").unwrap();
    read(&mut second, MINE).unwrap();
    let error = send(&mut third, MINE, "body").unwrap_err().to_string();
    assert!(error.contains("connections=2; close another connection"), "{error}");
    send(&mut login(&broker, APPLICATION), MINE, "body").unwrap();
    drop(first);
    wait_until("the free place", || send(&mut third, MINE, "body").is_ok());
}
