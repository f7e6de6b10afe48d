//! A snapshot: the derived state at the start of a segment, in nine sections. Earlier releases wrote the first four, six or seven.

use std::cell::RefCell;
use std::rc::Rc;

use bytes::Bytes;
use zerocopy::little_endian::{I64, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::Derived;
use crate::compaction::gaps::Gaps;
use crate::ids::NUMBER_END;
use crate::light::{Image, Light};
use crate::queue::Queue;
use crate::queue::directory::{Directory, Span};
use crate::queue::sealed::SegmentInfo;
use crate::replication::history::History;
use crate::retention::removal::Floor;
use crate::wait::Slices;
use crate::{Disk, Epoch, Machine, Position, QueueKey};

const MALFORMED: &str = "a malformed snapshot";
const LIGHT_SECTION: usize = 7;

/// The state at one moment. Its idle light queues may be millions, so [`Derived::finish`] copies them later.
pub(crate) struct Capture {
    sections: Vec<Bytes>,
    light: Rc<RefCell<Image>>,
}

impl Capture {
    pub fn byte_count(&self) -> usize {
        self.sections.iter().map(Bytes::len).sum::<usize>() + self.light.borrow().byte_count
    }
}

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

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable)]
#[repr(C)]
struct SegmentItem {
    start: U64,
    newest_ms: I64,
}

/// Each segment's `logged_before` follows.
#[derive(FromBytes, IntoBytes, KnownLayout, Immutable)]
#[repr(C)]
struct HistoryHeader {
    retired_end: U64,
    logged: U64,
}

/// The queue's spans follow. With a `next_offset` of 0 it is no queue, and only names a topic that has held messages.
#[derive(FromBytes, IntoBytes, KnownLayout, Immutable)]
#[repr(C)]
struct QueueHeader {
    key: U64,
    next_offset: U64,
    span_count: U32,
}

impl<D: Disk, M: Machine> Derived<D, M> {
    pub(crate) fn capture(&self, Resume { chain, epoch, .. }: Resume) -> Capture {
        let log = LogSection {
            chain: chain.into(),
            epoch_counter: epoch.counter.into(),
            epoch_id: epoch.id.into(),
        };
        let sealed = &self.sealed;
        let history = HistoryHeader {
            retired_end: sealed.retired_end.get().into(),
            logged: sealed.logged.get().into(),
        };
        let (mut segments, mut history) = (Vec::new(), history.as_bytes().to_vec());
        for info in &*sealed.segments.borrow() {
            let item = SegmentItem { start: info.start.into(), newest_ms: info.newest_ms.into() };
            segments.extend_from_slice(item.as_bytes());
            history.extend_from_slice(&info.logged_before.to_le_bytes());
        }

        let (mut queues, mut floors) = (Vec::new(), Vec::new());
        for (key, queue) in
            self.queues.borrow().by_key.iter().filter(|(key, queue)| queue.next_offset > 0 && !key.is_light())
        {
            let spans = &queue.directory.0;
            let header = QueueHeader {
                key: key.to_bits().into(),
                next_offset: queue.next_offset.into(),
                span_count: (spans.len() as u32).into(),
            };
            queues.extend_from_slice(header.as_bytes());
            queues.extend_from_slice(spans.as_bytes());
            if queue.min_offset > 0 {
                floors.extend_from_slice(Floor::new(*key, queue.min_offset).as_bytes());
            }
        }
        // Retention must still apply a topic's rule to the messages of its held queues that were forgotten.
        for &topic in &self.queues.borrow().held_topics {
            let key = QueueKey::held(topic, 0).to_bits().into();
            queues.extend_from_slice(
                QueueHeader { key, next_offset: 0.into(), span_count: 0.into() }.as_bytes(),
            );
        }

        let mut records = Vec::new();
        self.machine.borrow().dump(&mut |record| {
            records.extend_from_slice(&(record.len() as u32).to_le_bytes());
            records.extend_from_slice(record);
        });
        let epochs = self.history.borrow().encode();
        let gaps = self.gaps.borrow().encode();
        let sections =
            [log.as_bytes().to_vec(), segments, queues, records, floors, history, epochs, Vec::new(), gaps];
        Capture {
            sections: sections.map(Bytes::from).into(),
            light: self.queues.borrow_mut().begin_light_image(),
        }
    }

