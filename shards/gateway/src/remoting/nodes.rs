//! What only other nodes ask: requests 7103, 7104 and 7110.

use std::net::SocketAddr;

use rmq_guard::access::{Authority, Gate, Need, Operation};
use rmq_guard::audit::Record;
use rmq_wire::code::response;
use rmq_wire::frame::Frame;

use super::reply::{Outcome, Refusal, Reply};
use super::{Request, Session};
use crate::proxy::voucher::{Checks, IDENTITY, PERMISSION};
use crate::warden::{Passport, Visitor};

/// The client that the request is about. A proxy that promises checks must not be let believe that there are any.
fn client<'a>(session: Session, frame: &'a Frame) -> Result<(SocketAddr, Option<&'a str>), Refusal> {
    let settings = session.warden.settings();
    let missing = match frame.field("checks") {
        Some(_) if !settings.authenticates => Some("authenticationEnabled"),
        Some(checks) if checks != Checks::Users.name() && !settings.authorizes => {
            Some("authorizationEnabled")
        }
        _ => None,
    };
    if let Some(key) = missing {
        return Err(Refusal::new(
            response::SYSTEM_ERROR,
            format!("the broker makes no such check; set its {key}"),
        ));
    }
    Ok((frame.number("address")?, frame.field("certified").filter(|name| !name.is_empty())))
}

/// From now on the connection has the client's address, and the client's certificate in place of the node's.
pub(super) fn stand_for(session: Session, frame: &Frame) -> Result<(), Refusal> {
    let ((address, certified), gate) = (client(session, frame)?, &session.connection.passport.gate);
    gate.set_address(address);
    gate.certify(certified);
    Ok(())
}

/// The proof is a gRPC call's headers or, in the body, a Remoting request. A denial is a successful answer.
pub(super) fn check_caller(session: Session, request: &Request) -> Outcome {
    let (warden, (address, certified)) = (session.warden, client(session, request)?);
    let (passport, field) = (Passport::new(address), |name| request.field(name).unwrap_or_default());
    let gate: &Gate = &passport.gate;
    gate.certify(certified);
    let malformed = |what| Refusal::new(response::INVALID_PARAMETER, format!("the {what} is malformed"));
    let frame = (!request.body.is_empty())
        .then(|| Frame::decode(&request.body))
        .transpose()
        .map_err(|_| malformed("request"))?;
    let need =
        request.field("need").map(|text| Need::parse(text).ok_or_else(|| malformed("need"))).transpose()?;

    let operation =
        frame.as_ref().map_or(Operation::Grpc(field("method")), |frame| Operation::Remoting(frame.code));
    let prove = |authority: &Authority| match &frame {
        Some(frame) => authority.identify_frame(gate, frame),
        None => {
            authority.identify_grpc(gate, field("authorization").as_bytes(), field("dateTime").as_bytes())
        }
    };
    let checked = warden.identify(gate, operation, prove).map(Visitor::direct).and_then(|visitor| {
        need.map_or(Ok(()), |need| warden.allow(&passport, &visitor, operation, need)).map(|()| visitor)
    });
    let answer = match checked {
        Ok(visitor) => ("user", visitor.name().to_owned()),
        Err(denial) => (if denial.is_of_identity() { IDENTITY } else { PERMISSION }, denial.to_string()),
    };
    Ok(Reply::Fields { code: response::SUCCESS, fields: vec![answer], body: Vec::new() })
}

pub(super) async fn append_audit(
    Session { connection, core, .. }: Session<'_>,
    request: &Request,
) -> Outcome {
    // Where nodes have no secret, only its address tells a follower from a client.
    if request.visitor.caller.user.is_none()
        && !core
            .replication()
            .await
            .followers
            .iter()
            .any(|it| it.address.ip().to_canonical() == connection.peer.ip())
    {
        return Err(Refusal::new(
            response::NO_PERMISSION,
            "only a linked follower may add to the audit trail",
        ));
    }
    let records =
        request.body.split(|&byte| byte == b'\n').map(Record::decode).collect::<Result<Vec<_>, _>>();
    core.append_audit(&records.map_err(|error| Refusal::new(response::INVALID_PARAMETER, error))?, false)
        .await?;
    Ok(Reply::Done)
}
