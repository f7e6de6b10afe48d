//! An Apache RocketMQ store. Its parts are the files of [`FILES`], and then its messages, which get their sizes,
//! positions, checksums and entries in their queues. What the survey accepts must be copied and verified.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use rmq_broker::Settings;
use rmq_import::{Plan, Source};
use rmq_wire::message::batch::BatchItem;
use rmq_wire::message::{Message, sys_flag};

use super::stage::{cores, settings, store_folder};
use crate::input::{join, message, parts, properties, scratch, write_file};

/// An empty part is a file that is missing.
const FILES: [&str; 9] = [
    "config/topics.json",
    "config/subscriptionGroup.json",
    "config/consumerOffset.json",
    "config/delayOffset.json",
    "config/topicQueueMapping.json",
    "config/messageRequestMode.json",
    "config/timercheck",
    "checkpoint",
    "abort",
];
/// A message with this flag has no entry in its queue.
const UNLISTED: i32 = 1;
/// The copy takes far longer than the survey.
const COPIED_ONE_IN: u32 = 8;

static SETTINGS: LazyLock<Settings> =
    LazyLock::new(|| rmq_shard::fuzzing::broker_settings(&cores(), &settings(&store_folder())).unwrap());

pub fn play(input: &[u8]) -> bool {
    let (root, mut parts, mut log) = (scratch(), parts(input), Vec::new());
    let mut files =
        BTreeMap::from_iter(FILES.map(String::from).into_iter().zip(parts.by_ref().map(Vec::from)));
    for part in parts {
        let record = [&(part.len() as u32).to_be_bytes(), part.get(4..).unwrap_or_default()].concat();
        let Some(message) = Message::decode(&mut &record[..]) else {
            log.extend_from_slice(part);
            continue;
        };
        let position = log.len() as u64;
        Message { position, ..message }.encode(&mut log);
        let is_named = rmq_wire::name::check_topic(message.topic).is_ok();
        if message.flag != UNLISTED && is_named && message.queue_offset < 100 {
            let name = format!("consumequeue/{}/{}/{:020}", message.topic, message.queue_id, 0);
            let (queue, at) = (files.entry(name).or_default(), 20 * message.queue_offset as usize);
            queue.resize(queue.len().max(at + 20), 0);
            let entry = [&position.to_be_bytes()[..], &record[..4], &message.born_at_ms.to_be_bytes()];
            queue[at..at + 20].copy_from_slice(&entry.concat());
        }
    }
    files.insert(format!("commitlog/{:020}", 0), log);
    for (name, bytes) in files.iter().filter(|(_, bytes)| !bytes.is_empty()) {
        write_file(&root.path().join(name), bytes);
    }

    let target = crc32fast::hash(input).is_multiple_of(COPIED_ONE_IN).then(store_folder);
    let store_root = target.as_ref().map(|target| target.path().into()).unwrap_or_default();
    let survey =
        |source| Plan::survey(source, Settings { store_root, ..SETTINGS.clone() }, &mut |_, _, _| ());
    let Ok(plan) = Source::open(root.path(), &[]).and_then(survey) else { return false };
    let is_whole = plan.findings.loss_count() == 0;
    if target.is_some() {
        plan.carry_out(&mut |_, _, _| ()).map(drop).unwrap();
    }
    is_whole
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mapping = r#"{"bname":"b","epoch":5,"topic":"s","totalQueues":4,"hostedQueues":{3:[{"bname":"b","gen":1,"logicOffset":20000}]}}"#;
    let times = [1_600_000_000_000_i64, 1_600_000_000_000, 0].map(i64::to_be_bytes);
    let files = [
        r#"{"topicConfigTable":{"t":{"readQueueNums":2,"writeQueueNums":2,"attributes":{"queue.type":"SimpleCQ"}},"s":{},"%RETRY%g+t":{}}}"#.into(),
        r#"{"subscriptionGroupTable":{"g":{"retryMaxTimes":3}},"forbiddenTable":{"g":{"t":4}}}"#.into(),
        r#"{"offsetTable":{"t@g":{0:2,1:0}}}"#.into(),
        r#"{"offsetTable":{1:0}}"#.into(),
        format!(r#"{{"topicQueueMappingInfoMap":{{"s":{mapping}}}}}"#).into(),
        r#"{"messageRequestModeMap":{"t":{"g":{"mode":"POP","popShareQueueNum":1}}}}"#.into(),
        times.as_flattened().to_vec(),
        times.as_flattened().to_vec(),
        Vec::new(),
    ];
    let mut batch = Vec::new();
    BatchItem { flag: 0, body: b"item", properties: b"UNIQ_KEY\x01k" }.encode(&mut batch);
    let record = |topic, queue_offset, pairs: &str, body: &[u8]| {
        let (mut record, properties) = (Vec::new(), &properties(pairs));
        let sys_flag = if pairs.starts_with("INNER_NUM") { sys_flag::INNER_BATCH_MASK } else { 0 };
        Message { queue_offset, sys_flag, ..message(topic, properties, body) }.encode(&mut record);
        record
    };
    let waiting = |topic, offset, more: &str| {
        record(topic, offset, &format!("REAL_TOPIC=t;REAL_QID=0;{more}"), b"waits")
    };
    let popped = |offset, tag, json: &str| {
        let body = format!(r#"{{"t":"t","c":"g","q":0,"so":0,"pt":5,{json}}}"#);
        record("rmq_sys_REVIVE_LOG_c", offset, tag, body.as_bytes())
    };
    let plain = [
        record("t", 0, "KEYS=k;UNIQ_KEY=A", b"one"),
        record("t", 1, "INNER_NUM=1", &batch),
        record("s", 0, "", b""),
    ];
    let kinds = [
        vec![
            waiting("SCHEDULE_TOPIC_XXXX", 0, "DELAY=1"),
            waiting("rmq_sys_wheel_timer", 0, "TIMER_OUT_MS=1700000009000;TIMER_ROLL_TIMES=1"),
        ],
        vec![
            waiting("RMQ_SYS_TRANS_HALF_TOPIC", 0, "PGROUP=p;UNIQ_KEY=H"),
            waiting("RMQ_SYS_TRANS_HALF_TOPIC", 1, "PGROUP=p;TRANSACTION_CHECK_TIMES=1"),
            record("RMQ_SYS_TRANS_OP_HALF_TOPIC", 0, "", b"0,"),
        ],
        vec![
            record("%RETRY%g+t", 0, "UNIQ_KEY=A;1ST_POP_TIME=5", b"one"),
            popped(0, "TAGS=ck", r#""it":9,"n":2,"bm":0,"d":[0,1]"#),
            popped(1, "TAGS=bAck", r#""aol":[1]"#),
        ],
    ];
    Vec::from(kinds.map(|kind| join([&files[..], &plain, &kind].concat())))
}
