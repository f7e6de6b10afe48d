//! Seeded harm to a small store, and what the tools make of it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::time::Duration;

use fastrand::Rng;
use futures_lite::FutureExt;
use futures_lite::future::block_on;
use rmq_wire::message::Message;

use super::{Finding, Log, Observer, Result, Site};
use crate::disk::plain::{CHANGES_LEFT, PlainDisk};
use crate::{
    Drafts, Epoch, Flush, Limit, LogId, Machine, Options, Policy, Position, QueueKey, ReadRequest, Rule,
    Store, StoreId, Terms,
};

const SHARD: LogId = LogId(0);
/// Retention erases it, which leaves packed segments and a base.
const DELETED: QueueKey = QueueKey { topic: 9, queue: 0 };
const QUEUES: [QueueKey; 4] = [
    QueueKey { topic: 1, queue: 0 },
    QueueKey { topic: 1, queue: 1 },
    QueueKey { topic: 3, queue: 0 },
    QueueKey { topic: 3, queue: 1 },
];

#[derive(Clone, Debug, Default, PartialEq)]
struct Records(BTreeSet<Vec<u8>>);

impl Machine for Records {
    fn apply(&mut self, record: &[u8]) -> std::result::Result<(), String> {
        self.0.insert(record.to_vec());
        Ok(())
    }

    fn dump(&self, emit: &mut dyn FnMut(&[u8])) {
        self.0.iter().for_each(|record| emit(record));
    }
}

impl Observer for Vec<Finding> {
    fn finding(&mut self, finding: Finding) -> std::io::Result<()> {
        self.push(finding);
        Ok(())
    }
}

type TestStore = Store<PlainDisk, Records>;
type Messages = BTreeMap<(QueueKey, u64), (Position, Vec<u8>)>;
type Files = BTreeMap<String, Vec<u8>>;

fn with_store<T>(folder: &Path, create: bool, work: impl AsyncFnOnce(&TestStore) -> T) -> T {
    let options = Options {
        store: StoreId(7),
        log: SHARD,
        create,
        flush: Flush::Async { interval: Duration::from_millis(100) },
        segment_bytes: 48 << 10,
        segment_entries_max: 1000,
        log_cache_bytes: 8 << 10,
        index_cache_bytes: 1 << 20,
        backlog_cache_bytes: 256 << 10,
    };
    block_on(async {
        let store = Store::open(PlainDisk::new(folder.into()), Records::default(), options).await.unwrap();
        store.begin_epoch(Epoch { counter: store.epoch().counter + 1, id: 1 });
        let work = async {
            let outcome = work(&store).await;
            store.checkpoints_saved().await;
            store.flush().await.unwrap();
            outcome
        };
        work.or(async { panic!("{}", store.run().await) }).await
    })
}

fn send(store: &TestStore, queue: QueueKey, body: Vec<u8>, sent: &mut Messages) {
    let (host, topic) = ("127.0.0.1:1".parse().unwrap(), format!("t{}", queue.topic));
    let message = Message {
        queue_id: queue.queue as i32,
        born_at_ms: 1,
        born_host: host,
        store_host: host,
        body: &body,
        topic: &topic,
        properties: "KEYS\u{1}key\u{2}",
        ..Message::default()
    };
    let mut drafts = Drafts::default();
    drafts.begin_group(queue);
    drafts.push(&message, &Terms::of(message.properties));
    store.append_messages(&mut drafts, 1000).unwrap();
    let receipt = drafts.receipts().next().unwrap();
    let position = receipt.positions[0];
    assert!(sent.values().all(|&(earlier, _)| earlier < position), "a position is used twice");
    assert!(
        sent.insert((queue, receipt.first_offset), (position, body)).is_none(),
        "an offset is used twice"
    );
}

async fn erase_deleted_topic(store: &TestStore) {
    let policy = Policy {
        now_ms: 2000,
        rule: &|topic| if topic == DELETED.topic { Rule::Deleted } else { Rule::Default },
        rules_version: 1,
        aged_before_ms: i64::MIN,
        forced_before: 0,
        erase_delay: Duration::ZERO,
    };
    loop {
        store.checkpoints_saved().await;
        let round = store.clean(&policy, None).await;
        assert!(round.error.is_none(), "{round:?}");
        if !round.is_waiting {
            return;
        }
    }
}

