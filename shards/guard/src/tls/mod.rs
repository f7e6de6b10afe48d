//! TLS for every port and every call between nodes, from files that are read again as they change.

mod build;
mod issue;
mod stream;
#[cfg(test)]
mod tests;
mod verify;

use std::fmt;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant, SystemTime};

use arc_swap::ArcSwap;
use build::{Contents, Loaded};
use futures_lite::{AsyncRead, AsyncWrite};
pub use issue::{Issued, Issuer};
pub use stream::{Cipher, Secured};

use crate::access::Secret;

const EXPIRY_WARNING: Duration = Duration::from_secs(30 * 24 * 3600);
const WARNING_PERIOD: Duration = Duration::from_secs(24 * 3600);

/// What a listener lets its clients speak. Their first byte tells which they do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Disabled,
    Permissive,
    Enforcing,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ClientAuth {
    #[default]
    None,
    Optional,
    Require,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct File {
    pub path: PathBuf,
    /// The setting that names it, for messages.
    pub key: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pair {
    /// It begins with the owner's certificate.
    pub chain: File,
    pub key: File,
    pub password: Secret,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    /// Without one the certificate is self-signed: it hides the traffic, and proves nothing.
    pub server: Option<Pair>,
    pub client_auth: ClientAuth,
    /// Without it any client's certificate passes, and none is an identity.
    pub client_trust: Option<File>,
    /// Whether outgoing connections use TLS.
    pub dials: bool,
    pub client: Option<Pair>,
    /// Without it any server passes.
    pub server_trust: Option<File>,
    /// As Java names them. Empty for all.
    pub protocols: Vec<String>,
    pub ciphers: Vec<String>,
}

/// None of these shows any part of a key.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct TlsError(String);

/// When the first of a file's certificates ends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Expiry {
    pub path: PathBuf,
    pub at: SystemTime,
}

/// A clone is the same certificates. The default is no TLS at all.
#[derive(Clone, Default)]
pub struct Tls {
    mode: Mode,
    mode_key: &'static str,
    shared: Option<Arc<Shared>>,
}

struct Shared {
    settings: Settings,
    loaded: ArcSwap<Loaded>,
    seen: Mutex<Seen>,
}

/// What the last look at the files found.
struct Seen {
    contents: Result<Contents, TlsError>,
    fault: Option<TlsError>,
    warned_at: Option<Instant>,
}

impl Tls {
    /// Reads the files, and goes on watching them. `mode_key` is the setting that gives `mode`.
    pub fn open(settings: Settings, mode: Mode, mode_key: &'static str) -> Result<Self, TlsError> {
        let contents = Contents::read(&settings)?;
        let (loaded, has_files) = (ArcSwap::from_pointee(contents.load(&settings)?), !contents.is_empty());
        let seen = Mutex::new(Seen { contents: Ok(contents), fault: None, warned_at: None });
        let shared = Arc::new(Shared { settings, loaded, seen });
        if has_files {
            crate::watch::keep_looking(&shared, Shared::look)
                .map_err(|error| TlsError(format!("cannot watch the certificates: {error}")))?;
        }
        Ok(Self { mode, mode_key, shared: Some(shared) })
    }

    pub fn with_mode(&self, mode: Mode, mode_key: &'static str) -> Self {
        Self { mode, mode_key, shared: self.shared.clone() }
    }

    pub fn mode(&self) -> Mode {
        self.mode
    }

    pub fn settings(&self) -> Option<&Settings> {
        self.shared.as_ref().map(|shared| &shared.settings)
    }

    /// The server's side. The handshake is part of the first read.
    pub fn accept<S>(&self, socket: S) -> Secured<S> {
        Secured::new(socket, Cipher::unheard(self.clone(), false))
    }

    /// The same for gRPC, whose clients insist on being told that it is HTTP/2.
    pub fn accept_http2<S>(&self, socket: S) -> Secured<S> {
        Secured::new(socket, Cipher::unheard(self.clone(), true))
    }

    /// The caller's side, once any handshake is over.
    pub async fn dial<S: AsyncRead + AsyncWrite + Unpin>(&self, socket: S) -> io::Result<Secured<S>> {
        match self.shared.as_ref().and_then(|shared| shared.loaded.load().client.clone()) {
            Some(config) => Secured::connect(socket, config).await,
            None => Ok(Secured::clear(socket)),
        }
    }

    pub fn expiries(&self) -> Vec<Expiry> {
        self.shared.as_ref().map(|shared| shared.loaded.load().expiries.clone()).unwrap_or_default()
    }

    /// Why the files as they are now are not in use.
    pub fn fault(&self) -> Option<TlsError> {
        self.shared.as_ref()?.seen().fault.clone()
    }
}

impl Shared {
    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().expect("no panic under it")
    }

    /// While the files are unusable, as in the middle of a renewal, the last good ones stand.
    fn look(&self) {
        let contents = Contents::read(&self.settings);
        if contents != self.seen().contents {
            let loaded = contents.clone().and_then(|contents| contents.load(&self.settings));
            let fault = loaded.map(|loaded| self.loaded.store(loaded.into())).err();
            match &fault {
                Some(fault) => tracing::warn!("{fault}; keeping the certificate that is in use"),
                None => tracing::info!("the TLS files have changed, and new connections use them"),
            }
            *self.seen() = Seen { contents, fault, warned_at: None };
        }
        if self.seen().warned_at.is_none_or(|at| at.elapsed() >= WARNING_PERIOD) {
            self.seen().warned_at = Some(Instant::now());
            self.loaded.load().expiries.iter().for_each(Expiry::warn);
        }
    }
}

impl Expiry {
    fn warn(&self) {
        let path = self.path.display();
        match self.at.duration_since(SystemTime::now()) {
            Ok(left) if left >= EXPIRY_WARNING => {}
            Ok(left) => {
                tracing::warn!("a certificate in {path} expires in {} hours; renew it", left.as_secs() / 3600)
            }
            Err(_) => tracing::error!("a certificate in {path} has expired; renew it"),
        }
    }
}

impl fmt::Display for Tls {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let modes = match self.mode {
            Mode::Disabled => return out.write_str("in cleartext only"),
            Mode::Permissive => "in cleartext or TLS",
            Mode::Enforcing => "in TLS only",
        };
        match self.settings().and_then(|settings| settings.server.as_ref()) {
            Some(pair) => write!(out, "{modes}, with the certificate in {}", pair.chain.path.display()),
            None => write!(out, "{modes}, with a self-signed certificate"),
        }
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_tuple("Tls").field(&self.mode).field(&self.settings()).finish()
    }
}

impl PartialEq for Tls {
    fn eq(&self, other: &Self) -> bool {
        (self.mode, self.settings()) == (other.mode, other.settings())
    }
}

impl Eq for Tls {}
