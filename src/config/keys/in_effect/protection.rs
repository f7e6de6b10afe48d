//! Who may connect, and what is watched and recorded.

use super::*;

sections! {
    /// See [TLS](tls.md). A protection that is asked for and cannot be given, such as a certificate that does
    /// not load, stops the start.
    "TLS" {
        /// `permissive` takes TLS and cleartext, `enforcing` only TLS, and `disabled` only cleartext.
        fixed("tls.server.mode", TLS_MODE, "permissive"),
        /// True means `enforcing`.
        fixed("sslEnabled", Bool, "false").ours(),
        /// A file whose keys win over the main file's, and not over `--set`.
        derived("tls.config.file", Kind::File)
            .by_default("with `-c`, `/etc/rocketmq/tls.properties` if it exists"),
        /// It follows the paths. A value that says otherwise is warned of and ignored.
        derived("tls.test.mode.enable", Bool).by_default("true without a certificate"),
        /// The certificate chain, in PEM form.
        derived("tls.server.certPath", Kind::File),
        /// Its key, in PEM form.
        derived("tls.server.keyPath", Kind::File),
        /// The password of an encrypted PKCS#8 key.
        derived("tls.server.keyPassword", Opaque),
        /// Whether clients are asked for a certificate.
        fixed("tls.server.need.client.auth", OneOf(&["none", "optional", "require"]), "none"),
        /// With false any certificate passes, and none is an identity.
        derived("tls.server.authClient", Bool).upstream("false")
            .by_default("true with `tls.server.trustCertPath`"),
        /// The CAs of clients' certificates.
        derived("tls.server.trustCertPath", Kind::File),
        /// This node calls other nodes in TLS.
        derived("tls.enable", Bool).upstream("false").by_default("true if `enforcing`"),
        /// The same as `tls.enable`.
        fixed("useTLS", Bool, "false"),
        /// The certificate chain that this node shows to others.
        derived("tls.client.certPath", Kind::File),
        /// Its key.
        derived("tls.client.keyPath", Kind::File),
        /// That key's password.
        derived("tls.client.keyPassword", Opaque),
        /// Whether this node checks other nodes' certificates.
        derived("tls.client.authServer", Bool).upstream("false")
            .by_default("true with `tls.client.trustCertPath`"),
        /// The CAs of their certificates.
        derived("tls.client.trustCertPath", Kind::File),
        /// A list with commas, by Java's names, such as `TLSv1.3`.
        derived("tls.protocols", Kind::Words).by_default("all that are safe"),
        /// A list with commas, by Java's names.
        derived("tls.ciphers", Kind::Words).by_default("all that are safe"),
    }

    /// See [Access control](access.md).
    "Access control" {
        /// Every request needs a user.
        fixed("authenticationEnabled", Bool, "false"),
        /// It needs a permission too. This implies `authenticationEnabled`.
        fixed("authorizationEnabled", Bool, "false"),
        /// `{"username":"NAME","password":"SECRET"}`: a Super user, made if it does not exist.
        derived("initAuthenticationUser", Opaque),
        /// `{"accessKey":"NAME","secretKey":"SECRET"}`: [the nodes' secret](access.md#nodes).
        derived("innerClientAuthenticationCredentials", Opaque),
        /// Request codes and gRPC methods, with commas, that need no user. 310 stands for every kind of send.
        derived("authenticationWhitelist", Kind::Words),
        /// Those that need no permission.
        derived("authorizationWhitelist", Kind::Words),
        /// Both checks, with [ACL 1.0's accounts](access.md#acl-10) as well.
        fixed("aclEnable", Bool, "false"),
        /// Those accounts.
        derived("plainAclFile", Kind::File).ours()
            .by_default("`plain_acl.yml` in `$ROCKETMQ_HOME/conf`, else beside the `-c` file"),
        /// At the start, each account that is not yet a user becomes one.
        fixed("migrateAuthFromV1Enabled", Bool, "false"),
    }

    /// See [the audit trail](audit.md) and [alerts](metrics.md#alerts). An alert fires when its limit is
    /// reached within a window, and a limit of 0 turns it off.
    "Audit, alerts and HTTP" {
        /// Keep an audit trail.
        fixed("auditEnable", Bool, "false").ours(),
        /// How long it is kept, as in [`reserve.time`](retention.md).
        fixed("auditReserveTime", Kind::Words, "90d").ours(),
        /// The broker watches itself.
        fixed("alertEnable", Bool, "true").ours(),
        /// The window over which alerts count.
        fixed("alertWindowSeconds", Integer(1, 86_400), "60").ours(),
        /// `bulk_export`: messages that one user and address reads, beyond twice what was sent.
        fixed("alertExportMessages", LIMIT, "1000000").ours(),
        /// The same in bytes.
        fixed("alertExportBytes", Bytes(0, i64::MAX), "1GiB").ours(),
        /// `unauthorized_access`: denials of one address.
        fixed("alertDenials", LIMIT, "20").ours(),
        /// `abnormal_traffic`: the factor by which a topic's sends rise or fall.
        fixed("alertTrafficFactor", LIMIT, "10").ours(),
        /// The sends a second that the higher of those rates must reach.
        fixed("alertTrafficRateMin", LIMIT, "1000").ours(),
        /// `frequent_deletions`: topics and groups that one user and address deletes.
        fixed("alertDeletions", LIMIT, "10").ours(),
        /// `consumer_lag`: how far a group stays behind on a topic.
        fixed("alertLagMessages", LIMIT, "100000").ours(),
        /// `disk_space`: how full a store's disk is.
        fixed("alertDiskPercent", Integer(0, 100), "85").ours(),
        /// `certificate`: how soon one expires.
        fixed("alertCertificateDays", Integer(0, 3650), "30").ours(),
        /// Where each alert is posted.
        derived("alertWebhookUrl", Opaque).ours(),
        /// The CAs of an `https` webhook.
        derived("alertWebhookTrustCertPath", Kind::File).ours().by_default("the web's usual CAs"),
        /// The HTTP port. 0 turns it off.
        fixed("metricsPromExporterPort", Integer(0, 65535), "5557"),
        /// The HTTP port's address.
        fixed("httpBindAddress", Ip, "127.0.0.1").ours(),
        /// `PROM` binds the HTTP port to `metricsPromExporterHost`, unless `httpBindAddress` is set.
        /// [`/metrics`](metrics.md) is served whatever the value.
        fixed("metricsExporterType", OneOf(&["DISABLE", "PROM", "OTLP_GRPC", "LOG"]), "DISABLE"),
        /// The HTTP port's address under `PROM`.
        derived("metricsPromExporterHost", Kind::Words).by_default("`brokerIP1`"),
        /// Further labels of the metrics, as `zone:a,rack:7`.
        derived("metricsLabel", Kind::Words),
        /// The most series of one metric. The rest share one.
        fixed("metricsOtelCardinalityLimit", POSITIVE, "50000"),
    }
}
