//! `rmq-shard doctor`: whether a broker with these flags would run well here, as this user.

mod disk;
mod ports;
mod process;

use anyhow::Result;
use clap::Args;
use serde::Serialize;
use serde_json::json;

use super::output::{Output, counted};
use super::status::Status;
use super::terminal::printable;
use super::{BrokerFlags, Sources};
use crate::config::{self, Config};

#[derive(Args)]
#[command(mut_arg("print", |flag| flag.hide(true)))]
pub struct Doctor {
    /// Exit with status 6 on a warning too
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    broker: BrokerFlags,
}

#[derive(Clone, Copy, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Ok,
    Skip,
    Warn,
    Fail,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    verdict: Verdict,
    found: String,
    remedy: Option<String>,
}

impl Finding {
    fn ok(check: &'static str, found: impl ToString) -> Self {
        Self { check, verdict: Verdict::Ok, found: found.to_string(), remedy: None }
    }

    fn skip(check: &'static str, why: &str) -> Self {
        Self { verdict: Verdict::Skip, ..Self::ok(check, why) }
    }

    fn warn(self, remedy: impl ToString) -> Self {
        Self { verdict: Verdict::Warn, remedy: Some(remedy.to_string()), ..self }
    }

    fn fail(self, remedy: impl ToString) -> Self {
        Self { verdict: Verdict::Fail, ..self.warn(remedy) }
    }

    fn text(&self) -> String {
        let verdict = match self.verdict {
            Verdict::Ok => "ok",
            Verdict::Skip => "skip",
            Verdict::Warn => "WARN",
            Verdict::Fail => "FAIL",
        };
        let remedy =
            self.remedy.as_ref().map(|remedy| format!("{:19}Remedy: {}\n", "", printable(remedy.as_bytes())));
        format!(
            "{verdict:4}  {:11}  {}\n{}",
            self.check,
            printable(self.found.as_bytes()),
            remedy.unwrap_or_default()
        )
    }
}

impl Doctor {
    pub fn run(self, before: BrokerFlags, namesrv: Option<String>) -> Result<()> {
        anyhow::ensure!(before == BrokerFlags::default(), "put the broker's options after the word doctor");
        anyhow::ensure!(!self.broker.print, "-p prints the settings; give it without the word doctor");
        let (config, mut findings) = configuration(&self.broker.into_sources(namesrv));
        let cores = config.as_ref().map_or(&[][..], |config| &config.cores);
        findings.extend([
            process::io_uring(),
            process::memlock(cores.len()),
            process::open_files(cores.len()),
        ]);
        match &config {
            Some(config) => findings.extend(disk::check(config).into_iter().chain(ports::check(config)?)),
            None => findings.extend(
                [disk::FILE_SYSTEM, disk::SYNC, ports::PORTS]
                    .map(|check| Finding::skip(check, "it needs the config")),
            ),
        }
        self.output.show(&json!(findings), |_| vec![findings.iter().map(Finding::text).collect()])?;
        let least = if self.strict { Verdict::Warn } else { Verdict::Fail };
        match findings.iter().filter(|finding| finding.verdict >= least).count() {
            0 => Ok(()),
            count => Err(Status::Unhealthy.because(format!("found {}", counted(count as u64, "problem")))),
        }
    }
}

fn configuration(sources: &Sources) -> (Option<Config>, Vec<Finding>) {
    let finding = |found: &str| Finding::ok("config", found);
    match config::load(sources) {
        Ok(loaded) => {
            let source = sources.file.as_ref().map_or("no file".into(), |file| file.display().to_string());
            let mut findings =
                vec![finding(&format!("{source}, {}", counted(loaded.config.cores.len() as u64, "core")))];
            let remedy = "correct or remove what it names; `rmq-shard settings` lists the keys";
            findings.extend(loaded.warnings.iter().map(|warning| finding(warning).warn(remedy)));
            (Some(loaded.config), findings)
        }
        Err(error) => {
            let remedy = "correct it; `rmq-shard settings` lists each key's values";
            (None, error.to_string().lines().map(|line| finding(line).fail(remedy)).collect())
        }
    }
}
