//! Sends from any stream or connection of one core, on their way to their shards.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use futures_channel::oneshot;
use futures_util::future::join_all;
use rmq_broker::{Core, Delivery, Outgoing, SendRequest};

use super::status::{committed, refusal};
use crate::grpc::backend::{Answer, Outbound, Sent};

type Waiter = Cell<Option<oneshot::Sender<Answer<Sent>>>>;

/// The sends that will cross to their shards together.
#[derive(Default)]
pub(super) struct Gathering {
    outgoing: RefCell<Option<Outgoing<Waiter>>>,
    last_bytes: Cell<usize>,
}

impl Gathering {
    pub async fn send(self: &Rc<Self>, core: &Rc<Core>, send: Outbound<'_>) -> Answer<Sent> {
        let (waiter, sent) = oneshot::channel();
        if core.needs_rest() {
            Box::pin(core.rest()).await;
        }
        self.stage(core, send, Cell::new(Some(waiter)))?;
        sent.await.expect("an answer to every send that was staged")
    }

    fn stage(self: &Rc<Self>, core: &Rc<Core>, send: Outbound, waiter: Waiter) -> Answer<()> {
        let Outbound { queue, sys_flag, born_at_ms, visitor, payloads } = send;
        let request = SendRequest {
            topic: queue.topic,
            queue_id: queue.id,
            sys_flag,
            born_at_ms,
            born_host: visitor.caller.address,
            reconsume_times: 0,
            add_unique_key: false,
            delivery: Delivery::AsAsked,
        };
        if self.outgoing.borrow().is_none() {
            self.outgoing.replace(Some(Outgoing::expecting(self.last_bytes.get())));
            rmq_runtime::spawn(submit(core.clone(), self.clone()));
        }
        let mut outgoing = self.outgoing.borrow_mut();
        let (outgoing, payloads) =
            (outgoing.as_mut().expect("a gathering"), payloads.iter().copied().map(Ok));
        core.stage(outgoing, &core.catalog(), &request, payloads, waiter).map_err(refusal)
    }
}

/// A gathering is what the tasks that are ready now add to it, from any stream or connection. There is no timer.
async fn submit(core: Rc<Core>, gathering: Rc<Gathering>) {
    futures_lite::future::yield_now().await;
    gathering.last_bytes.set(0);
    let answer = |sends: rmq_broker::Sends<Waiter>| {
        gathering.last_bytes.update(|bytes| (bytes + sends.byte_count()).min(256 << 10));
        let (core, stored) = (&core, core.submit(sends));
        async move {
            stored.await.for_each(|waiter, outcome| {
                let sent =
                    outcome.map_err(|error| refusal(error.clone())).and_then(|(receipt, durability)| {
                        committed(durability)?;
                        let recall_handle = receipt.held.and_then(|_| core.recall_handle(&receipt));
                        Ok(Sent {
                            offset: receipt.first_offset,
                            position: receipt.positions[0],
                            recall_handle,
                        })
                    });
                waiter.take().map(|waiter| waiter.send(sent));
            });
        }
    };
    join_all(gathering.outgoing.take().into_iter().flat_map(Outgoing::into_sends).map(answer)).await;
}
