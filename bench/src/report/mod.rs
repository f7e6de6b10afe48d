//! One set of results, written for the terminal and as JSON, Markdown, HTML, SVG and `.hgrm` files.

pub mod figure;
mod findings;
mod html;
mod measurement;
mod plot;
mod table;
pub mod verdict;

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
pub use findings::Findings;
pub use measurement::{Measurement, median};
use plot::Plot;
pub use table::{Table, printable};
use verdict::Verdict;

/// Raised when a key of `results.json` changes its meaning or goes away.
const JSON_FORMAT: u32 = 2;

#[derive(Default)]
pub struct Report {
    pub title: String,
    /// Why the figures should not be taken at face value.
    pub caveats: Vec<String>,
    /// Measurements that could not be finished.
    pub failures: Vec<String>,
    /// Those of the rows so far, until `settle_targets` shows them.
    pub verdicts: Vec<Verdict>,
    /// Shown before and after the measurements.
    pub summary: Vec<Table>,
    pub appendix: Vec<Table>,
    pub measurements: Vec<Measurement>,
    pub setup: Vec<(String, String)>,
    /// Further top-level keys of the JSON.
    pub details: serde_json::Map<String, serde_json::Value>,
}

/// Where a run's files go. Made before the run, so that a bad path costs no time.
pub struct Folder(PathBuf);

impl Folder {
    /// Without a path, takes the first free `bench-results/<command>-<n>`.
    pub fn create(path: Option<&Path>, command: &str) -> Result<Self> {
        let numbered = (1..).map(|number| PathBuf::from(format!("bench-results/{command}-{number}")));
        let path = path.map(Path::to_owned).or_else(|| numbered.into_iter().find(|path| !path.exists()));
        let path = path.expect("the numbers do not end");
        fs::create_dir_all(&path).with_context(|| format!("cannot create {path:?}; name another --out"))?;
        Ok(Self(path))
    }

    fn write(&self, name: &str, text: &str) -> Result<()> {
        fs::write(self.0.join(name), text).with_context(|| format!("cannot write {name} in {:?}", self.0))
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        // Succeeds only if a failed run left it empty.
        let _ = fs::remove_dir(&self.0);
    }
}

impl Report {
    /// Prints the tables and writes the files. Fails, afterwards, if anything went wrong in the run.
    pub fn publish(mut self, folder: &Folder) -> Result<()> {
        if cfg!(debug_assertions) {
            self.caveats.push("Not comparable: the load generator is a debug build.".into());
        }
        self.failures.extend(self.measurements.iter().flat_map(Measurement::faults));
        let json = self.to_json()?;
        let warnings: Vec<String> = self.caveats.iter().chain(&self.failures).cloned().collect();

        let mut tables = self.summary;
        tables.push(measurement::throughput_table(&self.measurements));
        tables.push(measurement::latency_table(&self.measurements));
        tables.extend(self.appendix);
        tables.push(Table {
            title: "Setup".into(),
            note: String::new(),
            columns: vec!["Item", "Value"],
            text_columns: 2,
            rows: self.setup.into_iter().map(|(item, value)| vec![item, value]).collect(),
        });
        tables.retain(|table| !table.rows.is_empty());

        let markdown = warnings.iter().map(|warning| format!("**{}**\n", table::markdown(warning)));
        let markdown: Vec<String> = markdown.chain(tables.iter().map(Table::to_markdown)).collect();
        let plots = measurement::plots(&self.measurements);
        folder.write("results.json", &json)?;
        folder.write("results.md", &markdown.join("\n"))?;
        folder.write("report.html", &html::page(&self.title, &warnings, &tables, &plots))?;
        plots.iter().try_for_each(|plot| folder.write(&format!("{}.svg", plot.name), &plot.to_svg()))?;
        for measured in &self.measurements {
            for (ending, _, latency) in measured.distributions() {
                folder.write(
                    &format!("{}.{}{ending}.hgrm", measured.workload, measured.broker),
                    &latency.to_hgrm(),
                )?;
            }
        }

        let mut terminal = std::io::stdout().lock();
        // The setup is the last table, and too wide for a terminal.
        for table in &tables[..tables.len().saturating_sub(1)] {
            writeln!(terminal, "\n{}", table.to_terminal().trim_end())?;
        }
        writeln!(terminal)?;
        warnings.iter().try_for_each(|warning| writeln!(terminal, "{}", printable(warning)))?;
        writeln!(terminal, "Report: {}", printable(&folder.0.join("report.html").to_string_lossy()))?;
        ensure!(self.failures.is_empty(), "the run had failures, which the report lists");
        Ok(())
    }

    fn to_json(&self) -> Result<String> {
        let setup: std::collections::BTreeMap<_, _> = self.setup.iter().cloned().collect();
        let mut json = serde_json::json!({
            "format": JSON_FORMAT,
            "caveats": self.caveats,
            "failures": self.failures,
            "setup": setup,
            "measurements": self.measurements,
        });
        self.details.iter().for_each(|(key, value)| json[key] = value.clone());
        Ok(serde_json::to_string_pretty(&json)? + "\n")
    }
}
