//! Groups whose members prove themselves to each other.

use rmq_client::Request;
use rmq_wire::code::request::{APPEND_AUDIT, CHECK_CALLER, STAND_FOR};

use crate::stage::*;
use crate::support::cluster::Group;
use crate::support::controller::Controllers;
use crate::support::files::any_file_holds;
use crate::support::name_server::NameServer;
use crate::support::security::{self, connect, node_secret};
use crate::support::wait_until;

fn users_rules_and_the_trail_outlive_the_master(group: Group) {
    let mut group = group.started();
    let first = group.master();
    furnish(&mut group[first].connect());
    send(&mut login(&group[first], TENANT), MINE, "first").unwrap();
    read(&mut login(&group[first], TENANT), MINE).unwrap();
    // A follower checks for itself, and its master keeps the record.
    let follower = &group[group.followers()[0]];
    wait_until("the user on a follower", || {
        read(&mut login(follower, TENANT), MINE).is_ok_and(|it| it == ["first"])
    });
    assert_denied(read(&mut login(follower, TENANT), THEIRS), "Topic:theirs");
    let node = follower.address().to_string();
    await_trail(group.names.address(), "--kind denial --resource Topic:theirs", |all| {
        all.iter().any(|it| it.node == node)
    });

    group[first].kill();
    let second = group.master();
    wait_until("the new master's sends", || send(&mut login(&group[second], TENANT), MINE, "second").is_ok());
    assert_denied(send(&mut login(&group[second], TENANT), THEIRS, "second"), "Topic:theirs");
    await_trail(group.names.address(), "--kind permission", |all| {
        all.iter().any(|it| it.action == "CreateUser")
    });
}

#[test]
fn a_dledger_group_is_secured() {
    security::turn_on();
    users_rules_and_the_trail_outlive_the_master(Group::dledger(3, 2).set("slaveReadEnable", true));
}

#[test]
fn a_group_under_controllers_is_secured() {
    security::turn_on();
    let controllers = Controllers::started(3);
    users_rules_and_the_trail_outlive_the_master(
        Group::controlled(3, 1, &controllers.addresses).set("slaveReadEnable", true),
    );
}

/// Each is the settings of a node that lacks one thing.
fn impostors(folder: &std::path::Path) -> Vec<Vec<(&'static str, String)>> {
    const NODE_KEY: &str = "innerClientAuthenticationCredentials";
    let showing = security::strangers(folder).map(|path| {
        let key = path.with_extension("key").display().to_string();
        vec![("tls.client.certPath", path.display().to_string()), ("tls.client.keyPath", key)]
    });
    let off = |key| (key, "false".to_owned());
    let no_secret =
        vec![(NODE_KEY, String::new()), off("authenticationEnabled"), off("authorizationEnabled")];
    [vec![(NODE_KEY, node_secret("wrong"))], no_secret, vec![off("tls.enable")]]
        .into_iter()
        .chain(showing)
        .collect()
}

#[test]
fn the_replication_port_gives_an_impostor_nothing() {
    security::turn_on();
    let names = NameServer::new().started();
    let master = furnished(names.broker(2));
    send(&mut master.connect(), MINE, "for members only").unwrap();
    let slave = |settings: &[(&str, String)]| {
        let slave = names.broker(2).set("brokerRole", "SLAVE").set("brokerId", 1);
        let mut slave = slave.set("haMasterAddress", master.replication_address());
        settings.iter().for_each(|(key, value)| slave.configure(key, value));
        slave.launch();
        slave
    };
    for settings in impostors(master.folder()) {
        let mut impostor = slave(&settings);
        impostor.await_log(&master.replication_address().to_string());
        wait_until("its complaint", || impostor.log().contains("cannot follow"));
        assert!(!any_file_holds(&impostor.store(), "for members only"), "{settings:?}");
    }
    let member = slave(&[]);
    wait_until("the copy", || any_file_holds(&member.store(), "for members only"));
}

#[test]
fn an_impostor_has_no_vote() {
    security::turn_on();
    let mut group = Group::dledger(3, 1);
    group.names.start();
    group[1].configure("innerClientAuthenticationCredentials", node_secret("wrong"));
    [0, 1].into_iter().for_each(|index| group[index].launch());
    group[0].await_log("give every node the same innerClientAuthenticationCredentials");
    assert!(group.sync_state().is_none());
}

#[test]
fn not_even_a_super_user_is_a_node() {
    let broker = secured().started();
    for code in [APPEND_AUDIT, CHECK_CALLER, STAND_FOR] {
        let request = Request::new(code).field("address", "127.0.0.1:1");
        assert_denied(connect(broker.address(), &security::operator()).call_ok(&request), "only a node");
    }
}

#[test]
fn a_replica_with_users_does_not_start_without_the_nodes_secret() {
    let broker = secured().set("brokerRole", "SYNC_MASTER").unset("innerClientAuthenticationCredentials");
    assert!(broker.refused_start().contains("replicas prove themselves"));
}
