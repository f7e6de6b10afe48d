//! Cuts a call's bytes into requests. All of a request is charged before it arrives, and until then the stream's
//! window keeps the rest of it with the client.

use std::future::poll_fn;

use bytes::{Buf, Bytes};
use futures_lite::FutureExt;
use futures_lite::future::poll_once;
use h2::RecvStream;
use rmq_wire::grpc::{Code, Malformed, PREFIX_BYTES, Protobuf, Status};

use super::call::{CALL_BYTES, Call, Failure, Fault};

pub(super) const STREAM_WINDOW_BYTES: usize = 128 << 10;
/// For every request but a send. Decoding may take 40 times as much, for a moment.
pub(super) const REQUEST_BYTES_MAX: usize = 256 << 10;

/// How large a request may be, and what a larger one is told.
#[derive(Clone, Copy)]
pub(super) struct Limit(pub usize, pub Code);

pub(super) const USUAL: Limit = Limit(REQUEST_BYTES_MAX, Code::PayloadTooLarge);

pub(super) struct Inbound {
    /// `None` once the rest is of no interest.
    stream: Option<RecvStream>,
    /// Taken from the stream, and not yet used.
    held: Bytes,
    /// What followed it while the call was waiting.
    soaked: Vec<u8>,
}

impl Inbound {
    pub fn new(stream: RecvStream) -> Self {
        Self { stream: Some(stream), held: Bytes::new(), soaked: Vec::new() }
    }

    /// The request of a call that has one.
    pub async fn only(mut self, call: &mut Call<'_>, limit: Limit) -> Result<Bytes, Fault> {
        let length = match poll_once(self.length(limit)).await {
            Some(length) => length,
            None if call.flow.requests.has_room(CALL_BYTES) => {
                let _arriving = call.flow.arriving.mark();
                call.admit(0);
                self.length(limit).await
            }
            None => {
                call.park(0)?;
                self.length(limit).await
            }
        };
        let length = length?.ok_or(Malformed)?;
        if self.held.len() >= length {
            self.stream = None;
        }
        self.rest(call, length).await
    }

    /// The next request's length, or `None` at the stream's end. It can be cancelled and called again.
    pub async fn length(&mut self, Limit(bytes_max, code): Limit) -> Result<Option<usize>, Fault> {
        while self.held.len() < PREFIX_BYTES {
            if !self.more().await? {
                return if self.held.is_empty() { Ok(None) } else { Err(Malformed.into()) };
            }
        }
        let (is_compressed, length) = (self.held.get_u8() != 0, self.held.get_u32() as usize);
        self.release(PREFIX_BYTES);
        if is_compressed {
            let text = "gRPC compression is not supported; turn it off";
            return Err(Fault::Failed(Failure::Unimplemented, text.into()));
        }
        if length > bytes_max {
            let text = format!("the request has {length} bytes; keep it to {bytes_max}");
            return Err(Status::new(code, text).into());
        }
        Ok(Some(length))
    }

    /// The request whose length was just read.
    pub async fn rest(&mut self, call: &mut Call<'_>, length: usize) -> Result<Bytes, Fault> {
        let flow = call.flow;
        // One that is all here takes no more by going on, as long as the socket waits for it.
        let is_here = self.stream.is_none();
        if !(flow.requests.has_room(CALL_BYTES + length) || (is_here && flow.arriving.is_zero())) {
            call.park(if is_here { length } else { STREAM_WINDOW_BYTES })?;
            let room = call.unless_cancelled(flow.requests.room_for(CALL_BYTES + length));
            Box::pin(self.during(room)).await?;
        }
        call.admit(length);
        if self.held.len() >= length {
            self.release(length);
            return Ok(self.held.split_to(length));
        }
        let (_arriving, mut request) = (flow.arriving.mark(), Vec::with_capacity(length));
        loop {
            let part = self.held.split_to(self.held.len().min(length - request.len()));
            self.release(part.len());
            request.extend_from_slice(&part);
            if request.len() == length {
                return Ok(request.into());
            }
            if !self.more().await? {
                return Err(Malformed.into());
            }
        }
    }

    /// Waits for `work`, and meanwhile copies what arrives. The window bounds the bytes, but not the frames that h2
    /// would queue, each of which keeps a whole buffer alive.
    pub async fn during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let soak = async {
            self.held = Bytes::copy_from_slice(&self.held);
            if let Some(stream) = &mut self.stream {
                while let Some(Ok(frame)) = poll_fn(|context| stream.poll_data(context)).await {
                    self.soaked.extend_from_slice(&frame);
                }
            }
            std::future::pending().await
        };
        work.or(soak).await
    }

    /// Adds the stream's next frame to what is held, and says whether there was one.
    async fn more(&mut self) -> Result<bool, Fault> {
        let Some(stream) = &mut self.stream else { return Ok(false) };
        let frame = if self.soaked.is_empty() {
            let Some(frame) = poll_fn(|context| stream.poll_data(context)).await else { return Ok(false) };
            frame.map_err(|_| Fault::Cancelled)?
        } else {
            std::mem::take(&mut self.soaked).into()
        };
        self.held = if self.held.is_empty() { frame } else { [&self.held[..], &frame].concat().into() };
        Ok(true)
    }

    fn release(&mut self, bytes: usize) {
        if let Some(stream) = &mut self.stream {
            // It fails only for a stream that is gone.
            let _ = stream.flow_control().release_capacity(bytes);
        }
    }
}

pub(super) fn decode<T: Protobuf + Default>(request: Bytes) -> Result<T, Fault> {
    T::decode(request).map_err(|_| Malformed.into())
}
