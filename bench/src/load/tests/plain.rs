//! Plain sends and pulls.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;

use serde_json::{Value, json};

use super::{Answer, QUEUES, listen, plan, record, split_batch};
use crate::load::ledger::ReadBack;
use crate::load::*;

/// What the toy does to the message at offset 5 of queue 1.
#[derive(Clone, Copy, PartialEq)]
enum Fault {
    None,
    Skip,
    LoseFromThere,
    FlipABit,
    AcknowledgeAtTheOffsetBefore,
    RefuseFromThere,
}

struct Toy {
    fault: Fault,
    queues: [Vec<Vec<u8>>; QUEUES],
    /// The queues of the topics that are not being served just now.
    topics: HashMap<String, [Vec<Vec<u8>>; QUEUES]>,
}

impl Toy {
    fn answer(&mut self, header: &Value, body: &[u8]) -> Answer {
        let fields = &header["extFields"];
        let topic = fields["topic"].as_str().or(fields["b"].as_str()).unwrap();
        self.queues = self.topics.remove(topic).unwrap_or_default();
        let answer = self.answer_in_topic(header, body);
        self.topics.insert(topic.into(), std::mem::take(&mut self.queues));
        answer
    }

    fn answer_in_topic(&mut self, header: &Value, body: &[u8]) -> Answer {
        let field = |key| header["extFields"][key].as_str().unwrap().parse::<usize>().unwrap();
        match header["code"].as_i64().unwrap() {
            351 => (17, json!({}), vec![]),
            17 | 31 => (0, json!({"offset": "0"}), vec![]),
            30 => (0, json!({"offset": self.queues[field("queueId")].len().to_string()}), vec![]),
            310 => self.store(field("e"), vec![body]),
            320 => self.store(field("e"), split_batch(body)),
            11 => self.pull(field("queueId"), field("queueOffset"), field("maxMsgNums")),
            code => panic!("unexpected request {code}"),
        }
    }

    fn store(&mut self, queue: usize, bodies: Vec<&[u8]>) -> Answer {
        let mut offset = self.queues[queue].len();
        match (self.fault, queue, offset) {
            (Fault::RefuseFromThere, 1, 5) => return (2, json!({}), vec![]),
            (Fault::AcknowledgeAtTheOffsetBefore, 1, 5) => offset -= 1,
            _ => {}
        }
        self.queues[queue].extend(bodies.into_iter().map(<[u8]>::to_vec));
        (0, json!({"queueId": queue.to_string(), "queueOffset": offset.to_string()}), vec![])
    }

    fn pull(&self, queue: usize, start: usize, count: usize) -> Answer {
        let stored =
            if (self.fault, queue) == (Fault::LoseFromThere, 1) { 5 } else { self.queues[queue].len() };
        let end = stored.min(start + count);
        let mut records = Vec::new();
        for offset in start..end {
            let mut body = self.queues[queue][offset].clone();
            match (self.fault, queue, offset) {
                (Fault::Skip, 1, 5) => continue,
                (Fault::FlipABit, 1, 5) => body[40] ^= 1,
                _ => {}
            }
            records.extend(record(queue, offset, 0, &body));
        }
        (if start < end { 0 } else { 19 }, json!({"nextBeginOffset": end.to_string()}), records)
    }
}

fn toy(fault: Fault) -> Target {
    let mut toy = Toy { fault, queues: Default::default(), topics: HashMap::new() };
    listen(move |header, body| Some(toy.answer(header, body)))
}

fn read_back(fault: Fault, plan: &SendPlan) -> (u64, u64, u64) {
    let run = send(&toy(fault), plan, "").unwrap();
    assert_eq!(run.faults().is_empty(), fault == Fault::None);
    let ReadBack { intact, altered, missing } = run.read_back.unwrap();
    (intact, altered, missing)
}

#[test]
fn an_honest_broker_passes_the_read_back() {
    assert_eq!(read_back(Fault::None, &plan()), (120, 0, 0));
    assert_eq!(read_back(Fault::None, &SendPlan { batch: 5, ..plan() }), (120, 0, 0));
}

