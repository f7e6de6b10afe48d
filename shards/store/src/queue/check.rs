//! Whether an index makes sense. Its checksums say only that it is as it was written, perhaps by a master or a fault.
//! One that does not counts as damaged, and is built again.

use std::ops::Range;

use zerocopy::FromBytes;

use super::index::{Entry, Run, Section};
use super::keys;
use crate::Position;
use crate::disk::BLOCK_BYTES;
use crate::ids::NUMBER_END;
use crate::log::format::MESSAGE_PREFIX_BYTES;

/// `runs` are those of the same index, and its records lie in `segment`.
pub(crate) fn is_sound(section: Section, bytes: &[u8], runs: &[u8], segment: &Range<Position>) -> bool {
    match section {
        Section::Runs => entry_count(bytes).is_some(),
        Section::Entries => <[Entry]>::ref_from_bytes(bytes).is_ok_and(|entries| {
            entry_count(runs) == Some(entries.len())
                && Run::all(runs).iter().all(|run| is_whole(run, &entries[run.places()], segment))
        }),
        Section::Keys => keys::is_tree(bytes),
    }
}

/// `None` unless the runs are in order, and take the entries end to end.
fn entry_count(runs: &[u8]) -> Option<usize> {
    let runs = <[Run]>::ref_from_bytes(runs).ok()?;
    let end = |start, run: &Run| {
        let has_offsets = run.first_offset <= run.last_offset && run.last_offset < NUMBER_END;
        (has_offsets && run.places().start == start && !run.places().is_empty()).then(|| run.places().end)
    };
    runs.iter().try_fold(0, end).filter(|_| runs.is_sorted_by(|one, next| one.queue() < next.queue()))
}

fn is_whole(run: &Run, entries: &[Entry], segment: &Range<Position>) -> bool {
    let (mut offset, mut position) = (run.first_offset.get(), segment.start + BLOCK_BYTES);
    let (last, is_held) = (entries[entries.len() - 1], run.queue().is_held());
    for entry in entries {
        let length = u64::from(entry.length.get());
        let fits = (offset..NUMBER_END).contains(&entry.offset.get())
            && (position..segment.end.saturating_sub(length) + 1).contains(&entry.start())
            && length > MESSAGE_PREFIX_BYTES as u64
            && (1..length).contains(&entry.count())
            && (!is_held || entry.offset == entry.position);
        if !fits {
            return false;
        }
        (offset, position) = (entry.last_offset() + 1, entry.end());
    }
    (run.first_offset, run.last_offset.get(), run.last_stored_at_ms)
        == (entries[0].offset, last.last_offset(), last.stored_at_ms)
}
