//! The clean-up. The home core gives every shard a round of retention each period; only if the store is still
//! too large after that, and the operator has asked for it, does a second round take unexpired messages.

pub(crate) mod compaction;
mod quota;
pub(crate) mod volume;
mod watch;

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use event_listener::Event;
use futures_lite::FutureExt;
use quota::ShardUse;
use rmq_engine::catalog::Catalog;
use rmq_runtime::Throttle;
use rmq_store::{Policy, Position, Round, Rule, StoreError};
use volume::{Volume, local_hour};

use crate::Core;
use crate::host::{self, offload};
use crate::shard::{Shard, now_ms, rule_of};

/// What a shard remembers of its clean-ups.
#[derive(Default)]
pub(crate) struct Cleanup {
    /// The catalog's retention version for which the offsets and locks were last sifted.
    sifted_version: Cell<Option<u64>>,
    /// Unexpired messages dropped since the start.
    forced_count: Cell<u64>,
    forced_notices: Throttle,
    faults: Throttle,
    /// An operator wants what has expired gone, whatever the hour.
    is_urged: Cell<bool>,
    /// Only the first shard's is used.
    asked: Event,
}

impl Core {
    /// Cuts short the wait for the next clean-up. A follower removes what its master has, so there it does nothing.
    pub async fn clean_now(self: &Rc<Self>, at_any_hour: bool) {
        self.on_shards(move |shard| async move { shard.cleanup.is_urged.update(|was| was | at_any_hour) })
            .await;
        self.call_shard(0, |first| async move { first.cleanup.asked.notify(1) }).await;
    }
}

/// Call on the home core, once the catalog is published.
pub(crate) async fn start(home: &Rc<Core>) {
    home.on_shards(|shard| async move {
        if shard.shared.settings.in_memory {
            host::spawn(shard.clone().stay_within_memory());
        }
        if let Some(settings) = shard.shared.settings.retention.compaction {
            host::spawn(shard.clone().keep_compacting(settings));
        }
        watch::start(shard).await;
    })
    .await;
    host::spawn(run(home.clone()));
}

async fn run(home: Rc<Core>) {
    let (settings, catalog_faults) = (&home.settings().retention, Throttle::default());
    let mut has_more = false;
    loop {
        if !has_more {
            host::sleep(settings.period).or(home.shard(0).cleanup.asked.listen()).await;
        }
        let round = home.catalog_writer().store.clean(&Policy::keeping_all(), None).await;
        report(round.error, &catalog_faults);
        has_more = home.on_shards(|shard| async move { shard.clean(0).await }).await.contains(&true);

        let is_full = |shard: Rc<Shard>| std::future::ready(shard.store.is_out_of_space());
        // What has expired and is still to be erased may be all the excess there is.
        if (settings.bytes_max.is_some() || settings.force_percent.is_some())
            && (!has_more || home.on_shards(is_full).await.contains(&true))
        {
            let uses = home.on_shards(|shard| async move { shard.usage().await }).await;
            let limits = settings.clone();
            let ends = offload(move || quota::forced_before(&uses, &limits)).await;
            let force = move |shard: Rc<Shard>| {
                let end = ends[usize::from(shard.log.0)];
                async move { end > 0 && shard.clean(end).await }
            };
            has_more |= home.on_shards(force).await.contains(&true);
        }
    }
}

fn report(error: Option<StoreError>, faults: &Throttle) {
    if let Some(error) = error.filter(|_| faults.allows()) {
        tracing::error!("the clean-up will try again: {error}");
    }
}

impl Shard {
    /// Says whether it left work for a round that should follow at once.
    async fn clean(&self, forced_before: Position) -> bool {
        let mut round = self.round(forced_before).await;
        if round.is_waiting {
            self.store.checkpoints_saved().or(host::sleep(self.shared.settings.retention.period)).await;
            round = self.round(forced_before).await;
        }
        round.has_more
    }

