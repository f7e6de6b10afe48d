//! A configuration file, after a digit that chooses its program. What `-p` prints must be safe for a terminal.

use std::path::Path;

use rmq_shard::fuzzing::{Program, effective_settings};

use crate::input::{scratch, write_file};

const PROGRAMS: [Program; 5] =
    [Program::Broker, Program::NameServer, Program::Controller, Program::Container, Program::Proxy];
/// Files that would be opened while the settings are read.
const TLS_FILES: [&str; 7] = [
    "tls.config.file",
    "tls.server.certPath",
    "tls.server.keyPath",
    "tls.server.trustCertPath",
    "tls.client.certPath",
    "tls.client.keyPath",
    "tls.client.trustCertPath",
];

fn overrides(program: Program, folder: &Path) -> Vec<(&'static str, String)> {
    let (unset, inside): (&[_], &[_]) = match program {
        Program::Broker => (
            &["tlsCertPath", "tlsKeyPath", "maskHashKeyFile", "alertWebhookTrustCertPath"],
            &["storePathRootDir", "plainAclFile"],
        ),
        Program::NameServer => (&[], &["kvConfigPath", "controllerStorePath"]),
        Program::Controller => (&[], &["controllerStorePath"]),
        Program::Container => (&[], &[]),
        Program::Proxy => (&["tlsCertPath", "tlsKeyPath"], &[]),
    };
    let unset = TLS_FILES.iter().chain(unset).map(|&key| (key, String::new()));
    let inside = inside.iter().map(|&key| (key, folder.join(key).display().to_string()));
    // A name there would be resolved.
    let host = (program == Program::Broker).then(|| ("brokerIP1", "127.0.0.1".into()));
    unset.chain(inside).chain(host).collect()
}

pub fn play(input: &[u8]) -> bool {
    let (Some((&digit, file)), folder) = (input.split_first(), scratch()) else { return false };
    let (program, path) =
        (PROGRAMS[usize::from(digit.wrapping_sub(b'0')) % PROGRAMS.len()], folder.path().join("file"));
    let load = |file: &[u8]| {
        write_file(&path, file);
        effective_settings(program, &path, &overrides(program, folder.path()))
    };
    let Ok(listing) = load(file) else { return false };
    assert!(!listing.contains(|it: char| it.is_ascii_control() && it != '\n' && it != '\x7f'), "{listing:?}");
    true
}

pub fn seeds() -> Vec<Vec<u8>> {
    let samples = [
        (0, "broker.conf"),
        (0, "behind-nat.conf"),
        (0, "sync-master/slave.conf"),
        (0, "dledger/broker-n0.conf"),
        (0, "controller-mode/broker-0.conf"),
        (1, "controller-in-namesrv.conf"),
        (2, "controller.conf"),
        (4, "rmq-proxy.json"),
    ];
    let conf = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../conf");
    let mut files =
        Vec::from(samples.map(|(digit, name)| (digit, std::fs::read_to_string(conf.join(name)).unwrap())));
    files
        .iter_mut()
        .for_each(|(_, file)| *file = file.split_inclusive('\n').filter(|it| !it.starts_with('#')).collect());
    // Every key in effect, some at a time, so that each value is tried.
    let folder = scratch();
    let listing = effective_settings(
        Program::Broker,
        &conf.join("broker.conf"),
        &overrides(Program::Broker, folder.path()),
    );
    let listing = listing.unwrap();
    let lines = Vec::from_iter(listing.lines().filter(|line| !line.starts_with('#') && !line.ends_with('=')));
    files.extend(lines.chunks(12).map(|lines| (0, lines.join("\n"))));
    files.push((
        0,
        "\u{feff}brokerName : a\\\r\n  \\u00e9b\n! note\nmemoryBudget 1 GiB\nenableMqtt=TRUE".into(),
    ));
    files.push((
        3,
        "brokerConfigPaths=a:b\nmaxBrokerCount=2\nmemoryBudget=1G\nflushDiskType=ASYNC_FLUSH".into(),
    ));
    files.push((
        4,
        "{ // note\n 'grpcServerPort': 8081, remotingAccessAddr: \"[::1]\", x: [1], y: null, }".into(),
    ));
    files.into_iter().map(|(digit, file)| format!("{digit}{file}").into()).collect()
}
