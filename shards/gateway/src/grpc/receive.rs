//! ReceiveMessage: leases messages, or waits for some.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_lite::FutureExt;
use futures_util::future::join_all;
use rmq_wire::grpc::{
    self, Code, Lease, ReceiptHandle, ReceiveEnd, ReceiveMessageRequest, Resource, Status, Time,
};
use rmq_wire::name;

use super::backend::{Backend, Queue, Receipt, Take, Taken};
use super::call::{Call, Fault, Reply, busy};
use super::clients::Client;
use super::deliver::{self, Responses};
use super::link::Link;
use super::renew::LEASE_BYTES;
use super::{Front, check, lite, now_ms};

/// What one receive's leases have in common, or those of one of its lite topics.
#[derive(Clone)]
pub(super) struct Origin {
    pub group: Rc<str>,
    pub topic: Rc<str>,
    pub broker: Rc<str>,
    pub light_queue: Option<Arc<str>>,
    pub client: Rc<Client>,
}

pub(super) type Given = (Rc<Origin>, Lease);

impl Origin {
    pub fn receipt(&self, lease: Lease) -> Receipt<'_> {
        Receipt {
            group: &self.group,
            topic: &self.topic,
            handle: ReceiptHandle { broker: &self.broker, lease, light_queue: self.light_queue.as_deref() },
        }
    }
}

pub(super) async fn receive<B: Backend>(
    link: &Link<B>,
    call: &mut Call<'_>,
    mut request: ReceiveMessageRequest,
) -> Result<Reply, Fault> {
    let Front { backend, rules, .. } = &*link.front;
    let ((queue, topic), group_name) = (check::queue(&mut request.queue)?, check::group(&request.group)?);
    let (count_max, expression) =
        (check::batch_size(request.batch_size)?, check::expression(&request.filter));
    let until = check::poll_deadline(call, request.long_polling_timeout)?;
    let invisible = match request.auto_renew {
        true if !call.flow.parked.has_room(count_max * LEASE_BYTES) => return Err(busy().into()),
        true => rules.renewal,
        false => check::invisible_time(request.invisible_duration, rules.invisible_min)?,
    };
    let count_max = count_max.min(link.await_turn(call, queue.topic, group_name).await?);
    let (group, visitor) = (backend.group(group_name).await?, &call.visitor.clone());
    // An ordered push consumer asks for each queue by itself, and works through one reply at a time. If that had
    // several queues' messages, a slow one would hold up the others. Any other consumer names a queue at random.
    let id = if group.is_ordered && request.auto_renew && group.lite.is_none() { queue.id } else { -1 };
    let ordered = (group.is_ordered || group.lite.is_some()).then_some(&*request.attempt_id);
    let (lite_client, route) = match group.lite {
        Some(_) => (Some(call.client_id.clone()), Some(backend.route(queue.topic).await?)),
        None => (None, None),
    };
    let broker =
        route.as_ref().and_then(|route| lite::broker_to_ask(route, queue.broker, request.auto_renew));
    let queue = Queue { id, broker: broker.unwrap_or(queue.broker), ..queue };
    let take = Take {
        visitor,
        group: group_name,
        queue,
        ordered,
        lite_client: lite_client.as_deref(),
        expression,
        count_max,
        invisible,
    };
    let client = link.clients.find_or_add(call);
    if request.auto_renew {
        link.front.absentees.hear(&call.client_id);
    }
    let origin = Rc::new(Origin {
        group: group_name.into(),
        topic: queue.topic.into(),
        broker: queue.broker.into(),
        light_queue: None,
        client,
    });
    // A dead letter has nowhere further to go.
    let attempts_max =
        if queue.topic.starts_with(name::DEAD_LETTER_PREFIX) { i32::MAX } else { group.attempts_max };

    let (mut woken, mut bytes_needed, mut is_parked) = (None, None, false);
    loop {
        let charge = deliver::grant(call, bytes_needed).await?;
        call.check_cancelled().await?;
        let taken = backend.take(&take, woken.take(), charge.bytes()).await?;
        bytes_needed = taken.bytes_needed;
        if bytes_needed.is_some() {
            continue;
        }
        if let Some((reply, leases)) = respond(link, call, topic, &origin, &taken, attempts_max).await {
            taken
                .records
                .iter()
                .for_each(|it| link.note_read(visitor, "Receive", (queue.topic, group_name), it));
            if request.auto_renew {
                link.renewals.add(&link.flow, &leases, rules.renewal);
            }
            let front = link.front.clone();
            return Ok(reply.if_lost(move || rmq_runtime::spawn(give_back(front, leases))));
        }
        let watch_bytes = taken.watch_bytes;
        drop((charge, taken));
        if Instant::now() >= until {
            break;
        }
        if std::mem::replace(&mut is_parked, true) {
            // A filter may be passing over a long backlog, in which no wait would ever have to.
            rmq_runtime::yield_now().await;
        } else {
            call.park(call.bytes() + watch_bytes)?;
            call.visit.note_poll();
        }
        let terminated = async {
            origin.client.terminated.wait().await;
            None
        };
        let offered = terminated.or(async { Some(backend.await_offer(&take, until).await) });
        match deliver::poll(call, until, offered).await? {
            Some(offer) => woken = offer?,
            None => break,
        }
        link.check_standing()?;
    }
    Err(Status::new(Code::MessageNotFound, "no new message").into())
}

/// The reply, and the leases in it. `None` if nothing was taken but messages whose attempts are used up.
async fn respond<B: Backend>(
    link: &Link<B>,
    call: &Call<'_>,
    topic: &Resource,
    origin: &Rc<Origin>,
    taken: &Taken,
    attempts_max: i32,
) -> Option<(Reply, Vec<Given>)> {
    if taken.leases.is_empty() {
        return None;
    }
    let (front, count, bytes) = (&*link.front, taken.leases.len(), taken.records.iter().map(Vec::len).sum());
    let mut responses = Responses::new(front, call, topic).begin(Status::ok(), count, bytes);
    let (mut given, mut spent, mut handle) = (Vec::with_capacity(count), Vec::new(), String::new());
    let mut light_queues = taken.light_queues.iter().cloned();
    for (message, &lease) in
        taken.records.iter().flat_map(|records| deliver::messages(records)).zip(&taken.leases)
    {
        let origin = match light_queues.next() {
            None => origin.clone(),
            light_queue => Rc::new(Origin { light_queue, ..Origin::clone(origin) }),
        };
        if message.reconsume_times >= attempts_max {
            spent.push((origin, lease));
            continue;
        }
        origin.receipt(lease).handle.write(&mut handle);
        responses.push(message, &handle, Some(lease.invisible_ms)).await;
        given.push((origin, lease));
    }
    for (origin, lease) in spent {
        // It stays leased, and comes here again.
        if let Err(refusal) = Box::pin(front.backend.bury(origin.receipt(lease))).await
            && front.warnings.allows()
        {
            tracing::warn!("cannot store a dead letter of the group {}: {:?}", origin.group, refusal.message);
        }
    }
    grpc::push(&mut responses.bytes, &ReceiveEnd { delivered_at: Some(Time::from_millis(now_ms())) });
    (!given.is_empty()).then(|| (call.raw_reply(responses.bytes), given))
}

/// For messages that never left. If this fails, they come again after their invisible time.
async fn give_back<B: Backend>(front: Rc<Front<B>>, leases: Vec<Given>) {
    // This starts inside h2, which must be left first.
    futures_lite::future::yield_now().await;
    join_all(
        leases.iter().map(|(origin, lease)| front.backend.hide(origin.receipt(*lease), Duration::ZERO, true)),
    )
    .await;
}
