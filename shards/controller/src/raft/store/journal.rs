//! One file of checksummed records. Every call blocks.
//!
//! The file begins with a magic word and its format. A record is `u32 length | u32 CRC | bytes`, and each is synced
//! before the next is written. A seal follows each sync, so a bad record before a seal is damage, and any other
//! is the torn tail of a write that nobody was told of.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use crate::StartError;

pub const FILE_NAME: &str = "raft.log";
const MAGIC: &[u8; 8] = b"rmq-raft";
const FORMAT: u32 = 1;
const HEAD_BYTES: usize = MAGIC.len() + 4;
/// Its first half is no record's length, and records, being JSON, never hold 0xff.
const SEAL_MAGIC: &[u8; 8] = b"\xff\xff\xff\xffseal";
const SEAL_BYTES: usize = 16;
/// Many times what the most groups and the longest log take.
const FILE_BYTES_MAX: usize = 256 << 20;

pub struct Journal {
    path: PathBuf,
    /// Holds the lock.
    folder: File,
    file: File,
    length: usize,
}

impl Journal {
    /// Gives each record to `replay`, which says whether it makes sense. A new file begins with `first`.
    pub fn open(
        folder: &Path,
        first: &[u8],
        mut replay: impl FnMut(&[u8]) -> bool,
    ) -> Result<Self, StartError> {
        let path = folder.join(FILE_NAME);
        let failed = |source| StartError::Io { path: path.clone(), source };
        let folder = claim(folder)?;
        if !path.try_exists().map_err(failed)? {
            write_whole(&path, &folder, [first]).map_err(failed)?;
        }
        let file = File::options().read(true).append(true).open(&path).map_err(failed)?;
        let mut bytes = Vec::new();
        (&file).take(FILE_BYTES_MAX as u64).read_to_end(&mut bytes).map_err(failed)?;

        let damaged = |position| StartError::Damaged { path: path.clone(), position };
        let format = bytes.strip_prefix(MAGIC).and_then(<[u8]>::first_chunk).ok_or_else(|| damaged(0))?;
        if u32::from_le_bytes(*format) != FORMAT {
            return Err(StartError::Format { path, found: u32::from_le_bytes(*format), known: FORMAT });
        }
        let mut length = HEAD_BYTES;
        loop {
            length += match record_at(&bytes, length) {
                Some(record) if replay(record) => 8 + record.len(),
                Some(_) => return Err(damaged(length)),
                None if is_seal_at(&bytes, length) => SEAL_BYTES,
                None => break,
            };
        }
        let is_sealed_later = (length..bytes.len()).any(|at| is_seal_at(&bytes, at));
        if is_sealed_later || length == HEAD_BYTES || bytes.len() == FILE_BYTES_MAX {
            return Err(damaged(length));
        }
        if length < bytes.len() {
            tracing::warn!("{}: trimmed a torn tail of {} bytes", path.display(), bytes.len() - length);
        }
        // A record that a killed process wrote may not have been synced yet.
        file.set_len(length as u64).and_then(|()| file.sync_all()).map_err(failed)?;
        Ok(Self { path, folder, file, length })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn append(&mut self, record: &[u8]) -> io::Result<()> {
        let mut bytes = Vec::new();
        push_record(&mut bytes, self.length, record);
        self.file.write_all(&bytes)?;
        self.file.sync_data()?;
        #[cfg(test)]
        crate::tests::stage::delay_sync(&self.path);
        self.file.write_all(&seal(self.length + bytes.len()))?;
        self.length += bytes.len() + SEAL_BYTES;
        Ok(())
    }

    /// Swaps the whole file for one of these records, atomically.
    pub fn replace(&mut self, records: &[Vec<u8>]) -> io::Result<()> {
        self.length = write_whole(&self.path, &self.folder, records.iter().map(Vec::as_slice))?;
        self.file = File::options().append(true).open(&self.path)?;
        Ok(())
    }
}

fn claim(path: &Path) -> Result<File, StartError> {
    let failed = |source| StartError::Io { path: path.into(), source };
    let path = std::path::absolute(path).map_err(failed)?;
    let missing = path.ancestors().take_while(|folder| !folder.exists()).count();
    fs::create_dir_all(&path).map_err(failed)?;
    for parent in path.ancestors().skip(1).take(missing) {
        File::open(parent).and_then(|parent| parent.sync_all()).map_err(failed)?;
    }
    let folder = File::open(&path).map_err(failed)?;
    match folder.try_lock() {
        Ok(()) => Ok(folder),
        Err(TryLockError::WouldBlock) => Err(StartError::InUse { path }),
        Err(TryLockError::Error(source)) => Err(failed(source)),
    }
}

fn write_whole<'a>(
    path: &Path,
    folder: &File,
    records: impl IntoIterator<Item = &'a [u8]>,
) -> io::Result<usize> {
    let mut bytes = [MAGIC.as_slice(), &FORMAT.to_le_bytes()].concat();
    for record in records {
        let position = bytes.len();
        push_record(&mut bytes, position, record);
    }
    bytes.extend(seal(bytes.len()));
    let draft = path.with_extension("new");
    let mut file = File::create(&draft)?;
    file.write_all(&bytes)?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    folder.sync_all()?;
    Ok(bytes.len())
}

