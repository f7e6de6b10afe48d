//! `rmq-bench`: a load generator for Remoting brokers, and the comparison with Apache RocketMQ.

mod cli;
mod cluster;
mod compare;
mod cores;
mod grpc;
mod harness;
mod interrupt;
mod kinds;
mod latency;
mod light;
mod limit;
mod load;
mod machine;
mod operations;
mod progress;
mod report;
mod security;
mod store;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches};
use cli::{Cli, Command, DrainArgs, SendArgs};
use load::{Run, Target};
use report::{Folder, Measurement, Report, figure};

fn main() -> ExitCode {
    let matches = Cli::command().get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    match run(cli, matches.subcommand_name().unwrap_or_default()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("rmq-bench: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(cli: Cli, name: &str) -> Result<()> {
    machine::raise_file_limit()?;
    let measure = |work: &dyn Fn() -> Result<Report>| {
        interrupt::install()?;
        let folder = Folder::create(cli.out.as_deref(), name)?;
        work()?.publish(&folder)
    };
    match &cli.command {
        Command::Send(arguments) => measure(&|| send(arguments)),
        Command::Drain(arguments) => measure(&|| drain(arguments)),
        Command::Compare(options) => measure(&|| compare::run(options)),
        Command::Cores(options) => measure(&|| cores::run(options)),
        Command::Store(options) => measure(&|| store::run(options)),
        Command::Kinds(options) => measure(&|| kinds::run(options)),
        Command::Grpc(options) => measure(&|| grpc::run(options)),
        Command::Cluster(options) => measure(&|| cluster::run(options)),
        Command::Security(options) => measure(&|| security::run(options)),
        Command::Operations(options) => measure(&|| operations::run(options)),
        Command::Light(options) => measure(&|| light::run(options)),
        Command::Limit(options) => match limit::run(options)? {},
    }
}

fn send(arguments: &SendArgs) -> Result<Report> {
    let (target, plan) = (arguments.target.target(), arguments.plan()?);
    let pace = plan.rate.map_or("flat out".into(), |rate| format!("at {}/s", figure::count(rate)));
    let title = format!("{} B sends {pace}", figure::count(plan.body_bytes as u64));
    Ok(single_report(("send", &title), &target, &plan, load::send(&target, &plan, &title)?))
}

fn drain(arguments: &DrainArgs) -> Result<Report> {
    let (target, plan) = (arguments.target.target(), arguments.plan());
    let title = format!("Draining, {} a pull", plan.messages_per_pull);
    Ok(single_report(("drain", &title), &target, &plan, load::drain(&target, &plan, &title)?))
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
