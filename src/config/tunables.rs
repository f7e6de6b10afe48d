//! The keys that can be changed while the broker runs. None names a file or an address, or weakens a sync or a check.

use std::time::Duration;

use rmq_broker::{Limit, RequestMode, Tunables};
use rmq_wire::body::MessageRequestMode;

use super::retention::{self, clamped};
use super::settings::Settings;
use super::value::Value;

pub const KEYS: &[&str] = &[
    "brokerPermission",
    "autoCreateTopicEnable",
    "defaultTopicQueueNums",
    "autoCreateSubscriptionGroup",
    "fileReservedTime",
    "deleteWhen",
    "diskMaxUsedSpaceRatio",
    "messageDelayLevel",
    "timerMaxDelaySec",
    "recallMessageEnable",
    "rejectTransactionMessage",
    "transactionTimeOut",
    "transactionCheckInterval",
    "transactionCheckMax",
    "maxTransferBytesOnMessageInMemory",
    "maxTransferCountOnMessageInMemory",
    "maxTransferBytesOnMessageInDisk",
    "maxTransferCountOnMessageInDisk",
    "slaveReadEnable",
    "accessMessageInMemoryMaxRatio",
    "enablePropertyFilter",
    "notifyConsumerIdsChangedEnable",
    "defaultMessageRequestMode",
    "defaultPopShareQueueNum",
    "priorityOrderAsc",
    "maxLiteSubscriptionCount",
    "liteSubscriptionCheckTimeoutMills",
];

/// It reads those keys and no others. `memory_bytes` is the machine's.
pub fn resolve(settings: &mut Settings, memory_bytes: u64) -> Tunables {
    for (disk, memory) in [
        ("maxTransferBytesOnMessageInDisk", "maxTransferBytesOnMessageInMemory"),
        ("maxTransferCountOnMessageInDisk", "maxTransferCountOnMessageInMemory"),
    ] {
        if settings.origin(disk).is_none() {
            settings.replace(disk, Value::Integer(settings.integer(memory)));
        }
    }
    let (expiry, waits) = (retention::expiry(settings), super::waits::resolve(settings));
    let percent = clamped(settings, "accessMessageInMemoryMaxRatio", 0..=100).cast_unsigned();
    let limit = |bytes, count| Limit { bytes: settings.integer(bytes), count: settings.integer(count) };
    Tunables {
        permission: settings.integer("brokerPermission"),
        auto_create_topics: settings.bool("autoCreateTopicEnable"),
        default_topic_queues: settings.integer("defaultTopicQueueNums"),
        auto_create_groups: settings.bool("autoCreateSubscriptionGroup"),
        expiry,
        waits,
        pull_from_memory: limit("maxTransferBytesOnMessageInMemory", "maxTransferCountOnMessageInMemory"),
        pull_from_disk: limit("maxTransferBytesOnMessageInDisk", "maxTransferCountOnMessageInDisk"),
        slow_reader_bytes: settings.bool("slaveReadEnable").then_some(memory_bytes / 100 * percent),
        sql_filters: settings.bool("enablePropertyFilter"),
        notify_rebalance: settings.bool("notifyConsumerIdsChangedEnable"),
        request_mode: RequestMode {
            mode: MessageRequestMode::from_name(&settings.text("defaultMessageRequestMode"))
                .unwrap_or_default(),
            shared_with: u32::try_from(settings.integer::<i64>("defaultPopShareQueueNum")).unwrap_or(0),
        },
        priority_ascending: settings.bool("priorityOrderAsc"),
        lite_subscriptions_max: settings.integer("maxLiteSubscriptionCount"),
        lite_timeout: Duration::from_millis(settings.integer("liteSubscriptionCheckTimeoutMills")),
    }
}

#[test]
fn the_manual_lists_them() {
    let manual = include_str!("../../docs/configuration.md");
    KEYS.iter().for_each(|key| assert!(manual.contains(&format!("`{key}`")), "{key}"));
}
