//! Who names the master, and how many copies a send needs. Every key keeps upstream's meaning or gets a stronger one.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use rmq_engine::election::MEMBERS_MAX;

use super::NameServer;
use super::settings::Settings;
use super::value::{Kind, Value, parse_ip};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Replication {
    pub mode: Mode,
    /// `haListenPort`. A store in memory has none.
    pub listen: Option<SocketAddr>,
    /// The `host:port` that followers are given.
    pub advertised_address: String,
    /// `haMaxTimeSlaveNotCatchup`.
    pub lag_max: Duration,
    pub slave_timeout: Duration,
    /// `brokerHeartbeatInterval` and `brokerNotActiveTimeoutMillis`, for name servers.
    pub heartbeat_period: Duration,
    pub inactive_after: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mode {
    AsyncMaster,
    /// SEND_OK needs `copies`, the master's included.
    SyncMaster {
        copies: usize,
    },
    /// Without `haMasterAddress` it asks the name servers.
    Slave {
        master: Option<String>,
    },
    Elected(Election),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Election {
    pub controllers: Vec<String>,
    /// In a DLedger group, every member is one of the controllers.
    pub peer: Option<Peer>,
    pub replicas: usize,
    pub copies_min: usize,
    pub priority: i32,
    pub is_preferred: bool,
    pub is_learner: bool,
    /// `controllerHeartBeatTimeoutMills`.
    pub inactive_after: Duration,
}

/// This member of a DLedger group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    pub group: String,
    pub name: String,
    pub id: u64,
    pub listen: SocketAddr,
    /// Each member's name and `host:port`.
    pub all: Vec<(String, String)>,
}

pub fn resolve(settings: &mut Settings, listen: SocketAddr, name_server: &NameServer) -> Replication {
    let (key, mode) = match (settings.bool("enableDLegerCommitLog"), settings.bool("enableControllerMode")) {
        (true, true) => {
            let reason = "contradicts enableDLegerCommitLog; a group elects its master itself or asks a controller, \
                          so set one of them to false";
            settings.refuse("enableControllerMode", reason);
            ("", Mode::AsyncMaster)
        }
        (true, false) => ("enableDLegerCommitLog", Mode::Elected(dledger(settings, listen))),
        (false, true) => ("enableControllerMode", Mode::Elected(controlled(settings))),
        (false, false) => ("brokerRole", fixed_role(settings)),
    };
    if !matches!(mode, Mode::Slave { .. }) {
        settings.replace("brokerId", Value::Integer(0));
    }
    if settings.get("haListenPort").is_none_or(|port| *port == Value::Integer(0)) {
        settings.replace("haListenPort", Value::Integer(listen.port().checked_add(1).unwrap_or(0).into()));
    }
    settings.default_to("brokerIP2", Value::Text(settings.text("brokerIP1")));
    let (host, port) = (settings.text("brokerIP2"), settings.integer("haListenPort"));
    if mode != Mode::AsyncMaster {
        check_group(settings, key, name_server);
    }

    let duration = |key, least: i64| {
        Duration::from_millis(settings.integer::<i64>(key).clamp(least, i32::MAX.into()).cast_unsigned())
    };
    Replication {
        mode,
        listen: (port != 0 && settings.bool("storeMsgTrue")).then(|| SocketAddr::new(listen.ip(), port)),
        advertised_address: parse_ip(&host)
            .map_or_else(|| format!("{host}:{port}"), |ip| SocketAddr::new(ip, port).to_string()),
        lag_max: duration("haMaxTimeSlaveNotCatchup", 100),
        slave_timeout: duration("slaveTimeout", 1),
        heartbeat_period: duration("brokerHeartbeatInterval", 100),
        inactive_after: duration("brokerNotActiveTimeoutMillis", 1000),
    }
}

/// `key` is the one that asks for replicas.
fn check_group(settings: &mut Settings, key: &str, name_server: &NameServer) {
    if !settings.bool("storeMsgTrue") {
        settings.refuse(
            key,
            "asks for replicas, but storeMsgTrue=false keeps no log to copy; remove one of them",
        );
    }
    if matches!(name_server, NameServer::Embedded { .. }) {
        let reason = "asks for replicas, but the embedded name server knows only its own broker; start \
                      `rmq-shard namesrv`, and give its address in namesrvAddr";
        settings.refuse(key, reason);
    }
    if Kind::Host.parse(&settings.text("brokerIP2")).is_none() {
        let reason =
            "must be the IP address or host name, without a port, at which the other members reach this one";
        settings.refuse("brokerIP2", reason);
    }
    if settings.integer::<u16>("haListenPort") == 0 {
        settings.refuse("haListenPort", "cannot be listenPort + 1; set it");
    }
    let total: i64 = settings.integer("totalReplicas");
    let most = if total > 1 { total.min(MEMBERS_MAX as i64) } else { MEMBERS_MAX as i64 };
    for key in ["totalReplicas", "inSyncReplicas", "minInSyncReplicas"] {
        if settings.integer::<i64>(key) > most {
            settings.refuse(
                key,
                format_args!("is more than the {most} members that the group can have; lower it"),
            );
        }
    }
}

fn fixed_role(settings: &mut Settings) -> Mode {
    let (role, id) = (settings.text("brokerRole"), settings.integer::<i64>("brokerId"));
    if role == "SLAVE" {
        if id < 1 {
            settings.refuse("brokerRole", "is SLAVE, so brokerId must be 1 or more; give each slave its own");
        }
        return Mode::Slave { master: master_address(settings) };
    }
    if let Some(origin) = settings.origin("brokerId").filter(|_| id != 0) {
        let warning =
            format!("{origin}: brokerId={id} is ignored: this broker is a master, and a master's id is 0");
        settings.warnings.push(warning);
    }
    let (wanted, least): (usize, usize) =
        (settings.integer("inSyncReplicas"), settings.integer("minInSyncReplicas"));
    if role == "SYNC_MASTER" {
        // Every slave that keeps up is waited for, so the number matters only when some do not.
        let may_shrink = settings.bool("enableAutoInSyncReplicas") && wanted > 1;
        return Mode::SyncMaster { copies: if may_shrink { least } else { wanted.max(least).max(2) } };
    }
    if wanted.max(least) > 1 {
        let key = if wanted > 1 { "inSyncReplicas" } else { "minInSyncReplicas" };
        settings.refuse(
            key,
            "is more than 1, but an ASYNC_MASTER waits for no slave; set brokerRole=SYNC_MASTER",
        );
    }
    Mode::AsyncMaster
}

fn master_address(settings: &mut Settings) -> Option<String> {
    let text = Some(settings.text("haMasterAddress")).filter(|text| !text.is_empty())?;
    let address = one_address(&text);
    if address.is_none() {
        settings.refuse("haMasterAddress", "must be the master's host and haListenPort, as host:port");
    }
    address
}

fn one_address(text: &str) -> Option<String> {
    <[String; 1]>::try_from(rmq_client::parse_addresses(text).ok()?).ok().map(|[address]| address)
}

fn controlled(settings: &mut Settings) -> Election {
    let controllers = rmq_client::parse_addresses(&settings.text("controllerAddr")).unwrap_or_default();
    if controllers.is_empty() {
        settings.refuse("controllerAddr", "must list every controller as host:port, separated by ;");
    }
    Election { controllers, ..election(settings) }
}

fn dledger(settings: &mut Settings, listen: SocketAddr) -> Election {
    let all = parse_peers(&settings.text("dLegerPeers")).unwrap_or_else(|problem| {
        settings.refuse("dLegerPeers", format_args!("is not usable: {problem}"));
        Vec::new()
    });
    let (name, preferred) = (settings.text("dLegerSelfId"), settings.text("preferredLeaderId"));
    let find = |wanted: &str| all.iter().find(|(name, _)| name == wanted);
    let names = Vec::from_iter(all.iter().map(|(name, _)| name.as_str())).join(", ");
    for (key, wanted, may_be_empty) in
        [("dLegerSelfId", &name, false), ("preferredLeaderId", &preferred, true)]
    {
        if !all.is_empty() && find(wanted).is_none() && !(may_be_empty && wanted.is_empty()) {
            settings.refuse(key, format_args!("must be one of the names in dLegerPeers: {names}"));
        }
    }
    if matches!(all.len(), 1 | 2) {
        settings
            .warnings
            .push("dLegerPeers has fewer than three members, so the group stops when one does".into());
    }
    for key in ["inSyncReplicas", "minInSyncReplicas"] {
        if !all.is_empty() && settings.integer::<usize>(key) > all.len() {
            settings
                .refuse(key, format_args!("is more than the {} members of dLegerPeers; lower it", all.len()));
        }
    }

    let (host, port) = find(&name).and_then(|(_, address)| address.rsplit_once(':')).unwrap_or_default();
    if !host.is_empty() {
        settings.default_to("brokerIP2", Value::Text(host.into()));
    }
    settings.default_to("dLegerGroup", Value::Text(settings.text("brokerName")));
    let peer = Peer {
        group: settings.text("dLegerGroup"),
        id: member_id(&name).unwrap_or_default(),
        listen: SocketAddr::new(listen.ip(), port.parse().unwrap_or_default()),
        name,
        all,
    };
    Election {
        controllers: peer.all.iter().map(|(_, address)| address.clone()).collect(),
        replicas: peer.all.len(),
        is_preferred: preferred == peer.name,
        peer: Some(peer),
        ..election(settings)
    }
}

fn election(settings: &Settings) -> Election {
    // The whole set always acknowledges. These two let upstream do with fewer than inSyncReplicas.
    let may_shrink = settings.bool("allAckInSyncStateSet") || settings.bool("enableAutoInSyncReplicas");
    let wanted = if may_shrink { 1 } else { settings.integer("inSyncReplicas") };
    let within_int = |key, least: i32| settings.integer::<i64>(key).clamp(least.into(), i32::MAX.into());
    Election {
        controllers: Vec::new(),
        peer: None,
        replicas: settings.integer("totalReplicas"),
        copies_min: settings.integer::<usize>("minInSyncReplicas").max(wanted),
        priority: within_int("brokerElectionPriority", i32::MIN) as i32,
        is_preferred: false,
        is_learner: settings.bool("asyncLearner"),
        inactive_after: Duration::from_millis(within_int("controllerHeartBeatTimeoutMills", 500) as u64),
    }
}

/// `nK` is K + 1, as upstream numbers them.
fn member_id(name: &str) -> Option<u64> {
    let digits = name.strip_prefix(|first: char| first.is_ascii_alphabetic())?;
    digits.parse::<u32>().ok().map(|number| u64::from(number) + 1)
}

fn parse_peers(text: &str) -> Result<Vec<(String, String)>, String> {
    let peers = rmq_controller::parse_peers(text)?;
    let ids: Option<BTreeSet<_>> = peers.iter().map(|(name, _)| member_id(name)).collect();
    if ids.is_none_or(|ids| ids.len() < peers.len()) {
        return Err("each name must be a letter and a number of its own, such as n0, n1 and n2".into());
    }
    Ok(peers)
}
