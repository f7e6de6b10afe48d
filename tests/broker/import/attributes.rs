//! Batch queues and compacted topics.

use std::fs;

use rmq_wire::message::Message;

use super::forged::{FILE_BYTES, Forged};
use super::{assert_says, contents, small_segments, succeed};
use crate::remoting::requests::batch_body;
use crate::support::process::run;

#[test]
fn batches_keep_their_offsets_and_compacted_values_outlive_the_commit_log() {
    let (mut source, broker) = (Forged::new(&[]), small_segments(2));
    let topics = r#"{"topicConfigTable":{"batched":{"attributes":{"queue.type":"BatchCQ"}},
        "prices":{"attributes":{"cleanup.policy":"COMPACTION"}}}}"#;
    source.write("config/topics.json", topics);
    for (queue, body, key) in [(0, "a0", "a"), (0, "b0", "b"), (0, "a1", "a"), (0, "c0", "c"), (1, "z0", "z")]
    {
        source.add_with("prices", queue, body, &format!("KEYS={key}"));
    }
    source.add("other", 0, &" ".repeat(FILE_BYTES as usize - 1200));
    source.add("other", 0, &" ".repeat(1000));
    source.add_with("prices", 0, "c1", "KEYS=c");

    // The first file of the CommitLog has expired.
    let logs = [0, FILE_BYTES].map(|position| fs::read(source.log_file(position)).unwrap());
    let records = logs.iter().flat_map(|log| {
        let mut rest = &log[..];
        std::iter::from_fn(move || Message::decode(&mut rest))
    });
    let mut compacted = [Vec::new(), Vec::new()];
    for message in
        records.filter(|it| it.topic == "prices" && ![b"a0", b"c0"].iter().any(|old| it.body == *old))
    {
        let log = &mut compacted[message.queue_id as usize];
        Message { position: log.len() as u64, ..message }.encode(log);
    }
    let log_name = |queue| format!("compaction/compactionLog/prices/{queue}/{:020}", 0);
    (0..2).for_each(|queue| source.write(&log_name(queue), [&compacted[queue][..], &[0; 500]].concat()));
    fs::remove_file(source.log_file(0)).unwrap();

    (source.lists, source.sys_flag) = (false, 0xC0);
    let batch = String::from_utf8(batch_body(&["x", "y", "z"], "")).unwrap();
    source.start_queue_at("batched", 0, 10);
    source.add_with("batched", 0, &batch, "INNER_NUM=3");
    source.start_queue_at("batched", 0, 13);
    source.sys_flag = 0;
    source.add("batched", 0, "single");
    source.lists = true;
    source.add("other", 0, "later");

    source.write(&log_name(1), [&compacted[1][..20], &[0; 500]].concat());
    assert_says(&run(source.import(&broker).arg("--dry-run")).stdout, &["loss: ", "prices/1/"]);
    source.write(&log_name(1), &compacted[1]);
    succeed(&mut source.import(&broker));
    let broker = broker.started();
    assert_eq!(contents(&broker, "batched", 0), ["10:x", "11:y", "12:z", "13:single"]);
    assert_eq!(contents(&broker, "prices", 0), ["1:b0", "2:a1", "4:c1"]);
    assert_eq!(contents(&broker, "prices", 1), ["0:z0"]);
    assert!(broker.connect().topic_config("prices").unwrap().unwrap().is_compacted());
}
