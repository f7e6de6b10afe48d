use std::cell::{Cell, RefCell};
use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use futures_channel::oneshot;
use futures_lite::future::{pending, poll_once, zip};
use futures_lite::{AsyncReadExt, AsyncWriteExt, FutureExt};

use crate::ring::Ring;
use crate::runtime::on_core;
use crate::*;

const MOMENT: Duration = Duration::from_millis(20);

/// On this kernel's best ring, spinning and not, and on a tiny one of the oldest kind, whose queues soon overflow.
fn on_every_ring(test: impl AsyncFn()) {
    run(test());
    run(async {
        set_busy_poll(Duration::from_micros(200));
        test().await;
    });
    Runtime::over(Ring::over(io_uring::IoUring::new(2).unwrap())).unwrap().run(test());
}

async fn pair() -> (TcpStream, std::net::TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    (TcpStream::connect(listener.local_addr().unwrap()).await.unwrap(), listener.accept().unwrap().0)
}

#[test]
fn sleeps_end_in_order_never_early_and_leave_nothing_behind() {
    on_every_ring(async || {
        let (start, ended) = (Instant::now(), RefCell::new(Vec::new()));
        let sleeper = async |ms| {
            sleep_until(start + Duration::from_millis(ms)).await;
            assert!(start.elapsed() >= Duration::from_millis(ms));
            ended.borrow_mut().push(ms);
        };
        sleep(Duration::MAX).or(async { _ = zip(sleeper(1), sleeper(20)).await }).await;
        assert_eq!(*ended.borrow(), [1, 20]);
        assert_eq!(on_core(|core| core.timers.earliest()), None);
    });
}

#[test]
fn a_task_starts_at_once_and_one_that_never_rests_starves_nothing() {
    on_every_ring(async || {
        let polls = Rc::new(Cell::new(0));
        let counted = polls.clone();
        spawn(async move {
            loop {
                counted.update(|polls| polls + 1);
                futures_lite::future::yield_now().await;
            }
        });
        assert_eq!(polls.get(), 1);
        yield_now().await;
        assert!(polls.get() > 1);
        sleep(MOMENT).await;
        assert_eq!(offload(|| 7).await, 7);
    });
}

#[test]
fn no_wake_up_from_another_thread_is_lost() {
    on_every_ring(async || {
        let (requests, requested) = std::sync::mpsc::channel::<oneshot::Sender<usize>>();
        thread::spawn(move || requested.iter().enumerate().for_each(|(turn, it)| it.send(turn).unwrap()));
        for turn in 0..2000 {
            let (answer, answered) = oneshot::channel();
            requests.send(answer).unwrap();
            assert_eq!(answered.await, Ok(turn));
        }
    });
}

#[test]
fn bytes_cross_full_and_empty_sockets_in_order() {
    on_every_ring(async || {
        let (mut ours, theirs) = pair().await;
        let sent = Vec::from_iter((0..251).cycle().take(12 << 20));
        thread::spawn(move || {
            let mut all = Vec::new();
            thread::sleep(MOMENT);
            (&theirs).read_to_end(&mut all).and_then(|_| (&theirs).write_all(&all)).unwrap();
        });
        ours.write_all(&sent).await.unwrap();
        ours.close().await.unwrap();
        let mut received = Vec::new();
        ours.read_to_end(&mut received).await.unwrap();
        assert!(received == sent);
    });
}

#[test]
fn many_sockets_wake_their_readers_and_a_dropped_one_closes() {
    on_every_ring(async || {
        let (mut peers, heard) = (Vec::new(), Rc::new(Cell::new(0)));
        for _ in 0..100 {
            let ((mut ours, theirs), heard) = (pair().await, heard.clone());
            peers.push(theirs);
            spawn(async move {
                ours.read_exact(&mut [0]).await.unwrap();
                assert!(poll_once(ours.read(&mut [0])).await.is_none());
                yield_now().await;
                heard.update(|heard| heard + 1);
            });
        }
        peers.iter_mut().for_each(|peer| peer.write_all(b".").unwrap());
        let closed = move || peers.iter_mut().filter(|peer| (&**peer).read(&mut [0]).unwrap() == 0).count();
        assert_eq!((offload(closed).await, heard.get()), (100, 100));
    });
}

