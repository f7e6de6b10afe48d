//! A percentile plot in SVG: each further nine takes the same width, each tenfold time the same height.
//!
//! It stands alone, with no background, in colours that read on light and on dark pages.

use super::html::escape;
use crate::latency::Latency;

const WIDTH: f64 = 560.0;
const LEFT: f64 = 58.0;
const RIGHT: f64 = WIDTH - 32.0;
const TOP: f64 = 36.0;
const BOTTOM: f64 = 250.0;
const KEY_TOP: f64 = BOTTOM + 44.0;
const KEY_LINE_HEIGHT: f64 = 18.0;
const KEY_COLUMNS: usize = 2;
const PERCENTILES: [&str; 6] = ["0%", "90%", "99%", "99.9%", "99.99%", "99.999%"];
const POINTS_PER_NINE: usize = 20;
const INK: &str = "#767d87";
const COLOURS: [&str; 9] =
    ["#2f81f7", "#8b949e", "#e0622b", "#1fa37a", "#a371f7", "#c69300", "#d6619f", "#1b9fb5", "#8a9a1f"];

pub struct Plot<'a> {
    /// For its file.
    pub name: String,
    pub title: String,
    pub curves: Vec<Curve<'a>>,
}

pub struct Curve<'a> {
    pub broker: &'a str,
    pub colour: usize,
    pub latency: &'a Latency,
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

fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    format!("<text x=\"{x:.0}\" y=\"{y:.0}\" text-anchor=\"{anchor}\">{}</text>\n", escape(words))
}

impl Plot<'_> {
    pub fn to_svg(&self) -> String {
        let lines = Vec::from_iter(self.curves.iter().map(|curve| points(curve.latency)));
        let heights = lines.iter().flatten().map(|point| point.1);
        let low = heights.clone().reduce(f64::min).unwrap_or(0.0).floor();
        let high = heights.fold(low + 1.0, f64::max).ceil();
        let x = |nines: f64| LEFT + (RIGHT - LEFT) * nines / (PERCENTILES.len() - 1) as f64;
        let y = |decade: f64| BOTTOM - (BOTTOM - TOP) * (decade - low) / (high - low);

        let (mut grid, mut words, mut curves) = (String::new(), String::new(), String::new());
        for (nines, label) in PERCENTILES.iter().enumerate() {
            grid += &format!("M{:.0} {TOP}V{BOTTOM}", x(nines as f64));
            words += &text(x(nines as f64), BOTTOM + 18.0, "middle", label);
        }
        for decade in low as i32..=high as i32 {
            grid += &format!("M{LEFT} {:.0}H{RIGHT}", y(decade.into()));
            words += &text(LEFT - 8.0, y(decade.into()) + 4.0, "end", &decade_label(decade));
        }
        for (index, (curve, line)) in self.curves.iter().zip(&lines).enumerate() {
            let key_x = LEFT + (RIGHT - LEFT) * (index % KEY_COLUMNS) as f64 / KEY_COLUMNS as f64;
            let key_y = KEY_TOP + KEY_LINE_HEIGHT * (index / KEY_COLUMNS) as f64;
            let line = String::from_iter(line.iter().map(|at| format!("{:.1} {:.1} ", x(at.0), y(at.1))));
            let colour = COLOURS[curve.colour % COLOURS.len()];
            curves += &format!("<path stroke=\"{colour}\" d=\"M{key_x} {}h16M{line}\"/>\n", key_y - 4.0);
            words += &text(key_x + 22.0, key_y, "start", curve.broker);
        }
        let height = KEY_TOP + KEY_LINE_HEIGHT * self.curves.len().div_ceil(KEY_COLUMNS) as f64 - 8.0;
        let title = escape(&self.title);
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" role="img" aria-label="{title}" font-family="system-ui,sans-serif" font-size="12" fill="{INK}">
<text x="{LEFT}" y="20" font-size="14" font-weight="600">{title}: latency by percentile</text>
<path stroke="{INK}" opacity="0.3" d="{grid}"/>
{words}<g fill="none" stroke-width="2.5" stroke-linejoin="round">
{curves}</g>
</svg>
"#
        )
    }
}
