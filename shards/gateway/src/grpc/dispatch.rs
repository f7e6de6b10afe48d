//! Gives each call to its handler, once its caller has what the call needs. One cannot be added without saying that.

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use h2::RecvStream;
use h2::server::SendResponse;
use rmq_guard::access::Action::{Get, Pub, Sub, Update};
use rmq_guard::access::{self, Need};
use rmq_wire::grpc::*;

use super::backend::Backend;
use super::call::{Call, Failure, Fault, Reply};
use super::check::name_of;
use super::inbound::{Inbound, Limit, USUAL, decode};
use super::link::Link;
use super::permit::Proof;
use super::{clients, lite, logged, pull, receipts, receive, route, send, telemetry};
use crate::meters::{Called, Details, Visit};

const SERVICE: &str = "/apache.rocketmq.v2.MessagingService/";
/// What a send may have beside its bodies.
const ENVELOPE_BYTES: usize = 128 << 10;

pub(super) fn start<B: Backend>(
    link: &Link<B>,
    request: http::Request<RecvStream>,
    respond: SendResponse<Reply>,
) -> LocalBoxFuture<'_, ()> {
    let (head, body) = request.into_parts();
    let visit =
        Visit::new(&link.front.meters, Called::grpc(Called::UNKNOWN), link.peer, link.flow.last_active.get());
    if visit.is_logged() {
        logged::note_headers(&visit, &head.headers);
    }
    let (mut call, inbound) =
        (Call::new(&link.flow, link.peer, &head.headers, respond, visit), Inbound::new(body));
    call.proof = link.front.checker.is_on().then(|| Proof::of(&head.headers));
    let refuse = |call: Call, fault| {
        call.end(Err(fault));
        Box::pin(async {})
    };

    // Each has a future of its own size.
    macro_rules! calls {
        ($($method:literal, $it:ident: $request:ty $(= $decode:expr, $limit:expr)? => $needs:expr, $handler:path;)+) => {
            match head.uri.path().strip_prefix(SERVICE).unwrap_or_default() {
                $($method => Box::pin(async move {
                    call.visit.name(Called::grpc($method));
                    let outcome = async {
                        let (decode, limit) = calls!(@or $(($decode, $limit),)? (decode, USUAL),);
                        let mut request = inbound.only(&mut call, limit).await?;
                        clients::check_id(&call)?;
                        if !link.flow.replies.has_room(0) {
                            // It may be a small part of h2's buffer.
                            request = request.to_vec().into();
                            call.room_for_reply(0).await?;
                        }
                        let request_bytes = Some(request.len());
                        let $it: $request = decode(request)?;
                        if call.visit.is_logged() {
                            call.visit.describe(Details { request_bytes, ..Details::default() });
                            logged::note_needs(&call.visit, &$needs);
                        }
                        if call.proof.is_some() {
                            Box::pin(link.permit(&mut call, $method, &$needs)).await?;
                        }
                        $handler(link, &mut call, $it).await
                    };
                    let outcome = outcome.await;
                    call.end(outcome.map(Some));
                }),)+
                // It needs a user, and each of its settings needs all that it lists.
                "Telemetry" => Box::pin(telemetry::converse(link, call, inbound, logged::client(&head.headers))),
                _ => refuse(call, Fault::Failed(Failure::Unimplemented, format!("{} is not supported", head.uri.path()))),
            }
        };
        (@or $first:expr, $($second:expr,)?) => { $first };
    }
    let send_limit = Limit(link.front.rules.body_bytes_max + ENVELOPE_BYTES, Code::MessageBodyTooLarge);
    calls! {
        "SendMessage", it: Bytes = Ok::<_, Fault>, send_limit => [Pub.on(first_topic(&it))], send::send;
        "EndTransaction", it: EndTransactionRequest => [Pub.on(topic(&it.topic))], send::end_transaction;
        "RecallMessage", it: RecallMessageRequest => [Pub.on(topic(&it.topic))], send::recall;

        "ReceiveMessage", it: ReceiveMessageRequest => consume(&it.group, queue(&it.queue)), receive::receive;
        "AckMessage", it: AckMessageRequest => consume(&it.group, topic(&it.topic)), receipts::ack;
        "ChangeInvisibleDuration", it: ChangeInvisibleDurationRequest
            => consume(&it.group, topic(&it.topic)), receipts::change_invisible_time;
        "ForwardMessageToDeadLetterQueue", it: ForwardToDeadLettersRequest
            => consume(&it.group, topic(&it.topic)), receipts::forward_to_dead_letters;

        "SyncLiteSubscription", it: SyncLiteSubscriptionRequest = decode, lite::SYNC_LIMIT
            => consume(&it.group, topic(&it.topic)), lite::sync;

        "PullMessage", it: PullMessageRequest => consume(&it.group, queue(&it.queue)), pull::pull;
        "UpdateOffset", it: GroupOffsetRequest
            => consume(&it.group, queue(&it.queue)).map(|need| need.or(Update)), pull::update_offset;
        "GetOffset", it: GroupOffsetRequest
            => [group(&it.group), queue(&it.queue)].map(|it| Get.on(it).or(Sub)), pull::get_offset;
        "QueryOffset", it: QueryOffsetRequest => [see(queue(&it.queue))], pull::query_offset;

        "QueryRoute", it: QueryRouteRequest => [see(topic(&it.topic))], route::route;
        "QueryAssignment", it: QueryAssignmentRequest => consume(&it.group, topic(&it.topic)), route::assignment;
        "Heartbeat", it: HeartbeatRequest => member_of(&it.group), clients::heartbeat;
        "NotifyClientTermination", it: NotifyClientTerminationRequest => member_of(&it.group), clients::terminate;
    }
}

pub(super) fn topic(topic: &Option<Resource>) -> access::Resource<'_> {
    access::Resource::Topic(name_of(topic))
}

pub(super) fn group(group: &Option<Resource>) -> access::Resource<'_> {
    access::Resource::Group(name_of(group))
}

fn queue(queue: &Option<MessageQueue>) -> access::Resource<'_> {
    topic(queue.as_ref().map_or(&None, |queue| &queue.topic))
}

/// The others of a batch must have the same.
fn first_topic(request: &[u8]) -> access::Resource<'_> {
    access::Resource::Topic(
        sent_messages(request).next().and_then(Result::ok).map_or("", |first| first.topic),
    )
}

fn consume<'a>(consumers: &'a Option<Resource>, topic: access::Resource<'a>) -> [Need<'a>; 2] {
    [Sub.on(topic), Sub.on(group(consumers))]
}

fn see(topic: access::Resource<'_>) -> Need<'_> {
    Get.on(topic).or(Sub).or(Pub)
}

/// A producer has no group.
fn member_of(consumers: &Option<Resource>) -> Vec<Need<'_>> {
    Vec::from_iter((!name_of(consumers).is_empty()).then(|| Sub.on(group(consumers))))
}
