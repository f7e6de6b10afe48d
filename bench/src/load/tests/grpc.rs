//! gRPC. The toy speaks HTTP/2 through the `h2` crate, which holds the generator to that protocol's rules.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use h2::server::SendResponse;
use h2::{Reason, RecvStream};
use serde_json::{Value, json};

use super::{Answer, QUEUES, listen, record};
use crate::load::Run;
use crate::load::grpc::{self, Endpoint, Fields, Plan, Writer};

/// Its sends in flight are more than the toy's window, and 600 messages more than the generator's.
const PLAN: Plan = Plan { body_bytes: 2000, producers: 2, in_flight: 64, consumers: 1 };
const SLOW: Duration = Duration::from_millis(300);
const OK: u64 = 20_000;

/// What the toy does to the tenth message.
#[derive(Clone, Copy, PartialEq)]
enum Fault {
    None,
    Lose,
    Double,
    FlipABit,
    RefuseSend,
    ResetSend,
    RefuseAck,
    /// Answers its ack, and does nothing.
    ForgetAck,
    /// Wakes no consumer for it.
    Oversleep,
    /// Puts every message in the first queue.
    OneQueue,
}

#[derive(Default)]
struct Queue {
    bodies: Vec<Vec<u8>>,
    received: usize,
    acknowledged: BTreeSet<usize>,
}

struct Toy {
    fault: Fault,
    sends: usize,
    acks: usize,
    asleep_until: Instant,
    queues: [Queue; QUEUES],
    request_ids: BTreeSet<Vec<u8>>,
    /// Those that have sent their settings.
    clients: BTreeSet<Vec<u8>>,
}

fn response(write: impl FnOnce(&mut Writer)) -> Vec<u8> {
    let mut message = Vec::new();
    write(&mut Writer(&mut message));
    [&[0], &(message.len() as u32).to_be_bytes()[..], &message].concat()
}

fn status(code: u64) -> Vec<u8> {
    response(|out| _ = out.nested(1, |status| status.number(1, code).bytes(2, "because")))
}

impl Toy {
    fn remoting(&mut self, header: &Value) -> Answer {
        let field = |key| header["extFields"][key].as_str().unwrap().parse::<usize>().unwrap();
        let offset = |offset: usize| (0, json!({"offset": offset.to_string()}), vec![]);
        let queue = || &self.queues[field("queueId")];
        match header["code"].as_i64().unwrap() {
            15 | 17 | 31 | 200 => offset(0),
            30 => offset(queue().bodies.len()),
            14 => offset((0..).find(|at| !queue().acknowledged.contains(at)).unwrap()),
            11 => {
                let start = field("queueOffset");
                let end = queue().bodies.len().min(start + field("maxMsgNums"));
                let records =
                    (start..end).flat_map(|at| record(field("queueId"), at, 0, &queue().bodies[at]));
                (0, json!({"nextBeginOffset": end.to_string()}), records.collect())
            }
            code => panic!("unexpected request {code}"),
        }
    }

    /// `None` resets the call.
    fn send(&mut self, request: Fields) -> Option<Vec<u8>> {
        let mut body = request.part(1).part(4).0.to_vec();
        self.sends += 1;
        let queue = &mut self.queues[if self.fault == Fault::OneQueue { 0 } else { self.sends % QUEUES }];
        match if self.sends == 10 { self.fault } else { Fault::None } {
            Fault::Lose => return Some(status(OK)),
            Fault::RefuseSend => return Some(status(42_900)),
            Fault::ResetSend => return None,
            Fault::Double => queue.bodies.push(body.clone()),
            Fault::FlipABit => body[100] ^= 1,
            Fault::Oversleep => self.asleep_until = Instant::now() + SLOW,
            _ => {}
        }
        queue.bodies.push(body);
        Some(status(OK))
    }

    /// `None` if the consumer has to wait.
    fn receive(&mut self, request: Fields) -> Option<Vec<u8>> {
        let is_ready = |(_, queue): &(usize, &mut Queue)| queue.received < queue.bodies.len();
        let ready = self.queues.iter_mut().enumerate().find(is_ready);
        let (id, queue) = ready.filter(|_| Instant::now() >= self.asleep_until)?;
        let (start, mut responses) = (queue.received, status(OK));
        queue.received = queue.bodies.len().min(start + request.number(4) as usize);
        for offset in start..queue.received {
            responses.extend(response(|out| {
                out.nested(2, |message| {
                    let handle = format!("{id} {offset}");
                    message.nested(3, |system| system.bytes(12, handle).number(13, id as u64));
                    message.bytes(4, &queue.bodies[offset])
                });
            }));
        }
        Some(responses)
    }

    fn ack(&mut self, request: Fields) -> Vec<u8> {
        let (queue, offset) = str::from_utf8(request.part(3).part(2).0).unwrap().split_once(' ').unwrap();
        self.acks += 1;
        match (self.acks, self.fault) {
            (10, Fault::RefuseAck) => return status(40_013),
            (10, Fault::ForgetAck) => {}
            _ => {
                _ = self.queues[queue.parse::<usize>().unwrap()].acknowledged.insert(offset.parse().unwrap())
            }
        }
        status(OK)
    }
}

