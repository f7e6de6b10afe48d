//! All that one end of a replication link hears, after a byte that chooses the end.

use std::cell::RefCell;
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::LazyLock;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_lite::{AsyncRead, AsyncWrite, FutureExt};
use rmq_guard::Perimeter;
use rmq_replica::{Following, Host, Leading, Link, Tally};
use rmq_sim::{SimDisk, World};
use rmq_store::Epoch;

use super::files::read_all;
use super::sample::SAMPLE;
use super::{Files, ID, Notes, SEGMENT_BYTES, Store, options, running, seal, simulate};
use crate::input::{address, expand, squeeze};

const MASTER: u8 = 0;
/// It has the start of the master's log.
const FOLLOWER: u8 = 1;
const EMPTY_FOLLOWER: u8 = 2;
const GREETING_BYTES: usize = 16;

thread_local! {
    static WORLD: RefCell<Option<Rc<World>>> = const { RefCell::new(None) };
    /// For the first call. Later ones are refused.
    static SCRIPT: RefCell<Option<Vec<u8>>> = const { RefCell::new(None) };
    static SAID: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// The other end. It says its script, and then nothing.
struct Scripted(Vec<u8>);

impl AsyncRead for Scripted {
    fn poll_read(mut self: Pin<&mut Self>, _: &mut Context, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        let count = self.0.len().min(buffer.len());
        buffer[..count].copy_from_slice(self.0.drain(..count).as_slice());
        if count == 0 { Poll::Pending } else { Poll::Ready(Ok(count)) }
    }
}

impl AsyncWrite for Scripted {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        SAID.with_borrow_mut(|said| said.extend_from_slice(bytes));
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_close(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

fn world() -> Rc<World> {
    WORLD.with_borrow(|world| world.clone().unwrap())
}

impl Host for Scripted {
    type Stream = Self;

    fn now() -> Instant {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        *START + world().now()
    }

    async fn sleep(duration: Duration) {
        world().sleep(duration).await;
    }

    async fn yield_now() {
        world().sleep(Duration::ZERO).await;
    }

    async fn dial(_: SocketAddr, _: &Perimeter) -> io::Result<Self> {
        SCRIPT.take().map(Self).ok_or(io::ErrorKind::ConnectionRefused.into())
    }
}

pub fn play(input: &[u8]) -> bool {
    let Some((&end, script)) = input.split_first() else { return false };
    let mut script = expand(script);
    let (mut rest, mut chain) = (script.get_mut(GREETING_BYTES..).unwrap_or_default(), None);
    while let Some(prefix) = rest.split_off_mut(..8) {
        let [payload, message] =
            [0, 4].map(|at| u32::from_le_bytes(*prefix[at..].first_chunk().unwrap()) as usize);
        rest.split_off_mut(..payload).and_then(|payload| match payload.starts_with(b"RMQSHARD") {
            true => seal::file(payload, &mut None),
            false => seal::batches(payload, &mut chain),
        });
        _ = rest.split_off_mut(..message);
    }
    converse(end % 3, script).0
}

/// Says whether all went well, and gives what this end said.
fn converse(end: u8, script: Vec<u8>) -> (bool, Vec<u8>) {
    let none = Files::new();
    let files = [&SAMPLE.files, &SAMPLE.earlier, &none][usize::from(end)];
    SCRIPT.set(Some(script));
    SAID.take();
    let went_well = simulate(files, async move |disk: SimDisk| {
        WORLD.set(Some(disk.world.clone()));
        if end == MASTER { lead(disk).await } else { follow(disk, end == FOLLOWER).await }
    });
    (went_well.flatten() == Some(true), SAID.take())
}

async fn lead(disk: SimDisk) -> Option<bool> {
    let store = Rc::new(Store::open(disk, Notes::default(), options(false)).await.unwrap());
    let (tally, mut stream) = (Tally::new(store.clone()), Scripted(SCRIPT.take()?));
    let leading = Leading {
        group: "group".into(),
        term: 0,
        store: ID,
        // With these zeros, a follower waits for no catalog.
        reign: 0,
        shard_count: 1,
        address: address(),
        syncs: true,
        catalog_end: 0.into(),
        links_changed: Default::default(),
    };
    let serve = async {
        store.committed(store.begin_epoch(Epoch { counter: 2, id: 78 })).await;
        Link::<Scripted>::answer(&mut stream).await.ok()?;
        _ = leading.serve(&store, &tally, Link::<Scripted>::new(stream), address()).await;
        Some(SAID.with_borrow(|said| said.len() > 1000))
    };
    running(&store, serve).await.expect("no follower can stop its master")
}

async fn follow(disk: SimDisk, has_store: bool) -> Option<bool> {
    let following =
        Following::new("group".into(), 0, Default::default(), false, Some(address()), Perimeter::default());
    let pause = async |seconds| Scripted::sleep(Duration::from_secs(seconds)).await;
    let open =
        async { following.open::<Scripted, _, Notes>(&disk, options(true), has_store, true).await.ok()? };
    let given_up = async {
        pause(5).await;
        None
    };
    let opened = Box::pin(open).or(given_up).await?;
    let store = &opened.store;
    let work = async {
        let ended = async { drop(following.follow(store, 1, opened.meeting, drop).await) };
        let is_whole = async {
            pause(1).await;
            Some(!read_all(store).await.is_empty() && store.epoch().counter == 2)
        };
        // A fresh copy's reads wait for its next link.
        let is_copied = async {
            pause(2).await;
            Some(!has_store && store.appended() > 2 * SEGMENT_BYTES)
        };
        let ended = async {
            ended.await;
            None
        };
        is_whole.or(is_copied).or(ended).await
    };
    running(store, work).await.flatten()
}

/// Each end is played what the other has said so far, until all is said.
pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for follower in [FOLLOWER, EMPTY_FOLLOWER] {
        let (mut up, mut down) = (Vec::new(), Vec::new());
        for _ in 0..3 {
            up = converse(follower, first_frames(&down, 1)).1;
            down = converse(MASTER, first_frames(&up, 2)).1;
        }
        seeds.extend([(MASTER, first_frames(&up, 2)), (follower, down)]);
    }
    seeds.iter().map(|(end, script)| [vec![*end], squeeze(script)].concat()).collect()
}

/// With the greeting. Later ones would come before their time.
fn first_frames(said: &[u8], count: usize) -> Vec<u8> {
    let after_frame = |start: usize, _| match said.get(start..start + 8) {
        Some(prefix) => {
            start + 8 + prefix.as_chunks().0.iter().map(|&it| u32::from_le_bytes(it) as usize).sum::<usize>()
        }
        None => start,
    };
    said[..(0..count).fold(GREETING_BYTES, after_frame).min(said.len())].into()
}
