//! Sweeps the number of rmq-shard's executors: on cores of their own while there are enough, and oversubscribed beyond.

mod point;
mod tables;

use anyhow::{Result, ensure};
use point::{Placement, Point};

use crate::cli::between;
use crate::harness::rig::Rig;
use crate::harness::terms::TermsOptions;
use crate::report::{Findings, Report};

/// Measured on every machine, however few its cores.
const EXECUTORS_ALWAYS: [usize; 3] = [2, 16, 64];
const EXECUTORS_MAX: usize = 255;

#[derive(clap::Args)]
pub struct Options {
    /// The numbers of executors [default: the powers of two up to the broker's cores, that number, 2, 16 and 64]
    #[arg(long, value_delimiter = ',', value_name = "COUNTS", value_parser = between(1, EXECUTORS_MAX))]
    executors: Vec<usize>,
    /// How many cores are kept for the load [default: a third]
    #[arg(long, value_name = "COUNT", value_parser = between(1, 1024))]
    load_cores: Option<usize>,
    #[command(flatten)]
    terms: TermsOptions,
}

pub fn run(options: &Options) -> Result<Report> {
    let terms = options.terms.resolve()?;
    let (broker_cores, load_cores) = divide(&terms.rig, options.load_cores)?;
    let mut report = terms.begin("Cores", None)?;
    report.setup.retain(|(item, _)| item != "Cores");
    report.setup.push(("Cores".into(), format!("broker on {broker_cores:?}, load on {load_cores:?}")));

    let mut points = Vec::new();
    for executors in counts(&options.executors, broker_cores.len()) {
        let placement = Placement {
            executors,
            broker_cores: &broker_cores[..executors.min(broker_cores.len())],
            load_cores: &load_cores[..executors.min(load_cores.len())],
        };
        report.add_row(&placement.name(), || {
            let (point, measured) = Point::measure(&terms, &placement)?;
            let details = serde_json::json!(point);
            points.push(point);
            Ok(Findings { measurements: vec![measured], details, ..Findings::default() })
        })?;
    }
    report.summary = vec![tables::idle(&points), tables::loaded(&points), tables::spread(&points)];
    Ok(report)
}

/// The broker's cores and the load's, each in the order in which they are taken.
fn divide(rig: &Rig, load_count: Option<usize>) -> Result<(Vec<usize>, Vec<usize>)> {
    let count = rig.spare_cores.len() + 2;
    let load_count = load_count.unwrap_or(count.div_ceil(3));
    ensure!(load_count < count, "there are only {count} cores, and the broker needs one; lower --load-cores");
    let (load, broker) = rig.spare_cores.split_at(load_count - 1);
    Ok((
        [rig.broker_core].iter().chain(broker.iter().rev()).copied().collect(),
        [rig.load_core].iter().chain(load).copied().collect(),
    ))
}

fn counts(named: &[usize], cores: usize) -> Vec<usize> {
    let cores = cores.min(EXECUTORS_MAX);
    let mut counts = match named {
        [] => (0..=cores.ilog2()).map(|power| 1 << power).chain([cores]).chain(EXECUTORS_ALWAYS).collect(),
        _ => named.to_vec(),
    };
    counts.sort_unstable();
    counts.dedup();
    counts
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::harness::rig::Ours;

    #[test]
    fn the_sweep_doubles_up_to_the_brokers_cores_and_always_has_16_and_64() {
        assert_eq!(counts(&[], 1), [1, 2, 16, 64]);
        assert_eq!(counts(&[], 42), [1, 2, 4, 8, 16, 32, 42, 64]);
        assert_eq!(counts(&[], 340).last(), Some(&255));
        assert_eq!(counts(&[8, 3, 8], 42), [3, 8]);
    }

    #[test]
    fn the_broker_and_the_load_share_no_core() {
        let rig = |spare_cores| Rig {
            broker_core: 7,
            load_core: 0,
            spare_cores,
            data: Default::default(),
            peer_cache: Default::default(),
            ours: Ours { binary: Default::default(), settings: Vec::new() },
        };
        assert_eq!(divide(&rig(vec![]), None).unwrap(), (vec![7], vec![0]));
        assert_eq!(divide(&rig((1..7).collect()), None).unwrap(), (vec![7, 6, 5, 4, 3], vec![0, 1, 2]));
        assert!(divide(&rig(vec![]), Some(2)).is_err());
    }
}
