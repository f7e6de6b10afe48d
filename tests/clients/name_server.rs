//! The broker behind Apache RocketMQ's own NameServer.

use std::net::{Ipv4Addr, SocketAddr};

use crate::java::{V5, VERSION_5, java};
use crate::support::broker::Broker;
use crate::support::ports::Ports;
use crate::support::process::Process;
use crate::support::wait_until;

fn clients_find_the_broker_through_apaches_name_server(shards: usize) {
    let (home, ports) = (tempfile::tempdir().unwrap(), Ports::reserve());
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, ports.name_server()));
    let settings = format!("bindAddress={}\nlistenPort={}\n", address.ip(), address.port());
    std::fs::write(home.path().join("namesrv.conf"), settings).unwrap();
    let mut name_server = Process::spawn(
        java(VERSION_5, Some("name-server"), home.path()).env("ROCKETMQ_HOME", home.path()).args([
            "org.apache.rocketmq.namesrv.NamesrvStartup",
            "-c",
            "namesrv.conf",
        ]),
    );
    wait_until("Apache's NameServer to start", || {
        assert_eq!(name_server.exit_status(), None, "Apache's NameServer exited");
        name_server.stdout().contains("boot success")
    });

    let broker = Broker::new(shards).unset("namesrvListenPort").arg("-n").arg(address.to_string()).started();
    for scenario in
        ["sync_sends_arrive_intact", "a_send_creates_its_topic", "offsets_survive_a_consumer_restart"]
    {
        V5.play(scenario, address, broker.address());
    }
}

crate::on_one_and_two_shards!(clients_find_the_broker_through_apaches_name_server);
