use std::path::Path;

use super::tests::{assert_has, loaded, machine, refusal};
use super::*;

const NAMES: &str = "namesrvAddr=names:9876\n";
const PEERS: &str = "enableDLegerCommitLog=true\ndLegerPeers=n0-a:40911;n1-b-2:40912; n2-[::1]:40913;\n";

fn replication(text: &str) -> Replication {
    let first = loaded(&format!("{NAMES}{text}"));
    assert_eq!(first.warnings, [""; 0], "{text}");
    assert_eq!(loaded(&first.listing).config, first.config, "the listing reads back the same");
    first.config.replication
}

fn election(text: &str) -> Election {
    let Mode::Elected(election) = replication(text).mode else { panic!("{text} elects nobody") };
    election
}

#[test]
fn the_replication_port_follows_the_brokers_and_binds_as_it_does() {
    let port =
        |replication: Replication| (replication.listen.unwrap().to_string(), replication.advertised_address);
    let without_a_file = load_on(&machine(), &Sources::default()).unwrap().config.replication;
    assert_eq!(port(without_a_file), ("127.0.0.1:10912".into(), "127.0.0.1:10912".into()));
    assert_eq!(
        port(replication("listenPort=2000\nhaListenPort=0")),
        ("0.0.0.0:2001".into(), "192.0.2.7:2001".into())
    );
    assert_eq!(
        port(replication("haListenPort=7\nbrokerIP2=fd00::2")),
        ("0.0.0.0:7".into(), "[fd00::2]:7".into())
    );
    assert_eq!(loaded("storeMsgTrue=false").config.replication.listen, None);
}

#[test]
fn a_lone_broker_starts_whatever_the_keys_of_other_roles_hold() {
    let file =
        "listenPort=65535\nbrokerIP2=a b\nhaMasterAddress=x\ndLegerPeers=?\ncontrollerAddr=\nslaveTimeout=-1";
    let replication = replication(file);
    assert_eq!((replication.mode, replication.listen), (Mode::AsyncMaster, None));
}

#[test]
fn a_sync_master_needs_a_slave_unless_it_is_told_that_it_may_do_without() {
    for (keys, copies) in [
        ("", 2),
        ("enableAutoInSyncReplicas=true", 2),
        ("totalReplicas=3\ninSyncReplicas=3", 3),
        ("inSyncReplicas=3\nminInSyncReplicas=2\nenableAutoInSyncReplicas=true", 2),
        ("inSyncReplicas=2\nenableAutoInSyncReplicas=true", 1),
    ] {
        assert_eq!(
            replication(&format!("brokerRole=SYNC_MASTER\n{keys}")).mode,
            Mode::SyncMaster { copies },
            "{keys}"
        );
    }
}

#[test]
fn a_dledger_member_takes_its_id_host_and_port_from_the_peers() {
    let file = format!("{PEERS}dLegerSelfId=n1\npreferredLeaderId=n1\nbrokerRole=SLAVE\nbrokerId=-1");
    assert_eq!(replication(&file).advertised_address, "b-2:10912");
    let Election { controllers, peer: Some(peer), replicas: 3, is_preferred: true, .. } = election(&file)
    else {
        panic!("{:?}", election(&file))
    };
    assert_eq!(controllers, ["a:40911", "b-2:40912", "[::1]:40913"]);
    assert_eq!((peer.id, peer.listen.to_string(), &*peer.group), (2, "0.0.0.0:40912".into(), "box"));
    assert_eq!(replication(&format!("{PEERS}dLegerSelfId=n2")).advertised_address, "[::1]:10912");
}

#[test]
fn under_a_controller_a_send_needs_at_least_the_copies_that_upstream_would() {
    for (keys, copies_min) in [
        ("brokerId=-1\nbrokerRole=SLAVE", 1),
        ("inSyncReplicas=2", 2),
        ("inSyncReplicas=3\nminInSyncReplicas=2\nallAckInSyncStateSet=true", 2),
    ] {
        let election = election(&format!("enableControllerMode=true\ncontrollerAddr=a:1;b:2\n{keys}"));
        assert_eq!((election.copies_min, election.controllers.len()), (copies_min, 2), "{keys}");
    }
}

#[test]
fn contradictions_are_refused_with_the_remedy() {
    assert_has(&refusal("brokerRole=SYNC_MASTER"), "start `rmq-shard namesrv`");
    for (keys, remedy) in [
        ("brokerRole=SLAVE", "brokerId must be 1 or more"),
        ("brokerRole=SLAVE\nbrokerId=1\nhaMasterAddress=master", "as host:port"),
        ("brokerRole=SYNC_MASTER\nstoreMsgTrue=false", "keeps no log to copy"),
        ("brokerRole=SYNC_MASTER\nbrokerIP2=a:1", "without a port"),
        ("brokerRole=SYNC_MASTER\nlistenPort=65535", "haListenPort cannot be listenPort + 1; set it"),
        ("brokerRole=SYNC_MASTER\ntotalReplicas=2\ninSyncReplicas=3", "more than the 2 members"),
        ("inSyncReplicas=2", "set brokerRole=SYNC_MASTER"),
        ("enableControllerMode=true", "controllerAddr must list every controller"),
        ("enableDLegerCommitLog=true", "dLegerPeers is not usable"),
        ("enableDLegerCommitLog=true\ndLegerPeers=first-a:1", "a letter and a number"),
        ("enableDLegerCommitLog=true\ndLegerPeers=a1-a:1;b1-b:1", "a number of its own"),
        (&format!("{PEERS}enableControllerMode=true"), "set one of them to false"),
        (
            &format!("{PEERS}dLegerSelfId=n3"),
            "dLegerSelfId must be one of the names in dLegerPeers: n0, n1, n2",
        ),
        (&format!("{PEERS}dLegerSelfId=n0\npreferredLeaderId=0"), "preferredLeaderId must be one of"),
        (&format!("{PEERS}dLegerSelfId=n0\nminInSyncReplicas=4"), "the 3 members of dLegerPeers"),
    ] {
        assert_has(&refusal(&format!("{NAMES}{keys}")), remedy);
    }
}

#[test]
fn each_shapes_samples_load_without_a_warning_and_fit_on_one_machine() {
    for (shape, count) in [("async-master", 2), ("sync-master", 2), ("dledger", 3), ("controller-mode", 3)] {
        let (mut ports, mut stores) = (Vec::new(), Vec::new());
        for file in Path::new(env!("CARGO_MANIFEST_DIR")).join("conf").join(shape).read_dir().unwrap() {
            let sources = Sources { file: Some(file.unwrap().path()), ..Sources::default() };
            let Loaded { config, warnings, .. } = load_on(&machine(), &sources).unwrap();
            assert_eq!(warnings, [""; 0], "{sources:?}");
            let listeners = [config.listen, config.grpc.unwrap().listen, config.replication.listen.unwrap()];
            assert!(listeners.iter().all(|listener| listener.ip().is_loopback()));
            ports.extend(
                listeners.map(|listener| listener.port()).into_iter().chain([config.listen.port() - 2]),
            );
            stores.push(config.store_root);
        }
        assert_eq!(std::collections::BTreeSet::from_iter(ports).len(), 4 * count, "{shape}");
        assert_eq!(std::collections::BTreeSet::from_iter(stores).len(), count, "{shape}");
    }
}
