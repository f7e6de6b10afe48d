//! The broker's settings, and clean-ups on demand: requests 25 and 26; 306, 316 and 329.

use rmq_guard::audit::Kind;
use rmq_wire::code::{request, response};

use super::admin::describe;
use super::reply::{Outcome, Refusal, Reply};
use super::{Request, Session};
use crate::SettingsRequest;
use crate::warden::Deed;

const CHANGE_BYTES_MAX: usize = 16 << 10;

async fn ask(session: Session<'_>, change: Option<String>) -> Result<String, Refusal> {
    let (answer, answered) = async_channel::bounded(1);
    // If nobody listens, the answer's channel closes too.
    let _ = session.connection.site.settings.requests.send(SettingsRequest { change, answer }).await;
    let outcome = answered.recv().await.unwrap_or_else(|_| Err("the broker is stopping".into()));
    outcome.map_err(|cause| Refusal::new(response::SYSTEM_ERROR, cause))
}

pub(super) async fn show(session: Session<'_>) -> Outcome {
    let body = vec![ask(session, None).await?.into_bytes()];
    let version = describe(&session.core.catalog().data_version());
    Ok(Reply::Fields { code: response::SUCCESS, fields: vec![("version", version)], body })
}

pub(super) async fn change(session: Session<'_>, request: &Request) -> Outcome {
    if request.body.len() > CHANGE_BYTES_MAX {
        let remark = format!("a change of settings may take {CHANGE_BYTES_MAX} bytes; send fewer keys");
        return Err(Refusal::new(response::INVALID_PARAMETER, remark));
    }
    let (text, scribe) = (String::from_utf8_lossy(&request.body), &session.warden.scribe);
    let deed = |action, detail| Deed { kind: Kind::Config, action, resource: "Cluster".into(), detail };
    // A key that is refused may be a secret's, so the values are recorded only once they are accepted.
    scribe.witness(&request.visitor, deed("UpdateConfig", ""), ask(session, Some(text.to_string()))).await?;
    scribe.witness(&request.visitor, deed("ApplyConfig", &text), session.core.heed_tuning()).await?;
    Ok(Reply::Done)
}

/// It answers when the clean-up has been started, as RocketMQ does.
pub(super) async fn clean_up(session: Session<'_>, request: &Request) -> Outcome {
    let at_any_hour = request.code == request::DELETE_EXPIRED_COMMITLOG;
    let detail = if at_any_hour { "at any hour" } else { "" };
    let deed = Deed { kind: Kind::Config, action: "CleanUp", resource: "Cluster".into(), detail };
    let work = async {
        session.core.clean_now(at_any_hour).await;
        Ok::<_, Refusal>(Reply::Done)
    };
    session.warden.scribe.witness(&request.visitor, deed, work).await
}
