//! RocketMQ's CommitLog: messages end to end in files of one size, each closed by a filler.
//! DLedger's is the same, with a header before each message.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use rmq_wire::message::batch::BatchItem;
use rmq_wire::message::{self, Message, Stamp};

use super::Piece;
use crate::{ImportError, Result, unreadable};

const FILLER_MAGIC: u32 = 0xCBD4_3194;
const DLEDGER_FILLER_MAGIC: u32 = u32::MAX;
const DLEDGER_HEADER_BYTES: usize = 48;
/// What both versions of a message have at its fifth byte.
const MAGIC_PREFIX: [u8; 3] = [0xDA, 0xA3, 0x20];
/// Enough for any message's position and store time.
const HEAD_BYTES: usize = 88;
/// Twice the largest frame that can bring a message.
const RECORD_BYTES_MAX: usize = 32 << 20;
const SCAN_BYTES: usize = 4 << 20;
const LOOKUP_BYTES: usize = 16 << 10;

pub(crate) struct CommitLog {
    pieces: Vec<Piece>,
}

pub(crate) enum Step<'a> {
    /// It is whole, has its body's checksum, and lies at the position that it names. An inner batch comes as
    /// its messages, unless it is malformed.
    Message(Message<'a>),
    /// No message can be read at `position`. The next one is at `next`, if there is any. Without remains, all
    /// that lies between is zeros.
    Hole { position: u64, next: Option<u64>, cause: &'static str, has_remains: bool },
}

enum Found {
    Message { length: usize },
    DledgerHeader,
    Filler { length: u64 },
    Nothing { cause: &'static str },
}

impl CommitLog {
    pub fn open(folders: &[PathBuf]) -> Result<Self> {
        Ok(Self { pieces: Piece::all_in(folders)? })
    }

    pub fn is_empty(&self) -> bool {
        self.pieces.is_empty()
    }

    /// What lay before it has expired.
    pub fn start(&self) -> u64 {
        self.pieces.first().map_or(0, |piece| piece.start)
    }

    /// Of the files, the last of which are mostly unused.
    pub fn end(&self) -> u64 {
        self.pieces.last().map_or(0, Piece::end)
    }

    /// The file and byte of a position, for people.
    pub fn locate(&self, position: u64) -> String {
        match Piece::around(&self.pieces, position).filter(|piece| position < piece.end()) {
            Some(piece) => format!("{}, byte {}", piece.path.display(), position - piece.start),
            None => format!("CommitLog offset {position}"),
        }
    }

    /// Shows `visit` all that starts before `end`, in order. Zeros that no message follows are no hole.
    pub fn scan(&self, end: u64, visit: &mut dyn FnMut(Step) -> Result<()>) -> Result<()> {
        let (mut position, mut hole, mut has_remains) = (self.start(), None, false);
        for piece in &self.pieces {
            if piece.start > position {
                hole.get_or_insert((position, "a file is missing or cut short"));
            }
            position = piece.start;
            let mut window = Window::open(piece, SCAN_BYTES)?;
            while position < piece.end().min(end) {
                match window.look(position)? {
                    Found::Message { length } => {
                        if let Some((start, cause)) = hole.take() {
                            visit(Step::Hole { position: start, next: Some(position), cause, has_remains })?;
                        }
                        match window.message(position, length)? {
                            batch if is_whole_batch(&batch) => {
                                batch.unpack(0, |one| visit(Step::Message(*one)))?
                            }
                            message => visit(Step::Message(message))?,
                        }
                        (position, has_remains) = (position + length as u64, false);
                    }
                    Found::DledgerHeader => position += DLEDGER_HEADER_BYTES as u64,
                    Found::Filler { length } => position += length,
                    Found::Nothing { cause } => {
                        hole.get_or_insert((position, cause));
                        position = window.next_magic(position, &mut has_remains)?;
                    }
                }
            }
            if position >= end && end < self.end() {
                return Ok(());
            }
        }
        match hole.filter(|_| has_remains) {
            Some((position, cause)) => visit(Step::Hole { position, next: None, cause, has_remains }),
            None => Ok(()),
        }
    }

    pub fn reader(&self) -> Reader<'_> {
        Reader { log: self, window: None }
    }
}

fn is_whole_batch(record: &Message) -> bool {
    let mut rest = record.body;
    let items = std::iter::from_fn(|| BatchItem::decode(&mut rest));
    let count =
        record.is_batch().then(|| items.take_while(|it| str::from_utf8(it.properties).is_ok()).count());
    count.is_some_and(|count| count > 0 && count == record.count() as usize)
        && rest.is_empty()
        && record.queue_offset >> 63 == 0
}

/// Reads again messages that a scan has shown, quickest in the order of their positions.
pub(crate) struct Reader<'a> {
    log: &'a CommitLog,
    window: Option<Window<'a>>,
}

