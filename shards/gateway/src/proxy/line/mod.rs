//! Connections to brokers and name servers. Each carries any number of requests at once, in the order made, and knows
//! of a request that fails whether it can have arrived.

mod lines;
mod trouble;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use futures_channel::oneshot;
use futures_lite::FutureExt;
pub(crate) use lines::Lines;
use rmq_runtime::sleep;
use rmq_wire::code::response;
use rmq_wire::frame::{self, Encoding, FRAME_BYTES_MAX, Frame, FrameWriter};
pub(crate) use trouble::{Trouble, successful};

use super::Commons;
use super::dial::dial;
use super::pipe::{Frames, Pipe, Socket, invalid, shut_down};
use crate::memory::{Charge, Latch};

/// Longer than a broker waits for its disk, after which it says so itself.
pub(crate) const REPLY_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a server has to close its side.
const LINGER: Duration = Duration::from_secs(1);
/// More than the room that a receive or a pull has set aside.
const LARGE_REPLY_BYTES: usize = 320 << 10;
const MEMORY_RETRY: Duration = Duration::from_millis(5);

/// Is shown a request that a server has made, and its bytes.
pub(crate) type OnRequest = Rc<dyn Fn(&Rc<Line>, &Frame, &[u8])>;

pub(crate) struct Line {
    address: Box<str>,
    commons: Rc<Commons>,
    introduction: Option<Rc<[u8]>>,
    is_relayed: bool,
    pipe: Pipe,
    awaited: RefCell<HashMap<i32, Waiter>>,
    last_opaque: Cell<i32>,
    frames_heard: Cell<u64>,
    broken: Latch,
}

