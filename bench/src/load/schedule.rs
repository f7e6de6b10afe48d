//! When each request of a fixed-rate run is due.

const NS_PER_SECOND: u128 = 1_000_000_000;

/// Each time is computed from the start, so neither rounding nor a stall shifts later ones.
#[derive(Clone, Copy)]
pub struct Schedule {
    pub messages_per_second: u64,
}

impl Schedule {
    pub fn due_ns(self, sequence: u64) -> u64 {
        (u128::from(sequence) * NS_PER_SECOND / u128::from(self.messages_per_second)) as u64
    }

    /// How many messages are due before `end_ns`.
    pub fn count_before(self, end_ns: u64) -> u64 {
        (u128::from(end_ns) * u128::from(self.messages_per_second)).div_ceil(NS_PER_SECOND) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_that_does_not_divide_a_second_never_drifts() {
        let schedule = Schedule { messages_per_second: 600_001 };
        assert_eq!(schedule.due_ns(0), 0);
        assert_eq!(schedule.due_ns(600_001 * 86_400), 86_400_000_000_000);
    }

    #[test]
    fn the_count_is_exactly_the_messages_due_before_the_end() {
        for messages_per_second in [1, 3, 10_000, 600_001] {
            let schedule = Schedule { messages_per_second };
            for end_ns in [1, 333_333_333, 333_333_334, 1_000_000_000, 2_500_000_000] {
                let count = schedule.count_before(end_ns);
                assert!(schedule.due_ns(count - 1) < end_ns);
                assert!(schedule.due_ns(count) >= end_ns);
            }
        }
    }
}
