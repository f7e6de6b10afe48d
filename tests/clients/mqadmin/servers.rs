//! The commands for users, replicas, controllers and containers, which only version 5 has.

use rmq_client::NewMessage;
use rmq_wire::body::TopicConfig;

use super::shell::Mqadmin;
use crate::java::VERSION_5;
use crate::support::cluster::Group;
use crate::support::container::Container;
use crate::support::controller::Controllers;
use crate::support::ports::Ports;

#[test]
fn users_and_rules() {
    let mqadmin = &mut Mqadmin::start(VERSION_5);
    let other = mqadmin.names.broker(1).set("brokerName", "broker-b").started();
    let to = other.address();
    mqadmin.run("createUser -b BROKER -u till -p first-password", &["success"]);
    mqadmin.run("updateUser -b BROKER -u till -s disable", &["success"]);
    mqadmin.run("getUser -b BROKER -u till", &["till ", "Normal disable"]);
    assert!(!mqadmin.run("listUser -b BROKER", &["till "]).contains("first-password"));
    mqadmin.run("createAcl -b BROKER -s User:till -r Topic:orders -a Pub -d Allow", &["success"]);
    mqadmin.run("updateAcl -b BROKER -s User:till -r Topic:orders -a Pub,Sub -d Allow", &["success"]);
    mqadmin.run("getAcl -b BROKER -s User:till", &["Topic:orders [Pub, Sub]"]);

    // No reply carries a password, so a user must be made with one before anything is copied onto it.
    assert!(mqadmin.attempt(&format!("copyUser -f BROKER -t {to} -u till")).contains("password"));
    mqadmin.run(&format!("createUser -b {to} -u till -p other-password"), &["success"]);
    mqadmin.run(&format!("copyUser -f BROKER -t {to} -u till"), &["success"]);
    mqadmin.run(&format!("getUser -b {to} -u till"), &["Normal disable"]);
    mqadmin.run(&format!("copyAcl -f BROKER -t {to} -s User:till"), &["success"]);
    mqadmin.run(&format!("listAcl -b {to}"), &["User:till Custom Topic:orders [Pub, Sub]"]);

    mqadmin.run("deleteAcl -b BROKER -s User:till", &["success"]);
    mqadmin.run("deleteUser -b BROKER -u till", &["success"]);
    assert!(!mqadmin.run("listUser -b BROKER", &[]).contains("till"));
}

#[test]
fn replicas_controllers_and_containers() {
    let mqadmin = &mut Mqadmin::start(VERSION_5);
    let mut controllers = Controllers::started(1);
    let mut group = Group::controlled(2, 1, &controllers.addresses).started();
    let (names, controller, old) = (group.names.address(), controllers.addresses[0], group.master());
    let (master, follower) = (group[old].address(), group[1 - old].address());
    group[old].connect().create_topic(&TopicConfig::new("orders", 1)).unwrap();
    group[old].connect().send(&NewMessage::new("orders", 0, b"one")).unwrap();

    mqadmin.run(&format!("haStatus -b {master}"), &["#SlaveNum 1", "#InSyncSlaveNum 1"]);
    mqadmin.run(&format!("getBrokerEpoch -n {names} -b broker-a"), &["#Epoch: EpochEntry{epoch="]);
    mqadmin.run(
        &format!("getControllerMetaData -a {controller}"),
        &[&format!("#ControllerLeaderAddress {controller}")],
    );
    let state = format!("getSyncStateSet -a {controller} -b broker-a");
    let printed = mqadmin.run(&state, &[&format!("#MasterAddr {master}"), "#SyncStateSetNums 2"]);
    let id_of = |address: std::net::SocketAddr| {
        let line = printed
            .lines()
            .find(|line| line.contains("brokerId=") && line.contains(&address.to_string()))
            .unwrap();
        String::from_iter(line.split("brokerId=").nth(1).unwrap().chars().take_while(char::is_ascii_digit))
    };
    let named = format!("-a {controller} -c DefaultCluster -bn broker-a");
    mqadmin.run(
        &format!("electMaster {named} -b {}", id_of(follower)),
        &[&format!("#BrokerMasterAddr {follower}")],
    );
    group[old].kill();
    mqadmin.await_output(&format!("cleanBrokerMetadata {named} -b {}", id_of(master)), &["success"]);
    assert!(!mqadmin.run(&state, &[]).contains(&master.to_string()));

    mqadmin.run(
        &format!("updateControllerConfig -a {controller} -k notifyBrokerRoleChanged -v false"),
        &["success"],
    );
    controllers.kill(0);
    controllers.start(0);
    mqadmin.run(&format!("getControllerConfig -a {controller}"), &["notifyBrokerRoleChanged = false"]);

    let ports = Ports::reserve();
    let mut container = Container::new().set("namesrvAddr", names).set("brokerConfigFolder", "brokers");
    container.write_broker("broker-c", &ports, "");
    container.start();
    mqadmin.run(&format!("addBroker -c {} -b broker-c.conf", container.address()), &["success"]);
    mqadmin.await_output("clusterList", &["DefaultCluster broker-c 0 "]);
    mqadmin
        .run(&format!("removeBroker -c {} -b DefaultCluster:broker-c:0", container.address()), &["success"]);
    assert_eq!(container.running(), [""; 0]);
}
