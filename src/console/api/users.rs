//! Users, roles and their rules. No answer has a password.

use rmq_gateway::{Agent, Deed};
use rmq_guard::access::edit::Edit;
use rmq_guard::audit::Kind;
use rmq_wire::body::access::{AclInfo, PolicyEntry, PolicyInfo, Secret, Subject, USER_PREFIX, UserInfo};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::console::refusal::{Outcome, Refusal};
use crate::console::request::Request;

/// Of one subject, in a list.
const RULES_MAX: usize = 200;
const USER_SHAPE: &str =
    r#"{"name":NAME}, perhaps with "password":TEXT, "isSuper":BOOL and "isDisabled":BOOL"#;
const GRANT_SHAPE: &str = r#"{"subject":TEXT,"resource":TEXT,"actions":[TEXT]}, perhaps with "sources":[TEXT], "denies":BOOL and "isDefault":BOOL"#;
const REVOKE_SHAPE: &str = r#"{"subject":TEXT,"resource":TEXT}, perhaps with "isDefault":BOOL"#;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct User {
    name: String,
    #[serde(default)]
    password: Secret,
    is_super: Option<bool>,
    is_disabled: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Grant {
    subject: String,
    resource: String,
    actions: Vec<String>,
    #[serde(default)]
    sources: Vec<String>,
    #[serde(default)]
    denies: bool,
    #[serde(default)]
    is_default: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Revocation {
    subject: String,
    resource: String,
    #[serde(default)]
    is_default: bool,
}

fn describe(subject: &Subject) -> Value {
    let rules =
        (subject.custom.iter().map(|it| (it, false))).chain(subject.default.iter().map(|it| (it, true)));
    let rules = rules.take(RULES_MAX).map(|(rule, is_default)| {
        json!({
            "resource": rule.resource,
            "actions": rule.actions,
            "sources": rule.source_ips,
            "denies": rule.decision.eq_ignore_ascii_case("deny"),
            "isDefault": is_default,
        })
    });
    json!({
        "subject": subject.name,
        "isSuper": subject.is_super,
        "isDisabled": subject.is_disabled,
        "ruleCount": subject.custom.len() + subject.default.len(),
        "rules": Vec::from_iter(rules),
    })
}

pub(in crate::console) async fn list(request: &Request<'_>) -> Outcome {
    let matches = request.matcher();
    let subjects =
        Vec::from_iter(request.catalog.subjects().values().filter(|subject| matches(&subject.name)));
    let total = subjects.len();
    let key = |subject: &Subject| !subject.name.starts_with(USER_PREFIX);
    let page = request.page(subjects, |one, other| (key(one), &one.name).cmp(&(key(other), &other.name)))?;
    Ok(json!({ "total": total, "items": Vec::from_iter(page.into_iter().map(|it| describe(it))) }))
}

/// With what the trail may say of it.
fn read_user(request: &Request) -> Result<(UserInfo, String), Refusal> {
    let User { name, password, is_super, is_disabled } = request.body(USER_SHAPE)?;
    let word =
        |flag: Option<bool>, words: [&str; 2]| flag.map_or("", |flag| words[usize::from(flag)]).to_owned();
    let (user_type, user_status) =
        (word(is_super, ["Normal", "Super"]), word(is_disabled, ["enable", "disable"]));
    let fate = if password.is_empty() { "kept" } else { "set" };
    let detail = format!("userType={user_type} userStatus={user_status} password {fate}");
    Ok((UserInfo { username: name.trim().into(), password, user_type, user_status }, detail))
}

pub(in crate::console) async fn create(request: &Request<'_>) -> Outcome {
    let (user, detail) = read_user(request)?;
    apply(request, Edit::CreateUser(user), "CreateUser", detail).await
}

pub(in crate::console) async fn update(request: &Request<'_>) -> Outcome {
    let (user, detail) = read_user(request)?;
    apply(request, Edit::UpdateUser(user), "UpdateUser", detail).await
}

pub(in crate::console) async fn delete(request: &Request<'_>) -> Outcome {
    apply(request, Edit::DeleteUser(read_user(request)?.0.username), "DeleteUser", String::new()).await
}

fn policy_type(is_default: bool) -> String {
    if is_default { "Default" } else { "Custom" }.into()
}

pub(in crate::console) async fn grant(request: &Request<'_>) -> Outcome {
    let Grant { subject, resource, actions, sources, denies, is_default } = request.body(GRANT_SHAPE)?;
    let decision = if denies { "Deny" } else { "Allow" }.into();
    let entries = vec![PolicyEntry { resource, actions, source_ips: sources, decision }];
    let policies = vec![PolicyInfo { policy_type: policy_type(is_default), entries }];
    let detail = json!(policies).to_string();
    apply(request, Edit::Grant(AclInfo { subject: subject.trim().into(), policies }), "Grant", detail).await
}

pub(in crate::console) async fn revoke(request: &Request<'_>) -> Outcome {
    let Revocation { subject, resource, is_default } = request.body(REVOKE_SHAPE)?;
    // To the engine, none means all.
    if resource.trim().is_empty() {
        return Err(Refusal::invalid("give the resource of the rule that is to go"));
    }
    let (subject, policy_type) = (subject.trim().into(), policy_type(is_default));
    apply(request, Edit::Revoke { subject, policy_type, resource: resource.clone() }, "Revoke", resource)
        .await
}

async fn apply(request: &Request<'_>, edit: Edit, action: &'static str, detail: String) -> Outcome {
    request.check_master()?;
    let (resource, settings) = (edit.subject().map_err(Refusal::invalid)?, &request.monitor.config().access);
    if settings.node.as_ref().is_some_and(|node| resource.strip_prefix(USER_PREFIX) == Some(&node.access_key))
    {
        return Err(Refusal::invalid(
            "that is the nodes' own user; change innerClientAuthenticationCredentials instead",
        ));
    }
    let by_super = !settings.authenticates || request.caller.is_super();
    let apply = async move |agent: Agent| {
        let deed = Deed { kind: Kind::Permission, action, resource, detail: &detail };
        Ok(json!({ "isChanged": agent.witness(deed, agent.core.edit_subject(edit, by_super)).await? }))
    };
    request.on_core(apply).await
}