/// It covers the position, so that neither zeros nor stale bytes pass for a record.
fn checksum(position: usize, record: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&(position as u64).to_le_bytes());
    hasher.update(record);
    hasher.finalize()
}

fn push_record(out: &mut Vec<u8>, position: usize, record: &[u8]) {
    out.extend((record.len() as u32).to_le_bytes());
    out.extend(checksum(position, record).to_le_bytes());
    out.extend_from_slice(record);
}

fn record_at(bytes: &[u8], position: usize) -> Option<&[u8]> {
    let (length, rest) = bytes.get(position..)?.split_first_chunk()?;
    let (sum, rest) = rest.split_first_chunk()?;
    let record = rest.get(..u32::from_le_bytes(*length) as usize)?;
    (!record.is_empty() && u32::from_le_bytes(*sum) == checksum(position, record)).then_some(record)
}

fn seal(position: usize) -> Vec<u8> {
    [*SEAL_MAGIC, (position as u64).to_le_bytes()].concat()
}

fn is_seal_at(bytes: &[u8], position: usize) -> bool {
    bytes[position..].starts_with(SEAL_MAGIC) && bytes[position..].starts_with(&seal(position))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(folder: &Path) -> Result<(Journal, Vec<Vec<u8>>), StartError> {
        let mut records = Vec::new();
        let keep = |record: &[u8]| {
            records.push(record.to_vec());
            true
        };
        Journal::open(folder, b"first", keep).map(|journal| (journal, records))
    }

    /// A folder, its file's bytes, and where the last of three records begins.
    fn written() -> (tempfile::TempDir, Vec<u8>, usize) {
        let folder = tempfile::tempdir().unwrap();
        let (mut journal, _) = read(folder.path()).unwrap();
        journal.append(b"second").unwrap();
        let last = journal.length;
        journal.append(b"third").unwrap();
        let bytes = fs::read(journal.path()).unwrap();
        (folder, bytes, last)
    }

    #[test]
    fn a_torn_tail_is_trimmed_and_writing_goes_on() {
        let (folder, bytes, last) = written();
        for cut in [last - 3, last, last + 2, last + 10] {
            fs::write(folder.path().join(FILE_NAME), [&bytes[..cut], &[0; 40]].concat()).unwrap();
            read(folder.path()).unwrap().0.append(b"again").unwrap();
            assert_eq!(read(folder.path()).unwrap().1, [b"first".as_slice(), b"second", b"again"]);
        }
    }

    #[test]
    fn any_flipped_byte_of_synced_data_is_reported_and_left_in_place() {
        let (folder, bytes, _) = written();
        let path = folder.path().join(FILE_NAME);
        for at in 0..bytes.len() - SEAL_BYTES {
            let mut damaged = bytes.clone();
            damaged[at] ^= 0x10;
            fs::write(&path, &damaged).unwrap();
            match read(folder.path()).err() {
                Some(StartError::Format { .. }) => assert!((MAGIC.len()..HEAD_BYTES).contains(&at)),
                Some(StartError::Damaged { position, .. }) => assert!(position <= at),
                other => panic!("byte {at}: {other:?}"),
            }
            assert_eq!(fs::read(&path).unwrap(), damaged);
        }
    }

    #[test]
    fn a_folder_serves_one_controller() {
        let folder = tempfile::tempdir().unwrap();
        let _first = read(folder.path()).unwrap();
        assert!(matches!(read(folder.path()), Err(StartError::InUse { .. })));
    }
}
