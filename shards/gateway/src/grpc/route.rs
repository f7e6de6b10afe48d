//! Routes and assignments. Every queue is said to be at the endpoints that the client used, since those are known to
//! work for it, whatever lies between.

use std::ops::Range;

use rmq_wire::grpc::{
    self, Assignment, Broker, Code, Endpoints, MessageQueue, Permission, Protobuf, QueryAssignmentRequest,
    QueryAssignmentResponse, QueryRouteRequest, QueryRouteResponse, Resource, Status, StatusResponse,
};

use super::backend::{Answer, Backend, Queues, Route};
use super::call::{Call, Fault, Reply};
use super::check;
use super::link::Link;

/// They are repeated for each queue.
const ENDPOINTS_BYTES_MAX: usize = 2 << 10;
const ADDRESSES_MAX: usize = 64;
const REPLY_BYTES_MAX: usize = 16 << 20;
/// Between yields.
const QUEUES_PER_SLICE: i32 = 256;

pub(super) async fn route<B: Backend>(
    link: &Link<B>,
    call: &mut Call<'_>,
    request: QueryRouteRequest,
) -> Result<Reply, Fault> {
    check_endpoints(&request.endpoints)?;
    let route = link.front.backend.route(check::topic(&request.topic)?).await?;
    let list = Lister { route: &route, topic: &request.topic, endpoints: &request.endpoints };
    let ids = |queues: &Queues| 0..queues.readable.max(queues.writable).max(1) as i32;
    list.reply(call, ids, |queue| QueryRouteResponse { status: None, queues: vec![queue] }).await
}

/// Every member of a group is given everything, and leases keep them apart.
pub(super) async fn assignment<B: Backend>(
    link: &Link<B>,
    call: &mut Call<'_>,
    request: QueryAssignmentRequest,
) -> Result<Reply, Fault> {
    check_endpoints(&request.endpoints)?;
    let (topic, group) = (check::topic(&request.topic)?, check::group(&request.group)?);
    let route = link.front.backend.route(topic).await?;
    let group = link.front.backend.group(group).await?;
    // A lite consumer's receive is over all its lite topics.
    let is_ordered = group.is_ordered && group.lite.is_none();
    let list = Lister { route: &route, topic: &request.topic, endpoints: &request.endpoints };
    if route.brokers.iter().all(|queues| queues.readable == 0) {
        return Err(Status::new(Code::Forbidden, format!("the topic {topic} has no readable queue")).into());
    }
    let ids =
        |queues: &Queues| if is_ordered || queues.readable == 0 { 0..queues.readable as i32 } else { -1..0 };
    let part = |queue| QueryAssignmentResponse {
        status: None,
        assignments: vec![Assignment { queue: Some(queue) }],
    };
    list.reply(call, ids, part).await
}

fn check_endpoints(endpoints: &Option<Endpoints>) -> Answer<()> {
    let fits = |endpoints: &Endpoints| {
        (1..=ADDRESSES_MAX).contains(&endpoints.addresses.len())
            && endpoints.encoded_len() <= ENDPOINTS_BYTES_MAX
    };
    if endpoints.as_ref().is_some_and(fits) {
        return Ok(());
    }
    let text = format!(
        "give the endpoints that the client uses: 1 to {ADDRESSES_MAX}, in {ENDPOINTS_BYTES_MAX} bytes"
    );
    Err(Status::new(Code::IllegalAccessPoint, text))
}

#[derive(Clone, Copy)]
struct Lister<'a> {
    route: &'a Route,
    topic: &'a Option<Resource>,
    endpoints: &'a Option<Endpoints>,
}

impl Lister<'_> {
    /// Protobuf messages merge when they are joined, so the response is written as one `part` for each queue.
    async fn reply<T: Protobuf>(
        self,
        call: &mut Call<'_>,
        ids: impl Fn(&Queues) -> Range<i32>,
        part: impl Fn(MessageQueue) -> T,
    ) -> Result<Reply, Fault> {
        let brokers = &self.route.brokers;
        // No id takes more bytes than -1.
        let bytes =
            brokers.iter().map(|queues| ids(queues).len() * part(self.queue(queues, -1)).encoded_len()).sum();
        if bytes > REPLY_BYTES_MAX {
            let text = format!(
                "with these endpoints the answer would take {bytes} bytes; give fewer or shorter ones"
            );
            return Err(Status::new(Code::IllegalAccessPoint, text).into());
        }
        call.room_for_reply(bytes).await?;
        let (_charge, mut out) = (call.flow.replies.charge(bytes), Vec::with_capacity(bytes + 16));
        grpc::push(&mut out, &StatusResponse::from(Status::ok()));
        for queues in brokers {
            for id in ids(queues) {
                grpc::extend(&mut out, &part(self.queue(queues, id)));
                if id % QUEUES_PER_SLICE == QUEUES_PER_SLICE - 1 {
                    rmq_runtime::yield_now().await;
                }
            }
        }
        Ok(call.raw_reply(out))
    }

    fn queue(self, queues: &Queues, id: i32) -> MessageQueue {
        let permission = match [queues.readable, queues.writable].map(|count| id.max(0) < count as i32) {
            [true, true] => Permission::ReadWrite,
            [true, false] => Permission::Read,
            [false, true] => Permission::Write,
            [false, false] => Permission::None,
        };
        MessageQueue {
            topic: self.topic.clone(),
            id,
            permission: permission as i32,
            broker: Some(Broker {
                name: queues.broker.to_string(),
                id: 0,
                endpoints: self.endpoints.clone(),
            }),
            accepted_types: self.route.accepted_types.iter().map(|&kind| kind as i32).collect(),
        }
    }
}