async fn call(
    toy: Arc<Mutex<Toy>>,
    request: http::Request<RecvStream>,
    mut respond: SendResponse<Bytes>,
) -> Option<()> {
    let (head, mut body) = request.into_parts();
    let method = head.uri.path().strip_prefix("/apache.rocketmq.v2.MessagingService/").unwrap();
    let header = |name: &str| head.headers[name].as_bytes().to_vec();
    assert_eq!((head.headers.len(), header("x-mq-language")), (12, b"JAVA".into()));
    assert!(toy.lock().unwrap().request_ids.insert(header("x-mq-request-id")));
    let frame = body.data().await?.ok()?;
    body.flow_control().release_capacity(frame.len()).ok()?;
    let request = Fields(&frame[5..]);
    let responses = loop {
        {
            let mut toy = toy.lock().unwrap();
            let is_known = toy.clients.contains(&header("x-mq-client-id"));
            match (method, is_known) {
                ("QueryRoute", false) => {
                    break Some(response(|out| {
                        _ = out.nested(1, |status| status.number(1, OK)).bytes(2, "")
                    }));
                }
                ("Telemetry", false) => {
                    break toy.clients.insert(header("x-mq-client-id")).then(|| status(OK));
                }
                ("SendMessage", true) => break toy.send(request),
                ("AckMessage", true) => break Some(toy.ack(request)),
                ("ReceiveMessage", true) => {
                    if let Some(responses) = toy.receive(request) {
                        break Some(responses);
                    }
                }
                _ => panic!("unexpected call {method}"),
            }
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    };
    let Some(responses) = responses else {
        respond.send_reset(Reason::CANCEL);
        return None;
    };
    let mut stream = respond.send_response(http::Response::new(()), false).ok()?;
    stream.send_data(responses.into(), false).ok()?;
    if method == "Telemetry" {
        std::future::pending::<()>().await;
    }
    stream.send_trailers(http::HeaderMap::new()).ok()
}

/// One thread serves each connection, and its calls end with it.
fn converse(toy: &Arc<Mutex<Toy>>, socket: std::net::TcpStream) -> Option<()> {
    socket.set_nonblocking(true).and_then(|()| socket.set_nodelay(true)).unwrap();
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let mut http = h2::server::handshake(tokio::net::TcpStream::from_std(socket).unwrap()).await.ok()?;
        loop {
            let (request, respond) = http.accept().await?.ok()?;
            tokio::spawn(call(toy.clone(), request, respond));
        }
    })
}

fn toy(fault: Fault) -> Endpoint {
    let toy = Arc::new(Mutex::new(Toy {
        fault,
        sends: 0,
        acks: 0,
        asleep_until: Instant::now(),
        queues: Default::default(),
        request_ids: BTreeSet::new(),
        clients: BTreeSet::new(),
    }));
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, shared) = (listener.local_addr().unwrap(), toy.clone());
    std::thread::spawn(move || {
        for socket in listener.incoming() {
            let toy = shared.clone();
            std::thread::spawn(move || converse(&toy, socket.unwrap()));
        }
    });
    Endpoint { address, target: listen(move |header, _| Some(toy.lock().unwrap().remoting(header))) }
}

fn send(fault: Fault) -> Run {
    grpc::send(&toy(fault), &PLAN, 0.05, "").unwrap()
}

fn receive(fault: Fault) -> anyhow::Result<Run> {
    grpc::receive(&toy(fault), &PLAN, 600, "")
}

#[test]
fn every_send_is_timed_and_read_back() {
    let run = send(Fault::None);
    assert!(run.faults().is_empty() && run.messages >= 128, "{:?}", run.faults());
    assert_eq!([run.read_back.unwrap().intact, run.latency.count()], [run.messages; 2]);
}

#[test]
fn a_send_that_goes_wrong_is_a_fault() {
    for (fault, words) in [
        (Fault::Lose, "1 acknowledged messages are missing"),
        (Fault::Double, "1 messages were delivered more than once"),
        (Fault::RefuseSend, "1 sends failed: code 42900, \"because\""),
        (Fault::ResetSend, "1 sends failed: the call ended without a status, as it does past its deadline"),
    ] {
        assert_eq!(send(fault).faults(), [words]);
    }
}

#[test]
fn a_backlog_is_received_and_acknowledged_past_both_windows() {
    let run = receive(Fault::None).unwrap().sound().unwrap();
    assert_eq!((run.messages, run.read_back.unwrap().intact, run.redelivered), (600, 600, Some(0)));
    assert_eq!(receive(Fault::Double).unwrap().redelivered, Some(1));
}

#[test]
fn a_message_that_is_received_altered_is_a_fault() {
    let faults = receive(Fault::FlipABit).unwrap().faults();
    assert_eq!(faults, ["1 acknowledged messages are missing", "1 acknowledged messages read back wrong"]);
}

#[test]
fn an_ack_that_is_refused_or_has_no_effect_is_a_fault() {
    assert_eq!(
        receive(Fault::RefuseAck).unwrap().faults(),
        ["1 receives or acks failed: code 40013, \"because\""]
    );
    let error = receive(Fault::ForgetAck).err().unwrap().to_string();
    assert!(error.contains("offset in queue 0 stays at 9 of 200"), "{error}");
}

#[test]
fn a_schedule_is_timed_to_the_consumer_except_for_its_first_tenth() {
    let run = grpc::follow(&toy(Fault::None), &PLAN, 1000, 0.2, "").unwrap().sound().unwrap();
    assert_eq!((run.messages, run.latency.count(), run.end_to_end.unwrap().count()), (200, 180, 180));
}

#[test]
fn a_missed_wake_up_shows_in_full() {
    let run = grpc::wake(&toy(Fault::Oversleep), &PLAN, 1.5, "").unwrap().sound().unwrap();
    assert!(run.end_to_end.unwrap().micros_at(1.0).unwrap() >= SLOW.as_micros() as f64);
}

#[test]
fn a_wake_up_run_goes_on_until_it_has_seen_every_queue() {
    assert_eq!(grpc::wake(&toy(Fault::None), &PLAN, 0.001, "").unwrap().messages, QUEUES as u64);
    let error = grpc::wake(&toy(Fault::OneQueue), &PLAN, 0.001, "").err().unwrap().to_string();
    assert_eq!(error, "messages came from only 1 of 3 queues");
}
