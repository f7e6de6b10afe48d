//! A secured DLedger group with every kind of message and protocol, under retention and faults, for as long as is asked.

mod flatness;
mod sample;

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use self::sample::Sample;
use crate::cluster::{BROKERS, Cluster, Shape};
use crate::history::{self, Entry, Event, Outcome};
use crate::load::{HISTORY, Load};
use crate::nemesis::{self, Fault, Nemesis};
use crate::network::Host;
use crate::support::files::any_file_holds;
use crate::support::security;
use crate::{first_seed, judge, new_folder, variable};

/// For this part of the run the master keeps its role, since a change of role frees most of what could have leaked.
const REIGN: f64 = 0.65;
/// How each body of the topic that keeps its messages for a second begins.
const FLEETING: &str = "fleeting-";

#[rustfmt::skip]
const STREAMS: [&str; 18] = [
    "batch", "batch-queue", "ordered", "timer", "delay", "transaction", "retry", "dead", "light",
    "grpc", "grpc-fifo", "grpc-timer", "grpc-transaction", "priority", "lite", "mqtt", "mqtt-shared", "mqtt-stored",
];

#[test]
fn everything_at_once_loses_nothing_and_stays_flat() {
    security::turn_on();
    let (length, seed) = (Duration::from_secs(variable("SOAK_SECONDS").unwrap_or(6)), first_seed());
    let folder = new_folder("Soak", seed);
    let cluster = Cluster::start(Shape::DLedger, &folder, &settings(length));
    let load = Load::start(&cluster, &folder, ("soak", "nemesis.Soak"), seed);
    let nemesis = Nemesis::new(cluster, load, seed);
    let history = folder.join(HISTORY);
    let mut soak = Soak { nemesis, history, began: Instant::now(), length, samples: Vec::new() };
    soak.play();

    let Soak { mut nemesis, history, samples, .. } = soak;
    let stores = BROKERS.map(|host| nemesis.cluster.server(host).store());
    let holder = || stores.iter().find(|store| any_file_holds(store, FLEETING));
    let stored = nemesis.wait(|_| holder().ok_or("no file holds a fleeting message".into()));
    let finished = nemesis.finish();
    let erased =
        nemesis.wait(|_| holder().map_or(Ok(()), |store| Err(format!("{store:?} keeps expired messages"))));
    println!("{} faults, {} failovers", samples.len() + 1, nemesis.failovers);
    drop(nemesis);

    let growth = flatness::report(&samples, length);
    let text = fs::read_to_string(history).unwrap();
    let history = history::parse(&text);
    println!("{}", judge(&history, stored.and(finished).and(erased), 1));
    count_streams(&history);
    assert!(growth.is_empty(), "nothing was lost, but these have grown: {growth:?}");
    fs::remove_dir_all(folder).unwrap();
}

/// The limit on size is reached in about two minutes, and leaves readers at least one.
fn settings(length: Duration) -> String {
    let kept_mib = (length.as_secs() / 10).clamp(32, 64);
    let erase_delay_ms = (length.as_millis() / 100).clamp(1000, 20_000);
    format!(
        "authorizationEnabled=true\nauditEnable=true\ngrpcBindAddress=0.0.0.0\nminInvisibleTimeMillsForRecv=1000\n\
         enableMqtt=true\nmqttBindAddress=0.0.0.0\n\
         logRetentionBytes={kept_mib}MiB\nmessageEraseDelay={erase_delay_ms}\nlogFlushInterval=1000\n\
         compactionScheduleInternal=2000\n\
         transactionTimeOut=1000\ntransactionCheckInterval=1000\ntransactionCheckMax=1000\n"
    )
}

struct Soak {
    nemesis: Nemesis,
    history: PathBuf,
    began: Instant,
    length: Duration,
    samples: Vec<Sample>,
}

impl Soak {
    /// The first master, the elder, is never killed until the last sample is taken.
    fn play(&mut self) {
        use Fault::*;
        let elder = self.nemesis.master;
        let victim = self.follower_other_than(elder);
        println!("{}", Sample::HEADING);
        self.until(self.length.mul_f64(REIGN), |soak| {
            let faults = [KillFollower, StopFollower, PauseFollower, IsolateFollower, WipeFollower];
            (soak.nemesis.random.choice(faults).unwrap(), victim)
        });
        self.until(self.length, |soak| {
            let spares_elder = |fault: &Fault| match fault {
                Pause | Isolate | Unplug | Mute | Deafen => true,
                KillAll | KillTwice | KillWithRaftLeader => false,
                _ => soak.nemesis.master != elder,
            };
            let faults = Vec::from_iter(nemesis::deck(Shape::DLedger).into_iter().filter(spares_elder));
            (soak.nemesis.random.choice(faults).unwrap(), soak.follower_other_than(elder))
        });
        self.nemesis.inflict(KillAll, victim);
    }

    fn follower_other_than(&self, elder: Host) -> Host {
        BROKERS.into_iter().find(|&host| host != elder && host != self.nemesis.master).unwrap()
    }

    /// A calm, its sample and a fault, at least once.
    fn until(&mut self, end: Duration, choose: impl Fn(&mut Self) -> (Fault, Host)) {
        loop {
            let sample = self.stay_calm();
            let (fault, follower) = choose(self);
            println!("{sample}  {fault:?}");
            self.samples.push(sample);
            self.nemesis.inflict(fault, follower);
            if self.began.elapsed() >= end {
                return;
            }
        }
    }

    fn stay_calm(&mut self) -> Sample {
        self.nemesis.mark("calm");
        let start = fs::metadata(&self.history).unwrap().len();
        std::thread::sleep((self.length / 30).clamp(Duration::from_secs(2), Duration::from_secs(20)));
        self.nemesis.mark("sampled");
        Sample::take(self.began.elapsed(), &mut self.nemesis, &self.history, start)
    }
}

fn count_streams(history: &[Entry]) {
    let mut counts = BTreeMap::<_, usize>::new();
    for entry in history.iter().filter(|entry| entry.outcome == Outcome::Ok) {
        if let Event::Put { stream, .. } = entry.event {
            *counts.entry(stream).or_default() += 1;
        }
    }
    println!("acknowledged and delivered in the streams: {counts:?}");
    assert_eq!(Vec::from_iter(STREAMS.into_iter().filter(|stream| !counts.contains_key(stream))), [""; 0]);
}
