use rmq_wire::code::request::CHECK_CLIENT_CONFIG;
use rmq_wire::code::response::*;
use serde_json::{Value, json};

use crate::remoting::requests::*;
use crate::remoting::{Connection, GROUP, Request, TOPIC, connect, start_with_topic};
use crate::support::broker::Broker;

crate::on_one_and_two_shards!(
    a_pull_gets_only_what_its_sql_filter_wants,
    a_pull_searches_far_but_not_without_end,
    a_long_poll_waits_through_messages_that_its_sql_filter_does_not_want,
    a_go_pull_that_calls_its_sql_a_tag_skips_nothing,
    a_bad_sql_filter_is_refused_with_its_place,
    sql_filters_can_be_turned_off,
    a_heartbeat_with_too_many_filters_is_refused,
);

fn numbered(queue: u32, number: u32) -> Request {
    send(queue, number.to_string()).with("properties", format!("n\u{1}{number}\u{2}"))
}

fn with_sql(pull: Request, expression: &str) -> Request {
    pull.with("expressionType", "SQL92").with("subscription", expression)
}

fn subscription(topic: &str, expression: &str) -> Value {
    json!({ "topic": topic, "subString": expression, "expressionType": "SQL92" })
}

fn subscribe(subscriptions: Vec<Value>) -> Request {
    let mut filtering = consumer("*", 0);
    filtering["subscriptionDataSet"] = subscriptions.into();
    heartbeat("me", filtering)
}

/// The three requests that depend on a filter, once a heartbeat has given it.
fn uses_of(expression: &str) -> [Request; 3] {
    let check =
        json!({ "clientId": "me", "group": GROUP, "subscriptionData": subscription(TOPIC, expression) });
    [
        Request::new(CHECK_CLIENT_CONFIG).body(check.to_string()),
        with_sql(pull(0, 0), expression),
        // As the Go client pulls: it says TAG, and only its heartbeat says SQL92.
        pull(0, 0).with("sysFlag", 0),
    ]
}

fn a_pull_gets_only_what_its_sql_filter_wants(shards: usize) {
    let (mut broker, mut connection) = start_with_topic(Broker::new(shards));
    connection.all_ok((0..20).map(|number| numbered(0, number)));
    let expression = "n BETWEEN 3 AND 4 OR n ENDSWITH '7'";
    for _ in ["from memory", "from the disk"] {
        connection.ok(&subscribe(vec![subscription(TOPIC, expression)]));
        let [check, pulls @ ..] = uses_of(expression);
        connection.ok(&check);
        for pull in pulls {
            let reply = connection.ok(&pull);
            assert_eq!(reply.bodies(), ["3", "4", "7", "17"]);
            assert_eq!(reply.number("nextBeginOffset"), 20);
        }
        let reply = connection.call(&with_sql(pull(0, 18), expression)).expect(PULL_RETRY_IMMEDIATELY);
        assert_eq!(reply.number("nextBeginOffset"), 20);
        broker.terminate();
        broker.start();
        connection = connect(&broker);
    }
}

fn a_pull_searches_far_but_not_without_end(shards: usize) {
    let (_broker, mut connection) = start_with_topic(Broker::new(shards));
    connection.all_ok((0..1500).map(|number| numbered(1, number)));
    connection.ok(&numbered(1, 1500).body(vec![b'x'; 1 << 20]));
    let mut search = |offset, expression| connection.call(&with_sql(pull(1, offset), expression));
    assert_eq!(search(0, "n = 900").expect(SUCCESS).bodies(), ["900"]);
    assert_eq!(search(0, "n = 1500").expect(PULL_RETRY_IMMEDIATELY).number("nextBeginOffset"), 1024);
    // The large message needs more memory than this pull has set aside.
    assert_eq!(search(1024, "n = 1500").expect(PULL_RETRY_IMMEDIATELY).number("nextBeginOffset"), 1500);
    assert_eq!(search(1500, "n = 1500").expect(SUCCESS).messages()[0].body.len(), 1 << 20);
}

fn a_long_poll_waits_through_messages_that_its_sql_filter_does_not_want(shards: usize) {
    let (broker, mut producer) = start_with_topic(Broker::new(shards));
    let mut consumer = connect(&broker);
    for queue in 0..2 {
        let poll = consumer.post(&with_sql(long_poll(queue, 0, 60_000), "n > 2"));
        consumer.assert_silent();
        producer.all_ok((0..3).map(|number| numbered(queue, number)));
        consumer.assert_silent();
        producer.ok(&numbered(queue, 3));
        let reply = consumer.reply_to(poll).expect(SUCCESS);
        assert_eq!((reply.bodies(), reply.number("nextBeginOffset")), (vec!["3".to_owned()], 4));
    }
}

fn a_go_pull_that_calls_its_sql_a_tag_skips_nothing(shards: usize) {
    let (_broker, mut connection) = start_with_topic(Broker::new(shards));
    connection
        .all_ok([numbered(0, 1), numbered(0, 2), send_tagged(0, "n=2"), send_tagged(0, "n")].into_iter());
    let go_pull = |connection: &mut Connection, expression| {
        let posted = connection.post_as_go(&pull(0, 0).with("subscription", expression));
        connection.reply_to(posted)
    };
    go_pull(&mut connection, "n=2").expect(SUBSCRIPTION_NOT_EXIST);
    assert_eq!(go_pull(&mut connection, "n").bodies(), ["n"]);
    assert_eq!(go_pull(&mut connection, "n || n=2").bodies(), ["n=2", "n"]);
    connection.ok(&subscribe(vec![subscription(TOPIC, "n=2")]));
    assert_eq!(go_pull(&mut connection, "n=2").bodies(), ["2"]);
    connection.ok(&heartbeat("me", consumer("n=2", 1)));
    assert_eq!(go_pull(&mut connection, "n=2").bodies(), ["n=2"]);
}

fn assert_refused(broker: Broker, expression: &str, code: i32, remark: &str) {
    let (_broker, mut connection) = start_with_topic(broker);
    connection.ok(&numbered(0, 5));
    connection.ok(&subscribe(vec![subscription(TOPIC, expression)]));
    for request in uses_of(expression) {
        let reply = connection.call(&request).expect(code);
        assert!(reply.remark().contains(remark), "{}", reply.remark());
    }
}

fn a_bad_sql_filter_is_refused_with_its_place(shards: usize) {
    let refused =
        |text: &str, remark| assert_refused(Broker::new(shards), text, SUBSCRIPTION_PARSE_FAILED, remark);
    refused("n > 1 && n < 9", r#"at character 7, "&& n < 9""#);
    refused(&"(".repeat(60_000), "nested more than 100 deep");
    refused(&"(".repeat(1 << 19), "longer than 65536 bytes");
}

fn sql_filters_can_be_turned_off(shards: usize) {
    let broker = Broker::new(shards).set("enablePropertyFilter", false);
    assert_refused(broker, "n > 1", SYSTEM_ERROR, "enablePropertyFilter=true");
}

fn a_heartbeat_with_too_many_filters_is_refused(shards: usize) {
    let (_broker, mut connection) = start_with_topic(Broker::new(shards));
    let large = |topic| subscription(&format!("t{topic}"), &format!("{}n = {topic}", "a OR ".repeat(12_000)));
    let reply = connection.call(&subscribe((0..100).map(large).collect())).expect(SYSTEM_ERROR);
    assert!(reply.remark().contains("shorten their filters"), "{}", reply.remark());
    connection.call(&members()).expect(SYSTEM_ERROR);
    connection.ok(&subscribe(vec![large(0)]));
}