impl Reader<'_> {
    pub fn message_at(&mut self, position: u64) -> Result<Message<'_>> {
        let piece = Piece::around(&self.log.pieces, position).expect("a position that a scan gave");
        let window = match self.window.take().filter(|window| window.piece.start == piece.start) {
            Some(window) => window,
            None => Window::open(piece, LOOKUP_BYTES)?,
        };
        let window = self.window.insert(window);
        match window.look(position)? {
            Found::Message { length } => window.message(position, length),
            _ => Err(ImportError::Changed(piece.path.clone())),
        }
    }
}

/// The part of one file that is in memory.
struct Window<'a> {
    piece: &'a Piece,
    file: File,
    start: u64,
    bytes: Vec<u8>,
    read_bytes: usize,
}

impl<'a> Window<'a> {
    fn open(piece: &'a Piece, read_bytes: usize) -> Result<Self> {
        let file = File::open(&piece.path).map_err(unreadable(&piece.path))?;
        Ok(Self { piece, file, start: piece.start, bytes: Vec::new(), read_bytes })
    }

    /// All that is in memory from `position`, which lies in the file: at least `length` bytes, unless the file ends.
    fn from(&mut self, position: u64, length: usize) -> Result<&[u8]> {
        let left = usize::try_from(self.piece.end() - position).unwrap_or(usize::MAX);
        if position < self.start || position + length.min(left) as u64 > self.start + self.bytes.len() as u64
        {
            self.start = position;
            self.bytes.resize(length.max(self.read_bytes).min(left), 0);
            let read = self.file.read_exact_at(&mut self.bytes, position - self.piece.start);
            read.map_err(unreadable(&self.piece.path))?;
        }
        Ok(&self.bytes[(position - self.start) as usize..])
    }

    fn look(&mut self, position: u64) -> Result<Found> {
        let left = self.piece.end() - position;
        let head = self.from(position, HEAD_BYTES)?;
        let word =
            |at: usize| head.get(at..).and_then(<[u8]>::first_chunk).map(|word| u32::from_be_bytes(*word));
        let (Some(first), Some(second)) = (word(0), word(4)) else {
            return Ok(Found::Nothing { cause: "the file is cut short" });
        };
        let filler = match (first, second) {
            (length, FILLER_MAGIC) | (DLEDGER_FILLER_MAGIC, length) => u64::from(length),
            _ => 0,
        };
        if filler == left {
            return Ok(Found::Filler { length: filler });
        }
        if head[4..7] != MAGIC_PREFIX {
            let is_header = head.get(24..32) == Some(&position.to_be_bytes())
                && word(44).and_then(|body| body.checked_add(DLEDGER_HEADER_BYTES as u32)) == Some(second);
            return Ok(if is_header {
                Found::DledgerHeader
            } else {
                Found::Nothing { cause: "no message starts there" }
            });
        }
        let (body_checksum, length) = (word(8), message::size(head).unwrap_or(usize::MAX));
        if length > RECORD_BYTES_MAX || Stamp::read(head).is_none_or(|stamp| stamp.position != position) {
            return Ok(Found::Nothing { cause: "a message has a bad header" });
        }
        Ok(match Message::decode(&mut self.from(position, length)?) {
            None => Found::Nothing { cause: "a message is malformed or cut short" },
            Some(message) if Some(crc32fast::hash(message.body) & 0x7FFF_FFFF) != body_checksum => {
                Found::Nothing { cause: "a message's body fails its checksum" }
            }
            Some(_) => Found::Message { length },
        })
    }

    /// For what [`Self::look`] has just found.
    fn message(&mut self, position: u64, length: usize) -> Result<Message<'_>> {
        Ok(Message::decode(&mut self.from(position, length)?).expect("bytes that were checked"))
    }

    /// The next place after `position` where a message may start, or the file's end. It sets `has_remains` if it
    /// passes anything but zeros.
    fn next_magic(&mut self, position: u64, has_remains: &mut bool) -> Result<u64> {
        /// A message that starts one byte on has its magic this far in.
        const SKIPPED: usize = 5;
        const ZEROS: [u8; 4096] = [0; 4096];
        let (mut from, end) = (position, self.piece.end());
        loop {
            let bytes = self.from(from, HEAD_BYTES)?;
            if bytes.chunks(ZEROS.len()).any(|chunk| *chunk != ZEROS[..chunk.len()]) {
                *has_remains = true;
                if let Some(at) =
                    memchr::memmem::find(bytes.get(SKIPPED..).unwrap_or_default(), &MAGIC_PREFIX)
                {
                    return Ok(from + 1 + at as u64);
                }
            }
            if from + bytes.len() as u64 == end {
                return Ok(end);
            }
            from += (bytes.len() - SKIPPED - MAGIC_PREFIX.len()) as u64;
        }
    }
}
