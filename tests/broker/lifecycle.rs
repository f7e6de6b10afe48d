//! Starting, stopping and idling.

use std::collections::{BTreeMap, BTreeSet};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use rustix::process::Signal;

use crate::remoting::requests::{commit, committed, create_topic, long_poll, send};
use crate::remoting::{TOPIC, connect, start_with_topic};
use crate::support::broker::Broker;
use crate::support::process::{run_refused, status_field};
use crate::support::wait_until;

crate::on_one_and_two_shards!(
    a_second_process_on_the_same_store_is_refused,
    a_second_process_on_the_same_port_is_refused,
    apache_rocketmqs_store_is_refused_and_left_untouched,
    sigterm_and_sigint_exit_with_0_and_keep_everything,
    a_store_reopens_on_fewer_and_more_cores,
    threads_are_pinned_to_the_cores_named,
    an_idle_broker_sleeps,
    blocked_io_uring_is_explained_with_a_remedy,
);

fn a_second_process_on_the_same_store_is_refused(shards: usize) {
    let (first, mut connection) = start_with_topic(Broker::new(shards));
    connection.ok(&send(0, "before"));
    let store = first.store().display().to_string();
    let refusal = Broker::new(shards).set("storePathRootDir", &store).refused_start();
    assert!(refusal.contains(&store) && refusal.contains("another"), "{refusal}");
    connection.ok(&send(0, "after"));
    assert_eq!(connection.bodies_of(TOPIC, 0), ["before", "after"]);
}

fn a_second_process_on_the_same_port_is_refused(shards: usize) {
    let (first, _) = start_with_topic(Broker::new(shards));
    for (key, address) in
        [("listenPort", first.address()), ("namesrvListenPort", first.name_server_address())]
    {
        let refusal = Broker::new(shards).set(key, address.port()).refused_start();
        assert!(refusal.contains(&address.to_string()) && refusal.contains(key), "{refusal}");
    }
    let second = Broker::new(shards);
    let _squatter = TcpListener::bind(second.vip_address()).unwrap();
    let refusal = second.refused_start();
    assert!(
        refusal.contains(&second.vip_address().to_string()) && refusal.contains("listenPort"),
        "{refusal}"
    );
    connect(&first).ok(&send(0, "still here"));
}

fn apache_rocketmqs_store_is_refused_and_left_untouched(shards: usize) {
    let used = [
        "abort",
        "checkpoint",
        "lock",
        "commitlog/00000000000000000000",
        "consumequeue/orders/0/00000000000000000000",
        "index/20240101000000000",
        "config/topics.json",
        "config/consumerOffset.json",
    ];
    let never_sent_to = ["checkpoint", "lock", "config/topics.json"];
    let log_only = ["commitlog/00000000001073741824"];
    for files in [&used[..], &never_sent_to, &log_only] {
        let broker = Broker::new(shards);
        for file in files {
            let path = broker.store().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, file).unwrap();
        }
        let before = tree(&broker.store());
        let refusal = broker.refused_start();
        assert!(refusal.contains("Apache RocketMQ") && refusal.contains("storePathRootDir"), "{refusal}");
        assert!(refusal.contains("rmq-shard import --from"), "{refusal}");
        assert_eq!(tree(&broker.store()), before);
    }
}

/// Every path at or under `root`, with the time of its last change and its content.
fn tree(root: &Path) -> BTreeMap<PathBuf, (SystemTime, Option<Vec<u8>>)> {
    let changed = root.metadata().unwrap().modified().unwrap();
    let mut paths = BTreeMap::from([(root.to_owned(), (changed, fs::read(root).ok()))]);
    paths.extend(fs::read_dir(root).into_iter().flatten().flat_map(|entry| tree(&entry.unwrap().path())));
    paths
}

fn sigterm_and_sigint_exit_with_0_and_keep_everything(shards: usize) {
    for (signal, flush) in
        [(Signal::TERM, "SYNC_FLUSH"), (Signal::TERM, "ASYNC_FLUSH"), (Signal::INT, "SYNC_FLUSH")]
    {
        let (mut broker, mut connection) = start_with_topic(Broker::new(shards).set("flushDiskType", flush));
        for queue in 0..4 {
            connection.ok(&send(queue, "first"));
            connection.ok(&send(queue, "second"));
            connection.ok(&commit(queue, 1));
            // Neither a connection nor a waiting pull holds the stop up.
            connection.post(&long_poll(queue, 2, 600_000));
        }
        assert_eq!(broker.stop_with(signal).code(), Some(0));
        broker.start();
        let mut connection = connect(&broker);
        for queue in 0..4 {
            assert_eq!(connection.bodies_of(TOPIC, queue), ["first", "second"]);
            assert_eq!(connection.ok(&committed(queue)).number("offset"), 1);
        }
    }
}