/// Reads every queue to its end, as a consumer would.
async fn read_all(store: &TestStore) -> Messages {
    let (mut served, limit) = (Messages::new(), Limit { count: 7, bytes: 1 << 20 });
    for queue in QUEUES {
        let mut offset = 0;
        while offset < store.bounds(queue).max_offset {
            let request =
                ReadRequest { queue, offset, from_memory: limit, from_disk: limit, bytes_granted: 1 << 20 };
            let read = store.read(request, |_| true).await.unwrap();
            assert!(read.next_offset > offset, "a consumer is stuck at {offset} of {queue:?}");
            let mut rest = &read.messages[..];
            while let Some(message) = Message::decode(&mut rest) {
                served.insert((queue, message.queue_offset), (message.position, message.body.to_vec()));
            }
            offset = read.next_offset;
        }
    }
    served
}

struct Sample {
    files: Files,
    sent: Messages,
    state: Records,
}

fn files_of(folder: &Path) -> Files {
    let paths =
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_file());
    paths
        .map(|path| (path.file_name().unwrap().to_str().unwrap().to_owned(), fs::read(&path).unwrap()))
        .collect()
}

fn sample(seed: u64) -> Sample {
    let (folder, mut random, mut sent) = (scratch(), Rng::with_seed(seed), Messages::new());
    let state = with_store(folder.path(), true, async |store| {
        for number in 0..150_u32 {
            let length = if random.u8(..30) == 0 { 17_000 } else { random.usize(..1500) };
            send(store, QUEUES[random.usize(..4)], (0..length).map(|_| random.u8(..)).collect(), &mut sent);
            if random.u8(..5) == 0 {
                store.append_state(&number.to_le_bytes()).unwrap();
            }
            if random.bool() {
                store.committed(store.appended()).await;
            }
            match number {
                10 | 40 if seed % 2 == 1 => send(store, DELETED, Vec::new(), &mut Messages::new()),
                20 | 60 => store.flush().await.unwrap(),
                70 => erase_deleted_topic(store).await,
                _ => {}
            }
        }
        store.machine().clone()
    });
    let mut files = files_of(folder.path());
    files.retain(|name, _| !name.ends_with(".reserve"));
    Sample { files, sent, state }
}

/// In memory if the machine has that, since a repair syncs often.
fn scratch() -> tempfile::TempDir {
    tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap()
}

fn harm(files: &mut Files, random: &mut Rng) {
    if random.u8(..6) == 0 {
        let extensions = [&[".index"][..], &[".snapshot"], &[".snapshot", ".base"]][random.usize(..3)];
        files.retain(|name, _| !extensions.iter().any(|extension| name.ends_with(extension)));
    }
    let only_segments = random.u8(..4) > 0;
    let names = Vec::from_iter(files.keys().filter(|name| !only_segments || name.ends_with(".log")).cloned());
    let Some(name) = random.choice(names) else { return };
    let bytes = files.get_mut(&name).unwrap();
    let Some(last) = bytes.iter().rposition(|&byte| byte != 0) else { return };
    // Headers and maps start blocks, and the log's end is the hardest to judge.
    let at = match random.u8(..4) {
        0 => (random.usize(..=last) / 4096 * 4096 + random.usize(..64)).min(last),
        1 => last - random.usize(..=last.min(2000)),
        _ => random.usize(..=last),
    };
    match random.u8(..8) {
        0 => drop(files.remove(&name)),
        1 => bytes.truncate(at),
        2 | 3 => bytes.iter_mut().skip(at / 512 * 512).take(512 << random.u8(..5)).for_each(|byte| *byte = 0),
        _ => bytes[at] ^= 1 << random.u8(..8),
    }
}

/// Gives whether the log was damaged.
fn examine(root: &Path, repair: bool, findings: &mut Vec<Finding>) -> Result<bool> {
    let site = Site::open(root, &[])?;
    let mut log = Log::survey(&site, SHARD, Records::default(), &|topic| Some(format!("t{topic}")))?;
    let is_damaged = log.audit(&QUEUES, findings)?;
    if is_damaged && repair {
        log.repair()?;
    }
    Ok(is_damaged)
}

