//! A producer or a simple consumer, on a connection of its own.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, anyhow, ensure};

use super::api::{HOST, Message, POLL_TIME, REQUEST_TIMEOUT, Requests, Responses, Role, Send};
use super::channel::{Channel, Note};
use super::headers::Method;
use crate::interrupt;
use crate::load::net::{Clock, Poller, SILENCE_MAX};

const TELEMETRY_TIMEOUT: Duration = Duration::from_secs(60 * 365 * 24 * 3600);

pub struct Client {
    pub channel: Channel,
    /// The route's, which requests name in turn. Neither broker heeds that.
    queues: Vec<Vec<u8>>,
    turn: usize,
    /// Sends or acks.
    pub unanswered: usize,
    pub is_receiving: bool,
}

impl Client {
    /// Starts as the Java client does: it asks for the route, and then waits for the answer to its settings.
    pub fn start(requests: &Requests, role: Role, poller: &Poller, token: usize) -> Result<Self> {
        let id = format!("{HOST}@{}@{token}@{:09x}", std::process::id(), requests.bodies.seed >> 28);
        let mut channel = Channel::open(requests.address, &id, poller, token)?;
        // A JVM's first call can outlast the usual timeout.
        let stream =
            channel.call(Method::QueryRoute, SILENCE_MAX, Note::default(), |out| requests.route(out));
        let route = await_response(&mut channel, poller, stream, true).context("no route")?;
        let queues: Vec<_> = Responses(&route).queues().map(Vec::from).collect();
        ensure!(!queues.is_empty(), "the route of {} has no queues", requests.topic);
        let stream = channel
            .call(Method::Telemetry, TELEMETRY_TIMEOUT, Note::default(), |out| requests.settings(out, role));
        await_response(&mut channel, poller, stream, false).context("the settings were not accepted")?;
        Ok(Self { channel, queues, turn: token, unanswered: 0, is_receiving: false })
    }

    pub fn send(&mut self, requests: &Requests, note @ Note { sequence, start_ns }: Note) {
        let born = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let send = Send { queue: self.next_queue() as u64, sequence, start_ns, born };
        self.channel.call(Method::SendMessage, REQUEST_TIMEOUT, note, |out| requests.send(out, &send));
        self.unanswered += 1;
    }

    pub fn receive(&mut self, requests: &Requests, start_ns: u64) {
        let (queue, note) = (self.next_queue(), Note { sequence: 0, start_ns });
        let (queue, timeout) = (&self.queues[queue], POLL_TIME + REQUEST_TIMEOUT);
        self.channel.call(Method::ReceiveMessage, timeout, note, |out| requests.receive(out, queue));
        self.is_receiving = true;
    }

    pub fn ack(&mut self, requests: &Requests, message: &Message) {
        self.channel
            .call(Method::AckMessage, REQUEST_TIMEOUT, Note::default(), |out| requests.ack(out, message));
        self.unanswered += 1;
    }

    fn next_queue(&mut self) -> usize {
        self.turn += 1;
        self.turn % self.queues.len()
    }
}

/// Blocks until the only call that can end has ended or, unless it `ends`, has its first response.
fn await_response(channel: &mut Channel, poller: &Poller, stream: u32, ends: bool) -> Result<Vec<u8>> {
    let (started, clock) = (Instant::now(), Clock::start());
    let responses = loop {
        channel.read(clock)?;
        channel.flush(poller)?;
        let so_far = channel.responses_so_far(stream);
        if !ends && Responses(so_far).each().next().is_some() {
            break so_far.to_vec();
        }
        if let Some(call) = channel.take_ended() {
            break call.responses;
        }
        ensure!(started.elapsed() < SILENCE_MAX, "the broker did not answer; is this its gRPC port?");
        interrupt::check()?;
        std::thread::sleep(Duration::from_millis(1));
    };
    Responses(&responses).status().map_err(|refusal| anyhow!(refusal.text))?;
    Ok(responses)
}
