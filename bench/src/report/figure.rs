//! Figures as people read them: three significant digits and a unit.

pub const ABSENT: &str = "–";

pub fn number(value: f64) -> String {
    if !value.is_finite() {
        return ABSENT.into();
    }
    if value == 0.0 {
        return "0".into();
    }
    let rounded: f64 = format!("{value:.2e}").parse().unwrap_or(value);
    if rounded >= 100.0 {
        return count(rounded as u64);
    }
    let decimals = (2.0 - rounded.log10().floor()) as usize;
    format!("{rounded:.decimals$}")
}

/// Exact, with thousands separated.
pub fn count(value: u64) -> String {
    match value {
        0..1000 => value.to_string(),
        _ => format!("{},{:03}", count(value / 1000), value % 1000),
    }
}

pub fn time(micros: f64) -> String {
    match micros {
        ..999.5 => format!("{} µs", number(micros)),
        ..999_500.0 => format!("{} ms", number(micros / 1e3)),
        _ => format!("{} s", number(micros / 1e6)),
    }
}

pub fn kibibytes(value: f64) -> String {
    format!("{} KiB", number(value))
}

pub fn mebibytes(value: f64) -> String {
    format!("{} MiB", number(value))
}

pub fn megabytes_per_second(value: f64) -> String {
    format!("{} MB/s", number(value))
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

pub fn or_absent(value: Option<f64>, show: fn(f64) -> String) -> String {
    value.filter(|value| value.is_finite()).map_or_else(|| ABSENT.into(), show)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_keep_three_digits_across_unit_boundaries() {
        let numbers = [0.0, 0.0123, 9.996, 99.96, 28_649.0, 1_004_000.0, f64::NAN].map(number);
        assert_eq!(numbers, ["0", "0.0123", "10.0", "100", "28,600", "1,000,000", ABSENT]);
        assert_eq!([0.7, 999.4, 999.6, 7.04e6].map(time), ["0.700 µs", "999 µs", "1.00 ms", "7.04 s"]);
    }
}
