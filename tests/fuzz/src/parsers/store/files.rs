//! A start on a log of which one file is the input, and then all that a broker does with a log.
//!
//! The input is the file's number, a byte of flags, and its bytes.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use rmq_sim::SimDisk;
use rmq_store::{Epoch, KeyQuery, Pointer, Policy, ReadRequest};
use rmq_wire::message::Message;

use super::sample::{ALL, NOW_MS, PLAIN, SAMPLE, append, compact, queues, rule};
use super::{Files, Notes, Store, options, running, seal, simulate};
use crate::input::{expand, message, squeeze};

/// The checksums stay as they are, so the change is damage, and must never be served.
const UNSEALED: u8 = 1;
/// The other snapshots and indexes are lost, so that segments are read in their place.
const WITHOUT_DERIVED: u8 = 2;

static MESSAGES: LazyLock<BTreeSet<Vec<u8>>> =
    LazyLock::new(|| simulate(&SAMPLE.files, live).flatten().unwrap());

pub(super) fn changed_files(input: &[u8]) -> Option<Files> {
    let (&[number, flags], bytes) = input.split_first_chunk()?;
    let mut files = SAMPLE.files.clone();
    let changed = files.keys().nth(usize::from(number) % files.len())?.clone();
    if flags & WITHOUT_DERIVED != 0 {
        files.retain(|name, _| !name.ends_with(".snapshot") && !name.ends_with(".index"));
    }
    files.insert(changed.clone(), expand(bytes));
    let (names, mut chain) = (BTreeSet::from_iter(files.keys().cloned()), None);
    for (name, bytes) in files.range_mut(changed..).filter(|_| flags & UNSEALED == 0) {
        // A snapshot says what its segment goes on from.
        let has_snapshot =
            [".snapshot", ".base"].iter().any(|kind| names.contains(&name.replace(".log", kind)));
        chain = chain.filter(|_| !name.ends_with(".log") || !has_snapshot);
        seal::file(bytes, &mut chain);
    }
    Some(files)
}

pub fn play(input: &[u8]) -> bool {
    let Some(files) = changed_files(input) else { return false };
    let Some(served) = simulate(&files, live).expect("no wait for ever") else { return false };
    assert!(input[1] & UNSEALED == 0 || served.is_subset(&MESSAGES), "damage was served");
    served == *MESSAGES
}

/// Gives the messages that it found, unless the store refuses to start or stops.
async fn live(disk: SimDisk) -> Option<BTreeSet<Vec<u8>>> {
    let store = &Store::open(disk.clone(), Notes::default(), options(false)).await.ok()?;
    let work = async {
        store.begin_epoch(Epoch { counter: store.epoch().counter.checked_add(1)?, id: 78 });
        let served = read_all(store).await;
        store.committed(append(store, PLAIN, message("t", "", b"new"))?).await;
        compact(store).await;
        store.flush().await.ok()?;
        for aged_before_ms in [i64::MIN, i64::MAX] {
            let policy =
                Policy { now_ms: NOW_MS + 100_000, rule: &rule, aged_before_ms, ..Policy::keeping_all() };
            store.clean(&policy, None).await;
        }
        read_all(store).await;
        Some(served)
    };
    running(store, work).await.flatten()
}

pub(super) async fn read_all(store: &Store) -> BTreeSet<Vec<u8>> {
    let mut served = BTreeSet::new();
    for queue in queues() {
        let offset = store.bounds(queue).min_offset;
        let request =
            ReadRequest { queue, offset, from_memory: ALL, from_disk: ALL, bytes_granted: ALL.bytes };
        let records = store.read(request, |_| true).await.unwrap_or_default().messages;
        let mut rest = &records[..];
        while let Some(size) = rmq_wire::message::size(rest) {
            let Some(record) = rest.split_off(..size.max(1)) else { break };
            served.insert(record.to_vec());
            if let Some(message) = Message::decode(&mut &*record) {
                _ = store.message_at(message.position.wrapping_add(message.is_batch().into())).await;
            }
        }
        let pointers = Pointer::all_in(queue, if queue.is_light() { &records } else { &[] });
        _ = store.read_kept(&Vec::from_iter(pointers.map(|(_, pointer)| pointer.place))).await;
        _ = (store.list(queue, offset, ALL.count).await, store.first_stored_from(queue, NOW_MS).await);
        store.bytes_since_first_message(queue);
        if queue.is_held() {
            let mut held = Vec::new();
            _ = store.visit_held(queue, u64::MAX, |it, _| held.push(it)).await;
            _ = store.read_held(&held).await;
        }
    }
    _ = store
        .find_by_key(&KeyQuery { topic: 1, key: "k".into(), stored_ms: 0..=i64::MAX, count_max: 9 })
        .await;
    _ = (store.owed_end(), store.read_owed(&store.owed_from(0, ALL)).await);
    served
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for (number, (name, bytes)) in
        (0..).zip(&SAMPLE.files).filter(|(_, (name, _))| !name.ends_with(".reserve"))
    {
        let is_shadowed = name.ends_with(".log") || name.ends_with(".base");
        let flags = [0, UNSEALED, WITHOUT_DERIVED].into_iter().take(2 + usize::from(is_shadowed));
        seeds.extend(flags.map(|flags| [vec![number, flags], squeeze(bytes)].concat()));
    }
    seeds
}