fn a_store_reopens_on_fewer_and_more_cores(shards: usize) {
    let mut broker = Broker::new(shards);
    let mut sent: BTreeMap<(String, u32), Vec<String>> = BTreeMap::new();
    for (life, cores) in [shards, 3, 1, 4, 2].into_iter().enumerate() {
        broker.use_cores(cores);
        broker.start();
        let mut connection = connect(&broker);
        let topic = format!("topic-{life}");
        connection.ok(&create_topic(&topic, 6));
        sent.extend((0..6).map(|queue| ((topic.clone(), queue), Vec::new())));
        for ((topic, queue), bodies) in &mut sent {
            if !bodies.is_empty() {
                let offset = connection.ok(&committed(*queue).with("topic", topic)).number("offset");
                assert_eq!(offset, bodies.len() as u64);
            }
            bodies.push(format!("{topic} {queue} {life}"));
            connection.ok(&send(*queue, &**bodies.last().unwrap()).with("topic", topic));
            assert_eq!(connection.bodies_of(topic, *queue), *bodies, "on {cores} cores");
            connection.ok(&commit(*queue, bodies.len() as u64).with("topic", topic));
        }
        if life % 2 == 0 { broker.kill() } else { broker.terminate() }
    }
}

/// The `status` file of each of the broker's threads, without io_uring's workers, which are the kernel's.
fn threads(broker: &Broker) -> Vec<String> {
    fs::read_dir(format!("/proc/{}/task", broker.pid()))
        .unwrap()
        .filter_map(|task| fs::read_to_string(task.unwrap().path().join("status")).ok())
        .filter(|status| !status_field(status, "Name").starts_with("iou-"))
        .collect()
}

fn threads_are_pinned_to_the_cores_named(shards: usize) {
    let broker = Broker::new(shards).started();
    let pinned: BTreeSet<usize> = threads(&broker)
        .iter()
        .filter_map(|status| status_field(status, "Cpus_allowed_list").parse().ok())
        .collect();
    assert_eq!(pinned, broker.cores().iter().copied().collect());
}

fn an_idle_broker_sleeps(shards: usize) {
    for flush in ["SYNC_FLUSH", "ASYNC_FLUSH"] {
        let (broker, mut connection) = start_with_topic(Broker::new(shards).set("flushDiskType", flush));
        for queue in 0..4 {
            connection.ok(&send(queue, "then nothing"));
            connection.post(&long_poll(queue, 1, 600_000));
        }
        // A thread that spins on a core of its own is never switched out, so look at its state too.
        let activity = || -> Vec<[String; 3]> {
            let fields = ["State", "voluntary_ctxt_switches", "nonvoluntary_ctxt_switches"];
            threads(&broker)
                .iter()
                .map(|status| fields.map(|name| status_field(status, name).to_owned()))
                .collect()
        };
        wait_until("two seconds in which no thread wakes", || {
            let before = activity();
            std::thread::sleep(Duration::from_secs(2));
            before.iter().all(|[state, ..]| state.starts_with('S')) && activity() == before
        });
    }
}

fn blocked_io_uring_is_explained_with_a_remedy(shards: usize) {
    // Docker's default profile answers EPERM, and a kernel built without io_uring ENOSYS.
    for errno in [libc::EPERM, libc::ENOSYS] {
        let broker = Broker::new(shards);
        let mut command = broker.command();
        // SAFETY: the closure only makes system calls, which is allowed between fork and exec.
        unsafe { command.pre_exec(move || fail_io_uring_setup(errno)) };
        let refusal = run_refused(&mut command);
        assert!(refusal.contains("io_uring") && refusal.contains("seccomp"), "{refusal}");
    }
}

/// Installs a seccomp filter on the calling process.
pub fn fail_io_uring_setup(errno: i32) -> io::Result<()> {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, k: u32, jf: u8| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, std::mem::offset_of!(libc::seccomp_data, nr) as u32, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, libc::SYS_io_uring_setup as u32, 1),
        step(BPF_RET | BPF_K, libc::SECCOMP_RET_ERRNO | errno as u32, 0),
        step(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true)?;
    // SAFETY: `program` and the steps that it points to outlive the call, which copies them.
    match unsafe {
        libc::prctl(libc::PR_SET_SECCOMP, libc::c_ulong::from(libc::SECCOMP_MODE_FILTER), &program)
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

#[test]
fn a_catalog_older_than_its_shards_is_refused_however_often_it_is_tried() {
    let mut broker = Broker::new(2).started();
    broker.terminate();
    let (catalog, older) = (broker.store().join("catalog"), broker.folder().join("older"));
    assert!(std::process::Command::new("cp").arg("-r").args([&catalog, &older]).status().unwrap().success());
    broker.start();
    broker.terminate();
    std::fs::remove_dir_all(&catalog).unwrap();
    std::fs::rename(&older, &catalog).unwrap();
    for _ in 0..3 {
        assert!(broker.refused_start().contains("is older than the shards"));
    }
}

/// With a second between syncs, a lone sender that was held back would outlast the test's patience.
#[test]
fn spaced_syncs_serve_several_senders_and_never_delay_a_lone_one() {
    let (_broker, mut connection) =
        crate::remoting::start_with_topic(Broker::new(2).set("syncSpacingMicros", 1_000_000));
    let sends = || (0..200).map(|number| crate::remoting::requests::send(number % 4, "paced"));
    connection.all_ok(sends());
    let mut sends = sends();
    crate::support::wait_until("the lone sends", || sends.next().map(|send| connection.ok(&send)).is_none());
    assert_eq!(connection.offsets(crate::remoting::TOPIC, 0), 0..100);
}
