//! Producers that follow the route, and what must hold of all that they were told.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rmq_client::NewMessage;
use rmq_wire::code::response::*;

use crate::remoting::requests::*;
use crate::remoting::{Connection, GROUP, TOPIC, connect};
use crate::support::broker::Broker;
use crate::support::cluster::Group;
use crate::support::wait_until;

pub const QUEUES: u32 = 4;
const BODY_BYTES: usize = 2000;
/// The official clients' own.
const SEND_TIMEOUT: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(5);

/// Starts the group, creates [`TOPIC`] and [`GROUP`], and gives the master's connection that did so.
pub fn start_with_topic(group: Group) -> (Group, Connection) {
    let group = group.started();
    let mut connection = connect(&group[group.master()]);
    connection.ok(&create_topic(TOPIC, QUEUES));
    connection.ok(&create_group(GROUP));
    (group, connection)
}

/// A broker of its own on a copy of a stopped member's store, to see what that holds.
pub fn opened_alone(member: &Broker) -> Broker {
    let broker = Broker::new(1).set("fileReservedTime", 876_000).set("mappedFileSizeCommitLog", "8MiB");
    assert!(Command::new("cp").arg("-a").arg(member.store()).arg(broker.store()).status().unwrap().success());
    broker.started()
}

#[derive(Default)]
pub struct Ledger {
    /// Labels, by queue and offset.
    acknowledged: BTreeMap<(u32, u64), String>,
    refused: BTreeSet<String>,
}

impl Ledger {
    #[track_caller]
    pub fn assert_kept_by(&self, broker: &Broker) {
        let (mut stored, mut connection) = (BTreeMap::new(), connect(broker));
        for queue in 0..QUEUES {
            connection.read_queue(TOPIC, queue, |message| {
                let label = str::from_utf8(message.body).unwrap().trim_end().to_owned();
                assert!(!self.refused.contains(&label), "{label} was refused, but is stored");
                stored.insert((queue, message.queue_offset), label);
            });
        }
        for (place, label) in &self.acknowledged {
            assert_eq!(stored.get(place), Some(label), "the message acknowledged at {place:?}");
        }
        assert_eq!(BTreeSet::from_iter(stored.values()).len(), stored.len(), "a message is stored twice");
    }
}

/// One producer for each queue. None sends a message twice.
pub struct Load {
    shared: Arc<Shared>,
    producers: Vec<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    ledger: Mutex<Ledger>,
    is_over: AtomicBool,
}

impl Load {
    pub fn on(group: &Group) -> Self {
        let shared = Arc::<Shared>::default();
        let start = |queue| {
            let (names, shared) = (group.names.connect(), shared.clone());
            thread::spawn(move || produce(names, queue, &shared))
        };
        let load = Self { producers: (0..QUEUES).map(start).collect(), shared };
        load.await_progress();
        load
    }

    /// Waits until every queue has taken further messages.
    #[track_caller]
    pub fn await_progress(&self) {
        let count =
            |queue| self.shared.ledger.lock().unwrap().acknowledged.range((queue, 0)..(queue + 1, 0)).count();
        for (queue, before) in Vec::from_iter((0..QUEUES).map(|queue| (queue, count(queue)))) {
            wait_until("acknowledgements", || count(queue) > before + 10);
        }
    }

    pub fn finish(mut self) -> Ledger {
        self.await_progress();
        self.shared.is_over.store(true, Relaxed);
        self.producers.drain(..).for_each(|producer| producer.join().unwrap());
        std::mem::take(&mut self.shared.ledger.lock().unwrap())
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.shared.is_over.store(true, Relaxed);
    }
}

fn produce(mut names: rmq_client::Connection, queue: u32, shared: &Shared) {
    let mut master = None;
    for number in (0..).take_while(|_| !shared.is_over.load(Relaxed)) {
        thread::sleep(PAUSE);
        master = master.or_else(|| {
            let route = names.route(TOPIC).ok()??;
            rmq_client::Connection::connect(route.broker_datas.first()?.master_address()?, SEND_TIMEOUT).ok()
        });
        let Some(connection) = &mut master else { continue };
        let label = format!("{queue}/{number}");
        let outcome =
            connection.send(&NewMessage::new(TOPIC, queue, format!("{label:BODY_BYTES$}").as_bytes()));
        let mut ledger = shared.ledger.lock().unwrap();
        match outcome {
            Ok(sent) => {
                let earlier = ledger.acknowledged.insert((queue, sent.queue_offset), label);
                assert_eq!(earlier, None, "offset {} of queue {queue} was given twice", sent.queue_offset);
            }
            Err(error) => {
                if !matches!(
                    error.code(),
                    None | Some(FLUSH_DISK_TIMEOUT | SLAVE_NOT_AVAILABLE | FLUSH_SLAVE_TIMEOUT)
                ) {
                    ledger.refused.insert(label);
                }
                master = None;
            }
        }
    }
}
