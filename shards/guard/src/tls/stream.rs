//! A socket with or without TLS, for any executor. It has no buffer beside rustls's own: ciphertext is read into the
//! caller's buffer and replaced there by its plaintext, so one large read serves many records.

use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::Ipv4Addr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_lite::{AsyncRead, AsyncWrite};
use rustls::{ClientConfig, ClientConnection, Connection, ServerConnection};

use super::{Mode, Tls};

const HANDSHAKE_RECORD: u8 = 0x16;
/// The most that one write takes. The next waits until that has left.
const WRITE_BYTES_MAX: usize = 64 << 10;
const HANDSHAKE_READ_BYTES: usize = 4 << 10;

/// A fault of the peer's is `InvalidData`. Under TLS, what was written has left only once it is flushed.
/// One task must do both the reading and the writing.
pub struct Secured<S> {
    socket: S,
    cipher: Cipher,
}

/// All of a [`Secured`] but its socket. It may move to another thread.
pub struct Cipher(State);

enum State {
    Clear,
    /// A server's, until the first byte has come.
    Unheard {
        tls: Tls,
        is_http2: bool,
    },
    Tls(Box<Session>),
}

struct Session {
    connection: Connection,
    knows_peer: bool,
    /// A read has made bytes that must leave, although nobody writes.
    owes_handshake: bool,
    is_closed: bool,
}

impl Cipher {
    pub(super) fn unheard(tls: Tls, is_http2: bool) -> Self {
        Self(State::Unheard { tls, is_http2 })
    }
}

impl<S> Secured<S> {
    pub fn new(socket: S, cipher: Cipher) -> Self {
        Self { socket, cipher }
    }

    pub fn clear(socket: S) -> Self {
        Self::new(socket, Cipher(State::Clear))
    }

    pub fn into_cipher(self) -> Cipher {
        self.cipher
    }

    pub fn socket(&self) -> &S {
        &self.socket
    }

    fn session(&self) -> Option<&Session> {
        match &self.cipher.0 {
            State::Tls(session) => Some(session),
            _ => None,
        }
    }

    pub fn is_encrypted(&self) -> bool {
        self.session().is_some()
    }

    /// The common name of a client's certificate, if it has been verified against a CA.
    pub fn certified_name(&self) -> Option<String> {
        let session = self.session().filter(|it| it.knows_peer && !it.connection.is_handshaking())?;
        let certificate = super::build::parse(session.connection.peer_certificates()?.first()?)?;
        Some(certificate.tbs_certificate().subject().common_name().ok()??.value().into_owned())
    }

