//! HMAC-SHA1 of up to sixteen texts at once, one in each lane of the CPU's vectors.
//!
//! One text's blocks depend on each other, so even the SHA instructions hash it slowly, and RocketMQ signs whole
//! bodies. Side by side they take a fraction of that time.

#[cfg(target_arch = "x86_64")]
mod avx512;

use std::array::from_fn;

use sha1::block_api::compress;
use sha1::{Digest, Sha1};

pub(super) const LANES: usize = 16;
/// With fewer lanes at work on average, one text after another is faster.
const BUSY_LANES_MIN: usize = 5;
const BLOCK_BYTES: usize = 64;
const DIGEST_BYTES: usize = 20;
const INITIAL: State = [0x6745_2301, 0xEFCD_AB89, 0x98BA_DCFE, 0x1032_5476, 0xC3D2_E1F0];

type State = [u32; 5];
type Block = [u8; BLOCK_BYTES];

/// The inner and the outer hash's state once they have taken a key.
#[derive(Clone, Copy)]
pub(super) struct Pads([State; 2]);

impl Pads {
    pub fn new(secret: &[u8]) -> Self {
        let (mut key, digest) = ([0; BLOCK_BYTES], Sha1::digest(secret));
        let short = if secret.len() > BLOCK_BYTES { &digest[..] } else { secret };
        key[..short.len()].copy_from_slice(short);
        Self([0x36, 0x5C].map(|pad| hashed(INITIAL, &[key.map(|byte| byte ^ pad)])))
    }
}

#[derive(Default)]
pub(super) struct Lanes {
    /// The texts, each padded to whole blocks.
    bytes: Vec<u8>,
    texts: Vec<Text>,
}

#[derive(Clone, Copy)]
struct Text {
    pads: Pads,
    first_block: usize,
    block_count: usize,
}

impl Lanes {
    /// `write` appends a text. If it gives false, none is added.
    #[inline]
    pub fn add(&mut self, pads: Pads, write: impl FnOnce(&mut Vec<u8>) -> bool) -> bool {
        let start = self.bytes.len();
        if self.texts.len() == LANES || !write(&mut self.bytes) {
            self.bytes.truncate(start);
            return false;
        }
        let bits = 8 * (BLOCK_BYTES + self.bytes.len() - start) as u64;
        self.bytes.push(0x80);
        self.bytes.resize((self.bytes.len() + 8).next_multiple_of(BLOCK_BYTES) - 8, 0);
        self.bytes.extend_from_slice(&bits.to_be_bytes());
        let block_count = (self.bytes.len() - start) / BLOCK_BYTES;
        self.texts.push(Text { pads, first_block: start / BLOCK_BYTES, block_count });
        true
    }

    /// Each text's MAC, in order. The lanes are then empty.
    pub fn finish(&mut self) -> [[u8; DIGEST_BYTES]; LANES] {
        let longest = self.texts.iter().map(|text| text.block_count).max().unwrap_or(0);
        let is_busy = longest > 0 && self.bytes.len() / BLOCK_BYTES >= BUSY_LANES_MIN * longest;
        let states = is_busy.then(|| self.together()).flatten();
        let states = states.unwrap_or_else(|| from_fn(|lane| self.alone(lane)));
        self.bytes.clear();
        self.texts.clear();
        states.map(digest)
    }

    fn blocks(&self) -> &[Block] {
        self.bytes.as_chunks().0
    }

    fn alone(&self, lane: usize) -> State {
        let Some(&Text { pads: Pads([inner, outer]), first_block, block_count }) = self.texts.get(lane)
        else {
            return INITIAL;
        };
        hashed(outer, &[outer_block(hashed(inner, &self.blocks()[first_block..][..block_count]))])
    }

    /// `None` on a CPU without AVX-512.
    fn together(&self) -> Option<[State; LANES]> {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512bw") {
            // SAFETY: the CPU has the features that the function is compiled for.
            return Some(unsafe { avx512::hash(&self.texts, self.blocks()) });
        }
        None
    }
}

const OUTER_BITS: u32 = 8 * (BLOCK_BYTES + DIGEST_BYTES) as u32;

fn hashed(mut state: State, blocks: &[Block]) -> State {
    compress(&mut state, blocks);
    state
}

fn digest(state: State) -> [u8; DIGEST_BYTES] {
    state.map(u32::to_be_bytes).as_flattened().try_into().expect("five words")
}

fn outer_block(inner: State) -> Block {
    let mut block = [0; BLOCK_BYTES];
    block[..DIGEST_BYTES].copy_from_slice(&digest(inner));
    block[DIGEST_BYTES] = 0x80;
    block[BLOCK_BYTES - 4..].copy_from_slice(&OUTER_BITS.to_be_bytes());
    block
}

#[test]
fn every_way_gives_what_the_hmac_crate_does() {
    use hmac::{Hmac, KeyInit, Mac};

    let (mut random, mut lanes) = (fastrand::Rng::with_seed(1), Lanes::default());
    for round in 0..300 {
        let count = random.usize(1..=LANES);
        let mut bytes = |length| Vec::from_iter((0..random.usize(length)).map(|_| random.u8(..)));
        let cases = Vec::from_iter((0..count).map(|_| (bytes(0..130), bytes(round / 2..round + 1))));
        for (key, text) in &cases {
            assert!(!lanes.add(Pads::new(key), |out| {
                out.push(1);
                false
            }));
            assert!(lanes.add(Pads::new(key), |out| {
                out.extend_from_slice(text);
                true
            }));
        }
        let alone: [_; LANES] = from_fn(|lane| lanes.alone(lane));
        let together = lanes.together().unwrap_or(alone);
        for (lane, (mac, (key, text))) in lanes.finish().into_iter().zip(&cases).enumerate() {
            let right = Hmac::<Sha1>::new_from_slice(key).unwrap().chain_update(text).finalize().into_bytes();
            assert_eq!([mac, digest(together[lane]), digest(alone[lane])], [<[u8; 20]>::from(right); 3]);
        }
    }
}
