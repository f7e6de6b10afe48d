//! SHA-1 (FIPS 180-4, 6.1.3) on vectors that hold one word of each text.

use std::arch::x86_64::{
    __m512i as Words, _mm512_add_epi32 as add, _mm512_mask_mov_epi32, _mm512_permutex2var_epi32,
    _mm512_rol_epi32 as rotate, _mm512_set1_epi32, _mm512_shuffle_epi8, _mm512_ternarylogic_epi32 as logic,
    _mm512_xor_si512 as xor,
};
use std::array::from_fn;

use zerocopy::transmute;

use super::{Block, LANES, OUTER_BITS, State, Text};

/// Truth tables of three inputs.
const CHOICE: i32 = 0xCA;
const PARITY: i32 = 0x96;
const MAJORITY: i32 = 0xE8;

/// Each text's outer hash. A lane that has no text, or has come to its end, hashes a block whose result is not used.
#[target_feature(enable = "avx512f,avx512bw")]
pub(super) fn hash(texts: &[Text], blocks: &[Block]) -> [State; LANES] {
    let texts: [Text; LANES] = from_fn(|lane| *texts.get(lane).unwrap_or(&texts[0]));
    let start = |pad: usize| from_fn(|word| words(|lane| texts[lane].pads.0[pad][word]));
    let (mut inner, big_endian) = (start(0), words(|lane| 0x0001_0203 + 0x0404_0404 * (lane as u32 % 4)));
    for index in 0..texts.iter().map(|text| text.block_count).max().unwrap_or(0) {
        let (mut rows, mut unfinished) = ([all(0); LANES], 0);
        for (lane, text) in texts.iter().enumerate() {
            let block = blocks[text.first_block + index.min(text.block_count - 1)];
            rows[lane] = _mm512_shuffle_epi8(transmute!(block), big_endian);
            unfinished |= u16::from(index < text.block_count) << lane;
        }
        let next = compress(inner, transposed(rows));
        for (kept, next) in inner.iter_mut().zip(next) {
            *kept = _mm512_mask_mov_epi32(*kept, unfinished, next);
        }
    }
    let mut block = [all(0); 16];
    block[..5].copy_from_slice(&inner);
    (block[5], block[15]) = (all(0x8000_0000), all(OUTER_BITS));
    let outer: [[u32; LANES]; 5] = transmute!(compress(start(1), block));
    from_fn(|lane| from_fn(|word| outer[word][lane]))
}

#[inline]
fn words(of_lane: impl FnMut(usize) -> u32) -> Words {
    transmute!(from_fn::<u32, LANES, _>(of_lane))
}

#[inline]
#[target_feature(enable = "avx512f")]
fn all(word: u32) -> Words {
    _mm512_set1_epi32(word as i32)
}

/// Four perfect shuffles of the rows' halves.
#[inline]
#[target_feature(enable = "avx512f")]
fn transposed(mut rows: [Words; LANES]) -> [Words; LANES] {
    let interleave = |first| words(|lane| (first + lane / 2 + lane % 2 * LANES) as u32);
    let (low, high) = (interleave(0), interleave(LANES / 2));
    for _ in 0..4 {
        let before = rows;
        for row in 0..LANES / 2 {
            rows[2 * row] = _mm512_permutex2var_epi32(before[row], low, before[row + LANES / 2]);
            rows[2 * row + 1] = _mm512_permutex2var_epi32(before[row], high, before[row + LANES / 2]);
        }
    }
    rows
}

#[inline]
#[target_feature(enable = "avx512f")]
fn compress(state: [Words; 5], mut w: [Words; 16]) -> [Words; 5] {
    let [mut a, mut b, mut c, mut d, mut e] = state;
    // Unrolled, so that `w` stays in registers.
    macro_rules! rounds {
        ($first:literal, $constant:literal, $mix:ident) => {
            rounds!($first, $constant, $mix; 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19)
        };
        ($first:literal, $constant:literal, $mix:ident; $($step:literal)+) => {$({
            let t: usize = $first + $step;
            if t >= 16 {
                let earlier = logic::<PARITY>(w[(t + 13) % 16], w[(t + 8) % 16], w[(t + 2) % 16]);
                w[t % 16] = rotate::<1>(xor(earlier, w[t % 16]));
            }
            let sum = add(add(e, add(w[t % 16], all($constant))), logic::<$mix>(b, c, d));
            (e, d, c, b, a) = (d, c, rotate::<30>(b), a, add(sum, rotate::<5>(a)));
        })+};
    }
    rounds!(0, 0x5A82_7999, CHOICE);
    rounds!(20, 0x6ED9_EBA1, PARITY);
    rounds!(40, 0x8F1B_BCDC, MAJORITY);
    rounds!(60, 0xCA62_C1D6, PARITY);
    [add(state[0], a), add(state[1], b), add(state[2], c), add(state[3], d), add(state[4], e)]
}
