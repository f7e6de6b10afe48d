//! Transactions, timers and POP.

use std::collections::BTreeSet;
use std::time::SystemTime;

use serde_json::{Value, json};

use super::{Answer, QUEUES, listen, plan, record, split_batch};
use crate::load::*;

const SLOW_MS: u64 = 200;

/// What the toy does to the tenth message that it is sent, or that it gives to a receive.
#[derive(Clone, Copy, PartialEq)]
enum Fault {
    None,
    Lose,
    Double,
    FlipABit,
    Delay,
    Hasten,
    /// Of POP: refuses its ack.
    Refuse,
    /// Of POP: answers its ack, and does nothing.
    Forget,
}

#[derive(Clone)]
struct Message {
    queue: usize,
    /// When it becomes readable; a half message has no time yet.
    time_ms: Option<u64>,
    body: Vec<u8>,
}

#[derive(Default)]
struct Queue {
    messages: Vec<Message>,
    popped: usize,
    acknowledged: BTreeSet<usize>,
}

struct Toy {
    fault: Fault,
    held: Vec<Option<Message>>,
    queues: [Queue; QUEUES],
}

fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64
}

impl Toy {
    fn answer(&mut self, header: &Value, body: &[u8]) -> Option<Answer> {
        let is_due = |message: &mut Message| message.time_ms.is_some_and(|time_ms| time_ms <= now_ms());
        for message in self.held.iter_mut().filter_map(|held| held.take_if(is_due)) {
            self.queues[message.queue].messages.push(message);
        }
        let text = |key| header["extFields"][key].as_str().unwrap();
        let field = |key| text(key).parse::<usize>().unwrap();
        let offset = |offset: usize| (0, json!({"offset": offset.to_string()}), vec![]);
        Some(match header["code"].as_i64().unwrap() {
            351 => (17, json!({}), vec![]),
            17 | 31 => offset(0),
            30 => offset(self.queues[field("queueId")].messages.len()),
            14 => offset((0..).find(|at| !self.queues[field("queueId")].acknowledged.contains(at)).unwrap()),
            310 => self.hold(field("e"), field("f") == 4, text("i"), body),
            320 => {
                let queue = field("e");
                let message = |body: &[u8]| Message { queue, time_ms: Some(0), body: body.to_vec() };
                self.queues[queue].messages.extend(split_batch(body).into_iter().map(message));
                offset(0)
            }
            37 => {
                assert_eq!((&header["flag"], field("commitOrRollback")), (&json!(2), 8));
                assert_eq!(field("commitLogOffset"), 1000 * field("tranStateTableOffset"));
                self.release(field("tranStateTableOffset"), now_ms());
                return None;
            }
            11 => {
                let (queue, start) = (field("queueId"), field("queueOffset"));
                let end = self.queues[queue].messages.len().min(start + field("maxMsgNums"));
                let records = (start..end).flat_map(|offset| self.record(queue, offset)).collect();
                (if start < end { 0 } else { 19 }, json!({"nextBeginOffset": end.to_string()}), records)
            }
            200_050 => self.receive(field("maxMsgNums")),
            200_051 => self.acknowledge(field("queueId"), field("offset"), text("extraInfo")),
            code => panic!("unexpected request {code}"),
        })
    }

    fn record(&self, queue: usize, offset: usize) -> Vec<u8> {
        let message = &self.queues[queue].messages[offset];
        record(queue, offset, message.time_ms.unwrap(), &message.body)
    }

    fn hold(&mut self, queue: usize, is_half: bool, properties: &str, body: &[u8]) -> Answer {
        let number = self.held.len();
        self.held.push(Some(Message { queue, time_ms: None, body: body.to_vec() }));
        let property = |name| properties.split('\x02').find_map(|pair| pair.strip_prefix(name));
        assert_eq!(is_half, property("TRAN_MSG\x01") == Some("true") && property("PGROUP\x01").is_some());
        if !is_half {
            self.release(number, property("TIMER_DELIVER_MS\x01").unwrap().parse().unwrap());
        }
        let id = format!("7F00000100002A9F{:016X}", 1000 * number);
        (0, json!({"msgId": id, "queueOffset": number.to_string()}), vec![])
    }

    fn release(&mut self, number: usize, time_ms: u64) {
        let message = self.held[number].as_mut().unwrap();
        message.time_ms = Some(time_ms);
        match self.fault {
            _ if number != 9 => {}
            Fault::Lose => self.held[number] = None,
            Fault::Double => self.queues[message.queue].messages.push(message.clone()),
            Fault::FlipABit => message.body[40] ^= 1,
            Fault::Delay => message.time_ms = Some(time_ms + SLOW_MS),
            Fault::Hasten => message.time_ms = Some(now_ms()),
            _ => {}
        }
    }

