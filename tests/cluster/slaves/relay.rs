//! A follower in an elected group, which its clients may still take for the master.

use rmq_wire::code::response::SERVICE_NOT_AVAILABLE;

use super::*;
use crate::java::V5;
use crate::support::cluster::Group;

const ELECT_MASTER: i32 = 1002;

#[test]
fn a_follower_relays_in_order_and_never_twice_and_closes_when_the_outcome_is_unknown() {
    let mut group = Group::dledger(3, 2)
        .set("transactionTimeOut", 100)
        .set("transactionCheckInterval", 200)
        .set("transactionCheckMax", 100_000)
        .set("controllerHeartBeatTimeoutMills", 4000)
        .started();
    let (leader, followers) = (group.master(), group.followers());
    prepare(&group[leader]);
    let (mut master, mut follower) = (connect(&group[leader]), connect(&group[followers[0]]));

    let send = |body: &[u8]| NewMessage::new(TOPIC, 0, body).request();
    let tickets = Vec::from_iter((0..200).map(|n| follower.submit(&send(&vec![b'x'; 1 + n * 97])).unwrap()));
    for (offset, ticket) in tickets.into_iter().enumerate() {
        assert_eq!(follower.receive(ticket).unwrap().number("queueOffset"), Ok(offset));
    }
    let (bodies, popped_at_ms) = pop(&mut follower, 1, 600_000);
    assert_eq!(bodies, ["x"]);
    ack(&mut follower, 0, popped_at_ms);
    assert_eq!(master.query_offset(GROUP, TOPIC, 0).unwrap(), Some(1));
    master.commit_offset(GROUP, TOPIC, 0, 7).unwrap();
    assert_eq!(follower.query_offset(GROUP, TOPIC, 0).unwrap(), Some(7));

    follower.call_ok(&producer_heartbeat()).unwrap();
    let half = send_half(&mut follower, "half");
    await_check(&mut follower, half);
    follower.call_ok(&verdict(half, true)).unwrap();

    let mut relayed = connect(&group[followers[0]]);
    relayed.one_way(&Request::new(RELAYED_CLIENT)).unwrap();
    assert_eq!(call(&mut relayed, send(b"again")).code, SERVICE_NOT_AVAILABLE);
    assert_eq!(master.max_offset(TOPIC, 0).unwrap(), 201);

    group[leader].freeze();
    let ticket = follower.submit(&send(b"unknown")).unwrap();
    // This is answered after the send has left.
    follower.max_offset(TOPIC, 0).unwrap();
    group[leader].kill();
    let error = follower.receive(ticket).unwrap_err();
    assert!(error.code().is_none() && follower.is_closed(), "{error}");
}

#[test]
fn a_java_producer_that_keeps_its_route_fails_no_send_in_a_switch_over() {
    let group = Group::dledger(3, 2).started();
    let (leader, heir) = (group.master(), group.followers()[0]);
    let mut master = connect(&group[leader]);
    master.create_topic(&TopicConfig::new("lasting-topic", 1)).unwrap();
    let (names, broker) = (group.names.address(), group[leader].address());
    let producer = std::thread::spawn(move || V5.play("sends_go_on_through_a_former_master", names, broker));
    while !producer.is_finished() && master.max_offset("lasting-topic", 0).unwrap() < 20 {
        std::thread::sleep(std::time::Duration::from_millis(20));
    }

    let elect = Request::new(ELECT_MASTER)
        .field("clusterName", crate::support::broker::CLUSTER_NAME)
        .field("brokerName", BROKER_NAME)
        .field("brokerId", heir + 1)
        .field("designateElect", true);
    wait_until("the active controller to agree", || {
        group.members.iter().any(|member| {
            Connection::connect(&member.raft_address().to_string(), PATIENCE).unwrap().call_ok(&elect).is_ok()
        })
    });
    producer.join().unwrap();
    assert_eq!(group.master(), heir);
}
