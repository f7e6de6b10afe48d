//! Cuts a connection's bytes into frames, and has each [started](super::start). It stops reading while the connection
//! or its core holds too much, which pushes back on the client through TCP.

use rmq_wire::frame::{self, FRAME_BYTES_MAX, FrameError};

use super::start::{Pass, start_frames};
use super::{Session, send};
use crate::in_flight::InFlight;
use crate::memory::ALLOWANCE_BYTES;
use crate::site::READ_BUFFER_BYTES;

/// What is read at a time while memory is short.
const SMALL_READ_BYTES: usize = ALLOWANCE_BYTES / 4;

pub(super) async fn read_requests<'a>(session: Session<'a>, in_flight: &InFlight<'a>) {
    if let Err(Some(fault)) = Reader::new(session, in_flight).run().await
        && session.connection.site.warnings.allows()
    {
        tracing::warn!("closing the connection from {}: {fault}", session.connection.peer);
    }
}

struct Reader<'a, 'b> {
    session: Session<'a>,
    in_flight: &'b InFlight<'a>,
    /// Bytes that were read and not yet started, from `start` on.
    stash: Vec<u8>,
    start: usize,
}

impl<'a, 'b> Reader<'a, 'b> {
    fn new(session: Session<'a>, in_flight: &'b InFlight<'a>) -> Self {
        Self { session, in_flight, stash: Vec::new(), start: 0 }
    }

    /// Ends with the client's fault, or with `None` when the client has no more to say.
    async fn run(mut self) -> Result<std::convert::Infallible, Option<FrameError>> {
        let connection = self.session.connection;

        loop {
            let length = frame::length(&self.stash[self.start..], FRAME_BYTES_MAX)?;
            connection.replies.room_for(0).await;
            connection.requests.room_for(length.unwrap_or(SMALL_READ_BYTES)).await;
            let pass = match length {
                Some(length) => self.finish_frame(length).await,
                None => self.read_fresh().await,
            };
            let pass = pass.ok_or(None)?;
            if let Some((frame, visitor)) = pass.held_send {
                let _charge = connection.requests.charge(frame.len());
                Box::pin(send::send_slowly(self.session, &frame, &visitor, self.in_flight)).await;
            }
            if self.session.core.needs_rest() {
                self.session.core.rest().await;
            }
            if !connection.pause.get().is_zero() {
                let _charge = connection.requests.charge(self.stash.len());
                rmq_runtime::sleep(connection.pause.take()).await;
            }
            pass.fault.map_or(Ok(()), Err)?;
        }
    }

    /// The usual case: whole frames are started straight from the core's read buffer.
    async fn read_fresh(&mut self) -> Option<Pass> {
        self.stash = self.stash.split_off(std::mem::take(&mut self.start));
        let take = |bytes: &[u8]| {
            let pass = if self.stash.is_empty() {
                start_frames(self.session, bytes, self.in_flight, false)
            } else {
                Pass::default()
            };
            self.stash.extend_from_slice(&bytes[pass.consumed..]);
            pass
        };
        self.session.connection.receive(read_limit(self.session), take).await
    }

    /// The stash begins a frame of `length`, which has been given room. All of it is charged before it arrives,
    /// so that connections with half a frame each can never wait for one another.
    async fn finish_frame(&mut self, length: usize) -> Option<Pass> {
        let connection = self.session.connection;
        if self.stash.len() - self.start < length {
            let _charge = connection.requests.charge(length);
            self.stash = self.stash.split_off(std::mem::take(&mut self.start));
            self.stash.reserve_exact(length - self.stash.len());
            while self.stash.len() < length {
                connection.receiving.begin();
                let missing = length - self.stash.len();
                let take = |bytes: &[u8]| {
                    connection.receiving.moved(bytes.len());
                    self.stash.extend_from_slice(bytes);
                };
                connection.receive(missing, take).await?;
            }
            connection.receiving.end();
        }
        let pass = start_frames(self.session, &self.stash[self.start..], self.in_flight, true);
        self.start += pass.consumed;
        Some(pass)
    }
}

fn read_limit(session: Session) -> usize {
    if session.connection.requests.has_room(READ_BUFFER_BYTES) { READ_BUFFER_BYTES } else { SMALL_READ_BYTES }
}
