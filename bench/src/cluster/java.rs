//! How long an official Java producer, with no setting changed, goes without an acknowledged send.

use std::fs;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use rustix::process::Signal;
use serde_json::json;

use crate::harness::group::{Group, Side};
use crate::harness::peer::{Peer, VERSION};
use crate::harness::process::{LAUNCH_MAX, OUTPUT, Scratch, Server};
use crate::harness::terms::Terms;
use crate::harness::workload::TOPIC;
use crate::interrupt;
use crate::report::figure::{self, or_absent};
use crate::report::{Findings, Table, median};

const SOURCE: &str = include_str!("../../peer/Producers.java");
/// For each group, with their route polls spread evenly over the client's 30 s.
const PRODUCERS: usize = 6;
/// The groups share a core, so their elections are kept apart.
const FAULT_SPACING: Duration = Duration::from_secs(4);
/// An acknowledgement this long after a fault cannot be from a master that is still stopping.
const AFTERMATH_MS: u64 = 15_000;

#[derive(Clone, Copy)]
enum Fault {
    Freeze,
    Kill,
    Restart,
    Stop,
}

/// Each strikes a group of its own.
const FAULTS: [(Fault, &str, &str); 4] = [
    (Fault::Freeze, "freeze", "Frozen"),
    (Fault::Kill, "kill", "Killed"),
    (Fault::Restart, "restart", "Killed and restarted at once"),
    (Fault::Stop, "stop", "Stopped with SIGTERM"),
];

/// The JVM with every group's producers.
struct Producers {
    server: Server,
    home: Scratch,
    count: usize,
}

impl Producers {
    fn start(terms: &Terms, client: &Peer, groups: &[Group]) -> Result<Self> {
        let (home, count) = (Scratch::create(&terms.rig.data)?, terms.runs_or(PRODUCERS));
        let source = home.path().join("Producers.java");
        fs::write(&source, SOURCE)?;
        let mut command = client.client_command(&source, home.path());
        command.args([TOPIC, &count.to_string()]);
        command.args(groups.iter().map(|group| group.names.address.to_string()));
        let server = Server::spawn(command, &[terms.rig.load_core], home.path().join(OUTPUT))?;
        Ok(Self { server, home, count })
    }

    /// Waits until each of the group's producers has had an acknowledgement after `after_ms`, and returns
    /// the times of all that each has had.
    fn await_acks(&mut self, group: usize, after_ms: u64) -> Result<Vec<Vec<u64>>> {
        let started = Instant::now();
        loop {
            let output = fs::read(self.home.path().join(OUTPUT))?;
            let acks = acks_in(&String::from_utf8_lossy(&output), group, self.count);
            let stuck = acks.iter().filter(|times| times.last().is_none_or(|&last| last <= after_ms)).count();
            if stuck == 0 {
                return Ok(acks);
            }
            interrupt::check()?;
            self.server.ensure_running()?;
            ensure!(started.elapsed() < LAUNCH_MAX, "{stuck} Java producers have no send acknowledged");
            std::thread::sleep(Duration::from_millis(500));
        }
    }
}

pub fn measure(terms: &Terms, client: &Peer) -> Result<Findings> {
    let groups = FAULTS.iter().map(|_| Group::launch(&terms.rig, Side::Ours));
    let mut groups = groups.collect::<Result<Vec<_>>>()?;
    let mut producers = Producers::start(terms, client, &groups)?;
    for (index, group) in groups.iter().enumerate() {
        group.explain(producers.await_acks(index, 0))?;
    }
    eprintln!("  the producers are sending");
    // Or the faults would always come at the same point between two producers' polls.
    std::thread::sleep(Duration::from_millis(fastrand::u64(..5000)));
    let mut struck_ms = Vec::new();
    for (group, (fault, ..)) in groups.iter_mut().zip(FAULTS) {
        struck_ms.push(strike(group, fault)?);
        std::thread::sleep(FAULT_SPACING);
    }

    let (mut rows, mut details) = (Vec::new(), json!({}));
    for (index, (_, name, title)) in FAULTS.into_iter().enumerate() {
        let acks = groups[index].explain(producers.await_acks(index, struck_ms[index] + AFTERMATH_MS))?;
        let gaps: Vec<f64> =
            acks.iter().map(|times| longest_gap_ms(times, struck_ms[index]) as f64 * 1e3).collect();
        let all = || gaps.iter().copied();
        let figures = [median(all()), all().reduce(f64::min), all().reduce(f64::max)];
        let figures = figures.map(|micros| or_absent(micros, figure::time));
        eprintln!("  {title}: {}", figures[0]);
        rows.push([title.into(), gaps.len().to_string()].into_iter().chain(figures).collect());
        details[name] = json!({ "gaps_us": gaps });
    }
    Ok(Findings {
        table: Some(Table {
            title: "The gap that a Java producer sees".into(),
            note: format!(
                "The longest time between two acknowledged sends, on rmq-shard. The client is {VERSION} with its \
                 defaults, so it asks for the route every 30 s."
            ),
            columns: vec!["The master is", "Producers", "Median", "Shortest", "Longest"],
            text_columns: 1,
            rows,
        }),
        details,
        ..Findings::default()
    })
}

/// Returns the time of the fault, by the wall clock that the producers also read.
fn strike(group: &mut Group, fault: Fault) -> Result<u64> {
    let master = group.await_whole()?;
    let now_ms = SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as u64;
    match fault {
        Fault::Freeze => group.signal(master, Signal::STOP)?,
        Fault::Kill => group.signal(master, Signal::KILL)?,
        Fault::Restart => group.restart(master)?,
        Fault::Stop => group.signal(master, Signal::TERM)?,
    }
    Ok(now_ms)
}

/// By producer. The JVM's own lines, and a last one that is still being written, are passed over.
fn acks_in(output: &str, group: usize, producers: usize) -> Vec<Vec<u64>> {
    let (prefix, mut acks) = (format!("ack {group} "), vec![Vec::new(); producers]);
    let parse = |line: &str| {
        let (producer, time_ms) = line.strip_prefix(&prefix)?.strip_suffix('\n')?.split_once(' ')?;
        Some((
            producer.parse::<usize>().ok().filter(|&producer| producer < producers)?,
            time_ms.parse().ok()?,
        ))
    };
    output
        .split_inclusive('\n')
        .filter_map(parse)
        .for_each(|(producer, time_ms)| acks[producer].push(time_ms));
    acks
}

/// Among the gaps that end after the fault.
fn longest_gap_ms(acks_ms: &[u64], struck_ms: u64) -> u64 {
    let gaps = acks_ms.windows(2).filter(|pair| pair[1] > struck_ms);
    gaps.map(|pair| pair[1].saturating_sub(pair[0])).max().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_lines_of_the_group_count() {
        let output = "WARNING: x\nack 1 0 100\nack 0 0 150\nack 1 1 170\nack 1 9 180\nack 1 0 200\nack 1 1 2";
        assert_eq!(acks_in(output, 1, 2), [vec![100, 200], vec![170]]);
    }

    #[test]
    fn the_gap_may_begin_before_or_after_the_fault_but_must_end_after_it() {
        assert_eq!(longest_gap_ms(&[0, 900, 950, 1400, 1450], 1000), 450);
        assert_eq!(longest_gap_ms(&[950, 1010, 1060, 1700], 1000), 640);
    }
}
