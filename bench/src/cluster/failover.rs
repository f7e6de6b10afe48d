//! From the loss of a busy master to the first send that another member acknowledges.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use serde_json::json;

use super::BODY_BYTES;
use crate::harness::group::{Group, Side};
use crate::harness::peer::Peer;
use crate::harness::terms::Terms;
use crate::harness::workload::{TOPIC, flat_out};
use crate::interrupt;
use crate::load::admin::Admin;
use crate::load::{self, End, SendPlan};
use crate::report::figure::{self, or_absent};
use crate::report::verdict::{Goal, Verdict};
use crate::report::{Findings, Table, median, printable};

const POLL_EVERY: Duration = Duration::from_millis(10);
const FAILOVER_MAX: Duration = Duration::from_secs(90);
/// Sends before a fault. Ours replays its open segment when it changes role, so they span one segment.
const OUR_SENDS: Range<u64> = 10_000..66_000;
const PEER_SENDS: Range<u64> = 1_000..4_000;

#[derive(Clone, Copy)]
pub enum Fault {
    Kill,
    Freeze,
}

impl Fault {
    /// The peer's take several times as long.
    fn repeats(self, side: Side) -> usize {
        match (self, side) {
            (Self::Kill, Side::Ours) => 9,
            (Self::Freeze, Side::Ours) => 5,
            (_, Side::Peer(_)) => 3,
        }
    }

    fn verdicts(self, ours: Option<f64>, theirs: Option<f64>) -> Vec<Verdict> {
        let verdict = |label, base, goal| Verdict::new(label, [ours, base], goal, figure::time);
        let under = |label, seconds: f64| verdict(label, Some(seconds * 1e6), Goal::AtMostTimes(1.0));
        match self {
            Self::Kill => vec![
                under(("kill-us", "Master killed to first send, against the limit"), 2.0),
                verdict(
                    ("kill-peer-us", "Master killed to first send, against RocketMQ"),
                    theirs,
                    Goal::AtMostOneIn(2.0),
                ),
            ],
            Self::Freeze => vec![under(("freeze-us", "Master frozen to first send, against the limit"), 5.0)],
        }
    }
}

/// Times count from the fault.
#[derive(serde::Serialize)]
struct Failover {
    /// Until the route first named another master.
    routed_us: f64,
    acknowledged_us: f64,
    /// Of the messages that the old master acknowledged, those that the new one lacks or has altered.
    lost: u64,
}

pub fn measure(terms: &Terms, peer: Option<&Peer>, fault: Fault) -> Result<Findings> {
    let (mut ours, mut theirs, mut setup) = (Vec::new(), Vec::new(), Vec::new());
    if let Some(side) = peer.map(Side::Peer) {
        // A peer's member that cannot rejoin is not what is measured, so it gets one more group.
        if let Err(error) = series(terms, side, fault, &mut theirs) {
            interrupt::check()?;
            eprintln!("  starting the peer afresh: {}", printable(&format!("{error:#}")));
            setup.push(("RocketMQ's group was started afresh".into(), format!("{error:#}")));
            series(terms, side, fault, &mut theirs).context("the peer")?;
        }
    }
    series(terms, Side::Ours, fault, &mut ours)?;
    let mut rows = vec![row(Side::Ours, &ours)];
    rows.extend(peer.map(|peer| row(Side::Peer(peer), &theirs)));
    let middle = |failovers: &[Failover]| median(failovers.iter().map(|failover| failover.acknowledged_us));
    Ok(Findings {
        verdicts: fault.verdicts(middle(&ours), middle(&theirs)),
        table: Some(Table {
            title: match fault {
                Fault::Kill => "Master killed".into(),
                Fault::Freeze => "Master frozen".into(),
            },
            note: "From the signal to the first acknowledged send, by a client that asks for the route every 10 ms."
                .into(),
            columns: vec!["Broker", "Failovers", "Median", "Shortest", "Longest", "New route, median", "Lost"],
            text_columns: 1,
            rows,
        }),
        setup,
        details: json!({ "ours": ours, "peer": theirs }),
        ..Findings::default()
    })
}

