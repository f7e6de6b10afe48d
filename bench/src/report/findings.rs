//! What one row of a command adds to its report.

use std::time::Instant;

use anyhow::Result;

use super::verdict::Verdict;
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
    /// Measures a row, and returns its verdicts. One that fails is noted here, and settles no target.
    pub fn add_row(
        &mut self,
        name: &str,
        measure: impl FnOnce() -> Result<Findings>,
    ) -> Result<Vec<Verdict>> {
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
                Ok(findings.verdicts)
            }
            Err(error) => {
                eprintln!("  FAILED: {}", printable(&format!("{error:#}")));
                self.failures.push(format!("{name}: {error:#}"));
                Ok(Vec::new())
            }
        }
    }
}
