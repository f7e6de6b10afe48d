//! The console: its API, whom that refuses, and its pages in a real browser.

mod access;
mod annex;
mod api;
mod changes;
pub mod http;
mod shop;

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rmq_client::{Connection, NewMessage, Pull};
use serde_json::json;
use shop::{MARKUP, Shop};

use crate::programs::{build_once, output, source};
use crate::support::broker::Broker;
use crate::support::security::{self, OPERATOR};

/// Gives the charts something to draw.
fn keep_busy(mut connection: Connection, is_over: &AtomicBool) {
    let mut offset = 0;
    while !is_over.load(Ordering::Relaxed) {
        connection.send(&NewMessage::new("clicks", 0, b"click")).unwrap();
        offset = connection.pull(&Pull::new("billing", "clicks", 0, offset)).unwrap().next_offset;
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[test]
fn an_operator_does_a_days_work_in_a_browser() {
    build_once(Command::new(source("console/install")).arg(output("")));
    security::turn_on_but_allow_cleartext();
    // The subscriber to lite topics says nothing more.
    let broker = Broker::new(2).with_mqtt().set("liteSubscriptionCheckTimeoutMills", 3_600_000);
    let (mut shop, is_over) = (Shop::open(broker), AtomicBool::new(false));
    let _device = annex::furnish(&mut shop);
    let facts = json!({
        "address": shop.broker.http_address(),
        "user": OPERATOR,
        "password": security::password(OPERATOR),
        "markup": MARKUP,
        "markupId": shop.markup,
    });
    let (mut tour, connection) = (Command::new("node"), shop.broker.connect());
    tour.arg(output("console/tour.js")).arg(facts.to_string()).env("HOME", shop.broker.folder());
    let finished = std::thread::scope(|scope| {
        scope.spawn(|| keep_busy(connection, &is_over));
        let finished = tour.output();
        is_over.store(true, Ordering::Relaxed);
        finished.expect("tests/run installs Node")
    });
    assert!(finished.status.success(), "{}", String::from_utf8_lossy(&finished.stderr));

    assert_eq!(shop.operator.query_offset("shipping", "orders", 3).unwrap(), Some(0));
    assert_eq!(shop::read(&mut shop.operator, "%RETRY%billing", 0), [4, 5, 6].map(|it| (shop::order(it), 0)));
    let mut clerk = security::connect(shop.broker.address(), &security::signing("clerk", "pässword"));
    assert_eq!(clerk.max_offset("orders", 0).unwrap(), shop::ORDERS / 4);
}
