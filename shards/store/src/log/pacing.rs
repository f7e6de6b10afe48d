//! Spaces small synced writes out, for volumes that answer a stream of them with long stalls.
//! Only a batch that several sends have waited for is held back, so a lone sender is never delayed.

use std::pin::Pin;
use std::task::Context;

use futures_lite::FutureExt;

use super::CommitLog;
use crate::Disk;

/// A larger batch is worth its sync already.
const BATCH_BYTES_MAX: u64 = 16 << 10;

#[derive(Default)]
pub(super) struct Pacer<'a> {
    sends_in_flight: usize,
    /// Since the last batch was taken, one send has waited beside another.
    has_company: bool,
    pause: Option<Pin<Box<dyn Future<Output = ()> + 'a>>>,
}

impl<'a> Pacer<'a> {
    /// Whether the next batch must wait. If so, the task is woken when it need not.
    pub fn holds_back<D: Disk>(
        &mut self,
        log: &'a CommitLog<D>,
        is_writing: bool,
        context: &mut Context,
    ) -> bool {
        if !is_writing {
            self.sends_in_flight = 0;
        }
        let waiting = log.sends_waiting.get();
        self.has_company |= waiting > 0 && waiting + self.sends_in_flight > 1;
        if is_writing || !self.has_company {
            return false;
        }
        let (disk, bytes) = (&log.folder.disk, log.appender.borrow().end().position - log.written.get());
        let wait = disk.next_sync_in();
        let holds_back = !wait.is_zero()
            && bytes < BATCH_BYTES_MAX
            && self.pause.get_or_insert_with(|| Box::pin(disk.sleep(wait))).poll(context).is_pending();
        if !holds_back {
            // The batch may yet have to wait for its file, and a pause that has ended must not be polled again.
            self.pause = None;
        }
        holds_back
    }

    pub fn note_batch<D: Disk>(&mut self, log: &CommitLog<D>) {
        *self = Self { sends_in_flight: log.sends_waiting.take(), ..Self::default() };
    }
}
