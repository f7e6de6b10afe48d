//! What brokers and mqadmin ask of the active controller.

use std::path::Path;
use std::sync::LazyLock;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rmq_controller::{Report, Server, ServerSettings};
use rmq_engine::member::{CopyId, Member, Progress};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::sync::oneshot;

use super::ports::Ports;
use super::talk::{PATIENCE, converse, request};
use crate::input::{join, scratch};

const ELECT_MASTER: i32 = 1002;
const GET_METADATA_INFO: i32 = 1005;
const GET_SYNC_STATE_DATA: i32 = 1006;
const UPDATE_CONTROLLER_CONFIG: i32 = 1009;
const CLEAN_BROKER_DATA: i32 = 1011;

/// The member `n0`, until it is dropped. The others have ports that are reserved, and closed.
pub(super) struct Running {
    stop: Option<oneshot::Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl Running {
    /// `None` if it refuses its folder.
    pub fn start(ports: &Ports, member_count: u16, folder: &Path) -> Option<Self> {
        let peers = (0..member_count)
            .map(|index| (format!("n{index}"), format!("127.0.0.1:{}", ports.first() + index)));
        let settings = ServerSettings::new("group", "n0", peers.collect(), folder);
        let ((stop, stopped), (started, has_started)) = (oneshot::channel(), oneshot::channel());
        let serve = async move {
            let listener =
                TcpListener::bind(settings.address().unwrap().parse::<std::net::SocketAddr>().unwrap());
            if let Ok(server) = Server::start(settings.clone(), listener.await.unwrap()).await {
                _ = (started.send(()), stopped.await);
                server.stop().await;
            }
        };
        let run =
            || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(serve);
        let running = Self { stop: Some(stop), thread: Some(thread::spawn(run)) };
        has_started.blocking_recv().ok().map(|()| running)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop.take();
        _ = self.thread.take().map(JoinHandle::join);
    }
}

static ACTIVE: LazyLock<(Ports, Running, TempDir)> = LazyLock::new(|| {
    let (ports, folder, began) = (Ports::reserve(), scratch(), Instant::now());
    let running = Running::start(&ports, 1, folder.path()).unwrap();
    while !converse(ports.first(), &request(GET_SYNC_STATE_DATA, "", "")) {
        assert!(began.elapsed() < PATIENCE, "the controller is not active");
        thread::sleep(Duration::from_millis(5));
    }
    (ports, running, folder)
});

pub fn play(input: &[u8]) -> bool {
    converse(ACTIVE.0.first(), input)
}

pub(super) fn own(message: Value) -> Vec<u8> {
    request(30_001, "linkVersion=1", message.to_string())
}

pub(super) fn report(id: u64) -> Report {
    Report {
        cluster: "c".into(),
        broker_name: "b".into(),
        id: Some(id),
        copy: CopyId { disk: id, generation: 0 },
        run: id,
        address: format!("127.0.0.1:{id}"),
        progress: Some(Progress { epoch: 1, bytes: 4096 }),
        replicas: 2,
        ..Report::default()
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let in_sync = [1, 2].map(|id| Member { id, copy: report(id).copy });
    let names = "clusterName=c brokerName=b";
    let reports = [
        own(json!({ "Hello": null })),
        own(json!({ "Report": report(1) })),
        own(json!({ "Report": report(2) })),
    ];
    // Whether these succeed depends on how far an election has got, so they are not waited for.
    let orders = [
        request(ELECT_MASTER, &format!("{names} brokerId=2 designateElect=true pollTime=0"), ""),
        request(
            CLEAN_BROKER_DATA,
            &format!("{names} brokerControllerIdsToClean=1;2 isCleanLivingBroker=true pollTime=0"),
            "",
        ),
    ];
    let propose = own(json!({ "Propose": { "group": "b", "term": 1, "version": 1, "in_sync": in_sync } }));
    vec![
        join(reports.iter().chain([&propose, &request(GET_SYNC_STATE_DATA, "", r#"["b"]"#)])),
        join(reports.iter().chain(&orders)),
        join([
            request(GET_METADATA_INFO, "", ""),
            request(UPDATE_CONTROLLER_CONFIG, "", "notifyBrokerRoleChanged=true"),
        ]),
    ]
}
