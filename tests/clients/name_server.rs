//! Our brokers behind Apache RocketMQ's NameServer, and its brokers behind ours.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use rmq_client::{Connection, Request};
use rmq_wire::body::TopicConfig;
use tempfile::TempDir;

use crate::go::Go;
use crate::java::{V4, V5, VERSION_5, java};
use crate::programs::start_apache;
use crate::support::broker::{BROKER_NAME, Broker};
use crate::support::ports::Ports;
use crate::support::process::Process;
use crate::support::{PATIENCE, wait_for, wait_until};

pub struct NameServer {
    pub address: SocketAddr,
    _held: (Process, TempDir, Ports),
}

impl NameServer {
    pub fn start(version: &str, settings: &str) -> Self {
        let (home, ports) = (tempfile::tempdir().unwrap(), Ports::reserve());
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, ports.name_server()));
        let settings = format!("bindAddress={}\nlistenPort={}\n{settings}\n", address.ip(), address.port());
        std::fs::write(home.path().join("namesrv.conf"), settings).unwrap();
        let mut process = Process::spawn(
            java(version, Some("name-server"), home.path()).env("ROCKETMQ_HOME", home.path()).args([
                "org.apache.rocketmq.namesrv.NamesrvStartup",
                "-c",
                "namesrv.conf",
            ]),
        );
        wait_until("Apache's NameServer to start", || {
            assert_eq!(process.exit_status(), None, "Apache's NameServer exited");
            process.stdout().contains("boot success")
        });
        Self { address, _held: (process, home, ports) }
    }

    /// A broker that registers here, not yet started.
    pub fn broker(&self, shards: usize) -> Broker {
        Broker::new(shards).unset("namesrvListenPort").arg("-n").arg(self.address.to_string())
    }
}

fn connect(address: SocketAddr) -> Connection {
    Connection::connect(&address.to_string(), PATIENCE).unwrap()
}

fn clients_find_the_broker_through_apaches_name_server(shards: usize) {
    let name_server = NameServer::start(VERSION_5, "");
    let broker = name_server.broker(shards).started();
    for scenario in
        ["sync_sends_arrive_intact", "a_send_creates_its_topic", "offsets_survive_a_consumer_restart"]
    {
        V5.play(scenario, name_server.address, broker.address());
    }
}

crate::on_one_and_two_shards!(clients_find_the_broker_through_apaches_name_server);

/// With this setting, a registration of only the changed topics would delete all the others.
#[test]
fn apaches_name_server_follows_each_change_to_a_topic() {
    follows_each_change(&NameServer::start(VERSION_5, "deleteTopicWithBrokerRegistration=true"));
}

/// Too old to be sent single topics.
#[test]
fn apaches_older_name_server_follows_each_change_to_a_topic() {
    follows_each_change(&NameServer::start("5.1.0", ""));
}

fn follows_each_change(name_server: &NameServer) {
    let broker = |name| {
        name_server.broker(1).set("brokerName", name).set("registerNameServerPeriod", 60_000).started()
    };
    let brokers = [broker(BROKER_NAME), broker("broker-b")];
    let [mut a, mut b] = brokers.each_ref().map(|broker| connect(broker.address()));
    let (mut routes, start) = (connect(name_server.address), Instant::now());
    let mut await_queues = |topic: &str, expected: &[u32]| {
        wait_until(&format!("{topic} to have the queues {expected:?}"), || {
            let mut queues = routes.route(topic).unwrap().unwrap_or_default().queue_datas;
            queues.sort_by(|one, other| one.broker_name.cmp(&other.broker_name));
            queues.iter().map(|data| data.write_queue_nums).eq(expected.iter().copied())
        });
    };
    await_queues("TBW102", &[8, 8]);
    for number in 0..20 {
        a.create_topic(&TopicConfig::new(format!("t{number}"), 2)).unwrap();
    }
    b.create_topic(&TopicConfig::new("t0", 3)).unwrap();
    await_queues("t0", &[2, 3]);
    a.create_topic(&TopicConfig::new("t0", 5)).unwrap();
    await_queues("t0", &[5, 3]);
    a.delete_topic("t0").unwrap();
    await_queues("t0", &[0, 3]);
    b.delete_topic("t0").unwrap();
    await_queues("t0", &[]);
    a.create_topic(&TopicConfig::new("t0", 1)).unwrap();
    await_queues("t0", &[1]);
    (1..20).for_each(|number| await_queues(&format!("t{number}"), &[2]));
    assert!(start.elapsed() < Duration::from_secs(55), "it took a periodic registration");
}

