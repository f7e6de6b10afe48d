//! Gives each call to its handler.

use futures_util::future::LocalBoxFuture;
use h2::RecvStream;
use h2::server::SendResponse;
use rmq_wire::grpc::{Code, Status};

use super::backend::Backend;
use super::call::{Call, Failure, Fault, Reply};
use super::inbound::{Inbound, Limit, USUAL, decode};
use super::link::Link;
use super::{clients, pull, receipts, receive, route, send, telemetry};

const SERVICE: &str = "/apache.rocketmq.v2.MessagingService/";
/// What a send may have beside its bodies.
const ENVELOPE_BYTES: usize = 128 << 10;

pub(super) fn start<B: Backend>(
    link: &Link<B>,
    request: http::Request<RecvStream>,
    respond: SendResponse<Reply>,
) -> LocalBoxFuture<'_, ()> {
    let (head, body) = request.into_parts();
    let (mut call, inbound) = (Call::new(&link.flow, &head.headers, respond), Inbound::new(body));

    // Each has a future of its own size.
    macro_rules! unary {
        ($handler:path) => {
            unary!($handler, USUAL, decode)
        };
        ($handler:path, $limit:expr, $decode:expr) => {
            Box::pin(async move {
                let outcome = async {
                    let mut request = inbound.only(&mut call, $limit).await?;
                    clients::check_id(&call)?;
                    if !link.flow.replies.has_room(0) {
                        // It may be a small part of h2's buffer.
                        request = request.to_vec().into();
                        call.room_for_reply(0).await?;
                    }
                    $handler(link, &mut call, $decode(request)?).await
                };
                let outcome = outcome.await;
                call.end(outcome.map(Some));
            })
        };
    }
    let refuse = |call: Call, fault| {
        call.end(Err(fault));
        Box::pin(async {})
    };
    match head.uri.path().strip_prefix(SERVICE).unwrap_or_default() {
        "SendMessage" => {
            let limit = Limit(link.front.rules.body_bytes_max + ENVELOPE_BYTES, Code::MessageBodyTooLarge);
            unary!(send::send, limit, Ok::<_, Fault>)
        }
        "EndTransaction" => unary!(send::end_transaction),
        "RecallMessage" => unary!(send::recall),

        "ReceiveMessage" => unary!(receive::receive),
        "AckMessage" => unary!(receipts::ack),
        "ChangeInvisibleDuration" => unary!(receipts::change_invisible_time),
        "ForwardMessageToDeadLetterQueue" => unary!(receipts::forward_to_dead_letters),

        "PullMessage" => unary!(pull::pull),
        "UpdateOffset" => unary!(pull::update_offset),
        "GetOffset" => unary!(pull::get_offset),
        "QueryOffset" => unary!(pull::query_offset),

        "QueryRoute" => unary!(route::route),
        "QueryAssignment" => unary!(route::assignment),
        "Heartbeat" => unary!(clients::heartbeat),
        "NotifyClientTermination" => unary!(clients::terminate),
        "Telemetry" => Box::pin(telemetry::converse(link, call, inbound)),

        "SyncLiteSubscription" => {
            refuse(call, Status::new(Code::NotImplemented, "lite topics are not supported").into())
        }
        _ => refuse(
            call,
            Fault::Failed(Failure::Unimplemented, format!("{} is not supported", head.uri.path())),
        ),
    }
}
