//! The log that inputs are changes to, as the store itself writes it.

use std::sync::LazyLock;
use std::time::Duration;

use rmq_sim::SimDisk;
use rmq_store::{
    BatchTerms, Compaction, Drafts, Epoch, Limit, Place, Pointer, Policy, QueueKey, Rule, Terms,
};
use rmq_wire::message::batch::BatchItem;
use rmq_wire::message::{Message, sys_flag};

use super::{Files, Notes, Store, files_of, options, running, simulate};
use crate::input::{message, properties};

pub const NOW_MS: i64 = 1_700_000_000_000;
pub const PLAIN: QueueKey = QueueKey { topic: 1, queue: 0 };
const BATCHED: QueueKey = QueueKey { topic: 1, queue: 1 };
pub const COMPACTED: QueueKey = QueueKey { topic: 2, queue: 0 };
const DELETED: QueueKey = QueueKey { topic: 3, queue: 0 };
pub const ALL: Limit = Limit { count: 1000, bytes: 1 << 20 };

pub fn queues() -> [QueueKey; 5] {
    [PLAIN, BATCHED, COMPACTED, QueueKey::held(1, 7), QueueKey::light(9)]
}

pub fn rule(topic: u32) -> Rule {
    match topic {
        2 => Rule::Compacted,
        3 => Rule::Deleted,
        _ => Rule::Default,
    }
}

pub struct Sample {
    /// When retention had packed the first segment.
    pub earlier: Files,
    pub files: Files,
}

pub static SAMPLE: LazyLock<Sample> = LazyLock::new(|| simulate(&Files::new(), write).unwrap());

async fn write(disk: SimDisk) -> Sample {
    let store = &Store::open(disk.clone(), Notes::default(), options(true)).await.unwrap();
    let work = async {
        let settle = async || {
            store.flush().await.unwrap();
            store.checkpoints_saved().await;
            disk.world.sleep(Duration::from_secs(2)).await;
            files_of(&disk)
        };
        store.begin_epoch(Epoch { counter: 1, id: 77 });
        append(store, DELETED, message("t", "", b"deleted"));
        append_each_kind(store).await;
        while store.clean(&Policy { rule: &rule, ..Policy::keeping_all() }, None).await.is_waiting {
            store.checkpoints_saved().await;
        }
        let earlier = settle().await;
        for _ in 0..3 {
            append_each_kind(store).await;
        }
        store.release(QueueKey::held(1, 7), store.bounds(QueueKey::held(1, 7)).min_offset + 1).unwrap();
        compact(store).await;
        Sample { earlier, files: settle().await }
    };
    let sample = running(store, work).await.unwrap();
    for kind in [".base", ".snapshot", ".index", ".mark"] {
        assert!(sample.files.keys().any(|name| name.ends_with(kind)), "the sample has no {kind}");
    }
    sample
}

pub async fn compact(store: &Store) {
    let is_compacted = &|topic| rule(topic) == Rule::Compacted;
    let orders = Compaction { now_ms: &|| NOW_MS, is_compacted, tombstone_time: Duration::from_secs(60) };
    _ = store.compact(&orders, async || ()).await;
}

/// Gives where it ends, unless the disk is full.
pub fn append(store: &Store, queue: QueueKey, message: Message) -> Option<u64> {
    let mut drafts = Drafts::default();
    drafts.begin_group(queue);
    drafts.push(&message, &Terms::of(message.properties));
    store.append_messages(&mut drafts, NOW_MS).ok()
}

async fn append_each_kind(store: &Store) {
    let keyed = &properties("KEYS=k;TAGS=a;");
    append(store, PLAIN, Message { sys_flag: sys_flag::DISPATCHED, ..message("t", keyed, b"plain") });
    append(store, COMPACTED, message("t", keyed, b"value"));
    store.append_state(b"state").unwrap();

    let (mut drafts, mut items, mut terms) = (Drafts::default(), Vec::new(), BatchTerms::default());
    drafts.begin_group(PLAIN);
    drafts.hold_group(7);
    drafts.push(&message("t", "", b"held"), &Terms::default());
    for _ in 0..2 {
        BatchItem { flag: 0, body: b"item", properties: b"UNIQ_KEY\x01id" }.encode(&mut items);
        terms.add(Terms::of("UNIQ_KEY\x01id"));
    }
    drafts.begin_group(BATCHED);
    let batch = message("t", "INNER_NUM\x012", &items);
    drafts.push_batch(&Message { sys_flag: sys_flag::INNER_BATCH_MASK, ..batch }, &terms);
    store.committed(store.append_messages(&mut drafts, NOW_MS).unwrap()).await;

    let places = store.owed_from(store.owed_end() - 1, ALL);
    let owed = store.read_owed(&places).await.unwrap();
    for (place, message) in Place::pair(&places, &owed) {
        let pointer = Pointer::new(place, &message, "a");
        store.append_pointer(&pointer, &[QueueKey::light(9)], NOW_MS, &mut Default::default()).unwrap();
    }
}
