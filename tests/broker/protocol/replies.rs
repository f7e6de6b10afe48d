use rmq_wire::code::request::*;
use rmq_wire::code::response::*;
use rmq_wire::message::property;

use crate::remoting::requests::*;
use crate::remoting::{Connection, Request, connect};
use crate::support::broker::Broker;
use crate::support::wait_until;

crate::on_one_and_two_shards!(
    a_reply_reaches_its_requester_on_any_core_and_is_stored,
    replies_need_not_be_stored,
    a_reply_that_cannot_be_handed_over_is_refused_and_not_stored,
    a_requester_is_forgotten_when_it_leaves_disconnects_or_falls_silent,
    a_requester_that_reads_gets_a_burst_larger_than_its_memory,
);

fn requester(broker: &Broker, client: &str) -> Connection {
    let mut connection = connect(broker);
    connection.ok(&producer_heartbeat(client));
    connection
}

fn a_reply_reaches_its_requester_on_any_core_and_is_stored(shards: usize) {
    let broker = Broker::new(shards).started();
    // Connections are dealt to the cores in turn, so one requester shares the replier's and one does not.
    let mut replier = connect(&broker);
    let requesters = ["first", "\"second\""].map(|client| (client, requester(&broker, client)));
    for (offset, (client, mut requester)) in requesters.into_iter().enumerate() {
        let answer = replier.ok(&reply_to(client, client).with("flag", 7));
        assert_eq!(answer.number("queueOffset"), offset as u64);
        let pushed = requester.notice();
        assert_eq!((pushed.code, &*pushed.body), (PUSH_REPLY_MESSAGE_TO_CLIENT, client.as_bytes()));
        assert_eq!((pushed.field("topic"), pushed.field("flag")), (Some(REPLY_TOPIC), Some("7")));
        assert_eq!(pushed.field("bornHost"), Some(&*replier.stream.local_addr().unwrap().to_string()));
        let names: Vec<_> =
            property::pairs(pushed.field("properties").unwrap()).map(|(name, _)| name).collect();
        assert_eq!(names, ["CORRELATION_ID", "REPLY_TO_CLIENT", "PUSH_REPLY_TIME"]);
        requester.assert_silent();
    }
    assert_eq!(replier.bodies_of(REPLY_TOPIC, 0), ["first", "\"second\""]);
    replier.assert_silent();
}

fn replies_need_not_be_stored(shards: usize) {
    let broker = Broker::new(shards).set("storeReplyMessageEnable", false).started();
    let (mut replier, mut requester) = (connect(&broker), requester(&broker, "me"));
    let short_names = Request::new(SEND_REPLY_MESSAGE_V2).with("b", REPLY_TOPIC).with("e", 0);
    let answer = replier.ok(&short_names.with("i", "REPLY_TO_CLIENT\u{1}me").body("yes"));
    assert_eq!((answer.0.field("msgId"), answer.number("queueId")), (Some("0"), 0));
    assert_eq!(*requester.notice().body, *b"yes");
    assert!(replier.bodies_of(REPLY_TOPIC, 0).is_empty());
}

fn a_reply_that_cannot_be_handed_over_is_refused_and_not_stored(shards: usize) {
    let broker = Broker::new(shards).set("maxMessageSize", 1024).started();
    let (mut replier, mut requester) = (connect(&broker), requester(&broker, "me"));
    let long_properties = format!("REPLY_TO_CLIENT\u{1}me\u{2}x\u{1}{}", "x".repeat(40_000));
    for (reply, code, remark) in [
        (reply_to("no\nbody", "x"), SYSTEM_ERROR, r#""no\nbody" is not connected"#),
        (reply_to("me", "x").without("properties"), SYSTEM_ERROR, "REPLY_TO_CLIENT"),
        (reply_to("me", vec![0; 1025]), MESSAGE_ILLEGAL, "maxMessageSize"),
        (reply_to("me", "x").with("properties", long_properties), MESSAGE_ILLEGAL, "properties"),
        (reply_to("me", "x").with("batch", true), MESSAGE_ILLEGAL, "one message"),
        (reply_to("me", "x").with("topic", "t".repeat(70_000)), INVALID_PARAMETER, "topic name"),
        (reply_to("me", "x").without("queueId"), INVALID_PARAMETER, "queueId"),
    ] {
        let answer = replier.call(&reply).expect(code);
        assert!(answer.remark().contains(remark), "{}", answer.remark());
    }
    requester.assert_silent();
    assert!(replier.bodies_of(REPLY_TOPIC, 0).is_empty());
}

fn a_requester_is_forgotten_when_it_leaves_disconnects_or_falls_silent(shards: usize) {
    let broker = Broker::new(shards).set("channelExpiredTimeout", 3000).started();
    let mut replier = connect(&broker);
    let mut reaches = |client| replier.call(&reply_to(client, "x")).code() == SUCCESS;
    let [mut leaving, closing, _silent] =
        ["leaving", "closing", "silent"].map(|client| requester(&broker, client));
    assert_eq!(["leaving", "closing", "silent"].map(&mut reaches), [true; 3]);
    leaving.ok(&Request::new(UNREGISTER_CLIENT).with("clientID", "leaving").with("producerGroup", "writers"));
    assert!(!reaches("leaving"));
    drop(closing);
    wait_until("the closed connection to go", || !reaches("closing"));
    wait_until("the silent producer to go", || !reaches("silent"));
}

fn a_requester_that_reads_gets_a_burst_larger_than_its_memory(shards: usize) {
    let broker =
        Broker::new(shards).set("memoryBudget", 64 << 20).set("storeReplyMessageEnable", false).started();
    let mut requester = requester(&broker, "me");
    std::thread::scope(|scope| {
        for mut replier in [(); 4].map(|()| connect(&broker)) {
            scope.spawn(move || replier.all_ok((0..10).map(|_| reply_to("me", vec![7; 1 << 20]))));
        }
        (0..40).for_each(|_| assert_eq!(requester.notice().body.len(), 1 << 20));
    });
}
