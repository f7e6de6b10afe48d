//! The keys of an rmq-proxy.json.

use crate::config::value::Kind::{self, Bool, Integer, Name, OneOf};

/// These mean what they do in a broker.conf, and are checked by its table.
pub const SHARED: [&str; 21] = [
    "namesrvAddr",
    "bindAddress",
    "grpcBindAddress",
    "grpcServerPort",
    "grpcTlsMode",
    "tlsCertPath",
    "tlsKeyPath",
    "maxMessageSize",
    "enableTopicMessageTypeCheck",
    "maxLiteTopicSize",
    "minInvisibleTimeMillsForRecv",
    "defaultInvisibleTimeMills",
    "channelExpiredTimeout",
    "serverChannelMaxIdleTimeSeconds",
    "memoryBudget",
    "httpBindAddress",
    "metricsPromExporterPort",
    "metricsExporterType",
    "metricsPromExporterHost",
    "metricsLabel",
    "metricsOtelCardinalityLimit",
];

/// The proxy's own, each with its default.
pub const OWN: &[(&str, Kind, Option<&str>)] = &[
    ("rocketMQClusterName", Name, Some("DefaultCluster")),
    ("proxyClusterName", Name, None),
    ("proxyName", Name, None),
    ("accessLogPath", Kind::File, None),
    ("remotingListenPort", Integer(0, 65535), Some("8080")),
    ("remotingAccessAddr", Name, None),
    ("proxyMode", OneOf(&["CLUSTER", "LOCAL"]), Some("CLUSTER")),
    ("tlsTestModeEnable", Bool, None),
    ("useEndpointPortFromRequest", Bool, Some("true")),
    ("grpcClientIdleTimeMills", Integer(0, i32::MAX as i64), None),
];

/// Each asks for access control. All but the first ask for permissions too.
pub const ACCESS_CONTROL: [&str; 5] = [
    "authenticationEnabled",
    "authorizationEnabled",
    "aclEnable",
    "enableACL",
    "enableAclRpcHookForClusterMode",
];

/// Upstream's keys that have a part like this tune its threads, caches and logs.
const TUNING_PARTS: [&str; 11] = [
    "thread",
    "loopnum",
    "epoll",
    "cache",
    "jstack",
    "waittimemills",
    "heartbeatsyncer",
    "transactiondata",
    "transactionheartbeat",
    "mqclientnum",
    "expiredinseconds",
];

pub fn is_tuning(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    TUNING_PARTS.iter().any(|part| key.contains(part))
}

/// The key in effect that this one is a slip of the pen from, if there is one.
pub fn nearest(key: &str) -> Option<&'static str> {
    let names = SHARED.into_iter().chain(OWN.iter().map(|&(name, ..)| name)).chain(ACCESS_CONTROL);
    let distance =
        |name: &&str| strsim::damerau_levenshtein(&key.to_ascii_lowercase(), &name.to_ascii_lowercase());
    names.min_by_key(distance).filter(|name| distance(name) <= 3)
}

#[test]
fn the_manual_names_every_key_that_acts() {
    let manual = include_str!("../../../docs/proxy.md");
    for name in SHARED.into_iter().chain(OWN.iter().map(|&(name, ..)| name)).chain(ACCESS_CONTROL) {
        assert!(manual.contains(&format!("`{name}`")), "docs/proxy.md lacks {name}");
    }
}