/// Completes `failovers`, on one group. The old master comes back between them.
fn series(terms: &Terms, side: Side, fault: Fault, failovers: &mut Vec<Failover>) -> Result<()> {
    let mut group = Group::launch(&terms.rig, side)?;
    let is_ours = matches!(side, Side::Ours);
    let mut fallen = None;
    while failovers.len() < terms.runs_or(fault.repeats(side)) {
        match (fallen, fault) {
            (Some(member), Fault::Kill) => group.restart(member)?,
            (Some(member), Fault::Freeze) => group.signal(member, Signal::CONT)?,
            (None, _) => {}
        }
        let master = *fallen.insert(group.await_whole()?);
        let sends = fastrand::u64(if is_ours { OUR_SENDS } else { PEER_SENDS }) as f64 * terms.scale;
        let failover = group.explain(fail_over(&group, master, fault, sends as u64))?;
        eprintln!("  {}: {}", side.label().1, figure::time(failover.acknowledged_us));
        ensure!(!is_ours || failover.lost == 0, "rmq-shard lost {} acknowledged messages", failover.lost);
        failovers.push(failover);
    }
    Ok(())
}

fn fail_over(group: &Group, master: usize, fault: Fault, sends: u64) -> Result<Failover> {
    let signal = match fault {
        Fault::Kill => Signal::KILL,
        Fault::Freeze => Signal::STOP,
    };
    let mut names = Admin::connect(group.names.address)?;
    let mut struck = None;
    let cut = &mut || struck = Some((Instant::now(), group.signal(master, signal)));
    let plan = SendPlan { count: None, read_back: true, ..flat_out(BODY_BYTES, 0) };
    let sent = load::send_until(&group.target(master), &plan, "", End::Cut { answered: sends, cut })?;
    let (struck, signalled) = struck.context("the sends ended before the fault")?;
    signalled?;

    let mut routed = None;
    let heir = loop {
        let attempt = other_master(group, &mut names, master).and_then(|heir| {
            routed.get_or_insert_with(|| struck.elapsed());
            group.admin(heir)?.send_one(&group.target(heir), BODY_BYTES).map(|()| heir)
        });
        if attempt.is_ok() || struck.elapsed() > FAILOVER_MAX {
            break attempt.with_context(|| format!("no member took over from n{master}"))?;
        }
        interrupt::check()?;
        std::thread::sleep(POLL_EVERY);
    };
    let acknowledged = struck.elapsed();
    let check = sent.read_back(&group.target(heir))?.read_back.context("nothing was read back")?;
    Ok(Failover {
        routed_us: routed.unwrap_or(acknowledged).as_secs_f64() * 1e6,
        acknowledged_us: acknowledged.as_secs_f64() * 1e6,
        lost: check.missing + check.altered,
    })
}

/// A send to the fallen master would get no answer, so the client does not wait for one.
fn other_master(group: &Group, names: &mut Admin, fallen: usize) -> Result<usize> {
    let route = names.route(TOPIC)?;
    let master = route.get(&0).and_then(|&address| group.member_at(address));
    master.filter(|&master| master != fallen).with_context(|| format!("the route is {route:?}"))
}

fn row(side: Side, failovers: &[Failover]) -> Vec<String> {
    let times = || failovers.iter().map(|failover| failover.acknowledged_us);
    let routed = median(failovers.iter().map(|failover| failover.routed_us));
    let figures = [median(times()), times().reduce(f64::min), times().reduce(f64::max), routed];
    [side.label().1.into(), failovers.len().to_string()]
        .into_iter()
        .chain(figures.map(|micros| or_absent(micros, figure::time)))
        .chain([figure::count(failovers.iter().map(|failover| failover.lost).sum())])
        .collect()
}
