//! Remoting clients compress with zlib, and the gRPC API knows only gzip. Both wrap the same deflate stream, so a body
//! changes its wrapper and keeps its size. The new wrapper's checksum takes one pass over what the stream holds.

use std::cell::Cell;

use miniz_oxide::inflate::stream::{InflateState, inflate};
use miniz_oxide::{DataFormat, MZFlush, MZStatus};

const GZIP_HEADER: [u8; 10] = [0x1F, 0x8B, 8, 0, 0, 0, 0, 0, 0, 0xFF];
const ZLIB_HEADER: [u8; 2] = [0x78, 0x9C];
/// Between yields.
const SLICE_BYTES: usize = 128 << 10;
/// What setting up for even the smallest body is worth.
const STEP_BYTES_MIN: usize = 8 << 10;
/// A body that holds more is left as it is.
const INFLATED_BYTES_MAX: usize = 64 << 20;

/// One for each core: it works on one body at a time, since that takes memory of its own. It counts the bytes since
/// its last yield, of whichever bodies.
#[derive(Default)]
pub(super) struct Inflater(async_lock::Mutex<Cell<usize>>);

impl Inflater {
    pub async fn to_gzip(&self, zlib: &[u8]) -> Option<Vec<u8>> {
        let turn = self.0.lock().await;
        zlib_to_gzip(zlib, async |bytes| pace(&turn, bytes).await).await
    }

    pub async fn to_zlib(&self, gzip: &[u8]) -> Option<Vec<u8>> {
        let turn = self.0.lock().await;
        gzip_to_zlib(gzip, async |bytes| pace(&turn, bytes).await).await
    }
}

async fn pace(count: &Cell<usize>, bytes: usize) {
    count.update(|count| count + bytes.max(STEP_BYTES_MIN));
    if count.get() >= SLICE_BYTES {
        count.set(0);
        rmq_runtime::yield_now().await;
    }
}

/// `None` for anything but a whole zlib stream. `pause` is told each step's work.
async fn zlib_to_gzip(body: &[u8], pause: impl AsyncFn(usize)) -> Option<Vec<u8>> {
    let (&header, rest) = body.split_first_chunk()?;
    let (stream, &adler) = rest.split_last_chunk()?;
    let is_zlib = header[0] & 0x0F == 8 && header[1] & 0x20 == 0 && u16::from_be_bytes(header) % 31 == 0;
    let sums = sums(Some(stream).filter(|_| is_zlib)?, pause).await?;
    (sums.zlib == adler).then(|| [&GZIP_HEADER, stream, &sums.gzip].concat())
}

/// `None` for anything but one whole gzip member.
async fn gzip_to_zlib(body: &[u8], pause: impl AsyncFn(usize)) -> Option<Vec<u8>> {
    let (stream, &trailer) = after_gzip_header(body)?.split_last_chunk()?;
    let sums = sums(stream, pause).await?;
    (sums.gzip == trailer).then(|| [&ZLIB_HEADER, stream, &sums.zlib].concat())
}

fn after_gzip_header(body: &[u8]) -> Option<&[u8]> {
    const HEADER_CRC: u8 = 2;
    const EXTRA: u8 = 4;
    const TEXTS: [u8; 2] = [8, 16];
    let (&[0x1F, 0x8B, 8, flags, ..], mut rest) = body.split_first_chunk::<10>()? else { return None };
    if flags & EXTRA != 0 {
        rest = rest.get(2 + usize::from(u16::from_le_bytes(*rest.first_chunk()?))..)?;
    }
    for _ in TEXTS.iter().filter(|&text| flags & text != 0) {
        rest = &rest[rest.iter().position(|&byte| byte == 0)? + 1..];
    }
    rest.get(if flags & HEADER_CRC != 0 { 2 } else { 0 }..)
}

/// The trailer that each wrapper would have.
struct Sums {
    zlib: [u8; 4],
    gzip: [u8; 8],
}

async fn sums(mut stream: &[u8], pause: impl AsyncFn(usize)) -> Option<Sums> {
    let (mut state, mut slice) = (InflateState::new_boxed(DataFormat::Raw), vec![0; SLICE_BYTES]);
    let (mut adler, mut crc, mut length) = (adler2::Adler32::new(), crc32fast::Hasher::new(), 0);
    while length <= INFLATED_BYTES_MAX {
        let step = inflate(&mut state, &stream[..stream.len().min(SLICE_BYTES)], &mut slice, MZFlush::None);
        stream = &stream[step.bytes_consumed..];
        adler.write_slice(&slice[..step.bytes_written]);
        crc.update(&slice[..step.bytes_written]);
        length += step.bytes_written;
        pause(step.bytes_consumed + step.bytes_written).await;
        if step.status.ok()? == MZStatus::StreamEnd {
            let gzip = (u64::from(crc.finalize()) | (length as u64) << 32).to_le_bytes();
            return stream.is_empty().then(|| Sums { zlib: adler.checksum().to_be_bytes(), gzip });
        }
    }
    None
}

#[test]
fn a_body_changes_its_wrapper_and_a_damaged_one_does_not() {
    use futures_lite::future::block_on;

    let plain = Vec::from_iter((0..400_000u32).map(|index| (index % 251) as u8));
    let zlib = miniz_oxide::deflate::compress_to_vec_zlib(&plain, 6);
    let gzip = block_on(zlib_to_gzip(&zlib, async |_| ())).unwrap();
    let named = [&[0x1F, 0x8B, 8, 8], &gzip[4..10], b"name\0", &gzip[10..]].concat();
    let again = block_on(gzip_to_zlib(&named, async |_| ())).unwrap();
    assert_eq!(miniz_oxide::inflate::decompress_to_vec_zlib(&again).unwrap(), plain);
    for cut in (0..zlib.len()).step_by(97) {
        assert_eq!(block_on(zlib_to_gzip(&zlib[..cut], async |_| ())), None);
        assert_eq!(block_on(gzip_to_zlib(&gzip[..cut], async |_| ())), None);
    }
    assert_eq!(block_on(gzip_to_zlib(&[&gzip[..], &gzip].concat(), async |_| ())), None);
}
