//! A broker with 100,000 topics and 5,000 groups.

use std::collections::BTreeSet;
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use rmq_wire::code::request::*;
use rmq_wire::code::response::SYSTEM_ERROR;
use rmq_wire::frame::Encoding;

use crate::registration::{accept, grant, topics};
use crate::remoting::listing::Listing;
use crate::remoting::requests::*;
use crate::remoting::{Request, TOPIC, connect, start_with_topic};
use crate::support::broker::Broker;
use crate::support::process::open_file_count;

const TOPICS: usize = 100_000;
const GROUPS: usize = 5_000;

fn topic(number: usize) -> String {
    format!("tenant-{number:06}-events")
}

fn count_files(folder: &Path) -> usize {
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.map(|path| if path.is_dir() { 1 + count_files(&path) } else { 1 }).sum()
}

/// Files in the store, and open descriptors.
fn files(broker: &Broker) -> [usize; 2] {
    [count_files(&broker.store()), open_file_count(broker.pid())]
}

/// Plays a name server until it has heard of every topic, and gives the number of times that it heard of one.
fn hear_of_all(stream: &mut TcpStream) -> usize {
    let (mut unheard, mut mentions) = (BTreeSet::from_iter((0..TOPICS).map(topic)), 0);
    while !unheard.is_empty() {
        let request = grant(stream);
        let names = match request.code {
            REGISTER_TOPIC_IN_NAMESRV => vec![request.field("topic").unwrap().to_owned()],
            _ => topics(&request).topic_config_table.into_keys().collect(),
        };
        assert!(request.body.len() < 8 << 20);
        mentions += names.iter().filter(|name| name.starts_with("tenant-")).count();
        names.iter().for_each(|name| _ = unheard.remove(name));
    }
    mentions
}

#[test]
fn a_hundred_thousand_topics_are_created_registered_and_listed_while_sends_go_on() {
    let name_server = TcpListener::bind("127.0.0.1:0").unwrap();
    let broker = Broker::new(2).set("namesrvAddr", name_server.local_addr().unwrap());
    let (broker, mut admin) = start_with_topic(broker.set("registerNameServerPeriod", 60_000));
    let (mut producer, mut stream) = (connect(&broker), accept(&name_server));
    // It is much the quicker to read in a debug build.
    admin.encoding = Encoding::Binary;
    let (files_before, done) = (files(&broker), AtomicBool::new(false));

    let sent = thread::scope(|scope| {
        let mentions = scope.spawn(|| hear_of_all(&mut stream));
        let sender = scope.spawn(|| {
            let mut sent = 0;
            while !done.load(Ordering::Relaxed) {
                assert_eq!(producer.ok(&send(0, "meanwhile")).number("queueOffset"), sent);
                sent += 1;
                thread::sleep(std::time::Duration::from_millis(10));
            }
            sent
        });
        let work = scope.spawn(|| {
            admin.all_ok((0..TOPICS).map(|number| create_topic(&topic(number), 4)));
            admin.all_ok((0..GROUPS).map(|number| create_group(&format!("team-{number}"))));
            let listed = Listing::of_topics(2000).read_all(&mut admin);
            assert!((0..TOPICS).all(|number| listed.contains(&topic(number))));
            let listed = Listing::of_groups(2000).read_all(&mut admin);
            assert!((0..GROUPS).all(|number| listed.contains(&format!("team-{number}"))));
            let refusal = admin.call(&Request::new(GET_ALL_TOPIC_CONFIG)).expect(SYSTEM_ERROR);
            assert!(refusal.remark().contains("pages"), "{}", refusal.remark());
        });
        let worked = work.join();
        done.store(true, Ordering::Relaxed);
        worked.unwrap();
        // On a slow machine a periodic registration names them once more.
        assert!(mentions.join().unwrap() <= 3 * TOPICS, "a change registered other topics too");
        sender.join().unwrap()
    });
    assert!(sent > 50, "only {sent} sends went through meanwhile");
    assert_eq!(admin.bodies_of(TOPIC, 0).len() as u64, sent);
    for (before, after) in files_before.into_iter().zip(files(&broker)) {
        assert!(after < before + 64, "400,000 idle queues took {} files", after - before);
    }

    drop(stream);
    assert_eq!(
        hear_of_all(&mut accept(&name_server)),
        TOPICS,
        "a name server that restarts hears of each once"
    );
}
