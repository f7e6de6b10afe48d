//! Batch queues and compacted topics.

use rmq_client::NewMessage;
use rmq_wire::message::property::KEYS;

use super::Mqadmin;
use crate::java::VERSION_5;
use crate::support::batches::send_whole_batch;

#[test]
fn batch_queues_and_compacted_topics_are_made_and_inspected() {
    let mqadmin = &mut Mqadmin::start(VERSION_5);
    mqadmin.broker.terminate();
    mqadmin.broker.configure("compactionScheduleInternal", 50);
    mqadmin.broker.start();
    mqadmin.run("updateTopic -b BROKER -t clicks -r 1 -w 1 -a +queue.type=BatchCQ", &["success"]);
    mqadmin.run("updateTopic -b BROKER -t prices -r 1 -w 1 -a +cleanup.policy=COMPACTION", &["success"]);
    mqadmin.await_output("topicList", &["clicks\n", "prices\n"]);

    send_whole_batch(&mut mqadmin.broker.connect(), "clicks", 50);
    mqadmin.run("topicStatus -t clicks", &["broker-a 0 0 50 20"]);
    for offset in [0, 17] {
        let command = format!("queryMsgByOffset -t clicks -b broker-a -i 0 -o {offset}");
        mqadmin.run(&command, &[&format!("Queue Offset: {offset}\n"), &format!("UNIQ_KEY=ID-{offset}")]);
    }
    mqadmin.run("printMsg -t clicks", &["BODY: b-0", "BODY: b-49"]);
    mqadmin.run("queryCq -t clicks -q 0 -i 49 -c 1", &["max: 50, min: 0"]);

    mqadmin.broker.connect().send(&NewMessage::new("prices", 0, b"old").property(KEYS, "tea")).unwrap();
    mqadmin.run("sendMessage -t prices -k tea -p new", &["SEND_OK"]);
    mqadmin.broker.await_log("compaction removed 1 messages");
    assert!(!mqadmin.run("printMsg -t prices", &["BODY: new"]).contains("BODY: old"));
    mqadmin.run("topicStatus -t prices", &["broker-a 0 0 2 20"]);
}
