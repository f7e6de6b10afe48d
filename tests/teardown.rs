//! Every change of role drops a broker and starts another on its store, in the same process.
//! This counts the process's threads, descriptors and heap, so it is the only test of its binary.

use std::alloc::{GlobalAlloc, Layout, System};
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use rmq_broker::{Broker, Flush, RetentionSettings, Settings, Tunables};
use rmq_client::{Connection, NewMessage, Pull, Sent};
use rmq_gateway::Gateway;

const PATIENCE: Duration = Duration::from_secs(60);
const LIVES: usize = 20;
const QUEUES: usize = 4;
const TOPIC: &str = "orders";
static BODY: [u8; 100_000] = [b'.'; _];

static HEAP_BYTES: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static ALLOCATOR: Counting = Counting;

struct Counting;

// SAFETY: every call is passed on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HEAP_BYTES.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HEAP_BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn settings(store: &Path, flush: Flush) -> Settings {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let minute = Duration::from_secs(60);
    Settings {
        cores: (0..rustix::thread::CpuSet::MAX_CPU)
            .filter(|&cpu| allowed.is_set(cpu))
            .cycle()
            .take(2)
            .collect(),
        cluster_name: "cluster".into(),
        broker_name: "broker".into(),
        store_host: (Ipv4Addr::LOCALHOST, 10911).into(),
        tuning: Tunables { default_topic_queues: QUEUES as u32, ..Tunables::default() }.into(),
        region_id: "region".into(),
        trace_on: false,
        store_replies: false,
        cluster_topic: false,
        broker_topic: false,
        trace_topic: None,
        store_root: store.into(),
        commit_log_roots: Vec::new(),
        in_memory: false,
        retention: RetentionSettings {
            period: Duration::from_millis(10),
            refuse_percent: 100,
            ..RetentionSettings::default()
        },
        segment_bytes: 2 << 20,
        flush,
        flush_timeout: PATIENCE,
        sync_spacing: Duration::ZERO,
        busy_poll: Duration::ZERO,
        message_bytes_max: 1 << 20,
        memory_budget_bytes: 256 << 20,
        memory_limit_bytes: 1 << 30,
        heartbeat_timeout: minute,
        security: Default::default(),
        sensitive: Default::default(),
        standby: Default::default(),
    }
}

/// Sends, and reads the backlog, until the connection closes. Gives the end of what was acknowledged.
fn load(mut client: Connection, queue: u32, mut end: u64, sends: &AtomicUsize) -> u64 {
    let mut round = || {
        let send = NewMessage::new(TOPIC, queue, &BODY).request();
        let tickets = [client.submit(&send)?, client.submit(&send)?];
        let pull = client.submit(&Pull::new("readers", TOPIC, queue, fastrand::u64(..=end)).request())?;
        for ticket in tickets {
            let sent = Sent::from_reply(client.receive(ticket)?)?;
            assert!(sent.queue_offset >= end, "an acknowledged message was lost");
            end = sent.queue_offset + 1;
            sends.fetch_add(1, Relaxed);
        }
        client.receive(pull)
    };
    while round().is_ok() {}
    end
}

fn live(settings: Settings, ends: [u64; QUEUES], send_count: usize) -> [u64; QUEUES] {
    let store = settings.store_root.clone();
    let broker = Broker::start(settings).unwrap();
    let gateway = Gateway::start(
        &broker,
        rmq_gateway::Settings {
            idle_timeout: None,
            short_polling: None,
            requests: async_channel::bounded(1).0,
        },
    );
    let (listener, sends) = (TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap(), &AtomicUsize::new(0));
    thread::scope(|scope| {
        let clients: [_; QUEUES] = std::array::from_fn(|queue| {
            let client = Connection::connect(&listener.local_addr().unwrap().to_string(), PATIENCE).unwrap();
            let (socket, _) = listener.accept().unwrap();
            socket.set_nonblocking(true).unwrap();
            gateway.adopt(socket);
            scope.spawn(move || load(client, queue as u32, ends[queue], sends))
        });
        wait_until("sends", || sends.load(Relaxed) >= send_count);
        drop(broker);
        std::fs::File::open(store).unwrap().try_lock().expect("the store is free at once");
        clients.map(|client| client.join().unwrap())
    })
}

#[track_caller]
fn wait_until(what: &str, condition: impl Fn() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "waited in vain for {what}");
        thread::sleep(Duration::from_millis(1));
    }
}

fn count(folder: &str) -> usize {
    std::fs::read_dir(folder).unwrap().count()
}

#[test]
fn a_broker_that_is_dropped_under_load_leaves_nothing_behind() {
    let store = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (threads, descriptors) = (count("/proc/self/task"), count("/proc/self/fd"));
    let (mut ends, mut heap_bytes) = ([0; QUEUES], Vec::new());
    for life in 0..LIVES {
        let flush =
            if life % 3 == 2 { Flush::Async { interval: Duration::from_millis(5) } } else { Flush::Sync };
        // A long life comes to use huge pages.
        ends = live(settings(store.path(), flush), ends, if life == 4 { 300 } else { 2 * life });
        wait_until("the helper threads to end", || count("/proc/self/task") == threads);
        assert_eq!(count("/proc/self/fd"), descriptors, "descriptors after life {life}");
        heap_bytes.push(HEAP_BYTES.load(Relaxed));
    }
    assert!(heap_bytes[LIVES - 1] < heap_bytes[1] + (64 << 10), "the heap grows: {heap_bytes:?}");
}
