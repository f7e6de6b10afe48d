//! Which broker each request goes to. Only what producers and consumers need is relayed, as in RocketMQ's proxy, so the
//! port gives nobody the means to administer a broker.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use futures_lite::{FutureExt, StreamExt};
use futures_util::stream::FuturesUnordered;
use rmq_guard::access::Action::{Get, Pub, Sub};
use rmq_guard::access::Resource;
use rmq_wire::body::{self, MASTER_ID, MessageQueue};
use rmq_wire::code::{request, response};
use rmq_wire::frame::{self, Frame, FrameError};
use rmq_wire::name;

use super::client::Asker;
use super::header::check_header;
use super::{REQUEST_BYTES, Session};
use crate::in_flight::InFlight;
use crate::memory::Charge;
use crate::meters::Response;
use crate::proxy::line::{Pending, Received, Trouble};
use crate::proxy::voucher::{Objection, Proof};

/// Longer than clients wait, beside the time for which a request asks to be held.
const TIMEOUT: Duration = Duration::from_secs(30);
const HOLD_MAX: Duration = Duration::from_secs(600);
/// How long one broker may hold up an answer that another can give. A client waits 3 s.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Route,
    /// Says which groups the client is in.
    ToAll,
    /// Any broker can answer, since all are told of every client.
    ToAny,
    /// The rest go to the broker that they name. A refusal of this one must mean "not stored".
    Send,
    /// The broker may hold it.
    Poll,
    /// Some clients take a refusal for an answer, and skip messages: Java 4.9 of an offset's, and Go of a retry's.
    NeverRefused,
    Other,
}

fn kind(code: i32) -> Option<Kind> {
    use request::*;
    Some(match code {
        GET_ROUTEINFO_BY_TOPIC => Kind::Route,
        HEART_BEAT | UNREGISTER_CLIENT => Kind::ToAll,
        GET_CONSUMER_LIST_BY_GROUP
        | GET_CONSUMER_CONNECTION_LIST
        | CHECK_CLIENT_CONFIG
        | QUERY_ASSIGNMENT => Kind::ToAny,
        SEND_MESSAGE | SEND_MESSAGE_V2 | SEND_BATCH_MESSAGE | SEND_REPLY_MESSAGE | SEND_REPLY_MESSAGE_V2 => {
            Kind::Send
        }
        PULL_MESSAGE | LITE_PULL_MESSAGE | POP_MESSAGE | NOTIFICATION => Kind::Poll,
        QUERY_CONSUMER_OFFSET | CONSUMER_SEND_MSG_BACK => Kind::NeverRefused,
        UPDATE_CONSUMER_OFFSET | SEARCH_OFFSET_BY_TIMESTAMP | GET_MAX_OFFSET | GET_MIN_OFFSET => Kind::Other,
        GET_EARLIEST_MSG_STORETIME | END_TRANSACTION | RECALL_MESSAGE | LOCK_BATCH_MQ | UNLOCK_BATCH_MQ => {
            Kind::Other
        }
        ACK_MESSAGE | BATCH_ACK_MESSAGE | CHANGE_MESSAGE_INVISIBLETIME => Kind::Other,
        _ => return None,
    })
}

/// The part of a body that names a broker, or a topic.
#[derive(Default, serde::Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Addressed {
    broker_name: String,
    topic: String,
    mq_set: Vec<MessageQueue>,
}

fn broker_name(frame: &Frame, code: i32) -> Option<String> {
    let name = match code {
        request::LOCK_BATCH_MQ | request::UNLOCK_BATCH_MQ | request::BATCH_ACK_MESSAGE => {
            let Addressed { broker_name, mq_set, .. } = body::decode(&frame.body).ok()?;
            mq_set.into_iter().next().map_or(broker_name, |queue| queue.broker_name)
        }
        _ => frame.field("n").or(frame.field("bname"))?.to_owned(),
    };
    (!name.is_empty()).then_some(name)
}

