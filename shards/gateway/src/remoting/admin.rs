//! Topics and groups: requests 17, 18, 351 and 215; 200, 225, 352 and 207.

use rmq_broker::BrokerError;
use rmq_guard::audit::Kind;
use rmq_wire::body::{
    self, GroupConfigList, SubscriptionGroupConfig, TopicConfig, TopicConfigList, TopicFilterType,
};
use rmq_wire::frame::FieldError;

use super::reply::{Outcome, Reply};
use super::{Request, Session};
use crate::warden::Deed;

/// For the audit trail.
pub(super) fn describe(config: &impl serde::Serialize) -> String {
    String::from_utf8_lossy(&body::encode(config)).into_owned()
}

pub(super) async fn put_topic(session: Session<'_>, request: &Request) -> Outcome {
    put_one_topic(session, request, topic_config(request)?).await
}

pub(super) fn topic_config(request: &Request) -> Result<TopicConfig, FieldError> {
    let edits = request
        .field("attributes")
        .unwrap_or_default()
        .split(',')
        .map(str::trim)
        .filter(|edit| !edit.is_empty());
    let multi_tag = request.field("topicFilterType") == Some("MULTI_TAG");
    Ok(TopicConfig {
        topic_name: request.required("topic")?.to_owned(),
        read_queue_nums: request.number("readQueueNums")?,
        write_queue_nums: request.number("writeQueueNums")?,
        perm: request.number("perm")?,
        topic_filter_type: if multi_tag { TopicFilterType::MultiTag } else { TopicFilterType::SingleTag },
        topic_sys_flag: request.number_or("topicSysFlag", 0)?,
        order: request.boolean("order").unwrap_or(false),
        attributes: edits
            .map(|edit| edit.split_once('=').unwrap_or((edit, "")))
            .map(|(key, value)| (key.into(), value.into()))
            .collect(),
    })
}

/// Those before one that is refused stay.
pub(super) async fn put_topics(session: Session<'_>, request: &Request) -> Outcome {
    for config in body::decode::<TopicConfigList>(&request.body)?.topic_config_list {
        put_one_topic(session, request, config).await?;
        rmq_runtime::yield_now().await;
    }
    Ok(Reply::Done)
}

async fn put_one_topic(session: Session<'_>, request: &Request, config: TopicConfig) -> Outcome {
    let (resource, detail) = (format!("Topic:{}", config.topic_name), describe(&config));
    let deed = Deed { kind: Kind::Config, action: "PutTopic", resource, detail: &detail };
    session.warden.scribe.witness(&request.visitor, deed, session.core.put_topic(config)).await?;
    Ok(Reply::Done)
}

pub(super) fn topic(session: Session, request: &Request) -> Outcome {
    let topic = request.required("topic")?;
    let mut config = serde_json::json!(session.core.topic_config(topic)?);
    if let Some(mapping) =
        session.core.catalog().mapping(topic).filter(|_| request.boolean("lo") == Some(true))
    {
        config["mappingDetail"] = serde_json::json!(mapping.detail);
    }
    Reply::json(&config)
}

pub(super) async fn delete_topic(session: Session<'_>, request: &Request) -> Outcome {
    let topic = request.required("topic")?;
    let deed =
        Deed { kind: Kind::Delete, action: "DeleteTopic", resource: format!("Topic:{topic}"), detail: "" };
    if session.warden.scribe.witness(&request.visitor, deed, session.core.delete_topic(topic)).await? {
        tracing::info!("deleted the topic {topic} at the request of {}", session.connection.peer);
    }
    Ok(Reply::Done)
}

pub(super) async fn put_group(session: Session<'_>, request: &Request) -> Outcome {
    put_one_group(session, request, body::decode(&request.body)?).await
}

/// Those before one that is refused stay.
pub(super) async fn put_groups(session: Session<'_>, request: &Request) -> Outcome {
    for config in body::decode::<GroupConfigList>(&request.body)?.group_config_list {
        put_one_group(session, request, config).await?;
        rmq_runtime::yield_now().await;
    }
    Ok(Reply::Done)
}

async fn put_one_group(session: Session<'_>, request: &Request, config: SubscriptionGroupConfig) -> Outcome {
    let (resource, detail) = (format!("Group:{}", config.group_name), describe(&config));
    let deed = Deed { kind: Kind::Config, action: "PutGroup", resource, detail: &detail };
    session.warden.scribe.witness(&request.visitor, deed, session.core.put_group(config)).await?;
    Ok(Reply::Done)
}

/// As in RocketMQ, asking for a group is a use that may create it.
pub(super) async fn group(session: Session<'_>, request: &Request) -> Outcome {
    let group = request.required("group")?;
    session.core.ensure_group(group).await?;
    Reply::json(
        &session.core.catalog().group(group).ok_or_else(|| BrokerError::NoGroup(group.to_owned()))?.config,
    )
}

pub(super) async fn delete_group(session: Session<'_>, request: &Request) -> Outcome {
    let group = request.required("groupName")?;
    // RocketMQ 4.9 and 5 give the flag different names.
    let clean_offsets =
        ["cleanOffset", "removeOffset"].iter().any(|flag| request.boolean(flag) == Some(true));
    let offsets = if clean_offsets { "and its offsets" } else { "but not its offsets" };
    let deed = Deed {
        kind: Kind::Delete,
        action: "DeleteGroup",
        resource: format!("Group:{group}"),
        detail: offsets,
    };
    if session
        .warden
        .scribe
        .witness(&request.visitor, deed, session.core.delete_group(group, clean_offsets))
        .await?
    {
        tracing::info!("deleted the group {group} {offsets} at the request of {}", session.connection.peer);
    }
    Ok(Reply::Done)
}
