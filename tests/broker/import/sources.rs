//! Sources that are damaged, were left by a crash, or have parts that are not read.

use std::fs;

use rmq_client::Request;
use rmq_wire::code::request::{GET_MAX_OFFSET, POP_MESSAGE};
use rmq_wire::message::Message;

use super::forged::{FILE_BYTES, Forged};
use super::{assert_says, contents, small_segments, succeed};
use crate::support::broker::BROKER_NAME;
use crate::support::files::files_under;
use crate::support::process::{run, run_refused};
use crate::support::security::{connect, operator};
use crate::support::wait_until;

/// Of a message from an IPv4 host.
const QUEUE_OFFSET_END: u64 = 28;
const BODY_AT: u64 = 88;

#[test]
fn damage_is_named_by_file_and_byte_and_passed_only_on_request() {
    let mut source = Forged::new(&["t"]);
    let positions = Vec::from_iter((0..8).map(|number| source.add("t", 0, &format!("m{number}"))));
    (0..25).for_each(|_| _ = source.add("t", 1, &" ".repeat(100_000)));
    source.add("t", 0, "m8");
    source.patch(positions[1] + BODY_AT, b"X");
    source.patch(positions[3], &[0xFF; 20]);
    source.patch(positions[5] + QUEUE_OFFSET_END - 1, &[99]);
    fs::remove_file(source.log_file(FILE_BYTES)).unwrap();

    let broker = small_segments(1);
    let refused = run(&mut source.import(&broker));
    assert!(!refused.status.success() && !broker.store().exists());
    assert_says(&refused.stderr, &["nothing was written", "--allow-loss"]);
    let at = |index: usize, what| {
        format!("loss: {}, byte {}: {what}", source.log_file(0).display(), positions[index])
    };
    assert_says(
        &refused.stdout,
        &[
            &at(1, "a message's body fails its checksum"),
            &at(3, "no message starts there"),
            &at(5, "t has no place for this message at offset 99 of queue 0"),
            "queue 0: the log has no whole message for the offsets 5 to 5",
            "loss: CommitLog offset 1048576: a file is missing",
            "queue 1: the log has no whole message for the offsets 10 to 19",
        ],
    );
    assert_says(&succeed(source.import(&broker).arg("--allow-loss")), &["Messages: 21.", "offsets 10 to 19"]);
    assert_eq!(contents(&broker.started(), "t", 0), ["0:m0", "2:m2", "4:m4", "6:m6", "7:m7", "8:m8"]);
}

