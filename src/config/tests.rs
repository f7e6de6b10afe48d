use std::path::Path;

use super::*;

pub fn machine() -> Machine {
    Machine {
        host_name: "box".into(),
        home: Some("/home/mq".into()),
        cores: vec![0, 1],
        memory_bytes: 8 << 30,
        address: Some([192, 0, 2, 7].into()),
    }
}

fn with_file(text: &str, sources: Sources) -> Result<Loaded, ConfigError> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("broker.conf");
    std::fs::write(&path, text).unwrap();
    load_on(&machine(), &Sources { file: Some(path), ..sources })
}

pub fn loaded(text: &str) -> Loaded {
    with_file(text, Sources::default()).unwrap()
}

pub fn refusal(text: &str) -> String {
    with_file(text, Sources::default()).err().unwrap_or_else(|| panic!("{text} was accepted")).to_string()
}

fn set(key: &str, value: &str) -> Sources {
    Sources { overrides: vec![(key.into(), value.into())], ..Sources::default() }
}

fn embedded(address: &str, required: bool) -> NameServer {
    NameServer::Embedded { listen: address.parse().unwrap(), required }
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}

#[test]
fn without_a_file_the_broker_is_durable_and_on_loopback() {
    let Loaded { config, warnings, .. } = load_on(&machine(), &Sources::default()).unwrap();
    assert_eq!(warnings, [""; 0]);
    assert_eq!(config.flush, Flush::Sync);
    assert_eq!(config.listen.to_string(), "127.0.0.1:10911");
    assert_eq!(config.advertised_address, "127.0.0.1:10911");
    assert_eq!(config.name_server, embedded("127.0.0.1:9876", true));
    assert_eq!((config.broker_name.as_str(), config.memory_budget_bytes), ("box", 2 << 30));
    assert_eq!((config.store_root.as_path(), config.commit_log_roots), (Path::new("/home/mq/store"), vec![]));
}

#[test]
fn a_file_opens_only_the_ports_that_upstream_would() {
    let config = loaded("").config;
    assert_eq!(config.listen.to_string(), "0.0.0.0:10911");
    assert_eq!(config.advertised_address, "192.0.2.7:10911");
    assert_eq!(config.name_server, embedded("127.0.0.1:9876", false));
    assert_eq!(loaded("namesrvListenPort=1234").config.name_server, embedded("127.0.0.1:1234", true));
    assert_eq!(loaded("namesrvBindAddress=0.0.0.0").config.name_server, embedded("0.0.0.0:9876", false));
    let grpc = |text| loaded(text).config.grpc.map(|grpc| (grpc.listen.to_string(), grpc.required));
    assert_eq!(grpc(""), Some(("127.0.0.1:8081".into(), false)));
    assert_eq!(grpc("grpcServerPort=1234"), Some(("127.0.0.1:1234".into(), true)));
    assert_eq!(grpc("grpcBindAddress=0.0.0.0"), Some(("0.0.0.0:8081".into(), false)));
}

#[test]
fn listen_moves_every_listener_and_the_advertised_address() {
    let sources = Sources { listen: "fd00::1".parse().ok(), ..set("bindAddress", "10.0.0.1") };
    let config = load_on(&machine(), &sources).unwrap().config;
    assert_eq!(config.listen.to_string(), "[fd00::1]:10911");
    assert_eq!(config.advertised_address, "[fd00::1]:10911");
    assert_eq!(config.name_server, embedded("[fd00::1]:9876", true));
    assert_eq!(config.grpc.unwrap().listen.to_string(), "[fd00::1]:8081");
}

#[test]
fn an_advertised_name_is_kept_for_routes_and_resolved_for_records() {
    let config = loaded("brokerIP1=localhost\nadvertisedPort=30911").config;
    assert_eq!(config.advertised_address, "localhost:30911");
    assert_eq!(config.store_host.to_string(), "127.0.0.1:30911");
}

