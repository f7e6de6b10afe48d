//! Message bodies that can be checked without being kept: a sequence number, the time from which
//! latency counts (or a timer's due time, in milliseconds of the wall clock),
//! and random bytes that follow from those two and the run's seed.

pub const BODY_BYTES_MIN: usize = 16;

#[derive(Clone, Copy)]
pub struct Bodies {
    pub seed: u64,
    pub size: usize,
}

impl Bodies {
    /// `body` is `size` bytes long.
    pub fn fill(&self, body: &mut [u8], sequence: u64, start_ns: u64) {
        // The mask tells this run's messages from others in the same queue.
        body[..8].copy_from_slice(&(sequence ^ self.seed).to_be_bytes());
        body[8..16].copy_from_slice(&start_ns.to_be_bytes());
        let seed = self.seed ^ sequence.wrapping_mul(0x9E37_79B9_7F4A_7C15) ^ start_ns.rotate_left(32);
        fastrand::Rng::with_seed(seed).fill(&mut body[BODY_BYTES_MIN..]);
    }

    /// The sequence number and start time that `fill` wrote.
    pub fn stamp(&self, body: &[u8]) -> Option<(u64, u64)> {
        let (sequence, rest) = body.split_first_chunk()?;
        Some((u64::from_be_bytes(*sequence) ^ self.seed, u64::from_be_bytes(*rest.first_chunk()?)))
    }

    pub fn matches(&self, body: &[u8], sequence: u64, scratch: &mut Vec<u8>) -> bool {
        let Some((_, start_ns)) = self.stamp(body) else { return false };
        scratch.resize(self.size, 0);
        self.fill(scratch, sequence, start_ns);
        body == scratch
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_to_any_byte_or_to_the_length_is_noticed() {
        let bodies = Bodies { seed: 7, size: 61 };
        let (mut body, mut scratch) = (vec![0; 61], Vec::new());
        bodies.fill(&mut body, 3, 1_000);
        assert_eq!(bodies.stamp(&body), Some((3, 1_000)));
        assert!(bodies.matches(&body, 3, &mut scratch));
        assert!(!bodies.matches(&body, 4, &mut scratch));
        for index in 0..body.len() {
            let mut changed = body.clone();
            changed[index] ^= 1;
            assert!(!bodies.matches(&changed, 3, &mut scratch), "byte {index}");
            assert!(!bodies.matches(&body[..index], 3, &mut scratch), "length {index}");
        }
    }
}