/// A whole frame, charged until it is dropped.
pub(crate) struct Received(pub Vec<u8>, #[expect(dead_code, reason = "it is only held")] Charge);

struct Waiter {
    /// The request has left once the pipe has sent this many bytes.
    end: u64,
    reply: oneshot::Sender<Result<Received, Trouble>>,
}

/// A request whose reply is wanted until this is dropped.
pub(crate) struct Pending {
    line: Rc<Line>,
    opaque: i32,
    frames_heard: u64,
    reply: oneshot::Receiver<Result<Received, Trouble>>,
}

impl Line {
    /// Gives the reply, whatever its code. `write` finishes the frame.
    pub async fn call(
        self: Rc<Self>,
        code: i32,
        timeout: Duration,
        write: impl FnOnce(FrameWriter),
    ) -> Result<Frame<'static>, Trouble> {
        self.last_opaque.update(|opaque| opaque.wrapping_add(1));
        let opaque = self.last_opaque.get();
        // A binary header is cheaper for both sides, and has 16 bits for the code.
        let encoding = if i16::try_from(code).is_ok() { Encoding::Binary } else { Encoding::Json };
        let mut fault = None;
        self.pipe.write(|out| {
            let start = out.len();
            write(FrameWriter::request(out, encoding, code, opaque));
            if self.commons.perimeter.node.is_some() {
                let signed = self.commons.perimeter.signed(out.split_off(start));
                out.extend_from_slice(&signed);
            }
            // A server would close the line over it, and fail other clients' requests.
            fault = frame::length(&out[start..], FRAME_BYTES_MAX).err();
            if fault.is_some() {
                out.truncate(start);
            }
        });
        if let Some(fault) = fault {
            return Err(Trouble::Refused {
                code: response::INVALID_PARAMETER,
                remark: format!("the request is too large for a broker: {fault}"),
            });
        }
        let reply = self.expect(opaque).reply(timeout).await?;
        Ok(Frame::decode(&reply.0).map_err(Trouble::malformed)?.into_owned())
    }

    /// Adds a whole frame, under the `opaque` that it has.
    pub fn forward(&self, frame: Vec<u8>) {
        if !self.broken.is_set() {
            self.pipe.push(frame);
        }
    }

    /// For the request that was added last.
    pub fn expect(self: Rc<Self>, opaque: i32) -> Pending {
        let (sender, reply) = oneshot::channel();
        self.awaited.borrow_mut().insert(opaque, Waiter { end: self.pipe.queued_bytes(), reply: sender });
        Pending { opaque, frames_heard: self.frames_heard.get(), reply, line: self }
    }

    async fn run(self: Rc<Self>, on_request: Option<OnRequest>) {
        // A new task is run at once, and must not fail before the line's first request has been made.
        futures_lite::future::yield_now().await;
        let given_up = async {
            self.broken.wait().await;
            io::Error::other("it has stopped answering")
        };
        let served = async { self.converse(on_request).await.unwrap_or_else(|error| error) };
        let cause = given_up.or(served).await;
        self.broken.set();
        self.pipe.clear();

        let (address, awaited) = (&self.address, self.awaited.take());
        if !awaited.is_empty() && self.commons.warnings.allows() {
            tracing::warn!("the connection to {address:?} has failed: {cause}");
        }
        for Waiter { end, reply } in awaited.into_values() {
            let _ = reply.send(Err(if self.pipe.sent_bytes() < end {
                Trouble::NotSent(format!("cannot reach {address}: {cause}"))
            } else {
                Trouble::Unanswered(format!("lost the connection to {address}: {cause}"))
            }));
        }
    }

    /// Gives why it ended.
    async fn converse(self: &Rc<Self>, on_request: Option<OnRequest>) -> io::Result<io::Error> {
        let commons = &*self.commons;
        let socket =
            Socket::new(dial(&self.address, &commons.perimeter.tls, self.introduction.as_deref()).await?);
        let write = async {
            let closing = async {
                self.pipe.flow.closing.wait().await;
                io::Result::Ok(())
            };
            closing.or(async { match self.pipe.pump(&socket).await? {} }).await?;
            self.pipe.flush(&socket).await?;
            shut_down(&socket).await?;
            sleep(LINGER).await;
            Ok(io::Error::other("it is no longer needed"))
        };
        let read = async {
            let mut frames = Frames::new(commons, &self.pipe.flow, &socket);
            loop {
                let length = frames.length().await?;
                let charge = self.room_for(commons, length).await;
                self.deliver(Received(frames.take(length).await?, charge), on_request.as_ref())?;
            }
        };
        // Reading comes first, so that nothing is written to a server that has already closed.
        read.or(write).await
    }

    /// A broker cannot be told how much room a reply has, so large ones wait while the core holds far too much.
    async fn room_for(&self, commons: &Commons, length: usize) -> Charge {
        if self.is_relayed {
            self.pipe.flow.replies.room_for(length).await;
        }
        let pool = &commons.pools.replies;
        while length > LARGE_REPLY_BYTES && pool.is_overdrawn() {
            pool.pressure.raise();
            sleep(MEMORY_RETRY).await;
        }
        self.pipe.flow.replies.charge(length)
    }

    fn deliver(self: &Rc<Self>, received: Received, on_request: Option<&OnRequest>) -> io::Result<()> {
        self.frames_heard.update(|count| count + 1);
        let frame = Frame::decode(&received.0).map_err(invalid)?;
        if !frame.is_response() {
            on_request.inspect(|on_request| on_request(self, &frame, &received.0));
            return Ok(());
        }
        let waiter = self.awaited.borrow_mut().remove(&frame.opaque);
        drop(frame);
        waiter.map(|waiter| waiter.reply.send(Ok(received)));
        Ok(())
    }
}

impl Pending {
    pub async fn reply(mut self, timeout: Duration) -> Result<Received, Trouble> {
        let timed_out = async {
            sleep(timeout).await;
            None
        };
        let mut reply = async { (&mut self.reply).await.ok() }.or(timed_out).await;
        // A line on which nothing at all has come may lead nowhere. Its end tells whether the request left.
        if reply.is_none() && self.line.frames_heard.get() == self.frames_heard {
            self.line.broken.set();
            reply = (&mut self.reply).await.ok();
        }
        let address = &self.line.address;
        reply
            .unwrap_or_else(|| Err(Trouble::Unanswered(format!("{address} has not answered in {timeout:?}"))))
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.line.awaited.borrow_mut().remove(&self.opaque);
    }
}