#[test]
fn frames_larger_than_the_socket_and_input_buffers_arrive_whole() {
    let plan = SendPlan { body_bytes: 2 << 20, connections: 1, count: Some(8), ..plan() };
    assert_eq!(read_back(Fault::None, &plan), (8, 0, 0));
}

#[test]
fn the_read_back_catches_lost_messages() {
    assert_eq!(read_back(Fault::Skip, &plan()), (119, 0, 1));
    assert_eq!(read_back(Fault::LoseFromThere, &plan()), (85, 0, 35));
}

#[test]
fn the_read_back_catches_an_altered_body_and_an_offset_given_twice() {
    assert_eq!(read_back(Fault::FlipABit, &plan()), (119, 1, 0));
    assert_eq!(read_back(Fault::AcknowledgeAtTheOffsetBefore, &plan()), (119, 1, 0));
}

#[test]
fn refusals_are_counted_by_code_and_not_as_throughput() {
    let run = send(&toy(Fault::RefuseFromThere), &plan(), "").unwrap();
    assert_eq!((run.messages, run.latency.count(), run.refusals[&2].messages), (85, 85, 35));
}

#[test]
fn a_schedule_sends_its_count_and_times_only_its_own_messages_end_to_end() {
    let target = toy(Fault::None);
    send(&target, &plan(), "").unwrap();
    let plan = SendPlan { rate: Some(100_000), end_to_end: true, in_flight: 1, ..plan() };
    let run = send(&target, &plan, "").unwrap();
    assert_eq!(run.faults(), Vec::<String>::new());
    assert_eq!((run.messages, run.end_to_end.unwrap().count()), (120, 120));
}

#[test]
fn a_drain_reads_everything_or_only_the_newest() {
    let target = toy(Fault::None);
    let all = DrainPlan { connections: 2, messages_per_pull: 32, last: None, seconds: None };
    assert!(drain(&target, &all, "").is_err_and(|error| error.to_string().contains("holds no messages")));
    send(&target, &plan(), "").unwrap();
    let run = drain(&target, &all, "").unwrap();
    assert_eq!((run.messages, run.body_bytes), (120, 12_000));
    assert_eq!(drain(&target, &DrainPlan { last: Some(30), ..all }, "").unwrap().messages, 30);
}

#[test]
fn a_load_over_several_topics_reaches_every_queue_equally_and_reads_back() {
    let target = Target { topics: Some(20), ..toy(Fault::None) };
    assert_eq!(send(&target, &plan(), "").unwrap().read_back.unwrap().intact, 120);
    let mut admin = admin::Admin::connect(target.address).unwrap();
    assert_eq!(admin.stored_ranges(&target).unwrap(), vec![0..2; 20 * QUEUES]);
    assert_eq!(target.part(19).topic, "T00019");
    assert_eq!(admin.stored_ranges(&target.part(19)).unwrap(), vec![0..2; QUEUES]);
}

#[test]
fn a_cut_ends_an_endless_run_and_what_was_acknowledged_is_still_checked() {
    let (target, mut cuts) = (toy(Fault::FlipABit), 0);
    let end = End::Cut { answered: 100, cut: &mut || cuts += 1 };
    let sent = send_until(&target, &SendPlan { count: None, connections: 1, ..plan() }, "", end).unwrap();
    let run = sent.read_back(&target).unwrap();
    assert_eq!((cuts, run.read_back.unwrap().altered), (1, 1));
    assert!((100..108).contains(&run.messages), "{}", run.messages);
}

#[test]
fn a_signal_ends_a_schedule_without_a_fault_and_ends_an_endless_drain() {
    let (target, stop) = (toy(Fault::None), AtomicBool::new(true));
    let hour = SendPlan { rate: Some(1), seconds: Some(3600.0), count: None, ..plan() };
    let run = send_until(&target, &hour, "", End::Signal(&stop)).unwrap().read_back(&target).unwrap();
    assert_eq!(run.faults(), Vec::<String>::new());
    let endless =
        DrainPlan { connections: 1, messages_per_pull: 1, last: None, seconds: Some(f64::INFINITY) };
    let run = drain_until(&target, &endless, "", &stop).unwrap();
    assert_eq!(run.record_bytes, Some(run.messages * 191));
}
