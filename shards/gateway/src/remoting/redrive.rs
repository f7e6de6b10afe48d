//! Request 7301: gives a group its oldest dead letters again.

use rmq_broker::BrokerError;
use rmq_guard::access::Action::{Get, Sub, Update};
use rmq_guard::access::Resource::{Group, Topic};
use rmq_guard::audit::Kind;
use rmq_wire::code::response;
use rmq_wire::frame::Frame;
use rmq_wire::name::{self, DEAD_LETTER_PREFIX};
use serde_json::json;

use super::permission::{Check, Checked};
use super::reply::{Outcome, Refusal, Reply};
use super::{Request, Session};
use crate::warden::Deed;

/// For one request, which so ends well within its time.
const LETTERS_MAX: usize = 64;

pub(super) fn needs(frame: &Frame, check: &Check) -> Checked {
    let group = frame.required("group")?;
    check.need(Update.on(Group(group)).or(Sub))?;
    check.need(Sub.on(Topic(&format!("{DEAD_LETTER_PREFIX}{group}"))).or(Get))
}

pub(super) async fn redrive(Session { core, warden, .. }: Session<'_>, request: &Request) -> Outcome {
    let (group, range) =
        (request.required("group")?, (request.number("queueId")?, request.number("endOffset")?));
    let count_max = request.number::<usize>("maxNum")?.min(LETTERS_MAX);
    name::check_group(group).map_err(BrokerError::from)?;
    if core.catalog().group(group).is_none() {
        return Err(BrokerError::NoGroup(group.to_owned()).into());
    }
    if request.boolean("isForce") != Some(true) && core.reads_retries(group).await != Some(true) {
        let remark = format!(
            "no consumer of {group} is known to read its retry topic, as only Remoting push consumers do, so the letters \
             might never arrive; start one, or add --force"
        );
        return Err(Refusal::new(response::ILLEGAL_OPERATION, remark));
    }
    let turn = core.redrive_turn().ok_or_else(|| {
        Refusal::new(
            response::SYSTEM_BUSY,
            "another redrive is running on this broker; repeat this when it has ended",
        )
    })?;
    let detail = &format!("to=group queue={} before={} letters<={count_max}", range.0, range.1);
    let deed = Deed { kind: Kind::Config, action: "Redrive", resource: format!("Group:{group}"), detail };
    let done = warden
        .scribe
        .witness(&request.visitor, deed, core.redrive_oldest(turn, group, range, count_max))
        .await?;
    Reply::json(&json!({ "count": done.count, "nextOffset": done.next }))
}
