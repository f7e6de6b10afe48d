//! Holds the samples of two later windows against those of an early one.

use std::time::Duration;

use super::REIGN;
use super::sample::{Node, Sample, quantile};

/// Timers that have fired leave the disk every 17.5 minutes, so a window must be that long.
const JUDGED_LENGTH_MIN: Duration = Duration::from_secs(3500);
/// As parts of the run. The first two lie in the first master's reign, and the last among the failovers.
const WINDOW: f64 = 0.3;
const STARTS: [f64; 3] = [REIGN - 2.0 * WINDOW, REIGN - WINDOW, 1.0 - WINDOW];

/// A name, its value, and the factor and the amount by which that may grow.
type Measure<T> = (&'static str, fn(&T) -> f64, f64, f64);

const FILES: &str = "files on disk";

const HOLDINGS: [Measure<Node>; 4] = [
    ("memory, MiB", |node| node.memory_mib, 1.15, 4.0),
    ("open files", |node| node.open_files, 1.1, 8.0),
    (FILES, |node| node.files, 1.25, 20.0),
    ("disk, MiB", |node| node.disk_mib, 1.15, 8.0),
];

const LATENCIES: [Measure<Sample>; 2] =
    [("send p50, ms", |sample| sample.p50_ms, 1.5, 0.5), ("send p99, ms", |sample| sample.p99_ms, 2.0, 10.0)];

/// Prints the comparison, and names what has grown if the run was long enough to tell.
pub fn report(samples: &[Sample], length: Duration) -> Vec<String> {
    let windows = STARTS.map(|start| {
        let span = length.mul_f64(start)..length.mul_f64(start + WINDOW);
        Vec::from_iter(samples.iter().filter(|sample| span.contains(&sample.at)))
    });
    let mut grown = Vec::new();
    if windows.iter().all(|window| !window.is_empty()) {
        println!("{:28}{:>9}{:>9}{:>9}", "", "early", "middle", "late");
        grown = compare(&windows);
    }
    if length < JUDGED_LENGTH_MIN {
        println!("Flatness is judged only from SOAK_SECONDS={} on.", JUDGED_LENGTH_MIN.as_secs());
        return Vec::new();
    }
    assert!(
        windows.iter().all(|window| window.len() >= 10),
        "the faults took so long that samples are lacking"
    );
    grown
}

fn compare(windows: &[Vec<&Sample>; 3]) -> Vec<String> {
    let mut grown = Vec::new();
    let mut row = |name: String, [early, middle, late]: [f64; 3], bounds: [f64; 2]| {
        let is_flat = middle <= bounds[0] && late <= bounds[1];
        println!("{name:28}{early:9.1}{middle:9.1}{late:9.1}  {}", if is_flat { "flat" } else { "GROWN" });
        grown.extend((!is_flat).then_some(name));
    };
    let over_windows = |value: &dyn Fn(&Sample) -> f64, share| {
        windows.each_ref().map(|window| quantile(window.iter().map(|sample| value(sample)).collect(), share))
    };
    for (name, value, factor, slack) in HOLDINGS {
        let highs = [0, 1, 2].map(|node| over_windows(&|sample| value(&sample.nodes[node]), 0.9));
        // The early window may hold no whole tooth of the timers' files.
        let base = usize::from(name == FILES);
        // Late in the run any broker may be the master, or have lived long.
        let highest_early = highs.iter().map(|highs| highs[base]).fold(0.0, f64::max);
        for (node, highs) in highs.into_iter().enumerate() {
            let is_steady = |sample: &&Sample| {
                let life = |node: &Node| (node.is_master, node.start_count);
                life(&sample.nodes[node]) == life(&windows[0][0].nodes[node])
            };
            let own_early = if windows[1].iter().all(is_steady) { highs[base] } else { highest_early };
            row(
                format!("broker {node}: {name}"),
                highs,
                [own_early, highest_early].map(|it| it * factor + slack),
            );
        }
    }
    for (name, value, factor, slack) in LATENCIES {
        // Other work on the machine raises some samples, and a drift raises them all.
        let lows = over_windows(&value, 0.25);
        row(name.into(), lows, [lows[0] * factor + slack; 2]);
    }
    grown
}

#[test]
fn growth_is_told_from_a_warm_up_a_sawtooth_noise_and_a_change_of_master() {
    let grown = |spoil: fn(&mut Sample, f64)| {
        let sample = |second: u64| {
            let (master, seconds) = (usize::from(second > 2500), second as f64);
            let nodes = [0, 1, 2].map(|index| Node {
                is_master: index == master,
                start_count: 1,
                memory_mib: seconds.min(if index == master { 60.0 } else { 30.0 }),
                files: 100.0 + seconds.min((seconds + 450.0) % 1049.0),
                ..Node::default()
            });
            let p99_ms = if second > 3000 { 500.0 } else { 5.0 };
            let mut sample = Sample { at: Duration::from_secs(second), nodes, p50_ms: 1.0, p99_ms };
            spoil(&mut sample, seconds);
            sample
        };
        report(&Vec::from_iter((0..3600).step_by(25).map(sample)), Duration::from_secs(3600))
    };
    assert_eq!(grown(|_, _| ()), [""; 0]);
    assert_eq!(
        grown(|sample, seconds| sample.nodes[2].memory_mib += seconds / 80.0),
        ["broker 2: memory, MiB"]
    );
    assert_eq!(
        grown(|sample, seconds| sample.nodes[0].open_files += seconds / 100.0),
        ["broker 0: open files"]
    );
    assert_eq!(grown(|sample, seconds| sample.nodes[1].files += seconds / 2.0), ["broker 1: files on disk"]);
    assert_eq!(grown(|sample, seconds| sample.p50_ms += seconds / 1000.0), ["send p50, ms"]);
}
