//! Who talks to which node. The newest master gets a lone broker's clients, whose checks assume that nobody knows
//! more than it does. A master that has been replaced still gets sends, and every node gets reads.

use std::rc::Rc;
use std::time::Duration;

use futures_lite::FutureExt;
use futures_util::future::join_all;
use rmq_sim::Host;
use rmq_wire::message::Message;

use super::Group;
use super::life::Life;
use crate::sim::letter::Address;
use crate::sim::process::Process;
use crate::sim::producers::Order;
use crate::sim::readers::READER_GROUP;
use crate::{BrokerError, Core, Filter, Flush, Pull};

impl Group {
    /// For a life that has just opened, from one of its tasks.
    pub fn admit_clients(self: &Rc<Self>, host: Host, life: &Rc<Life>) {
        let (group, process) = (self.clone(), &life.process);
        if self.is_at_peace.get() {
            return;
        }
        process.repeat(32, async move |process| group.read_anywhere(host, process).await);
        if process.cores[0].is_follower() {
            return;
        }
        process.repeat(16, async |process| process.send_plain().await);
        if self.is_newest(life) {
            let is_crowded = self.shape.is_crowded;
            drop(life.ask(async move |process| {
                process.set_up_in_time().await;
                process.check_offsets().await;
                process.repeat(32, async |process| process.read_some().await);
                process.repeat(32, async |process| process.commit_an_offset().await);
                if is_crowded {
                    process.serve();
                }
            }));
        }
    }

    /// What any node shows is committed, so the model takes it as it would the master's word.
    async fn read_anywhere(&self, host: Host, process: &Process) {
        let Some(address) = process.known_address() else { return };
        let (core, end) = (process.core(), process.seen_end(&address));
        let offset = (end - self.world.skewed(end)) as i64;
        let pull = async {
            let consumer = core.consumer(READER_GROUP, &address.topic, address.queue).await?;
            core.pull(&Pull { consumer, offset, count_max: 8, filter: Filter::All }, 1 << 20).await
        };
        let was_ever_wounded =
            self.nodes.iter().any(|node| node.host == host && node.wound.borrow().is_some());
        match pull.await {
            _ if self.has_lost_unsynced.get() || process.model().is_deleted(&address) => {}
            Ok(pulled) => {
                let mut rest = &pulled.messages[..];
                while let Some(message) = Message::decode(&mut rest) {
                    process.model().see(&address, &message);
                    if core.is_follower() {
                        self.world.count("messages read from a follower");
                    }
                }
            }
            Err(BrokerError::Unreadable) if was_ever_wounded => self.world.count("reads that met damage"),
            Err(error) => process.excuse(&error),
        }
    }

    /// Under `ASYNC_FLUSH`, an answer survives a power cut on all nodes once all have been flushed.
    pub async fn flush_all_now_and_then(self: Rc<Self>) {
        while self.shape.flush != Flush::Sync && !self.is_at_peace.get() {
            self.pause(2000).await;
            let Ok(lives) = self.settled_lives().await else { continue };
            let flush = |life: Rc<Life>| {
                life.ask(async |process| {
                    join_all(process.cores.iter().cloned().map(Core::flush)).await.iter().all(Result::is_ok)
                })
            };
            let began = self.world.now();
            let flushed =
                async { join_all(lives.into_iter().map(flush)).await.iter().all(|it| *it == Some(true)) };
            let is_late = async {
                self.world.sleep(Duration::from_secs(1)).await;
                false
            };
            if flushed.or(is_late).await {
                self.world.count("flushes of a whole group");
                self.run.model.borrow_mut().durable_before = began;
            }
        }
    }
}

impl Process {
    /// One of the queues that this broker has heard of.
    fn known_address(&self) -> Option<Address> {
        let (mut addresses, catalog) = (self.run.addresses.borrow().clone(), self.cores[0].catalog());
        addresses.retain(|address| catalog.topic(&address.topic).is_some());
        (!addresses.is_empty()).then(|| self.world.pick(&addresses))
    }

    async fn send_plain(&self) {
        if let Some(address) = self.known_address() {
            self.send(vec![(address, Order::Plain); 1 + self.world.skewed(3) as usize]).await;
        }
    }

    pub async fn set_up_in_time(&self) {
        while self.set_up().await.is_err() {
            self.pause(20).await;
        }
    }

    async fn commit_an_offset(&self) {
        let (address, core) = (self.world.pick(&self.run.addresses.borrow()), self.core());
        let queue = core.queue(&address.topic, address.queue).expect("an acknowledged topic");
        let offset = self.world.now().as_micros() as u64;
        match core.commit_offset(READER_GROUP, queue, offset).await {
            Ok(()) => self.model().offsets.entry(address).or_default().push((offset, self.world.now())),
            Err(error) => self.excuse(&error),
        }
    }

    /// Every topic and committed offset that an earlier master acknowledged is there.
    pub async fn check_offsets(&self) {
        let addresses = self.run.addresses.borrow().clone();
        for address in addresses {
            let queue = self.core().queue(&address.topic, address.queue);
            let queue = queue.unwrap_or_else(|error| panic!("an acknowledged topic is forgotten: {error}"));
            let Some(&(last, _)) = self.model().offsets.get(&address).and_then(|all| all.last()) else {
                continue;
            };
            let found = self.core().group_offset(READER_GROUP, queue, false).await;
            assert!(found >= Some(last), "the committed offset {last} of {address:?} went back to {found:?}");
            self.world.count("committed offsets found again");
        }
    }
}
