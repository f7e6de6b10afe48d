//! The limit: a durable server that does nothing else. No broker on the same core and disk can be much faster.
//!
//! It cuts frames, copies and checksums each body, appends with `O_DIRECT` and `O_DSYNC`, and answers. Of a header it
//! reads only the `opaque`. It keeps no index, and nothing can be read back.

mod log;
#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::io;
use std::net::{TcpListener, TcpStream};
use std::os::fd::{AsRawFd, FromRawFd};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use io_uring::{IoUring, opcode, squeue, types};
use log::{AROUND_BYTES, BATCH_BYTES_MAX, Batch, Log};
use memchr::memmem::Finder;

use crate::harness::process::loopback;

const FILE_BYTES: u64 = 256 << 20;
const INPUT_BYTES_FIRST: usize = 4 << 10;
/// Also the largest frame.
const INPUT_BYTES_MAX: usize = 256 << 10;
const _: () = assert!(AROUND_BYTES + INPUT_BYTES_MAX <= BATCH_BYTES_MAX);
const RING_ENTRIES: u32 = 4096;
/// The `opaque` is among the last fields of a header.
const HEADER_TAIL_BYTES: usize = 80;
/// The answer to a request with no body. The generator's only one asks whether its topic has enough queues.
const ANY_TOPIC: &[u8] = br#"{"readQueueNums":65536,"writeQueueNums":65536}"#;

/// An operation's `user_data` has one of these in its low bits, and a connection's or a batch's number above.
const ACCEPT: u64 = 0;
const RECEIVE: u64 = 1;
const SEND: u64 = 2;
const WRITE: u64 = 3;
const KIND_BITS: u32 = 2;

#[derive(clap::Args)]
pub struct Options {
    /// A new file on the disk to measure. It takes 256 MiB, and is left behind
    #[arg(long)]
    file: PathBuf,
    /// The port, on loopback
    #[arg(long, default_value_t = 10911)]
    port: u16,
}

pub fn run(options: &Options) -> Result<Infallible> {
    let listener = TcpListener::bind(loopback(options.port))
        .with_context(|| format!("cannot listen on port {}; name another with --port", options.port))?;
    Server::new(listener, &options.file, FILE_BYTES)?.serve()
}

struct Connection {
    socket: TcpStream,
    /// It doubles whenever a read fills it.
    input: Vec<u8>,
    filled: usize,
    /// Replies for the next write to the socket.
    output: Vec<u8>,
    /// Not empty while the kernel sends it.
    sending: Vec<u8>,
    is_read_to_end: bool,
}

struct Server {
    ring: IoUring,
    listener: TcpListener,
    log: Log,
    opaque: Finder<'static>,
    /// A number is not used twice, since replies may still be owed to it.
    connections: Vec<Option<Connection>>,
    /// Connections with input to cut. One stays here, and is not read, while the batch has no room for it.
    received: Vec<usize>,
    /// Connections that may have replies to send.
    answered: Vec<usize>,
    /// Connections that are to be read again.
    drained: Vec<usize>,
}

impl Server {
    fn new(listener: TcpListener, file: &Path, file_bytes: u64) -> Result<Self> {
        let ring = IoUring::builder().setup_single_issuer().setup_defer_taskrun().build(RING_ENTRIES);
        let ring = ring.context("cannot set up an io_uring; the limit needs Linux 6.1 or later")?;
        Ok(Self {
            log: Log::create(file, file_bytes, &ring)?,
            ring,
            listener,
            opaque: Finder::new(r#""opaque":"#),
            connections: Vec::new(),
            received: Vec::new(),
            answered: Vec::new(),
            drained: Vec::new(),
        })
    }

    /// One system call a turn. The disk is given its work first, since it takes longest.
    fn serve(self) -> Result<Infallible> {
        // The kernel may still use the buffers after a failure.
        let this = Box::leak(Box::new(self));
        this.accept()?;
        loop {
            match this.ring.submit_and_wait(1) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                outcome => drop(outcome.context("io_uring failed")?),
            }
            while let Some(completion) = { this.ring.completion().next() } {
                this.complete(completion.user_data(), completion.result())?;
            }
            this.store()?;
            this.send()?;
            this.receive()?;
        }
    }