    async fn round(&self, forced_before: Position) -> Round {
        let (settings, now_ms) = (&self.shared.settings.retention, now_ms());
        let (expiry, is_urged) =
            (self.shared.settings.tuning.get().expiry.clone(), self.cleanup.is_urged.take());
        let is_crowded =
            self.volume().await.is_some_and(|volume| volume.bytes_over(expiry.crowded_percent) > 0);
        let is_pressed = is_crowded
            || forced_before > 0
            || self.store.is_out_of_space()
            || self.refusal.borrow().is_some();
        // A follower that is far behind must not cost the master its disk.
        if forced_before > 0 || self.store.is_out_of_space() || self.refusal.borrow().is_some() {
            self.store.lift_pins();
        }
        let is_time =
            offload(move || local_hour(now_ms)).await.is_some_and(|hour| expiry.hours.contains(&hour));
        // Without its archive, only what would never go there is removed.
        let (archive, may_sweep) = match self.archive().await {
            Ok(archive) => (archive, true),
            Err(error) => {
                report(Some(error), &self.cleanup.faults);
                (None, false)
            }
        };

        let catalog = self.shared.catalog.load_full();
        let policy = Policy {
            now_ms,
            rule: &|topic| rule_of(&catalog, topic),
            rules_version: catalog.retention_version(),
            aged_before_ms: match may_sweep && (is_time || is_pressed || is_urged) {
                true => Rule::Own(expiry.age).stored_from_ms(now_ms),
                false => i64::MIN,
            },
            forced_before: if may_sweep { forced_before } else { 0 },
            erase_delay: if self.store.is_out_of_space() { Duration::ZERO } else { settings.erase_delay },
        };
        self.sift_state(&catalog);
        self.drop_expired_leases();
        let mut round = self.store.clean(&policy, archive).await;
        report(round.error.take(), &self.cleanup.faults);
        self.cleanup.is_urged.update(|again| again || (is_urged && (round.has_more || round.is_waiting)));
        self.announce(&round);
        if round.cleaned.segments_dropped + round.cleaned.segments_rewritten > 0 {
            self.forget_light_offsets().await;
        }
        round
    }

    fn announce(&self, Round { cleaned, .. }: &Round) {
        let shard = self.log.0;
        self.cleanup.forced_count.update(|count| count + cleaned.forced);
        let total = self.cleanup.forced_count.get();
        if self.shared.settings.in_memory {
            if cleaned.forced > 0 && self.cleanup.forced_notices.allows() {
                tracing::warn!(
                    "shard {shard}: its memory is full; {total} unexpired messages dropped since the start"
                );
            }
            return;
        }
        if cleaned.forced > 0 {
            tracing::warn!(
                "shard {shard}: dropped {} unexpired messages for space, as logRetentionBytes or \
                 cleanFileForciblyEnable asks; {total} since the start",
                cleaned.forced
            );
        }
        if cleaned.expired > 0 {
            tracing::info!(
                "shard {shard}: removed {} expired or deleted messages; dropped {} segments and rewrote {}",
                cleaned.expired,
                cleaned.segments_dropped,
                cleaned.segments_rewritten
            );
        }
    }

    /// Forgets the offsets and locks of deleted topics and groups.
    fn sift_state(&self, catalog: &Catalog) {
        let version = Some(catalog.retention_version());
        if self.cleanup.sifted_version.get() != version {
            let is_topic_dropped = |topic| rule_of(catalog, topic) == Rule::Deleted;
            let records =
                self.store.machine().0.obsolete(is_topic_dropped, |group| catalog.is_group_dropped(group));
            self.steering.retain(|key| !is_topic_dropped(key.topic) && !catalog.is_group_dropped(key.group));
            // On a full disk they wait for the next round.
            if records.into_iter().try_for_each(|record| self.log(Some(record))).is_ok() {
                self.cleanup.sifted_version.set(version);
            }
        }
    }

    /// The folder is made again each time, since an operator may move it away once it is filled.
    async fn archive(&self) -> Result<Option<host::Disk>, StoreError> {
        let Some(archive) = &self.shared.settings.retention.archive else { return Ok(None) };
        self.shared.storage.open_archive(archive, self.log).await.map(Some)
    }

    pub(crate) async fn volume(&self) -> Option<Volume> {
        self.shared.storage.volume(self.log).await
    }

    async fn usage(&self) -> ShardUse {
        let files = self.disk.sizes().await.unwrap_or_default();
        // The volume comes second, so that what is freed in between makes the excess look smaller, not larger.
        ShardUse { segments: self.store.segment_sizes(files).await, volume: self.volume().await }
    }

    /// A store in memory fills in less than a period, so it drops its oldest segments as each new one is sealed.
    async fn stay_within_memory(self: Rc<Self>) {
        let settings = &self.shared.settings;
        let bytes_max = Some(settings.memory_store(self.shared.catalog.load().shard_count()).sealed_bytes);
        let limits = crate::RetentionSettings { bytes_max, ..Default::default() };
        loop {
            let sealed = self.store.segment_sealed();
            let end = quota::forced_before(&[self.usage().await], &limits)[0];
            if end > 0 {
                self.round(end).await;
            }
            // Waiting messages can become free to drop while nothing is sealed.
            sealed.or(host::sleep(settings.retention.period)).await;
        }
    }
}
