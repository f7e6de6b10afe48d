//! Light queues: what is stored, what a crash or a repair leaves, and how they expire.

use std::collections::BTreeSet;
use std::fs;

use rmq_wire::code::request::*;
use rmq_wire::code::response::*;

use crate::numbered::*;
use crate::remoting::requests::*;
use crate::remoting::{Connection, GROUP, Request, TOPIC, connect, start_with_topic};
use crate::store_tools::{assert_sound, dump, locate, zero};
use crate::support::broker::Broker;
use crate::support::files::files_ending;
use crate::support::process::{rmq_shard, run};
use crate::support::wait_until;

crate::on_one_and_two_shards!(
    a_message_is_stored_once_and_is_in_each_of_its_queues_after_a_crash,
    an_expired_queue_is_forgotten_and_never_uses_an_offset_again,
);

fn names(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("%LMQ%device/{number}/+")).collect()
}

fn dispatch(queue: u32, body: impl Into<Vec<u8>>, names: &[String]) -> Request {
    send(queue, body).with("properties", format!("INNER_MULTI_DISPATCH\u{1}{}\u{2}", names.join(",")))
}

impl Connection {
    /// Each message's offset and the first word of its body.
    fn read_light(&mut self, name: &str) -> Vec<(u64, String)> {
        let (mut found, mut next) = (Vec::new(), 0);
        loop {
            let reply = self.call(&pull(0, next).with("topic", name));
            match reply.code() {
                PULL_NOT_FOUND => return found,
                SUCCESS | PULL_RETRY_IMMEDIATELY | PULL_OFFSET_MOVED => {
                    next = reply.number("nextBeginOffset")
                }
                code => panic!("a pull was answered {code}: {}", reply.remark()),
            }
            let word = |body: String| body.split('.').next().unwrap().to_owned();
            let offsets = Vec::from_iter(reply.messages().iter().map(|message| message.queue_offset));
            found.extend(offsets.into_iter().zip(reply.bodies().into_iter().map(word)));
        }
    }

    fn light_bodies(&mut self, name: &str) -> Vec<String> {
        self.read_light(name).into_iter().map(|(_, body)| body).collect()
    }
}

/// It takes a sixteenth of a small segment.
fn large(word: &str) -> String {
    word.to_owned() + &".".repeat(BODY_BYTES)
}

fn a_message_is_stored_once_and_is_in_each_of_its_queues_after_a_crash(shards: usize) {
    let (mut broker, mut connection) = start_with_topic(small_broker(shards));
    let names = names(40);
    for number in 0..40 {
        connection.ok(&dispatch(number as u32 % 2, large(&format!("m{number}")), &names[number..]));
    }
    connection.ok(&commit(0, 3).with("topic", &names[7]).with("consumerGroup", "%LMQ%client"));
    wait_until("an index", || !files_ending(&broker.store(), ".index").is_empty());

    for lost in [&[][..], &[".index", ".snapshot"]] {
        broker.kill();
        assert_sound(&broker.store());
        assert_eq!(dump(&broker.store(), &[]).len(), 40, "the store has each message once");
        lost.iter()
            .flat_map(|suffix| files_ending(&broker.store(), suffix))
            .for_each(|it| fs::remove_file(it).unwrap());
        broker.start();
        connection = connect(&broker);
        for last in [0, 7, 20, 39] {
            let expected = Vec::from_iter((0..=last).map(|number| (number, format!("m{number}"))));
            assert_eq!(connection.read_light(&names[last as usize]), expected);
        }
        let offset = committed(0).with("topic", &names[7]).with("consumerGroup", "%LMQ%client");
        assert_eq!(connection.ok(&offset).number("offset"), 3);
    }
    assert_eq!(connection.read_light("%LMQ%never-named"), []);
}

fn an_expired_queue_is_forgotten_and_never_uses_an_offset_again(shards: usize) {
    let every_hour = Vec::from_iter((0..24).map(|hour| hour.to_string())).join(";");
    let (mut broker, mut connection) = start_with_topic(small_broker(shards));
    let names = names(6);
    connection.all_ok((0..3).map(|_| dispatch(0, "old", &names)));
    connection.ok(&commit(0, 2).with("topic", &names[0]));
    connection.all_ok((0..80).map(|number| send(number % 2, large("filler"))));

    broker.kill();
    let mut broker = broker.set("fileReservedTime", 0).set("deleteWhen", every_hour).started();
    let mut connection = connect(&broker);
    wait_until("the expiry", || names.iter().all(|name| connection.offsets(name, 0) == (0..0)));
    let offset = committed(0).with("topic", &names[0]).with("setZeroIfNotFound", false);
    wait_until("the offset to go", || connection.call(&offset).code() == QUERY_NOT_FOUND);

    broker.kill();
    assert_sound(&broker.store());
    let broker = broker.set("fileReservedTime", 72).started();
    let mut connection = connect(&broker);
    let waiting = connection.post(&long_poll(0, 0, 600_000).with("topic", &names[1]));
    connection.ok(&dispatch(1, "new", &names));
    assert_eq!(connection.reply_to(waiting).expect(SUCCESS).bodies(), ["new"]);
    for name in &names {
        assert_eq!(connection.read_light(name), [(3, "new".into())]);
    }
}

