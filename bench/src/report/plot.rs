//! A percentile plot in SVG: each further nine takes the same width, each tenfold time the same height.

use super::html::escape;
use crate::latency::Latency;

const WIDTH: f64 = 520.0;
const HEIGHT: f64 = 270.0;
const LEFT: f64 = 58.0;
const RIGHT: f64 = WIDTH - 28.0;
const TOP: f64 = 12.0;
const BOTTOM: f64 = HEIGHT - 26.0;
const PERCENTILES: [&str; 6] = ["0%", "90%", "99%", "99.9%", "99.99%", "99.999%"];
const POINTS_PER_NINE: usize = 40;

pub struct Plot<'a> {
    pub title: String,
    pub curves: Vec<(&'a str, &'a Latency)>,
}

/// Pairs of nines and log10 of microseconds, as far as the samples reach.
fn points(latency: &Latency) -> Vec<(f64, f64)> {
    let reach = (latency.count() as f64).log10();
    let nines =
        (0..=(PERCENTILES.len() - 1) * POINTS_PER_NINE).map(|step| step as f64 / POINTS_PER_NINE as f64);
    let point = |nines: f64| Some((nines, latency.micros_at(1.0 - 0.1f64.powf(nines))?.max(1.0).log10()));
    nines.take_while(|&nines| nines <= reach).filter_map(point).collect()
}

fn decade_label(decade: i32) -> String {
    let unit = (decade / 3).min(2);
    format!("{} {}", 10u64.pow((decade - 3 * unit) as u32), ["µs", "ms", "s"][unit as usize])
}

impl Plot<'_> {
    pub fn to_svg(&self, colour: impl Fn(&str) -> usize) -> String {
        let curves: Vec<_> = self.curves.iter().map(|&(name, latency)| (name, points(latency))).collect();
        let heights = curves.iter().flat_map(|(_, points)| points).map(|point| point.1);
        let low = heights.clone().reduce(f64::min).unwrap_or(0.0).floor();
        let high = heights.fold(low + 1.0, f64::max).ceil();
        let x = |nines: f64| LEFT + (RIGHT - LEFT) * nines / (PERCENTILES.len() - 1) as f64;
        let y = |decade: f64| BOTTOM - (BOTTOM - TOP) * (decade - low) / (high - low);

        let label = escape(&self.title);
        let mut svg = format!("<svg viewBox=\"0 0 {WIDTH} {HEIGHT}\" role=\"img\" aria-label=\"{label}\">\n");
        for (nines, label) in PERCENTILES.iter().enumerate() {
            let (x, y) = (x(nines as f64), BOTTOM + 18.0);
            svg += &format!("<path d=\"M{x:.1} {TOP}V{BOTTOM}\"/>");
            svg += &format!("<text x=\"{x:.1}\" y=\"{y}\" text-anchor=\"middle\">{label}</text>\n");
        }
        for decade in low as i32..=high as i32 {
            let (x, y, label) = (LEFT - 8.0, y(decade.into()), decade_label(decade));
            svg += &format!("<path d=\"M{LEFT} {y:.1}H{RIGHT}\"/>");
            svg += &format!("<text x=\"{x}\" y=\"{y:.1}\" dy=\"4\" text-anchor=\"end\">{label}</text>\n");
        }
        for (name, points) in &curves {
            let points: String = points.iter().map(|at| format!("{:.1},{:.1} ", x(at.0), y(at.1))).collect();
            svg += &format!("<polyline class=\"c{}\" points=\"{points}\"/>\n", colour(name));
        }
        svg + "</svg>\n"
    }
}
