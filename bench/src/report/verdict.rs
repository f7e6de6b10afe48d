//! A target, and whether a run met it.

use serde::Serialize;
use serde_json::{Value, json};

use super::Table;
use super::figure::{self, ABSENT, or_absent};

/// A bound on our figure against another.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
#[expect(clippy::enum_variant_names, reason = "they are keys of results.json")]
pub enum Goal {
    AtLeastTimes(f64),
    AtLeastPercent(f64),
    AtMostTimes(f64),
    AtMostOneIn(f64),
}

impl Goal {
    fn is_met(self, ours: f64, base: f64) -> bool {
        match self {
            Self::AtLeastTimes(times) => ours >= base * times,
            Self::AtLeastPercent(percent) => ours * 100.0 >= base * percent,
            Self::AtMostTimes(times) => ours <= base * times,
            Self::AtMostOneIn(parts) => ours * parts <= base,
        }
    }

    fn text(self) -> String {
        match self {
            Self::AtLeastTimes(times) => format!("{times}x or more"),
            Self::AtLeastPercent(percent) => format!("{percent}% or more"),
            Self::AtMostTimes(times) => format!("{times}x or less"),
            Self::AtMostOneIn(parts) => format!("1/{parts} or less"),
        }
    }

    /// Rounds against ours, so that a near miss never reads as the target.
    fn ratio_text(self, ours: f64, base: f64) -> String {
        let rounded = |value: f64, round: fn(f64) -> f64| {
            let scale = 10f64.powf(2.0 - value.log10().floor());
            figure::number(round(value * scale) / scale)
        };
        match self {
            Self::AtLeastTimes(_) => format!("{}x", rounded(ours / base, f64::floor)),
            Self::AtLeastPercent(_) => format!("{}%", rounded(ours * 100.0 / base, f64::floor)),
            Self::AtMostTimes(_) => format!("{}x", rounded(ours / base, f64::ceil)),
            Self::AtMostOneIn(_) if ours >= base => format!("{}x", rounded(ours / base, f64::ceil)),
            Self::AtMostOneIn(_) => format!("1/{}", rounded(base / ours, f64::floor)),
        }
    }
}

pub struct Verdict {
    name: &'static str,
    measure: &'static str,
    pub ours: Option<f64>,
    /// What ours is set against.
    pub base: Option<f64>,
    goal: Goal,
    /// Absent unless both were measured.
    pub met: Option<bool>,
    show: fn(f64) -> String,
}

impl Verdict {
    /// `label` is a name and a title; `figures` are ours and the base.
    pub fn new(
        label: (&'static str, &'static str),
        figures: [Option<f64>; 2],
        goal: Goal,
        show: fn(f64) -> String,
    ) -> Self {
        let [ours, base] = figures.map(|figure| figure.filter(|&figure| figure > 0.0));
        let met = ours.zip(base).map(|(ours, base)| goal.is_met(ours, base));
        Self { name: label.0, measure: label.1, ours, base, goal, met, show }
    }

    fn row(&self) -> Vec<String> {
        vec![
            self.measure.into(),
            or_absent(self.ours, self.show),
            or_absent(self.base, self.show),
            self.ours.zip(self.base).map_or(ABSENT.into(), |(ours, base)| self.goal.ratio_text(ours, base)),
            self.goal.text(),
            self.met.map_or(ABSENT, |met| if met { "met" } else { "missed" }).into(),
        ]
    }
}

pub(super) fn table(verdicts: &[Verdict], sides: [&'static str; 2], note: &str) -> Table {
    let measured = verdicts.iter().filter(|verdict| verdict.ours.or(verdict.base).is_some());
    Table {
        title: "Targets".into(),
        note: note.into(),
        columns: vec!["Measure", sides[0], sides[1], "Ratio", "Target", "Result"],
        text_columns: 1,
        rows: measured.map(Verdict::row).collect(),
    }
}

pub(super) fn to_json(verdicts: &[Verdict]) -> Value {
    let object = |Verdict { name, measure, ours, base, goal, met, .. }: &Verdict| json!({ "name": name, "measure": measure, "ours": ours, "against": base, "goal": goal, "met": met });
    verdicts.iter().map(object).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(ours: f64, base: f64, goal: Goal) -> String {
        Verdict::new(("", ""), [Some(ours), Some(base)], goal, figure::number).row()[3..].join("; ")
    }

    #[test]
    fn a_ratio_points_the_right_way_and_a_near_miss_reads_as_one() {
        assert_eq!(outcome(1000.0, 100.0, Goal::AtLeastTimes(10.0)), "10.0x; 10x or more; met");
        assert_eq!(outcome(999.9, 100.0, Goal::AtLeastTimes(10.0)), "9.99x; 10x or more; missed");
        assert_eq!(outcome(2.0, 30.0, Goal::AtMostOneIn(15.0)), "1/15.0; 1/15 or less; met");
        assert_eq!(outcome(2.001, 30.0, Goal::AtMostOneIn(15.0)), "1/14.9; 1/15 or less; missed");
        assert_eq!(outcome(76.01, 76.0, Goal::AtMostOneIn(2.0)), "1.01x; 1/2 or less; missed");
        assert_eq!(outcome(70.0, 100.0, Goal::AtLeastPercent(70.0)), "70.0%; 70% or more; met");
        assert_eq!(outcome(69.99, 100.0, Goal::AtLeastPercent(70.0)), "69.9%; 70% or more; missed");
        assert_eq!(outcome(30.0, 10.0, Goal::AtMostTimes(3.0)), "3.00x; 3x or less; met");
        assert_eq!(outcome(30.01, 10.0, Goal::AtMostTimes(3.0)), "3.01x; 3x or less; missed");
    }

    #[test]
    fn a_broker_that_did_nothing_settles_no_target() {
        assert_eq!(outcome(1000.0, 0.0, Goal::AtLeastTimes(10.0)), "–; 10x or more; –");
    }
}
