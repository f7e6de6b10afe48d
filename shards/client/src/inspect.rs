//! What an operator asks a broker: its topics and groups, their progress, and single messages.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use rmq_wire::body::{
    self, DataVersion, MessageModel, MessageQueue, SubscriptionData, SubscriptionGroupConfig,
    SubscriptionGroupWrapper, TopicConfig, TopicConfigSerializeWrapper,
};
use rmq_wire::code::{request, response};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::admin::absent_on;
use crate::by_queue::offset_table;
use crate::{Connection, Error, Request, Result};

const PAGE_ENTRIES: usize = 2000;
/// How often a listing starts again because the table has changed.
const LISTING_STARTS_MAX: usize = 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct QueueOffsets {
    pub min_offset: u64,
    pub max_offset: u64,
    /// 0 for an empty queue.
    pub last_update_timestamp: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupOffsets {
    pub broker_offset: u64,
    pub consumer_offset: u64,
    /// The end of what the group has been given. RocketMQ 4 leaves it out.
    pub pull_offset: u64,
}

/// A group that has consumers.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Consumers {
    pub connection_set: Vec<Member>,
    pub subscription_table: BTreeMap<String, SubscriptionData>,
    pub message_model: MessageModel,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Member {
    pub client_id: String,
    pub client_addr: String,
    pub language: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Replicas {
    /// A master's followers.
    pub ha_connection_info: Vec<Follower>,
    /// A follower's link to its master.
    pub ha_client_runtime_info: MasterLink,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Follower {
    pub addr: String,
    /// Bytes behind.
    pub diff: i64,
    pub in_sync: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct MasterLink {
    pub activated: bool,
}

impl Connection {
    pub fn topics(&mut self) -> Result<BTreeMap<String, TopicConfig>> {
        let fields = ["topicSeq", "maxTopicNum", "totalTopicNum"];
        self.pages(request::GET_ALL_TOPIC_CONFIG, fields, |page: TopicConfigSerializeWrapper| {
            (page.data_version, page.topic_config_table)
        })
    }

    /// Unlike the request for one group, this creates none.
    pub fn groups(&mut self) -> Result<BTreeMap<String, SubscriptionGroupConfig>> {
        let fields = ["groupSeq", "maxGroupNum", "totalGroupNum"];
        self.pages(request::GET_ALL_SUBSCRIPTIONGROUP_CONFIG, fields, |page: SubscriptionGroupWrapper| {
            (page.data_version, page.subscription_group_table)
        })
    }

    /// A broker that knows no pages sends everything, and no total.
    fn pages<P: DeserializeOwned, T>(
        &mut self,
        code: i32,
        [start, count, total]: [&'static str; 3],
        open: impl Fn(P) -> (DataVersion, BTreeMap<String, T>),
    ) -> Result<BTreeMap<String, T>> {
        for _ in 0..LISTING_STARTS_MAX {
            let (mut all, mut version) = (BTreeMap::new(), None);
            loop {
                let known = version.map(|version| body::encode(&version)).unwrap_or_default();
                let request = Request::new(code).field(start, all.len()).field(count, PAGE_ENTRIES);
                let reply = self.call_ok(&request.field("dataVersion", String::from_utf8_lossy(&known)))?;
                let ((found, entries), before) = (open(body::decode(&reply.body)?), all.len());
                if *version.get_or_insert(found) != found {
                    break;
                }
                all.extend(entries);
                if all.len() >= reply.number_or(total, 0)? || all.len() == before {
                    return Ok(all);
                }
            }
        }
        Err(Error::Malformed("the list kept changing between its pages".into()))
    }

    /// `None` if the broker lacks the topic.
    pub fn topic_offsets(&mut self, topic: &str) -> Result<Option<Vec<(MessageQueue, QueueOffsets)>>> {
        let reply = self.call_ok(&Request::new(request::GET_TOPIC_STATS_INFO).field("topic", topic));
        absent_on(response::TOPIC_NOT_EXIST, reply)?.map(|reply| offset_table(&reply.body)).transpose()
    }

    /// The groups that subscribe to a topic, or have offsets in it.
    pub fn groups_of_topic(&mut self, topic: &str) -> Result<Vec<String>> {
        let request = Request::new(request::QUERY_TOPIC_CONSUME_BY_WHO).field("topic", topic);
        self.member_of_body(&request, "groupList")
    }

    /// Without a topic, in all in which the group has offsets.
    pub fn group_offsets(
        &mut self,
        group: &str,
        topic: Option<&str>,
    ) -> Result<Vec<(MessageQueue, GroupOffsets)>> {
        let request =
            Request::new(request::GET_CONSUME_STATS).field("consumerGroup", group).field("lo", false);
        offset_table(&self.call_ok(&request.field("topic", topic.unwrap_or_default()))?.body)
    }

    /// By queue id, the age in milliseconds of the next message that the group has to consume.
    pub fn group_delays(&mut self, group: &str, topic: &str) -> Result<BTreeMap<i32, u64>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Span {
            message_queue: MessageQueue,
            delay_time: i64,
            min_time_stamp: i64,
        }
        // For a group without an offset, RocketMQ counts from 1970. Its next message is the queue's first.
        let delay = |span: &Span| match span.min_time_stamp {
            first @ 1.. if span.delay_time >= first => span.delay_time - first,
            _ => span.delay_time.max(0),
        };
        let request =
            Request::new(request::QUERY_CONSUME_TIME_SPAN).field("topic", topic).field("group", group);
        let spans: Vec<Span> = self.member_of_body(&request, "consumeTimeSpanSet")?;
        Ok(spans.iter().map(|span| (span.message_queue.queue_id, delay(span) as u64)).collect())
    }

    /// `None` while the group has none.
    pub fn consumers(&mut self, group: &str) -> Result<Option<Consumers>> {
        let request = Request::new(request::GET_CONSUMER_CONNECTION_LIST).field("consumerGroup", group);
        absent_on(response::CONSUMER_NOT_ONLINE, self.call_json(&request))
    }

    /// The first offset that was stored at this time or later.
    pub fn offset_at_time(&mut self, topic: &str, queue_id: i32, time_ms: i64) -> Result<u64> {
        let request = crate::consume::queue_request(request::SEARCH_OFFSET_BY_TIMESTAMP, topic, queue_id);
        Ok(self.call_ok(&request.field("timestamp", time_ms))?.number("offset")?)
    }

    /// The records of up to `count_max` messages that have a key, or that unique id. Others may be among them,
    /// since RocketMQ compares hashes.
    pub fn find_by_key(
        &mut self,
        topic: &str,
        key: &str,
        stored_ms: RangeInclusive<i64>,
        count_max: u32,
    ) -> Result<Vec<u8>> {
        let request = Request::new(request::QUERY_MESSAGE)
            .field("topic", topic)
            .field("key", key)
            .field("maxNum", count_max)
            .field("beginTimestamp", stored_ms.start())
            .field("endTimestamp", stored_ms.end());
        self.records(&request, response::QUERY_NOT_FOUND)
    }

    /// The record at the position in an offset id. It is empty if there is none.
    pub fn message_at(&mut self, position: u64) -> Result<Vec<u8>> {
        let request = Request::new(request::VIEW_MESSAGE_BY_ID).field("offset", position.cast_signed());
        self.records(&request, response::SYSTEM_ERROR)
    }

    pub fn runtime_info(&mut self) -> Result<BTreeMap<String, String>> {
        self.member_of_body(&Request::new(request::GET_BROKER_RUNTIME_INFO), "table")
    }

    /// Each key's value, with the escapes of a properties file left in it.
    pub fn broker_config(&mut self) -> Result<BTreeMap<String, String>> {
        let reply = self.call_ok(&Request::new(request::GET_BROKER_CONFIG))?;
        let text = String::from_utf8_lossy(&reply.body);
        Ok(text
            .lines()
            .filter_map(|line| line.split_once('='))
            .map(|(key, value)| (key.into(), value.into()))
            .collect())
    }

    /// `None` from a broker that cannot say, as RocketMQ 4's cannot.
    pub fn replicas(&mut self) -> Result<Option<Replicas>> {
        let found = self.call_json(&Request::new(request::GET_BROKER_HA_STATUS));
        absent_on(response::REQUEST_CODE_NOT_SUPPORTED, found)
    }

    fn records(&mut self, request: &Request, absent: i32) -> Result<Vec<u8>> {
        Ok(absent_on(absent, self.call_ok(request))?.map(|reply| reply.body.into_owned()).unwrap_or_default())
    }

    /// For a body with one member.
    fn member_of_body<T: DeserializeOwned + Default>(&mut self, request: &Request, name: &str) -> Result<T> {
        Ok(self.call_json::<BTreeMap<String, T>>(request)?.remove(name).unwrap_or_default())
    }
}
