//! What an elected master tells its controller: whom it wants in the set, and whether it should stay.

use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use rmq_broker::Proposal;
use rmq_controller::Decision;
use tokio::time::{Instant, sleep};

use super::Candidate;
use crate::node::life::Life;

/// How long a master may refuse sends before another is better. It has been waiting for seconds when it begins to.
const STALL_MAX: Duration = Duration::from_secs(4);
const HEALTH_CHECK_PERIOD: Duration = Duration::from_millis(500);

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
        loop {
            sleep(HEALTH_CHECK_PERIOD).await;
            let is_open = life.has_opened();
            if is_open && !life.broker.replication().await.is_stalled {
                committing_at = Instant::now();
            }
            if self.agent.has_controller() {
                connected_at = Instant::now();
            }
            let is_stuck = committing_at.elapsed() >= STALL_MAX;
            if is_stuck && connected_at.elapsed() >= STALL_MAX {
                return tracing::warn!(
                    "giving up as the master: for {STALL_MAX:?} it has had no commit and no controller"
                );
            }
            // One that is opening may be waiting for a new follower to copy it, as its successor would.
            let may_lead = !(is_stuck && is_open);
            if self.offer_to_lead(may_lead) && !may_lead {
                tracing::warn!(
                    "this master has refused sends for {STALL_MAX:?}, so another member may take over"
                );
            }
        }
    }

    /// Says whether that is news.
    pub(super) fn offer_to_lead(&self, is_willing: bool) -> bool {
        let may_lead = is_willing && !self.is_learner;
        self.reports.send_if_modified(|report| std::mem::replace(&mut report.may_lead, may_lead) != may_lead)
    }
}
