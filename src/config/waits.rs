//! The keys of timers, retries and transactions.

use std::time::Duration;

use rmq_broker::{Delays, WaitSettings};

use super::retention::clamped;
use super::settings::Settings;
use super::value::Value;

pub const DELAY_LEVELS: &str = "1s 5s 10s 30s 1m 2m 3m 4m 5m 6m 7m 8m 9m 10m 20m 30m 1h 2h";
const DAY_MS: i64 = 24 * 3600 * 1000;

pub fn resolve(settings: &mut Settings) -> WaitSettings {
    let levels = Delays::parse_levels(&settings.text("messageDelayLevel")).unwrap_or_else(|| {
        let origin = settings.origin("messageDelayLevel").expect("a default that reads");
        let warning = format!("{origin}: messageDelayLevel is ignored; write whole numbers with s, m, h or d, as in {DELAY_LEVELS}");
        settings.warnings.push(warning);
        settings.replace("messageDelayLevel", Value::Text(DELAY_LEVELS.into()));
        Delays::parse_levels(DELAY_LEVELS).expect("a default that reads")
    });
    let timer_max = Duration::from_secs(clamped(settings, "timerMaxDelaySec", 0..=i32::MAX.into()) as u64);
    WaitSettings {
        delays: Delays { levels, timer_max },
        recall: settings.bool("recallMessageEnable"),
        transactions: !settings.bool("rejectTransactionMessage"),
        check_after: Duration::from_millis(clamped(settings, "transactionTimeOut", 0..=DAY_MS) as u64),
        check_interval: Duration::from_millis(
            clamped(settings, "transactionCheckInterval", 10..=DAY_MS) as u64
        ),
        check_count_max: clamped(settings, "transactionCheckMax", 0..=i32::MAX.into()) as u32,
    }
}
