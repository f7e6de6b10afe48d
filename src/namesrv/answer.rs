//! The stand-alone name server's answer to each request.

use std::time::Instant;

use rmq_wire::body::{self, DataVersion, MASTER_ID, MemberGroupBody, TopicRouteData};
use rmq_wire::code::{request, response};
use rmq_wire::frame::{FRAME_BYTES_MAX, Frame};
use serde_json::json;

use super::enrolment::{Enrolment, ZONE_FIELD, checked};
use super::standalone::NameServer;
use crate::service::{Answer, ConnectionId, Outcome, Refusal, Service};

/// Its keys are topics, and its values their queues for ordered messages, as `broker-a:4;broker-b:4`.
const ORDER_NAMESPACE: &str = "ORDER_TOPIC_CONFIG";
const VALUE_BYTES_MAX: usize = 64 << 10;
const UNIT: i32 = 1;
const UNIT_SUBSCRIPTION: i32 = 2;

impl Service for NameServer {
    const NAME: &str = "the name server";
    const REQUEST_BYTES_MAX: usize = FRAME_BYTES_MAX;
    const PUBLIC: &[i32] = super::ROUTE_REQUESTS;

    async fn answer(&self, frame: &Frame<'_>, from: ConnectionId) -> Outcome {
        match frame.code {
            request::PUT_KV_CONFIG => self.set_key(frame, Some(frame.required("value")?)).await,
            request::DELETE_KV_CONFIG => self.set_key(frame, None).await,
            request::UPDATE_NAMESRV_CONFIG => {
                self.update_settings(&frame.body).await.map(|()| Answer::default())
            }
            _ => self.answer_at_once(frame, from),
        }
    }

    fn closed(&self, connection: ConnectionId) {
        self.change(|table| table.disconnect(connection));
    }
}

impl NameServer {
    fn answer_at_once(&self, frame: &Frame, from: ConnectionId) -> Outcome {
        let field = |name| frame.required(name);
        match frame.code {
            request::GET_ROUTEINFO_BY_TOPIC => self.route(frame),
            request::GET_BROKER_CLUSTER_INFO => {
                Ok(Answer::body(body::encode_with_bare_keys(&self.table().cluster_info())))
            }
            request::GET_ALL_TOPIC_LIST_FROM_NAMESERVER
            | request::GET_TOPICS_BY_CLUSTER
            | request::GET_UNIT_TOPIC_LIST
            | request::GET_HAS_UNIT_SUB_TOPIC_LIST
            | request::GET_HAS_UNIT_SUB_UNUNIT_TOPIC_LIST => self.topics(frame),
            request::GET_SYSTEM_TOPIC_LIST_FROM_NS => Ok(Answer::json(&self.table().system_topics())),

            request::REGISTER_BROKER => {
                self.register(frame, from).inspect_err(|Refusal { remark, .. }| {
                    if self.warnings.lock().is_ok_and(|warnings| warnings.allows()) {
                        let address = frame
                            .field("brokerAddr")
                            .and_then(|it| checked("", it).ok())
                            .unwrap_or("a broker");
                        tracing::warn!(
                            "the registration of {address} is refused: {:?}",
                            String::from_iter(remark.chars().take(200))
                        );
                    }
                })
            }
            request::UNREGISTER_BROKER => {
                let (name, address) = (field("brokerName")?, field("brokerAddr")?);
                self.change(|table| table.unregister(name, address));
                Ok(Answer::default())
            }
            request::BROKER_HEARTBEAT => self.hear_from(frame).map(|_| Answer::default()),
            request::QUERY_DATA_VERSION => {
                let (theirs, ours) = (body::decode::<DataVersion>(&frame.body)?, self.hear_from(frame)?);
                Ok(ours.as_ref().map(Answer::json).unwrap_or_default().field("changed", ours != Some(theirs)))
            }
            request::GET_BROKER_MEMBER_GROUP => {
                let broker_member_group = self.table().members(field("clusterName")?, field("brokerName")?);
                Ok(Answer::body(body::encode_with_bare_keys(&MemberGroupBody { broker_member_group })))
            }

            request::REGISTER_TOPIC_IN_NAMESRV => {
                let (topic, route) =
                    (checked("topic", field("topic")?)?, body::decode::<TopicRouteData>(&frame.body)?);
                self.table().register_topic(topic, &route.queue_datas).map_err(Refusal::error)?;
                Ok(Answer::default())
            }
            request::DELETE_TOPIC_IN_NAMESRV => {
                let cluster = frame.field("clusterName").filter(|name| !name.is_empty());
                self.table().delete_topic(field("topic")?, cluster);
                Ok(Answer::default())
            }
            request::WIPE_WRITE_PERM_OF_BROKER => self.set_writable(frame, false, "wipeTopicCount"),
            request::ADD_WRITE_PERM_OF_BROKER => self.set_writable(frame, true, "addTopicCount"),

            request::GET_KV_CONFIG => {
                let (namespace, key) = (field("namespace")?, field("key")?);
                let missing = || not_found(format!("the namespace {namespace:?} has no key {key:?}"));
                Ok(Answer::default().field("value", self.keys.get(namespace, key).ok_or_else(missing)?))
            }
            request::GET_KVLIST_BY_NAMESPACE => {
                let namespace = field("namespace")?;
                self.list_keys(namespace)
                    .ok_or_else(|| not_found(format!("there is no namespace {namespace:?}")))
            }
            request::GET_NAMESRV_CONFIG => Ok(Answer::body(self.settings().listing())),
            code => Err(Refusal::new(
                response::REQUEST_CODE_NOT_SUPPORTED,
                format!("request code {code} is not supported by a name server"),
            )),
        }
    }

