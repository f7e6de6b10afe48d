//! What an operator adds to a broker, ten times too large or without end: users, quotas, masks, mappings and the like.

use rmq_wire::code::request::*;
use rmq_wire::code::response::SUCCESS;
use rmq_wire::lite::{Action, LiteSync};
use serde_json::{Value, json};

use super::capped::Capped;
use super::floods::flood;
use super::{KIB, tenfold};
use crate::bad_input::requests::assert_refused;
use crate::remoting::requests::*;
use crate::remoting::{Connection, GROUP, Request};
use crate::support::broker::BROKER_NAME;

const CAP_MIB: usize = 256;

fn start() -> (Capped, Connection) {
    let (broker, mut connection) = Capped::start(CAP_MIB, |broker| broker);
    connection.ok(&create_topic("lite", 1).with("attributes", "+message.type=LITE"));
    connection.ok(&group(GROUP, json!({ "+lite.bind.topic": "lite" })));
    (broker, connection)
}

fn group(name: &str, attributes: Value) -> Request {
    create_group(name).body(json!({ "groupName": name, "attributes": attributes }).to_string())
}

fn user(name: &str, password: &str) -> Request {
    let user = json!({ "username": name, "password": password });
    Request::new(AUTH_CREATE_USER).with("username", name).body(user.to_string())
}

fn role(name: usize, rule_count: usize) -> Request {
    let rule =
        |number| json!({ "resource": format!("Topic:t{number}"), "actions": ["Pub"], "decision": "Allow" });
    let (subject, entries) = (format!("Role:r{name}"), Vec::from_iter((0..rule_count).map(rule)));
    let acl = json!({ "subject": subject, "policies": [{ "entries": entries }] });
    Request::new(AUTH_UPDATE_ACL).with("subject", subject).body(acl.to_string())
}

/// Its one queue has come here after moving between others.
fn static_topic(name: usize, move_count: usize) -> Request {
    let item = |number| {
        let broker = if number == move_count { BROKER_NAME } else { "elsewhere" };
        json!({ "gen": number, "bname": broker, "queueId": 0, "logicOffset": 1000 * number })
    };
    let (topic, items) = (format!("static-{name}"), Vec::from_iter((0..=move_count).map(item)));
    let mapping = json!({ "bname": BROKER_NAME, "topic": topic, "epoch": 1, "totalQueues": 1, "hostedQueues": { "0": items } });
    let put = Request::new(UPDATE_AND_CREATE_STATIC_TOPIC).with("topic", topic).with("perm", 6);
    put.with("readQueueNums", 1).with("writeQueueNums", 1).body(mapping.to_string())
}

fn masked(rules: impl Iterator<Item = String>) -> Request {
    create_topic("masked", 1).with("attributes", Vec::from_iter(rules).join(","))
}

fn subscribe(client: usize, count: usize) -> Request {
    let names = Vec::from_iter((0..count).map(|number| format!("room-{client}-{number}")));
    let sync = Request::new(SYNC_LITE_TOPICS).with("consumerGroup", GROUP).with("topic", "lite");
    sync.with("clientId", client).body(rmq_wire::body::encode(&LiteSync::new(Action::Add, names.join(","))))
}

/// Gives how many were taken before one was refused with the `hint`.
fn fill(connection: &mut Connection, hint: &str, request: impl Fn(usize) -> Request) -> usize {
    let taken = (0..).position(|number| connection.call(&request(number)).code() != SUCCESS).unwrap();
    assert_refused(connection, &request(taken), hint);
    taken
}

#[test]
fn one_that_is_too_large_is_refused_with_its_limit() {
    let (_broker, mut connection) = start();
    for (request, hint) in [
        (user(&tenfold(128), "x"), "128"),
        (user("u", &tenfold(KIB)), "1024"),
        (role(0, 40_960), "4096"),
        (static_topic(0, 100_000), "1048576"),
        (masked((0..640).map(|number| format!("+mask.property.p{number}=drop"))), "64"),
        (masked((0..640).map(|number| format!("+mask.body.f{number}=drop"))), "128"),
        (subscribe(0, 20_000), "2000"),
    ] {
        assert_refused(&mut connection, &request, hint);
    }
}

#[test]
fn large_roles_are_refused_before_the_cap_and_make_room_when_they_go() {
    let (mut broker, mut connection) = start();
    let taken = fill(&mut connection, "memoryLimit", |number| role(number, 3000));
    assert!((11..100).contains(&taken), "{taken}");
    let mut connection = broker.crash();
    assert_refused(&mut connection, &role(taken, 3000), "memoryLimit");
    connection.ok(&Request::new(AUTH_DELETE_ACL).with("subject", "Role:r10"));
    connection.ok(&role(taken, 3000));
}

#[test]
#[ignore = "heavy"]
fn large_groups_and_mappings_are_refused_before_the_cap() {
    let notes = Value::from_iter((0..1000).map(|number| (number.to_string(), "x")));
    let large_group = |number| group(&format!("group-{number}"), notes.clone());
    for request in [&large_group as &dyn Fn(usize) -> Request, &|number| static_topic(number, 9000)] {
        let (mut broker, mut connection) = start();
        let taken = fill(&mut connection, "memoryLimit", request);
        println!("{taken} were taken");
        assert_refused(&mut broker.crash(), &request(taken), "memoryLimit");
    }
}

#[test]
#[ignore = "heavy"]
fn users_quotas_and_lite_subscriptions_stop_at_their_counts() {
    let (mut broker, mut connection) = start();
    connection.all_ok((0..20_000).map(|number| user(&format!("u{number}"), "secret")));
    assert_refused(&mut connection, &user("one-more", "secret"), "20000");
    let quota = |number| {
        let subject = json!({ "kind": "user", "name": format!("u{number}") });
        Request::new(UPDATE_QUOTA)
            .body(json!({ "subject": subject, "limits": { "send-bytes": 9 } }).to_string())
    };
    connection.all_ok((0..10_000).map(quota));
    assert_refused(&mut connection, &quota(10_000), "10000");
    assert_eq!(fill(&mut connection, "maxLiteSubscriptionCount", |client| subscribe(client, 2000)), 50);
    flood(&mut connection, |number| create_topic(&format!("topic-{number}"), 4));
    assert_refused(&mut broker.crash(), &user("u19999", "secret"), "exists already");
}
