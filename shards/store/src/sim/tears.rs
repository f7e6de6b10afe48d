//! States that a power loss may leave, but that random seeds all but never reach. Each is set up on purpose.

use std::rc::Rc;

use rmq_sim::World;

use super::regressions::live;
use super::scenario::Scenario;
use crate::disk::{Access, BLOCK_BYTES, DiskFile};
use crate::file::{Folder, Kind};
use crate::log::appender::{Appender, LogEnd};
use crate::log::format::{BATCH_HEADER_BYTES, state_record};
use crate::log::scan::Scanner;
use crate::{Epoch, StoreId};

const STORE: StoreId = StoreId(7);
const SEGMENT_BYTES: u64 = 16 * BLOCK_BYTES;

/// The first batch of a log, with one record.
fn batch_of(payload: &[u8]) -> Vec<u8> {
    let end = LogEnd { segment: 0..SEGMENT_BYTES, position: BLOCK_BYTES, chain: 0, epoch: Epoch::default() };
    let mut appender = Appender::new(STORE, end, &[], 0);
    appender.begin_append();
    appender.push(&mut state_record(payload));
    let (range, mut bytes) = (appender.take_batch(false).unwrap().range, Vec::new());
    appender.tail.visit(range.start, range.count(), |piece| bytes.extend_from_slice(piece));
    bytes
}

/// A trim stops at a long run of zeros, so records of an earlier life can lie where a torn write did not land.
#[test]
fn a_batch_header_over_the_whole_records_of_another_batch_is_torn() {
    let (new, old) = (batch_of(b"new"), batch_of(b"old"));
    let torn = [&new[..BATCH_HEADER_BYTES as usize], &old[BATCH_HEADER_BYTES as usize..]].concat();
    let mut life = Scenario::new(World::new(0, false)).begin_life();
    let folder = Folder::new(life.disk.clone(), STORE);
    life.finish("a scan", async move {
        for (batch, is_whole) in [(new, true), (old, true), (torn, false)] {
            folder.publish_empty(Kind::Segment, 0, SEGMENT_BYTES, SEGMENT_BYTES).await.unwrap();
            let file = folder.open(&Kind::Segment.name(0), Access::WriteSynced).await.unwrap();
            folder.write_slices(&file, BLOCK_BYTES, &batch).await.unwrap();
            file.sync().await.unwrap();
            let mut scanner = Scanner::new(&folder, &file, 0).await.unwrap();
            assert_eq!(scanner.next().await.unwrap().is_some(), is_whole);
        }
    });
}

/// A hole would look like a lost segment to an operator, and to anything that copies the folder.
#[test]
fn a_power_loss_during_a_trim_leaves_no_hole_among_the_segments() {
    let mut partial_count = 0;
    for steps in 0..200 {
        let world = World::new(steps, false);
        let mut scenario = Scenario::new(world.clone());
        live(&mut scenario, async |_| {});
        let (first, store) = (scenario.options.log.first_position(), scenario.options.store);
        let bytes = scenario.options.segment_bytes;
        let all = Rc::new([0, 1, 2, 3, 4].map(|index| first + index * bytes));

        let mut life = scenario.begin_life();
        let (folder, spares) = (Folder::new(life.disk.clone(), store), all.clone());
        life.finish("making spares", async move {
            for &start in &spares[1..] {
                folder.publish_empty(Kind::Segment, start, bytes, BLOCK_BYTES).await.unwrap();
            }
        });
        scenario.open(&mut life, steps);
        drop(life);
        scenario.media.borrow_mut().lose_power(&world);
        let left = Kind::Segment.positions(&scenario.media.borrow().names());
        assert!(all.starts_with(&left), "a hole after {steps} steps: {left:?}");
        partial_count += usize::from((2..all.len()).contains(&left.len()));
    }
    assert!(partial_count > 4, "the power was lost inside the trim only {partial_count} times");
}
