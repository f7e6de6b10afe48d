//! Controllers behind relays, which keep their addresses across restarts and can cut them off.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use rmq_engine::member::{CopyId, Member, Progress};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::{Agent, Assignment, Decision, Report, Server, ServerSettings};

pub const LIMIT: Duration = Duration::from_secs(60);

pub async fn until<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let looking = async {
        loop {
            match look() {
                Some(found) => return found,
                None => sleep(Duration::from_millis(10)).await,
            }
        }
    };
    timeout(LIMIT, looking).await.unwrap_or_else(|_| panic!("gave up waiting until {what}"))
}

/// A file of this name in a member's folder slows its disk.
pub const SLOW_DISK: &str = "slow";
/// And one of this name holds every sync until it is removed.
pub const HUNG_DISK: &str = "hung";

pub fn delay_sync(log: &std::path::Path) {
    if log.with_file_name(SLOW_DISK).exists() {
        std::thread::sleep(Duration::from_millis(700));
    }
    while log.with_file_name(HUNG_DISK).exists() {
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// One end of the network: a controller or a broker.
#[derive(Default)]
pub struct Host {
    address: watch::Sender<Option<SocketAddr>>,
    /// While set, nothing passes, not even a close.
    pub is_cut_off: watch::Sender<bool>,
}

async fn is_connected(ends: &[Arc<Host>; 2]) {
    while let Some(end) = ends.iter().find(|end| *end.is_cut_off.borrow()) {
        let _ = end.is_cut_off.subscribe().wait_for(|is_cut_off| !is_cut_off).await;
    }
}

async fn pump(mut from: ReadHalf<'_>, mut to: WriteHalf<'_>, ends: &[Arc<Host>; 2]) {
    let mut buffer = vec![0; 16 << 10];
    loop {
        let length = from.read(&mut buffer).await.unwrap_or(0);
        is_connected(ends).await;
        if length == 0 || to.write_all(&buffer[..length]).await.is_err() {
            return;
        }
    }
}

/// The address at which the first host reaches the second.
async fn relay(ends: [Arc<Host>; 2]) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let ends = ends.clone();
            tokio::spawn(async move {
                is_connected(&ends).await;
                let Some(target) = *ends[1].address.borrow() else { return };
                let Ok(mut far) = TcpStream::connect(target).await else { return };
                let _ = (near.set_nodelay(true), far.set_nodelay(true));
                let ((near_in, near_out), (far_in, far_out)) = (near.split(), far.split());
                tokio::select! {
                    () = pump(near_in, far_out, &ends) => {}
                    () = pump(far_in, near_out, &ends) => {}
                }
            });
        }
    });
    address
}

pub struct Stage {
    pub hosts: Vec<Arc<Host>>,
    pub settings: Vec<ServerSettings>,
    pub servers: Vec<Option<Server>>,
    _folder: TempDir,
}

impl Stage {
    pub async fn start(count: usize) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let hosts: Vec<Arc<Host>> = (0..count).map(|_| Arc::default()).collect();
        let mut settings = Vec::new();
        for (at, host) in hosts.iter().enumerate() {
            let names = (0..).map(|index| format!("n{index}"));
            let peers = names.zip(addresses(host, &hosts).await).collect();
            let plain =
                ServerSettings::new("group", format!("n{at}"), peers, folder.path().join(at.to_string()));
            settings.push(ServerSettings { entries_per_snapshot: 8, ..plain });
        }
        let mut stage =
            Self { hosts, settings, servers: (0..count).map(|_| None).collect(), _folder: folder };
        for at in 0..count {
            stage.restart(at).await;
        }
        stage
    }

    pub async fn restart(&mut self, at: usize) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        self.hosts[at].address.send_replace(listener.local_addr().ok());
        self.servers[at] = Some(Server::start(self.settings[at].clone(), listener).await.unwrap());
    }

    pub async fn kill(&mut self, at: usize) {
        self.hosts[at].address.send_replace(None);
        let server = self.servers[at].take().unwrap();
        assert_eq!(server.failure().now_or_never().map(|error| error.to_string()), None);
        server.stop().await;
    }

    pub async fn wipe(&mut self, at: usize) {
        self.kill(at).await;
        std::fs::remove_dir_all(&self.settings[at].folder).unwrap();
    }

    pub fn address(&self, at: usize) -> SocketAddr {
        self.hosts[at].address.borrow().unwrap()
    }

    pub fn find_active(&self) -> Option<usize> {
        let is_active = |at: &usize| self.servers[*at].as_ref().is_some_and(Server::is_active);
        (0..self.servers.len()).filter(|at| !*self.hosts[*at].is_cut_off.borrow()).find(is_active)
    }

    pub async fn active(&self) -> usize {
        until("a controller is active", || self.find_active()).await
    }

    /// Waits until the member may vote.
    pub async fn joined(&self, at: usize) {
        let path = self.settings[at].folder.join("raft.log");
        let has_joined = || String::from_utf8_lossy(&std::fs::read(&path).unwrap()).contains("\"Joined\"");
        until("the member has joined", || has_joined().then_some(())).await;
    }

    pub async fn broker(&self, id: u64) -> Broker {
        let reports = watch::Sender::new(Report {
            cluster: "cluster".into(),
            broker_name: "broker-a".into(),
            id: Some(id),
            copy: member(id).copy,
            run: fastrand::u64(..),
            address: format!("127.0.0.1:{id}"),
            progress: Some(Progress::default()),
            replicas: 3,
            priority: id as i32,
            // So long that only a closed connection can explain a failover, unless a test shortens it.
            inactive_after: 10 * LIMIT,
            ..Report::default()
        });
        let host = Arc::default();
        let agent =
            Agent::start(addresses(&host, &self.hosts).await, &Default::default(), reports.subscribe());
        Broker { agent, reports, host }
    }

    /// Three brokers, all in the set, of which the first is the master.
    pub async fn group(&self) -> [Broker; 3] {
        let brokers = [self.broker(1).await, self.broker(2).await, self.broker(3).await];
        assert_eq!(brokers[0].master_after(0).await.0, 1);
        assert_eq!(brokers[0].propose(&[1, 2, 3]).await, Decision::Accepted);
        for at in 0..self.servers.len() {
            self.joined(at).await;
        }
        brokers
    }
}

async fn addresses(from: &Arc<Host>, to: &[Arc<Host>]) -> Vec<String> {
    futures_util::future::join_all(to.iter().map(|to| relay([from.clone(), to.clone()]))).await
}

pub fn member(id: u64) -> Member {
    Member { id, copy: CopyId { disk: id, generation: 0 } }
}

pub struct Broker {
    pub agent: Agent,
    pub reports: watch::Sender<Report>,
    pub host: Arc<Host>,
}

impl Broker {
    pub fn assignment(&self) -> Option<Assignment> {
        self.agent.assignments().borrow().clone()
    }

    /// The id and the term of the first master that it hears of after `term`.
    pub async fn master_after(&self, term: u64) -> (u64, u64) {
        let later = || self.assignment().filter(|assignment| assignment.term > term);
        until("there is a new master", || later().and_then(|it| Some((it.master?.member.id, it.term)))).await
    }

    pub async fn propose(&self, ids: &[u64]) -> Decision {
        let proposal =
            self.agent.propose(self.assignment().unwrap().term, ids.iter().copied().map(member).collect());
        timeout(LIMIT, proposal).await.expect("no decision")
    }
}
