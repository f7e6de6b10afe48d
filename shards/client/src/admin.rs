//! Routes, topics and groups.

use rmq_wire::body::{
    self, ClusterInfo, MessageQueue, SubscriptionGroupConfig, TopicConfig, TopicList, TopicRouteData,
};
use rmq_wire::code::{request, response};
use rmq_wire::name::AUTO_CREATE_TEMPLATE;
use serde::de::DeserializeOwned;

use crate::by_queue::offset_table;
use crate::{Connection, Error, Reply, Request, Result, successful};

/// RocketMQ 5.0.0's ordinal.
const VERSION_5: i32 = 413;

/// Where a reset puts a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResetTo {
    /// The first message stored at this time or later, in milliseconds since 1970.
    Time(i64),
    End,
    /// For a single queue.
    Offset(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Redriven {
    pub count: u64,
    /// Of the first letter that still waits.
    pub next_offset: u64,
}

impl Connection {
    /// Like [`call`](Self::call), but any response code other than success is an error.
    pub fn call_ok(&mut self, request: &Request) -> Result<Reply> {
        successful(self.call(request)?)
    }

    /// Calls, and decodes the JSON body of a successful reply.
    pub fn call_json<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T> {
        Ok(body::decode(&self.call_ok(request)?.body)?)
    }

    /// Asks a name server. `None` if it does not know the topic.
    pub fn route(&mut self, topic: &str) -> Result<Option<TopicRouteData>> {
        let request = Request::new(request::GET_ROUTEINFO_BY_TOPIC).field("topic", topic);
        absent_on(response::TOPIC_NOT_EXIST, self.call_json(&request))
    }

    /// Asks a name server.
    pub fn cluster_info(&mut self) -> Result<ClusterInfo> {
        self.call_json(&Request::new(request::GET_BROKER_CLUSTER_INFO))
    }

    /// Asks a name server. The names are sorted.
    pub fn topic_list(&mut self) -> Result<Vec<String>> {
        let mut list: TopicList =
            self.call_json(&Request::new(request::GET_ALL_TOPIC_LIST_FROM_NAMESERVER))?;
        list.topic_list.sort();
        Ok(list.topic_list)
    }

    /// Creates a topic on a broker, or changes it.
    pub fn create_topic(&mut self, topic: &TopicConfig) -> Result<()> {
        self.update_topic(topic, &[])
    }

    /// The same, and removes some attributes. Those that are named nowhere stay.
    pub fn update_topic(&mut self, topic: &TopicConfig, removed: &[String]) -> Result<()> {
        let set = topic.attributes.iter().map(|(name, value)| format!("+{name}={value}"));
        let attributes = Vec::from_iter(set.chain(removed.iter().map(|name| format!("-{name}"))));
        let request = Request::new(request::UPDATE_AND_CREATE_TOPIC)
            .field("topic", &topic.topic_name)
            .field("defaultTopic", AUTO_CREATE_TEMPLATE)
            .field("readQueueNums", topic.read_queue_nums)
            .field("writeQueueNums", topic.write_queue_nums)
            .field("perm", topic.perm)
            .field("topicFilterType", topic.topic_filter_type.name())
            .field("topicSysFlag", topic.topic_sys_flag)
            .field("order", topic.order)
            .field("attributes", attributes.join(","));
        self.call_ok(&request).map(drop)
    }

    /// Deletes a topic and its messages on a broker. It is no error if there is none.
    pub fn delete_topic(&mut self, topic: &str) -> Result<()> {
        self.call_ok(&Request::new(request::DELETE_TOPIC_IN_BROKER).field("topic", topic)).map(drop)
    }

    /// Makes a name server forget the routes to a topic in one cluster.
    pub fn delete_route(&mut self, topic: &str, cluster: &str) -> Result<()> {
        let request = Request::new(request::DELETE_TOPIC_IN_NAMESRV);
        self.call_ok(&request.field("topic", topic).field("clusterName", cluster)).map(drop)
    }

    pub fn topic_config(&mut self, topic: &str) -> Result<Option<TopicConfig>> {
        let request = Request::new(request::GET_TOPIC_CONFIG).field("topic", topic);
        absent_on(response::TOPIC_NOT_EXIST, self.call_json(&request))
    }

    /// Creates a consumer group on a broker, or changes it.
    pub fn create_group(&mut self, group: &SubscriptionGroupConfig) -> Result<()> {
        self.call_ok(&Request::new(request::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP).json(group)).map(drop)
    }

    /// It is no error if there is none.
    pub fn delete_group(&mut self, group: &str, with_offsets: bool) -> Result<()> {
        let request = Request::new(request::DELETE_SUBSCRIPTIONGROUP).field("groupName", group);
        // RocketMQ 4.9 and 5 give the flag different names.
        self.call_ok(&request.field("cleanOffset", with_offsets).field("removeOffset", with_offsets))
            .map(drop)
    }

    /// Copies to a group's retry topic some of the dead letters that wait in one queue before `end`. Only rmq-shard can.
    pub fn redrive(
        &mut self,
        group: &str,
        (queue_id, end): (i32, u64),
        count_max: u64,
        force: bool,
    ) -> Result<Redriven> {
        let request =
            Request::new(request::REDRIVE_DEAD_LETTERS).field("group", group).field("queueId", queue_id);
        self.call_json(
            &request.field("endOffset", end).field("maxNum", count_max.min(1024)).field("isForce", force),
        )
    }

    /// Moves a group in one queue of a topic or in all, and gives the offsets that now hold.
    pub fn reset_offsets(
        &mut self,
        group: &str,
        topic: &str,
        queue: Option<i32>,
        to: ResetTo,
    ) -> Result<Vec<(MessageQueue, u64)>> {
        // RocketMQ 4 would ignore the queue, and move them all.
        if queue.is_some()
            && self.call(&Request::new(request::GET_TOPIC_STATS_INFO).field("topic", topic))?.version
                < VERSION_5
        {
            let remark = "this broker can only reset all of a topic's queues".into();
            return Err(Error::Refused { code: response::VERSION_NOT_SUPPORTED, remark });
        }
        let (time_ms, offset) = match to {
            ResetTo::Time(ms) => (ms, -1),
            ResetTo::End => (-1, -1),
            ResetTo::Offset(offset) => (0, offset.cast_signed()),
        };
        let request = Request::new(request::INVOKE_BROKER_TO_RESET_OFFSET)
            .field("topic", topic)
            .field("group", group)
            .field("queueId", queue.unwrap_or(-1))
            .field("timestamp", time_ms)
            .field("offset", offset)
            .field("isForce", true);
        offset_table(&self.call_ok(&request)?.body)
    }
}

/// Reads one response code as "there is none".
pub(crate) fn absent_on<T>(code: i32, result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.code() == Some(code) => Ok(None),
        other => other.map(Some),
    }
}
