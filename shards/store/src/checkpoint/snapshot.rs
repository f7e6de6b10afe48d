//! A snapshot: the derived state at the start of a segment, in four sections.

use bytes::Bytes;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::Derived;
use crate::file::Kind;
use crate::queue::Queue;
use crate::queue::directory::{Directory, Span};
use crate::queue::sealed::SegmentInfo;
use crate::{Disk, Epoch, Machine, Position, QueueKey, StoreError};

/// What a replay needs to go on from the start of a segment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Resume {
    pub segment: Position,
    pub chain: u32,
    pub epoch: Epoch,
}

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable)]
#[repr(C)]
struct LogSection {
    chain: U32,
    epoch_counter: U32,
    epoch_id: U64,
}

/// The queue's spans follow.
#[derive(FromBytes, IntoBytes, KnownLayout, Immutable)]
#[repr(C)]
struct QueueHeader {
    key: U64,
    next_offset: U64,
    span_count: U32,
}

impl<D: Disk, M: Machine> Derived<D, M> {
    pub(super) fn capture(&self, Resume { chain, epoch, .. }: Resume) -> Vec<Bytes> {
        let log = LogSection {
            chain: chain.into(),
            epoch_counter: epoch.counter.into(),
            epoch_id: epoch.id.into(),
        };
        let segments = self.sealed.segments.borrow_mut().make_contiguous().as_bytes().to_vec();

        let mut queues = Vec::new();
        for (key, queue) in self.queues.borrow().by_key.iter().filter(|(_, queue)| queue.next_offset > 0) {
            let spans = &queue.directory.0;
            let header = QueueHeader {
                key: key.to_bits().into(),
                next_offset: queue.next_offset.into(),
                span_count: (spans.len() as u32).into(),
            };
            queues.extend_from_slice(header.as_bytes());
            queues.extend_from_slice(spans.as_bytes());
        }

        let mut records = Vec::new();
        self.machine.borrow().dump(&mut |record| {
            records.extend_from_slice(&(record.len() as u32).to_le_bytes());
            records.extend_from_slice(record);
        });
        vec![log.as_bytes().to_vec().into(), segments.into(), queues.into(), records.into()]
    }

    /// Loads the newest snapshot that is whole. Damaged ones are removed, since a replay makes them again.
    pub async fn restore(&self, mut snapshots: Vec<Position>) -> Result<Option<Resume>, StoreError> {
        while let Some(&position) = snapshots.last() {
            let name = Kind::Snapshot.name(position);
            let map = |number| self.folder.map_section(Kind::Snapshot, position, number);
            match async { Ok([map(0).await?, map(1).await?, map(2).await?, map(3).await?]) }.await {
                Ok(sections) => {
                    *self.snapshots.borrow_mut() = snapshots;
                    self.sealed.indexed_end.set(position);
                    return self
                        .load(position, sections)
                        .map(Some)
                        .map_err(|what| self.folder.damaged(&name, 0, what));
                }
                Err(StoreError::Damaged { path, byte, what }) => {
                    tracing::warn!(
                        "{}: {what} at byte {byte}; replaying the log in its place",
                        path.display()
                    );
                    self.folder.remove(&name).await?;
                    snapshots.pop();
                }
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    fn load(
        &self,
        segment: Position,
        [log, segments, queues, records]: [Bytes; 4],
    ) -> Result<Resume, String> {
        const MALFORMED: &str = "a malformed snapshot";
        let log = LogSection::ref_from_bytes(&log).map_err(|_| MALFORMED)?;
        self.sealed
            .segments
            .borrow_mut()
            .extend(<[SegmentInfo]>::ref_from_bytes(&segments).map_err(|_| MALFORMED)?);

        let mut rest = &*queues;
        while !rest.is_empty() {
            let (header, after) = QueueHeader::ref_from_prefix(rest).map_err(|_| MALFORMED)?;
            let spans;
            (spans, rest) = <[Span]>::ref_from_prefix_with_elems(after, header.span_count.get() as usize)
                .map_err(|_| MALFORMED)?;
            let queue = Queue {
                next_offset: header.next_offset.get(),
                directory: Directory(spans.to_vec()),
                ..Queue::default()
            };
            self.queues.borrow_mut().by_key.insert(QueueKey::from_bits(header.key.get()), queue);
        }

        let mut rest = &*records;
        while let Some((length, after)) = rest.split_first_chunk() {
            let record;
            (record, rest) = after.split_at_checked(u32::from_le_bytes(*length) as usize).ok_or(MALFORMED)?;
            self.machine.borrow_mut().apply(record)?;
        }
        Ok(Resume {
            segment,
            chain: log.chain.get(),
            epoch: Epoch { counter: log.epoch_counter.get(), id: log.epoch_id.get() },
        })
    }
}
