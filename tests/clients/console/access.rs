//! Whom the API refuses, and what it keeps from those that it serves.

use rmq_client::{Access, NewMessage};
use serde_json::{Value, json};

use super::http::{Api, column};
use super::shop::Shop;
use crate::support::broker::Broker;
use crate::support::security::{self, APPLICATION, NODE, OPERATOR, SECRET, create_user, grant, password};
use crate::support::wait_until;

/// Each method and path of the manual, which a unit test holds to the table of routes.
fn routes(shop: &Shop) -> Vec<(&'static str, String)> {
    let names = [
        ("light-queues/{topic}", "light-queues/%25LMQ%25customer%2F1"),
        ("{topic}", "orders"),
        ("{group}", "billing"),
        ("{queue}", "0"),
        ("{offset}", "0"),
        ("{id}", &shop.orders[0]),
    ];
    let rows = include_str!("../../../docs/api.md")
        .lines()
        .filter_map(|row| row.strip_prefix("| `")?.split('`').next());
    let routes = rows.filter_map(|row| row.split_once(' ')).filter(|(_, path)| path.starts_with("/api/v1/"));
    let fill =
        |path: &str| names.iter().fold(path.to_owned(), |path, (name, value)| path.replace(name, value));
    routes.map(|(method, path)| (method, fill(path))).collect()
}

#[test]
fn every_route_needs_a_user_and_a_permission_and_shows_no_secret() {
    security::turn_on_but_allow_cleartext();
    let mut shop = Shop::open(Broker::new(2).set("alertDenials", 2));
    let (mut api, routes) = (Api::of(&shop.broker), routes(&shop));
    // A debug build's handshakes are slow.
    api.access = Access::default();
    let api = &api;
    create_user(&mut shop.operator, "idler", &[]);
    assert!(routes.len() > 25);
    let mut shown = String::new();
    for (method, path) in &routes {
        api.with("Authorization", "").call(method, path, "").refused(401, "no access key");
        api.user("stranger").call(method, path, "").refused(401, "is wrong");
        if !path.ends_with("/session") {
            api.user("idler").call(method, path, "").refused(403, "no permission");
        }
        let broken = if *method == "POST" {
            json!({ "name": "x", "isSuper": SECRET }).to_string()
        } else {
            String::new()
        };
        let answer = api.call(method, path, &broken);
        assert!(answer.status == 200 || (*method != "GET" && answer.status == 400), "{path}: {answer:?}");
        shown += &answer.body;
    }
    wait_until("the alert", || {
        api.user("idler").try_get("/alerts").refused(403, "no permission");
        column(&api.get("/alerts")["firing"], "rule") == json!(["unauthorized_access"])
    });
    api.await_answer("/audit?kind=denial&user=idler", |it| it["items"][0]["detail"] == "no permission");

    a_tenant_sees_only_its_own(api, &mut shop);
    users_and_sessions(api);
    shown +=
        &(api.get("/audit?limit=200").to_string() + &api.get("/subjects").to_string() + &shop.broker.log());
    assert!(shown.contains("User:idler") && !shown.contains(SECRET));

    let certificate = security::certificates().join(format!("user-{APPLICATION}.pem"));
    let mut certified = api.with("Authorization", "").with("Host", "broker.example");
    certified.access.tls = security::tls(&security::certificates().join("ca.pem"), Some(&certificate));
    assert_eq!(certified.get("/session")["user"], APPLICATION);
    certified.with("Sec-Fetch-Site", "cross-site").try_get("/session").refused(403, "another site");
    certified.access = Access::default();
    certified.user(OPERATOR).try_get("/session").refused(403, "localhost or an IP address");
}

fn a_tenant_sees_only_its_own(api: &Api, shop: &mut Shop) {
    let rules = [
        ("Topic:clicks", "Sub"),
        ("Topic:%DLQ%billing", "Sub"),
        ("Group:billing", "Sub"),
        ("Cluster:*", "Get"),
    ];
    create_user(&mut shop.operator, "tenant", &rules);
    let tenant = api.user("tenant");
    assert_eq!(tenant.get(&format!("/messages/{}", shop.markup))["message"]["topic"], "clicks");
    api.await_answer("/audit?kind=consume&user=tenant", |it| it["items"][0]["resource"] == "Topic:clicks");
    tenant.try_get(&format!("/messages/{}", shop.orders[0])).refused(403, "Topic:orders");
    assert_eq!(tenant.get("/timers"), json!({ "items": [], "hidden": 3, "next": null }));
    assert_eq!(tenant.get("/topics/clicks")["readers"], Value::Null);

    // A letter's properties lead to its original, which is checked for itself.
    let letter = tenant.get("/groups/billing/dead-letters")["items"][0]["id"].take();
    let story = tenant.get(&format!("/messages/{}", letter.as_str().unwrap()));
    assert_eq!(column(&story["events"], "kind"), json!(["born", "dead"]));
    let redrive = |api: &Api, body| api.post("/groups/billing/dead-letters/redrive", body);
    redrive(&tenant, json!({ "to": "group", "ids": [shop.orders[0]] })).refused(403, "Topic:orders");
    redrive(&tenant, json!({ "to": "topic" })).refused(403, "Pub");
    grant(&mut shop.operator, "User:tenant", "Topic:orders", "Get");
    assert_eq!(
        column(&tenant.get(&format!("/messages/{}", shop.orders[0]))["groups"], "group"),
        json!(["billing"])
    );

    let forged = NewMessage::new("%DLQ%billing", 0, b"{}").property("RETRY_TOPIC", "rmq_sys_audit");
    let forged = shop.operator.send(&forged).unwrap().message_id;
    redrive(api, json!({ "to": "topic", "ids": [forged] })).refused(409, "system topic");
}

