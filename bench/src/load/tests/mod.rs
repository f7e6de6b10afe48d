//! Whole runs against toy brokers that can be told to misbehave.

mod grpc;
mod kinds;
mod plain;
mod requests;

use std::io::{BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::{Kind, SendPlan, Target};

const QUEUES: usize = 3;

/// A reply's code, fields and body.
type Answer = (i32, Value, Vec<u8>);

/// Serves requests on loopback, one at a time. Those for which `toy` has no answer get no reply.
fn listen(toy: impl FnMut(&Value, &[u8]) -> Option<Answer> + Send + 'static) -> Target {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, toy) = (listener.local_addr().unwrap(), Arc::new(Mutex::new(toy)));
    std::thread::spawn(move || {
        for stream in listener.incoming() {
            let toy = toy.clone();
            std::thread::spawn(move || serve(&stream?, |header, body| toy.lock().unwrap()(header, body)));
        }
    });
    Target::new(address, "T", QUEUES, None)
}

fn serve(stream: &TcpStream, answer: impl Fn(&Value, &[u8]) -> Option<Answer>) -> std::io::Result<()> {
    stream.set_nodelay(true)?;
    let (mut input, mut output) = (BufReader::new(stream), stream);
    loop {
        let mut lengths = [0; 8];
        input.read_exact(&mut lengths)?;
        let mut frame = vec![0; number_at(&lengths, 0) - 4];
        input.read_exact(&mut frame)?;
        let (header, body) = frame.split_at(number_at(&lengths, 4));
        let header: Value = serde_json::from_slice(header)?;
        let Some((code, fields, body)) = answer(&header, body) else { continue };
        let reply =
            json!({"code": code, "flag": 1, "opaque": header["opaque"], "extFields": fields}).to_string();
        let lengths = [4 + reply.len() + body.len(), reply.len()].map(|length| (length as u32).to_be_bytes());
        output.write_all(&[lengths.as_flattened(), reply.as_bytes(), &body].concat())?;
    }
}

fn number_at(bytes: &[u8], at: usize) -> usize {
    u32::from_be_bytes(bytes[at..at + 4].try_into().unwrap()) as usize
}

fn split_batch(mut batch: &[u8]) -> Vec<&[u8]> {
    let mut bodies = Vec::new();
    while !batch.is_empty() {
        bodies.push(&batch[20..20 + number_at(batch, 16)]);
        batch = &batch[number_at(batch, 0)..];
    }
    bodies
}

fn record(queue: usize, offset: usize, stored_ms: u64, body: &[u8]) -> Vec<u8> {
    let mut fixed = [0; 88];
    fixed[..4].copy_from_slice(&(91 + body.len() as u32).to_be_bytes());
    fixed[12..16].copy_from_slice(&(queue as u32).to_be_bytes());
    fixed[20..28].copy_from_slice(&(offset as u64).to_be_bytes());
    fixed[56..64].copy_from_slice(&stored_ms.to_be_bytes());
    fixed[84..].copy_from_slice(&(body.len() as u32).to_be_bytes());
    [&fixed[..], body, &[0; 3]].concat()
}

/// 40 messages for each queue.
fn plan() -> SendPlan {
    SendPlan {
        body_bytes: 100,
        connections: 2,
        in_flight: 8,
        batch: 1,
        seconds: None,
        count: Some(120),
        count_min: 0,
        rate: None,
        end_to_end: false,
        read_back: true,
        kind: Kind::Plain,
    }
}
