//! Three lone brokers, and the calls between them.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use futures_channel::oneshot;
use rmq_sim::{Media, Party, SimDisk, World};
use rmq_store::StoreId;
use rmq_wire::body::{MappingDetail, MappingInfo};
use rmq_wire::message::Message;

use super::clients::{Ledger, send};
use crate::host::{MACHINE, Machine};
use crate::sim::process::Process;
use crate::sim::run::{CORES_MAX, Run};
use crate::{BrokerError, Core, Filter, Flush, Inquiry, Part, Peers, Pull, Pulled, Role, broker};

pub const NAMES: [&str; 3] = ["a", "b", "c"];
pub const TOPIC: &str = "static";
const TICK: Duration = Duration::from_millis(2);

#[derive(Default)]
struct Node {
    /// The catalog's, and then each shard's.
    media: [Rc<RefCell<Media>>; 1 + CORES_MAX],
    process: RefCell<Option<Rc<Process>>>,
}

pub struct Cluster {
    pub run: Rc<Run>,
    pub world: Rc<World>,
    nodes: [Node; NAMES.len()],
    pub ledger: RefCell<Ledger>,
    /// Producers stop, and consumers only read on.
    pub is_ending: Cell<bool>,
}

#[derive(Debug)]
pub enum Failure {
    Refused(BrokerError),
    /// It may or may not have been done.
    Silence,
}

impl Cluster {
    pub fn new(seed: u64, tracing: bool) -> Rc<Self> {
        let mut run = Run::new(seed, tracing);
        Rc::get_mut(&mut run).expect("no process yet").kept = Duration::from_secs(1 << 24);
        let (nodes, ledger, is_ending) = Default::default();
        Rc::new(Self { world: run.world.clone(), run, nodes, ledger, is_ending })
    }

    pub fn launch(self: &Rc<Self>, index: usize) {
        let (world, node) = (&self.world, &self.nodes[index]);
        let latency = Duration::from_micros(world.pick(&[200, 2000, 20_000]));
        let catalog = SimDisk::with_latency(world.clone(), node.media[0].clone(), TICK / 10);
        let disk = |media: &Rc<RefCell<Media>>| SimDisk::with_latency(world.clone(), media.clone(), latency);
        let machine = Rc::new(Machine {
            world: world.clone(),
            clock: self.run.clock.clone(),
            shards: node.media[1..].iter().map(disk).collect(),
            catalog,
            lag: TICK / 4,
            party: world.party(Party::ROOT, NAMES[index]),
            plug: None,
        });
        let (entered, party) = (machine.clone(), machine.party);
        world.on_entry(party, move || MACHINE.set(Some(entered.clone())));
        let mut settings = self.run.draw_settings(TICK);
        (settings.broker_name, settings.flush) = (NAMES[index].into(), Flush::Sync);
        (settings.flush_timeout, settings.memory_budget_bytes) = (Duration::from_secs(3600), 4 << 20);
        (settings.retention.period, settings.segment_bytes) = (TICK * 200, 128 << 10);
        let process =
            Process::new(&self.run, machine, TICK, settings, StoreId(index as u64 + 1), Role::lone());
        node.process.replace(Some(process.clone()));
        let cluster = self.clone();
        world.spawn_in(party, async move {
            broker::open(process.cores[0].clone()).await.expect("disks that do not fail");
            process.has_started.set(true);
            futures_util::future::join_all(
                process.cores.iter().map(|core| core.keep_static_topics(&cluster)),
            )
            .await;
        });
    }

    pub fn kill(&self, index: usize) {
        if let Some(process) = self.nodes[index].process.take() {
            process.disks().for_each(|disk| disk.killed.set(true));
            self.world.end(process.machine.party);
        }
    }

    pub async fn crash(self: &Rc<Self>, index: usize) {
        self.world.trace(format_args!("FAULT power loss of {}", NAMES[index]));
        self.world.count("kills");
        self.kill(index);
        self.pause(100).await;
        self.nodes[index].media.iter().for_each(|media| media.borrow_mut().lose_power(&self.world));
        self.launch(index);
    }

    /// Up to so many ticks.
    pub async fn pause(&self, ticks: u32) {
        self.world.sleep(Duration::from_nanos(self.world.number(1..=(TICK * ticks).as_nanos() as u64))).await;
    }