fn check(sample: &Sample, seed: u64) {
    let (root, mut random, mut files) = (scratch(), Rng::with_seed(seed), sample.files.clone());
    (0..random.u8(1..5)).for_each(|_| harm(&mut files, &mut random));
    let folder = root.path().join("shard-000");
    fs::create_dir(&folder).unwrap();
    files.iter().for_each(|(name, bytes)| fs::write(folder.join(name), bytes).unwrap());

    let mut findings = Vec::new();
    let is_damaged = examine(root.path(), false, &mut findings).unwrap();
    assert!(files_of(&folder) == files, "a check changed a file");
    CHANGES_LEFT.set(random.u64(..16));
    let _may_be_cut_short = examine(root.path(), true, &mut Vec::new());
    CHANGES_LEFT.set(u64::MAX);
    examine(root.path(), true, &mut Vec::new()).unwrap();
    let mut left = Vec::new();
    assert!(!examine(root.path(), false, &mut left).unwrap(), "{left:x?} after {findings:x?}");

    let now = files_of(&folder);
    let originals = if is_damaged { files_of(&folder.join("originals-1")) } else { Files::new() };
    for (name, bytes) in &files {
        assert!(now.get(name) == Some(bytes) || originals.get(name) == Some(bytes), "{name} was not kept");
    }

    let says = |wanted: &dyn Fn(&Finding) -> bool| findings.iter().any(wanted);
    // Nothing shows where a log ended if its mark is gone, and the report says so.
    let has_no_mark = says(
        &|finding| matches!(finding, Finding::Harmless { path, .. } if path.extension().unwrap() == "mark"),
    );
    with_store(&folder, false, async |store| {
        let served = read_all(store).await;
        assert!(
            served.iter().all(|(key, message)| sample.sent.get(key) == Some(message)),
            "a message changed"
        );
        let last_served = served.values().map(|&(position, _)| position).max();
        let mut taken = Messages::new();
        for (&(queue, offset), message @ (position, _)) in &sample.sent {
            let is_named = says(&|finding| match finding {
                Finding::Lost { queue: lost, offsets } | Finding::Doubtful { queue: lost, offsets } => {
                    *lost == queue && offsets.contains(&offset)
                }
                _ => false,
            });
            let is_served = served.contains_key(&(queue, offset));
            if !is_served && has_no_mark && Some(*position) > last_served {
                continue;
            }
            assert!(
                is_served != is_named,
                "{queue:?} {offset} at {position:x}: served {is_served}; {findings:x?}"
            );
            taken.insert((queue, offset), message.clone());
        }
        let doubts_state = says(&|finding| matches!(finding, Finding::StateInDoubt { .. }));
        assert!(doubts_state || has_no_mark || *store.machine() == sample.state, "{findings:x?}");

        QUEUES.iter().for_each(|&queue| send(store, queue, vec![1; 9000], &mut taken));
        erase_deleted_topic(store).await;
        store.committed(store.appended()).await;
        assert_eq!(read_all(store).await.len(), served.len() + QUEUES.len());
    });
    assert!(!examine(root.path(), false, &mut left).unwrap(), "{left:x?}");
}

/// `REPAIR_SEEDS` sets how many cases to try.
#[test]
fn after_a_repair_every_message_is_served_or_was_named_and_no_offset_comes_again() {
    let samples = Vec::from_iter((0..6).map(sample));
    let count = std::env::var("REPAIR_SEEDS").map_or(100, |count| count.parse().unwrap());
    let fails = |&seed: &usize| {
        let outcome = std::panic::catch_unwind(|| check(&samples[seed % samples.len()], seed as u64));
        outcome.inspect_err(|_| println!("that was seed {seed}")).is_err()
    };
    // Seed 275 loses a segment behind a packed one, with no snapshot or index to show it.
    let failed = Vec::from_iter([275].into_iter().chain(0..count).filter(fails).take(5));
    assert!(failed.is_empty(), "the seeds {failed:?} failed");
}

#[test]
fn one_flipped_bit_in_a_body_costs_exactly_that_message() {
    let Sample { mut files, sent, .. } = sample(1);
    files.retain(|name, _| !name.ends_with(".index"));
    let by_position = BTreeMap::from_iter(sent.iter().map(|(key, (position, body))| (position, (key, body))));
    let long_ones = by_position.values().rev().filter(|(_, body)| body.len() > 32);
    for &(&(queue, offset), body) in long_ones.step_by(9) {
        let root = scratch();
        fs::create_dir(root.path().join("shard-000")).unwrap();
        for (name, mut bytes) in files.clone() {
            if let Some(at) = bytes.windows(32).position(|window| *window == body[..32]) {
                bytes[at] ^= 1;
            }
            fs::write(root.path().join("shard-000").join(name), bytes).unwrap();
        }
        let mut findings = Vec::new();
        assert!(examine(root.path(), false, &mut findings).unwrap());
        findings.retain(|finding| !matches!(finding, Finding::Damage { .. } | Finding::Harmless { .. }));
        assert_eq!(findings, [Finding::Lost { queue, offsets: offset..offset + 1 }]);
    }
}
