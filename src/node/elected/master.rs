//! What an elected master tells its controller: whom it wants in the set, and whether it should stay.

use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use rmq_broker::Proposal;
use rmq_controller::Decision;
use tokio::time::{Instant, sleep};

use super::{Candidate, HEALTH_CHECK_PERIOD};
use crate::node::life::Life;

/// How long a master may refuse sends before another is better. It has been waiting for seconds when it begins to.
const STALL_MAX: Duration = Duration::from_secs(4);
/// The same for one that has not opened: it reads its logs, and waits for its set to answer.
const OPENING_MAX: Duration = Duration::from_secs(10);
/// How long a member comes last in elections, after its first stall.
const PROBATION: Duration = Duration::from_secs(30);

impl Candidate {
    pub(super) async fn propose(
        &self,
        term: u64,
        proposals: &async_channel::Receiver<Proposal>,
    ) -> Infallible {
        while let Ok(Proposal { in_sync, decided }) = proposals.recv().await {
            let is_accepted = match self.agent.propose(term, in_sync).await {
                Decision::Accepted => true,
                Decision::Refused => false,
                // The next assignment ends this life.
                Decision::Superseded => return pending().await,
            };
            let _ = decided.send(is_accepted).await;
        }
        pending().await
    }

    /// A master that cannot commit asks for a successor. This ends if it has no controller to ask either.
    pub(super) async fn watch_health(&self, life: &Life) {
        let (mut committing_at, mut connected_at) = (Instant::now(), Instant::now());
        let opening_max = self.stalls.borrow().scale(OPENING_MAX);
        loop {
            sleep(HEALTH_CHECK_PERIOD).await;
            let is_open = life.has_opened();
            if is_open {
                let status = life.broker.replication().await;
                if !status.is_stalled {
                    committing_at = Instant::now();
                }
                if !status.damaged_segments.is_empty() || self.damaged_segments.borrow().is_empty() {
                    self.report_damaged_segments(status.damaged_segments);
                }
            }
            if self.agent.has_controller() {
                connected_at = Instant::now();
            }
            let stuck_for = committing_at.elapsed();
            if stuck_for.min(connected_at.elapsed()) >= STALL_MAX {
                return tracing::warn!(
                    "giving up as the master: for {STALL_MAX:?} it has had no commit and no controller"
                );
            }
            let patience = if is_open { STALL_MAX } else { opening_max };
            let is_stuck = stuck_for >= patience;
            if self.offer_to_lead(!is_stuck) && is_stuck {
                tracing::warn!(
                    "this master has taken no send for {patience:?}, so another member may take over"
                );
                self.stalls.borrow_mut().note();
            }
            self.report(|report| &mut report.has_stalled, self.stalls.borrow().is_recent());
        }
    }

    /// Says whether that is news.
    pub(super) fn offer_to_lead(&self, is_willing: bool) -> bool {
        self.report(|report| &mut report.may_lead, is_willing && !self.is_learner)
    }
}

/// How often this member has failed as the master. Its times double with each failure, so a store that is only slow
/// to open gets its time, and a preferred member that cannot serve disturbs the group less and less.
#[derive(Default)]
pub(super) struct Stalls {
    count: u32,
    last: Option<Instant>,
}

impl Stalls {
    const DOUBLINGS_MAX: u32 = 8;
    /// After this long without a stall, the earlier ones are forgotten.
    const MEMORY: Duration = Duration::from_secs(24 * 3600);

    fn note(&mut self) {
        let is_forgotten = self.last.replace(Instant::now()).is_some_and(|at| at.elapsed() > Self::MEMORY);
        self.count = if is_forgotten { 1 } else { Self::DOUBLINGS_MAX.min(self.count + 1) };
    }

    fn scale(&self, time: Duration) -> Duration {
        time * (1 << self.count)
    }

    pub(super) fn is_recent(&self) -> bool {
        self.last.is_some_and(|at| at.elapsed() < self.scale(PROBATION) / 2)
    }
}
