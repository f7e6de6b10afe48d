//! Looks into the files themselves, to see which messages are in the log's folder and which in the archive.

use std::collections::{BTreeMap, BTreeSet};
use std::io::BufRead;

use rmq_sim::Media;
use rmq_wire::message::Stamp;

use super::orders::Orders;
use super::process::Process;
use crate::file::{Folder, Kind, is_temporary};
use crate::log::segment::SegmentFile;
use crate::queue::Queue;
use crate::{QueueKey, Rule};

/// The numbers of the messages in the files that are `wanted`, by the unique key that follows each body.
pub fn numbers_in(media: &Media, wanted: impl Fn(&str) -> bool) -> BTreeSet<u32> {
    let mut numbers = BTreeSet::new();
    for (_, inode) in media.visible.iter().filter(|(name, _)| wanted(name)) {
        let mut rest = &inode.borrow().visible[..];
        while rest.skip_until(b'Q').expect("a read from memory") > 0 {
            if let Some(key) = rest.strip_prefix(b"_KEY\x01u") {
                let digits = key.iter().take_while(|byte| byte.is_ascii_digit()).count();
                if key.get(digits) == Some(&2) {
                    numbers.extend(String::from_utf8_lossy(&key[..digits]).parse::<u32>());
                }
            }
        }
    }
    numbers
}

/// What has left the log is below its floor, and is in the archive if and only if it belongs there.
pub fn check_files(process: &Process) {
    let model = process.run.model.borrow();
    if model.orders.is_empty() {
        return;
    }
    let logged = numbers_in(&process.disk.media.borrow(), |name| !is_temporary(name));
    for (&queue, messages) in &model.queues {
        let served = &messages[process.store.bounds(queue).min_offset as usize..];
        let lost = served.iter().find(|message| !logged.contains(&message.number));
        assert_eq!(
            lost.map(|message| message.position),
            None,
            "lost: a message of {queue:?} above its floor"
        );
    }
    for (position, waiter) in &model.held {
        let may_go = waiter.released.is_some() || process.run.rule(waiter.queue.topic) == Rule::Deleted;
        assert!(may_go || logged.contains(&waiter.stored.number), "lost: the held message at {position}");
    }
    if !process.run.has_archive {
        return;
    }
    let archived = numbers_in(&process.archive.media.borrow(), |name| !is_temporary(name));
    for (position, waiter) in &model.held {
        assert!(!archived.contains(&waiter.stored.number), "archived: the held message at {position}");
    }
    for (queue, message) in model.all_messages() {
        let position = message.position;
        if archived.contains(&message.number) {
            let belongs = model.was_ordered(message, |orders| orders.sweeps(queue, message));
            assert!(
                belongs,
                "archived: the message of {queue:?} at {position}, which neither age nor force removed"
            );
        } else if !logged.contains(&message.number) {
            let is_erased = model.was_ordered(message, |orders| orders.erases(queue, message));
            assert!(is_erased, "lost: the message of {queue:?} at {position} is not in the archive");
        }
    }
}

/// For a store in which rounds under `orders` have come to rest.
pub fn check_nothing_is_left(process: &Process, orders: &Orders) {
    let (model, media) = (process.run.model.borrow(), process.disk.media.borrow());
    let (names, present) = (media.names(), numbers_in(&media, |_| true));
    let snapshot = Kind::Snapshot.positions(&names).pop().unwrap_or(0);
    let held = || model.held.values().map(|waiter| (waiter.queue, &waiter.stored));
    let all = || model.all_messages().chain(held());
    let young = all().filter(|(_, message)| message.stored_at_ms >= orders.aged_before_ms);
    let aged_end = young.map(|(_, message)| message.segment).fold(snapshot, u64::min);

    let mut in_use = BTreeSet::new();
    for (queue, message) in all().filter(|(_, message)| present.contains(&message.number)) {
        let is_due = orders.must_erase(queue, message)
            || (orders.rule(queue.topic) == Rule::Default && message.segment < aged_end)
            || message.segment < orders.forced_before.min(snapshot);
        let waiter = model.held.get(&message.position);
        let is_kept = waiter.is_some_and(|waiter| !waiter.is_left_to(orders));
        if is_due && is_kept {
            process.world.count("held messages kept past their time");
        }
        assert!(!is_due || is_kept, "left behind: the message of {queue:?} at {}", message.position);
        in_use.insert(message.segment);
    }

    for waiter in model.held.values().filter(|waiter| !present.contains(&waiter.stored.number)) {
        let is_released = waiter.released.is_some();
        process.world.count(if is_released {
            "released messages erased"
        } else {
            "waits erased with their topic"
        });
    }
    let queues = process.store.derived.queues.borrow();
    let is_idle = |queue: &QueueKey| queues.by_key.get(queue).is_some_and(Queue::is_spent);
    let is_orphan =
        |queue: &QueueKey| orders.rule(queue.topic) == Rule::Deleted && process.store.is_holding(*queue);
    let kept = model.held_queues().into_iter().find(|queue| is_idle(queue) || is_orphan(queue));
    assert_eq!(kept, None, "left behind: a held queue in memory");

    let segments = Kind::Segment.positions(&names);
    let empty = segments.iter().find(|&segment| *segment < snapshot && !in_use.contains(segment));
    assert_eq!(empty, None, "left behind: a segment with no messages");
    let is_tidy = Kind::Index.positions(&names).iter().all(|index| segments.contains(index))
        && Kind::Base.positions(&names).len() <= 1
        && Kind::Reserve.positions(&names).len() <= 1
        && !names.iter().any(|name| is_temporary(name));
    assert!(is_tidy, "left behind: an orphan among {names:?}");
    let is_linked = |open| media.visible.values().any(|inode| std::rc::Rc::ptr_eq(inode, open));
    assert!(media.open.iter().all(is_linked), "left behind: a removed file is still open");
}

/// Each file of the archive is a packed segment that holds messages as they were sent.
pub async fn read_archive(process: &Process) {
    let folder = Folder::new(process.archive.clone(), process.options.store);
    let sent: BTreeMap<_, _> = (process.run.model.borrow().all_messages())
        .map(|(queue, message)| (message.position, (queue, crc32fast::hash(&message.bytes))))
        .collect();
    let names = process.archive.media.borrow().names();
    for name in names.iter().filter(|name| !is_temporary(name)) {
        let segment = u64::from_str_radix(&name[..16], 16).expect("a segment's position");
        let file = SegmentFile::open_named(&folder, name, segment).await.expect("a whole archive");
        let visited = file.visit_messages(&folder, |queue, positions, message| {
            let is_right = sent.get(&positions.start) == Some(&(queue, crc32fast::hash(message)));
            assert!(is_right, "wrong message: {:?} in the archive", Stamp::read(message));
            process.world.count("archived messages read");
            Ok(())
        });
        visited.await.expect("a whole archive");
    }
}
