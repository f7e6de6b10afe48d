//! Quotas: requests 7201 and 7202, and the wait that one puts before a read.

use futures_lite::FutureExt;
use rmq_guard::audit::Kind;
use rmq_guard::quota::Pace;
use rmq_wire::body::{BodyError, QuotaEdit, QuotaSubject};

use super::admin::describe;
use super::lookup::take_turn;
use super::reply::{Outcome, Refusal, Reply};
use super::room::park;
use super::{Request, Session};
use crate::warden::{Deed, PATIENCE};

pub(super) async fn edit(Session { core, warden, .. }: Session<'_>, request: &Request) -> Outcome {
    // The lenient reader would drop a null, which lifts a limit.
    let edit: QuotaEdit = serde_json::from_slice(&request.body).map_err(BodyError::from)?;
    let QuotaSubject { kind, name } = &edit.subject;
    let (resource, detail) = (format!("{kind:?}:{name}"), describe(&edit.limits));
    let deed = Deed { kind: Kind::Config, action: "SetQuota", resource, detail: &detail };
    warden.scribe.witness(&request.visitor, deed, core.edit_quota(edit)).await?;
    Ok(Reply::Done)
}

pub(super) async fn list(session: Session<'_>) -> Outcome {
    let _turn = take_turn(session).await;
    Reply::json(&session.core.meters(&session.core.catalog()).map(|meters| meters.list()).unwrap_or_default())
}

/// Waits until the reader is within its quotas, and gives the most messages that it may take at once.
/// `code` is the refusal by which this kind of request is asked to come again.
#[inline]
pub(super) async fn await_turn(
    session: Session<'_>,
    request: &Request,
    (topic, group): (&str, &str),
    code: i32,
) -> Result<usize, Refusal> {
    let admitted = session.warden.admit_read(&session.connection.passport, &request.visitor, topic, group);
    let delay = admitted.as_ref().map_or(PATIENCE / 2, |pace| pace.delay);
    if !delay.is_zero() {
        if !park(session, request, 0) {
            return Err(Refusal::new(code, "too many reads are waiting for a quota; slow down"));
        }
        Box::pin(session.connection.finishing().or(rmq_runtime::sleep(delay))).await;
        session.check_standing()?;
    }
    admitted.map(|Pace { count_max, .. }| count_max).map_err(|exceeded| Refusal::new(code, exceeded))
}
