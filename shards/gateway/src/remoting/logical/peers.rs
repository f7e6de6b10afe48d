//! A broker's requests to the masters of other groups, which may be Apache RocketMQ's. They carry the node's key.

use std::cell::OnceCell;
use std::rc::Rc;
use std::time::Duration;

use rmq_broker::{Boundary, Core, Inquiry, Part, Peers, PullStatus, Pulled};
use rmq_wire::body::{self, MappingDetail, MappingInfo};
use rmq_wire::code::{request, response};
use rmq_wire::frame::{Frame, FrameWriter};
use rmq_wire::header::pull_flag;
use rmq_wire::message::Message;
use serde::Deserialize;

use crate::memory::Pools;
use crate::proxy::Commons;
use crate::proxy::directory::Directory;
use crate::proxy::line::{Lines, REPLY_TIMEOUT, Trouble, successful};
use crate::remoting::follower::write_send;

/// As RocketMQ's `forwardTimeout`.
const TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) struct Brokers {
    core: Rc<Core>,
    pools: Pools,
    /// Made on first use. `None` without name servers.
    way: OnceCell<Option<(Rc<Directory>, Lines)>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ConfigAndMapping {
    mapping_detail: MappingDetail,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct GroupList {
    group_list: Vec<String>,
}

impl Brokers {
    pub fn new(core: &Rc<Core>, pools: &Pools) -> Self {
        Self { core: core.clone(), pools: pools.clone(), way: OnceCell::new() }
    }

    fn way(&self) -> Option<&(Rc<Directory>, Lines)> {
        let settings = self.core.settings();
        let open = || {
            let commons = Commons::new(self.pools.clone(), settings.security.perimeter.clone());
            let directory =
                Directory::asking(&commons, &settings.standby.name_servers, &settings.cluster_name);
            (directory, Lines::new(&commons, None))
        };
        self.way.get_or_init(|| (!settings.standby.name_servers.is_empty()).then(open)).as_ref()
    }

    /// `read` is given the reply, whatever its code.
    async fn call<T>(
        &self,
        (broker, code): (&str, i32),
        write: impl FnOnce(FrameWriter),
        read: impl FnOnce(Frame<'static>) -> Result<T, Trouble>,
    ) -> Result<T, String> {
        let (directory, lines) = self.way().ok_or("this broker knows no other; set namesrvAddr")?;
        let timeout = if code == request::SEND_MESSAGE_V2 { REPLY_TIMEOUT } else { TIMEOUT };
        let exchange =
            async { read(lines.to(&directory.address(broker).await?).call(code, timeout, write).await?) };
        exchange.await.inspect_err(|_| directory.doubt()).map_err(|trouble| trouble.to_string())
    }
}

fn name<'a>(frame: FrameWriter<'a>, Part { broker, topic, queue_id }: Part) -> FrameWriter<'a> {
    frame.field("topic", topic).number("queueId", queue_id).field("bname", broker).field("lo", "false")
}

impl Peers for Brokers {
    async fn ask(&self, part: Part<'_>, inquiry: Inquiry<'_>) -> Result<Option<u64>, String> {
        let code = match inquiry {
            Inquiry::MinOffset => request::GET_MIN_OFFSET,
            Inquiry::MaxOffset => request::GET_MAX_OFFSET,
            Inquiry::OffsetAt(..) => request::SEARCH_OFFSET_BY_TIMESTAMP,
            Inquiry::EarliestTime => request::GET_EARLIEST_MSG_STORETIME,
            Inquiry::GroupOffset { .. } => request::QUERY_CONSUMER_OFFSET,
            Inquiry::Commit { .. } => request::UPDATE_CONSUMER_OFFSET,
        };
        let write = |frame: FrameWriter| {
            let frame = name(frame, part);
            let frame = match inquiry {
                Inquiry::MinOffset | Inquiry::MaxOffset | Inquiry::EarliestTime => frame,
                Inquiry::OffsetAt(time_ms, boundary) => frame
                    .number("timestamp", time_ms)
                    .field("boundaryType", if boundary == Boundary::Upper { "UPPER" } else { "LOWER" }),
                Inquiry::GroupOffset { group, young_from_start } => frame
                    .field("consumerGroup", group)
                    .field("setZeroIfNotFound", &young_from_start.to_string()),
                Inquiry::Commit { group, offset } => {
                    frame.field("consumerGroup", group).number("commitOffset", offset)
                }
            };
            frame.finish(&[]);
        };
        let read = |reply: Frame<'static>| {
            Ok(match (inquiry, reply.code) {
                (Inquiry::GroupOffset { .. }, response::QUERY_NOT_FOUND)
                | (Inquiry::Commit { .. }, response::SUBSCRIPTION_GROUP_NOT_EXIST) => None,
                (Inquiry::Commit { offset, .. }, _) => successful(reply).map(|_| Some(offset))?,
                (Inquiry::EarliestTime, _) => successful(reply)?.number::<i64>("timestamp")?.try_into().ok(),
                // Apache RocketMQ's is -1 for a queue that has had no message.
                (Inquiry::MinOffset | Inquiry::OffsetAt(..), _) => {
                    successful(reply)?.number::<i64>("offset")?.try_into().ok()
                }
                _ => Some(successful(reply)?.number("offset")?),
            })
        };
        self.call((part.broker, code), write, read).await
    }

    async fn pull(
        &self,
        part: Part<'_>,
        group: &str,
        offset: u64,
        count_max: usize,
    ) -> Result<Pulled, String> {
        let write = |frame: FrameWriter| {
            name(frame, part)
                .field("consumerGroup", group)
                .number("queueOffset", offset)
                .number("maxMsgNums", count_max)
                .number("sysFlag", pull_flag::HAS_SUBSCRIPTION)
                .number("commitOffset", 0)
                .number("suspendTimeoutMillis", 0)
                .field("subscription", "*")
                .number("subVersion", 0)
                .field("expressionType", "TAG")
                .finish(&[]);
        };
        let read = |reply: Frame<'static>| {
            let status = match reply.code {
                response::SUCCESS => PullStatus::Found,
                response::PULL_NOT_FOUND => PullStatus::NothingNew,
                response::PULL_RETRY_IMMEDIATELY => PullStatus::NoMatch,
                response::PULL_OFFSET_MOVED => PullStatus::OffsetMoved,
                _ => return Err(Trouble::refused(&reply)),
            };
            Ok(Pulled {
                status,
                next_offset: reply.number("nextBeginOffset")?,
                min_offset: reply.number("minOffset")?,
                max_offset: reply.number("maxOffset")?,
                messages: reply.body.into_owned(),
            })
        };
        self.call((part.broker, request::PULL_MESSAGE), write, read).await
    }

    async fn readers(&self, broker: &str, topic: &str) -> Result<Vec<String>, String> {
        let write = |frame: FrameWriter| frame.field("topic", topic).finish(&[]);
        let read = |reply| Ok(body::decode::<GroupList>(&successful(reply)?.body)?.group_list);
        self.call((broker, request::QUERY_TOPIC_CONSUME_BY_WHO), write, read).await
    }

    async fn mapping(&self, broker: &str, topic: &str) -> Result<MappingDetail, String> {
        let write = |frame: FrameWriter| frame.field("topic", topic).field("lo", "true").finish(&[]);
        let read = |reply| Ok(body::decode::<ConfigAndMapping>(&successful(reply)?.body)?.mapping_detail);
        self.call((broker, request::GET_TOPIC_CONFIG), write, read).await
    }

    async fn route(&self, topic: &str) -> Result<Vec<MappingInfo>, String> {
        let Some((directory, _)) = self.way() else { return Ok(Vec::new()) };
        let route = directory.route(topic).await.map_err(|trouble| trouble.to_string())?;
        Ok(route.topic_queue_mapping_by_broker.into_values().collect())
    }

    async fn send(&self, broker: &str, message: Message<'_>) -> Result<(), String> {
        let read = |reply: Frame<'static>| match reply.code {
            // Without a slave it is stored too, and each further try would store another copy.
            response::SLAVE_NOT_AVAILABLE => Ok(()),
            _ => successful(reply).map(drop),
        };
        self.call((broker, request::SEND_MESSAGE_V2), |frame| write_send(frame, &message), read).await
    }
}
