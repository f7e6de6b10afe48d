//! The broker's requests to a client that want an answer.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use futures_channel::oneshot;
use futures_lite::FutureExt;
use rmq_broker::Question;
use rmq_wire::frame::{Encoding, Frame, FrameWriter};

use crate::connection::Connection;

/// RocketMQ's.
const TIMEOUT: Duration = Duration::from_secs(10);
/// An answer may be as large as any frame.
const OPEN_MAX: usize = 4;

#[derive(Default)]
pub(crate) struct Questions {
    /// By their `opaque`.
    open: RefCell<Vec<(i32, oneshot::Sender<Frame<'static>>)>>,
    last_opaque: Cell<i32>,
}

impl Questions {
    /// One that nobody waits for is dropped.
    pub fn take_answer(&self, answer: &Frame) {
        for (_, asker) in self.open.borrow_mut().extract_if(.., |(opaque, _)| *opaque == answer.opaque) {
            let _ = asker.send(answer.clone().into_owned());
        }
    }
}

/// `None` also for a client that is not reading, or has too many open already.
pub(super) async fn ask(
    client: &Connection,
    Question { code, fields, body }: Question,
) -> Option<Frame<'static>> {
    let Questions { open, last_opaque } = &client.questions;
    open.borrow_mut().retain(|(_, asker)| !asker.is_canceled());
    if open.borrow().len() >= OPEN_MAX || !client.replies.has_room(body.len()) {
        return None;
    }
    let ((asker, answer), opaque) = (oneshot::channel(), last_opaque.get().wrapping_add(1));
    last_opaque.set(opaque);
    open.borrow_mut().push((opaque, asker));
    client.outbox().write(|out| {
        let frame = FrameWriter::request(out, Encoding::Json, code, opaque);
        fields.iter().fold(frame, |frame, (name, value)| frame.field(name, value)).finish_before(body.len());
    });
    client.outbox().push(body);
    client.wake();
    let given_up = async {
        client.finishing().or(rmq_runtime::sleep(TIMEOUT)).await;
        None
    };
    async { answer.await.ok() }.or(given_up).await
}
