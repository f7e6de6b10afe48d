//! Undoes the compression that clients apply to large bodies.

use std::io::Read;

use miniz_oxide::inflate::stream::{self, InflateState};
use miniz_oxide::{DataFormat, MZFlush, MZStatus};
use rmq_wire::message::sys_flag;
use ruzstd::decoding::StreamingDecoder;

use super::MaskError;

/// What zstd's levels up to 19 ask for.
const WINDOW_BYTES_MAX: u64 = 8 << 20;
const STEP_BYTES: usize = 16 << 10;

/// For a body whose `sys_flag` says that it is compressed. It stops as soon as there is more than `bytes_max`.
pub fn inflate(mut body: &[u8], sys_flag: i32, bytes_max: usize) -> Result<Vec<u8>, MaskError> {
    let (mut plain, limit) = (Vec::new(), bytes_max as u64 + 1);
    let is_read = match sys_flag & sys_flag::CODEC_MASK {
        0 | 0x300 => zlib(&mut body, &mut plain, bytes_max).is_some(),
        0x100 => lz4_flex::frame::FrameDecoder::new(&mut body).take(limit).read_to_end(&mut plain).is_ok(),
        0x200 => StreamingDecoder::new_with_max_window_size(&mut body, WINDOW_BYTES_MAX)
            .is_ok_and(|decoder| decoder.take(limit).read_to_end(&mut plain).is_ok()),
        _ => false,
    };
    if plain.len() > bytes_max {
        Err(MaskError::TooLarge)
    } else if is_read && body.is_empty() {
        Ok(plain)
    } else {
        Err(MaskError::NotInflatable)
    }
}

fn zlib(body: &mut &[u8], plain: &mut Vec<u8>, bytes_max: usize) -> Option<()> {
    let (mut state, mut slice) = (InflateState::new_boxed(DataFormat::Zlib), [0; STEP_BYTES]);
    while plain.len() <= bytes_max {
        let step = stream::inflate(&mut state, body, &mut slice, MZFlush::None);
        *body = &body[step.bytes_consumed..];
        plain.extend_from_slice(&slice[..step.bytes_written]);
        if step.status.ok()? == MZStatus::StreamEnd {
            return Some(());
        }
    }
    None
}