#[test]
fn flags_beat_set_which_beats_the_file_which_beats_the_environment() {
    let winner = |file, sources| {
        let sources = Sources { namesrv_from_environment: Some("env:1".into()), ..sources };
        match with_file(file, sources).unwrap().config.name_server {
            NameServer::External { addresses, .. } => addresses.join(" "),
            NameServer::Embedded { .. } => "embedded".into(),
        }
    };
    let file = "namesrvAddr=a:1; b:2;";
    assert_eq!(winner("", Sources::default()), "env:1");
    assert_eq!(winner(file, Sources::default()), "a:1 b:2");
    assert_eq!(winner(file, set("namesrvAddr", "set:1")), "set:1");
    assert_eq!(winner(file, Sources { namesrv: Some("n:1".into()), ..set("namesrvAddr", "set:1") }), "n:1");
    assert_eq!(winner(file, set("namesrvAddr", "")), "embedded");
}

#[test]
fn an_untidy_file_reads_like_a_clean_one() {
    let clean = loaded("flushDiskType=ASYNC_FLUSH\nlistenPort=2000\ntraceOn=false\nmemoryBudget=1073741824");
    let untidy = loaded(
        "\u{feff}FLUSHDISKTYPE = async_flush \r\n\tlistenport:2000\u{a0}\r\ntraceOn False\r\nmemoryBudget=1 gib",
    );
    assert_eq!((untidy.config, untidy.listing), (clean.config, clean.listing));
}

#[test]
fn older_spellings_work_but_may_not_contradict_the_current_ones() {
    let older = loaded("messageStorePath=/d\nmessageStoreFlushInterval=7\nsyncFlush=false");
    let current = loaded("storePathRootDir=/d\nflushIntervalCommitLog=7\nflushDiskType=ASYNC_FLUSH");
    assert_eq!(older.config, current.config);
    assert_eq!(loaded("flushDiskType=SYNC_FLUSH\nsyncFlush=true").config.flush, Flush::Sync);
    assert_has(
        &refusal("flushDiskType=SYNC_FLUSH\nsyncFlush=false"),
        ":2: syncFlush contradicts flushDiskType",
    );
    assert_eq!(
        with_file("syncFlush=false", set("flushDiskType", "SYNC_FLUSH")).unwrap().config.flush,
        Flush::Sync
    );
}

#[test]
fn every_bad_value_is_named_with_its_line_and_what_is_allowed() {
    let cases = [
        ("listenPort=70000", "listenPort is \"70000\", but must be a whole number from 3 to 65535"),
        ("flushDiskType=SYNC", "flushDiskType is \"SYNC\", but must be one of SYNC_FLUSH, ASYNC_FLUSH"),
        ("traceOn=true # on", "traceOn is \"true # on\", but must be true or false (a comment needs"),
        ("maxMessageSize=16M", "maxMessageSize is \"16M\", but must be a size from 1 KiB to 15 MiB"),
        ("memoryBudget=99999999999G", "memoryBudget is \"99999999999G\", but must be a size from 64 MiB up"),
        ("storePathArchive=/a,/b", "storePathArchive is \"/a,/b\", but must be the path of one folder"),
        ("storePathCommitLog=,", "storePathCommitLog is \",\", but must be the path of a folder"),
        ("storePathRootDir=", "storePathRootDir is \"\""),
        ("brokerName=a\\u001b[2J", "brokerName is \"a\\u{1b}[2J\""),
        ("brokerIP1=0.0.0.0", "brokerIP1 is \"0.0.0.0\""),
        ("namesrvAddr=localhost", "namesrvAddr is \"localhost\", but must be host:port"),
        ("fileReservedTime=2d", "fileReservedTime is \"2d\""),
        ("deleteWhen=25", "deleteWhen is \"25\""),
        ("aclEnable＝true", "stray characters surround aclEnable"),
        ("namesrvListenPort=10909", "namesrvListenPort is 10909, but the broker takes"),
    ];
    let message = refusal(&cases.map(|(line, _)| line).join("\n"));
    for ((_, expected), line) in cases.iter().zip(1..) {
        assert_has(&message, &format!("broker.conf:{line}: {expected}"));
    }
}

#[test]
fn safety_that_cannot_be_given_stops_the_start() {
    assert_has(&refusal("aclEnable=TRUE "), "needs its accounts");
    assert_has(&refusal("tls.server.keyPath=/k"), "needs its certificate");
    assert_eq!(loaded("aclEnable=false\nbrokerRole=ASYNC_MASTER\ntotalReplicas=1").warnings, [""; 0]);
    assert!(with_file("aclEnable=true", set("aclEnable", "false")).is_ok());
}

