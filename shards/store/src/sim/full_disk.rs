//! A life in which the disk fills for good, and only retention can make room.

use std::rc::Rc;
use std::time::Duration;

use rmq_sim::NameChange;

use super::life::{PATIENCE_STEPS, settle};
use super::orders::Orders;
use super::process::Process;
use super::scenario::Scenario;
use crate::Rule;
use crate::file::Kind;

/// What is to go must make room for a spare segment, a reserve and the files of the segments that stay.
const DOOMED_SEGMENTS: usize = 6;
const ROUNDS_MAX: usize = 12;

impl Scenario {
    pub fn live_on_a_full_disk(&mut self) {
        let mut life = self.begin_life();
        (self.options.segment_bytes, self.options.segment_entries_max) = (128 << 10, 1 << 20);
        let opened = self.open(&mut life, PATIENCE_STEPS).expect("a start that ends");
        let process = opened.unwrap_or_else(|error| panic!("refused to start: {error}"));
        // Sends that outrun the spare segment before the disk is known to be full take the reserve.
        process.group_bytes_max.set(24 << 10);
        self.start(&process);
        let this = process.clone();
        life.finish("a full disk", async move { this.fill_and_clean().await });
        settle(&mut life, &process);
        self.end_life(life);
    }
}

impl Process {
    async fn fill_and_clean(self: &Rc<Self>) {
        let (world, run, segment_bytes) = (&self.world, &self.run, self.options.segment_bytes as usize);
        self.clean_until_done().await;
        // Segments of earlier lives may be larger than the reserve, so they are not counted on.
        let (topic, start) =
            (run.queues.borrow()[0].topic, self.store.log.appender.borrow().end().segment.end);
        let doomed_bytes = || -> usize {
            let model = run.model.borrow();
            let doomed =
                model.all_messages().filter(|(queue, one)| queue.topic == topic && one.position > start);
            doomed.map(|(_, message)| message.bytes.len()).sum()
        };
        while doomed_bytes() < DOOMED_SEGMENTS * segment_bytes {
            self.send_some().await;
        }
        world.sleep(Duration::from_secs(30)).await;
        let capacity = self.disk.media.borrow().used_bytes() + world.below(2 * segment_bytes);
        self.disk.capacity.set(Some(capacity));
        world.trace(format_args!("THE DISK HOLDS {capacity} BYTES"));
        while self.send_some().await {}
        let indexes = Kind::Index.positions(&self.disk.media.borrow().names());
        if world.one_in(3) {
            run.derived_files_harmed.set(true);
            let unlink = Some(Kind::Index.name(indexes[0]));
            self.disk.media.borrow_mut().tamper(NameChange { unlink, link: None });
        }
        if !world.one_in(4) {
            // Another user of the disk takes what was too little for a segment.
            self.disk.capacity.set(Some(self.disk.media.borrow().used_bytes()));
        }

        // Consumers go on, perhaps until their offsets have used up the open segment.
        self.repeat(2000, async |process| process.query().await);
        if run.holding.is_some() {
            self.repeat(2000, async |process| process.release_some().await);
        }
        for _ in 0..world.pick(&[0, 8, usize::MAX]) {
            if self.append_state().is_err() {
                break;
            }
        }

        let by_age = world.one_in(2);
        run.set_rule(topic, if by_age { Rule::Default } else { Rule::Deleted });
        for _ in 0..ROUNDS_MAX {
            let mut orders = Orders::new(self.now_ms(), run.rules.borrow().clone());
            if by_age {
                orders.aged_before_ms = self.now_ms();
            }
            let error = self.clean(orders).await.error;
            assert!(error.as_ref().is_none_or(|error| error.is_no_space()), "unprovoked: {error:?}");
            world.sleep(Duration::from_secs(10)).await;
            if let Ok(append) = self.append_messages() {
                world.count(if by_age { "full disks freed by age" } else { "full disks freed by deletion" });
                return self.acknowledge(append).await;
            }
        }
        panic!("stuck: the disk stays full");
    }

    /// False if a send was refused.
    async fn send_some(&self) -> bool {
        let start = self.store.appended();
        while self.store.appended() < start + self.options.segment_bytes / 4 {
            if self.append_messages().is_err() {
                return false;
            }
        }
        self.world.sleep(Duration::from_secs(5)).await;
        true
    }
}
