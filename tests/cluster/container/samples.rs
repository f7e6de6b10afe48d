//! The samples in conf/container, with this test's hosts, ports and folders in place of theirs.

use std::fs;
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use rmq_client::{Connection, NewMessage, Pull, Request};
use serde_json::Value;

use crate::support::container::Container;
use crate::support::name_server::NameServer;
use crate::support::ports::Ports;
use crate::support::{wait_for, wait_until};

const TOPIC: &str = "payments";
/// After this a client gives up on a broker, and asks for the route again.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(5);
const MACHINES: [&str; 3] = ["127.0.0.1", "127.0.0.2", "127.0.0.3"];

/// Takes a store from under its broker, and leaves a file in its place, so that nothing can be created there.
pub fn destroy(store: &Path) {
    let ruin = store.with_extension("ruin");
    fs::rename(store, &ruin).unwrap();
    fs::write(store, "a dead disk").unwrap();
    wait_until("the store to be deleted", || fs::remove_dir_all(&ruin).is_ok());
}

fn from_sample(sample: &str, ip: IpAddr, ports: &[Ports; 3], names: &NameServer) -> Container {
    let container = Container::on(ip).arg("-c").arg("container.conf").set("namesrvAddr", names.address());
    for entry in
        fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("conf/container").join(sample)).unwrap()
    {
        let entry = entry.unwrap();
        let mut text = fs::read_to_string(entry.path()).unwrap().replace("=/mnt/", "=");
        for index in 0..3 {
            text = text.replace(&format!("node{index}"), MACHINES[index]);
            // A port with a leading zero is the same port, and cannot be mistaken for one of the sample's.
            text = text.replace(&format!("=109{}1", index + 1), &format!("=0{}", ports[index].broker()));
            text = text.replace(&format!(":409{}1", index + 1), &format!(":0{}", ports[index].raft()));
        }
        fs::write(container.folder().join(entry.file_name()), text).unwrap();
    }
    container
}

/// One group, as its clients see it.
struct Ledger<'a> {
    names: &'a NameServer,
    group: &'a str,
    /// Where each member's Raft port is.
    peers: Vec<String>,
    /// The offset and the number of each message that was acknowledged.
    acknowledged: Vec<(u64, usize)>,
}

impl Ledger<'_> {
    fn body(&self, number: usize) -> Vec<u8> {
        format!("{} {number};", self.group).repeat(5000).into_bytes()
    }

    /// Retries until the group's master of the moment succeeds.
    fn on_master<T>(&self, mut call: impl FnMut(&mut Connection) -> rmq_client::Result<T>) -> T {
        wait_for("a master to answer", || {
            call(&mut Connection::connect(&self.names.await_master(self.group), CLIENT_TIMEOUT).ok()?).ok()
        })
    }

    fn send(&mut self, count: usize) {
        for _ in 0..count {
            let number = self.acknowledged.len();
            let body = self.body(number);
            let request = NewMessage::new(TOPIC, 0, &body).request();
            let offset = self.on_master(|master| Ok(master.call_ok(&request)?.number("queueOffset")?));
            self.acknowledged.push((offset, number));
        }
    }

    fn assert_nothing_lost(&self) {
        for &(offset, number) in &self.acknowledged {
            let pulled = self.on_master(|master| master.pull(&Pull::new("audit", TOPIC, 0, offset)));
            let messages = pulled.messages().unwrap();
            assert!(
                messages.first().is_some_and(|it| it.body == self.body(number)),
                "{} {offset}",
                self.group
            );
        }
    }

    fn await_three_in_sync(&self) {
        let request = Request::new(1006).json(&[self.group]);
        let in_sync = |peer: &String| {
            let state: Value = Connection::connect(peer, CLIENT_TIMEOUT).ok()?.call_json(&request).ok()?;
            Some(state["replicasInfoTable"][self.group]["inSyncReplicas"].as_array()?.len())
        };
        wait_until("three members in sync", || self.peers.iter().find_map(in_sync) == Some(3));
    }
}

#[test]
fn three_replicas_on_three_disks_lose_nothing_with_the_masters_disk() {
    let (names, ports) = (NameServer::new().started(), [(); 3].map(|()| Ports::reserve()));
    let mut container = from_sample("three-disks", MACHINES[0].parse().unwrap(), &ports, &names);
    container.start();
    let peers = ports.iter().map(|ports| format!("{}:{}", MACHINES[0], ports.raft())).collect();
    let mut ledger = Ledger { names: &names, group: "broker-a", peers, acknowledged: Vec::new() };
    for _ in 0..2 {
        ledger.await_three_in_sync();
        ledger.send(10);
        let master = names.await_master(ledger.group);
        let index = ports.iter().position(|ports| master.ends_with(&format!(":{}", ports.broker()))).unwrap();
        let store = container.folder().join(format!("disk{index}/broker-a"));
        destroy(&store);
        wait_until("the master to find its disk gone", || {
            ledger.send(1);
            container.running().len() == 2
        });
        ledger.send(5);
        ledger.assert_nothing_lost();
        fs::remove_file(store).unwrap();
        container.add(&format!("n{index}.conf")).unwrap();
    }
}

#[test]
fn groups_crossed_over_three_containers_lose_nothing_with_a_container_and_its_stores() {
    let (names, ports) = (NameServer::new().started(), [(); 3].map(|()| Ports::reserve()));
    let machine = |index: usize| {
        let container = from_sample("crossed", MACHINES[index].parse().unwrap(), &ports, &names);
        let mut container = container.set("dLegerSelfId", format!("n{index}"));
        container.start();
        container
    };
    let mut containers = [0, 1, 2].map(machine);
    let mut ledgers = [("broker-a", 0), ("broker-b", 1), ("broker-c", 2)].map(|(group, index)| {
        let peers = MACHINES.map(|host| format!("{host}:{}", ports[index].raft())).into();
        Ledger { names: &names, group, peers, acknowledged: Vec::new() }
    });
    for index in [0, 1] {
        for ledger in &mut ledgers {
            ledger.await_three_in_sync();
            ledger.send(10);
        }
        containers[index].kill();
        fs::remove_dir_all(containers[index].folder().join("data")).unwrap();
        for ledger in &mut ledgers {
            ledger.send(5);
            ledger.assert_nothing_lost();
        }
        containers[index] = machine(index);
    }
}
