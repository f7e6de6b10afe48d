//! Assignment by the broker: requests 400 and 401.

use rmq_broker::{AssignmentRequest, RequestMode};
use rmq_guard::audit::Kind;
use rmq_wire::body::{
    self, MessageModel, MessageRequestMode, QueryAssignmentRequestBody, QueryAssignmentResponseBody,
    SetMessageRequestModeRequestBody,
};
use rmq_wire::code::response;

use super::reply::{Outcome, Refusal, Reply};
use super::{Request, Session};
use crate::warden::Deed;

pub(super) async fn query(session: Session<'_>, request: &Request) -> Outcome {
    // Only its reply's memory holds back a client that asks without end.
    if request.is_one_way() {
        return Ok(Reply::Done);
    }
    let body: QueryAssignmentRequestBody = body::decode(&request.body)?;
    let request = AssignmentRequest {
        group: &body.consumer_group,
        topic: &body.topic,
        client_id: &body.client_id,
        strategy: &body.strategy_name,
        broadcasting: body.message_model == MessageModel::Broadcasting,
    };
    let brokers = session.core.route(request.topic).await;
    session.connection.replies.room_for(0).await;
    let assigned = brokers.map(|brokers| session.core.assignment(request, brokers)).transpose()?;
    Reply::json(&QueryAssignmentResponseBody { message_queue_assignments: assigned.flatten() })
}

pub(super) async fn set_mode(session: Session<'_>, request: &Request) -> Outcome {
    let body: SetMessageRequestModeRequestBody = body::decode(&request.body)?;
    let mode = MessageRequestMode::from_name(&body.mode)
        .ok_or_else(|| Refusal::new(response::INVALID_PARAMETER, "the mode must be PULL or POP"))?;
    let mode = RequestMode { mode, shared_with: body.pop_share_queue_num.max(0) as u32 };
    let (resource, detail) =
        (format!("Group:{}", body.consumer_group), format!("{} on {}", body.mode, body.topic));
    let deed = Deed { kind: Kind::Config, action: "SetRequestMode", resource, detail: &detail };
    let work = session.core.set_request_mode(&body.consumer_group, &body.topic, mode);
    session.warden.scribe.witness(&request.visitor, deed, work).await?;
    Ok(Reply::Done)
}
