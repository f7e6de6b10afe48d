//! Cuts a connection's bytes into frames, and starts each. It stops reading while the connection
//! or its core holds too much, which pushes back on the client through TCP.

use rmq_broker::Outgoing;
use rmq_guard::access::Caller;
use rmq_wire::frame::{self, FRAME_BYTES_MAX, Frame, FrameError};
use rmq_wire::header::SendFrame;

use super::signed::Screen;
use super::{Session, follower, permission, send, sent};
use crate::in_flight::InFlight;
use crate::memory::ALLOWANCE_BYTES;
use crate::site::READ_BUFFER_BYTES;
use crate::warden::Visitor;

/// What is read at a time while memory is short.
const SMALL_READ_BYTES: usize = ALLOWANCE_BYTES / 4;

/// How far one pass over a buffer came.
#[derive(Default)]
struct Pass {
    consumed: usize,
    /// A send that could not be staged at once. Later frames wait for it, to keep their order.
    held_send: Option<(Vec<u8>, Visitor)>,
    fault: Option<FrameError>,
}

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

/// Starts the whole frames in `bytes` for as long as there is room; the first is `admitted` if it has its room already.
fn start_frames<'a>(
    session: Session<'a>,
    bytes: &[u8],
    in_flight: &InFlight<'a>,
    mut admitted: bool,
) -> Pass {
    let connection = session.connection;
    let catalog = session.core.catalog();
    let mut outgoing = Outgoing::expecting(bytes.len());
    let (mut pass, is_signed) = (Pass::default(), session.warden.settings().authenticates);
    let mut screen = Screen::default();
    if is_signed {
        session.warden.refresh();
    }
    let mut start_next = |pass: &mut Pass| {
        let rest = &bytes[pass.consumed..];
        let Some(length) = frame::length(rest, FRAME_BYTES_MAX)?.filter(|&length| length <= rest.len())
        else {
            return Ok(false);
        };
        if !(std::mem::take(&mut admitted)
            || (connection.requests.has_room(length) && connection.replies.has_room(0)))
        {
            return Ok(false);
        }
        let bytes = &rest[..length];
        if let Some(relay) = session.relay {
            follower::start(session, relay, bytes, in_flight)?;
            pass.consumed += length;
            return Ok(true);
        }
        let mut stage = |frame: &SendFrame, visitor| {
            if send::stage(session, &catalog, frame, &visitor, &mut outgoing) == send::Staged::MustWait {
                pass.held_send = Some((bytes.to_vec(), visitor));
            }
        };
        let is_send = if is_signed {
            screen.pass(session, (rest, length), stage)?
        } else if let Some(frame) = &SendFrame::decode(bytes)? {
            stage(frame, Visitor::direct(Caller::nobody(connection.passport.gate.address())));
            true
        } else {
            false
        };
        if !is_send {
            let frame = Frame::decode(bytes)?;
            if let Some(visitor) = permission::screen(session, &frame, bytes) {
                session.start(frame, visitor, length, in_flight);
            }
        }
        pass.consumed += length;
        Ok(pass.held_send.is_none() && !session.core.needs_rest() && connection.pause.get().is_zero())
    };
    loop {
        match start_next(&mut pass) {
            Ok(true) => continue,
            Ok(false) => {}
            Err(fault) => pass.fault = Some(fault),
        }
        sent::submit(session, outgoing, in_flight);
        return pass;
    }
}
