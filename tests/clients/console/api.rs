//! What the API shows.

use rmq_client::{NewMessage, Pull, Request};
use rmq_wire::body::{SubscriptionGroupConfig, TopicConfig};
use rmq_wire::code::request::{END_TRANSACTION, POP_MESSAGE, RECALL_MESSAGE};
use rmq_wire::message::batch::BatchItem;
use rmq_wire::message::position_in_offset_id;
use serde_json::{Value, json};

use super::http::{Api, column};
use super::shop::{MARKUP, ORDERS, Shop, now_ms, order};
use crate::support::broker::Broker;

#[test]
fn the_api_shows_the_broker_as_it_is() {
    let mut shop = Shop::open(Broker::new(2));
    let api = &Api::of(&shop.broker);
    health(api);
    topics(api);
    light_queues(api, &shop);
    groups(api, &mut shop);
    stories(api, &mut shop);
    waits(api, &mut shop);
    searches(api, &mut shop);
    bodies(api, &mut shop);
    mistakes(api, &shop);
}

fn health(api: &Api) {
    let overview = api.get("/overview");
    let sends: u64 = overview["sendLatency"].as_array().unwrap().iter().filter_map(Value::as_u64).sum();
    assert_eq!(json!([overview["role"], overview["sent"]["messages"], sends]), json!(["master", 18, 18]));
    assert_eq!(column(&overview["shards"], "refusal"), json!([null, null]));
    assert_eq!(column(&api.get("/cluster")["brokers"], "isThis"), json!([true]));
    assert_eq!(api.get("/audit")["isEnabled"], false);
}

fn light_queues(api: &Api, shop: &Shop) {
    assert_eq!(api.get("/light-queues")["total"], 3);
    let page = api.get("/light-queues/%25LMQ%25customer%2F1?from=1&limit=2");
    assert_eq!(json!([page["first"], page["end"], page["next"]]), json!([0, 4, 3]));
    assert_eq!(column(&page["items"], "offset"), json!([1, 2]));
    assert_eq!(page["items"][1]["message"]["id"], shop.orders[7]);
    api.try_get("/light-queues/orders").refused(400, "start it with %LMQ%");
}

fn topics(api: &Api) {
    let names = |query| column(&api.get(&format!("/topics?{query}"))["items"], "name");
    assert_eq!(names(""), json!(["clicks", "orders", "payments", "reminders"]));
    assert_eq!(names("offset=1&limit=2"), json!(["orders", "payments"]));
    assert_eq!(names("q=+%25dlq&show=ALL"), json!(["%DLQ%billing"]));
    assert_eq!(names("offset=4"), json!([]));
    let busiest = api.await_answer("/topics?sort=rate&limit=1", |it| it["items"][0]["name"] == "orders");
    assert_eq!(json!([busiest["total"], busiest["items"][0]["stored"]]), json!([4, ORDERS]));
    let orders = api.get("/topics/orders");
    assert_eq!(column(&orders["items"], "end"), json!([3, 3, 3, 3]));
    assert_eq!(column(&orders["readers"], "lag"), json!([8, 2, 0, 0, 0]));
}

fn groups(api: &Api, shop: &mut Shop) {
    let list = api.await_answer("/groups?sort=name", |it| it["troubled"] == 4);
    assert_eq!(column(&list["items"], "name"), json!(["billing", "fraud", "mailer", "search", "shipping"]));
    assert_eq!(
        column(&list["items"], "findings"),
        json!([[], ["conflicting-subscriptions"], ["clashing-ids"], ["stuck-queue"], ["no-consumers"]])
    );
    assert_eq!(column(&list["items"], "lag"), json!([0, 0, 0, 2, 8]));
    assert!(list["items"][3]["lagMs"].as_u64() >= Some(1000) && list["items"][0]["lagMs"] == 0);
    assert_eq!(column(&api.get("/groups?limit=2")["items"], "name"), json!(["shipping", "search"]));
    let stuck = &api.get("/groups/search")["findings"][0];
    assert_eq!(json!([stuck["topic"], stuck["queue"], stuck["offset"]]), json!(["orders", 2, 1]));
    assert_eq!(api.get("/topics/orders/queues/2/1")["id"], shop.orders[6]);
    assert_eq!(api.get("/groups/billing")["deadLetters"], 3);

    // The advice goes by the stuck queue, whatever is in flight in the others.
    let advises = |text| api.get("/groups/search")["findings"][0]["text"].as_str().unwrap().contains(text);
    shop.operator.commit_offset("search", "orders", 3, 2).unwrap();
    shop.operator.pull(&Pull::new("search", "orders", 3, 2)).unwrap();
    assert!(advises("No consumer is fetching"));
    shop.operator.commit_offset("search", "orders", 3, 3).unwrap();
    shop.operator.pull(&Pull::new("search", "orders", 2, 1)).unwrap();
    assert!(advises("fetched messages and not finished"));
    assert_eq!(column(&api.get("/groups/search/topics/orders")["items"], "inFlight"), json!([0, 0, 2, 0]));
    shop.operator.commit_offset("billing", "clicks", 0, 0).unwrap();
    assert_eq!(column(&api.get("/groups/billing")["findings"], "kind"), json!(["unsubscribed"]));
    let disabled =
        SubscriptionGroupConfig { consume_enable: false, ..SubscriptionGroupConfig::new("paused") };
    shop.operator.create_group(&disabled).unwrap();
    assert_eq!(api.get("/groups/paused")["group"]["findings"], json!(["disabled"]));
}

