//! `rmq-shard import` on stores that Apache RocketMQ itself wrote, with its own clients on either side.

mod apache;
mod history;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use apache::{Apache, LOG_FILE_BYTES, quiet_java};
use history::{TOPICS, decode, read, send};
use rmq_client::{Connection, Request};
use rmq_wire::body::{SubscriptionGroupConfig, TopicConfig};
use rmq_wire::code::request::{GET_SUBSCRIPTIONGROUP_CONFIG, QUERY_MESSAGE, SEARCH_OFFSET_BY_TIMESTAMP};
use rmq_wire::message::Message;
use rustix::process::Signal;

use crate::java::VERSION_5;
use crate::support::broker::{BROKER_NAME, Broker};
use crate::support::clock::with_clock_ahead;
use crate::support::files::files_under;
use crate::support::name_server::NameServer;
use crate::support::process::{Process, run, run_refused};
use crate::support::wait_until;

/// The broker of 4.9.8 could not be had from Maven.
const VERSION_4: &str = "4.9.7";

#[test]
fn consumers_resume_where_they_were_on_version_5() {
    consumers_resume_where_they_were(VERSION_5);
}

#[test]
fn consumers_resume_where_they_were_on_version_4() {
    consumers_resume_where_they_were(VERSION_4);
}

fn consumers_resume_where_they_were(version: &str) {
    let is_5 = version == VERSION_5;
    let names = NameServer::new().started();
    let mut apache = Apache::start(version, names.address(), |_| String::new());
    let broker = names.broker(2);
    live_on(&apache, &names, version, broker.folder());
    let theirs = &mut apache.connect();
    let queues = TOPICS.iter().flat_map(|&(topic, count)| (0..count).map(move |queue| (topic, queue)));
    let queues = Vec::from_iter(queues.map(|(topic, queue)| (topic, queue, read(theirs, topic, queue, 0))));

    let refusal = run_refused(broker.command().arg("import").arg("--from").arg(apache.store()));
    assert!(refusal.contains("RocketMQ is running"), "{refusal}");
    apache.stop_with(Signal::TERM);
    fs::remove_file(apache.store().join("commitlog/00000000000000000000")).unwrap();
    let waits = match is_5 {
        true => "Delayed: 2. Timers: 1. Half messages: 2. Popped and not acknowledged: 5.",
        false => "Delayed: 2. Timers: 0. Half messages: 2. Popped and not acknowledged: 0.",
    };
    let report = import(&broker, &apache.store(), &[]);
    assert!(
        report.contains(waits) && report.contains("6 messages of a topic Again that was deleted"),
        "{report}"
    );
    assert_eq!(report.matches("note: ").count(), 1, "{report}");

    let mut broker = broker.started();
    let ours = &mut broker.connect();
    for (topic, queue, records) in &queues {
        assert_same_queue(ours, topic, *queue, &decode(records));
    }
    assert_eq!(ours.min_offset("Expired", 0).unwrap(), 30);
    assert_eq!(ours.query_offset("Resuming", "Expired", 0).unwrap(), Some(25));
    let group = Request::new(GET_SUBSCRIPTIONGROUP_CONFIG).field("group", "Resuming");
    assert_eq!(ours.call_json::<SubscriptionGroupConfig>(&group).unwrap().retry_max_times, 7);
    assert_found_by_key_and_time(ours, &decode(&queues[1].2));
    broker.terminate();

    // What RocketMQ saves only now and then may be stale after a crash, but the log alone tells what still waits.
    for name in ["delayOffset.json", "delayOffset.json.bak", "timercheck"] {
        let _ = fs::remove_file(apache.store().join("config").join(name));
    }
    let report = import(&broker, &apache.store(), &["--dry-run"]);
    assert!(report.contains(waits), "{report}");

    let broker = broker.set("transactionCheckInterval", 500).set("transactionCheckMax", 1000);
    let mut broker = with_clock_ahead(broker, 2 * 3600);
    broker.start();
    resume_on(&broker, &names, version);
}

