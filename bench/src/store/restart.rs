//! From the launch after `kill -9` to the first acknowledged send, on a large store and a small one.

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::json;

use super::{Part, messages_in};
use crate::harness::broker::{Broker, Recipe};
use crate::harness::peer::Peer;
use crate::harness::rounds::{in_turns, kill_points};
use crate::harness::terms::Terms;
use crate::harness::workload::flat_out;
use crate::load::admin::Admin;
use crate::load::{self, End, Run, SendPlan};
use crate::report::figure::{self, or_absent};
use crate::report::verdict::{Goal, Verdict};
use crate::report::{Findings, Table, median};

const BODY_BYTES: usize = 64 << 10;
const LARGE_BYTES: f64 = 5e9;
const SMALL_BYTES: f64 = 5e8;
const KILLS: usize = 21;
/// Each takes many seconds, of which the tail is a small part.
const PEER_KILLS: usize = 3;

#[derive(Serialize)]
struct Restarts {
    broker: &'static str,
    stored_bytes: Vec<f64>,
    first_send_us: Vec<f64>,
}

impl Restarts {
    fn median_us(&self) -> Option<f64> {
        median(self.first_send_us.iter().copied())
    }

    fn row(&self) -> Vec<String> {
        let times = self.first_send_us.iter().copied();
        vec![
            self.broker.into(),
            or_absent(median(self.stored_bytes.iter().map(|bytes| bytes / 1e6)), figure::number),
            self.first_send_us.len().to_string(),
            or_absent(self.median_us(), figure::time),
            or_absent(times.clone().reduce(f64::min), figure::time),
            or_absent(times.reduce(f64::max), figure::time),
        ]
    }
}

/// A broker that is filled, and then killed again and again.
struct Victim<'a> {
    recipe: Recipe<'a>,
    broker: Broker,
    points: Vec<f64>,
    restarts: Restarts,
}

impl<'a> Victim<'a> {
    fn fill(
        terms: &Terms,
        title: &'static str,
        recipe: Recipe<'a>,
        bytes: f64,
        kills: usize,
    ) -> Result<Self> {
        let (broker, bytes) = (Broker::launch(&terms.rig, &recipe)?, bytes * terms.scale);
        let restarts = Restarts { broker: title, stored_bytes: Vec::new(), first_send_us: Vec::new() };
        let mut victim = Self { recipe, broker, points: Vec::new(), restarts };
        victim.fill_to(bytes / 4.0)?;
        let segment_bytes = victim.broker.files().iter().map(|file| file.length_bytes).max();
        let span_bytes = bytes.min(segment_bytes.context("the store has no files")? as f64);
        victim.points = kill_points(bytes, span_bytes, kills, fastrand::f64());
        victim.fill_to(bytes - span_bytes / 2.0)?;
        victim.broker.home.settle();
        Ok(victim)
    }

    fn fill_to(&mut self, bytes: f64) -> Result<()> {
        let plan = SendPlan { in_flight: 16, ..flat_out(BODY_BYTES, self.messages_short_of(bytes)?) };
        let filled = load::send(&self.broker.target, &plan, "filling").and_then(Run::sound);
        self.broker.explain(filled).map(drop)
    }

    fn messages_short_of(&self, bytes: f64) -> Result<u64> {
        Ok(messages_in(bytes, &self.broker.target, BODY_BYTES).saturating_sub(self.stored_messages()?).max(1))
    }

    fn stored_messages(&self) -> Result<u64> {
        let mut admin = Admin::connect(self.broker.target.address)?;
        admin.ensure_topics(&self.broker.target)?;
        Ok(admin.stored_ranges(&self.broker.target)?.iter().map(|range| range.end - range.start).sum())
    }

    /// What was acknowledged between the last start and the kill must be there afterwards.
    fn kill_and_restart(&mut self) -> Result<()> {
        let answered = self.messages_short_of(self.points[self.restarts.first_send_us.len()])?;
        let plan = SendPlan { in_flight: 2, count: None, read_back: true, ..flat_out(BODY_BYTES, 0) };
        let target = self.broker.target.clone();
        let end = End::Cut { answered, cut: &mut || self.broker.server.kill() };
        let sent = load::send_until(&target, &plan, "", end);
        let sent = self.broker.explain(sent)?;
        let took = self.broker.restart(&self.recipe, |admin| admin.send_one(&target, BODY_BYTES))?;
        sent.read_back(&target)?.sound().context("after kill -9")?;
        let stored_bytes =
            self.stored_messages()? as f64 * load::record_bytes(&target.topic, BODY_BYTES) as f64;
        self.restarts.stored_bytes.push(stored_bytes);
        self.restarts.first_send_us.push(took.as_secs_f64() * 1e6);
        Ok(())
    }
}

fn ours(terms: &Terms) -> Result<[Restarts; 2]> {
    let kills = terms.runs_or(KILLS);
    let fill =
        |bytes| Victim::fill(terms, "rmq-shard SYNC_FLUSH", Recipe::ours(&terms.rig, &[])?, bytes, kills);
    let mut victims = [fill(LARGE_BYTES)?, fill(SMALL_BYTES)?];
    in_turns(2, kills).try_for_each(|side| victims[side].kill_and_restart())?;
    Ok(victims.map(|victim| victim.restarts))
}

fn theirs(terms: &Terms, peer: &Peer) -> Result<Restarts> {
    let names = peer.start_name_server(&terms.rig)?;
    let recipe = Recipe::peer(&terms.rig, peer, &names);
    let kills = terms.runs_or(KILLS).min(PEER_KILLS);
    let mut victim = Victim::fill(terms, "RocketMQ ASYNC_FLUSH", recipe, LARGE_BYTES, kills)?;
    (0..kills).try_for_each(|_| victim.kill_and_restart())?;
    Ok(victim.restarts)
}

pub(super) fn measure(terms: &Terms, without: &[Part]) -> Result<Findings> {
    let fetch = || Peer::fetch(&terms.rig.peer_cache, "--without peer");
    let peer = (!without.contains(&Part::Peer)).then(fetch).transpose()?;
    let [large, small] = ours(terms)?;
    let theirs = peer.as_ref().map(|peer| theirs(terms, peer)).transpose().context("the peer")?;
    let verdict = |label, base, goal| Verdict::new(label, [large.median_us(), base], goal, figure::time);
    let all: Vec<&Restarts> = [&small, &large].into_iter().chain(&theirs).collect();
    Ok(Findings {
        verdicts: vec![
            verdict(
                ("restart-us", "Restart with 5 GB stored, against 500 MB"),
                small.median_us(),
                Goal::AtMostTimes(1.5),
            ),
            verdict(
                ("restart-peer-us", "Restart with 5 GB stored, against RocketMQ"),
                theirs.as_ref().and_then(Restarts::median_us),
                Goal::AtMostOneIn(10.0),
            ),
        ],
        table: Some(Table {
            title: "Restart after kill -9".into(),
            note: "From the launch to the first acknowledged send. Messages are 64 KiB.".into(),
            columns: vec!["Broker", "MB stored", "Kills", "Median", "Shortest", "Longest"],
            text_columns: 1,
            rows: all.iter().map(|restarts| restarts.row()).collect(),
        }),
        setup: peer.iter().flat_map(Peer::describe).collect(),
        details: json!(all),
        ..Findings::default()
    })
}