fn stories(api: &Api, shop: &mut Shop) {
    let pop = Request::new(POP_MESSAGE)
        .field("consumerGroup", "popper")
        .field("topic", "orders")
        .field("queueId", 2);
    let pop =
        pop.field("maxMsgNums", 2).field("invisibleTime", 600_000).field("pollTime", 0).field("initMode", 0);
    shop.operator.call_ok(&pop.field("bornTime", now_ms())).unwrap();
    let story = api.get(&format!("/messages/{}", shop.orders[6].to_lowercase()));
    assert_eq!(story["body"]["text"], order(6));
    assert_eq!(column(&story["events"], "kind"), json!(["born", "stored", "dead"]));
    let groups = &story["groups"];
    assert_eq!(
        column(groups, "group"),
        json!(["billing", "shipping", "search", "mailer", "fraud", "popper"])
    );
    assert_eq!(column(groups, "state"), json!(["passed", "waiting", "pulled", "passed", "passed", "leased"]));
    assert_eq!(groups[3]["filteredOutBy"], "refunded");
    let of_letter = api.get(&format!("/messages/{}", story["events"][2]["id"].as_str().unwrap()));
    assert_eq!(
        (&of_letter["message"]["topic"], &of_letter["events"]),
        (&json!("%DLQ%billing"), &story["events"])
    );
    assert_eq!(api.get(&format!("/messages/{}", shop.orders[11]))["groups"][1]["ahead"], 1);
}

fn waits(api: &Api, shop: &mut Shop) {
    let due = (now_ms() + 600_000).to_string();
    let timer = NewMessage::new("clicks", 0, b"recalled").property("TIMER_DELIVER_MS", &due);
    let sent = shop.operator.call_ok(&timer.request()).unwrap();
    assert_eq!(
        api.walk("/timers?limit=1", "after", "preview"),
        json!(["recalled", "in 1 h", "in 2 h", "in 30 h"])
    );
    assert_eq!(api.walk("/timers?topic=clicks", "after", "dueMs").to_string(), format!("[{due}]"));
    let story = api.get(&format!("/messages/{}", sent.field("msgId").unwrap()));
    assert_eq!(column(&story["events"], "kind"), json!(["born", "scheduled", "due"]));
    let recall = Request::new(RECALL_MESSAGE).field("topic", "clicks");
    shop.operator.call_ok(&recall.field("recallHandle", sent.field("recallHandle").unwrap())).unwrap();
    assert_eq!(api.get("/timers?topic=clicks")["items"], json!([]));

    // The next to fire is the last of more than one slice.
    let timer =
        |ms: i64| NewMessage::new("clicks", 0, b"").property("TIMER_DELIVER_MS", &ms.to_string()).request();
    let first_ms = now_ms() + 600_000;
    let tickets =
        Vec::from_iter((0..1100).rev().map(|it| shop.operator.submit(&timer(first_ms + it)).unwrap()));
    tickets.into_iter().for_each(|ticket| assert_eq!(shop.operator.receive(ticket).unwrap().code, 0));
    assert_eq!(column(&api.get("/timers?limit=2")["items"], "dueMs"), json!([first_ms, first_ms + 1]));

    let open = api.walk("/transactions?limit=1", "after", "id");
    assert_eq!(
        api.walk("/transactions?topic=payments", "after", "producerGroup"),
        json!(["checkout", "checkout"])
    );
    assert_eq!(api.get("/transactions?topic=orders")["items"], json!([]));
    let position = position_in_offset_id(open[0].as_str().unwrap()).unwrap();
    let commit =
        Request::new(END_TRANSACTION).field("producerGroup", "checkout").field("commitOrRollback", 8);
    shop.operator.call_ok(&commit.field("commitLogOffset", position)).unwrap();
    assert_eq!(column(&api.get("/transactions")["items"], "id"), json!([open[1]]));
    let committed = api.get("/topics/payments/messages");
    let story = api.get(&format!("/messages/{}", committed["items"][0]["id"].as_str().unwrap()));
    assert_eq!(column(&story["events"], "kind"), json!(["born", "committed"]));
}