    fn receive(&mut self, count: usize) -> Answer {
        let Some(queue) = self.queues.iter().position(|queue| queue.popped < queue.messages.len()) else {
            return (210, json!({}), vec![]);
        };
        let start = self.queues[queue].popped;
        self.queues[queue].popped = self.queues[queue].messages.len().min(start + count);
        let copies = |offset| match (self.fault, queue, offset) {
            (Fault::Lose, 0, 9) => 0,
            (Fault::Double, 0, 9) => 2,
            _ => 1,
        };
        let records = (start..self.queues[queue].popped)
            .flat_map(|offset| self.record(queue, offset).repeat(copies(offset)));
        let starts = format!("0 {queue} {start}");
        (
            0,
            json!({"popTime": "7", "invisibleTime": "60000", "reviveQid": "2", "startOffsetInfo": starts}),
            records.collect(),
        )
    }

    fn acknowledge(&mut self, queue: usize, offset: usize, handle: &str) -> Answer {
        assert_eq!(handle, format!("{} 7 60000 2 0 broker-a {queue} {offset}", offset / 32 * 32));
        match (self.fault, queue, offset) {
            (Fault::Refuse, 0, 9) => return (208, json!({}), vec![]),
            (Fault::Forget, 0, 9) => {}
            _ => drop(self.queues[queue].acknowledged.insert(offset)),
        }
        (0, json!({}), vec![])
    }
}

fn toy(fault: Fault) -> Target {
    let mut toy = Toy { fault, held: Vec::new(), queues: Default::default() };
    listen(move |header, body| toy.answer(header, body))
}

fn timers(delay_ms: u64) -> Kind {
    Kind::Timer(Due::After { delay_ms, spread_ms: 20 })
}

fn run(kind: Kind, fault: Fault) -> Run {
    send(&toy(fault), &SendPlan { kind, ..plan() }, "").unwrap()
}

fn popped(fault: Fault) -> anyhow::Result<Run> {
    pop(&toy(fault), &PopPlan { backlog: SendPlan { batch: 4, ..plan() }, consumers: 2 }, "")
}

#[test]
fn the_clock_runs_until_the_last_transaction_or_timer_is_readable() {
    for kind in [Kind::Transaction, timers(0)] {
        let run = run(kind, Fault::Delay);
        assert_eq!((run.faults(), run.messages, run.read_back.unwrap().intact), (vec![], 120, 120));
        assert!(run.seconds * 1e3 >= (SLOW_MS - 2) as f64, "{kind:?}: {}", run.seconds);
    }
}

#[test]
fn a_transaction_that_is_lost_or_altered_is_a_fault() {
    assert_eq!(run(Kind::Transaction, Fault::Lose).faults(), ["1 acknowledged messages are missing"]);
    let found = run(Kind::Transaction, Fault::FlipABit).read_back.unwrap();
    assert_eq!((found.intact, found.altered, found.missing), (119, 1, 1));
}

#[test]
fn a_second_copy_is_a_fault() {
    for kind in [Kind::Transaction, timers(20)] {
        let run = run(kind, Fault::Double);
        assert_eq!(run.doubled, 1, "{kind:?}");
        assert!(!run.faults().is_empty());
    }
}

#[test]
fn an_early_timer_is_counted_and_is_no_fault() {
    assert_eq!(run(timers(20), Fault::None).early, Some(0));
    let run = run(timers(1000), Fault::Hasten);
    assert_eq!((run.faults(), run.early), (vec![], Some(1)));
}

#[test]
fn a_timers_error_counts_from_its_due_time_in_both_directions() {
    let followed = |kind, fault| {
        let plan = SendPlan { kind, rate: Some(100_000), end_to_end: true, ..plan() };
        let run = send(&toy(fault), &plan, "").unwrap();
        assert_eq!(run.faults(), Vec::<String>::new());
        let error = run.timer_error.unwrap();
        assert_eq!(error.count(), 120);
        (run.early.unwrap(), error.micros_at(1.0).unwrap() / 1e3)
    };
    assert!(matches!(followed(timers(20), Fault::Delay), (0, worst_ms) if worst_ms >= SLOW_MS as f64));
    assert!(matches!(followed(timers(1000), Fault::Hasten), (1, worst_ms) if worst_ms >= SLOW_MS as f64));
}

#[test]
fn pop_receives_and_acknowledges_every_message_of_its_backlog() {
    let run = popped(Fault::None).unwrap();
    assert_eq!((run.faults(), run.read_back.unwrap().intact, run.redelivered), (vec![], 120, Some(0)));
    assert_eq!(popped(Fault::Double).unwrap().redelivered, Some(1));
}

#[test]
fn a_message_that_pop_never_gives_is_a_fault() {
    assert_eq!(popped(Fault::Lose).unwrap().faults(), ["1 acknowledged messages are missing"]);
}

#[test]
fn an_ack_that_is_refused_or_has_no_effect_fails_the_run() {
    let error = |fault| popped(fault).err().unwrap().to_string();
    assert!(error(Fault::Refuse).contains("refused an ack: code 208"));
    assert!(error(Fault::Forget).contains("offset in queue 0 stays at 9 of 40"));
}
