//! Routes and assignments. Every queue is said to be at the endpoints that the client used, since those are known to
//! work for it, whatever lies between.

use rmq_wire::grpc::{
    Assignment, Broker, Code, Endpoints, MessageQueue, Permission, Protobuf, QueryAssignmentRequest,
    QueryAssignmentResponse, QueryRouteRequest, QueryRouteResponse, Resource, Status,
};

use super::backend::{Answer, Backend, Queues, Route};
use super::call::{Call, Fault, Reply};
use super::check;
use super::link::Link;

/// They are repeated for each queue.
const ENDPOINTS_BYTES_MAX: usize = 2 << 10;
const ADDRESSES_MAX: usize = 64;

pub(super) async fn route<B: Backend>(
    link: &Link<B>,
    call: &mut Call<'_>,
    request: QueryRouteRequest,
) -> Result<Reply, Fault> {
    check_endpoints(&request.endpoints)?;
    let route = link.front.backend.route(check::topic(&request.topic)?).await?;
    let list = Lister { route: &route, topic: &request.topic, endpoints: &request.endpoints };
    let queues = route.brokers.iter().flat_map(|queues| {
        (0..queues.readable.max(queues.writable).max(1)).map(move |id| list.queue(queues, id as i32))
    });
    Ok(call.reply(&QueryRouteResponse { status: Some(Status::ok()), queues: queues.collect() }))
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
    let is_ordered = link.front.backend.group(group).await?.is_ordered;
    let list = Lister { route: &route, topic: &request.topic, endpoints: &request.endpoints };
    let assignments =
        Vec::from_iter(route.brokers.iter().filter(|queues| queues.readable > 0).flat_map(|queues| {
            let ids = if is_ordered { 0..queues.readable as i32 } else { -1..0 };
            ids.map(move |id| Assignment { queue: Some(list.queue(queues, id)) })
        }));
    if assignments.is_empty() {
        return Err(Status::new(Code::Forbidden, format!("the topic {topic} has no readable queue")).into());
    }
    Ok(call.reply(&QueryAssignmentResponse { status: Some(Status::ok()), assignments }))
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