    pub async fn until<T>(&self, attempt: impl AsyncFn() -> Option<T>) -> T {
        let deadline = self.world.now() + Duration::from_secs(30);
        loop {
            if let Some(outcome) = attempt().await {
                return outcome;
            }
            assert!(self.world.now() < deadline, "stuck: no progress for 30 s");
            self.pause(20).await;
        }
    }

    fn serving(&self, name: &str) -> Option<Rc<Process>> {
        let node = &self.nodes[NAMES.iter().position(|it| *it == name)?];
        node.process.borrow().clone().filter(|process| process.has_started.get())
    }

    /// Runs `work` on some core of the broker.
    pub async fn on<T: 'static>(
        self: &Rc<Self>,
        name: &str,
        work: impl AsyncFnOnce(&Rc<Core>, &Rc<Self>) -> Result<T, BrokerError> + 'static,
    ) -> Result<T, Failure> {
        self.pause(1).await;
        let (answer, answered) = oneshot::channel();
        let (process, cluster) = (self.serving(name).ok_or(Failure::Silence)?, self.clone());
        self.world.spawn_in(process.machine.party, async move {
            drop(answer.send(work(process.core(), &cluster).await))
        });
        answered.await.map_err(|_| Failure::Silence)?.map_err(Failure::Refused)
    }

    /// What the name servers would say.
    pub fn infos(&self) -> Vec<MappingInfo> {
        let info = |name| Some(self.serving(name)?.cores[0].catalog().mapping(TOPIC)?.info());
        NAMES.into_iter().filter_map(info).collect()
    }
}

fn text(failure: Failure) -> String {
    format!("{failure:?}")
}

impl Peers for Rc<Cluster> {
    async fn ask(&self, part: Part<'_>, inquiry: Inquiry<'_>) -> Result<Option<u64>, String> {
        let known =
            |group: &str| *super::clients::GROUPS.iter().find(|it| **it == group).expect("a client's group");
        let inquiry = match inquiry {
            Inquiry::MinOffset => Inquiry::MinOffset,
            Inquiry::MaxOffset => Inquiry::MaxOffset,
            Inquiry::EarliestTime => Inquiry::EarliestTime,
            Inquiry::OffsetAt(time_ms, boundary) => Inquiry::OffsetAt(time_ms, boundary),
            Inquiry::Commit { group, offset } => Inquiry::Commit { group: known(group), offset },
            Inquiry::GroupOffset { group, young_from_start } => {
                Inquiry::GroupOffset { group: known(group), young_from_start }
            }
        };
        let queue_id = part.queue_id;
        self.on(part.broker, async move |core, _| core.answer(TOPIC, queue_id, inquiry).await)
            .await
            .map_err(text)
    }

    async fn pull(
        &self,
        part: Part<'_>,
        group: &str,
        offset: u64,
        count_max: usize,
    ) -> Result<Pulled, String> {
        self.world.count("pulls from another broker");
        let (group, queue_id) = (group.to_owned(), part.queue_id as i32);
        let pulled = self.on(part.broker, async move |core, _| {
            let consumer = core.consumer(&group, TOPIC, queue_id).await?;
            core.pull(&Pull { consumer, offset: offset as i64, count_max, filter: Filter::All }, 1 << 20)
                .await
        });
        pulled.await.map_err(text)
    }

    async fn readers(&self, broker: &str, _: &str) -> Result<Vec<String>, String> {
        let readers = self.on(broker, async |core, _| Ok(core.readers(None, Some(TOPIC)).await));
        Ok(readers.await.map_err(text)?.into_iter().map(|(group, _)| group).collect())
    }

    async fn mapping(&self, broker: &str, _: &str) -> Result<MappingDetail, String> {
        let detail =
            self.on(broker, async |core, _| Ok(core.catalog().mapping(TOPIC).map(|it| it.detail.clone())));
        detail.await.map_err(text)?.ok_or_else(|| "no such topic".into())
    }

    async fn route(&self, _: &str) -> Result<Vec<MappingInfo>, String> {
        Ok(self.infos())
    }

    async fn send(&self, broker: &str, message: Message<'_>) -> Result<(), String> {
        let (id, body, properties) =
            (message.queue_id as u32, message.body.to_vec(), message.properties.to_owned());
        let sent =
            self.on(broker, async move |core, cluster| send(core, cluster, id, &body, &properties).await);
        sent.await.map(|_| self.world.count("late messages forwarded")).map_err(text)
    }
}
