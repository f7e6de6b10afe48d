//! Keeps a line to each server, and replaces those that are broken or have been silent for long.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use super::{Line, OnRequest};
use crate::grpc::flow::Flow;
use crate::memory::{Account, Latch};
use crate::proxy::Commons;
use crate::proxy::pipe::Pipe;

/// Servers close a connection after 120 s of silence. A request that crossed with that would have no known outcome.
const REUSE_MAX: Duration = Duration::from_secs(60);

/// A line to each server that has been asked something. They close when this is dropped.
pub(crate) struct Lines {
    commons: Rc<Commons>,
    /// For lines that stand for one client, whom a broker knows by them.
    on_request: Option<OnRequest>,
    /// A relayed client's accounts of requests and of replies.
    accounts: Option<[Rc<Account>; 2]>,
    /// A request that a server must accept before it is sent any other.
    introduction: OnceCell<Option<Rc<[u8]>>>,
    open: RefCell<HashMap<Box<str>, Rc<Line>>>,
}

impl Lines {
    pub fn new(commons: &Rc<Commons>, on_request: Option<OnRequest>) -> Self {
        Self {
            commons: commons.clone(),
            on_request,
            accounts: None,
            introduction: OnceCell::new(),
            open: RefCell::default(),
        }
    }

    pub fn commons(&self) -> &Commons {
        &self.commons
    }

    /// Before the first line is opened. Later calls change nothing.
    pub fn introduce(&self, request: impl FnOnce() -> Option<Vec<u8>>) {
        self.introduction.get_or_init(|| request().map(Rc::from));
    }

    /// Then a broker that does not read holds the client back, and a client that does not read holds the brokers back.
    pub fn charged_to(mut self, requests: &Rc<Account>, replies: &Rc<Account>) -> Self {
        self.accounts = Some([requests.clone(), replies.clone()]);
        self
    }

    /// Requests may be made at once, and wait for the connection.
    pub fn to(&self, address: &str) -> Rc<Line> {
        let mut open = self.open.borrow_mut();
        if let Some(line) = open.get(address) {
            let is_spent =
                self.on_request.is_none() && line.pipe.flow.last_active.get().elapsed() > REUSE_MAX;
            if !line.broken.is_set() && !is_spent {
                return line.clone();
            }
            line.pipe.flow.closing.set();
        }
        open.retain(|_, line| !line.broken.is_set());
        let mut flow = Flow::new(&self.commons.pools);
        if let Some(accounts) = self.accounts.clone() {
            [flow.requests, flow.replies] = accounts;
        }
        let requests = flow.requests.clone();
        let line = Rc::new(Line {
            address: address.into(),
            commons: self.commons.clone(),
            introduction: self.introduction.get().cloned().flatten(),
            is_relayed: self.accounts.is_some(),
            pipe: Pipe::new(flow, &requests),
            awaited: RefCell::default(),
            last_opaque: Cell::new(0),
            frames_heard: Cell::new(0),
            broken: Latch::default(),
        });
        open.insert(address.into(), line.clone());
        rmq_runtime::spawn(line.clone().run(self.on_request.clone()));
        line
    }
}

impl Drop for Lines {
    fn drop(&mut self) {
        self.open.borrow().values().for_each(|line| line.pipe.flow.closing.set());
    }
}
