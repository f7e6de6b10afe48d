//! Brokers in controller mode, under controllers that run as processes of their own.

use std::net::SocketAddr;

use rmq_client::{Connection, NewMessage, Pull, Request};
use rmq_wire::body::TopicConfig;
use serde_json::Value;

use crate::support::broker::{BROKER_NAME, Broker};
use crate::support::cluster::Group;
use crate::support::controller::Controllers;
use crate::support::name_server::NameServer;
use crate::support::{PATIENCE, wait_for, wait_until};

const TOPIC: &str = "orders";
const ELECT_MASTER: i32 = 1002;
const CLEAN_BROKER_DATA: i32 = 1011;

/// One queue, and the messages that were acknowledged in it.
#[derive(Default)]
struct Ledger(Vec<String>);

impl Ledger {
    fn open(master: SocketAddr) -> Self {
        connect(master).create_topic(&TopicConfig::new(TOPIC, 1)).unwrap();
        let mut ledger = Self::default();
        ledger.check_and_add(master);
        ledger
    }

    /// The master must hold exactly what was acknowledged, and go on from there.
    #[track_caller]
    fn check_and_add(&mut self, master: SocketAddr) {
        let (mut connection, mut held) = (connect(master), Vec::new());
        assert_eq!(connection.max_offset(TOPIC, 0).unwrap(), self.0.len() as u64);
        while held.len() < self.0.len() {
            let pulled = connection.pull(&Pull::new("reader", TOPIC, 0, held.len() as u64)).unwrap();
            let messages = pulled.messages().unwrap();
            assert!(!messages.is_empty(), "offset {} is missing", held.len());
            held.extend(messages.iter().map(|message| String::from_utf8_lossy(message.body).into_owned()));
        }
        assert_eq!(held, self.0);
        for offset in self.0.len()..self.0.len() + 10 {
            let body = format!("{offset} by {master}");
            let sent = connection.send(&NewMessage::new(TOPIC, 0, body.as_bytes())).unwrap();
            assert_eq!(sent.queue_offset, offset as u64);
            self.0.push(body);
        }
    }
}

fn connect(address: SocketAddr) -> Connection {
    Connection::connect(&address.to_string(), PATIENCE).unwrap()
}

fn term(controllers: &Controllers, name: &str) -> u64 {
    controllers.await_group(name, |state| state["masterEpoch"].as_u64())
}

fn id_of(state: &Value, broker: &Broker) -> Option<u64> {
    let members = ["inSyncReplicas", "notInSyncReplicas"].map(|list| state[list].as_array().unwrap());
    members.into_iter().flatten().find(|it| it["brokerAddress"] == broker.address().to_string())?["brokerId"]
        .as_u64()
}

#[test]
fn three_controllers_serve_two_groups_through_the_loss_of_the_active_one() {
    let mut controllers = Controllers::started(3);
    let mut group = Group::controlled(3, 1, &controllers.addresses).started();
    let mut pair = Group::controlled(2, 1, &controllers.addresses).set("brokerName", "broker-b");
    pair = pair.set("namesrvAddr", group.names.address());
    pair.members.iter_mut().for_each(Broker::launch);
    controllers
        .await_group("broker-b", |state| (state["inSyncReplicas"].as_array()?.len() == 2).then_some(()));
    let master_of_pair = |pair: &Group, names: &NameServer| {
        let is_master = |&index: &usize| names.await_master("broker-b") == pair[index].address().to_string();
        wait_for("a master of broker-b", || pair.running().find(is_master))
    };
    let first = master_of_pair(&pair, &group.names);
    let (mut ledger, mut other) =
        (Ledger::open(group[group.master()].address()), Ledger::open(pair[first].address()));
    let terms = |controllers: &Controllers| [BROKER_NAME, "broker-b"].map(|name| term(controllers, name));
    let before = terms(&controllers);

    // The active controller alone: no broker notices.
    let active = controllers.active();
    controllers.kill(active);
    ledger.check_and_add(group[group.master()].address());
    assert_eq!(terms(&controllers), before);
    controllers.wipe(active);
    controllers.start(active);
    wait_until("the wiped controller to catch up", || controllers.log(active).contains("votes from now on"));

    // The active controller and one group's master together: the other group keeps its term.
    let (master, active) = (group.master(), controllers.active());
    group[master].kill();
    controllers.kill(active);
    ledger.check_and_add(group[group.master()].address());
    assert_eq!(term(&controllers, "broker-b"), before[1]);

    pair[first].kill();
    other.check_and_add(pair[master_of_pair(&pair, &group.names)].address());
    group[master].start();
    group.await_in_sync(3);
}

#[test]
fn a_master_serves_with_no_controller_and_is_replaced_once_one_is_back() {
    let mut controllers = Controllers::started(1);
    let mut group = Group::controlled(2, 2, &controllers.addresses).started();
    let master = group.master();
    let mut ledger = Ledger::open(group[master].address());
    controllers.kill(0);
    ledger.check_and_add(group[master].address());
    group[master].kill();
    controllers.start(0);
    ledger.check_and_add(group[group.master()].address());
}

#[test]
fn a_wiped_broker_keeps_its_id_and_a_retired_one_is_cleaned() {
    let controllers = Controllers::started(1);
    let mut group = Group::controlled(3, 1, &controllers.addresses).set("totalReplicas", 2).started();
    let mut ledger = Ledger::open(group[group.master()].address());
    let [wiped, retired] = group.followers()[..] else { panic!("there are two followers") };
    let [wiped_id, retired_id] =
        [wiped, retired].map(|at| controllers.await_group(BROKER_NAME, |it| id_of(it, &group[at])));
    group[wiped].kill();
    group.await_in_sync(2);
    group[wiped].wipe();
    group[wiped].start();
    group.await_in_sync(3);
    assert_eq!(controllers.await_group(BROKER_NAME, |state| id_of(state, &group[wiped])), wiped_id);

    let elect = Request::new(ELECT_MASTER).field("brokerName", BROKER_NAME).field("brokerId", wiped_id);
    assert_eq!(controllers.call(0, &elect).code, 0);
    assert_eq!(group.master(), wiped);
    ledger.check_and_add(group[wiped].address());

    let clean = Request::new(CLEAN_BROKER_DATA).field("brokerName", BROKER_NAME);
    let clean = clean.field("brokerControllerIdsToClean", retired_id);
    assert_eq!(controllers.call(0, &clean).code, 2009);
    group[retired].terminate();
    wait_until("the stopped broker to be cleaned", || controllers.call(0, &clean).code == 0);
    controllers.await_group(BROKER_NAME, |state| id_of(state, &group[retired]).is_none().then_some(()));
}

#[test]
fn a_controller_runs_inside_the_name_server() {
    let names = NameServer::new();
    let address = names.spare_address();
    let names =
        names.set("enableControllerInNamesrv", true).set("controllerDLegerPeers", format!("n0-{address}"));
    let names = names.started();
    assert!(!names.log().contains("not in effect"), "{}", names.log());
    let mut group = Group::controlled(2, 1, &[address]).started();
    let master = group.master();
    let mut ledger = Ledger::open(group[master].address());
    group[master].terminate();
    ledger.check_and_add(group[group.master()].address());
}

#[test]
fn a_broker_that_lists_only_a_standby_controller_says_so() {
    let controllers = Controllers::started(3);
    let standby = controllers.addresses[(controllers.active() + 1) % 3];
    let mut group = Group::controlled(1, 1, &[standby]);
    group[0].launch();
    group[0].await_log(&format!("none of the controllers at {standby} is the active one"));
}
