//! What the calls' rules add for consumers of lite topics, and SyncLiteSubscription.

use rmq_broker::{LiteClient, LiteRules};
use rmq_wire::grpc::{
    ClientType, Code, LiteAction, OffsetOption, Status, Subscription, SyncLiteSubscriptionRequest,
};
use rmq_wire::lite::{self, Action, LiteSync, Seek};

use super::backend::{Answer, Backend, Route};
use super::call::{Call, Fault, Reply};
use super::clients::Client;
use super::inbound::Limit;
use super::link::Link;
use super::{Rules, check};

/// It holds the most lite topics that a client may have, at the default length of a name.
pub(super) const SYNC_LIMIT: Limit = Limit(1 << 20, Code::PayloadTooLarge);

pub(super) fn check_name(name: &str, rules: &Rules) -> Answer<()> {
    lite::check(name, rules.lite_topic_bytes_max)
        .map_err(|error| Status::new(Code::IllegalLiteTopic, error.to_string()))
}

/// Completes a consumer's settings. An ordinary consumer would get nothing in a lite group, and a lite one all of the
/// parent's messages in an ordinary group, so both are refused.
pub(super) fn settle(
    (client, kind): (&Client, ClientType),
    subscription: &mut Subscription,
    (group, lite): (&str, Option<&LiteRules>),
    rules: &Rules,
) -> Answer<()> {
    let refuse = |text| Err(Status::new(Code::IllegalConsumerGroup, text));
    let lite = match (matches!(kind, ClientType::LitePushConsumer | ClientType::LiteSimpleConsumer), lite) {
        (false, None) => return Ok(()),
        (true, Some(lite)) => lite,
        (true, None) => {
            return refuse(format!(
                "the group {group} reads no lite topics; give it the attribute lite.bind.topic"
            ));
        }
        (false, Some(_)) => {
            return refuse(format!(
                "the group {group} has the attribute lite.bind.topic; use a lite consumer"
            ));
        }
    };
    if subscription.entries.iter().any(|entry| *check::name_of(&entry.topic) != *lite.parent) {
        let text = format!("the group {group} is bound to the topic {}; use that one", lite.parent);
        return Err(Status::new(Code::IllegalTopic, text));
    }
    // The Python client never finishes starting with a quota of 0.
    subscription.lite_quota = Some(lite.quota.max(1) as i32);
    subscription.lite_topic_bytes_max = Some(rules.lite_topic_bytes_max as i32);
    client.lite_binding.replace(Some((group.into(), lite.parent.clone())));
    Ok(())
}

/// The broker for a receive. A push consumer asks each of its assignments, though Node's also makes up a broker, and a
/// simple one always names the first.
pub(super) fn broker_to_ask<'a>(route: &'a Route, named: &str, is_push: bool) -> Option<&'a str> {
    let readable = Vec::from_iter(route.brokers.iter().filter(|it| it.readable > 0).map(|it| &*it.broker));
    readable.iter().copied().find(|&broker| is_push && broker == named).or_else(|| fastrand::choice(readable))
}

pub(super) async fn sync<B: Backend>(
    link: &Link<B>,
    call: &mut Call<'_>,
    request: SyncLiteSubscriptionRequest,
) -> Result<Reply, Fault> {
    let (group, topic) = (check::group(&request.group)?, check::topic(&request.topic)?);
    let action = match request.action.try_into() {
        Ok(LiteAction::PartialAdd) => Action::Add,
        Ok(LiteAction::PartialRemove) => Action::Remove,
        Ok(LiteAction::CompleteAdd) => Action::Replace,
        Ok(LiteAction::CompleteRemove) => Action::Clear,
        Err(_) => return Err(Status::new(Code::BadRequest, "the action is none that the API has").into()),
    };
    request.lite_topics.iter().try_for_each(|name| check_name(name, &link.front.rules))?;
    let sync = LiteSync { action, lite_topics: request.lite_topics.join(","), seek: seek(request.offset)? };
    drop(request.lite_topics);
    let client = LiteClient { group, topic, client_id: &call.client_id };
    let lost = link.front.backend.sync_lite(client, &sync).await?;
    if let Some(client) = link.clients.find(&call.client_id) {
        lost.iter().for_each(|lite_topic| client.lose_lite_topic(lite_topic));
    }
    Ok(call.ok())
}

fn seek(option: Option<OffsetOption>) -> Answer<Seek> {
    let OffsetOption { policy, offset, tail_count, time_ms } = option.unwrap_or_default();
    Ok(match (policy, offset, tail_count, time_ms) {
        (None | Some(0), None, None, None) => Seek::Stay,
        (Some(1), None, None, None) => Seek::First,
        (Some(2), None, None, None) => Seek::End,
        (None, Some(offset @ 0..), None, None) => Seek::Offset(offset as u64),
        (None, None, Some(count @ 0..), None) => Seek::Back(count as u64),
        (None, None, None, Some(time_ms @ 0..)) => Seek::Time(time_ms),
        _ => {
            let text = "the offset option must be LAST, MIN or MAX, or one number that is not negative";
            return Err(Status::new(Code::IllegalOffset, text));
        }
    })
}

/// For a client that has said that it is ending. If this fails, its subscriptions end when it counts as silent.
pub(super) async fn dismiss<B: Backend>(link: &Link<B>, client: &Client) {
    if let Some((group, topic)) = client.lite_binding.take() {
        let who = LiteClient { group: &group, topic: &topic, client_id: &client.id };
        let _ = link.front.backend.sync_lite(who, &LiteSync::new(Action::Clear, "")).await;
    }
}