impl Session<'_> {
    /// Returns once the request is on its lines, so that a client's requests reach each broker in their order.
    pub(super) async fn start<'a>(
        &'a self,
        bytes: Vec<u8>,
        mut charge: Charge,
        in_flight: &InFlight<'a>,
    ) -> Result<(), FrameError> {
        let frame = Frame::decode(&bytes)?;
        check_header(&frame, &bytes)?;
        if frame.is_response() {
            self.client.pass_back(&frame);
            return Ok(());
        }
        let code = request::widened(frame.code, frame.encoding);
        let visit = self.visit(&frame, code, bytes.len());
        let asker =
            Asker { visit, opaque: frame.opaque, encoding: frame.encoding, one_way: frame.is_one_way() };
        match kind(code) {
            None => {
                let remark = format!(
                    "request code {code} is not supported by the proxy; ask a broker or a name server"
                );
                self.client.answer(&asker, response::REQUEST_CODE_NOT_SUPPORTED, Some(&remark), &[]);
            }
            Some(Kind::Route | Kind::ToAny) if asker.one_way => {}
            Some(Kind::Route) => {
                let topic = frame.field("topic").unwrap_or_default().to_owned();
                in_flight.add(async move {
                    match self.check_route(&bytes, &topic).await {
                        Ok(()) => self.route(&asker, &topic).await,
                        Err(trouble) => self.pass_on(&asker, Kind::Route, Err(trouble)),
                    }
                    drop(charge);
                });
            }
            Some(Kind::ToAny) => {
                let topic = (code == request::QUERY_ASSIGNMENT)
                    .then(|| body::decode::<Addressed>(&frame.body).unwrap_or_default().topic);
                in_flight.add(async move {
                    self.pass_on(&asker, Kind::ToAny, self.ask_any(&asker, &bytes, topic).await);
                    drop(charge);
                });
            }
            Some(Kind::ToAll) => match self.relay.directory.masters().await {
                Err(trouble) => self.pass_on(&asker, Kind::ToAll, Err(trouble)),
                Ok(masters) => {
                    let addresses = BTreeSet::from_iter(masters.iter().map(|master| &master.address));
                    let sent = addresses
                        .into_iter()
                        .filter_map(|address| self.forward(address, &asker, bytes.clone()));
                    let sent = Vec::from_iter(sent);
                    charge.set(sent.len() * REQUEST_BYTES);
                    in_flight.add(async move {
                        self.gather(&asker, sent).await;
                        drop(charge);
                    });
                }
            },
            Some(kind) => {
                let hold_ms = frame.number("suspendTimeoutMillis").or_else(|_| frame.number("pollTime"));
                let timeout = TIMEOUT + Duration::from_millis(hold_ms.unwrap_or(0)).min(HOLD_MAX);
                let address = self.address_of(broker_name(&frame, code)).await;
                match address.and_then(|address| Ok((address, self.place(kind, charge)?))) {
                    Err(trouble) => self.pass_on(&asker, kind, Err(trouble)),
                    Ok((address, charge)) => {
                        let Some(sent) = self.forward(&address, &asker, bytes) else { return Ok(()) };
                        in_flight.add(async move {
                            self.await_reply(&asker, kind, sent, timeout).await;
                            drop(charge);
                        });
                    }
                }
            }
        }
        Ok(())
    }

    /// The Go client and older Java clients name no broker, which is clear enough while there is only one.
    async fn address_of(&self, broker: Option<String>) -> Result<Rc<str>, Trouble> {
        let directory = &self.relay.directory;
        match broker {
            Some(broker) => directory.address(&broker).await,
            None => match &directory.masters().await?[..] {
                [only] if directory.has_one_broker() => Ok(only.address.clone()),
                _ => Err(Trouble::Refused {
                    code: response::VERSION_NOT_SUPPORTED,
                    remark:
                        "the request names no broker; use a RocketMQ 5 client, or connect without the proxy"
                            .into(),
                }),
            },
        }
    }

    /// What a request is charged once its bytes are its line's. A poll holds up no other request.
    fn place(&self, kind: Kind, mut charge: Charge) -> Result<Charge, Trouble> {
        let parked = &self.client.pipe.flow.parked;
        charge.set(REQUEST_BYTES);
        match kind {
            Kind::Poll if parked.has_room(REQUEST_BYTES) => Ok(parked.charge(REQUEST_BYTES)),
            Kind::Poll => Err(Trouble::Refused {
                code: response::SYSTEM_BUSY,
                remark: "too many polls are waiting; try again later, or raise the proxy's memoryBudget"
                    .into(),
            }),
            _ => Ok(charge),
        }
    }

    /// `None` for a one-way request.
    fn forward(&self, address: &str, asker: &Asker, bytes: Vec<u8>) -> Option<Pending> {
        let line = self.lines.to(address);
        line.forward(bytes);
        (!asker.one_way).then(|| line.expect(asker.opaque))
    }

    async fn await_reply(&self, asker: &Asker, kind: Kind, sent: Pending, timeout: Duration) {
        let replied = async { self.pass_on(asker, kind, sent.reply(timeout).await) };
        if kind == Kind::Poll {
            asker.visit.note_poll();
            replied.or(self.client.pipe.flow.closing.wait()).await
        } else {
            replied.await
        }
    }

    fn pass_on(&self, asker: &Asker, kind: Kind, reply: Result<Received, Trouble>) {
        let trouble = match reply {
            Ok(reply) => {
                let code = frame::peek_code(&reply.0).or_else(|| Some(Frame::decode(&reply.0).ok()?.code));
                asker.visit.note_response(code.map_or(Response::None, Response::Remoting));
                return self.client.pipe.push(reply.0);
            }
            Err(Trouble::Refused { code, remark }) if kind != Kind::NeverRefused => {
                return self.client.answer(asker, code, Some(&remark), &[]);
            }
            Err(trouble) => trouble,
        };
        self.relay.directory.doubt();
        match (kind, &trouble) {
            (Kind::NeverRefused, _) => {}
            // No response code says "unknown". A closed connection does, as it would have without the proxy.
            (Kind::Send, Trouble::Unanswered(_)) => self.client.pipe.flow.closing.set(),
            _ => self.client.answer(asker, response::SYSTEM_ERROR, Some(&trouble.to_string()), &[]),
        }
    }

    /// Succeeds if any broker does. The answer has no fields, which keeps clients to heartbeats that say everything.
    async fn gather(&self, asker: &Asker, sent: Vec<Pending>) {
        let mut replies = FuturesUnordered::from_iter(sent.into_iter().map(|sent| sent.reply(TIMEOUT)));
        let mut failure = None;
        while let Some(reply) = replies.next().await {
            if reply.as_ref().is_ok_and(is_success) {
                drop((reply, failure));
                replies.for_each(drop).or(rmq_runtime::sleep(PATIENCE)).await;
                return self.client.answer(asker, response::SUCCESS, None, &[]);
            }
            failure = Some(reply);
        }
        if let Some(failure) = failure {
            self.pass_on(asker, Kind::ToAll, failure);
        }
    }

    /// The first success, or else the last answer. Every proxy tries the brokers in one order, so a group's members agree.
    /// Only the brokers that have a `topic` know whether its groups pull or pop.
    async fn ask_any(&self, asker: &Asker, bytes: &[u8], topic: Option<String>) -> Result<Received, Trouble> {
        let all = self.relay.directory.masters().await?;
        let mut masters = Vec::from_iter(all.iter());
        if let Some(topic) = topic.filter(|topic| all.len() > 1 && name::check_topic(topic).is_ok())
            && let Ok(route) = self.relay.directory.route(&topic).await
            && all.iter().any(|master| route.master_address(&master.name).is_some())
        {
            masters.retain(|master| route.master_address(&master.name).is_some());
        }
        let (last, others) = masters.split_last().expect("a master");
        let ask = |address| {
            self.forward(address, asker, bytes.to_vec()).expect("a request with a reply").reply(TIMEOUT)
        };
        for master in others {
            let impatient = async {
                rmq_runtime::sleep(PATIENCE).await;
                None
            };
            if let Some(reply) =
                async { ask(&master.address).await.ok().filter(is_success) }.or(impatient).await
            {
                return Ok(reply);
            }
        }
        ask(&last.address).await
    }

    /// The proxy answers this one request itself. The brokers check the others as they serve them.
    async fn check_route(&self, request: &[u8], topic: &str) -> Result<(), Trouble> {
        let Some(voucher) = &self.relay.voucher else { return Ok(()) };
        // Every producer asks for the template's.
        let need =
            (topic != name::AUTO_CREATE_TEMPLATE).then(|| Get.on(Resource::Topic(topic)).or(Sub).or(Pub));
        voucher.vouch(&self.gate, Proof::Frame(request), need).await.map(drop).map_err(|objection| {
            match objection {
                Objection::Identity(remark) | Objection::Permission(remark) => {
                    Trouble::Refused { code: response::NO_PERMISSION, remark }
                }
                Objection::CannotCheck(text) => Trouble::NotSent(text),
            }
        })
    }

    /// The name servers' route, with the proxy in the place of every master. Clients remember routes themselves.
    async fn route(&self, asker: &Asker, topic: &str) {
        let route = match name::check_topic(topic) {
            Ok(()) => self.relay.directory.route(topic).await,
            Err(fault) => {
                Err(Trouble::Refused { code: response::TOPIC_NOT_EXIST, remark: fault.to_string() })
            }
        };
        let mut route = match route {
            Ok(route) => route,
            Err(trouble) => return self.pass_on(asker, Kind::Route, Err(trouble)),
        };
        route.filter_server_table.clear();
        for broker in &mut route.broker_datas {
            broker.broker_addrs.retain(|&id, _| id == MASTER_ID);
            broker.broker_addrs.values_mut().for_each(|address| address.clone_from(&self.address));
        }
        route.broker_datas.retain(|broker| !broker.broker_addrs.is_empty());
        // Every client reads keys in quotes.
        self.client.answer(asker, response::SUCCESS, None, &body::encode(&route));
    }
}

fn is_success(reply: &Received) -> bool {
    Frame::decode(&reply.0).is_ok_and(|frame| frame.code == response::SUCCESS)
}
