//! What one row of a command adds to its report.

use std::time::Instant;

use anyhow::Result;
use clap::ValueEnum;

use super::verdict::{self, Verdict};
use super::{Measurement, Report, Table, printable};
use crate::interrupt;

#[derive(Default)]
pub struct Findings {
    pub verdicts: Vec<Verdict>,
    pub table: Option<Table>,
    pub measurements: Vec<Measurement>,
    pub setup: Vec<(String, String)>,
    /// Goes into the JSON under the row's name.
    pub details: serde_json::Value,
}

impl Report {
    /// Measures each row, under the name that `--only` knows it by.
    pub fn add_rows<Row: ValueEnum>(
        &mut self,
        rows: Vec<Row>,
        mut measure: impl FnMut(Row) -> Result<Findings>,
    ) -> Result<()> {
        rows.into_iter().try_for_each(|row| {
            let name = row.to_possible_value().expect("no row is hidden");
            self.add_row(name.get_name(), || measure(row))
        })
    }

    /// A row that fails is noted here and settles no target. Only an interruption is an error.
    pub fn add_row(&mut self, name: &str, measure: impl FnOnce() -> Result<Findings>) -> Result<()> {
        eprintln!("{name}");
        let started = Instant::now();
        let outcome = measure();
        interrupt::check()?;
        match outcome {
            Ok(findings) => {
                eprintln!("  took {:.0} s", started.elapsed().as_secs_f64());
                self.summary.extend(findings.table);
                self.measurements.extend(findings.measurements);
                self.setup.extend(findings.setup);
                self.details.insert(name.into(), findings.details);
                self.verdicts.extend(findings.verdicts);
            }
            Err(error) => {
                eprintln!("  FAILED: {}", printable(&format!("{error:#}")));
                self.failures.push(format!("{name}: {error:#}"));
            }
        }
        Ok(())
    }

    /// Puts the table of targets first. `sides` head the columns of our figure and of what it is set against.
    pub fn settle_targets(mut self, sides: [&'static str; 2], note: &str) -> Self {
        self.summary.insert(0, verdict::table(&self.verdicts, sides, note));
        self.details.insert("targets".into(), verdict::to_json(&self.verdicts));
        self
    }
}