    /// Gives the snapshot's sections. It may be repeated.
    pub(crate) async fn finish(&self, Capture { sections, light }: &Capture) -> Vec<Bytes> {
        let (mut sections, mut slices) = (sections.clone(), Slices::default());
        let fill = || self.queues.borrow().light.idle.fill_image(&mut light.borrow_mut());
        while let Some(row_count) = fill() {
            slices.spend(row_count, &self.folder.disk).await;
        }
        sections[LIGHT_SECTION] = light.borrow_mut().whole();
        sections
    }

    pub(crate) fn load(&self, segment: Position, sections: &[Bytes]) -> Result<Resume, String> {
        let [log, segments, queues, records, since_format_2 @ ..] = sections else {
            return Err(MALFORMED.into());
        };
        let log = LogSection::ref_from_bytes(log).map_err(|_| MALFORMED)?;
        self.load_segments(segment, segments, since_format_2.get(1))?;

        if let Some(gaps) = since_format_2.get(4) {
            self.gaps.replace(Gaps::decode(gaps, |segment| self.sealed.info(segment).is_none())?);
        }

        let mut all = self.queues.borrow_mut();
        if let Some(light) = since_format_2.get(3) {
            all.light = Light::decode(light, segment).ok_or(MALFORMED)?;
        }
        let mut rest = &**queues;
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
            let key = QueueKey::from_bits(header.key.get());
            if key.is_light() || !queue.fits_snapshot(key, segment) {
                return Err(MALFORMED.into());
            }
            all.topics.insert(key.topic);
            all.held_topics.extend(key.is_held().then_some(key.topic));
            if queue.next_offset > 0 {
                all.by_key.insert(key, queue);
                all.held.extend(key.is_held().then_some((key.queue, key.topic)));
            }
        }

        let floors = since_format_2.first().map_or(&[][..], |floors| floors);
        <[Floor]>::ref_from_bytes(floors)
            .map_err(|_| MALFORMED)?
            .iter()
            .for_each(|floor| floor.apply(&mut all));

        let mut rest = &**records;
        while let Some((length, after)) = rest.split_first_chunk() {
            let record;
            (record, rest) = after.split_at_checked(u32::from_le_bytes(*length) as usize).ok_or(MALFORMED)?;
            self.machine.borrow_mut().apply(record)?;
        }
        let epoch = Epoch { counter: log.epoch_counter.get(), id: log.epoch_id.get() };
        match since_format_2.get(2) {
            Some(epochs) => _ = self.history.replace(History::decode(epochs).ok_or(MALFORMED)?),
            None => self.history.borrow_mut().note(epoch, segment),
        }
        Ok(Resume { segment, chain: log.chain.get(), epoch })
    }

    /// Without a history, every segment counts as full.
    fn load_segments(&self, end: Position, segments: &[u8], history: Option<&Bytes>) -> Result<(), String> {
        let segments = <[SegmentItem]>::ref_from_bytes(segments).map_err(|_| MALFORMED)?;
        let sealed = &self.sealed;
        sealed.indexed_end.set(end);
        sealed.logged.set(end);
        let mut logged_before = None;
        if let Some(history) = history {
            let (header, rest) = HistoryHeader::ref_from_prefix(history).map_err(|_| MALFORMED)?;
            sealed.retired_end.set(header.retired_end.get());
            sealed.logged.set(header.logged.get());
            logged_before =
                Some(<[U64]>::ref_from_bytes_with_elems(rest, segments.len()).map_err(|_| MALFORMED)?);
        }
        sealed.segments.borrow_mut().extend(segments.iter().enumerate().map(|(index, item)| SegmentInfo {
            start: item.start.get(),
            newest_ms: item.newest_ms.get(),
            logged_before: logged_before.map_or(item.start, |logged| logged[index]).get(),
        }));
        let (all, logged) = (sealed.segments.borrow(), sealed.logged.get());
        let is_sound = all.iter().map(|info| info.start).chain([end]).is_sorted_by(|one, next| one < next)
            && all.iter().all(|info| info.logged_before <= logged && info.newest_ms >= 0)
            && logged.max(sealed.retired_end.get()) < NUMBER_END;
        if is_sound { Ok(()) } else { Err(MALFORMED.into()) }
    }
}
