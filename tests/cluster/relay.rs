//! Passes TCP connections on, until it is dropped.

use std::net::SocketAddr;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;

pub struct Relay {
    _running: oneshot::Sender<()>,
}

impl Relay {
    pub fn start(from: SocketAddr, to: SocketAddr) -> Self {
        let (listener, (running, stopped)) = (std::net::TcpListener::bind(from).unwrap(), oneshot::channel());
        listener.set_nonblocking(true).unwrap();
        let relay = async move {
            let listener = TcpListener::from_std(listener).unwrap();
            while let Ok((mut caller, _)) = listener.accept().await {
                tokio::spawn(async move {
                    let mut callee = TcpStream::connect(to).await?;
                    caller.set_nodelay(true).and(callee.set_nodelay(true))?;
                    tokio::io::copy_bidirectional(&mut caller, &mut callee).await
                });
            }
        };
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
            runtime.spawn(relay);
            runtime.block_on(stopped)
        });
        Self { _running: running }
    }
}
