//! Sessions, retained messages and half-done deliveries, when the server is replaced under them.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;

use crate::mosquitto::Mosquitto;
use crate::server::{Server, await_output, broker};
use crate::support::PATIENCE;
use crate::support::broker::Broker;
use crate::support::cluster::Group;
use crate::support::process::Process;

const CONNECT: &[u8] = b"\x10\x0c\0\x04MQTT\x04\x02\0\0\0\0";
const SERVER_UNAVAILABLE: &[u8] = b"\x20\x02\0\x03";

/// The scenarios, with their connections open, waiting for the next server.
struct Halfway {
    scenarios: Process,
    home: PathBuf,
}

impl Halfway {
    fn on(server: &impl Server) -> Self {
        let mut scenarios = Process::spawn(&mut server.scenarios("recovery"));
        await_output(&mut scenarios, "ready");
        Self { scenarios, home: server.home().into() }
    }

    fn finish_on(mut self, server: &impl Server) {
        let draft = self.home.join("next-port.draft");
        fs::write(&draft, server.ports()[0].to_string()).unwrap();
        fs::rename(&draft, draft.with_extension("")).unwrap();
        assert!(self.scenarios.wait().status.success());
    }
}

#[test]
fn all_survives_kill_9_and_a_change_of_cores() {
    let mut broker = broker().started();
    let halfway = Halfway::on(&broker);
    broker.kill();
    broker.use_cores(3);
    broker.start();
    halfway.finish_on(&broker);
}

#[test]
fn all_survives_a_gentle_restart() {
    let mut broker = broker().started();
    let halfway = Halfway::on(&broker);
    broker.terminate();
    broker.start();
    halfway.finish_on(&broker);
}

fn three_replicas() -> Group {
    let mut group = Group::dledger(3, 2);
    group.members.iter_mut().for_each(Broker::enable_mqtt);
    group.started()
}

#[test]
fn all_survives_a_switch_over_and_back() {
    let group = three_replicas();
    let first = group.master();
    let halfway = Halfway::on(&group[first]);
    group.switch_to((first + 1) % 3);
    group.await_in_sync(3);
    group.switch_to(first);
    halfway.finish_on(&group[first]);
}

#[test]
fn a_follower_turns_clients_away_and_all_survives_a_failover() {
    let mut group = three_replicas();
    let first = group.master();
    let mut follower = TcpStream::connect(group[group.followers()[0]].mqtt_address()).unwrap();
    follower.set_read_timeout(Some(PATIENCE)).unwrap();
    follower.write_all(CONNECT).unwrap();
    let mut answer = Vec::new();
    follower.read_to_end(&mut answer).unwrap();
    assert_eq!(answer, SERVER_UNAVAILABLE);

    let halfway = Halfway::on(&group[first]);
    group[first].kill();
    halfway.finish_on(&group[group.master()]);
}

#[test]
fn the_same_survives_on_mosquitto() {
    let mut mosquitto = Mosquitto::started();
    let halfway = Halfway::on(&mosquitto);
    mosquitto.restart();
    halfway.finish_on(&mosquitto);
}
