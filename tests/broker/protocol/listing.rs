use std::collections::BTreeSet;

use rmq_wire::code::request::*;
use rmq_wire::code::response::*;
use serde_json::json;

use crate::remoting::listing::Listing;
use crate::remoting::requests::*;
use crate::remoting::{Connection, Request, connect, start_with_topic};
use crate::support::broker::Broker;

crate::on_one_and_two_shards!(
    pages_of_any_size_hold_what_one_reply_does,
    a_listing_ends_while_topics_come_and_go,
    a_listing_that_the_broker_no_longer_has_starts_again,
);

fn in_one_reply(connection: &mut Connection, code: i32, table: &str) -> BTreeSet<String> {
    connection.ok(&Request::new(code)).json()[table].as_object().unwrap().keys().cloned().collect()
}

fn all_topics(connection: &mut Connection) -> BTreeSet<String> {
    in_one_reply(connection, GET_ALL_TOPIC_CONFIG, "topicConfigTable")
}

fn start_with_twenty(shards: usize) -> (Broker, Connection) {
    let (broker, mut connection) = start_with_topic(Broker::new(shards));
    connection
        .all_ok((0..20).flat_map(|n| [create_topic(&format!("t{n}"), 1), create_group(&format!("g{n}"))]));
    (broker, connection)
}

fn pages_of_any_size_hold_what_one_reply_does(shards: usize) {
    let (_broker, mut connection) = start_with_twenty(shards);
    connection.all_ok([delete_topic("t3"), delete_group("g3", false)].into_iter());
    let topics = all_topics(&mut connection);
    let groups = in_one_reply(&mut connection, GET_ALL_SUBSCRIPTIONGROUP_CONFIG, "subscriptionGroupTable");
    assert!(
        topics.contains("t19") && !topics.contains("t3") && groups.contains("g19") && !groups.contains("g3")
    );
    for page_size in 0..30 {
        assert_eq!(Listing::of_topics(page_size).read_all(&mut connection), topics);
        assert_eq!(Listing::of_groups(page_size).read_all(&mut connection), groups);
    }
    let from = |start: i64| Request::new(GET_ALL_TOPIC_CONFIG).with("topicSeq", start);
    let version = connection.ok(&from(0)).json()["dataVersion"].take();
    let beyond = connection.ok(&from(i32::MAX.into()).with("dataVersion", version));
    assert_eq!(beyond.json()["topicConfigTable"], json!({}));
    assert!(connection.call(&from(-1)).expect(INVALID_PARAMETER).remark().contains("topicSeq"));
}

fn a_listing_ends_while_topics_come_and_go(shards: usize) {
    let (_broker, mut connection) = start_with_twenty(shards);
    let (before, mut listing) = (all_topics(&mut connection), Listing::of_topics(2));
    for n in 0.. {
        if !listing.read_page(&mut connection) {
            break;
        }
        assert_eq!(listing.restarts, 0);
        connection.all_ok([delete_topic(&format!("t{n}")), create_topic(&format!("new{n}"), 1)].into_iter());
    }
    assert_eq!(listing.names, before);
}

fn a_listing_that_the_broker_no_longer_has_starts_again(shards: usize) {
    let (mut broker, mut connection) = start_with_twenty(shards);
    let mut listing = Listing::of_topics(5);
    listing.read_page(&mut connection);
    connection.ok(&delete_topic("t0"));
    broker.kill();
    broker.start();
    let mut connection = connect(&broker);
    assert_eq!(listing.read_all(&mut connection), all_topics(&mut connection));
}

#[test]
fn large_groups_come_in_pages_and_are_refused_in_one_reply() {
    let (_broker, mut connection) = start_with_topic(Broker::new(1));
    let group = |n| json!({ "groupName": format!("g{n}"), "attributes": { "+note": "x".repeat(15_000) } });
    connection.all_ok((0..1100).map(|n| create_group("").body(group(n).to_string())));
    let refusal = connection.call(&Request::new(GET_ALL_SUBSCRIPTIONGROUP_CONFIG)).expect(SYSTEM_ERROR);
    assert!(refusal.remark().contains("pages"), "{}", refusal.remark());
    let listed = Listing::of_groups(2000).read_all(&mut connection);
    assert!((0..1100).all(|n| listed.contains(&format!("g{n}"))));
}
