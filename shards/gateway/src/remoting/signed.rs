//! The check of a send while users are asked for. The table says the same of a follower's sends.

use std::collections::VecDeque;

use rmq_guard::access::{Authority, Caller, Denial, Operation};
use rmq_wire::code::request;
use rmq_wire::frame::{self, FrameError, SignedFields};
use rmq_wire::header::SendFrame;

use super::Session;
use super::reply::Asker;
use crate::warden::Visitor;

const OPERATION: Operation = Operation::Remoting(request::SEND_MESSAGE_V2);
/// A larger frame is checked alone, where it lies.
const GATHERED_BYTES_MAX: usize = 8 << 10;

/// It must be given every frame of one buffer in turn, since it looks ahead to check their signatures together.
#[derive(Default)]
pub(super) struct Screen<'b> {
    ahead: VecDeque<(SendFrame<'b>, Option<Caller>)>,
    /// Looking ahead was in vain, as it is for a proxy's sends or a certificate's.
    has_given_up: bool,
}

impl<'b> Screen<'b> {
    /// For the frame of `length` that begins `rest`. If it is a send, it goes to `stage` or is refused.
    /// Says whether it was one.
    #[inline(never)]
    pub fn pass(
        &mut self,
        session: Session,
        (rest, length): (&'b [u8], usize),
        stage: impl FnOnce(&SendFrame, Visitor),
    ) -> Result<bool, FrameError> {
        let (warden, passport) = (session.warden, &session.connection.passport);
        if self.ahead.is_empty() && !self.has_given_up {
            warden.with_authority(|authority| self.look_ahead(session, authority, rest));
        }
        let (frame, visitor) = match self.ahead.pop_front() {
            Some((frame, Some(caller))) => (frame, warden.visitor(passport, caller, |_| None::<&str>)),
            _ => {
                let mut signed = SignedFields::default();
                let Some(frame) = SendFrame::decode_signed(&rest[..length], &mut signed)? else {
                    return Ok(false);
                };
                let prove = |authority: &Authority| {
                    authority.identify_fields(&passport.gate, &mut signed, frame.body)
                };
                let caller = warden.identify(&passport.gate, OPERATION, prove);
                (frame, caller.and_then(|caller| warden.visitor(passport, caller, |name| signed.field(name))))
            }
        };
        let topic = frame.header.as_ref().map_or("", |header| &header.topic);
        let allow = |visitor| warden.allow_send(passport, &visitor, OPERATION, topic).map(|()| visitor);
        match visitor.and_then(allow) {
            Ok(visitor) => stage(&frame, visitor),
            Err(denial) => refuse(session, &frame, denial),
        }
        Ok(true)
    }

    fn look_ahead(&mut self, session: Session, authority: &Authority, mut rest: &'b [u8]) {
        let gate = &session.connection.passport.gate;
        while self.ahead.len() < Authority::BATCH_MAX
            && let Ok(Some(length)) = frame::length(rest, GATHERED_BYTES_MAX)
            && let Some(bytes) = rest.split_off(..length)
        {
            let mut signed = SignedFields::default();
            let Ok(Some(frame)) = SendFrame::decode_signed(bytes, &mut signed) else { break };
            if !authority.gather(gate, &mut signed, frame.body) {
                self.has_given_up = true;
                break;
            }
            self.ahead.push_back((frame, None));
        }
        if !self.ahead.is_empty() {
            let mut waiting = self.ahead.iter_mut();
            authority.prove_gathered(gate, |caller| waiting.next().expect("a gathered frame").1 = caller);
        }
    }
}

#[cold]
fn refuse(session: Session, frame: &SendFrame, denial: Denial) {
    Asker::of_send(frame).refuse(session.connection, denial.into());
}
