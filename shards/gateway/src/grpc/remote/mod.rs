//! The back end of the stand-alone proxy: any brokers, ours or Apache RocketMQ's, through Remoting.

mod lite;
mod metadata;
mod pop;
mod produce;
mod pull;

use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use metadata::Metadata;
use rmq_broker::{Filter, LiteClient, Verdict};
use rmq_wire::code::response;
use rmq_wire::frame::{Frame, FrameWriter};
use rmq_wire::grpc::{Code, Lease, Status, TransactionId};
use rmq_wire::lite::LiteSync;

use super::Rules;
use super::backend::*;
use crate::memory::Signal;
use crate::proxy::Commons;
use crate::proxy::directory::Directory;
use crate::proxy::line::{Lines, Trouble};
use crate::warden::{ON_BEHALF_AT, ON_BEHALF_OF, Visitor};

pub(super) struct Remote {
    commons: Rc<Commons>,
    directory: Rc<Directory>,
    metadata: Rc<Metadata>,
    rules: Rules,
    /// Sends have lines of their own, so that a broker that holds them back holds up no ack.
    producing: Lines,
    consuming: Lines,
    /// Raised by ordered acks, and shared by the queues that have one hash.
    unblocked: [Signal; 256],
}

impl Remote {
    pub fn new(commons: Rc<Commons>, directory: Rc<Directory>, rules: Rules) -> Self {
        Self {
            metadata: Metadata::new(&commons, &directory),
            producing: Lines::new(&commons, None),
            consuming: Lines::new(&commons, None),
            unblocked: std::array::from_fn(|_| Signal::default()),
            commons,
            directory,
            rules,
        }
    }

    /// Has the broker check, meter and record the request as the client's own.
    fn on_behalf<'a>(&self, frame: FrameWriter<'a>, visitor: &Visitor) -> FrameWriter<'a> {
        if self.commons.perimeter.node.is_none() {
            return frame;
        }
        frame.field(ON_BEHALF_OF, visitor.name()).field(ON_BEHALF_AT, &visitor.caller.address.to_string())
    }

    /// Gives the reply of the broker's master, whatever its code.
    async fn ask(
        &self,
        lines: &Lines,
        broker: &str,
        (code, timeout): (i32, Duration),
        write: impl FnOnce(FrameWriter),
    ) -> Result<Frame<'static>, Trouble> {
        let line = lines.to(&self.directory.address(broker).await?);
        let reply = line.call(code, timeout, |frame| write(frame.field("bname", broker))).await;
        reply.inspect_err(|_| self.directory.doubt())
    }
}

impl Backend for Remote {
    type Woken = ();
    type Seat = Lines;

    async fn route(&self, topic: &str) -> Answer<Route> {
        Ok(Route::clone(&*self.metadata.route(topic).await?))
    }

    async fn group(&self, name: &str) -> Answer<Group> {
        Ok(Group::clone(&*self.metadata.group(name).await?))
    }

    fn filter(&self, Expression { kind, text }: Expression) -> Answer<Filter> {
        Filter::parse(kind, text)
            .map_err(|error| Status::new(Code::IllegalFilterExpression, error.to_string()))
    }

    async fn send(&self, send: Outbound<'_>) -> Answer<Sent> {
        produce::send(self, send).await
    }

    async fn recall(&self, topic: &str, handle: &str) -> Answer<String> {
        produce::recall(self, topic, handle).await
    }

    async fn end_transaction(
        &self,
        topic: &str,
        id: TransactionId<'_>,
        message_id: &str,
        verdict: Verdict,
        was_asked: bool,
    ) -> Answer<()> {
        produce::end_transaction(self, topic, id, message_id, verdict, was_asked).await
    }

    fn producer(&self, _: SocketAddr, on_check: Box<dyn Fn(Check)>) -> Lines {
        produce::enlist(self, on_check)
    }

    async fn announce(&self, producer: &Lines, client_id: &str, topics: &[&str]) -> Answer<()> {
        produce::announce(self, producer, client_id, topics).await
    }

    async fn sync_lite(&self, client: LiteClient<'_>, sync: &LiteSync) -> Answer<Vec<String>> {
        lite::sync(self, client, sync).await
    }