    fn route(&self, frame: &Frame) -> Outcome {
        let (topic, rules) = (frame.required("topic")?, self.rules());
        if self.started_at.elapsed() < rules.warm_up {
            return Err(Refusal::error(
                "the name server has just started, and waits for brokers (needWaitForService)",
            ));
        }
        let zone = frame.field(ZONE_FIELD).filter(|zone| !zone.trim().is_empty());
        let zone = zone.filter(|_| frame.boolean("__ZONE_MODE") == Some(true));
        let table = self.table();
        let mut route =
            table.route(topic, rules.supports_acting_master, zone).ok_or_else(|| super::no_route(topic))?;
        if rules.order_in_routes {
            route.order_topic_conf = self.keys.get(ORDER_NAMESPACE, topic);
        }
        Ok(super::route_answer(frame, &route))
    }

    fn topics(&self, frame: &Frame) -> Outcome {
        let (is_allowed, key) = match frame.code {
            request::GET_ALL_TOPIC_LIST_FROM_NAMESERVER => {
                (self.rules().lists_all_topics, "enableAllTopicList")
            }
            _ => (self.rules().lists_topics, "enableTopicList"),
        };
        if !is_allowed {
            return Err(Refusal::error(format!(
                "this list is turned off; set {key}=true on the name server"
            )));
        }
        let cluster =
            (frame.code == request::GET_TOPICS_BY_CLUSTER).then(|| frame.required("cluster")).transpose()?;
        let (mask, wanted) = match frame.code {
            request::GET_UNIT_TOPIC_LIST => (UNIT, UNIT),
            request::GET_HAS_UNIT_SUB_TOPIC_LIST => (UNIT_SUBSCRIPTION, UNIT_SUBSCRIPTION),
            request::GET_HAS_UNIT_SUB_UNUNIT_TOPIC_LIST => (UNIT | UNIT_SUBSCRIPTION, UNIT_SUBSCRIPTION),
            _ => (0, 0),
        };
        let list =
            self.table().topics(|name, flags| cluster.is_none_or(|it| it == name) && flags & mask == wanted);
        Ok(Answer::json(&list))
    }

    fn register(&self, frame: &Frame, from: ConnectionId) -> Outcome {
        let (enrolment, rules) = (Enrolment::read(frame)?, self.rules());
        let (name, is_slave) = (enrolment.broker_name.clone(), enrolment.id != MASTER_ID);
        self.change(|table| table.register(enrolment, rules.registrations_are_whole, from, Instant::now()))
            .map_err(Refusal::error)?;
        let answer =
            rules.order_to_brokers.then(|| self.list_keys(ORDER_NAMESPACE)).flatten().unwrap_or_default();
        Ok(match self.table().master(&name).filter(|_| is_slave) {
            Some((address, ha_address)) => {
                answer.field("masterAddr", address).field("haServerAddr", ha_address)
            }
            None => answer,
        })
    }

    fn hear_from(&self, frame: &Frame) -> Result<Option<DataVersion>, Refusal> {
        Ok(self.table().hear_from(
            frame.required("brokerName")?,
            frame.required("brokerAddr")?,
            Instant::now(),
        ))
    }

    fn set_writable(&self, frame: &Frame, is_writable: bool, count_field: &'static str) -> Outcome {
        let name = checked("brokerName", frame.required("brokerName")?)?;
        let count = self.table().set_writable(name, is_writable);
        tracing::info!(
            "on request, {count} routes to {name} are now {}",
            if is_writable { "writable" } else { "read-only" }
        );
        Ok(Answer::default().field(count_field, count))
    }

    fn list_keys(&self, namespace: &str) -> Option<Answer> {
        Some(Answer::json(&json!({ "table": self.keys.list(namespace)? })))
    }

    async fn set_key(&self, frame: &Frame<'_>, value: Option<&str>) -> Outcome {
        let name = |field| checked(field, frame.required(field)?);
        if value.is_some_and(|value| value.len() > VALUE_BYTES_MAX) {
            return Err(Refusal::error("a value may have 64 KiB at most"));
        }
        let stored = self.keys.set(name("namespace")?, name("key")?, value).await;
        stored.map(|()| Answer::default()).map_err(|cause| Refusal::error(format!("{cause:#}")))
    }
}

fn not_found(remark: String) -> Refusal {
    Refusal::new(response::QUERY_NOT_FOUND, remark)
}
