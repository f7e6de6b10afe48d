//! `kill -9` under load, again and again on one store.
//!
//! Each store's seed is printed. `CRASH_SEED=N` replays its choices (the kernel's timing still
//! varies), and `CRASH_STORES=N` lengthens the run to N stores a test.

mod ledger;
mod load;

use std::io::ErrorKind;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use ledger::Ledger;
use load::{consume, create_topics, produce};

use crate::remoting::{connect, start_with_topic};
use crate::support::PATIENCE;
use crate::support::broker::Broker;

const PRODUCERS: u64 = 2;
const KILLS_UNDER_LOAD: u64 = 8;
const SEGMENT_BYTES: usize = 1 << 20;

crate::on_one_and_two_shards!(sync_flush_loses_nothing_to_kills, async_flush_loses_nothing_to_kills);

fn sync_flush_loses_nothing_to_kills(shards: usize) {
    torment(shards, "SYNC_FLUSH");
}

fn async_flush_loses_nothing_to_kills(shards: usize) {
    torment(shards, "ASYNC_FLUSH");
}

fn torment(shards: usize, flush: &str) {
    let setting = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let first_seed = setting("CRASH_SEED").unwrap_or_else(|| fastrand::u32(..).into());
    for seed in (first_seed..).take(setting("CRASH_STORES").unwrap_or(1) as usize) {
        println!("CRASH_SEED={seed}");
        let broker = Broker::new(shards)
            .set("flushDiskType", flush)
            .set("mappedFileSizeCommitLog", SEGMENT_BYTES)
            .set("maxMessageSize", SEGMENT_BYTES / 4);
        torment_one_store(broker, &mut Rng::with_seed(seed));
    }
}

fn torment_one_store(mut broker: Broker, rng: &mut Rng) {
    // A guess, until a start has been timed.
    let mut start_up = Duration::from_millis(40);
    kill_during_start(&mut broker, start_up, rng);
    let (mut broker, _) = start_with_topic(broker);
    let ledger = Mutex::new(Ledger::default());
    for round in 0..KILLS_UNDER_LOAD {
        // Every third round is short, to die soon after a recovery; the others cross segments.
        let bytes = rng.usize(if round % 3 == 2 { 1..50_000 } else { SEGMENT_BYTES..3 * SEGMENT_BYTES });
        kill_under_load(&mut broker, &ledger, round, bytes, rng);
        for _ in 0..rng.u32(..3) {
            kill_during_start(&mut broker, start_up, rng);
        }
        let launched = Instant::now();
        broker.start();
        start_up = launched.elapsed();
        // Sometimes the next load meets the broker first.
        if rng.bool() || round == KILLS_UNDER_LOAD - 1 {
            ledger.lock().unwrap().audit(&mut connect(&broker));
        }
    }
    let ledger = ledger.into_inner().unwrap();
    assert!(ledger.commits.iter().any(|commit| commit.acknowledged > 0), "the consumer never committed");
}

fn kill_during_start(broker: &mut Broker, start_up: Duration, rng: &mut Rng) {
    broker.launch();
    thread::sleep(start_up.mul_f64(rng.f64()));
    broker.kill();
}

/// Kills the broker once it has acknowledged `bytes` more.
fn kill_under_load(broker: &mut Broker, ledger: &Mutex<Ledger>, round: u64, bytes: usize, rng: &mut Rng) {
    let goal = ledger.lock().unwrap().acknowledged_bytes + bytes;
    let reached = || ledger.lock().is_ok_and(|ledger| ledger.acknowledged_bytes >= goal);
    thread::scope(|scope| {
        let mut clients = Vec::new();
        for producer in 0..PRODUCERS {
            let (connection, rng) = (connect(broker), rng.fork());
            clients.push(scope.spawn(move || produce(connection, ledger, round * PRODUCERS + producer, rng)));
        }
        let (consumer, administrator) = (connect(broker), connect(broker));
        clients.push(scope.spawn(move || consume(consumer, ledger)));
        clients.push(scope.spawn(move || create_topics(administrator, ledger, round)));

        let deadline = Instant::now() + PATIENCE;
        while !reached() && Instant::now() < deadline && !clients.iter().any(|client| client.is_finished()) {
            thread::sleep(Duration::from_micros(200));
        }
        thread::sleep(Duration::from_micros(rng.u64(..3000)));
        let left_early = clients.iter().any(|client| client.is_finished());
        broker.kill();
        for client in clients {
            let Err(error) = client.join().unwrap();
            assert_ne!(error.kind(), ErrorKind::WouldBlock, "the broker stopped answering");
        }
        assert!(!left_early, "the broker closed a connection before it was killed");
        assert!(reached(), "the broker stopped acknowledging");
    });
}