/// Leaves the group `Resuming` behind by ten orders, and something waiting of every kind.
fn live_on(apache: &Apache, names: &NameServer, version: &str, home: &Path) {
    let (theirs, is_5) = (&mut apache.connect(), version == VERSION_5);
    history::fill_first_file(theirs);
    history::make_a_topic_again(theirs);
    if is_5 {
        history::pop_some(theirs);
        history::set_timers(theirs);
    }
    await_routes(names);
    let mut before = application(version, home, &["before", &names.address().to_string()]);
    let fired = is_5.then_some("got Waits timer-fired 0");
    let lines = [
        "got Orders failing 0",
        "got Waits level-1 0",
        "got Waits committed-on-check 0",
        "checked undecided",
    ];
    await_lines(&mut before, lines.into_iter().chain(fired));
    await_caught_up(theirs, "Resuming", &TOPICS[..2]);
    drop(before);
    (0..10).for_each(|number| _ = send(theirs, "Orders", number % 2, &format!("unread-{number}")));
    if is_5 {
        history::pop_a_retry(theirs);
    }
    // RocketMQ makes its entries in the order of its log, and only after it has answered.
    send(theirs, "Again", 0, "again-last");
    wait_until("the last entry", || theirs.max_offset("Again", 0).unwrap() == 3);
    // On a slow machine two checks of one transaction are answered, and RocketMQ commits it again.
    let end = theirs.max_offset("Waits", 0).unwrap();
    theirs.commit_offset("Resuming", "Waits", 0, end).unwrap();
}

fn resume_on(broker: &Broker, names: &NameServer, version: &str) {
    let mut expected = Vec::from_iter((0..10).map(|number| format!("got Orders unread-{number} 0")));
    let waited = ["level-2", "undecided", "immune"].map(|name| format!("got Waits {name} 0"));
    expected.extend(waited.into_iter().chain(["got Orders after 0".into(), "got Orders failing 1".into()]));
    expected.extend(["checked undecided".into(), "checked immune".into()]);
    let (address, mut pop) = (names.address().to_string(), None);
    if version == VERSION_5 {
        let popped = [(1, 1), (3, 1), (4, 1), (6, 2), (7, 1), (8, 0)];
        expected.extend(popped.map(|(number, times)| format!("got Popped pop-{number} {times}")));
        expected.push("got Waits timer-waiting 0".into());
        pop = Some("pop");
    }
    names.await_group(BROKER_NAME, |group| {
        (group.master_address()? == broker.address().to_string()).then_some(())
    });
    await_routes(names);
    let mut after =
        application(version, broker.folder(), &Vec::from_iter(["after", &address].into_iter().chain(pop)));
    await_lines(&mut after, expected.iter().map(String::as_str));
    let ours = &mut broker.connect();
    await_caught_up(ours, "Resuming", &[TOPICS[0], TOPICS[1], TOPICS[5]]);
    pop.inspect(|_| await_caught_up(ours, "Popping", &[TOPICS[2]]));

    // A check may be repeated before its answer is in.
    let (output, mut checks) = (after.stdout(), BTreeSet::new());
    let is_news = |line: &&str| {
        line.starts_with("got ") || (line.starts_with("checked ") && checks.insert(line.to_string()))
    };
    let mut seen = Vec::from_iter(output.lines().filter(is_news));
    seen.sort_unstable();
    expected.sort_unstable();
    assert_eq!(seen, expected);
}

#[test]
fn a_killed_dledger_members_log_is_read() {
    let names = NameServer::new().started();
    let mut apache = Apache::start(VERSION_4, names.address(), |ports| {
        format!(
            "enableDLegerCommitLog=true;dLegerGroup=g;dLegerSelfId=n0;dLegerPeers=n0-127.0.0.1:{}",
            ports.raft()
        )
    });
    names.await_master(BROKER_NAME);
    let theirs = &mut apache.connect();
    theirs.create_topic(&TopicConfig::new("Orders", 1)).unwrap();
    (0..30).for_each(|number| _ = send(theirs, "Orders", 0, &format!("m-{number}{}", " ".repeat(100_000))));
    wait_until("the last entry", || theirs.max_offset("Orders", 0).unwrap() == 30);
    let records = read(theirs, "Orders", 0, 0);
    wait_until("the offsets' file", || apache.store().join("config/consumerOffset.json.bak").exists());
    apache.stop_with(Signal::KILL);
    fs::remove_file(apache.store().join("dledger-n0/data/00000000000000000000")).unwrap();

    let broker = Broker::new(1);
    let report = import(&broker, &apache.store(), &[]);
    assert!(report.contains("did not stop cleanly") && report.contains("Messages: 20."), "{report}");
    let broker = broker.started();
    assert_same_queue(&mut broker.connect(), "Orders", 0, &decode(&records));
}

