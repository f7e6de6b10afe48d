//! A slave that acts as the master, and what the master knows when it returns.

use std::time::SystemTime;

use rmq_wire::code::response::{ILLEGAL_OPERATION, SERVICE_NOT_AVAILABLE};

use super::*;

const FOR_EVER_MS: u64 = 600_000;

#[test]
fn locks_and_leases_go_on_and_the_returning_master_serves_only_once_it_has_them() {
    let mut pair = Pair::start(ACTING);
    let mut master = connect(&pair.master);
    send_all(&mut master, &["a", "b", "c", "d", "e"]);
    assert!(gets_lock(&mut master, "old", 0));
    let (bodies, early_ms) = pop(&mut master, 2, FOR_EVER_MS);
    assert_eq!(bodies, ["a", "b"]);
    pair.kill_master();
    pair.await_acting();

    let mut slave = connect(&pair.slave);
    assert_eq!(call(&mut slave, NewMessage::new(TOPIC, 0, b"f").request()).code, SERVICE_NOT_AVAILABLE);
    assert!(!gets_lock(&mut slave, "new", 0));
    slave.call_ok(&locks(UNLOCK_BATCH_MQ, "old", 0)).unwrap();
    assert!(gets_lock(&mut slave, "new", 0));
    ack(&mut slave, 0, early_ms);
    assert_eq!(pop(&mut slave, 1, 1).0, ["c"]);
    let retried = call(&mut slave, pop_request(1, FOR_EVER_MS).field("pollTime", 1000));
    let mut bodies = [bodies_in(&retried.body), pop(&mut slave, 1, FOR_EVER_MS).0].concat();
    bodies.sort();
    assert_eq!(bodies, ["c", "d"]);
    ack(&mut slave, 2, i64::MAX);

    // The slave stands still until the master has been asked.
    pair.slave.freeze();
    pair.master.start();
    let mut master = connect(&pair.master);
    let asked = master.submit(&pop_request(32, FOR_EVER_MS)).unwrap();
    master.max_offset(TOPIC, 0).unwrap();
    pair.slave.thaw();
    assert_eq!(bodies_in(&master.receive(asked).unwrap().body), ["e"]);
    assert!(!gets_lock(&mut master, "old", 0) && gets_lock(&mut master, "new", 0));
    assert_eq!(master.query_offset(GROUP, TOPIC, 0).unwrap(), Some(1));
    ack(&mut slave, 1, early_ms);
    assert_eq!(master.query_offset(GROUP, TOPIC, 0).unwrap(), Some(3));
}

#[test]
fn timers_and_transactions_escape_to_another_group_and_do_not_come_again() {
    let escape =
        [("enableRemoteEscape", "true"), ("transactionTimeOut", "100"), ("transactionCheckInterval", "200")];
    let mut pair = Pair::start(&[ACTING, &escape, &[("transactionCheckMax", "100000")]].concat());
    let other = pair.names.broker(1).set("brokerName", "broker-b").started();
    prepare(&other);
    let mut master = connect(&pair.master);
    master.create_topic(&TopicConfig::new("only-here", 1)).unwrap();
    let [committed, rolled_back, open] =
        ["committed", "rolled back", "open"].map(|body| send_half(&mut master, body));
    let due_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() + 4000;
    let timer = |topic, body: &'static str| {
        NewMessage::new(topic, 0, body.as_bytes()).property("TIMER_DELIVER_MS", &due_ms.to_string()).request()
    };
    master.call_ok(&timer("only-here", "stays")).unwrap();
    let handle = master.call_ok(&timer(TOPIC, "timer")).unwrap().required("recallHandle").unwrap().to_owned();
    pair.kill_master();
    pair.await_acting();
    // On a very slow machine the master has had time to fire it.
    let has_fired = stored(&pair.slave) == ["timer"];

    let mut producer = connect(&pair.slave);
    producer.call_ok(&producer_heartbeat()).unwrap();
    await_check(&mut producer, committed);
    wait_until("the commit", || call(&mut producer, verdict(committed, true)).code == SUCCESS);
    producer.call_ok(&verdict(rolled_back, false)).unwrap();
    assert_eq!(call(&mut producer, verdict(rolled_back, true)).code, ILLEGAL_OPERATION);
    let escaped = if has_fired { &["committed"][..] } else { &["committed", "timer"] };
    wait_until("the escapes", || stored(&other) == escaped);

    pair.master.start();
    let mut master = connect(&pair.master);
    wait_until("the timer that had nowhere to go", || master.max_offset("only-here", 0).unwrap() == 1);
    for position in [committed, rolled_back] {
        assert_eq!(call(&mut master, verdict(position, true)).code, ILLEGAL_OPERATION);
    }
    master.call_ok(&verdict(open, true)).unwrap();
    let recall = Request::new(RECALL_MESSAGE).field("topic", TOPIC).field("recallHandle", handle);
    assert_eq!(call(&mut master, recall).code, ILLEGAL_OPERATION);
    pair.await_slave();
    master.send(&NewMessage::new(TOPIC, 0, b"later").property("TIMER_DELAY_MS", "1")).unwrap();
    wait_until("a later timer", || stored(&pair.master).contains(&"later".into()));
    assert_eq!(
        stored(&pair.master),
        if has_fired { &["later", "open", "timer"][..] } else { &["later", "open"] }
    );
    assert_eq!(stored(&other), escaped);
}
