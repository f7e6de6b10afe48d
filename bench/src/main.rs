//! `rmq-bench`: a load generator for Remoting brokers, and the comparison with Apache RocketMQ.

mod cli;
mod cluster;
mod compare;
mod grpc;
mod harness;
mod interrupt;
mod kinds;
mod latency;
mod light;
mod load;
mod machine;
mod operations;
mod progress;
mod report;
mod security;
mod store;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use cli::{Cli, Command};
use load::{Run, Target};
use report::{Folder, Measurement, Report, figure};

fn main() -> ExitCode {
    match run(Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("rmq-bench: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(cli: Cli) -> Result<()> {
    machine::raise_file_limit()?;
    let folder = |command| Folder::create(cli.out.as_deref(), command);
    match &cli.command {
        Command::Send(arguments) => {
            let (target, plan, folder) = (arguments.target.target(), arguments.plan()?, folder("send")?);
            let pace = plan.rate.map_or("flat out".into(), |rate| format!("at {}/s", figure::count(rate)));
            let title = format!("{} B sends {pace}", figure::count(plan.body_bytes as u64));
            let run = load::send(&target, &plan, &title)?;
            single_report(("send", &title), &target, &plan, run).publish(&folder)
        }
        Command::Drain(arguments) => {
            let (target, plan, folder) = (arguments.target.target(), arguments.plan(), folder("drain")?);
            let title = format!("Draining, {} a pull", plan.messages_per_pull);
            let run = load::drain(&target, &plan, &title)?;
            single_report(("drain", &title), &target, &plan, run).publish(&folder)
        }
        Command::Compare(options) => {
            interrupt::install()?;
            let folder = folder("compare")?;
            compare::run(options)?.publish(&folder)
        }
        Command::Store(options) => {
            interrupt::install()?;
            let folder = folder("store")?;
            store::run(options)?.publish(&folder)
        }
        Command::Kinds(options) => {
            interrupt::install()?;
            let folder = folder("kinds")?;
            kinds::run(options)?.publish(&folder)
        }
        Command::Grpc(options) => {
            interrupt::install()?;
            let folder = folder("grpc")?;
            grpc::run(options)?.publish(&folder)
        }
        Command::Security(options) => {
            interrupt::install()?;
            let folder = folder("security")?;
            security::run(options)?.publish(&folder)
        }
        Command::Operations(options) => {
            interrupt::install()?;
            let folder = folder("operations")?;
            operations::run(options)?.publish(&folder)
        }
        Command::Light(options) => {
            interrupt::install()?;
            let folder = folder("light")?;
            light::run(options)?.publish(&folder)
        }
        Command::Cluster(options) => {
            interrupt::install()?;
            let folder = folder("cluster")?;
            cluster::run(options)?.publish(&folder)
        }
    }
}

fn single_report(
    workload: (&'static str, &str),
    target: &Target,
    plan: &impl serde::Serialize,
    run: Run,
) -> Report {
    let details = serde_json::json!({ "target": target, "plan": plan });
    let details = details.as_object().cloned().unwrap_or_default();
    let mut setup = machine::describe();
    let settings = details.values().filter_map(serde_json::Value::as_object).flatten();
    let settings = settings.filter(|(_, value)| !value.is_null());
    setup.extend(settings.map(|(key, value)| (key.replace('_', " "), value.to_string().replace('"', ""))));
    Report {
        title: workload.1.into(),
        measurements: vec![Measurement::new(workload, ("broker", &target.address.to_string()), vec![run])],
        setup,
        details,
        ..Report::default()
    }
}