/// Gives the report of an import that must succeed, and leave every file of the source as it was.
fn import(broker: &Broker, source: &Path, options: &[&str]) -> String {
    let stamps = || {
        let stamp =
            |path| fs::metadata(&path).map(|file| (path, file.len(), file.modified().unwrap())).unwrap();
        Vec::from_iter(files_under(source).into_iter().map(stamp))
    };
    let before = stamps();
    let finished = run(broker.command().arg("import").arg("--from").arg(source).args(options));
    assert!(finished.status.success(), "{}{}", finished.stdout, finished.stderr);
    assert_eq!(stamps(), before);
    finished.stdout
}

/// Ours must have those of `theirs` that were not in the log's first file, and no others.
fn assert_same_queue(ours: &mut Connection, topic: &str, queue: u32, theirs: &[Message]) {
    let kept = &theirs[theirs.partition_point(|message| message.position < LOG_FILE_BYTES)..];
    let first = (theirs.len() - kept.len()) as u64;
    let bounds = (ours.min_offset(topic, queue).unwrap(), ours.max_offset(topic, queue).unwrap());
    assert_eq!(bounds, (first, theirs.len() as u64), "{topic} {queue}");
    let records = read(ours, topic, queue, first);
    let carried = decode(&records);
    assert_eq!(carried.len(), kept.len(), "{topic} {queue}");
    for (&ours, theirs) in carried.iter().zip(kept) {
        let Message { position, store_host, prepared_position, .. } = *theirs;
        assert_eq!(Message { position, store_host, prepared_position, ..ours }, *theirs);
    }
}

fn assert_found_by_key_and_time(ours: &mut Connection, second_queue: &[Message]) {
    let wanted = second_queue.iter().find(|message| message.body == b"batched-7").unwrap();
    let time_ms = wanted.stored_at_ms;
    for key in ["key-batched-7", wanted.property("UNIQ_KEY").unwrap()] {
        let query = Request::new(QUERY_MESSAGE).field("topic", "Orders").field("key", key).field("maxNum", 9);
        let found =
            ours.call_ok(&query.field("beginTimestamp", time_ms).field("endTimestamp", time_ms)).unwrap();
        assert_eq!(Vec::from_iter(decode(&found.body).iter().map(|message| message.body)), [wanted.body]);
    }
    let search = Request::new(SEARCH_OFFSET_BY_TIMESTAMP).field("topic", "Orders").field("queueId", 1);
    let offset: usize = ours.call_ok(&search.field("timestamp", time_ms)).unwrap().number("offset").unwrap();
    assert_eq!(offset, second_queue.partition_point(|message| message.stored_at_ms < time_ms));
}

fn application(version: &str, home: &Path, args: &[&str]) -> Process {
    let options = [
        "-Drocketmq.client.rebalance.waitInterval=500",
        "-Dcom.rocketmq.remoting.client.connect.timeout=30000",
    ];
    Process::spawn(quiet_java(version, home).args(options).arg("migration.Main").args(args))
}

fn await_lines<'a>(application: &mut Process, lines: impl Iterator<Item = &'a str>) {
    for line in lines {
        wait_until(line, || {
            assert_eq!(application.exit_status(), None, "the application has failed");
            application.stdout().lines().any(|printed| printed == line)
        });
    }
}

fn await_routes(names: &NameServer) {
    let mut routes = names.connect();
    TOPICS.iter().for_each(|(topic, _)| wait_until("a route", || routes.route(topic).unwrap().is_some()));
}

fn await_caught_up(broker: &mut Connection, group: &str, topics: &[(&str, u32)]) {
    for &(topic, count) in topics {
        for queue in 0..count {
            wait_until(&format!("{group} to finish queue {queue} of {topic}"), || {
                broker.query_offset(group, topic, queue).unwrap()
                    == Some(broker.max_offset(topic, queue).unwrap())
            });
        }
    }
}
