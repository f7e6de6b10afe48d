//! The sweep's tables, with a row for each number of executors.

use super::point::{Loaded, Point};
use crate::report::Table;
use crate::report::figure::{self, or_absent};

fn table(
    (title, note): (&str, &str),
    columns: &[&'static str],
    points: &[Point],
    cells: impl Fn(&Point) -> Vec<String>,
) -> Table {
    let row =
        |point: &Point| [vec![point.executors.to_string(), point.cores.to_string()], cells(point)].concat();
    Table {
        title: title.into(),
        note: note.into(),
        columns: [&["Executors", "Cores"], columns].concat(),
        text_columns: 0,
        rows: points.iter().map(row).collect(),
    }
}

pub fn idle(points: &[Point]) -> Table {
    let heading = ("Idle", "On an empty store. CPU is the whole process's, as a share of one core.");
    let columns = ["Launch", "Anonymous", "Resident", "Threads", "Open files", "Rings", "CPU", "Store"];
    table(heading, &columns, points, |Point { idle, .. }| {
        vec![
            figure::time(idle.launch.first_answer_us),
            figure::mebibytes(idle.launch.idle_anonymous_mib),
            figure::mebibytes(idle.launch.idle_resident_mib),
            idle.threads.to_string(),
            idle.open_files.to_string(),
            idle.rings.to_string(),
            format!("{:.2}%", idle.cpu_share * 100.0),
            figure::mebibytes(idle.store_mib),
        ]
    })
}

pub fn loaded(points: &[Point]) -> Table {
    let note = "With fewer cores than executors, a row shows what the executors cost, and nothing about scaling. \
                Where the busiest load thread is near 100%, the generator may have been the limit.";
    let columns = [
        "Messages/s",
        "Of the first row",
        "CPU/message",
        "Peak resident",
        "Open files",
        "Rings",
        "Load threads",
        "Busiest",
    ];
    table(("Under load", note), &columns, points, |point| {
        let most = |figure: fn(&Loaded) -> f64| point.loaded.iter().map(figure).fold(0.0, f64::max);
        vec![
            figure::number(point.per_second),
            format!("{}x", figure::number(point.per_second / points[0].per_second)),
            or_absent(point.cpu_us_per_message, figure::time),
            figure::mebibytes(most(|run| run.peak_resident_mib)),
            most(|run| run.open_files as f64).to_string(),
            most(|run| run.rings as f64).to_string(),
            point.load_threads.to_string(),
            figure::percent(point.load_cpu_share),
        ]
    })
}

pub fn spread(points: &[Point]) -> Table {
    let note = "The least and the most that one executor had, in any run. Messages and CPU time are shares of the mean.";
    table(("Spread", note), &["Queues", "Connections", "Messages", "CPU time"], points, |point| {
        let range = |values: fn(&Loaded) -> Vec<f64>, show: fn(f64) -> String| {
            let values = Vec::from_iter(point.loaded.iter().flat_map(values));
            [f64::min, f64::max].map(|pick| or_absent(values.iter().copied().reduce(pick), show)).join("–")
        };
        vec![
            range(|run| run.queues.clone(), |count| count.to_string()),
            range(|run| run.connections.clone(), |count| count.to_string()),
            range(|run| of_the_mean(&run.messages), figure::percent),
            range(|run| of_the_mean(&run.busy_seconds), figure::percent),
        ]
    })
}

fn of_the_mean(values: &[f64]) -> Vec<f64> {
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    values.iter().map(|value| value / mean).collect()
}