#[test]
fn older_and_other_clients_find_the_broker_through_our_name_server() {
    let names = crate::support::name_server::NameServer::new().started();
    let broker = names.broker(1).started();
    names.await_master(BROKER_NAME);
    V4.play("a_send_creates_its_topic", names.address(), broker.address());
    Go.play("sync_sends_arrive_intact", names.address(), broker.address());
}

/// Both brokers register with both name servers, which must then give the same answers.
#[test]
fn a_cluster_with_a_group_of_each_kind_works_on_either_name_server() {
    let ours = crate::support::name_server::NameServer::new().started();
    let theirs = NameServer::start(VERSION_5, "");
    let addresses = [ours.address(), theirs.address];
    let list = addresses.map(|address| address.to_string()).join(";");
    let (home, ports) = (tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap(), Ports::reserve());
    // Acting-master mode makes it ask for its data version and its group every second.
    let settings = format!(
        "brokerName=broker-b brokerIP1=127.0.0.1 brokerIP2=127.0.0.1 listenPort={} haListenPort={} namesrvAddr={list} \
         enableSlaveActingMaster=true skipPreOnline=true brokerNotActiveTimeoutMillis=60000 \
         mappedFileSizeCommitLog=67108864 timerWheelEnable=false maxHashSlotNum=1000 maxIndexNum=40000 \
         brokerFastFailureEnable=false osPageCacheBusyTimeOutMills=60000",
        ports.broker(),
        ports.grpc()
    );
    let apache = start_apache("broker.BrokerStartup", "-Xmx512m", home.path(), &settings);
    let broker = ours.broker(1).set("namesrvAddr", &list).started();

    let await_agreement = || {
        let mut servers = addresses.map(connect);
        wait_until("the name servers to agree", || {
            let [ours, theirs] = servers.each_mut().map(|server| {
                let topics = BTreeSet::from_iter(server.topic_list().unwrap());
                let routes = topics.into_iter().map(|topic| {
                    let mut route = server.route(&topic).unwrap().unwrap_or_default();
                    route.queue_datas.sort_by(|one, other| one.broker_name.cmp(&other.broker_name));
                    route.broker_datas.sort_by(|one, other| one.broker_name.cmp(&other.broker_name));
                    (topic, route)
                });
                (Vec::from_iter(routes), server.cluster_info().unwrap().broker_addr_table)
            });
            ours == theirs && ours.1.len() == 2
        });
    };
    await_agreement();
    for address in addresses {
        V5.play("messages_flow_through_both_groups", address, broker.address());
    }
    await_agreement();
    for address in addresses {
        V5.play("the_name_server_is_administered", address, broker.address());
    }

    let mut admin = connect((Ipv4Addr::LOCALHOST, ports.broker()).into());
    admin.call_ok(&Request::new(25).body("compressedRegister=true")).unwrap();
    admin.create_topic(&TopicConfig::new("Compressed", 3)).unwrap();
    let mut routes = ours.connect();
    let route = wait_for("a compressed registration", || routes.route("Compressed").unwrap());
    assert_eq!(route.queue_datas[0].write_queue_nums, 3);
    drop(apache);
    ours.await_group("broker-b", |group| group.broker_addrs.is_empty().then_some(()));
}
