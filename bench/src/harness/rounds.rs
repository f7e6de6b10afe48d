//! How repeated measurements are arranged, so that no side is favoured.

use anyhow::{Context, Result};

use crate::load::Run;
use crate::report::{Measurement, figure};

/// Every side in each round, as 0 1, 1 0, 0 1, so that none gains from a drift or from going first.
pub fn in_turns(sides: usize, rounds: usize) -> impl Iterator<Item = usize> {
    (0..rounds).flat_map(move |round| {
        (0..sides).map(move |turn| if round % 2 == 0 { turn } else { sides - 1 - turn })
    })
}

/// A measurement for each of the `sides`, which take turns at `run`. Each label is a name and a title.
pub fn measure_in_turns(
    workload: (&'static str, &str),
    sides: &[(&str, &str)],
    rounds: usize,
    mut run: impl FnMut(usize) -> Result<Run>,
) -> Result<Vec<Measurement>> {
    let mut runs = Vec::from_iter(sides.iter().map(|_| Vec::new()));
    for side in in_turns(sides.len(), rounds) {
        let title = sides[side].1;
        runs[side].push(announce(title, run(side).with_context(|| title.to_owned())?));
    }
    Ok(sides.iter().zip(runs).map(|(&side, runs)| Measurement::new(workload, side, runs)).collect())
}

/// The same for a side that cannot take turns.
pub fn repeat(
    workload: (&'static str, &str),
    side: (&str, &str),
    runs: usize,
    mut run: impl FnMut() -> Result<Run>,
) -> Result<Measurement> {
    Ok(measure_in_turns(workload, &[side], runs, |_| run())?.remove(0))
}

pub fn announce(title: &str, run: Run) -> Run {
    eprintln!("  {title}: {} a second", figure::number(run.per_second()));
    run
}

/// The sizes of the log at which it is killed: evenly spaced over `span_bytes` around `stored_bytes`, and
/// shifted by `phase`, from 0 to 1. Over one segment, that gives every length of tail the same weight.
pub fn kill_points(stored_bytes: f64, span_bytes: f64, kills: usize, phase: f64) -> Vec<f64> {
    let point = |kill| stored_bytes + span_bytes * ((kill as f64 + phase) / kills as f64 - 0.5);
    (0..kills).map(point).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sides_take_turns_at_going_first() {
        assert_eq!(in_turns(2, 3).collect::<Vec<_>>(), [0, 1, 1, 0, 0, 1]);
        assert_eq!(in_turns(3, 2).collect::<Vec<_>>(), [0, 1, 2, 2, 1, 0]);
    }

    #[test]
    fn kills_cover_one_segment_evenly_around_the_stated_size() {
        assert_eq!(kill_points(500.0, 64.0, 4, 0.5), [476.0, 492.0, 508.0, 524.0]);
        assert_eq!(kill_points(500.0, 64.0, 2, 0.0), [468.0, 500.0]);
    }
}
