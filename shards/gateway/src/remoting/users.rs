//! Users, roles and their rules: requests 3001 to 3010. No answer has a password.

use rmq_guard::access::edit::{self, Edit};
use rmq_guard::audit::Kind;
use rmq_wire::body;
use rmq_wire::body::access::{AclInfo, USER_PREFIX, UserInfo};
use rmq_wire::code::request::*;
use rmq_wire::code::response;

use super::admin::describe;
use super::lookup::take_turn;
use super::reply::{Outcome, Refusal, Reply};
use super::{Request, Session};
use crate::warden::Deed;

fn invalid(cause: impl ToString) -> Refusal {
    Refusal::new(response::INVALID_PARAMETER, cause)
}

/// With the name of the action, and what the trail may say of it.
fn read_edit(request: &Request) -> Result<(Edit, &'static str, String), Refusal> {
    let field = |name| request.field(name).unwrap_or_default().to_owned();
    Ok(match request.code {
        AUTH_CREATE_USER | AUTH_UPDATE_USER => {
            // The parser's own message might quote the password.
            let info: UserInfo = body::decode(&request.body).map_err(|_| {
                invalid("the body must be JSON with the texts username, password, userType and userStatus")
            })?;
            let password = if info.password.is_empty() { "kept" } else { "set" };
            let detail =
                format!("userType={} userStatus={} password {password}", info.user_type, info.user_status);
            match request.code {
                AUTH_CREATE_USER => (Edit::CreateUser(info), "CreateUser", detail),
                _ => (Edit::UpdateUser(info), "UpdateUser", detail),
            }
        }
        AUTH_DELETE_USER => (Edit::DeleteUser(field("username")), "DeleteUser", String::new()),
        AUTH_DELETE_ACL => {
            let [subject, policy_type, resource] = ["subject", "policyType", "resource"].map(field);
            (Edit::Revoke { subject, policy_type, resource }, "Revoke", field("resource"))
        }
        _ => {
            let acl: AclInfo = body::decode(&request.body)?;
            let detail = describe(&acl.policies);
            (Edit::Grant(acl), "Grant", detail)
        }
    })
}

pub(super) async fn edit(Session { core, warden, .. }: Session<'_>, request: &Request) -> Outcome {
    let (edit, action, detail) = read_edit(request)?;
    let (resource, settings) = (edit.subject().map_err(invalid)?, warden.settings());
    if settings.node.as_ref().is_some_and(|node| resource.strip_prefix(USER_PREFIX) == Some(&node.access_key))
    {
        return Err(invalid(
            "that is the nodes' own user; change innerClientAuthenticationCredentials instead",
        ));
    }
    let work = core.edit_subject(edit, !settings.authenticates || request.visitor.caller.is_super());
    warden
        .scribe
        .witness(&request.visitor, Deed { kind: Kind::Permission, action, resource, detail: &detail }, work)
        .await?;
    Ok(Reply::Done)
}

/// As in RocketMQ, an empty answer says that there is none.
pub(super) fn user(session: Session, request: &Request) -> Outcome {
    let name = format!("{USER_PREFIX}{}", request.required("username")?);
    let found = session.core.catalog().subjects().get(&*name).and_then(|subject| edit::user_info(subject));
    found.as_ref().map_or(Ok(Reply::Done), Reply::json)
}

pub(super) fn acl(session: Session, request: &Request) -> Outcome {
    let name = edit::full_name(request.required("subject")?).map_err(invalid)?;
    let found = session.core.catalog().subjects().get(&*name).and_then(|subject| edit::acl_info(subject, ""));
    found.as_ref().map_or(Ok(Reply::Done), Reply::json)
}

pub(super) async fn list_users(session: Session<'_>, request: &Request) -> Outcome {
    let (_turn, filter) = (take_turn(session).await, request.field("filter").unwrap_or_default());
    let catalog = session.core.catalog();
    let users = catalog.subjects().values().filter_map(|subject| edit::user_info(subject));
    Reply::json(&Vec::from_iter(users.filter(|user| user.username.contains(filter))))
}

pub(super) async fn list_acls(session: Session<'_>, request: &Request) -> Outcome {
    let [subject, resource] =
        ["subjectFilter", "resourceFilter"].map(|name| request.field(name).unwrap_or_default());
    let (_turn, catalog) = (take_turn(session).await, session.core.catalog());
    let named = catalog.subjects().values().filter(|it| it.name.contains(subject));
    Reply::json(&Vec::from_iter(named.filter_map(|it| edit::acl_info(it, resource))))
}
