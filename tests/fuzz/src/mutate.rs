//! Changes that keep most of an input's shape, and push its numbers to their edges.

use fastrand::Rng;

const EDGES: [i128; 12] =
    [0, 1, 127, 255, 4096, 1 << 15, 1 << 16, 1 << 31, 1 << 32, 1 << 55, 1 << 63, 1 << 64];
const TOKENS: [&str; 16] = [
    "\"", "\\", "\u{1}", "\u{2}", "\n", " ", ",", "%", "/", "é", "😀", "null", "{}", "-", "%LMQ%", "%RETRY%",
];

pub fn mutate(input: &mut Vec<u8>, random: &mut Rng) {
    let at = random.usize(..=input.len());
    let edge =
        (EDGES[random.usize(..EDGES.len())] + random.i128(-1..=1)) * if random.u8(..4) > 0 { 1 } else { -1 };
    let end = input.len().min(at + random.usize(1..24));
    match random.u8(..10) {
        0..3 if let Some(skipped) = input[at..].iter().position(u8::is_ascii_digit) => {
            let start = at + skipped;
            let digits = input[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
            input.splice(start..start + digits, edge.to_string().bytes());
        }
        0..5 => {
            let mut bytes = edge.to_le_bytes()[..1 << random.u8(..4)].to_vec();
            if random.bool() {
                bytes.reverse();
            }
            input[at..].iter_mut().zip(bytes).for_each(|(old, new)| *old = new);
        }
        5 => input[at..].iter_mut().take(1).for_each(|byte| *byte ^= 1 << random.u8(..8)),
        6 => input[at..]
            .iter_mut()
            .take(1)
            .for_each(|byte| *byte = byte.wrapping_add_signed(random.i8(-4..=4))),
        7 => drop(input.drain(at..end)),
        8 => {
            let copies = input[at..end].repeat(1 << random.u8(..10));
            input.splice(at..at, copies);
        }
        _ => drop(input.splice(at..at, TOKENS[random.usize(..TOKENS.len())].bytes())),
    }
}
