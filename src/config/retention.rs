//! The keys of retention and disk space.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use rmq_broker::{CompactionSettings, Expiry, RetentionSettings};

use super::settings::Settings;
use super::value::Value;

pub fn resolve(settings: &mut Settings, archive: Option<PathBuf>) -> RetentionSettings {
    let period_ms = 10..=3_600_000;
    let upstream_period_ms = clamped(settings, "cleanResourceInterval", period_ms.clone());
    settings.default_to("logFlushInterval", Value::Integer(upstream_period_ms));
    if archive.is_some() && !settings.bool("storeMsgTrue") {
        settings
            .refuse("storePathArchive", "is set, but storeMsgTrue=false keeps nothing; remove one of them");
    }
    // The lower bounds are upstream's.
    let mut percent = |name, min| clamped(settings, name, min..=100) as u8;
    let force_percent = percent("diskSpaceCleanForciblyRatio", 30);
    let refuse_percent = percent("diskSpaceWarningLevelRatio", 35);
    RetentionSettings {
        period: Duration::from_millis(clamped(settings, "logFlushInterval", period_ms) as u64),
        erase_delay: Duration::from_millis(settings.integer("messageEraseDelay")),
        archive,
        bytes_max: settings.get("logRetentionBytes").map(|_| settings.integer("logRetentionBytes")),
        force_percent: settings.bool("cleanFileForciblyEnable").then_some(force_percent),
        refuse_percent,
        free_bytes_min: settings.integer("diskFreeBytesMin"),
        compaction: settings.bool("enableCompaction").then_some(CompactionSettings {
            interval: Duration::from_millis(clamped(
                settings,
                "compactionScheduleInternal",
                10..=i32::MAX.into(),
            ) as u64),
            tombstone_time: Duration::from_millis(settings.integer("compactionTombstoneTime")),
        }),
    }
}

pub fn expiry(settings: &mut Settings) -> Expiry {
    Expiry {
        age: Duration::from_secs(settings.integer::<u64>("fileReservedTime").saturating_mul(3600)),
        hours: settings.text("deleteWhen").split(';').filter_map(|hour| hour.trim().parse().ok()).collect(),
        crowded_percent: clamped(settings, "diskMaxUsedSpaceRatio", 10..=100) as u8,
    }
}

/// Files that upstream accepts hold such values, so one that is out of range draws a warning and no refusal.
pub fn clamped(settings: &mut Settings, name: &'static str, range: RangeInclusive<i64>) -> i64 {
    let (given, (min, max)): (i64, _) = (settings.integer(name), range.into_inner());
    let value = given.clamp(min, max);
    if let Some(origin) = settings.origin(name).filter(|_| value != given) {
        let warning = format!("{origin}: {name}={given} is taken as {value}; use {min} to {max}");
        settings.warnings.push(warning);
        settings.replace(name, Value::Integer(value));
    }
    value
}
