//! What a broker.conf, `--set` and the flags do to the real process.

use std::fs;
use std::io;
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use rmq_client::{Connection, NewMessage, Pull};

use crate::support::PATIENCE;
use crate::support::broker::{BROKER_NAME, Broker};
use crate::support::process::{rmq_shard, run, run_refused};

/// Still loopback, but a listener on 127.0.0.1 does not answer here and one on 0.0.0.0 does.
const OTHER_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);

fn with_file(broker: Broker, contents: impl AsRef<[u8]>) -> Broker {
    fs::write(broker.folder().join("broker.conf"), contents).unwrap();
    broker.arg("-c").arg("broker.conf")
}

fn connect(address: impl ToString) -> Connection {
    Connection::connect(&address.to_string(), PATIENCE).unwrap()
}

/// Whether the broker's, the VIP and the name server's ports answer beyond 127.0.0.1.
fn open_ports(broker: &Broker) -> [bool; 3] {
    [broker.address(), broker.vip_address(), broker.name_server_address()].map(|address| {
        TcpStream::connect(address).expect("every listener answers on 127.0.0.1");
        TcpStream::connect((OTHER_ADDRESS, address.port())).is_ok()
    })
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

#[test]
fn bad_values_stop_the_start_before_the_store_is_touched() {
    let broker = with_file(Broker::new(1), "# comment\nflushDiskType=SYNC\nfileReservedTime=2d\n");
    let broker = broker.set("traceOn", "yes");
    let message = broker.refused_start();
    assert_has(
        &message,
        "broker.conf:2: flushDiskType is \"SYNC\", but must be one of SYNC_FLUSH, ASYNC_FLUSH",
    );
    assert_has(&message, "broker.conf:3: fileReservedTime is \"2d\", but must be a whole number");
    assert_has(&message, "--set: traceOn is \"yes\", but must be true or false");
    assert!(!broker.store().exists());
}

#[test]
fn a_file_that_cannot_be_a_broker_conf_is_refused() {
    assert_has(&Broker::new(1).arg("-c").arg("missing.conf").refused_start(), "cannot read missing.conf");
    assert_has(&with_file(Broker::new(1), b"a\0=\0b\0").refused_start(), "save it as UTF-8");
    assert_has(&with_file(Broker::new(1), vec![b'#'; 2 << 20]).refused_start(), "larger than 1 MiB");
}

#[test]
fn safety_that_cannot_be_given_stops_the_start() {
    for (line, remedy) in [
        ("aclEnable=true ", "correct that or plainAclFile"),
        ("tls.server.keyPath=/k", "set tls.server.certPath too"),
        ("sslEnabled=True\ntls.server.mode=disabled", "remove one of them"),
        ("initAuthenticationUser=x\nauthenticationEnabled=True", "must be {\"username\""),
    ] {
        let message = with_file(Broker::new(1), line).refused_start();
        assert_has(&message, "broker.conf:1: ");
        assert_has(&message, remedy);
    }
}

#[test]
fn an_unavailable_core_is_refused_with_the_remedy() {
    let message = run_refused(rmq_shard().args(["--cores", "100000", "-p"]));
    assert_has(&message, "core 100000 is not available; this process may use ");
    assert_has(&message, "leave --cores out");
}

#[test]
fn print_marks_our_defaults_and_starts_nothing() {
    let broker = with_file(Broker::new(1), "maxMessageSize=1M\ninitAuthenticationUser=hunter2").arg("-p");
    let printed = run(&mut broker.command());
    assert!(printed.status.success(), "{printed:?}");
    assert_has(
        &printed.stdout,
        "# flushDiskType: upstream's default is ASYNC_FLUSH\nflushDiskType=SYNC_FLUSH\n",
    );
    assert_has(&printed.stdout, "\nmaxMessageSize=1048576\n");
    assert!(!format!("{printed:?}").contains("hunter2"));
    assert!(!broker.store().exists());
}

#[test]
fn keys_without_effect_are_each_logged_once() {
    let file = "autoCreateTopicEnabled=false\nmaxTopicLength=48\nsendMessageThreadPoolNums=64\n";
    let log = with_file(Broker::new(1), file).started().log();
    assert_has(&log, "autoCreateTopicEnabled (broker.conf:1; nearest: autoCreateTopicEnable)");
    for key in ["autoCreateTopicEnabled", "maxTopicLength", "sendMessageThreadPoolNums"] {
        assert_eq!(log.matches(key).count(), 1, "{key} in:\n{log}");
    }
}

#[test]
fn older_spellings_in_a_file_from_windows_take_effect() {
    let text = "\u{feff}messageStorePath = ~/older \r\nSyncFlush=FALSE \r\nmessageStoreFlushInterval=50\r\n";
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let broker = with_file(Broker::new(1).unset("storePathRootDir"), utf16).started();
    assert_has(&broker.log(), "ASYNC_FLUSH");
    assert_ne!(fs::read_dir(broker.folder().join("older")).unwrap().count(), 0);
    assert!(!broker.store().exists());
}

#[test]
fn the_logs_can_live_in_a_folder_of_their_own() {
    let mut broker = Broker::new(1).set("storePathCommitLog", "~/logs").started();
    connect(broker.address()).send(&NewMessage::new("t", 0, b"kept")).unwrap();
    broker.terminate();
    assert_ne!(fs::read_dir(broker.folder().join("logs")).unwrap().count(), 0);
    broker.start();
    let pulled = connect(broker.address()).pull(&Pull::new("g", "t", 0, 0)).unwrap();
    assert_eq!(pulled.messages().unwrap()[0].body, b"kept");
}

#[test]
fn without_a_file_everything_stays_on_loopback_and_the_log_says_how_to_open_it() {
    let broker = Broker::new(1).unset("brokerIP1").started();
    assert_eq!(open_ports(&broker), [false; 3]);
    assert_has(&broker.log(), "--listen");
    let cluster = connect(broker.name_server_address()).cluster_info().unwrap();
    assert_eq!(cluster.broker_addr_table[BROKER_NAME].master_address(), Some(&*broker.address().to_string()));
}

#[test]
fn a_file_opens_only_the_ports_that_upstream_would() {
    assert_eq!(open_ports(&with_file(Broker::new(1), "").started()), [true, true, false]);
    assert_eq!(open_ports(&with_file(Broker::new(1), "bindAddress=127.0.0.1").started()), [false; 3]);
    assert_eq!(open_ports(&with_file(Broker::new(1), "namesrvBindAddress=0.0.0.0").started()), [true; 3]);
}

#[test]
fn listen_opens_every_port() {
    assert_eq!(open_ports(&Broker::new(1).arg("--listen").arg("0.0.0.0").started()), [true; 3]);
}

#[test]
fn a_taken_name_server_port_only_warns_when_a_file_left_it_at_its_default() {
    // An address of our own, so that no other user of port 9876 is disturbed.
    let ip = Ipv4Addr::new(127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255));
    let _taken =
        TcpListener::bind((ip, 9876)).inspect_err(|error| assert_eq!(error.kind(), io::ErrorKind::AddrInUse));
    let broker = || Broker::new(1).unset("namesrvListenPort").set("namesrvBindAddress", ip);

    assert_has(&broker().refused_start(), "9876");
    assert_has(&with_file(broker(), "namesrvListenPort=9876").refused_start(), "9876");
    let log = with_file(broker(), "").started().log();
    assert!(log.lines().any(|line| line.contains("WARN") && line.contains("9876")), "{log}");
}

