//! Resets and redrives, on a master and not on its follower.

use rmq_client::NewMessage;
use rmq_wire::body::TopicConfig;
use serde_json::json;

use super::http::{Api, column};
use super::shop::{Shop, give_up, now_ms, order, read};
use crate::support::broker::Broker;
use crate::support::cluster::Group;

const LETTERS: &str = "/groups/billing/dead-letters";

#[test]
fn changes_are_what_was_asked_and_outlast_a_crash_with_their_records() {
    let mut shop = Shop::open(Broker::new(2).set("auditEnable", true).set("flushDiskType", "ASYNC_FLUSH"));
    let api = &Api::of(&shop.broker);
    resets(api);
    redrives(api, &mut shop);
    sensitive_redrive(api, &mut shop);

    shop.broker.kill();
    shop.broker.start();
    assert_eq!(column(&api.get("/groups/shipping/topics/orders")["items"], "offset"), json!([3, 2, 3, 3]));
    assert_eq!(api.get(LETTERS)["waiting"], 0);
    let trail = |field| api.walk("/audit?kind=config&resource=Group:shipping&limit=3", "before", field);
    assert_eq!(trail("outcome"), json!(["ok", "begun", "failed", "begun", "ok", "begun", "ok", "begun"]));
    assert_eq!(trail("detail")[0], r#"topic=orders to={"offsets":{"1":2}}"#);
    let actions = api.walk("/audit?kind=config&resource=Group:billing", "before", "action").to_string();
    assert!(actions.contains("Redrive") && actions.contains("DismissDeadLetters"), "{actions}");
}

fn resets(api: &Api) {
    let post = |verb, to| api.post(&format!("/groups/shipping/topics/orders/{verb}"), json!({ "to": to }));
    let offsets = || column(&api.get("/groups/shipping/topics/orders")["items"], "offset");
    let effect = |to| {
        let plan = post("preview", to).ok();
        json!([plan["replayed"], plan["skipped"]])
    };
    assert_eq!([effect(json!("earliest")), effect(json!({ "timeMs": 0 }))], [json!([4, 0]), json!([4, 0])]);
    assert_eq!(
        [effect(json!("latest")), effect(json!({ "timeMs": now_ms() + 1 }))],
        [json!([0, 8]), json!([0, 8])]
    );
    post("preview", json!("start")).refused(400, "the body must be");
    post("preview", json!({ "offsets": { "4": 0 } })).refused(400, "4 queues");
    assert_eq!(offsets(), json!([1, 1, 1, 1]));

    assert_eq!(post("preview", json!("latest")).ok(), post("reset", json!("latest")).ok());
    post("reset", json!({ "offsets": { "0": 0, "1": 4 } })).refused(400, "from 0 to 3");
    assert_eq!(offsets(), json!([3, 3, 3, 3]));
    post("reset", json!({ "offsets": { "1": 2 } })).ok();
}

fn redrives(api: &Api, shop: &mut Shop) {
    let redrive = |body| api.post(&format!("{LETTERS}/redrive"), body);
    assert_eq!(api.get("/dead-letters")["items"], json!([{ "group": "billing", "stored": 3, "waiting": 3 }]));
    let ids = column(&api.get(LETTERS)["items"], "id");
    redrive(json!({ "to": "group", "ids": [ids[2], shop.orders[0]] }))
        .refused(400, "this group's dead letters");
    assert_eq!(
        redrive(json!({ "to": "group", "ids": [ids[2], ids[2]] })).ok(),
        json!({ "redriven": 1, "waiting": 2 })
    );
    assert_eq!(redrive(json!({ "to": "group", "limit": 1 })).ok(), json!({ "redriven": 1, "waiting": 1 }));
    assert_eq!(read(&mut shop.operator, "%RETRY%billing", 0), [(order(4), 0), (order(5), 0)]);
    assert_eq!(column(&api.get(LETTERS)["items"], "isWaiting"), json!([true, false, false]));

    assert_eq!(redrive(json!({ "to": "topic" })).ok(), json!({ "redriven": 1, "waiting": 0 }));
    assert_eq!(redrive(json!({ "to": "topic" })).ok()["redriven"], 0);
    assert_eq!(column(&api.get("/topics/orders/messages?key=order-6")["items"], "failures"), json!([0, 0]));
    let events =
        |number: usize| column(&api.get(&format!("/messages/{}", shop.orders[number]))["events"], "kind");
    assert_eq!([events(4), events(6)], [(); 2].map(|()| json!(["born", "stored", "dead", "redriven"])));

    give_up(&mut shop.operator, "billing", &shop.orders[0]);
    assert_eq!(api.post(&format!("{LETTERS}/dismiss"), json!({})).ok()["dismissed"], 1);
    assert_eq!(api.get("/groups?q=TOOLS")["total"], 0);
    give_up(&mut shop.operator, "search", &shop.orders[0]);
    api.post("/groups/search/dead-letters/redrive", json!({ "to": "group" }))
        .refused(409, "redrive to the topic");
}

fn sensitive_redrive(api: &Api, shop: &mut Shop) {
    let attributes = [("+sensitivity".into(), "restricted".into())].into();
    shop.operator.create_topic(&TopicConfig { attributes, ..TopicConfig::new("cards", 1) }).unwrap();
    let card = shop.operator.send(&NewMessage::new("cards", 0, b"4111")).unwrap().message_id;
    give_up(&mut shop.operator, "billing", &card);
    api.post(&format!("{LETTERS}/redrive"), json!({ "to": "group" })).ok();
    assert_eq!(read(&mut shop.operator, "%RETRY%billing", 2), [("4111".into(), 0)]);

    give_up(&mut shop.operator, "billing", &card);
    shop.operator.delete_topic("cards").unwrap();
    assert!(!api.get("/topics/%25RETRY%25billing/messages").to_string().contains("4111\""));
    assert_eq!(
        api.post(&format!("{LETTERS}/redrive"), json!({ "to": "group" })).ok(),
        json!({ "redriven": 0, "waiting": 0 })
    );
}

#[test]
fn a_follower_shows_its_group_and_takes_no_change() {
    let group = Group::fixed("SYNC_MASTER", 1, 1).started();
    let [master, follower] = [0, 1].map(|index| Api::of(&group.members[index]));
    master.await_answer("/overview", |it| column(&it["followers"], "isInSync") == json!([true]));
    follower.await_answer("/overview", |it| it["role"] == "follower" && it["isLinked"] == true);
    let cluster =
        follower.await_answer("/cluster", |it| column(&it["brokers"], "isMaster") == json!([true, false]));
    assert_eq!(column(&cluster["brokers"], "isThis"), json!([false, true]));

    let user = json!({ "name": "shop", "password": "secret" });
    follower.post("/users/create", user.clone()).refused(409, "ask its master");
    master.post("/users/create", user).ok();
    follower.await_answer("/subjects", |it| column(&it["items"], "subject") == json!(["User:shop"]));
}
