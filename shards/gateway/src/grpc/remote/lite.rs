//! Subscriptions to lite topics. These requests are rmq-shard's own, so a Java broker answers that they are not supported.

use futures_util::future::join_all;
use rmq_broker::LiteClient;
use rmq_wire::body;
use rmq_wire::code::request;
use rmq_wire::frame::FrameWriter;
use rmq_wire::lite::LiteSync;

use super::Remote;
use crate::grpc::backend::{Answer, Queues};
use crate::proxy::line::{REPLY_TIMEOUT, Trouble, successful};

/// Every broker of the parent is told, since a lite topic moves between them when their queues change. One that fails
/// costs the others nothing.
pub(super) async fn sync(remote: &Remote, client: LiteClient<'_>, sync: &LiteSync) -> Answer<Vec<String>> {
    let (route, body) = (remote.metadata.route(client.topic).await?, body::encode(sync));
    let tell = async |queues: &Queues| {
        let write = |frame: FrameWriter| {
            let frame = frame.field("consumerGroup", client.group).field("topic", client.topic);
            frame.field("clientId", client.client_id).finish(&body);
        };
        let kind = (request::SYNC_LITE_TOPICS, REPLY_TIMEOUT);
        let reply = successful(remote.ask(&remote.consuming, &queues.broker, kind, write).await?)?;
        Ok::<Vec<String>, Trouble>(body::decode(&reply.body)?)
    };
    let answers = join_all(route.brokers.iter().filter(|queues| queues.readable > 0).map(tell)).await;
    Ok(answers.into_iter().collect::<Result<Vec<_>, _>>()?.concat())
}
