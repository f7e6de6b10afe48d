//! Refuses sends while a shard's volume is past the operator's limits. It runs apart from the clean-up, which may be slow.

use std::rc::Rc;
use std::time::Duration;

use super::volume::Volume;
use crate::shard::Shard;
use crate::{BrokerError, RetentionSettings, host};

const INTERVAL: Duration = Duration::from_millis(500);

/// The first look is taken before this returns.
pub(super) async fn start(shard: Rc<Shard>) {
    let settings = &shard.shared.settings;
    if settings.in_memory
        || (settings.retention.refuse_percent >= 100 && settings.retention.free_bytes_min == 0)
    {
        return;
    }
    look(&shard).await;
    let watch = async move {
        loop {
            host::sleep(INTERVAL).await;
            look(&shard).await;
        }
    };
    host::spawn(watch);
}

async fn look(shard: &Shard) {
    let Some(volume) = shard.volume().await else { return };
    let refusal = refusal(volume, &shard.shared.settings.retention);
    let folder = shard.shared.storage.log_folder(shard.log);
    match (shard.refusal.replace(refusal.clone()), refusal) {
        (None, Some(refusal)) => tracing::error!("{}: {refusal}", folder.display()),
        (Some(_), None) => tracing::info!("{} has space again", folder.display()),
        _ => {}
    }
}

fn refusal(volume: Volume, settings: &RetentionSettings) -> Option<BrokerError> {
    let cause = if volume.free_bytes < settings.free_bytes_min {
        format!("has {} bytes free, and diskFreeBytesMin is {}", volume.free_bytes, settings.free_bytes_min)
    } else if volume.bytes_over(settings.refuse_percent) > 0 {
        format!(
            "is {}% full, and diskSpaceWarningLevelRatio is {}",
            volume.used_percent(),
            settings.refuse_percent
        )
    } else {
        return None;
    };
    Some(BrokerError::DiskLimit(cause.into()))
}