#[test]
fn after_a_crash_the_unlisted_tail_is_carried_and_a_torn_write_is_not() {
    let mut source = Forged::new(&["t"]);
    // The topic was deleted and made again, and one of its queues has had no entry since.
    source.lists = false;
    [1, 0, 1].iter().for_each(|&queue| _ = source.add("t", queue, "deleted"));
    (0..2).for_each(|queue| source.start_queue_at("t", queue, 0));
    source.add("t", 1, "first of its queue");
    source.lists = true;
    source.add("t", 0, "listed");
    source.lists = false;
    source.add("t", 0, "unlisted");
    let torn = source.add("t", 0, "torn");
    source.patch(torn + 40, &[0; 60]);
    source.write("abort", "");
    // The crash came while the offsets were being saved. An editor has been at the older copy.
    source.write("config/consumerOffset.json", r#"{"offsetTable":{"t@g":{0:"#);
    source.write(
        "config/consumerOffset.json.bak",
        "\u{feff}{\"offsetTable\":{\r\n\"t@g\":{0:3},\"t@gone\":{1:1}}}\r\n",
    );

    let broker = small_segments(2);
    let report = succeed(&mut source.import(&broker));
    assert_says(
        &report,
        &["did not stop cleanly", "older copy", "a crash cut short", "g stood at 3", "resumes at 2"],
    );
    assert_says(&report, &["3 messages of a topic t that was deleted"]);
    let broker = broker.started();
    assert_eq!(contents(&broker, "t", 0), ["0:listed", "1:unlisted"]);
    assert_eq!(contents(&broker, "t", 1), ["0:first of its queue"]);
    assert_eq!(broker.connect().query_offset("g", "t", 0).unwrap(), Some(2));
    assert_eq!(broker.connect().query_offset("gone", "t", 1).unwrap(), Some(1));
}

#[test]
fn without_consume_queues_the_log_alone_gives_the_queues() {
    let mut source = Forged::new(&["t", "spent"]);
    source.lists = false;
    source.start_queue_at("t", 0, 500);
    source.start_queue_at("t", 1, 7);
    for (topic, queue, body) in
        [("t", 0, "kept"), ("t", 1, "earlier"), ("deleted", 0, "gone"), ("t", 5, "shrunk")]
    {
        source.add(topic, queue, body);
    }
    source.start_queue_at("t", 1, 0);
    source.add("t", 1, "later");
    source.set_offsets(r#""spent@g":{0:40}"#);
    let broker = small_segments(2);
    fs::rename(source.path("commitlog"), broker.folder().join("elsewhere")).unwrap();

    let report = succeed(source.import(&broker).args(["--commit-log", "elsewhere"]));
    assert_says(&report, &["worked out from the log", "1 messages of a topic deleted", "Messages: 3."]);
    let broker = broker.started();
    assert_eq!([0, 1].map(|queue| contents(&broker, "t", queue)), [["500:kept"], ["0:later"]]);
    let connection = &mut broker.connect();
    assert_eq!(connection.max_offset("spent", 0).unwrap(), 40);
    let mut topic = connection.topic_config("t").unwrap().unwrap();
    assert_eq!(std::mem::replace(&mut topic.read_queue_nums, 6), 2);
    connection.create_topic(&topic).unwrap();
    assert_eq!(contents(&broker, "t", 5), ["0:shrunk"]);
}

#[test]
fn all_that_is_not_read_is_named() {
    let (mut source, broker) = (Forged::new(&[]), small_segments(1));
    let topics = r#"{"topicConfigTable":{"a b\u001b":{},
        "compacted":{"attributes":{"cleanup.policy":"COMPACTION","reserve.time":"5"}}}}"#;
    source.write("config/topics.json", topics);
    source.add("a.b", 0, "m");
    source.add("OFFSET_MOVED_EVENT", 0, "m");
    source.add("%LMQ%light", 0, "m");
    source.add_with("SCHEDULE_TOPIC_XXXX", 0, "m", "REAL_TOPIC=deleted REAL_QID=0");
    source.add_with("SCHEDULE_TOPIC_XXXX", 0, "m", "REAL_TOPIC=compacted REAL_QID=-1");
    source.write("config/subscriptionGroup.json", r#"{"forbiddenTable":{"g":{"compacted":4}}}"#);
    source.write("config/topicQueueMapping.json", r#"{"topicQueueMappingInfoMap":{"static":{"epoch":1}}}"#);
    for folder in ["kvStore", "config/users", "config/acls", "config/rdb"] {
        source.write(&format!("{folder}/CURRENT"), "");
    }
    let parts = [
        r"note: the topic a b\u{1b} is not carried",
        "loss: the topic a.b is not carried, with its 1 messages",
        "loss: the light queue %LMQ%light",
        "loss: static is a static topic",
        "it names no queue",
        "POP's state in RocksDB",
        "offsets in RocksDB are not read",
        "users are not carried",
        "access rules are not carried",
        "compacted goes without its attribute reserve.time",
        "g is no longer barred from compacted",
        "1 messages of RocketMQ's own topic OFFSET_MOVED_EVENT",
        "1 messages wait for the topic deleted",
    ];
    assert_says(&succeed(source.import(&broker).args(["--dry-run", "--allow-loss"])), &parts);

    fs::remove_dir_all(source.path("commitlog")).unwrap();
    assert_says(&run_refused(&mut source.import(&broker)), &["--commit-log"]);
    source.write("config/topics.json", "{]");
    assert_says(&run_refused(&mut source.import(&broker)), &["topics.json: it is not the JSON"]);
    fs::remove_file(source.path("config/topics.json")).unwrap();
    assert_says(&run_refused(&mut source.import(&broker)), &["rocksDBConfigToJson"]);
    fs::remove_dir_all(source.path("config")).unwrap();
    assert_says(&run_refused(&mut source.import(&broker)), &["has no config/topics.json"]);
}

/// Some waits of each kind, among messages that nothing tells apart.
fn source_with_twins() -> Forged {
    let mut source = Forged::new(&["t", "popped", "%RETRY%g+popped"]);
    let (bound, slot) = ("REAL_TOPIC=t REAL_QID=0", format!("TIMER_OUT_MS={}", source.now_ms));
    // Of three, the last was delivered, as both the saved offset and the log show.
    [2, 2, 0].iter().for_each(|&level| _ = source.add_with("SCHEDULE_TOPIC_XXXX", level, "level", bound));
    source.add_with("t", 0, "level", bound);
    source.write("config/delayOffset.json", r#"{"offsetTable":{1:1}}"#);
    // Two whose first copies have expired were stored again, and then one of them again.
    for rolls in [1, 1, 2] {
        source.add_with(
            "rmq_sys_wheel_timer",
            0,
            "timer",
            &format!("{bound} {slot} TIMER_ROLL_TIMES={rolls}"),
        );
    }
    source.add_with("rmq_sys_wheel_timer", 0, "timer", &format!("{bound} {slot} TIMER_ROLL_LABEL=R"));
    // One was delivered early, as those in RocksDB can be.
    let soon = format!("TIMER_OUT_MS={}", source.now_ms + 900);
    source.add_with("rmq_sys_wheel_timer", 0, "early", &format!("REAL_TOPIC=t REAL_QID=1 {soon}"));
    source.add_with("t", 1, "early", &soon);
    // Of two that were checked once, the first was rolled back by its first copy's offset.
    for checks in ["", "", "TRANSACTION_CHECK_TIMES=1", "TRANSACTION_CHECK_TIMES=1"] {
        source.add_with("RMQ_SYS_TRANS_HALF_TOPIC", 0, "half", &format!("{bound} PGROUP=p {checks}"));
    }
    source.add("RMQ_SYS_TRANS_OP_HALF_TOPIC", 0, "0,");
    // One was stored again for a check that its verdict had overtaken.
    source.add_with("RMQ_SYS_TRANS_HALF_TOPIC", 0, "overtaken", bound);
    source.add("RMQ_SYS_TRANS_OP_HALF_TOPIC", 0, "4,");
    source.add_with(
        "RMQ_SYS_TRANS_HALF_TOPIC",
        0,
        "overtaken",
        &format!("{bound} TRANSACTION_CHECK_TIMES=1"),
    );
    // Of two that RocksDB has indexed, one has its verdict.
    let indexed = [(); 2].map(|()| source.add_with("RMQ_SYS_ROCKSDB_TRANS_HALF_TOPIC", 0, "indexed", bound));
    source.add_with("RMQ_SYS_ROCKSDB_TRANS_OP_HALF_TOPIC", 0, "", &format!("TRANS_OFFSET={}", indexed[1]));
    // Three are to be retried, of which two still have their originals.
    (0..2).for_each(|_| _ = source.add("popped", 0, "twin"));
    (0..3).for_each(|_| _ = source.add("%RETRY%g+popped", 0, "twin"));
    (0..3).for_each(|number| _ = source.add("popped", 1, &format!("batch{number}")));
    let receive = r#""t":"popped","c":"g","q":1,"so":0,"pt":5"#;
    source.add_with("rmq_sys_REVIVE_LOG_c", 0, &format!(r#"{{{receive},"it":9,"n":3,"bm":1}}"#), "TAGS=ck");
    source.add_with("rmq_sys_REVIVE_LOG_c", 0, &format!(r#"{{{receive},"aol":[2]}}"#), "TAGS=bAck");
    source.set_offsets(r#""popped@g":{0:2,1:3}"#);
    source
}

#[test]
fn identical_messages_each_keep_their_own_fate() {
    let broker = small_segments(2);
    let report = succeed(&mut source_with_twins().import(&broker));
    let totals = "Delayed: 2. Timers: 2. Half messages: 2. Popped and not acknowledged: 4.";
    assert_says(&report, &[totals, "1 retries that g was to pop have no original left in popped"]);
    let broker = broker.started();
    wait_until("the overdue messages", || {
        contents(&broker, "t", 0).len() >= 5 && !contents(&broker, "%RETRY%g", 0).is_empty()
    });
    assert_eq!(contents(&broker, "t", 0), ["0:level", "1:timer", "2:timer", "3:level", "4:level"]);
    assert_eq!(contents(&broker, "%RETRY%g", 0), ["0:twin"]);

    let pop =
        Request::new(POP_MESSAGE).field("consumerGroup", "g").field("topic", "popped").field("queueId", -1);
    let pop =
        pop.field("maxMsgNums", 32).field("invisibleTime", 60_000).field("pollTime", 0).field("initMode", 0);
    let reply = broker.connect().call_ok(&pop.field("bornTime", 0)).unwrap();
    let mut records = &reply.body[..];
    let popped = std::iter::from_fn(|| Message::decode(&mut records));
    let mut popped = Vec::from_iter(popped.map(|message| (message.queue_id, message.queue_offset)));
    popped.sort_unstable();
    assert_eq!(popped, [(0, 0), (0, 1), (1, 1)]);
}

#[test]
fn no_bytes_in_the_source_panic_the_import_or_spoil_the_new_store() {
    let (source, broker, seed) = (source_with_twins(), small_segments(1), fastrand::u64(..));
    let (files, mut random) = (files_under(&source.path("")), fastrand::Rng::with_seed(seed));
    let rounds = std::env::var("IMPORT_ROUNDS").map_or(20, |rounds| rounds.parse().unwrap());
    for round in 0..rounds {
        let path = if random.u8(..4) > 0 { &source.log_file(0) } else { random.choice(&files).unwrap() };
        let whole = fs::read(path).unwrap();
        let (mut spoilt, used) = (whole.clone(), whole.len().min(source.end as usize));
        for _ in 0..random.usize(1..12) {
            spoilt[random.usize(..used)] = random.choice([0, 1, 0x7F, 0x80, 0xFF, b'9', b'-']).unwrap();
        }
        spoilt.truncate(if random.u8(..8) == 0 { random.usize(..used) } else { usize::MAX });
        fs::write(path, spoilt).unwrap();
        let finished = run(source.import(&broker).arg("--allow-loss"));
        let is_refusal = finished.status.code() == Some(1) && !broker.store().exists();
        assert!(finished.status.success() || is_refusal, "seed {seed}, round {round}: {}", finished.stderr);
        let _ = fs::remove_dir_all(broker.store());
        fs::write(path, whole).unwrap();
    }
}

#[test]
fn a_static_topic_keeps_its_logical_offsets() {
    let mut source = Forged::new(&["t"]);
    source.add("t", 0, "m");
    let mapping = |broker: &str| {
        let item =
            format!(r#"{{"bname":"{broker}","endOffset":-1,"gen":1,"logicOffset":20000,"queueId":0}}"#);
        let detail = format!(
            r#""bname":"{broker}","epoch":5,"topic":"t","totalQueues":4,"hostedQueues":{{3:[{item}]}}"#
        );
        format!(r#"{{"topicQueueMappingInfoMap":{{"t":{{{detail}}}}}}}"#)
    };
    let broker = small_segments(1);
    source.write("config/topicQueueMapping.json", mapping("another"));
    assert_says(
        &run(&mut source.import(&broker)).stdout,
        &["loss: t is a static topic", "set brokerName=another"],
    );

    source.write("config/topicQueueMapping.json", mapping(BROKER_NAME));
    succeed(&mut source.import(&broker));
    let broker = broker.started();
    let end = Request::new(GET_MAX_OFFSET).field("topic", "t").field("queueId", 3);
    assert_eq!(broker.connect().call(&end).unwrap().field("offset"), Some("20001"));
    let route = connect(broker.name_server_address(), &operator()).route("t").unwrap().unwrap();
    assert_eq!(route.topic_queue_mapping_by_broker[BROKER_NAME].curr_id_map, [(3, 0)].into());
}
