//! `store verify` and `store dump`.

use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use super::*;
use crate::support::files::any_file_holds;

#[test]
fn the_tools_refuse_a_store_in_use_and_make_none_where_there_is_none() {
    let broker = small_broker(1).started();
    let (absent, empty) = (broker.folder().join("absent"), broker.folder().join("empty"));
    fs::create_dir(&empty).unwrap();
    for args in [&["verify"][..], &["dump"], &["repair", "--yes"]] {
        assert_says(&tool(args, &broker.store(), 1).stderr, "stop it first");
        assert_says(&tool(args, &absent, 1).stderr, "there is no store");
        assert_says(&tool(args, &empty, 1).stderr, "there is no store");
    }
    assert!(!absent.exists() && fs::read_dir(&empty).unwrap().next().is_none());
}

#[test]
fn the_store_is_found_from_the_brokers_own_settings() {
    let broker = small_broker(2);
    let disks = format!("{0}/a,{0}/b", broker.folder().display());
    let mut broker = broker.set("storePathCommitLog", &disks).started();
    let mut connection = connect(&broker);
    connection.ok(&create_topic(TOPIC, QUEUES));
    connection.send_numbered(&[TOPIC], 0..3);
    broker.kill();

    let file = broker.folder().join("broker.conf");
    fs::write(&file, format!("brokerIP1=127.0.0.1\nstorePathRootDir={}\n", broker.store().display()))
        .unwrap();
    let set = format!("storePathCommitLog={disks}");
    assert_says(&tool(&["verify", "--set", &set, "-c"], &file, 0).stdout, "Whole messages: 6.");
    assert_says(&run(broker.command().args(["store", "verify"])).stdout, "Whole messages: 6.");

    // Without the list the shards only seem lost, and must not be given up.
    assert_says(&tool(&["repair", "--yes"], &broker.store(), 1).stderr, "storePathCommitLog");
    assert_eq!(fs::read_dir(broker.store()).unwrap().count(), 1);
}

#[test]
fn verify_tells_damage_from_what_the_broker_mends_and_changes_nothing() {
    let broker = filled(1);
    let store = broker.store();
    let (open, end) = locate(&store, &label(TOPIC, 1, 39));
    let mut bytes = fs::read(&open).unwrap();
    bytes[end + BODY_BYTES + 6000] = 1;
    fs::write(&open, bytes).unwrap();
    fs::remove_file(&files_ending(&store, ".index")[1]).unwrap();
    zero(files_ending(&store, ".snapshot").last().unwrap(), 4096..8192);
    let before = contents(&store);
    let report = tool(&["verify"], &store, 0).stdout;
    assert!(report.lines().filter(|line| line.starts_with("note: ")).count() == 3, "{report}");
    assert_says(&report, "a crash tore");
    assert_says(&tool(&["repair", "--yes"], &store, 0).stdout, "nothing was changed");
    assert!(contents(&store) == before);

    let (path, _) = (harm(&store, 0, 3), harm(&store, 1, 10));
    let before = contents(&store);
    let report = tool(&["verify"], &store, 1).stdout;
    assert_says(&report, &format!("damage: {} at byte ", path.display()));
    assert_says(&report, "lost: topic orders queue 0 offset 3\n");
    assert_says(&report, "lost: topic orders queue 1 offset 10\n");
    assert_says(&report, "Whole messages: 78. Damaged places: 2. Lost messages: 2,");
    // Beside damage, a tear may be damage too.
    assert_says(&report, "unknown: topic orders queue 0 offsets 40-");
    assert!(contents(&store) == before);
}