#[test]
fn a_full_socket_whose_peer_has_shut_its_side_does_not_keep_the_core_busy() {
    on_every_ring(async || {
        let ((mut ours, theirs), bytes) = (pair().await, vec![0; 32 << 20]);
        theirs.shutdown(std::net::Shutdown::Write).unwrap();
        let mut write = ours.write_all(&bytes);
        let (began, mut polls) = (Instant::now(), 0);
        let counted = std::future::poll_fn(|context| {
            polls += 1;
            write.poll(context).map(Result::unwrap)
        });
        counted.or(sleep(5 * MOMENT)).await;
        assert!(polls < 20 + began.elapsed().as_millis(), "{polls}");
        let reader = thread::spawn(move || io::copy(&mut &theirs, &mut io::sink()).unwrap());
        write.await.unwrap();
        ours.shut_down().unwrap();
        assert_eq!(reader.join().unwrap(), bytes.len() as u64);
    });
}

#[test]
fn a_short_read_or_write_is_carried_on() {
    on_every_ring(async || {
        // A pipe takes 64 KiB at a time.
        let ((reader, writer), sent) = (io::pipe().unwrap(), Vec::from_iter((0..251).cycle().take(1 << 20)));
        let [reader, writer] =
            [OwnedFd::from(reader), writer.into()].map(|it| File::from(fs::File::from(it)));
        let (written, read) =
            zip(writer.write_all_at(sent.clone(), 0), reader.read_at(vec![0; 1 << 20], 0)).await;
        written.unwrap();
        assert!(read.unwrap() == (sent.len(), sent));
    });
}

#[test]
fn a_refused_connection_says_so() {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let refusal = run(TcpStream::connect(address)).err().map(|error| error.kind());
    assert_eq!(refusal, Some(io::ErrorKind::ConnectionRefused));
}

#[test]
fn a_file_gives_its_bytes_and_its_errors() {
    on_every_ring(async || {
        let named = tempfile::NamedTempFile::new().unwrap();
        let file = File::from(named.reopen().unwrap());
        file.allocate(8).await.unwrap();
        file.write_all_at(b"abc".to_vec(), 2).await.unwrap();
        file.sync_data().await.unwrap();
        let (count, bytes) = file.read_at(vec![1; 100], 1).await.unwrap();
        assert_eq!(&bytes[..count], b"\0abc\0\0\0");
        let read_only = File::from(fs::File::open(named.path()).unwrap());
        assert_eq!(read_only.write_all_at(vec![0], 0).await.unwrap_err().raw_os_error(), Some(libc::EBADF));
    });
}

#[test]
fn the_end_drops_every_task_and_waits_for_what_they_began() {
    struct SpawnsWhenDropped(Rc<()>);
    impl Drop for SpawnsWhenDropped {
        fn drop(&mut self) {
            let held = self.0.clone();
            spawn(async move { unreachable!("the task of {held:?} began after the end") });
        }
    }

    let (held, has_landed) = (Rc::new(()), Arc::new(AtomicBool::new(false)));
    let (reader, mut writer) = io::pipe().unwrap();
    let late = thread::spawn(move || {
        thread::sleep(3 * MOMENT);
        // It would fail if the read had not kept the pipe open.
        writer.write_all(b"late").unwrap();
        writer
    });
    let leaked = run(async {
        let (sleeper, has_landed) = (SpawnsWhenDropped(held.clone()), has_landed.clone());
        spawn(async move {
            pending::<()>().await;
            drop(sleeper);
        });
        spawn(offload(move || {
            thread::sleep(MOMENT);
            has_landed.store(true, Ordering::Relaxed);
        }));
        let pipe = File::from(fs::File::from(OwnedFd::from(reader)));
        assert!(poll_once(pipe.read_at(vec![0; 4], 0)).await.is_none());
        let mut leaked = pair().await;
        assert!(poll_once(leaked.0.read(&mut [0])).await.is_none());
        leaked
    });
    drop(leaked);
    assert_eq!((Rc::strong_count(&held), has_landed.load(Ordering::Relaxed)), (1, true));
    assert_eq!(late.join().unwrap().write(b".").unwrap_err().kind(), io::ErrorKind::BrokenPipe);
}
