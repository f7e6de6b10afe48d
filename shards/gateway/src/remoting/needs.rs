//! What each kind of request needs. A name that is missing is checked as empty, and refused by its handler.

use rmq_broker::LiteRules;
use rmq_guard::access::Action::*;
use rmq_guard::access::Resource::{self, Group, Topic};
use rmq_wire::body::{
    self, BatchAckMessageRequestBody, GroupConfigList, HeartbeatData, LockBatchRequestBody,
    QueryAssignmentRequestBody, SetMessageRequestModeRequestBody, SubscriptionGroupConfig, TopicConfigList,
};
use rmq_wire::frame::Frame;
use rmq_wire::header::SendHeader;

use super::permission::{Check, Checked, Positioned};
use super::waits;

fn topic<'a>(frame: &'a Frame) -> Resource<'a> {
    Topic(frame.field("topic").unwrap_or_default())
}

fn group<'a>(frame: &'a Frame, field: &str) -> Resource<'a> {
    Group(frame.field(field).unwrap_or_default())
}

fn subscribe<'a>(check: &Check, group: &str, topics: impl IntoIterator<Item = &'a String>) -> Checked {
    check.need(Sub.on(Group(group)))?;
    topics.into_iter().try_for_each(|topic| check.need(Sub.on(Topic(topic))))
}

pub(super) fn send(frame: &Frame, check: &Check) -> Checked {
    check.need(Pub.on(Topic(&SendHeader::of_frame(frame)?.topic)))
}

pub(super) fn recall(frame: &Frame, check: &Check) -> Checked {
    check.need(Pub.on(topic(frame)))
}

pub(super) fn consume(frame: &Frame, check: &Check) -> Checked {
    [topic(frame), group(frame, "consumerGroup")].into_iter().try_for_each(|it| check.need(Sub.on(it)))
}

pub(super) fn see_progress(frame: &Frame, check: &Check) -> Checked {
    [topic(frame), group(frame, "consumerGroup")]
        .into_iter()
        .try_for_each(|it| check.need(Get.on(it).or(Sub)))
}

pub(super) fn move_progress(frame: &Frame, check: &Check) -> Checked {
    [topic(frame), group(frame, "consumerGroup")]
        .into_iter()
        .try_for_each(|it| check.need(Sub.on(it).or(Update)))
}

pub(super) fn batch_ack(frame: &Frame, check: &Check) -> Checked {
    let BatchAckMessageRequestBody { acks } = body::decode(&frame.body)?;
    acks.iter().try_for_each(|ack| subscribe(check, &ack.group, [&ack.topic]))
}

pub(super) fn assignment(frame: &Frame, check: &Check) -> Checked {
    let body: QueryAssignmentRequestBody = body::decode(&frame.body)?;
    subscribe(check, &body.consumer_group, [&body.topic])
}

pub(super) fn request_mode(frame: &Frame, check: &Check) -> Checked {
    let body: SetMessageRequestModeRequestBody = body::decode(&frame.body)?;
    [Group(&body.consumer_group), Topic(&body.topic)]
        .into_iter()
        .try_for_each(|it| check.need(Sub.on(it).or(Update)))
}

/// A producer group is no resource. Its members are asked only about the transactions of topics that they may send to.
pub(super) fn heartbeat(frame: &Frame, check: &Check) -> Checked {
    body::decode::<HeartbeatData>(&frame.body)?.consumer_data_set.iter().try_for_each(|consumer| {
        subscribe(check, &consumer.group_name, consumer.subscription_data_set.iter().map(|it| &it.topic))
    })
}

pub(super) fn lock(frame: &Frame, check: &Check) -> Checked {
    let body: LockBatchRequestBody = body::decode(&frame.body)?;
    subscribe(check, &body.consumer_group, body.mq_set.iter().map(|queue| &queue.topic))
}

pub(super) fn see_members(frame: &Frame, check: &Check) -> Checked {
    check.need(Get.on(group(frame, "consumerGroup")).or(Sub))
}

pub(super) fn see_topic(frame: &Frame, check: &Check) -> Checked {
    check.need(Get.on(topic(frame)).or(Sub).or(Pub))
}

pub(super) fn see_group(frame: &Frame, check: &Check) -> Checked {
    check.need(Get.on(group(frame, "group")).or(Sub))
}

pub(super) fn look_up(frame: &Frame, check: &Check) -> Checked {
    check.need(Sub.on(topic(frame)).or(Get))
}

pub(super) fn list_topics(_: &Frame, check: &Check) -> Checked {
    check.need(List.on(Resource::ALL_TOPICS))
}

pub(super) fn list_groups(_: &Frame, check: &Check) -> Checked {
    check.need(List.on(Resource::ALL_GROUPS))
}

/// RocketMQ asks for Create either way.
fn put(check: &Check, resource: Resource, exists: bool) -> Checked {
    check.need(if exists { Update.on(resource).or(Create) } else { Create.on(resource) })
}