#[test]
fn clients_reach_the_broker_at_its_advertised_host_and_port() {
    let outer = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let outer_address = outer.local_addr().unwrap();
    let broker =
        Broker::new(1).set("brokerIP1", "localhost").set("advertisedPort", outer_address.port()).started();
    let forwarded = forward(outer, broker.address());

    let sent = run(rmq_shard()
        .args(["send", "t", "-q", "0", "hello", "-n"])
        .arg(broker.name_server_address().to_string()));
    assert!(sent.status.success(), "{sent:?}");
    assert_eq!(forwarded.try_iter().count(), 1);
    let route = connect(broker.name_server_address()).route("t").unwrap().unwrap();
    assert_eq!(route.master_address(BROKER_NAME), Some(&*format!("localhost:{}", outer_address.port())));
    let pulled = connect(broker.address()).pull(&Pull::new("g", "t", 0, 0)).unwrap();
    assert_eq!(pulled.messages().unwrap()[0].store_host, outer_address);
}

/// Plays a port mapping, and reports each connection that it carries.
fn forward(listener: TcpListener, target: SocketAddr) -> Receiver<()> {
    let (report, reports) = mpsc::channel();
    let pump = |mut from: TcpStream, mut to: TcpStream| {
        thread::spawn(move || {
            let _ = io::copy(&mut from, &mut to);
            let _ = to.shutdown(Shutdown::Write);
        })
    };
    thread::spawn(move || {
        for outer in listener.incoming().map_while(Result::ok).take_while(|_| report.send(()).is_ok()) {
            let inner = TcpStream::connect(target).unwrap();
            pump(outer.try_clone().unwrap(), inner.try_clone().unwrap());
            pump(inner, outer);
        }
    });
    reports
}

#[test]
fn the_settings_reference_is_what_the_code_says() {
    let printed = run(rmq_shard().arg("settings")).stdout;
    let page = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/settings.md")).unwrap();
    assert!(printed.contains("| `flushDiskType` | `SYNC_FLUSH` (upstream: `ASYNC_FLUSH`) |"), "{printed}");
    assert!(printed == page, "docs/settings.md is stale; run `cargo run -- settings > docs/settings.md`");
}
