//! Starts the whole frames of one buffer. Its sends are staged, and then submitted together. Any other request gets a
//! future of its own.

use rmq_broker::{Catalog, Outgoing};
use rmq_guard::access::Caller;
use rmq_wire::frame::{self, FRAME_BYTES_MAX, Frame, FrameError};
use rmq_wire::header::SendFrame;

use super::sent::{self, Token};
use super::signed::Screen;
use super::{Session, follower, permission, send};
use crate::in_flight::InFlight;
use crate::warden::Visitor;

/// How far one pass over a buffer came.
#[derive(Default)]
pub(super) struct Pass {
    pub consumed: usize,
    /// A send that could not be staged at once. Later frames wait for it, to keep their order.
    pub held_send: Option<(Vec<u8>, Visitor)>,
    pub fault: Option<FrameError>,
}

/// Goes on for as long as there is room. The first frame is `admitted` if it has its room already.
pub(super) fn start_frames<'a>(
    session: Session<'a>,
    bytes: &[u8],
    in_flight: &InFlight<'a>,
    admitted: bool,
) -> Pass {
    let screen = session.warden.settings().authenticates.then(|| {
        session.warden.refresh();
        Screen::default()
    });
    let (catalog, outgoing) = (&session.core.catalog(), Outgoing::expecting(bytes.len()));
    let mut starter = Starter { session, in_flight, catalog, screen, outgoing, pass: Pass::default() };
    let fault = starter.start_all(bytes, admitted).err();
    sent::submit(session, starter.outgoing, in_flight);
    Pass { fault, ..starter.pass }
}

struct Starter<'a, 'b> {
    session: Session<'a>,
    in_flight: &'b InFlight<'a>,
    catalog: &'b Catalog,
    /// Only while users are asked for.
    screen: Option<Screen<'b>>,
    outgoing: Outgoing<Token>,
    pass: Pass,
}

impl<'b> Starter<'_, 'b> {
    fn start_all(&mut self, mut rest: &'b [u8], admitted: bool) -> Result<(), FrameError> {
        let Session { connection, core, .. } = self.session;
        let has_room = |length| connection.requests.has_room(length) && connection.replies.has_room(0);
        while let Some(length) = frame::length(rest, FRAME_BYTES_MAX)?
            && length <= rest.len()
            && ((admitted && self.pass.consumed == 0) || has_room(length))
        {
            self.pass.consumed += length;
            if let Some(relay) = self.session.relay {
                follower::start(self.session, relay, &rest[..length], self.in_flight)?;
            } else {
                self.start_first(rest, length)?;
                if self.pass.held_send.is_some() || core.needs_rest() || !connection.pause.get().is_zero() {
                    break;
                }
            }
            rest = &rest[length..];
        }
        Ok(())
    }

    /// The frame of `length` that begins `rest`.
    #[inline]
    fn start_first(&mut self, rest: &'b [u8], length: usize) -> Result<(), FrameError> {
        let (session, bytes) = (self.session, &rest[..length]);
        let mut stage = |frame: &SendFrame, visitor| {
            if send::stage(session, self.catalog, frame, &visitor, &mut self.outgoing)
                == send::Staged::MustWait
            {
                self.pass.held_send = Some((bytes.to_vec(), visitor));
            }
        };
        let is_send = if let Some(screen) = &mut self.screen {
            screen.pass(session, (rest, length), stage)?
        } else if let Some(frame) = &SendFrame::decode(bytes)? {
            stage(frame, Visitor::direct(Caller::nobody(session.connection.passport.gate.address())));
            true
        } else {
            false
        };
        if !is_send {
            let frame = Frame::decode(bytes)?;
            if let Some(visitor) = permission::screen(session, &frame, bytes) {
                session.start(frame, visitor, length, self.in_flight);
            }
        }
        Ok(())
    }
}
