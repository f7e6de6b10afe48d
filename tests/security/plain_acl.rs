//! ACL 1.0's file.

use rmq_client::{Access, Connection};
use rmq_guard::access::Credentials;
use rmq_wire::body::TopicConfig;

use crate::stage::*;
use crate::support::broker::Broker;
use crate::support::security::connect;
use crate::support::wait_until;

const ACCOUNTS: &str = "\u{feff}# 账户\r\nglobalWhiteRemoteAddresses:\r\n- 10.9.*.*\r\naccounts:\r\n\
    - accessKey: boss\r\n  secretKey: 12345678\r\n  admin: True\r\n\
    - accessKey: tenant\r\n  secretKey: '12345678' \r\n  whiteRemoteAddress:\r\n  defaultTopicPerm: DENY\r\n  \
    defaultGroupPerm: sub\r\n  topicPerms:\r\n  - mine=PUB|SUB\r\n  - theirs = SUB\r\n";

fn account(broker: &Broker, name: &str) -> Connection {
    connect(
        broker.address(),
        &Access { credentials: Some(Credentials::new(name, "12345678")), ..Access::default() },
    )
}

fn start(switch: &str) -> Broker {
    let broker = Broker::new(2);
    let path = file(&broker, "plain_acl.yml", ACCOUNTS);
    let broker =
        broker.set(switch, true).set("authorizationEnabled", true).set("plainAclFile", path).started();
    [MINE, THEIRS]
        .iter()
        .for_each(|name| account(&broker, "boss").create_topic(&TopicConfig::new(*name, 1)).unwrap());
    broker
}

#[test]
fn accounts_follow_their_file_and_a_broken_one_changes_nothing() {
    let mut broker = start("aclEnable");
    let mut tenant = account(&broker, TENANT);
    send(&mut tenant, MINE, "body").unwrap();
    assert_eq!(read(&mut tenant, THEIRS).unwrap(), [""; 0]);
    assert_denied(send(&mut tenant, THEIRS, "body"), "Topic:theirs");
    assert_denied(tenant.delete_topic(MINE), "Delete");
    assert_denied(send(&mut broker.connect(), MINE, "body"), "no access key");

    file(&broker, "plain_acl.yml", &ACCOUNTS.replace("PUB|SUB", "PUBLISH"));
    broker.await_log("keeping the accounts that are in use");
    send(&mut tenant, MINE, "body").unwrap();

    file(&broker, "plain_acl.yml", &ACCOUNTS.replace("theirs = SUB", "theirs=PUB"));
    wait_until("the close of the connection that read it", || tenant.is_closed());
    send(&mut account(&broker, TENANT), THEIRS, "body").unwrap();
    assert!(!broker.log().contains("12345678"));
}

#[test]
fn a_whitelisted_address_needs_no_key_and_administers_nothing() {
    let broker = start("aclEnable");
    file(&broker, "plain_acl.yml", &ACCOUNTS.replace("10.9.*.*", "127.0.0.{1,2}"));
    wait_until("the reload", || send(&mut broker.connect(), THEIRS, "body").is_ok());
    assert_denied(broker.connect().delete_topic(THEIRS), "");
}

#[test]
fn migrated_accounts_stay_when_the_file_is_gone() {
    let mut broker = start("migrateAuthFromV1Enabled");
    broker.kill();
    std::fs::remove_file(broker.folder().join("plain_acl.yml")).unwrap();
    let broker = broker.set("migrateAuthFromV1Enabled", false).started();
    send(&mut account(&broker, TENANT), MINE, "body").unwrap();
    assert_denied(send(&mut account(&broker, TENANT), THEIRS, "body"), "Topic:theirs");
}