#[test]
fn keys_that_do_nothing_are_listed_once() {
    let Loaded { warnings, notes, .. } = loaded(
        "flushDiskTpye=a\nflushDiskTpye=b\nenableLmqStats=true\nmaxTopicLength=04\nsendMessageThreadPoolNums=8",
    );
    assert_eq!(warnings.len(), 2);
    assert_eq!(warnings[0].matches("flushDiskTpye").count(), 1);
    assert_has(&warnings[0], "broker.conf:1; nearest: flushDiskType");
    assert_has(&warnings[1], "not built yet: enableLmqStats, maxTopicLength");
    assert_has(&notes[0], "sendMessageThreadPoolNums");
}

#[test]
fn secrets_are_never_printed() {
    let file = "initAuthenticationUser={\"password\":\"hunter2\"}\ntls.server.keyPassword=hunter2\n\
                objectStoreSecretKey=hunter2\nmyPassword=hunter2\npassword＝hunter2\nhunter2";
    let Loaded { warnings, notes, listing, .. } = loaded(file);
    assert!(!format!("{warnings:?}{notes:?}{listing}").contains("hunter2"));
}

#[test]
fn a_segment_holds_at_least_two_of_the_largest_messages() {
    assert_eq!(loaded("mappedFileSizeCommitLog=1M").config.message_bytes_max, 512 << 10);
    assert_has(&refusal("mappedFileSizeCommitLog=1M\nmaxMessageSize=1M"), "raise it to 2097152");
}

#[test]
fn the_listing_marks_changed_defaults_and_reads_back_the_same() {
    let first = loaded("namesrvListenPort=1\nstorePathCommitLog=~/a\\\\b\nbrokerId=1\ndeleteWhen=04");
    assert_has(
        &first.listing,
        "# flushDiskType: upstream's default is ASYNC_FLUSH\nflushDiskType=SYNC_FLUSH\n",
    );
    assert_has(&first.listing, "\nbrokerId=0\n");
    assert_eq!(loaded(&first.listing).config, first.config);
}

#[test]
fn the_samples_load_without_a_warning() {
    let samples: Vec<_> = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/conf"))
        .unwrap()
        .filter(|file| file.as_ref().unwrap().path().extension().is_some_and(|it| it == "conf"))
        .filter(|file| !file.as_ref().unwrap().file_name().to_string_lossy().starts_with("controller"))
        .filter(|file| file.as_ref().unwrap().file_name() != "namesrv.conf")
        .collect();
    assert!(!samples.is_empty());
    for sample in samples {
        let sources = Sources { file: Some(sample.unwrap().path()), ..Sources::default() };
        assert_eq!(load_on(&machine(), &sources).unwrap().warnings, [""; 0], "{sources:?}");
    }
}

#[test]
fn retention_keeps_upstreams_meanings_but_drops_nothing_unexpired_by_default() {
    let defaults = loaded("").config.retention;
    let expiry = &loaded("").config.tuning.get().expiry;
    assert_eq!(
        (expiry.age.as_secs(), &expiry.hours[..], defaults.period.as_secs()),
        (72 * 3600, &[4][..], 10)
    );
    assert_eq!((defaults.bytes_max, defaults.force_percent, defaults.refuse_percent), (None, None, 100));

    let file = "fileReservedTime=168 \ndeleteWhen=04;16\ncleanResourceInterval=500\ncleanFileForciblyEnable=true\n\
                diskSpaceCleanForciblyRatio=5\nstorePathCommitLog=/a, ~/b";
    let Loaded { config, warnings, .. } = loaded(file);
    let (set, expiry) = (config.retention, &config.tuning.get().expiry);
    assert_eq!(
        (expiry.age.as_secs(), &expiry.hours[..], set.period.as_millis()),
        (168 * 3600, &[4, 16][..], 500)
    );
    assert_eq!(set.force_percent, Some(30));
    assert_has(&warnings[0], "diskSpaceCleanForciblyRatio=5 is taken as 30");
    assert_eq!(config.commit_log_roots, [Path::new("/a"), Path::new("/home/mq/b")]);
    assert_has(&refusal("storeMsgTrue=false\nstorePathArchive=/a"), "storeMsgTrue=false keeps nothing");
    assert_eq!(
        loaded("cleanResourceInterval=500\nlogFlushInterval=20").config.retention.period.as_millis(),
        20
    );
}
