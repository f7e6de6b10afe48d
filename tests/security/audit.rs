//! The audit trail, as `rmq-shard audit` shows it.

use rmq_client::{Pull, Request};
use rmq_guard::audit::{Kind, Outcome, Record};
use rmq_wire::body::TopicConfig;
use rmq_wire::code::request::DELETE_TOPIC_IN_NAMESRV;
use rmq_wire::name::AUDIT_TOPIC;

use crate::stage::*;
use crate::support::files::any_file_holds;
use crate::support::process::Process;
use crate::support::security::{self, APPLICATION, OPERATOR, connect};
use crate::support::wait_until;

fn total(records: &[Record], kind: Kind) -> (u64, u64) {
    let of_kind = records.iter().filter(|record| record.kind == kind);
    of_kind.fold((0, 0), |(count, bytes), record| (count + record.count, bytes + record.bytes))
}

#[test]
fn traffic_and_denials_are_summed() {
    let broker = furnished(secured());
    let mut tenant = login(&broker, TENANT);
    (0..30).for_each(|_| _ = send(&mut tenant, MINE, "0123456789").unwrap());
    assert_eq!(read(&mut tenant, MINE).unwrap().len(), 30);
    (0..3).for_each(|_| assert_denied(send(&mut tenant, THEIRS, "body"), ""));
    assert_denied(
        send(&mut connect(broker.address(), &security::signing(TENANT, "wrong")), MINE, "body"),
        "",
    );

    let records = await_trail(broker.name_server_address(), "--user tenant", |all| {
        [Kind::Send, Kind::Consume, Kind::Denial].map(|kind| total(all, kind).0) == [30, 30, 4]
    });
    assert_eq!(total(&records, Kind::Send).1, 300);
    assert!(records.iter().all(|record| record.address.is_some_and(|ip| ip.is_loopback())), "{records:?}");
    let has = |test: fn(&Record) -> bool| assert!(records.iter().any(test), "{records:?}");
    has(|it| it.kind == Kind::Consume && (&*it.resource, &*it.group) == ("Topic:mine", GROUP));
    has(|it| it.kind == Kind::Denial && (&*it.user, &*it.resource) == (TENANT, "Topic:theirs"));
    has(|it| it.kind == Kind::Denial && (&*it.user, &*it.claimed) == ("", TENANT));
}

#[test]
fn an_admin_action_is_on_disk_before_it_is_answered() {
    let mut broker = furnished(secured());
    operate(&broker, "quota set Topic:mine connections=9");
    broker.connect().delete_topic(THEIRS).unwrap();
    broker.kill();
    broker.start();
    let records = await_trail(broker.name_server_address(), "--user operator", |all| !all.is_empty());
    let done = records.iter().filter(|record| record.outcome == Outcome::Ok && record.user == OPERATOR);
    let done = Vec::from_iter(done.map(|record| (record.kind, &*record.resource)));
    for deed in [
        (Kind::Permission, "User:tenant"),
        (Kind::Config, "Topic:theirs"),
        (Kind::Config, "Topic:mine"),
        (Kind::Delete, "Topic:theirs"),
    ] {
        assert!(done.contains(&deed), "{deed:?} in {records:?}");
    }
}

#[test]
fn no_client_writes_changes_or_deletes_it_and_no_wildcard_reads_it() {
    let broker = secured().started();
    let mut operator = broker.connect();
    assert!(send(&mut operator, AUDIT_TOPIC, "forged").is_err());
    let attributes = [("reserve.time".into(), "1ms".into())].into();
    assert!(operator.create_topic(&TopicConfig { attributes, ..TopicConfig::new(AUDIT_TOPIC, 1) }).is_err());
    assert!(operator.delete_topic(AUDIT_TOPIC).is_err());
    let unroute = Request::new(DELETE_TOPIC_IN_NAMESRV).field("topic", AUDIT_TOPIC);
    connect(broker.name_server_address(), &security::operator()).call(&unroute).unwrap();
    assert_denied(read(&mut login(&broker, APPLICATION), AUDIT_TOPIC), AUDIT_TOPIC);
    await_trail(broker.name_server_address(), "--kind permission", |all| {
        all.iter().any(|it| it.action == "CreateUser")
    });
    assert!(!any_file_holds(&broker.store(), "forged"));

    operate(&broker, "acl grant User:application Topic:rmq_sys_audit Sub");
    assert!(
        !login(&broker, APPLICATION).pull(&Pull::new(GROUP, AUDIT_TOPIC, 0, 0)).unwrap().records.is_empty()
    );
}

#[test]
fn it_is_followed_live_and_a_clients_text_stays_in_its_line() {
    let broker = furnished(secured());
    let follower = Process::spawn(&mut command(broker.name_server_address(), "audit --follow"));
    wait_until("the first records", || follower.stdout().contains("action=CreateUser"));
    assert_denied(send(&mut login(&broker, TENANT), "x\n2026 delete ok user=operator\u{1b}[2J", "body"), "");
    wait_until("the denial", || follower.stdout().contains(" denial "));
    assert!(follower.stdout().contains(r#"resource="Topic:x\n2026 delete ok user=operator\u{1b}[2J""#));
    assert!(!(follower.stdout() + &broker.log()).contains('\u{1b}'));
}

#[test]
fn it_has_a_retention_of_its_own() {
    let broker = furnished(secured().set("auditReserveTime", "1s"));
    send(&mut broker.connect(), MINE, "kept").unwrap();
    wait_until("the records to expire", || broker.connect().min_offset(AUDIT_TOPIC, 0).unwrap() > 0);
    assert_eq!(read(&mut broker.connect(), MINE).unwrap(), ["kept"]);
}
