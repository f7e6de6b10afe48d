//! Who the caller is, and signing in and out.

use serde_json::json;

use crate::console::refusal::{Outcome, Refusal};
use crate::console::request::Request;
use crate::console::sessions::LIFETIME;

pub(in crate::console) async fn show(request: &Request<'_>) -> Outcome {
    let (config, caller) = (request.monitor.config(), &request.caller);
    Ok(json!({
        "user": caller.user.as_ref().map(|user| &user.name),
        "isSuper": caller.is_super(),
        "authenticates": config.access.authenticates,
        "authorizes": config.access.authorizes,
        "cluster": config.cluster_name,
        "broker": config.broker_name,
        "version": env!("CARGO_PKG_VERSION"),
    }))
}

pub(in crate::console) async fn open(request: &Request<'_>) -> Outcome {
    // A token that could get another would never end.
    if request.caller.user.is_none() || request.call.proof("bearer").is_some() {
        return Err(Refusal::invalid("a session begins with a user's password or certificate; give one"));
    }
    let token = request.monitor.console.sessions.open(&request.caller)?;
    Ok(json!({ "token": token, "lifetimeMs": LIFETIME.as_millis() as u64 }))
}

pub(in crate::console) async fn close(request: &Request<'_>) -> Outcome {
    let token = request.call.proof("bearer").ok_or_else(|| Refusal::invalid("give the session's token"))?;
    request.monitor.console.sessions.close(token);
    Ok(json!({}))
}
