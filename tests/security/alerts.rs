//! Alerts, as the log, a webhook and `/metrics` give them.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc::{self, Receiver};

use rmq_wire::body::TopicConfig;
use serde_json::Value;

use crate::stage::*;
use crate::support::cluster::Group;
use crate::support::{PATIENCE, security, wait_until};

/// Gives its URL and what is posted there. It fails the first post.
fn webhook() -> (String, Receiver<Value>) {
    let (listener, (posts, posted)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let url = format!("http://{}/hook?token={}", listener.local_addr().unwrap(), security::SECRET);
    std::thread::spawn(move || {
        for (count, socket) in listener.incoming().enumerate() {
            let mut reader = BufReader::new(socket.unwrap());
            let head =
                Vec::from_iter(reader.by_ref().lines().map(Result::unwrap).take_while(|it| !it.is_empty()));
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
            let mut body = vec![0; length.parse().unwrap()];
            reader.read_exact(&mut body).unwrap();
            let status = if count == 0 { "503 Busy" } else { "200 OK" };
            write!(reader.get_mut(), "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: 0\r\n\r\n")
                .unwrap();
            let _ = posts.send(serde_json::from_slice(&body).unwrap());
        }
    });
    (url, posted)
}

#[test]
fn an_alert_is_retried_does_not_repeat_and_is_resolved() {
    let (url, posted) = webhook();
    let broker = furnished(
        secured().set("alertWebhookUrl", url).set("alertWindowSeconds", 3).set("alertDiskPercent", 0),
    );
    let (mut tenant, mut posts) = (login(&broker, TENANT), Vec::new());
    wait_until("the retried post", || {
        (0..20).for_each(|_| assert_denied(send(&mut tenant, THEIRS, "body"), ""));
        posts.extend(posted.try_iter());
        posts.len() >= 2
    });
    assert_eq!(posts[0], posts[1]);
    assert_eq!(
        [&posts[0]["rule"], &posts[0]["status"], &posts[0]["subject"]],
        ["unauthorized_access", "firing", "127.0.0.1"]
    );
    assert_eq!(posted.recv_timeout(PATIENCE).unwrap()["status"], "resolved");
    let figures = ["total", "firing"]
        .map(|name| metric(&broker, &format!("alerts_{name}{{rule=\"unauthorized_access\"}}")));
    assert_eq!(figures, [1, 0]);
    assert!(metric(&broker, "denials_total") >= 20);
    assert_eq!(broker.log().matches("alert unauthorized_access:").count(), 1);
    assert!(broker.log().contains("cannot post an alert") && !broker.log().contains(security::SECRET));
    await_trail(broker.name_server_address(), "--kind alert", |all| all.len() == 2);
}

#[test]
fn a_webhook_that_never_answers_holds_up_no_other_alert_and_no_send() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let broker = secured().set("alertWebhookUrl", format!("http://{}", silent.local_addr().unwrap()));
    let mut broker = furnished(broker.set("alertDiskPercent", 1).set("auditEnable", false));
    broker.await_log("alert disk_space:");
    let mut operator = broker.connect();
    for name in (0..10).map(|number| format!("t{number}")) {
        operator.create_topic(&TopicConfig::new(&name, 1)).unwrap();
        send(&mut operator, &name, "body").unwrap();
        operator.delete_topic(&name).unwrap();
    }
    broker.await_log("alert frequent_deletions: operator@127.0.0.1 made 10 deletions");
}

#[test]
fn a_backlog_is_lag_and_reading_it_is_an_export() {
    let broker =
        secured().set("alertWindowSeconds", 2).set("alertLagMessages", 30).set("alertExportMessages", 100);
    let mut broker = furnished(broker);
    let mut tenant = login(&broker, TENANT);
    assert_eq!(read(&mut tenant, MINE).unwrap().len(), 0);
    tenant.commit_offset(GROUP, MINE, 0, 0).unwrap();
    (0..30).for_each(|_| _ = send(&mut tenant, MINE, "body").unwrap());
    broker.await_log("alert consumer_lag: the group readers is 30 messages behind on mine");
    (0..10).for_each(|_| assert_eq!(read(&mut tenant, MINE).unwrap().len(), 30));
    broker.await_log("alert bulk_export: tenant@127.0.0.1 read a backlog");
}

#[test]
fn a_surge_is_abnormal_traffic() {
    let mut broker = furnished(secured().set("alertWindowSeconds", 1).set("alertTrafficRateMin", 10));
    // It first learns for ten windows what is usual.
    std::thread::sleep(std::time::Duration::from_secs(10));
    let mut tenant = login(&broker, TENANT);
    wait_until("the alert", || {
        send(&mut tenant, MINE, "body").unwrap();
        broker.log().contains("alert abnormal_traffic: Topic:mine takes")
    });
    broker.assert_running();
}

#[test]
fn a_lost_follower_is_reported() {
    let mut group = Group::fixed("ASYNC_MASTER", 1, 1).set("alertWindowSeconds", 1).started();
    send(&mut group[0].connect(), MINE, "copied").unwrap();
    wait_until("the copy", || group[1].connect().max_offset(MINE, 0).is_ok_and(|end| end == 1));
    // A reading must have seen it.
    std::thread::sleep(std::time::Duration::from_secs(3));
    group[1].kill();
    group[0].await_log("alert replication: 0 of 1 followers keep up");
    assert_eq!(metric(&group[0], "alerts_firing{rule=\"replication\"}"), 1);
}
