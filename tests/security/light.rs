//! Light queues under quotas and in the trail.

use rmq_client::{Connection, NewMessage, Pull, Request};
use rmq_guard::audit::Kind;
use rmq_wire::code::request::POP_MESSAGE;

use crate::stage::*;
use crate::support::broker::Broker;
use crate::support::security::grant;

/// No topic could have this name.
const LIGHT: &str = "%LMQ%customer/17";

fn dispatch(connection: &mut Connection, names: &str) -> rmq_client::Result<rmq_client::Sent> {
    connection.send(&NewMessage::new(MINE, 0, b"body").property("INNER_MULTI_DISPATCH", names))
}

/// The tenant, who may read [`LIGHT`], in which there are 30 messages.
fn tenant_of(broker: &Broker) -> Connection {
    grant(&mut broker.connect(), "User:tenant", "Topic:%LMQ%customer/*", "Sub");
    let mut tenant = login(broker, TENANT);
    (0..30).for_each(|_| _ = dispatch(&mut tenant, LIGHT).unwrap());
    tenant
}

/// How many it is given.
fn pop(connection: &mut Connection) -> usize {
    let request =
        Request::new(POP_MESSAGE).field("consumerGroup", GROUP).field("topic", LIGHT).field("queueId", 0);
    let reply = connection.call_ok(&request.field("maxMsgNums", 32).field("invisibleTime", 600_000)).unwrap();
    rmq_wire::message::inner::count_all(&reply.body)
}

#[test]
fn a_read_of_a_light_queue_is_held_to_each_quota_and_recorded_by_its_name() {
    let broker = furnished(secured());
    let mut tenant = tenant_of(&broker);
    for subject in [&format!("Topic:{LIGHT}"), "Group:readers", "User:tenant"] {
        operate(&broker, &format!("quota set {subject} consume-messages=5"));
        assert_eq!((read(&mut tenant, LIGHT).unwrap().len(), pop(&mut tenant)), (5, 5), "{subject}");
        operate(&broker, &format!("quota set {subject} consume-messages=none"));
    }
    assert_denied(tenant.pull(&Pull::new(GROUP, "%LMQ%shop/4", 0, 0)), "%LMQ%shop/4");

    let names = broker.name_server_address();
    await_trail(names, &format!("--user tenant --resource Topic:{LIGHT}"), |all| {
        let of_group = || all.iter().filter(|it| it.kind == Kind::Consume && it.group == GROUP);
        let count = |action| of_group().filter(|it| it.action == action).map(|it| it.count).sum::<u64>();
        ["Pull", "Receive"].map(count) == [15, 15]
    });
    await_trail(names, "--kind denial --resource Topic:%LMQ%shop/4", |all| !all.is_empty());
}

#[test]
fn a_send_to_many_light_queues_counts_once_and_a_refused_one_reaches_none() {
    let broker = furnished(secured());
    let mut tenant = login(&broker, TENANT);
    let many = Vec::from_iter((0..100).map(|number| format!("%LMQ%{number}"))).join(",");
    operate(&broker, "quota set Topic:mine send-messages=5");
    (0..2).for_each(|_| _ = dispatch(&mut tenant, &many).unwrap());
    operate(&broker, "quota set Topic:mine send-bytes=10");
    send(&mut tenant, MINE, &"x".repeat(10_000)).unwrap();
    let error = dispatch(&mut tenant, &many).unwrap_err().to_string();
    assert!(error.contains("over its quota of send-bytes=10"), "{error}");
    assert_eq!(broker.connect().max_offset("%LMQ%99", 0).unwrap(), 2);
}