fn searches(api: &Api, shop: &mut Shop) {
    let ids = |query| api.walk(&format!("/topics/orders/messages?{query}"), "before", "id");
    assert_eq!(ids("key=order-7".into()), json!([shop.orders[7]]));
    assert_eq!(ids(format!("key={:032X}", 7)), json!([shop.orders[7]]));
    assert_eq!(ids("queue=1&limit=2".into()), json!([9, 5, 1].map(|it| &shop.orders[it])));
    let all = ids("limit=5".into());
    assert_eq!((all.as_array().unwrap().len() as u64, ids("key=shop&limit=5".into())), (ORDERS, all));
    assert_eq!(api.get("/topics/orders/messages?before=1000")["items"], json!([]));

    // The messages of a batch share their millisecond.
    let mut batch = Vec::new();
    (0..9)
        .for_each(|_| BatchItem { flag: 0, body: b"x", properties: b"KEYS\x01same\x02" }.encode(&mut batch));
    shop.operator.create_topic(&TopicConfig::new("batches", 1)).unwrap();
    shop.operator.call_ok(&NewMessage::new("batches", 0, &batch).request().field("m", true)).unwrap();
    for query in ["limit=2", "limit=2&key=same"] {
        let offsets = api.walk(&format!("/topics/batches/messages?{query}"), "before", "offset");
        assert_eq!(offsets, json!([8, 7, 6, 5, 4, 3, 2, 1, 0]), "{query}");
    }
}

fn bodies(api: &Api, shop: &mut Shop) {
    assert_eq!(api.get(&format!("/messages/{}", shop.markup))["properties"][MARKUP], MARKUP);
    let mut shown = |sys_flag, body: &[u8]| {
        let sent =
            shop.operator.send(&NewMessage { sys_flag, ..NewMessage::new("clicks", 0, body) }).unwrap();
        api.get(&format!("/messages/{}", sent.message_id))["body"].take()
    };
    let deflated = |body: &[u8]| miniz_oxide::deflate::compress_to_vec_zlib(body, 1);
    assert_eq!(shown(0, b"\xFF\0")["base64"], "/wA=");
    assert_eq!(shown(1, &deflated("订单".as_bytes()))["text"], "订单");
    assert_eq!(shown(1, b"not zlib")["isInflated"], false);
    assert_eq!(shown(1, &deflated(&vec![b'a'; 5 << 20]))["isInflated"], false);
    let long = shown(0, &vec![b'a'; 300 << 10]);
    assert_eq!((long["text"].as_str().unwrap().len(), &long["isCut"]), (256 << 10, &json!(true)));
}

fn mistakes(api: &Api, shop: &Shop) {
    let of_another_broker = format!("/messages/0A{}", &shop.orders[0][2..]);
    for (route, status, cause) in [
        ("/nothing", 404, "no such route"),
        ("/users/create", 405, "use POST"),
        ("/topics/absent", 404, "does not exist"),
        ("/groups/absent", 404, "does not exist"),
        ("/topics/a%20b", 400, "use only letters"),
        ("/topics/%FF", 400, "not UTF-8"),
        ("/topics?limt=3", 400, "this route takes q, show"),
        ("/topics?limit=201", 400, "from 1 to 200"),
        ("/topics?offset=-1", 400, "whole number"),
        ("/groups?sort=size", 400, "one of trouble"),
        ("/audit?kind=all", 400, "some of send"),
        ("/timers?after=-9223372036854775808", 400, "since 1970"),
        ("/topics/orders/messages?queue=4", 404, "no queue 4"),
        ("/topics/orders/queues/0/18446744073709551615", 404, "no message"),
        ("/messages/order-7", 400, "hex digits"),
        ("/messages/FFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFF", 404, "no message"),
        (&of_another_broker, 404, "another broker's"),
    ] {
        api.try_get(route).refused(status, cause);
    }
    assert_eq!(api.get("/timers?after=9223372036854775807")["items"], json!([]));
    api.with("Content-Length", "65537").call("POST", "/api/v1/session", "").refused(413, "at most 65536");
}
