//! `rmq-shard import`, which makes a store of ours from a stopped Apache RocketMQ store.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Args;
use rmq_import::{Findings, Phase, Plan, Source};

use super::{BrokerFlags, parse_assignment, printable};
use crate::config;

const REDRAW_INTERVAL: Duration = Duration::from_millis(200);
const LOG_INTERVAL: Duration = Duration::from_secs(10);
const MIB: f64 = (1 << 20) as f64;

#[derive(Args)]
pub struct Import {
    /// RocketMQ's storePathRootDir, which is only read
    #[arg(long, value_name = "STORE")]
    from: PathBuf,
    /// The folders of RocketMQ's storePathCommitLog, if it set any
    #[arg(long, value_name = "FOLDER,...", value_delimiter = ',')]
    commit_log: Vec<PathBuf>,
    /// Read the whole source and say what would be carried, but write nothing
    #[arg(long)]
    dry_run: bool,
    /// Import what can be carried, even if something cannot
    #[arg(long)]
    allow_loss: bool,
    /// The cores that the new broker will run on, one for each shard [default: all that the process may use]
    #[arg(long, value_name = "LIST")]
    cores: Option<String>,
    /// The new broker's broker.conf, whose storePathRootDir is where the import goes
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Override one key of the file; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_assignment)]
    set: Vec<(String, String)>,
}

impl Import {
    /// `flags` are those before the command, so that the broker's own command line can be used as it is.
    pub fn run(self, mut flags: BrokerFlags) -> Result<()> {
        ensure!(!flags.print, "-p is for running a broker; leave it out");
        ensure!(flags.config.is_none() || self.config.is_none(), "-c is given twice; keep one");
        ensure!(flags.cores.is_none() || self.cores.is_none(), "--cores is given twice; keep one");
        (flags.config, flags.cores) = (flags.config.or(self.config), flags.cores.or(self.cores));
        flags.set.extend(self.set);
        let config = config::load(&flags.into_sources(None))?.config;
        let settings = crate::node::broker_settings(&config, None);

        let source = Source::open(&self.from, &self.commit_log)?;
        if !self.dry_run {
            source.check_target(&settings)?;
        }
        let mut bar = ProgressBar::new();
        let progress = &mut |phase, done, total| bar.show(phase, done, total);
        let plan = Plan::survey(source, settings, progress)?;
        let (totals, loss_count) = (plan.totals().to_string(), plan.findings.loss_count());
        let is_allowed = loss_count == 0 || self.allow_loss;
        if self.dry_run || !is_allowed {
            report(&plan.findings, &totals);
            ensure!(
                is_allowed,
                "not everything can be carried (see the lines that start with \"loss\"), and nothing was written; \
                 remove the causes, or add --allow-loss"
            );
            say("Everything else can be carried. This was a dry run, and nothing was written.");
            return Ok(());
        }
        let imported = plan.carry_out(progress)?;
        report(&imported.findings, &totals);
        say(&format!(
            "The store is imported and verified. This report is kept in {}.",
            imported.report.display()
        ));
        Ok(())
    }
}

fn report(findings: &Findings, totals: &str) {
    findings.lines().for_each(|line| say(&line));
    say(totals);
}

/// A reader that leaves, as `head` does, must not change the exit status.
fn say(text: &str) {
    let _ = writeln!(io::stdout(), "{}", printable(text.as_bytes()));
}

/// On standard error: one line for each phase that a terminal redraws, or else a line now and then.
struct ProgressBar {
    is_terminal: bool,
    phase: Option<Phase>,
    began: Instant,
    shown: Instant,
}

impl ProgressBar {
    fn new() -> Self {
        let now = Instant::now();
        Self { is_terminal: io::stderr().is_terminal(), phase: None, began: now, shown: now }
    }

    fn show(&mut self, phase: Phase, done: u64, total: u64) {
        let is_first = self.phase.replace(phase) != Some(phase);
        let is_last = !is_first && done == total;
        if is_first {
            self.began = Instant::now();
        } else if !is_last
            && self.shown.elapsed() < if self.is_terminal { REDRAW_INTERVAL } else { LOG_INTERVAL }
        {
            return;
        }
        self.shown = Instant::now();
        let name = match phase {
            Phase::Survey => "1/3 reading",
            Phase::Copy => "2/3 copying",
            Phase::Verify => "3/3 verifying",
        };
        let seconds = self.began.elapsed().as_secs_f64();
        let time = match done {
            _ if is_last => format!(", in {seconds:.1} s"),
            0 => String::new(),
            _ => format!(", about {:.0} s to go", seconds * (total - done) as f64 / done as f64),
        };
        let line = format!("{name}: {:.1} of {:.1} MiB{time}", done as f64 / MIB, total as f64 / MIB);
        let _ = match self.is_terminal {
            true => write!(io::stderr(), "\r{line}\x1b[K{}", if is_last { "\n" } else { "" }),
            false => writeln!(io::stderr(), "{line}"),
        };
    }
}

impl Drop for ProgressBar {
    /// An error's line must not continue an unfinished one.
    fn drop(&mut self) {
        if self.is_terminal {
            let _ = write!(io::stderr(), "\r\x1b[K");
        }
    }
}
