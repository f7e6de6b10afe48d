//! A broker group of real processes, with a name server of its own.

use std::fmt::Display;
use std::net::SocketAddr;
use std::ops::{Index, IndexMut};
use std::time::Duration;

use rmq_client::{Access, Connection, Request};
use serde_json::Value;

use super::broker::{BROKER_NAME, Broker};
use super::name_server::NameServer;
use super::{security, wait_for, wait_until};

const ELECT_MASTER: i32 = 1002;
const GET_SYNC_STATE_DATA: i32 = 1006;
/// A frozen controller is passed over.
const CONTROLLER_PATIENCE: Duration = Duration::from_secs(2);

/// Its members are found by index, and are [`Broker`]s like any other.
///
/// ```ignore
/// let mut group = Group::dledger(3, 2).set("flushDiskType", "ASYNC_FLUSH").started();
/// let first = group.master();
/// group[first].kill();
/// let second = group.master();
/// group[first].start();
/// group.await_in_sync(3);
/// ```
pub struct Group {
    pub members: Vec<Broker>,
    pub names: NameServer,
    /// Empty with fixed roles.
    controllers: Vec<SocketAddr>,
    operator: Access,
}

impl Group {
    /// Member 0 has `role`, and the others are slaves whose ids are their indexes. None is started yet.
    pub fn fixed(role: &str, slaves: usize, shards: usize) -> Self {
        let mut group = Self::unconfigured(1 + slaves, shards).set("brokerRole", "SLAVE");
        for (id, member) in group.members.iter_mut().enumerate() {
            member.configure("brokerId", id);
        }
        group[0].configure("brokerRole", role);
        group
    }

    /// Member `k` is `nk`, and has the id `k + 1`.
    pub fn dledger(count: usize, shards: usize) -> Self {
        let mut group = Self::unconfigured(count, shards);
        group.controllers = group.members.iter().map(Broker::raft_address).collect();
        let peers =
            group.controllers.iter().enumerate().map(|(index, address)| format!("n{index}-{address}"));
        let peers = Vec::from_iter(peers).join(";");
        for (index, member) in group.members.iter_mut().enumerate() {
            member.configure("dLegerSelfId", format!("n{index}"));
        }
        group.set("enableDLegerCommitLog", true).set("dLegerPeers", peers)
    }

    /// The test runs the controllers.
    pub fn controlled(count: usize, shards: usize, controllers: &[SocketAddr]) -> Self {
        let addresses = Vec::from_iter(controllers.iter().map(SocketAddr::to_string)).join(";");
        let group = Self { controllers: controllers.into(), ..Self::unconfigured(count, shards) };
        group.set("enableControllerMode", true).set("controllerAddr", addresses).set("totalReplicas", count)
    }

    fn unconfigured(count: usize, shards: usize) -> Self {
        let names = NameServer::new();
        // Small, as several of these run at once.
        let member =
            |_| names.broker(shards).set("memoryBudget", "128MiB").set("mappedFileSizeCommitLog", "8MiB");
        Self {
            members: (0..count).map(member).collect(),
            names,
            controllers: Vec::new(),
            operator: security::operator(),
        }
    }

    /// On every member, from its next start.
    pub fn set(mut self, key: &str, value: impl Display) -> Self {
        self.members.iter_mut().for_each(|member| member.configure(key, &value));
        self
    }

    pub fn set_on_name_server(self, key: &str, value: impl Display) -> Self {
        Self { names: self.names.set(key, value), ..self }
    }

    /// Starts the name server and every member, and waits until all are in the routes and, if elected, in the set.
    pub fn started(mut self) -> Self {
        self.names.start();
        self.members.iter_mut().for_each(Broker::launch);
        self.members.iter_mut().for_each(Broker::await_ready);
        if !self.controllers.is_empty() {
            self.await_in_sync(self.members.len());
        }
        self.names.await_group(BROKER_NAME, |group| {
            (group.master_address().is_some() && group.broker_addrs.len() == self.members.len()).then_some(())
        });
        self
    }

    /// Waits until the routes name a running member as the master, which any controller confirms.
    #[track_caller]
    pub fn master(&self) -> usize {
        self.names.await_group(BROKER_NAME, |group| {
            let routed = group.master_address()?;
            let is_elected = self.controllers.is_empty() || self.sync_state()?["masterAddress"] == routed;
            self.running().find(|&index| is_elected && self[index].address().to_string() == routed)
        })
    }

    /// The running members but the master.
    pub fn followers(&self) -> Vec<usize> {
        let master = self.master();
        self.running().filter(|&index| index != master).collect()
    }

    /// Those that were started, and are neither stopped nor frozen.
    pub fn running(&self) -> impl Iterator<Item = usize> {
        (0..self.members.len()).filter(|&index| self[index].is_running())
    }

    /// The members of an elected group's in-sync set.
    #[track_caller]
    pub fn in_sync(&self) -> Vec<usize> {
        let state = wait_for("the active controller", || self.sync_state());
        let replicas = state["inSyncReplicas"].as_array().unwrap();
        let is_listed =
            |member: &Broker| replicas.iter().any(|it| it["brokerAddress"] == member.address().to_string());
        (0..self.members.len()).filter(|&index| is_listed(&self[index])).collect()
    }

    /// Waits until an elected group's in-sync set has `count` members, all of them running.
    #[track_caller]
    pub fn await_in_sync(&self, count: usize) {
        wait_until(&format!("{count} members in the in-sync set"), || {
            let set = self.in_sync();
            set.len() == count && set.iter().all(|&index| self[index].is_running())
        });
    }

    /// Does what `mqadmin electMaster` does, and waits until the routes follow.
    #[track_caller]
    pub fn switch_to(&self, index: usize) {
        let address = self[index].address().to_string();
        wait_until("the switch-over", || {
            let Some(state) = self.sync_state() else { return false };
            let replicas = state["inSyncReplicas"].as_array().unwrap();
            if let Some(replica) = replicas.iter().find(|replica| replica["brokerAddress"] == address) {
                let request = Request::new(ELECT_MASTER).field("brokerName", BROKER_NAME);
                self.ask_controllers(&request.field("brokerId", &replica["brokerId"]));
            }
            self.master() == index
        });
    }

    /// What `mqadmin getSyncStateSet` shows, if a controller is active and knows the group.
    pub fn sync_state(&self) -> Option<Value> {
        let answer = self.ask_controllers(&Request::new(GET_SYNC_STATE_DATA).json(&[BROKER_NAME]))?;
        answer["replicasInfoTable"].get(BROKER_NAME).cloned()
    }

    /// The body of the first success.
    fn ask_controllers(&self, request: &Request) -> Option<Value> {
        let is_down = |address: &SocketAddr| {
            self.members.iter().any(|it| it.raft_address() == *address && !it.is_running())
        };
        self.controllers.iter().filter(|address| !is_down(address)).find_map(|address| {
            Connection::connect_with(&address.to_string(), CONTROLLER_PATIENCE, &self.operator)
                .ok()?
                .call_json(request)
                .ok()
        })
    }
}

impl Index<usize> for Group {
    type Output = Broker;

    fn index(&self, index: usize) -> &Broker {
        &self.members[index]
    }
}

impl IndexMut<usize> for Group {
    fn index_mut(&mut self, index: usize) -> &mut Broker {
        &mut self.members[index]
    }
}
