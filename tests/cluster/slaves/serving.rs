//! A slave with a fixed role, which does not act as the master.

use rmq_client::PullStatus;
use rmq_wire::code::response::*;

use super::*;

#[test]
fn a_slave_reads_relays_progress_and_refuses_writes_with_the_cause() {
    let pair = Pair::start(&[]);
    let (mut master, mut slave) = (connect(&pair.master), connect(&pair.slave));
    send_all(&mut master, &["a", "b", "c"]);
    wait_until("the slave's copy", || stored(&pair.slave) == ["a", "b", "c"]);

    let ahead = slave.pull(&Pull::new(GROUP, TOPIC, 0, 9)).unwrap();
    assert_eq!((ahead.status, ahead.next_offset), (PullStatus::NothingNew, 9));
    let consumer = json!({ "groupName": "unknown", "subscriptionDataSet": [] });
    let beat = json!({ "clientID": "c", "consumerDataSet": [consumer] });
    slave.call_ok(&Request::new(HEART_BEAT).json(&beat)).unwrap();
    assert_eq!(slave.consumer_ids("unknown").unwrap(), ["c"]);

    slave.commit_offset(GROUP, TOPIC, 0, 1).unwrap();
    assert_eq!(master.query_offset(GROUP, TOPIC, 0).unwrap(), Some(1));
    assert_eq!(call(&mut slave, pull_with_progress(2)).field("suggestWhichBrokerId"), Some("0"));
    wait_until("the offset that rode on a pull", || master.query_offset(GROUP, TOPIC, 0).unwrap() == Some(2));
    assert!(gets_lock(&mut slave, "one", 0) && !gets_lock(&mut master, "other", 0));

    for (request, code) in [
        (NewMessage::new(TOPIC, 0, b"d").request(), SYSTEM_BUSY),
        (NewMessage::new("new", 0, b"d").request(), SYSTEM_BUSY),
        (Request::new(DELETE_TOPIC_IN_BROKER).field("topic", TOPIC), SYSTEM_ERROR),
    ] {
        let reply = call(&mut slave, request);
        assert_eq!(reply.code, code);
        assert!(reply.remark.unwrap().contains(&pair.master.address().to_string()));
    }
    assert_eq!(stored(&pair.master), ["a", "b", "c"]);

    for parcel in [&b"\x01garbage garbage"[..], b"\x09a later version"] {
        assert_eq!(call(&mut master, Request::new(HAND_BACK).body(parcel)).code, INVALID_PARAMETER);
    }
    let epochs: Value = slave.call_json(&Request::new(GET_BROKER_EPOCH_CACHE)).unwrap();
    assert_eq!((&epochs["brokerId"], &epochs["epochList"][0]["epoch"]), (&json!(1), &json!(1)));
}

#[test]
fn progress_made_without_the_master_outlasts_the_slave_and_only_moves_the_master_forward() {
    let mut pair = Pair::start(&[]);
    let mut master = connect(&pair.master);
    send_all(&mut master, &["a", "b", "c"]);
    master.send(&NewMessage::new(TOPIC, 1, b"d")).unwrap();
    master.commit_offset(GROUP, TOPIC, 1, 1).unwrap();
    pair.kill_master();

    let mut slave = connect(&pair.slave);
    assert_eq!(call(&mut slave, locks(LOCK_BATCH_MQ, "one", 0)).code, SERVICE_NOT_AVAILABLE);
    assert_eq!(call(&mut slave, pop_request(1, 1000)).code, SERVICE_NOT_AVAILABLE);
    assert_eq!(call(&mut slave, verdict(0, true)).code, SLAVE_NOT_AVAILABLE);
    slave.commit_offset(GROUP, TOPIC, 1, 0).unwrap();
    slave.commit_offset(GROUP, TOPIC, 0, 3).unwrap();
    pair.slave.kill();
    pair.slave.start();
    assert_eq!(connect(&pair.slave).query_offset(GROUP, TOPIC, 0).unwrap(), Some(3));

    pair.master.start();
    let mut master = connect(&pair.master);
    wait_until("the hand-back", || master.query_offset(GROUP, TOPIC, 0).unwrap() == Some(3));
    wait_until("the rest of it", || gets_lock_once_relayed(&pair.slave));
    assert_eq!(master.query_offset(GROUP, TOPIC, 1).unwrap(), Some(1));
}

fn gets_lock_once_relayed(slave: &Broker) -> bool {
    call(&mut connect(slave), locks(LOCK_BATCH_MQ, "one", 0)).code == SUCCESS
}

#[test]
fn progress_in_messages_that_the_master_has_lost_is_not_handed_back() {
    let mut pair = Pair::start(&[]);
    pair.master.terminate();
    let backup = pair.master.folder().join("backup");
    let copied = std::process::Command::new("cp").arg("-a").args([&pair.master.store(), &backup]).status();
    assert!(copied.unwrap().success());
    pair.master.start();
    pair.await_slave();
    send_all(&mut connect(&pair.master), &["lost", "too"]);
    pair.kill_master();
    connect(&pair.slave).commit_offset(GROUP, TOPIC, 0, 2).unwrap();

    pair.slave.kill();
    std::fs::remove_dir_all(pair.master.store()).unwrap();
    std::fs::rename(backup, pair.master.store()).unwrap();
    pair.master.start();
    let mut master = connect(&pair.master);
    assert_eq!(call(&mut master, NewMessage::new(TOPIC, 0, b"new").request()).code, SLAVE_NOT_AVAILABLE);
    let parcels = (0..2)
        .filter_map(|shard| std::fs::read(pair.slave.store().join(format!("shard-{shard:03}/standby"))).ok());
    let [parcel] = &Vec::from_iter(parcels)[..] else { panic!("one shard holds an offset") };
    master.call_ok(&Request::new(HAND_BACK).body(parcel.clone())).unwrap();
    assert_eq!(master.query_offset(GROUP, TOPIC, 0).unwrap(), Some(0));
    assert!(pair.master.log().contains("messages that this master has lost"));
}
