//! A connection's bytes, with or without WebSocket around them.

use std::cell::{Cell, RefCell};
use std::time::Instant;

use tungstenite::protocol::frame::coding::{Control, Data, OpCode};

use super::End;
use super::websocket::{self, Unframer};
use crate::connection::Connection;
use crate::memory::Signal;

const UPGRADE_BYTES_MAX: usize = 16 << 10;
const NORMAL_CLOSURE: u16 = 1000;

pub struct Pipe<'a> {
    pub connection: &'a Connection,
    websocket: RefCell<Option<Box<Unframer>>>,
    /// Since when we have been waiting for the client. `None` while it is we who hold it up.
    pub awaited_since: Cell<Option<Instant>>,
    is_closed: Cell<bool>,
    has_closed: Signal,
}

impl<'a> Pipe<'a> {
    pub fn new(connection: &'a Connection) -> Self {
        let (websocket, awaited_since, is_closed, has_closed) = Default::default();
        Self { connection, websocket, awaited_since, is_closed, has_closed }
    }

    pub fn is_websocket(&self) -> bool {
        self.websocket.borrow().is_some()
    }

    /// Answers the HTTP request, and appends to `stash` any data that came with it.
    pub async fn upgrade(&self, stash: &mut Vec<u8>) -> Result<(), End> {
        let mut request = Vec::new();
        let upgraded = loop {
            let room = UPGRADE_BYTES_MAX - request.len();
            self.connection
                .receive(room, |bytes| request.extend_from_slice(bytes))
                .await
                .ok_or(End::Closed)?;
            match websocket::upgrade(&request).transpose() {
                Some(upgraded) => break upgraded,
                None if request.len() < UPGRADE_BYTES_MAX => {}
                None => break Err(End::malformed("its HTTP request is too long")),
            }
        };
        let (length, answer) = upgraded.inspect_err(|_| self.send(websocket::REFUSAL.into()))?;
        self.send(answer);
        self.websocket.replace(Some(Box::default()));
        self.unwrap_into(&request[length..], stash)
    }

    /// Appends the MQTT bytes among those that were read.
    pub fn unwrap_into(&self, bytes: &[u8], stash: &mut Vec<u8>) -> Result<(), End> {
        let Some(unframer) = &mut *self.websocket.borrow_mut() else {
            stash.extend_from_slice(bytes);
            return Ok(());
        };
        unframer.feed(bytes, stash)?;
        unframer.ping.take().inspect(|payload| self.send_control(Control::Pong, payload));
        Ok(())
    }

    pub fn has_heard_close(&self) -> bool {
        self.websocket.borrow().as_ref().is_some_and(|unframer| unframer.is_closed)
    }

    pub fn send(&self, bytes: Vec<u8>) {
        if bytes.is_empty() || !self.connection.can_answer() {
            return;
        }
        let mut outbox = self.connection.outbox();
        if self.is_websocket() {
            outbox.write(|out| websocket::write_header(out, OpCode::Data(Data::Binary), bytes.len()));
        }
        outbox.push(bytes);
    }

    fn send_control(&self, control: Control, payload: &[u8]) {
        self.connection.outbox().write(|out| {
            websocket::write_header(out, OpCode::Control(control), payload.len());
            out.extend_from_slice(payload);
        });
    }

    /// The socket closes once what was sent has left.
    pub fn close(&self) {
        if self.is_websocket() && self.connection.can_answer() {
            self.send_control(Control::Close, &NORMAL_CLOSURE.to_be_bytes());
        }
        self.is_closed.set(true);
        self.has_closed.raise();
        self.connection.finish();
    }

    pub async fn closed(&self) {
        if !self.is_closed.get() {
            self.has_closed.listen().await;
        }
    }
}
