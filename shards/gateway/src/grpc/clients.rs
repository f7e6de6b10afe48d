//! The clients of one connection. A process may run several over it, and a load balancer many.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::rc::{Rc, Weak};
use std::time::Instant;

use rmq_wire::grpc::{ClientType, Code, HeartbeatRequest, NotifyClientTerminationRequest, Status};

use super::backend::{Answer, Backend};
use super::call::{Call, Fault, Reply};
use super::link::Link;
use super::{check, lite};
use crate::memory::{Account, Charge, Latch, Signal};

/// More than one producer is likely to have.
const TOPICS_MAX: usize = 1024;
/// What a client, or one of its topics, takes beside its name.
const ENTRY_BYTES: usize = 256;

/// It lasts as long as its calls and the leases that are renewed for it.
pub(super) struct Client {
    pub id: Box<str>,
    pub last_heard: Cell<Instant>,
    /// It has said that it is ending.
    pub terminated: Latch,
    /// Those whose transactions it may be asked about.
    pub topics: RefCell<BTreeSet<Box<str>>>,
    /// Its group and parent topic, if it reads lite topics.
    pub lite_binding: Cell<Option<(Box<str>, Box<str>)>>,
    /// Lite topics that it has lost, and has yet to be told of.
    lost: RefCell<Vec<(String, Charge)>>,
    /// Raised for a new topic, or a lost lite topic.
    pub news: Signal,
    account: Rc<Account>,
    charge: RefCell<Charge>,
}

impl Client {
    pub fn add_topic(&self, topic: &str) {
        let (mut topics, bytes) = (self.topics.borrow_mut(), ENTRY_BYTES + topic.len());
        if topics.len() < TOPICS_MAX && !topics.contains(topic) && self.account.has_room(bytes) {
            let charge = &mut *self.charge.borrow_mut();
            charge.set(charge.bytes() + bytes);
            topics.insert(topic.into());
            self.news.raise();
        }
    }

    /// A notice that there is no room for is given again when the client next lists the lite topic.
    pub fn lose_lite_topic(&self, lite_topic: &str) {
        let bytes = ENTRY_BYTES + lite_topic.len();
        if self.account.has_room(bytes) {
            self.lost.borrow_mut().push((lite_topic.into(), self.account.charge(bytes)));
            self.news.raise();
        }
    }

    pub fn next_loss(&self) -> Option<String> {
        self.lost.borrow_mut().pop().map(|(lite_topic, _)| lite_topic)
    }
}

#[derive(Default)]
pub(super) struct Clients(RefCell<HashMap<Box<str>, Weak<Client>>>);

impl Clients {
    /// Notes that the client was heard from, if it is known.
    pub fn find(&self, id: &str) -> Option<Rc<Client>> {
        self.0.borrow().get(id)?.upgrade().inspect(|client| client.last_heard.set(Instant::now()))
    }

    pub fn all(&self) -> Vec<Rc<Client>> {
        self.0.borrow().values().filter_map(Weak::upgrade).collect()
    }

    pub fn find_or_add(&self, call: &Call) -> Rc<Client> {
        let (id, account) = (&*call.client_id, &call.flow.parked);
        self.find(id).unwrap_or_else(|| {
            let client = Rc::new(Client {
                id: id.into(),
                account: account.clone(),
                charge: account.charge(ENTRY_BYTES + 2 * id.len()).into(),
                last_heard: Cell::new(Instant::now()),
                terminated: Latch::default(),
                topics: RefCell::default(),
                lite_binding: Cell::default(),
                lost: RefCell::default(),
                news: Signal::default(),
            });
            let mut clients = self.0.borrow_mut();
            if clients.len() == clients.capacity() {
                clients.retain(|_, client| client.strong_count() > 0);
                let count = clients.len();
                clients.reserve(count);
            }
            clients.insert(id.into(), Rc::downgrade(&client));
            client
        })
    }
}

pub(super) fn check_id(call: &Call) -> Answer<()> {
    if call.client_id.is_empty() {
        return Err(Status::new(
            Code::ClientIdRequired,
            "set the header x-mq-client-id, to at most 512 bytes",
        ));
    }
    Ok(())
}

pub(super) async fn heartbeat<B: Backend>(
    link: &Link<B>,
    call: &mut Call<'_>,
    request: HeartbeatRequest,
) -> Result<Reply, Fault> {
    link.front.absentees.hear(&call.client_id);
    let is_known = link.clients.find(&call.client_id).is_some();
    if request.client_type() == ClientType::Unspecified && !is_known {
        let text = "the client has not said what it is; send its settings first";
        return Err(Status::new(Code::UnrecognizedClientType, text).into());
    }
    if request.group.as_ref().is_some_and(|group| !group.name.is_empty()) {
        check::group(&request.group)?;
    }
    Ok(call.ok())
}

/// Ends the client's polls and its subscriptions to lite topics, and gives back what was being renewed for it.
pub(super) async fn terminate<B: Backend>(
    link: &Link<B>,
    call: &mut Call<'_>,
    _: NotifyClientTerminationRequest,
) -> Result<Reply, Fault> {
    let client = link.clients.0.borrow_mut().remove(&call.client_id).and_then(|client| client.upgrade());
    if let Some(client) = client {
        client.terminated.set();
        lite::dismiss(link, &client).await;
        link.give_back_for(&client).await;
    }
    Ok(call.ok())
}
