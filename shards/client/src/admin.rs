//! Routes, topics and groups.

use rmq_wire::body::{self, ClusterInfo, SubscriptionGroupConfig, TopicConfig, TopicList, TopicRouteData};
use rmq_wire::code::{request, response};
use rmq_wire::name::AUTO_CREATE_TEMPLATE;
use serde::de::DeserializeOwned;

use crate::{Connection, Reply, Request, Result, successful};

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
        let attributes: Vec<_> =
            topic.attributes.iter().map(|(name, value)| format!("+{name}={value}")).collect();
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
}

/// Reads one response code as "there is none".
pub(crate) fn absent_on<T>(code: i32, result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.code() == Some(code) => Ok(None),
        other => other.map(Some),
    }
}