#[test]
fn dump_prints_what_is_served_as_safe_json() {
    let mut broker = small_broker(1).set("logFlushInterval", 3_600_000).started();
    let mut connection = connect(&broker);
    connection.ok(&create_topic(TOPIC, QUEUES));
    connection.ok(&create_topic("deleted", QUEUES));
    connection.ok(&topic_keeping("brief", "1ms"));
    let sent = connection
        .ok(&send(0, "a\u{1b}[2J\u{9b}\u{202e}").with("properties", "TAGS\u{1}t\u{2}KEYS\u{1}k\u{2}"));
    std::thread::sleep(std::time::Duration::from_millis(5));
    connection.ok(&send(1, [0xff, 0, 1]));
    connection.send_numbered(&["deleted", "brief"], 0..1);
    connection.ok(&delete_topic("deleted"));
    broker.terminate();

    let store = broker.store();
    let text = tool(&["dump"], &store, 0).stdout;
    assert!(text.is_ascii() && !text.contains('\u{1b}'), "{text}");
    let [first, second] = &parse(&text)[..] else { panic!("{text:.2000}") };
    assert!(first["topic"] == TOPIC && first["queue"] == 0 && first["offset"] == 0 && first["tag"] == "t");
    assert!(first["body"] == "a\u{1b}[2J\u{9b}\u{202e}" && first["properties"]["KEYS"] == "k");
    assert_eq!(first["offsetId"].as_str(), sent.0.field("msgId"));
    assert_eq!(second["bodyBase64"], "/wAB");

    let time = second["storedAtMs"].to_string();
    assert_eq!(dump(&store, &["--queue", "1"]), std::slice::from_ref(second));
    assert_eq!(dump(&store, &["--from", &time]), std::slice::from_ref(second));
    assert_eq!(dump(&store, &["--before", &time]), std::slice::from_ref(first));
    assert_eq!(dump(&store, &["--all"]).len(), 6);
    assert_eq!(dump(&store, &["--all", "--topic", "deleted"]).len(), 2);
}

#[test]
fn dump_goes_on_past_damage_and_a_closed_pipe_hides_no_verdict() {
    let broker = filled(1);
    let store = broker.store();
    let path = harm(&store, 0, 3);
    let finished = tool(&["dump"], &store, 1);
    assert_eq!(parse(&finished.stdout).len(), 79);
    assert_says(&finished.stderr, "lost: topic orders queue 0 offset 3\n");
    zero(&path, 0..512);
    assert_eq!(parse(&tool(&["dump"], &path, 1).stdout).len(), 15, "one file, without its header");
    assert_eq!(dump(&locate(&store, &label(TOPIC, 1, 39)).0, &[]).len(), 16, "the open segment");

    for (command, status) in [("dump", 0), ("verify", 1)] {
        let mut child = rmq_shard();
        child.args(["store", command]).arg(&store).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = child.spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        assert_eq!(child.wait().unwrap().code(), Some(status), "{command}");
    }
}

#[test]
fn an_archive_is_verified_and_dumped() {
    let broker = filled(2);
    let archive = broker.folder().join("archive");
    let mut broker =
        broker.set("storePathArchive", archive.display()).set("logRetentionBytes", "2MiB").started();
    wait_until("the oldest to go", || !any_file_holds(&broker.store(), &label(TOPIC, 0, 0)));
    broker.terminate();

    assert_sound(&archive);
    let (archived, kept) = (dump(&archive, &["--queue", "0"]), dump(&broker.store(), &["--queue", "0"]));
    let mut offsets =
        Vec::from_iter(archived.iter().chain(&kept).map(|message| message["offset"].as_u64().unwrap()));
    // A stop can come between a segment's copy and its removal.
    offsets.sort();
    offsets.dedup();
    assert!(offsets.into_iter().eq(0..40) && kept.len() < 40);
    assert!(archived[0]["body"].as_str().unwrap().starts_with(&label(TOPIC, 0, 0)));

    let path = harm(&archive, 0, 1);
    assert_says(&tool(&["verify"], &archive, 1).stdout, &format!("damage: {} at byte ", path.display()));
    assert_eq!(parse(&tool(&["dump", "--queue", "0"], &archive, 1).stdout).len(), archived.len() - 1);
}

#[test]
fn the_tools_need_no_io_uring() {
    let broker = filled(1);
    harm(&broker.store(), 0, 3);
    for args in [&["repair", "--yes"][..], &["verify"], &["dump"]] {
        let mut command = rmq_shard();
        // SAFETY: the closure makes only system calls, and allocates nothing.
        unsafe { command.pre_exec(|| crate::lifecycle::fail_io_uring_setup(libc::EPERM)) };
        let finished = run(command.arg("store").args(args).arg(broker.store()));
        assert!(finished.status.success(), "{args:?}: {}", finished.stderr);
    }
}