#[test]
fn a_waiting_message_comes_when_it_is_due_and_a_retry_does_not_come_again() {
    let (_broker, mut connection) = start_with_topic(Broker::new(2));
    let name = "%LMQ%a";
    let waiting = connection.post(&long_poll(0, 0, 600_000).with("topic", name));
    let properties =
        format!("INNER_MULTI_DISPATCH\u{1}{name},{name}\u{2}TIMER_DELAY_MS\u{1}300\u{2}TAGS\u{1}late");
    connection.ok(&send(3, "timer").with("properties", properties));
    let reply = connection.reply_to(waiting).expect(SUCCESS);
    let [message] = reply.messages()[..] else { panic!("one message") };
    assert_eq!((message.topic, message.queue_id, message.body), (TOPIC, 3, &b"timer"[..]));
    assert_eq!(message.property("INNER_MULTI_QUEUE_OFFSET"), Some("0,0"));

    let back = Request::new(CONSUMER_SEND_MSG_BACK).with("group", GROUP).with("delayLevel", -1);
    connection.ok(&back.with("offset", message.position));
    let item = format!("INNER_MULTI_DISPATCH\u{1}{name}");
    connection.ok(&send(0, batch_body(&["one", "two"], &item)).with("batch", true));
    assert_eq!(connection.light_bodies(name), ["timer", "one", "two"]);
    assert_eq!(
        connection.ok(&pull(0, 0).with("topic", name).with("subscription", "late")).bodies(),
        ["timer"]
    );
}

#[test]
fn a_message_that_has_gone_from_its_topic_is_a_gap() {
    let (_broker, mut connection) = start_with_topic(Broker::new(2));
    let names = names(1);
    connection.ok(&topic_keeping("brief", "200ms"));
    ["deleted", "secret"].iter().for_each(|topic| _ = connection.ok(&create_topic(topic, 1)));
    for topic in ["brief", "deleted", TOPIC, "secret"] {
        connection.ok(&dispatch(0, topic, &names).with("topic", topic));
    }
    connection.ok(&delete_topic("deleted"));
    connection.ok(&create_topic("secret", 1).with("attributes", "+sensitivity=confidential"));
    wait_until("the gaps", || connection.read_light(&names[0]) == [(2, TOPIC.into())]);
    let refused =
        connection.call(&dispatch(0, "more", &names).with("topic", "secret")).expect(MESSAGE_ILLEGAL);
    assert!(refused.remark().contains("feeds no light queues"), "{}", refused.remark());
}

#[test]
fn bad_names_are_refused_and_nothing_is_stored() {
    let (_broker, mut connection) = start_with_topic(Broker::new(2));
    let long = format!("%LMQ%{}", "n".repeat(1020));
    for (list, remedy) in [
        ("%LMQ%a,b", "start it with %LMQ%"),
        ("%LMQ%a,", "start it with %LMQ%"),
        ("%LMQ%a\n", "no comma or control"),
        (&long, "at most 1024"),
        ("%LMQ%$other$a", "lite topic of another topic"),
    ] {
        let refused = connection.call(&dispatch(0, "m", &[list.into()])).expect(MESSAGE_ILLEGAL);
        assert!(refused.remark().contains(remedy), "{}", refused.remark());
    }
    for (request, remedy) in [
        (
            send_batch(0, &["m"]).with("properties", "INNER_MULTI_DISPATCH\u{1}%LMQ%a"),
            "on each of its messages",
        ),
        (send(0, "m").with("topic", "%LMQ%a"), "needs no creation"),
        (create_topic("%LMQ%a", 1), "needs no creation"),
        (pull(1, 0).with("topic", "%LMQ%a"), "has no queue 1"),
    ] {
        let refused = connection.call(&request);
        assert!(refused.code() != SUCCESS && refused.remark().contains(remedy), "{}", refused.remark());
    }
    assert_eq!((connection.offsets(TOPIC, 0), connection.offsets("%LMQ%a", 0)), (0..0, 0..0));
}

#[test]
fn queues_stay_where_they_are_when_cores_are_added() {
    let (mut broker, mut connection) = start_with_topic(Broker::new(1));
    let names = names(20);
    connection.ok(&dispatch(0, "before", &names));
    broker.kill();
    broker.use_cores(2);
    broker.start();
    let mut connection = connect(&broker);
    connection.ok(&create_topic("wide", 2));
    (0..2).for_each(|queue| _ = connection.ok(&dispatch(queue, "after", &names).with("topic", "wide")));
    names.iter().for_each(|name| assert_eq!(connection.light_bodies(name), ["before", "after", "after"]));
}

#[test]
fn a_repair_leaves_a_gap_for_a_lost_message_and_skips_the_offsets_of_lost_pointers() {
    let (mut broker, mut connection) = start_with_topic(small_broker(1));
    let names = names(3);
    for word in ["<first>", "<lost>", "<third>", "<unlisted>"] {
        connection.ok(&dispatch(0, word, &names));
    }
    connection.ok(&send(0, "<last>"));
    broker.terminate();
    let (path, byte) = locate(&broker.store(), "<lost>");
    zero(&path, byte..byte + 6);
    let ((_, start), (_, end)) = (locate(&broker.store(), "<unlisted>"), locate(&broker.store(), "<last>"));
    // Its pointer lies between the two.
    let pointer = fs::read(&path).unwrap()[start..end].windows(8).position(|it| it == [0xFF; 8]).unwrap();
    zero(&path, start + pointer..start + pointer + 8);
    let repaired = run(rmq_shard().args(["store", "repair", "--yes"]).arg(broker.store()));
    assert!(repaired.status.success(), "{repaired:?}");

    broker.start();
    let mut connection = connect(&broker);
    connection.ok(&dispatch(0, "<new>", &names));
    for name in &names {
        let (offsets, bodies): (Vec<_>, BTreeSet<_>) = connection.read_light(name).into_iter().unzip();
        assert!(offsets[..2] == [0, 2] && offsets[2..].iter().all(|&offset| offset > 3), "{offsets:?}");
        assert!(["<first>", "<third>", "<new>"].iter().all(|&body| bodies.contains(body)), "{bodies:?}");
    }
}