fn users_and_sessions(api: &Api) {
    api.post("/users/create", json!({ "name": "clerk", "password": password("clerk") })).ok();
    let token = api.user("clerk").post("/session", json!({})).ok()["token"].take();
    let bearing = |token: Value| api.with("Authorization", &format!("Bearer {}", token.as_str().unwrap()));
    let clerk = bearing(token);
    clerk.post("/session", json!({})).refused(400, "password or certificate");
    clerk.try_get("/subjects").refused(403, "no permission");

    api.post(
        "/rules/grant",
        json!({ "subject": "Role:staff", "resource": "Cluster:*", "actions": ["Get", "Update"] }),
    )
    .ok();
    api.post(
        "/rules/grant",
        json!({ "subject": "User:clerk", "resource": "Role:staff", "actions": ["All"] }),
    )
    .ok();
    assert_eq!(clerk.get("/subjects?q=staff")["items"][0]["rules"][0]["actions"], json!(["Get", "Update"]));
    clerk
        .post("/users/update", json!({ "name": "clerk", "isSuper": true }))
        .refused(403, "only a Super user");
    api.post("/users/delete", json!({ "name": NODE })).refused(400, "the nodes' own user");
    api.post("/rules/revoke", json!({ "subject": "User:clerk", "resource": " " }))
        .refused(400, "give the resource");
    api.post("/rules/revoke", json!({ "subject": "User:clerk", "resource": "Role:staff" })).ok();
    clerk.try_get("/subjects").refused(403, "no permission");

    api.post("/users/update", json!({ "name": "clerk", "password": password("other") })).ok();
    clerk.try_get("/session").refused(401, "");
    let operator = bearing(api.post("/session", json!({})).ok()["token"].take());
    operator.post("/users/delete", json!({ "name": "clerk" })).ok();
    operator.call("DELETE", "/api/v1/session", "").ok();
    operator.try_get("/session").refused(401, "has ended");
    let last = &api.get("/audit?kind=permission&limit=1")["items"][0];
    assert_eq!(
        json!([last["action"], last["user"], last["resource"]]),
        json!(["DeleteUser", OPERATOR, "User:clerk"])
    );
}

#[test]
fn without_users_only_this_machines_own_pages_are_served() {
    let broker = Broker::new(1).started();
    let (api, user) = (Api::of(&broker), json!({ "name": "mole", "password": "x" }));
    wait_until("the broker's role", || api.try_get("/session").status == 200);
    for (name, value, status, cause) in [
        ("Origin", "http://localhost:8080", 403, "another site"),
        ("Origin", "null", 403, "another site"),
        ("Sec-Fetch-Site", "same-site", 403, "another site"),
        ("Host", "rebound.example:5557", 403, "localhost or an IP address"),
        ("X-Forwarded-For", "10.0.0.7", 403, "the broker's own machine"),
        ("Content-Type", "text/plain", 415, "application/json"),
        ("Content-Type", "", 415, "application/json"),
    ] {
        api.with(name, value).post("/users/create", user.clone()).refused(status, cause);
    }
    assert_eq!(api.with("Origin", "http://localhost").get("/subjects")["total"], 0);

    for (path, status, kind) in [
        ("/", 200, "text/html"),
        ("/api/v1/topics", 200, "application/json"),
        ("/console/../mod.rs", 404, "text/plain"),
    ] {
        let answer = api.call("GET", path, "");
        let wanted = [kind, "default-src 'none'", "frame-ancestors 'none'", "nosniff", "no-store"];
        assert!(answer.status == status && wanted.iter().all(|it| answer.head.contains(it)), "{answer:?}");
        assert!(!answer.head.contains("access-control-") && !answer.head.contains("unsafe-"));
    }
}