    async fn take(&self, take: &Take<'_>, woken: Option<()>, bytes_granted: usize) -> Answer<Taken> {
        pop::take(self, take, woken.is_some(), bytes_granted).await
    }

    async fn await_offer(&self, take: &Take<'_>, _: Instant) -> Answer<Option<()>> {
        pop::await_offer(self, take).await.map(Some)
    }

    async fn ack(&self, receipt: Receipt<'_>) -> Answer<()> {
        pop::ack(self, receipt).await
    }

    async fn hide(&self, receipt: Receipt<'_>, invisible: Duration, excused: bool) -> Answer<Lease> {
        pop::hide(self, receipt, invisible, excused).await
    }

    /// Remoting has no way to ask.
    async fn is_unchanged(&self, _: Receipt<'_>) -> Answer<bool> {
        Ok(true)
    }

    async fn bury(&self, receipt: Receipt<'_>) -> Answer<()> {
        pop::bury(self, receipt).await
    }

    async fn pull(&self, pull: &Pull<'_>, bytes_granted: usize) -> Answer<Pulled> {
        pull::pull(self, pull, bytes_granted).await
    }

    async fn await_message(&self, pull: &Pull<'_>, until: Instant) -> Answer<()> {
        pull::await_message(self, pull, until).await
    }

    async fn group_offset(&self, group: &str, queue: Queue<'_>) -> Answer<Option<u64>> {
        pull::group_offset(self, group, queue).await
    }

    async fn commit_offset(&self, group: &str, queue: Queue<'_>, offset: u64) -> Answer<()> {
        pull::commit_offset(self, group, queue, offset).await
    }

    async fn offset(&self, queue: Queue<'_>, place: Place) -> Answer<u64> {
        pull::offset(self, queue, place).await
    }
}

/// A broker is told how many messages to give, and not how many bytes.
fn count_within(count_max: usize, bytes_granted: usize) -> usize {
    count_max.min(bytes_granted / (8 << 10)).max(1)
}

/// The one place where a broker's answers become statuses. Only the timeouts leave open what it did.
impl From<Trouble> for Status {
    fn from(trouble: Trouble) -> Self {
        use response::*;
        let code = match &trouble {
            Trouble::NotSent(_) => Code::InternalServerError,
            Trouble::Unanswered(_) => Code::ProxyTimeout,
            Trouble::Refused { code, .. } => match *code {
                FLUSH_DISK_TIMEOUT => Code::MasterPersistenceTimeout,
                // After either, the master has the message.
                FLUSH_SLAVE_TIMEOUT | SLAVE_NOT_AVAILABLE => Code::SlavePersistenceTimeout,
                SYSTEM_BUSY | POLLING_FULL | FLOW_CONTROL => Code::TooManyRequests,
                REQUEST_CODE_NOT_SUPPORTED => Code::Unsupported,
                MESSAGE_ILLEGAL | INVALID_PARAMETER | ILLEGAL_OPERATION => Code::BadRequest,
                LITE_SUBSCRIPTION_QUOTA_EXCEEDED => Code::LiteSubscriptionQuotaExceeded,
                NO_PERMISSION => Code::Forbidden,
                TOPIC_NOT_EXIST => Code::TopicNotFound,
                SUBSCRIPTION_GROUP_NOT_EXIST => Code::ConsumerGroupNotFound,
                SUBSCRIPTION_PARSE_FAILED => Code::IllegalFilterExpression,
                QUERY_NOT_FOUND => Code::OffsetNotFound,
                NO_MESSAGE => Code::InvalidReceiptHandle,
                _ => Code::InternalServerError,
            },
        };
        match code {
            Code::ProxyTimeout | Code::MasterPersistenceTimeout | Code::SlavePersistenceTimeout => {
                Self::new(code, format!("{trouble}; the request may or may not have taken effect"))
            }
            _ => Self::new(code, trouble.to_string()),
        }
    }
}

fn number<T: std::str::FromStr>(reply: &Frame, name: &'static str) -> Result<T, Trouble> {
    Ok(reply.number(name)?)
}

/// For a response code that means more in answer to one request than it does in general.
fn meaning(code: i32, meant: Code) -> impl Fn(Trouble) -> Status {
    move |trouble| match trouble {
        Trouble::Refused { code: given, .. } if given == code => Status::new(meant, trouble.to_string()),
        _ => trouble.into(),
    }
}
