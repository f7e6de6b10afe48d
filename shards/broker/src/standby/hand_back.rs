//! A follower's side of the hand-back.

use std::future::ready;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use rmq_runtime::Throttle;

use super::Envoy;
use crate::{Core, host};

const PERIOD: Duration = Duration::from_millis(100);
/// The master may have restarted between two looks, and be waiting to be told again.
const PERIODS_PER_REPORT: u32 = 10;

impl Core {
    pub(super) async fn keep_handing_back(self: &Rc<Self>, envoy: &dyn Envoy) {
        let (is_handed_back, faults) = (&self.shared.standby.is_handed_back, Throttle::default());
        let (settings, mut was_acting) = (&self.settings().standby, false);
        for period in (0..PERIODS_PER_REPORT).cycle() {
            if self.is_acting_master() != was_acting {
                was_acting = !was_acting;
                match was_acting {
                    true => tracing::warn!("the master has gone; acting as the master for consumers"),
                    false => tracing::info!("no longer acting as the master"),
                }
            }
            let Some(master) = self.master_address() else {
                is_handed_back.store(false, Ordering::Release);
                host::sleep(PERIOD).await;
                continue;
            };
            let round = async {
                let is_whole = self.hand_back(envoy, master).await?;
                if is_whole
                    && !settings.is_elected
                    && (period == 0 || !is_handed_back.load(Ordering::Acquire))
                {
                    envoy.report_done(master).await?;
                    is_handed_back.store(true, Ordering::Release);
                }
                Ok::<_, String>(())
            };
            if let Err(fault) = round.await
                && self.master_address().is_some()
                && faults.allows()
            {
                tracing::warn!("consumers' progress has not reached the master at {master} yet: {fault}");
            }
            host::sleep(PERIOD).await;
        }
    }

    /// False if messages are still on their way to other brokers, so that there will be more.
    async fn hand_back(self: &Rc<Self>, envoy: &dyn Envoy, master: SocketAddr) -> Result<bool, String> {
        let (mut is_whole, shard_count) = (true, self.catalog().shard_count());
        for shard in (0..shard_count).map(|shard| shard as u8) {
            let gather = self.call_shard(shard, |shard| {
                shard.standby.ledger.borrow_mut().end_absence();
                ready((shard.parcels(), shard.standby.escaping.borrow().is_empty()))
            });
            let ((version, parcels), is_quiet) = gather.await;
            is_whole &= is_quiet;
            if parcels.is_empty() {
                continue;
            }
            for parcel in parcels {
                envoy.hand_back(master, parcel).await?;
            }
            self.call_shard(shard, move |shard| {
                shard.change_ledger(|ledger, _| ledger.forget_through(version));
                ready(())
            })
            .await;
        }
        Ok(is_whole)
    }
}
