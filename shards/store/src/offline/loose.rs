//! Segment files outside a store: an archive, or the originals that a repair has kept.

use std::path::{Path, PathBuf};

use rmq_wire::message::Message;

use super::source::Source;
use super::walk::{Ending, Step, Trail, look_ahead, walk};
use super::{Finding, Observer, OfflineError, Result, tell};
use crate::disk::plain::PlainDisk;
use crate::file::{Folder, claims_of, store_of};
use crate::log::format::Record;
use crate::root::{files_in, read_header};
use crate::{Position, QueueKey, StoreError};

/// An archive has a folder for each store, and in that one for each shard.
const DEPTH_MAX: usize = 2;

/// `path` if it is a file, or else the `.log` files in it or, failing that, below it. Each shard's come oldest first.
pub fn loose_files(path: &Path) -> Vec<PathBuf> {
    if path.is_file() { vec![path.to_owned()] } else { search(path, DEPTH_MAX) }
}

fn search(folder: &Path, depth: usize) -> Vec<PathBuf> {
    let mut entries = files_in(folder);
    // Revision 10 comes after revision 9.
    entries.sort_by_cached_key(|path| (named_start(path), path.as_os_str().len(), path.clone()));
    let is_segment = |path: &&PathBuf| {
        path.extension().is_some_and(|extension| extension == "log")
            && named_start(path).is_some()
            && path.is_file()
    };
    let files = Vec::from_iter(entries.iter().filter(is_segment).cloned());
    if !files.is_empty() || depth == 0 {
        return files;
    }
    entries.iter().flat_map(|entry| search(entry, depth - 1)).collect()
}

fn named_start(path: &Path) -> Option<Position> {
    u64::from_str_radix(path.file_name()?.to_str()?.get(..16)?, 16).ok().filter(|start| start >> 63 == 0)
}

/// Shows `observer` the messages and the damage of one segment file.
pub fn read_loose_file(path: &Path, observer: &mut dyn Observer) -> Result<()> {
    let damage = |byte, what| Finding::Damage { path: path.to_owned(), byte: Some(byte), what };
    let Some(mut source) = open(path)? else {
        return tell(
            observer,
            damage(0, "no header of a segment, and nothing beside it to stand in for one".into()),
        );
    };
    let mut synced = Position::MAX;
    // Only a file that still has its reserved space can be a log's open segment.
    if source.capacity == Some(source.length) {
        let ahead = look_ahead(&mut source)?;
        if ahead.ending != Ending::Sealed {
            synced = ahead.last_header.map_or(0, |header| header.end());
        }
    }
    let walked = walk(&mut source, &mut Trail::default(), synced, &mut |step| match step {
        Step::Record { record: Record::Message { queue, mut message }, byte, .. }
            if queue != QueueKey::POINTERS =>
        {
            match Message::decode(&mut message) {
                Some(message) => observer.message(queue, &message, false).map_err(OfflineError::Output),
                None => tell(observer, damage(byte, "a malformed message".into())),
            }
        }
        Step::Record { .. } => Ok(()),
        Step::Hole(hole) => tell(observer, damage(hole.byte, hole.describe())),
    })?;
    match walked.ending {
        Ending::Open { torn: Some(torn) } => {
            tell(observer, damage(torn.start, "a torn or damaged tail".into()))
        }
        _ => Ok(()),
    }
}

/// Without a whole header, the name gives the position, and a neighbour or the header's remains the store.
fn open(path: &Path) -> Result<Option<Source>> {
    let header = match read_header(path) {
        Err(cause) if cause.kind() != std::io::ErrorKind::UnexpectedEof => {
            return Err(StoreError::Io { action: "read", path: path.into(), cause }.into());
        }
        header => header.ok(),
    };
    let (Some(parent), Some(name)) = (path.parent(), path.file_name().and_then(|name| name.to_str())) else {
        return Ok(None);
    };
    let claims = header.as_ref().and_then(|header| claims_of(header));
    let identity =
        claims.filter(|_| header.is_some_and(|header| store_of(&header).is_some())).or_else(|| {
            let neighbours = search(&parent.join("."), 0);
            let store = neighbours.iter().find_map(|neighbour| store_of(&read_header(neighbour).ok()?));
            Some((store.or(claims.map(|(store, _)| store))?, named_start(path)?))
        });
    let open = |(store, start)| Source::open(&Folder::new(PlainDisk::new(parent.into()), store), name, start);
    identity.map(open).transpose()
}