pub(super) fn put_topic(frame: &Frame, check: &Check) -> Checked {
    let name = frame.required("topic")?;
    put(check, Topic(name), check.catalog(|catalog| catalog.topic(name).is_some()))
}

pub(super) fn put_group(frame: &Frame, check: &Check) -> Checked {
    let name = body::decode::<SubscriptionGroupConfig>(&frame.body)?.group_name;
    put(check, Group(&name), check.catalog(|catalog| catalog.group(&name).is_some()))
}

pub(super) fn put_topics(frame: &Frame, check: &Check) -> Checked {
    body::decode::<TopicConfigList>(&frame.body)?.topic_config_list.iter().try_for_each(|it| {
        put(check, Topic(&it.topic_name), check.catalog(|catalog| catalog.topic(&it.topic_name).is_some()))
    })
}

pub(super) fn put_groups(frame: &Frame, check: &Check) -> Checked {
    body::decode::<GroupConfigList>(&frame.body)?.group_config_list.iter().try_for_each(|it| {
        put(check, Group(&it.group_name), check.catalog(|catalog| catalog.group(&it.group_name).is_some()))
    })
}

/// What a consumer's process holds is more than its group's other members may see.
pub(super) fn inspect_consumer(frame: &Frame, check: &Check) -> Checked {
    check.need(Get.on(group(frame, "consumerGroup")))
}

/// A topic that is named must be one that the caller may see, since the answer has its offsets.
pub(super) fn see_lag(frame: &Frame, check: &Check) -> Checked {
    let named =
        ["topic", "topicList"].into_iter().filter_map(|name| frame.field(name)).flat_map(|it| it.split(';'));
    see_members(frame, check)?;
    named.filter(|name| !name.is_empty()).try_for_each(|name| check.need(Get.on(Topic(name)).or(Sub)))
}

pub(super) fn see_group_in_topic(frame: &Frame, check: &Check) -> Checked {
    see_group(frame, check).and_then(|()| see_topic(frame, check))
}

pub(super) fn see_index(frame: &Frame, check: &Check) -> Checked {
    look_up(frame, check)?;
    frame.field("consumerGroup").map_or(Ok(()), |_| see_members(frame, check))
}

pub(super) fn see_readers(frame: &Frame, check: &Check) -> Checked {
    check.need(Get.on(topic(frame)))
}

pub(super) fn see_lite_topic(frame: &Frame, check: &Check) -> Checked {
    check.need(Get.on(Topic(frame.field("parentTopic").unwrap_or_default())))
}

/// The answer has names and offsets of the parent that the group is bound to.
pub(super) fn see_lite_group(frame: &Frame, check: &Check) -> Checked {
    see_group(frame, check)?;
    let rules = check.catalog(|catalog| LiteRules::of(&catalog.group(frame.field("group")?)?.config));
    rules.map_or(Ok(()), |rules| check.need(Get.on(Topic(&rules.parent)).or(Sub)))
}

pub(super) fn stir_group(frame: &Frame, check: &Check) -> Checked {
    check.need(Update.on(group(frame, "group")).or(Sub))
}

pub(super) fn reset(frame: &Frame, check: &Check) -> Checked {
    [topic(frame), group(frame, "group")].into_iter().try_for_each(|it| check.need(Update.on(it).or(Sub)))
}

pub(super) fn delete_topic(frame: &Frame, check: &Check) -> Checked {
    check.need(Delete.on(topic(frame)))
}

pub(super) fn delete_group(frame: &Frame, check: &Check) -> Checked {
    check.need(Delete.on(group(frame, "groupName")))
}

pub(super) static VIEW: Positioned = Positioned {
    besides: |_, _| Ok(()),
    position: |frame| Ok(frame.number::<i64>("offset")? as u64),
    is_half: false,
    need: |topic| Sub.on(topic).or(Get),
    checked_topic: None,
};

pub(super) static CONSUME_DIRECTLY: Positioned = Positioned {
    besides: |frame, check| check.need(Update.on(group(frame, "consumerGroup"))),
    position: super::inspect::connections::named_position,
    is_half: false,
    need: |topic| Sub.on(topic).or(Get),
    checked_topic: None,
};

pub(super) static SEND_BACK: Positioned = Positioned {
    besides: |frame, check| check.need(Sub.on(group(frame, "group"))),
    position: |frame| Ok(frame.number("offset")?),
    is_half: false,
    need: |topic| Sub.on(topic),
    checked_topic: Some("originTopic"),
};

pub(super) static VERDICT: Positioned = Positioned {
    besides: |_, _| Ok(()),
    position: |frame| Ok(frame.number("commitLogOffset")?),
    is_half: true,
    need: |topic| Pub.on(topic),
    checked_topic: Some("topic"),
};

pub(super) static RESUME: Positioned = Positioned {
    besides: |_, _| Ok(()),
    position: waits::set_aside_position,
    is_half: false,
    need: |topic| Update.on(topic),
    checked_topic: None,
};
