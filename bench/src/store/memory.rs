//! Peak memory under a small budget, with 5 GB written and read back.

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use super::{BUDGET_MIB, budget_setting, filling, messages_in};
use crate::harness::broker::{Broker, Recipe};
use crate::harness::terms::Terms;
use crate::load::{self, End, Run, SendPlan};
use crate::machine;
use crate::report::verdict::{Goal, Verdict};
use crate::report::{Findings, Measurement, Table, figure};

const STORED_BYTES: f64 = 5e9;

#[derive(Serialize)]
struct Usage {
    after: &'static str,
    peak_mib: f64,
    anonymous_mib: f64,
    mapped_files_mib: f64,
}

impl Usage {
    fn of(broker: &Broker, after: &'static str) -> Result<Self> {
        let mib = |key| machine::process_mib(broker.server.pid(), key);
        Ok(Self {
            after,
            peak_mib: mib("VmHWM")?,
            anonymous_mib: mib("RssAnon")?,
            mapped_files_mib: mib("RssFile")?,
        })
    }

    fn row(&self) -> Vec<String> {
        let figures = [self.peak_mib, self.anonymous_mib, self.mapped_files_mib].map(figure::mebibytes);
        std::iter::once(self.after.into()).chain(figures).collect()
    }
}

pub fn measure(terms: &Terms) -> Result<Findings> {
    let recipe = Recipe::ours(&terms.rig, &[budget_setting()])?;
    let (run, usages) = Broker::on_fresh(&terms.rig, &recipe, |broker| write_and_read(terms, broker))?;
    let label = ("peak-mib", "Peak memory with 5 GB written and read, against the budget");
    let figures = [Some(usages[1].peak_mib), Some(BUDGET_MIB as f64)];
    Ok(Findings {
        verdicts: vec![Verdict::new(label, figures, Goal::AtMostTimes(1.0), figure::mebibytes)],
        table: Some(Table {
            title: "Memory".into(),
            note: "The peak is the resident total since the launch. The other two are what is resident then."
                .into(),
            columns: vec!["After", "Peak", "Anonymous", "Mapped files"],
            text_columns: 1,
            rows: usages.iter().map(Usage::row).collect(),
        }),
        measurements: vec![Measurement::new(
            ("memory", "1 KiB, 4,096 in flight"),
            ("ours", "rmq-shard"),
            vec![run],
        )],
        details: json!(usages),
        ..Findings::default()
    })
}

fn write_and_read(terms: &Terms, broker: &Broker) -> Result<(Run, [Usage; 2])> {
    let target = &broker.target;
    let plan = SendPlan { read_back: true, ..filling(messages_in(STORED_BYTES * terms.scale, target, 1024)) };
    let sent = load::send_until(target, &plan, "writing", End::AsPlanned)?;
    let written = Usage::of(broker, "Writing")?;
    let run = sent.read_back(target)?.sound()?;
    Ok((run, [written, Usage::of(broker, "Reading back")?]))
}
