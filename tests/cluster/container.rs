//! `rmq-shard container`.

mod samples;

use std::fs;
use std::net::TcpStream;

use rmq_client::{Connection, NewMessage, Request};

use crate::support::container::Container;
use crate::support::name_server::NameServer;
use crate::support::ports::Ports;
use crate::support::process::{run_refused, status_field};
use crate::support::{PATIENCE, wait_until};

fn address(ports: &Ports) -> String {
    format!("127.0.0.1:{}", ports.broker())
}

/// Gives the message's offset.
fn send(ports: &Ports, body: &[u8]) -> rmq_client::Result<u64> {
    let mut broker = Connection::connect(&address(ports), PATIENCE)?;
    Ok(broker.send(&NewMessage::new("orders", 0, body))?.queue_offset)
}

/// It may add any broker that was written for it.
fn open_container(names: &NameServer) -> Container {
    Container::new().set("namesrvAddr", names.address()).set("brokerConfigFolder", "brokers")
}

#[track_caller]
fn assert_refused(outcome: rmq_client::Result<()>, expected: &str) {
    let refusal = outcome.unwrap_err().to_string();
    assert!(refusal.contains(expected), "{refusal}");
}

#[test]
fn brokers_come_and_go_with_their_messages_and_leave_nothing_behind() {
    let (names, [a, b]) = (NameServer::new().started(), [(); 2].map(|()| Ports::reserve()));
    let mut container = open_container(&names).set("brokerConfigPaths", "brokers/a.conf");
    container.write_broker("a", &a, "");
    container.write_broker("b", &b, "");
    container.start();
    assert_eq!(names.await_master("a"), address(&a));
    let process = format!("/proc/{}", container.pid());
    let count = |what| fs::read_dir(format!("{process}/{what}")).unwrap().count();
    let resident_kib = || {
        let status = fs::read_to_string(format!("{process}/status")).unwrap();
        status_field(&status, "VmRSS").trim_end_matches(" kB").parse::<u64>().unwrap()
    };
    let (before, mut resident) = (["task", "fd"].map(count), Vec::new());

    for round in 0..12 {
        container.add("b.conf").unwrap();
        assert_eq!(container.running(), ["a:0", "b:0"]);
        assert_eq!(names.await_master("b"), address(&b));
        assert_eq!(send(&b, &[b'.'; 100_000]).unwrap(), round);
        container.remove("b", 0).unwrap();
        assert!(TcpStream::connect(address(&b)).is_err(), "its port is still open");
        names.await_group("b", |group| group.broker_addrs.is_empty().then_some(()));
        resident.push(resident_kib());
    }
    wait_until("its threads and files to go", || count("task") <= before[0] && count("fd") <= before[1]);
    assert!(resident[11] < resident[3] + (16 << 10), "KiB after each round: {resident:?}");
    assert_eq!(send(&a, b"all the while").unwrap(), 0);
    let log = container.log();
    let ready = Vec::from_iter(log.lines().filter(|line| line.contains("rmq-shard is ready")));
    assert_eq!(ready.iter().filter(|line| line.contains("broker{id=DefaultCluster:b:0}")).count(), 12);
    assert_eq!(ready.iter().filter(|line| line.contains("broker{id=DefaultCluster:a:0}")).count(), 1);
}

#[test]
fn a_request_loads_no_file_from_outside_the_folder() {
    let (names, ports) = (NameServer::new(), Ports::reserve());
    let mut container = open_container(&names);
    container.write_broker("a", &ports, "");
    let outside = container.folder().join("brokers-other.conf");
    fs::rename(container.folder().join("brokers/a.conf"), &outside).unwrap();
    std::os::unix::fs::symlink(&outside, container.folder().join("brokers/link.conf")).unwrap();
    container.start();
    for path in
        [outside.to_str().unwrap(), "brokers-other.conf", "../brokers-other.conf", "link.conf", "none", "."]
    {
        assert_refused(container.add(path), "or a file in brokerConfigFolder");
    }
    for update in
        ["brokerConfigFolder=.", "brokerConfigPaths=brokers-other.conf", "storePathRootDir=elsewhere"]
    {
        assert_eq!(container.call(&Request::new(25).body(update)).unwrap_err().code(), Some(16));
    }
    assert_eq!(container.running(), [""; 0]);
}

#[test]
fn a_broker_that_clashes_or_does_not_fit_is_refused_with_the_reason() {
    let (names, [a, b]) = (NameServer::new().started(), [(); 2].map(|()| Ports::reserve()));
    let mut container = open_container(&NameServer::new()).set("maxBrokerCount", 2);
    container.write_broker("a", &a, "");
    container.start();
    container.call(&Request::new(25).body(format!("namesrvAddr={}", names.address()))).unwrap();
    container.add("a.conf").unwrap();
    names.await_master("a");
    for (settings, expected) in [
        ("brokerName=a", "already has DefaultCluster:a:0"),
        (&format!("listenPort={}", a.broker()), "already in use"),
        ("storePathRootDir=a", "is using the store"),
        ("memoryBudget=193MiB", "192 MiB of the container's memoryBudget are left"),
        ("flushDiskType=SOON", "b.conf:6"),
    ] {
        container.write_broker("b", &b, settings);
        assert_refused(container.add("b.conf"), expected);
        assert_eq!(container.running(), ["a:0"]);
    }
    assert_refused(container.remove("b", 0), "only these: DefaultCluster:a:0 (response code 211)");
    container.write_broker("b", &b, "memoryBudget=64MiB");
    container.add("b.conf").unwrap();
    container.write_broker("c", &b, "memoryBudget=64MiB");
    assert_refused(container.add("c.conf"), "maxBrokerCount=2");
    assert_eq!(send(&a, b"unharmed").unwrap(), 0);
}

#[test]
fn a_broker_without_its_disk_stops_alone_and_can_be_added_again() {
    let (names, [a, b]) = (NameServer::new().started(), [(); 2].map(|()| Ports::reserve()));
    let mut container = Container::new()
        .set("namesrvAddr", names.address())
        .set("brokerConfigPaths", "brokers/a.conf:brokers/b.conf");
    container.write_broker("a", &a, "");
    container.write_broker("b", &b, "");
    let [store_a, store_b] = ["a", "b"].map(|name| container.folder().join(name));
    [&store_a, &store_b].iter().for_each(|store| fs::write(store, "not a folder").unwrap());
    assert!(run_refused(&mut container.command()).contains("no broker of brokerConfigPaths could start"));
    fs::remove_file(&store_a).unwrap();
    container.start();
    assert!(container.log().contains("1 of 2 broker(s)"));
    fs::remove_file(&store_b).unwrap();
    container.add("brokers/b.conf").unwrap();
    assert_eq!(send(&b, b"first").unwrap(), 0);

    samples::destroy(&store_b);
    wait_until("the broker to find its disk gone", || {
        let _ = send(&b, &[b'.'; 400_000]);
        container.running() == ["a:0"]
    });
    assert!(container.log().contains("broker{id=DefaultCluster:b:0}: this broker has stopped"));
    assert_eq!(send(&a, b"unharmed").unwrap(), 0);
    fs::remove_file(&store_b).unwrap();
    container.add("brokers/b.conf").unwrap();
    assert_eq!(send(&b, b"on a new disk").unwrap(), 0);
}
