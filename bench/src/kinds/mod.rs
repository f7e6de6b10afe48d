//! Measures transactions, POP and timers: their rates beside Apache RocketMQ's, and what waiting timers cost.

mod loads;
mod pending;

use anyhow::Result;
use loads::Load;

use crate::harness::duel::{Duels, strays_table};
use crate::harness::terms::{DuelOptions, chosen};
use crate::report::Report;

const BODY_BYTES: usize = 128;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Row {
    Transactions,
    Pop,
    Timers,
    TimerError,
    Pending,
}

#[derive(clap::Args)]
pub struct Options {
    /// Run only these rows [default: all]
    #[arg(long, value_delimiter = ',', value_name = "ROWS")]
    only: Vec<Row>,
    #[command(flatten)]
    terms: DuelOptions,
}

pub fn run(options: &Options) -> Result<Report> {
    let rows = chosen(&options.only);
    let terms = options.terms.resolve(rows != [Row::Pending])?;
    let peer = terms.fetch_peer()?;
    let mut report = terms.begin("Transactions, POP and timers", peer.as_ref())?;
    let mut duels = Duels::new(&terms, peer.as_ref());
    report.add_rows(rows, |row| match row {
        Row::Transactions => duels.measure(Load::Transactions),
        Row::Pop => duels.measure(Load::Pop),
        Row::Timers => duels.measure(Load::Timers),
        Row::TimerError => duels.measure(Load::TimerError),
        Row::Pending => {
            duels.stop_peer();
            pending::measure(&terms)
        }
    })?;
    report.summary.push(strays_table(&report.measurements));
    let note = "Each broker has one core. rmq-shard syncs before it acknowledges (SYNC_FLUSH), and RocketMQ does \
                not (ASYNC_FLUSH). Unless a row says otherwise, it is set against RocketMQ.";
    Ok(report.settle_targets(["rmq-shard", "Against"], note))
}
