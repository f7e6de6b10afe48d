//! With 10,000 topics and 1,000 groups: how long each page takes, and what it does to a lone send meanwhile.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;

use super::watcher::{CONSOLE_POLL, Looks};
use crate::harness::broker::{Broker, Recipe};
use crate::harness::http::{self, METRICS};
use crate::harness::rounds::in_turns;
use crate::harness::terms::Terms;
use crate::harness::workload::{Workload, flat_out};
use crate::interrupt;
use crate::latency::Latency;
use crate::load::admin::Admin;
use crate::load::{self, Run, SendPlan, Target};
use crate::report::figure::{self, ABSENT, or_absent};
use crate::report::{Findings, Table};

const TOPICS: f64 = 10_000.0;
const TOPICS_PER_GROUP: usize = 10;
const QUEUES: usize = 4;
const ROUNDS: usize = 3;
const RUN_SECONDS: f64 = 1.5;
/// More often than anybody would, so that every run has several.
const PERIOD: Duration = Duration::from_millis(500);

struct Page {
    title: &'static str,
    paths: Vec<String>,
    first: Looks,
    looks: Looks,
    sends: Vec<Latency>,
}

fn group_name(number: usize) -> String {
    format!("Readers{number:04}")
}

/// Each of the console's has the calls that it makes when it opens.
const PAGES: [(&str, &[&str]); 14] = [
    ("Nobody looking", &[]),
    ("A scrape", &[METRICS]),
    ("Overview", &CONSOLE_POLL),
    ("Topics", &["/api/v1/topics?sort=rate"]),
    ("A topic", &["/api/v1/topics/TOPIC"]),
    ("Groups", &["/api/v1/groups?sort=trouble"]),
    ("A group", &["/api/v1/groups/GROUP"]),
    ("A group's queues", &["/api/v1/groups/GROUP/topics/TOPIC"]),
    ("Messages", &["/api/v1/topics?show=own&limit=20", "/api/v1/topics/TOPIC/messages"]),
    ("A message's story", &["/api/v1/messages/ID"]),
    ("Transactions and timers", &["/api/v1/transactions", "/api/v1/timers"]),
    ("Dead letters", &["/api/v1/dead-letters"]),
    ("Users and roles", &["/api/v1/subjects"]),
    ("Audit and alerts", &["/api/v1/audit", "/api/v1/alerts"]),
];

fn pages(http: SocketAddr, topic: &str) -> Result<Vec<Page>> {
    let message = http::json(http, &format!("/api/v1/topics/{topic}/queues/0/0"))?;
    let (id, group) = (message["id"].as_str().context("a message without an id")?, group_name(0));
    let page = |(title, paths): (_, &[&str])| {
        let fill = |path: &&str| path.replace("ID", id).replace("TOPIC", topic).replace("GROUP", &group);
        let (first, looks, sends) = Default::default();
        Page { title, paths: paths.iter().map(fill).collect(), first, looks, sends }
    };
    Ok(PAGES.map(page).into())
}

pub fn measure(terms: &Terms) -> Result<Findings> {
    let mut broker = Broker::launch(&terms.rig, &Recipe::ours(&terms.rig, &[])?)?;
    let http = broker.http()?;
    let group_count = (TOPICS * terms.scale) as usize / TOPICS_PER_GROUP;
    let topics = Some(group_count * TOPICS_PER_GROUP);
    let crowd = Target { topic: "Crowd".into(), topics, queues: QUEUES, ..broker.target.clone() };
    broker.explain(furnish(&crowd, group_count))?;

    let mut pages = pages(http, &crowd.part(0).topic)?;
    for page in pages.iter_mut().filter(|page| !page.paths.is_empty()) {
        page.first.once(http, &page.paths)?;
    }
    let plan = SendPlan { read_back: false, ..Workload::OneInFlight.sends(RUN_SECONDS * terms.scale) };
    for index in in_turns(pages.len(), terms.runs_or(ROUNDS)) {
        let Page { title, paths, looks, sends, .. } = &mut pages[index];
        let run = looks
            .during((http, paths), PERIOD, || load::send(&broker.target, &plan, title).and_then(Run::sound));
        sends.push(broker.explain(run).context(*title)?.latency);
    }
    let details = pages.iter().map(|Page { title, paths, first, looks, sends }| {
        let sends = Latency::merged(sends);
        json!({ "page": title, "paths": paths, "bytes": looks.bytes, "first": first.times, "times": looks.times, "sends": sends })
    });
    Ok(Findings {
        table: Some(table(&pages, group_count)),
        details: details.collect(),
        ..Findings::default()
    })
}

/// Every queue gets two messages, and a group that has consumed one of them.
fn furnish(crowd: &Target, group_count: usize) -> Result<()> {
    load::send(crowd, &flat_out(128, 2 * crowd.all_queues() as u64), "filling the topics")?.sound()?;
    let mut admin = Admin::of(crowd)?;
    for number in 0..group_count {
        interrupt::check()?;
        let group = group_name(number);
        admin.put_named_group(&group)?;
        for topic in (number * TOPICS_PER_GROUP..).take(TOPICS_PER_GROUP).map(|topic| crowd.part(topic)) {
            (0..QUEUES).try_for_each(|queue| admin.set_offset_of(&group, &topic, queue, 1))?;
        }
    }
    Ok(())
}

fn table(pages: &[Page], group_count: usize) -> Table {
    let row = |Page { title, paths, first, looks, sends }: &Page| {
        let size = if paths.is_empty() {
            ABSENT.into()
        } else {
            format!("{} kB", figure::number(looks.bytes as f64 / 1e3))
        };
        let sends = Latency::merged(sends);
        let times = [
            (&first.times, 1.0),
            (&looks.times, 0.5),
            (&looks.times, 1.0),
            (&sends, 0.5),
            (&sends, 0.999),
            (&sends, 1.0),
        ];
        let times = times.map(|(times, quantile)| or_absent(times.micros_at(quantile), figure::time));
        [title.to_string(), size].into_iter().chain(times).collect()
    };
    let [topics, groups] =
        [group_count * TOPICS_PER_GROUP, group_count].map(|count| figure::count(count as u64));
    Table {
        title: format!("{topics} topics and {groups} groups"),
        note: "Each page is asked for twice a second, while one 1 KiB send at a time is in flight.".into(),
        columns: vec![
            "Page",
            "Size",
            "First",
            "Median",
            "Slowest",
            "Send, p50",
            "Send, p99.9",
            "Send, worst",
        ],
        text_columns: 1,
        rows: pages.iter().map(row).collect(),
    }
}
