//! Who the broker is, where it listens, and its place in a group.

use super::*;

sections! {
    "Identity and addresses" {
        /// The cluster's name.
        fixed("brokerClusterName", Name, "DefaultCluster"),
        /// This broker's name in routes. The members of a group share it.
        derived("brokerName", Name).by_default("the host name"),
        /// A `SLAVE`'s own, from 1. A master's is always 0, and an elected member ignores the key.
        fixed("brokerId", Integer(-1, i64::MAX), "0"),
        /// The address on which the broker [listens](configuration.md#listeners).
        derived("bindAddress", Ip).upstream("0.0.0.0").by_default("0.0.0.0 with a file, else 127.0.0.1"),
        /// The broker's port. The VIP port is two below it.
        fixed("listenPort", BROKER_PORT, "10911"),
        /// The host that clients are told. A name must resolve on this machine too, because message ids hold
        /// an IP address.
        derived("brokerIP1", Host).upstream("the address of a network interface")
            .by_default("the bound address; for 0.0.0.0, a network interface's"),
        /// The port that clients are told.
        derived("advertisedPort", BROKER_PORT).ours().by_default("`listenPort`"),
        /// External name servers. Without any, the embedded one runs.
        derived("namesrvAddr", Addresses),
        /// The embedded name server's address.
        fixed("namesrvBindAddress", Ip, "127.0.0.1").ours(),
        /// The embedded name server's port.
        fixed("namesrvListenPort", PORT, "9876").ours(),
        /// Time between registrations, clamped to 10-60 s.
        fixed("registerNameServerPeriod", POSITIVE, "30000"),
    }

    /// [Clustering](clustering.md) explains the shapes. Counts include the master. Every shape but
    /// `ASYNC_MASTER` needs `namesrvAddr`.
    "Replicas" {
        /// The broker's fixed role. An elected member ignores it.
        fixed("brokerRole", OneOf(&["ASYNC_MASTER", "SYNC_MASTER", "SLAVE"]), "ASYNC_MASTER"),
        /// Where a master serves its followers. 0 means the default.
        derived("haListenPort", Integer(0, 65535)).by_default("`listenPort` + 1"),
        /// The host that followers are told.
        derived("brokerIP2", Kind::Words).upstream("the address of a network interface")
            .by_default("the member's host in `dLegerPeers`, else `brokerIP1`"),
        /// A `SLAVE`'s master, as `host:haListenPort`. Without it the slave asks the name servers.
        derived("haMasterAddress", Kind::Words),
        /// How long a send waits for followers before it is answered `FLUSH_SLAVE_TIMEOUT`.
        fixed("slaveTimeout", ANY, "3000"),
        /// A follower that is this far behind leaves the in-sync set; at least 100. Sends wait meanwhile, so
        /// keep it below the clients' timeout.
        fixed("haMaxTimeSlaveNotCatchup", ANY, "1500").upstream("15000"),
        /// The group's size under a controller. From 3 on, a send needs a majority even before all have
        /// registered.
        fixed("totalReplicas", POSITIVE, "1"),
        /// The copies that SEND_OK needs. A `SYNC_MASTER` needs 2 even at the default, where upstream's waits
        /// for no slave.
        fixed("inSyncReplicas", POSITIVE, "1"),
        /// The same, and the only bound where one of the next two switches is on.
        fixed("minInSyncReplicas", POSITIVE, "1"),
        /// While followers are down, `inSyncReplicas` above 1 gives way to `minInSyncReplicas`.
        fixed("enableAutoInSyncReplicas", Bool, "false"),
        /// The same for an elected master. Whatever its value, a send waits for the whole set.
        fixed("allAckInSyncStateSet", Bool, "false"),
        /// The members elect their master themselves.
        fixed("enableDLegerCommitLog", Bool, "false"),
        /// The Raft group's name.
        derived("dLegerGroup", Kind::Words).by_default("`brokerName`"),
        /// Every member, as `n0-host:port;n1-host:port;...`. Follower `nK` has the id K + 1.
        derived("dLegerPeers", Kind::Words),
        /// This member's name in `dLegerPeers`.
        derived("dLegerSelfId", Kind::Words),
        /// The member of `dLegerPeers` that is the master whenever it is in sync.
        derived("preferredLeaderId", Kind::Words),
        /// [Controllers](controller.md) name the master.
        fixed("enableControllerMode", Bool, "false"),
        /// All the controllers, as `host:port;host:port`.
        derived("controllerAddr", Kind::Words),
        /// A master that is silent for this long is replaced; at least 500. In a DLedger group too.
        fixed("controllerHeartBeatTimeoutMills", ANY, "2000").upstream("10000"),
        /// Of the members in sync, the lowest is elected.
        fixed("brokerElectionPriority", ANY, "2147483647"),
        /// This member of an elected group is never waited for, and never elected.
        fixed("asyncLearner", Bool, "false"),
        /// Where a slave may act as master: the time between heartbeats to name servers.
        fixed("brokerHeartbeatInterval", ANY, "1000"),
        /// The silence after which name servers then drop the broker.
        fixed("brokerNotActiveTimeoutMillis", ANY, "10000"),
    }

    /// See [Slaves](slaves.md).
    "Slaves" {
        /// Send slow consumers to a slave. Set it on every member.
        fixed("slaveReadEnable", Bool, "false"),
        /// A consumer is slow when it is more than this percentage of the machine's memory behind.
        fixed("accessMessageInMemoryMaxRatio", ANY, "40"),
        /// The live slave with the lowest id stands in for a master that has gone.
        fixed("enableSlaveActingMaster", Bool, "false"),
        /// While it stands in, due timers and committed transactions go to another group.
        fixed("enableRemoteEscape", Bool, "false"),
        /// A returning master does not wait for its slaves' progress.
        fixed("skipPreOnline", Bool, "false"),
    }

    /// Upstream has the keys without a † in its proxy's `rmq-proxy.json`.
    "gRPC" {
        /// The gRPC port. 0 turns it off, which leaves 8081 to a proxy on the same machine.
        fixed("grpcServerPort", Integer(0, 65535), "8081"),
        /// The gRPC port's address.
        fixed("grpcBindAddress", Ip, "127.0.0.1").ours(),
        /// Whether the gRPC port takes cleartext, TLS or both.
        derived("grpcTlsMode", TLS_MODE).ours()
            .by_default("`enforcing` if `tls.server.mode` is, else `permissive`"),
        /// The gRPC port's own certificate chain. If only this or `tls.server.certPath` is set, it serves
        /// every port.
        derived("tlsCertPath", Kind::File),
        /// That certificate's key.
        derived("tlsKeyPath", Kind::File),
        /// A gRPC message must be of its topic's `message.type`.
        fixed("enableTopicMessageTypeCheck", Bool, "true"),
        /// The shortest invisible time that a receive may ask for.
        fixed("minInvisibleTimeMillsForRecv", Integer(0, 12 * HOUR_MS), "10000"),
        /// How long a push consumer's messages are [hidden at a time](grpc.md#push-consumers).
        fixed("defaultInvisibleTimeMills", Integer(1000, 12 * HOUR_MS), "60000"),
        /// The longest name of a [lite topic](lite-topics.md).
        fixed("maxLiteTopicSize", Integer(1, rmq_wire::lite::NAME_BYTES_MAX as i64), "64"),
    }

    /// See [MQTT](mqtt.md). A port of 0 is off.
    "MQTT" {
        /// Opens the MQTT ports.
        fixed("enableMqtt", Bool, "false").ours(),
        /// Their address.
        fixed("mqttBindAddress", Ip, "127.0.0.1").ours(),
        /// MQTT over TCP. It takes cleartext, TLS or both, as `tls.server.mode` says.
        fixed("mqttPort", Integer(0, 65535), "1883").ours(),
        /// MQTT over TLS alone. It opens only with `tls.server.certPath`, and unless `tls.server.mode` is `disabled`.
        fixed("mqttTlsPort", Integer(0, 65535), "8883").ours(),
        /// MQTT over WebSocket, on any path. It takes cleartext, TLS or both, as `mqttPort` does.
        fixed("mqttWsPort", Integer(0, 65535), "8888").ours(),
    }
}
