//! What an elected follower looks after: its master's address, and the damage that earlier lives met.

use std::net::SocketAddr;

use rmq_runtime::Throttle;
use tokio::time::sleep;

use super::{Candidate, HEALTH_CHECK_PERIOD};
use crate::node::life::Life;
use crate::node::look_up;

impl Candidate {
    /// Ends with a new address, if `master` does not answer and `name` no longer leads to it.
    pub(super) async fn watch_master(&self, life: &Life, master: SocketAddr, name: &str) -> SocketAddr {
        let (mut suspects, warnings) = (self.damaged_segments.borrow().clone(), Throttle::default());
        loop {
            sleep(HEALTH_CHECK_PERIOD).await;
            self.report(|report| &mut report.has_stalled, self.stalls.borrow().is_recent());
            if life.has_opened() {
                for segment in suspects.drain(..) {
                    life.broker.suspect_segment(segment).await;
                }
                let status = life.broker.replication().await;
                self.report_damaged_segments(status.damaged_segments);
                if status.is_linked {
                    continue;
                }
            }
            let addresses = look_up(name, &warnings).await;
            if let Some(&moved) = addresses.first().filter(|_| !addresses.contains(&master)) {
                return moved;
            }
        }
    }
}
