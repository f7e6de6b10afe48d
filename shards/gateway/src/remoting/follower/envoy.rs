//! A follower's own requests: the hand-back to its master, and sends to the masters of other groups.

use std::net::SocketAddr;
use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use rmq_broker::{Core, Envoy};
use rmq_wire::body::PERM_WRITE;
use rmq_wire::code::{request, response};
use rmq_wire::frame::FrameWriter;
use rmq_wire::message::Message;
use rmq_wire::name;

use crate::proxy::Commons;
use crate::proxy::cache::Cache;
use crate::proxy::directory::Directory;
use crate::proxy::line::{Lines, REPLY_TIMEOUT, Trouble, successful};

struct Caller {
    broker_name: Rc<str>,
    broker_id: u64,
    lines: Lines,
    /// `None` without name servers.
    directory: Option<Rc<Directory>>,
    /// By topic: the addresses of the other groups' masters that take its sends, at least one.
    refuges: Cache<Vec<String>>,
}

pub(crate) async fn stand_by(core: &Rc<Core>, commons: &Rc<Commons>) {
    let (settings, standby) = (core.settings(), &core.settings().standby);
    let caller = Caller {
        broker_name: settings.broker_name.as_str().into(),
        broker_id: standby.broker_id,
        lines: Lines::new(commons, None),
        directory: (!standby.name_servers.is_empty())
            .then(|| Directory::asking(commons, &standby.name_servers, &settings.cluster_name)),
        refuges: Cache::new(),
    };
    core.clone().stand_by(Rc::new(caller)).await;
}

impl Caller {
    async fn tell_master(&self, master: SocketAddr, parcel: Vec<u8>) -> Result<(), String> {
        let write = |frame: FrameWriter| frame.number("brokerId", self.broker_id).finish(&parcel);
        let reply = self.lines.to(&master.to_string()).call(request::HAND_BACK, REPLY_TIMEOUT, write).await;
        reply.and_then(successful).map(drop).map_err(|trouble| trouble.to_string())
    }

    async fn send(&self, message: Message<'_>) -> Result<(), Trouble> {
        let directory = self.directory.clone().ok_or_else(|| Trouble::NotSent("set namesrvAddr".into()))?;
        let look_up = |_| refuges(directory, message.topic.to_owned(), self.broker_name.clone());
        let refuges = self.refuges.get(message.topic, look_up).await?;
        let write = |frame: FrameWriter| write_send(frame, &Message { queue_id: -1, ..message });
        let line = self.lines.to(&refuges[fastrand::usize(..refuges.len())]);
        let trouble = match line.call(request::SEND_MESSAGE_V2, REPLY_TIMEOUT, write).await {
            // Without a slave it is stored too, and each further try would store another copy.
            Ok(reply) if matches!(reply.code, response::SUCCESS | response::SLAVE_NOT_AVAILABLE) => {
                return Ok(());
            }
            Ok(reply) => Trouble::refused(&reply),
            Err(trouble) => trouble,
        };
        self.refuges.doubt(message.topic);
        Err(trouble)
    }
}

/// The header and body of request 310, for a message whose wait has ended here.
pub(in crate::remoting) fn write_send(frame: FrameWriter, message: &Message) {
    frame
        .field("a", "CLIENT_INNER_PRODUCER")
        .field("b", message.topic)
        .field("c", name::AUTO_CREATE_TEMPLATE)
        .number("d", 1)
        .number("e", message.queue_id)
        .number("f", message.sys_flag)
        .number("g", message.born_at_ms)
        .number("h", message.flag)
        .field("i", message.properties)
        .number("j", message.reconsume_times)
        // A retry that waits here has already been found to be within its group's limit.
        .number("l", i32::MAX)
        .finish(message.body);
}

async fn refuges(directory: Rc<Directory>, topic: String, own_name: Rc<str>) -> Result<Vec<String>, Trouble> {
    let route = directory.route(&topic).await?;
    let writable = route.queue_datas.iter().filter(|queues| {
        *queues.broker_name != *own_name && queues.perm & PERM_WRITE != 0 && queues.write_queue_nums > 0
    });
    let masters = Vec::from_iter(
        writable.filter_map(|queues| route.master_address(&queues.broker_name)).map(String::from),
    );
    if masters.is_empty() {
        return Err(Trouble::NotSent(
            "no other group's master takes sends to the topic; create it on one".into(),
        ));
    }
    Ok(masters)
}

impl Envoy for Caller {
    fn hand_back(&self, master: SocketAddr, parcel: Vec<u8>) -> LocalBoxFuture<'_, Result<(), String>> {
        Box::pin(self.tell_master(master, parcel))
    }

    fn report_done(&self, master: SocketAddr) -> LocalBoxFuture<'_, Result<(), String>> {
        Box::pin(self.tell_master(master, Vec::new()))
    }

    fn escape<'a>(&'a self, message: Message<'a>) -> LocalBoxFuture<'a, Result<(), String>> {
        Box::pin(async move { self.send(message).await.map_err(|trouble| trouble.to_string()) })
    }
}