    /// The same at both ends of one TLS session, and no other. So a proof that covers it cannot be passed on.
    pub(crate) fn binding(&self) -> [u8; 32] {
        let export = |it: &Session| {
            it.connection.export_keying_material([0; 32], b"EXPORTER-Channel-Binding", Some(&[])).ok()
        };
        self.session().and_then(export).unwrap_or_default()
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Secured<S> {
    pub(super) async fn connect(mut socket: S, config: Arc<ClientConfig>) -> io::Result<Self> {
        let name = std::net::IpAddr::from(Ipv4Addr::UNSPECIFIED).into();
        let mut session = Session::new(ClientConnection::new(config, name).map_err(fault)?.into(), false);
        let handshake = poll_fn(|context| {
            loop {
                ready!(session.poll_send(&mut socket, context))?;
                if !session.connection.is_handshaking() {
                    return Poll::Ready(Ok(()));
                }
                let mut buffer = [0; HANDSHAKE_READ_BYTES];
                let count = ready!(Pin::new(&mut socket).poll_read(context, &mut buffer))?;
                if count == 0 {
                    let text = "it closed the connection during the TLS handshake; check its tls.server.mode";
                    return Poll::Ready(Err(io::Error::new(ErrorKind::ConnectionAborted, text)));
                }
                let mut rest = &buffer[..count];
                // After a fault this sends the alert that says why.
                while session.feed(&mut rest).inspect_err(|_| _ = session.poll_send(&mut socket, context))? {}
            }
        });
        handshake.await?;
        Ok(Self::new(socket, Cipher(State::Tls(session))))
    }

    /// Tells a TLS peer that nothing more will come. The socket stays open.
    pub fn poll_goodbye(&mut self, context: &mut Context) -> Poll<io::Result<()>> {
        if let State::Tls(session) = &mut self.cipher.0 {
            session.connection.send_close_notify();
        }
        Pin::new(self).poll_flush(context)
    }

    #[cold]
    fn hear(&mut self, first_byte: u8) -> io::Result<()> {
        let State::Unheard { tls, is_http2 } = &self.cipher.0 else { return Ok(()) };
        let refuse = |does, mode| {
            io::Error::new(ErrorKind::InvalidData, format!("it {does} TLS, and {} is {mode}", tls.mode_key))
        };
        self.cipher.0 = match (first_byte == HANDSHAKE_RECORD, tls.mode, &tls.shared) {
            (false, Mode::Enforcing, _) => return Err(refuse("does not speak", "enforcing")),
            (false, ..) | (_, _, None) => State::Clear,
            (true, Mode::Disabled, _) => return Err(refuse("speaks", "disabled")),
            (true, _, Some(shared)) => {
                let loaded = shared.loaded.load();
                let config = if *is_http2 { &loaded.http2_server } else { &loaded.server };
                let connection = ServerConnection::new(config.clone()).map_err(fault)?;
                State::Tls(Session::new(connection.into(), loaded.knows_clients))
            }
        };
        Ok(())
    }

    fn poll_read_slowly(&mut self, context: &mut Context, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        loop {
            if let State::Tls(session) = &mut self.cipher.0 {
                session.pay_handshake(&mut self.socket, context);
                let count = session.take_plain(buffer);
                if count > 0 || session.is_closed || buffer.is_empty() {
                    return Poll::Ready(Ok(count));
                }
            }
            let count = ready!(Pin::new(&mut self.socket).poll_read(context, buffer))?;
            if count > 0 && matches!(self.cipher.0, State::Unheard { .. }) {
                self.hear(buffer[0])?;
            }
            let (State::Tls(session), 1..) = (&mut self.cipher.0, count) else {
                return Poll::Ready(Ok(count));
            };
            let opened = session.open(buffer, count);
            // After a fault this is the alert that says why.
            session.pay_handshake(&mut self.socket, context);
            if let count @ 1.. = opened? {
                return Poll::Ready(Ok(count));
            }
        }
    }
}

impl Session {
    fn new(mut connection: Connection, knows_peer: bool) -> Box<Self> {
        connection.set_buffer_limit(Some(WRITE_BYTES_MAX));
        Box::new(Self { connection, knows_peer, owes_handshake: false, is_closed: false })
    }

    /// Takes some of the ciphertext. False if there is no more to take.
    fn feed(&mut self, bytes: &mut &[u8]) -> io::Result<bool> {
        if bytes.is_empty() || self.connection.read_tls(bytes)? == 0 {
            return Ok(false);
        }
        let (was_handshaking, was_writing) =
            (self.connection.is_handshaking(), self.connection.wants_write());
        let processed = self.connection.process_new_packets();
        // Even after the handshake a read may call for an answer, as when it refuses a renegotiation.
        self.owes_handshake |=
            was_handshaking || processed.is_err() || (!was_writing && self.connection.wants_write());
        self.is_closed = processed.map_err(fault)?.peer_has_closed();
        Ok(true)
    }

    fn take_plain(&mut self, buffer: &mut [u8]) -> usize {
        self.connection.reader().read(buffer).unwrap_or(0)
    }

    /// Replaces the first `count` bytes by plaintext, and gives its length. What a record that began in an earlier
    /// read gives beyond the buffer stays in rustls.
    fn open(&mut self, buffer: &mut [u8], count: usize) -> io::Result<usize> {
        let (mut fed, mut filled) = (0, 0);
        loop {
            let mut rest = &buffer[fed..count];
            if !self.feed(&mut rest)? {
                return Ok(filled + self.take_plain(&mut buffer[filled..]));
            }
            fed = count - rest.len();
            filled += self.take_plain(&mut buffer[filled..fed]);
        }
    }

    /// A failure shows at the next write or flush, and does not keep what has arrived from being read.
    fn pay_handshake(&mut self, socket: &mut (impl AsyncWrite + Unpin), context: &mut Context) {
        if self.owes_handshake {
            self.owes_handshake = self.poll_send(socket, context).is_pending();
        }
    }

    fn poll_send(
        &mut self,
        socket: &mut (impl AsyncWrite + Unpin),
        context: &mut Context,
    ) -> Poll<io::Result<()>> {
        let mut writer = Polled { socket, context, is_pending: false };
        while self.connection.wants_write() {
            match self.connection.write_tls(&mut writer) {
                Err(_) if writer.is_pending => return Poll::Pending,
                Ok(0) => return Poll::Ready(Err(ErrorKind::WriteZero.into())),
                written => drop(written?),
            }
        }
        Poll::Ready(Ok(()))
    }
}

/// A socket as rustls writes to it.
struct Polled<'a, 'b, S> {
    socket: &'a mut S,
    context: &'a mut Context<'b>,
    is_pending: bool,
}

impl<S: AsyncWrite + Unpin> Write for Polled<'_, '_, S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        let socket = Pin::new(&mut *self.socket);
        let written = match slices {
            [only] => socket.poll_write(self.context, only),
            _ => socket.poll_write_vectored(self.context, slices),
        };
        let Poll::Ready(written) = written else {
            self.is_pending = true;
            return Err(ErrorKind::WouldBlock.into());
        };
        written
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn fault(error: rustls::Error) -> io::Error {
    let mut text = format!("TLS: {error}");
    if text.contains("UnsupportedCertVersion") {
        text.push_str(
            "; only X.509 version 3 can be verified, so issue the certificate again with an extension",
        );
    }
    io::Error::new(ErrorKind::InvalidData, text)
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for Secured<S> {
    #[inline]
    fn poll_read(self: Pin<&mut Self>, context: &mut Context, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        match this.cipher.0 {
            State::Clear => Pin::new(&mut this.socket).poll_read(context, buffer),
            _ => this.poll_read_slowly(context, buffer),
        }
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for Secured<S> {
    #[inline]
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        match self.cipher.0 {
            State::Clear => Pin::new(&mut self.socket).poll_write(context, bytes),
            _ => self.poll_write_vectored(context, &[IoSlice::new(bytes)]),
        }
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let Self { socket, cipher } = self.get_mut();
        match &mut cipher.0 {
            State::Clear => Pin::new(socket).poll_write_vectored(context, slices),
            State::Unheard { .. } => Poll::Ready(Err(ErrorKind::NotConnected.into())),
            State::Tls(session) => {
                ready!(session.poll_send(socket, context))?;
                let count = session.connection.writer().write_vectored(slices)?;
                // A failure shows at the flush, since some of these bytes may have left.
                let _ = session.poll_send(socket, context);
                Poll::Ready(Ok(count))
            }
        }
    }

    #[inline]
    fn poll_flush(self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        let Self { socket, cipher } = self.get_mut();
        match &mut cipher.0 {
            State::Tls(session) => session.poll_send(socket, context),
            _ => Poll::Ready(Ok(())),
        }
    }

    fn poll_close(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        ready!(self.poll_goodbye(context))?;
        Pin::new(&mut self.socket).poll_close(context)
    }
}
