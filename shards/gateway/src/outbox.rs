//! The bytes that wait to go to one client. Whatever has gathered here leaves in one write.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_lite::AsyncWrite;

use crate::memory::Charge;

/// Small replies share a buffer up to this size.
const SHARED_BYTES_MAX: usize = 64 << 10;
/// A body this large is sent from its own buffer, without a copy.
const OWN_BUFFER_BYTES_MIN: usize = 4 << 10;
const NOTICES_MAX: usize = 1024;
const BUFFERS_PER_WRITE_MAX: usize = 64;

pub(crate) struct Outbox {
    buffers: VecDeque<Vec<u8>>,
    /// How much of the first buffer has been sent.
    sent: usize,
    last_is_shared: bool,
    /// Since the outbox was last empty.
    notice_count: usize,
    charge: Charge,
}

impl Outbox {
    pub fn new(charge: Charge) -> Self {
        Self { buffers: VecDeque::new(), sent: 0, last_is_shared: false, notice_count: 0, charge }
    }

    pub fn is_empty(&self) -> bool {
        self.buffers.is_empty()
    }

    /// Whether to add something that the client did not ask for, and that so has no other bound.
    pub fn admit_notice(&mut self) -> bool {
        self.notice_count = if self.is_empty() { 1 } else { self.notice_count + 1 };
        self.notice_count <= NOTICES_MAX
    }

    pub fn clear(&mut self) {
        self.buffers.clear();
        self.sent = 0;
        self.charge.set(0);
    }

    /// Adds what `write` appends to the buffer that it is given.
    pub fn write(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        if !self.last_is_shared || self.buffers.back().is_none_or(|last| last.len() >= SHARED_BYTES_MAX) {
            self.buffers.push_back(Vec::with_capacity(512));
            self.last_is_shared = true;
        }
        let last = self.buffers.back_mut().expect("a buffer");
        let before = last.len();
        write(last);
        self.charge.set(self.charge.bytes() + last.len() - before);
        if last.is_empty() {
            self.buffers.pop_back();
            self.last_is_shared = false;
        }
    }

    pub fn push(&mut self, body: Vec<u8>) {
        if body.len() < OWN_BUFFER_BYTES_MIN {
            return self.write(|out| out.extend_from_slice(&body));
        }
        self.charge.set(self.charge.bytes() + body.len());
        self.buffers.push_back(body);
        self.last_is_shared = false;
    }

    /// Makes one write, and gives its size. The outbox must not be empty.
    pub fn poll_send(
        &mut self,
        socket: &mut (impl AsyncWrite + Unpin),
        context: &mut Context,
    ) -> Poll<io::Result<usize>> {
        let written = ready!(match self.buffers.len() {
            1 => Pin::new(socket).poll_write(context, &self.buffers[0][self.sent..]),
            count => {
                let mut slices = [IoSlice::new(&[]); BUFFERS_PER_WRITE_MAX];
                slices
                    .iter_mut()
                    .zip(&self.buffers)
                    .for_each(|(slice, buffer)| *slice = IoSlice::new(buffer));
                slices[0].advance(self.sent);
                Pin::new(socket).poll_write_vectored(context, &slices[..count.min(BUFFERS_PER_WRITE_MAX)])
            }
        })?;

        self.sent += written;
        while let Some(buffer) = self.buffers.pop_front_if(|first| first.len() <= self.sent) {
            self.sent -= buffer.len();
            self.charge.set(self.charge.bytes() - buffer.len());
        }
        Poll::Ready(Ok(written))
    }
}
