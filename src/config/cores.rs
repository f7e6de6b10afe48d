//! The `--cores` list.

use std::ops::RangeInclusive;

/// A position holds its shard's id in eight bits, and the catalog's log takes one id.
pub const CORES_MAX: usize = 255;

/// One entry per shard: those of `list`, or without a list each core that is available.
pub fn choose(list: Option<&str>, available: &[usize]) -> Result<Vec<usize>, String> {
    let Some(list) = list else {
        return Ok(available.iter().copied().take(CORES_MAX).collect());
    };
    let mut cores = Vec::new();
    for item in list.split(',') {
        let range = parse_range(item).ok_or_else(|| {
            format!("--cores: {item:?} is not a core or a rising range; write a list such as 0-3,8,9")
        })?;
        cores.extend(range.take(CORES_MAX + 1));
        if cores.len() > CORES_MAX {
            return Err(format!("--cores: the list has more than {CORES_MAX} entries; name fewer cores"));
        }
    }
    match cores.iter().find(|core| !available.contains(core)) {
        None => Ok(cores),
        Some(core) => Err(format!(
            "--cores: core {core} is not available; this process may use {}. Choose among those (a core may \
             repeat), leave --cores out, or widen the process's CPU set (taskset, or a container's --cpuset-cpus)",
            show(available)
        )),
    }
}

fn parse_range(item: &str) -> Option<RangeInclusive<usize>> {
    let (first, last) = item.split_once('-').unwrap_or((item, item));
    let range = first.trim().parse().ok()?..=last.trim().parse().ok()?;
    (!range.is_empty()).then_some(range)
}

/// The list as `--cores` takes it.
pub fn show(cores: &[usize]) -> String {
    let runs = cores.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    const AVAILABLE: &[usize] = &[0, 1, 2, 3, 8];

    #[test]
    fn lists_ranges_and_repeats_keep_their_order() {
        assert_eq!(choose(Some("8, 0-2,0,0"), AVAILABLE).unwrap(), [8, 0, 1, 2, 0, 0]);
        assert_eq!(choose(None, AVAILABLE).unwrap(), AVAILABLE);
    }

    #[test]
    fn an_unavailable_core_is_named_with_those_that_are_available() {
        let message = choose(Some("0-4"), AVAILABLE).unwrap_err();
        assert!(message.contains("core 4 is not available; this process may use 0-3,8."), "{message}");
    }

    #[test]
    fn malformed_lists_are_refused() {
        for list in ["", "a", "3-1", "-1", "1-", "0,,1", "1-2-3"] {
            assert!(choose(Some(list), AVAILABLE).unwrap_err().contains("such as"), "{list}");
        }
    }

    #[test]
    fn there_are_at_most_255_shards() {
        let many: Vec<_> = (0..300).collect();
        assert_eq!(choose(Some("0-254"), &many).unwrap().len(), 255);
        assert_eq!(choose(None, &many).unwrap().len(), 255);
        for list in ["0-254,0", "0-18446744073709551615"] {
            assert!(choose(Some(list), &many).unwrap_err().contains("more than 255"));
        }
    }
}
