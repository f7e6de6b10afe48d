//! A broker with a topic of every kind. It is replaced now and then, and its store must then be sound.

use std::io;
use std::sync::Mutex;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rmq_broker::offline::{Audience, Inspection, Verdict};
use rmq_wire::code::request::*;
use rmq_wire::message::Message;
use tempfile::TempDir;
use tokio::sync::oneshot;

use super::ports::Ports;
use super::talk::{converse, request};
use crate::input::{join, properties};

const INPUTS_MAX: usize = 1000;
/// An input that takes this long may have met a quota or a setting that an earlier one left.
const SLOW: Duration = Duration::from_secs(1);

pub struct Stage {
    pub ports: Ports,
    store: TempDir,
    stop: oneshot::Sender<()>,
    thread: JoinHandle<()>,
    input_count: usize,
}

/// Two shards, on the first core that this process may use.
pub fn cores() -> String {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let core = (0..).find(|&core| allowed.is_set(core)).unwrap();
    format!("{core},{core}")
}

/// Beside the program, since a store needs direct I/O.
pub fn store_folder() -> TempDir {
    tempfile::Builder::new()
        .prefix("store-")
        .tempdir_in(std::env::current_exe().unwrap().parent().unwrap())
        .unwrap()
}

pub fn settings(store: &TempDir) -> Vec<(&'static str, String)> {
    let fixed = [
        ("brokerName", "b"),
        ("brokerIP1", "127.0.0.1"),
        ("flushDiskType", "ASYNC_FLUSH"),
        ("mappedFileSizeCommitLog", "1MiB"),
        ("memoryBudget", "64MiB"),
        ("diskMaxUsedSpaceRatio", "100"),
    ];
    let root = ("storePathRootDir", store.path().display().to_string());
    fixed.into_iter().map(|(key, value)| (key, value.into())).chain([root]).collect()
}

pub fn send(topic: &str, pairs: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    request(
        SEND_MESSAGE_V2,
        &format!("a=p b={topic} c=TBW102 d=2 e=0 f=0 g=1 h=0 j=0 i={}", properties(pairs)),
        body,
    )
}

pub fn topic(name: &str, attributes: &str) -> Vec<u8> {
    let fields = format!("topic={name} readQueueNums=2 writeQueueNums=2 perm=6 attributes={attributes}");
    request(UPDATE_AND_CREATE_TOPIC, &fields, "")
}

impl Stage {
    pub fn start() -> Self {
        let (ports, store, (stop, stopped)) = (Ports::reserve(), store_folder(), oneshot::channel());
        let mut settings = settings(&store);
        let numbers = [
            ("listenPort", ports.broker()),
            ("namesrvListenPort", ports.name_server()),
            ("grpcServerPort", ports.grpc()),
            ("haListenPort", ports.replication()),
            ("metricsPromExporterPort", ports.http()),
            ("mqttPort", ports.mqtt()[0]),
            ("mqttTlsPort", 0),
            ("mqttWsPort", ports.mqtt()[2]),
        ];
        settings.extend(numbers.map(|(key, port)| (key, port.to_string())));
        settings.extend(["enableMqtt", "auditEnable"].map(|key| (key, "true".into())));
        let thread = thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime
                .block_on(rmq_shard::fuzzing::serve(&cores(), &settings, async { drop(stopped.await) }))
                .unwrap();
        });
        let furniture = [
            topic("t", ""),
            topic("mixed", "+message.type=MIXED"),
            topic("lite", "+message.type=LITE"),
            topic("priority", "+message.type=PRIORITY"),
            topic("batches", "+queue.type=BatchCQ"),
            topic("compacted", "+cleanup.policy=COMPACTION"),
            topic("masked", "+sensitivity=internal,+mask.body.card=redact"),
            request(UPDATE_AND_CREATE_SUBSCRIPTIONGROUP, "", r#"{"groupName":"g"}"#),
            request(
                UPDATE_AND_CREATE_SUBSCRIPTIONGROUP,
                "",
                r#"{"groupName":"l","attributes":{"+lite.bind.topic":"lite"}}"#,
            ),
            send("t", "KEYS=k;TAGS=a;UNIQ_KEY=ID;INNER_MULTI_DISPATCH=%LMQ%a", "body"),
            request(CONSUMER_SEND_MSG_BACK, "group=g offset=$position delayLevel=-1", ""),
            request(UPDATE_CONSUMER_OFFSET, "consumerGroup=g topic=t queueId=0 commitOffset=0", ""),
            send("t", "TIMER_DELAY_SEC=9999", "timer"),
            send("t", "TRAN_MSG=true;PGROUP=p", "half"),
            send("lite", "__LITE_TOPIC=room", "body"),
        ];
        assert!(converse(ports.broker(), &join(furniture)));
        Self { ports, store, stop, thread, input_count: 0 }
    }

    fn end(self) {
        drop(self.stop);
        self.thread.join().unwrap();
        assert!(
            Inspection::of(self.store.path(), &[], &mut Nobody).unwrap().is_sound(),
            "the store is damaged"
        );
    }
}

struct Nobody;

impl Audience for Nobody {
    fn line(&mut self, _: Verdict, _: &str) -> io::Result<()> {
        Ok(())
    }

    fn message(&mut self, _: &Message, _: bool) -> io::Result<()> {
        Ok(())
    }
}

static STAGE: Mutex<Option<Stage>> = Mutex::new(None);

pub fn on_stage<T>(play: impl FnOnce(&Ports) -> T) -> T {
    let kept = STAGE.lock().unwrap().take();
    let (mut stage, began) = (kept.unwrap_or_else(Stage::start), Instant::now());
    let outcome = play(&stage.ports);
    stage.input_count += 1;
    if stage.input_count == INPUTS_MAX || began.elapsed() > SLOW {
        stage.end();
    } else {
        *STAGE.lock().unwrap() = Some(stage);
    }
    outcome
}

/// Stops the broker, if one runs, so that the next input finds a new one.
pub fn clear() {
    let kept = STAGE.lock().unwrap().take();
    kept.into_iter().for_each(Stage::end);
}

/// Runs `rmq-shard COMMAND` until the process ends.
pub fn launch(command: &str, settings: Vec<(&str, String)>) {
    let mut arguments = Vec::from_iter(format!("rmq-shard {command}").split(' ').map(String::from));
    arguments.extend(settings.iter().flat_map(|(key, value)| ["--set".into(), format!("{key}={value}")]));
    thread::spawn(move || rmq_shard::fuzzing::run(&arguments).unwrap());
}