    fn complete(&mut self, user_data: u64, result: i32) -> Result<()> {
        let number = (user_data >> KIND_BITS) as usize;
        let result = usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result));
        match user_data % (1 << KIND_BITS) {
            ACCEPT => self.adopt(result.context("cannot accept a connection")? as i32)?,
            WRITE => self.log.end_write(number, result.context("a write failed")?, |number, replies| {
                if let Some(connection) = &mut self.connections[number] {
                    connection.output.extend_from_slice(replies);
                    self.answered.push(number);
                }
            })?,
            RECEIVE => match result {
                Ok(bytes @ 1..) => {
                    let Connection { input, filled, .. } = self.connection(number);
                    *filled += bytes;
                    if *filled == input.len() {
                        input.resize(INPUT_BYTES_MAX.min(2 * *filled), 0);
                    }
                    self.received.push(number);
                }
                _ => self.end(number),
            },
            _ => {
                let sending = &mut self.connection(number).sending;
                sending.drain(..result.unwrap_or(sending.len()));
                if sending.is_empty() { self.answered.push(number) } else { self.push_send(number)? }
            }
        }
        Ok(())
    }

    fn adopt(&mut self, descriptor: i32) -> Result<()> {
        // SAFETY: the kernel has just opened it for us.
        let socket = unsafe { TcpStream::from_raw_fd(descriptor) };
        socket.set_nodelay(true)?;
        self.drained.push(self.connections.len());
        self.connections.push(Some(Connection {
            socket,
            input: vec![0; INPUT_BYTES_FIRST],
            filled: 0,
            output: Vec::new(),
            sending: Vec::new(),
            is_read_to_end: false,
        }));
        self.accept()
    }

    /// `send` drops it, once the kernel has nothing of it.
    fn end(&mut self, number: usize) {
        self.connection(number).is_read_to_end = true;
        self.answered.push(number);
    }

    fn store(&mut self) -> Result<()> {
        loop {
            let mut received = std::mem::take(&mut self.received);
            received.retain(|&number| {
                let connection = self.connections[number].as_mut().expect("it has input");
                match connection.cut(number, self.log.filling(), &self.opaque) {
                    Some(Cut::Whole) => self.drained.push(number),
                    Some(Cut::BatchIsFull) => return true,
                    None => self.end(number),
                }
                false
            });
            self.received = received;
            let Some((write, batch)) = self.log.start_write() else { return Ok(()) };
            self.push(write, WRITE, batch)?;
        }
    }

    fn send(&mut self) -> Result<()> {
        for index in 0..self.answered.len() {
            let number = self.answered[index];
            match self.connections[number].as_mut().filter(|connection| connection.sending.is_empty()) {
                Some(connection) if connection.is_read_to_end => self.connections[number] = None,
                Some(connection) if !connection.output.is_empty() => {
                    std::mem::swap(&mut connection.sending, &mut connection.output);
                    self.push_send(number)?;
                }
                _ => {}
            }
        }
        self.answered.clear();
        Ok(())
    }

    fn push_send(&mut self, number: usize) -> Result<()> {
        let Connection { socket, sending, .. } = self.connection(number);
        let send = opcode::Send::new(types::Fd(socket.as_raw_fd()), sending.as_ptr(), sending.len() as u32);
        self.push(send.flags(libc::MSG_NOSIGNAL).build(), SEND, number)
    }

    fn receive(&mut self) -> Result<()> {
        while let Some(number) = self.drained.pop() {
            let Connection { socket, input, filled, .. } = self.connection(number);
            let room = &mut input[*filled..];
            let receive =
                opcode::Recv::new(types::Fd(socket.as_raw_fd()), room.as_mut_ptr(), room.len() as u32);
            self.push(receive.build(), RECEIVE, number)?;
        }
        Ok(())
    }

    fn accept(&mut self) -> Result<()> {
        let listener = types::Fd(self.listener.as_raw_fd());
        self.push(
            opcode::Accept::new(listener, std::ptr::null_mut(), std::ptr::null_mut()).build(),
            ACCEPT,
            0,
        )
    }

    fn push(&mut self, entry: squeue::Entry, kind: u64, number: usize) -> Result<()> {
        let entry = entry.user_data((number as u64) << KIND_BITS | kind);
        // SAFETY: an entry's buffer is on the heap, and is neither touched nor freed until its completion is seen.
        while unsafe { self.ring.submission().push(&entry) }.is_err() {
            self.ring.submit().context("io_uring failed")?;
        }
        Ok(())
    }

    fn connection(&mut self, number: usize) -> &mut Connection {
        self.connections[number].as_mut().expect("a connection outlives its operations")
    }
}

enum Cut {
    Whole,
    BatchIsFull,
}

impl Connection {
    /// Moves whole frames into the batch; `None` if one is malformed or too large.
    fn cut(&mut self, number: usize, batch: &mut Batch, opaque: &Finder) -> Option<Cut> {
        let (mut rest, mut outcome) = (&self.input[..self.filled], Cut::Whole);
        while let Some((length, after)) = rest.split_first_chunk() {
            let length =
                Some(u32::from_be_bytes(*length) as usize).filter(|length| 4 + length <= INPUT_BYTES_MAX)?;
            let Some((frame, next)) = after.split_at_checked(length) else { break };
            let (header_bytes, frame) = frame.split_first_chunk()?;
            let (header, body) = frame.split_at_checked(u32::from_be_bytes(*header_bytes) as usize)?;
            let tail = &header[header.len().saturating_sub(HEADER_TAIL_BYTES)..];
            let field = &tail[opaque.find(tail)?..];
            let field = &field[..field.iter().position(|byte| b",}".contains(byte))?];
            if !batch.try_append(body) {
                outcome = Cut::BatchIsFull;
                break;
            }
            batch.owe(number, |out| write_reply(out, field, if body.is_empty() { ANY_TOPIC } else { b"" }));
            rest = next;
        }
        let left = self.filled - rest.len()..self.filled;
        self.filled = left.len();
        self.input.copy_within(left, 0);
        Some(outcome)
    }
}

fn write_reply(out: &mut Vec<u8>, opaque_field: &[u8], body: &[u8]) {
    const START: &[u8] = br#"{"code":0,"flag":1,"#;
    let header_bytes = (START.len() + opaque_field.len() + 1) as u32;
    out.extend_from_slice(&(4 + header_bytes + body.len() as u32).to_be_bytes());
    out.extend_from_slice(&header_bytes.to_be_bytes());
    out.extend_from_slice(START);
    out.extend_from_slice(opaque_field);
    out.push(b'}');
    out.extend_from_slice(body);
}
