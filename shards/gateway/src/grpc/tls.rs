//! The certificate that the gRPC port shows.

use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection};

#[derive(Clone)]
pub struct Tls(Arc<ServerConfig>);

/// None of these shows any part of a key.
#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("the certificate file holds no certificate in PEM form")]
    NoCertificate,
    #[error("the key file holds no unencrypted private key in PEM form")]
    NoKey,
    #[error("the certificate and the key cannot be used together: {0}")]
    Unusable(#[from] rustls::Error),
    #[error("cannot make a certificate: {0}")]
    Making(#[from] rcgen::Error),
}

impl Tls {
    /// `chain` begins with the server's own certificate.
    pub fn from_pem(chain: &[u8], key: &[u8]) -> Result<Self, TlsError> {
        let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<Vec<_>, _>>();
        let chain = chain.ok().filter(|chain| !chain.is_empty()).ok_or(TlsError::NoCertificate)?;
        Self::new(chain, PrivateKeyDer::from_pem_slice(key).map_err(|_| TlsError::NoKey)?)
    }

    /// With a new key. It hides the traffic, and proves nothing.
    pub fn self_signed() -> Result<Self, TlsError> {
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
        Self::new(vec![made.cert.into()], made.signing_key.into())
    }

    fn new(chain: Vec<CertificateDer<'static>>, key: PrivateKeyDer<'static>) -> Result<Self, TlsError> {
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but is quick to build")]
        let provider = rustls::crypto::ring::default_provider();
        let mut config = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        // Connections are long, and a cache of sessions would be a lock between the cores.
        config.session_storage = Arc::new(rustls::server::NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(Self(config.into()))
    }

    pub(super) fn accept(&self) -> Result<Box<ServerConnection>, rustls::Error> {
        let mut session = ServerConnection::new(self.0.clone())?;
        // The transport bounds what it hands over.
        session.set_buffer_limit(None);
        Ok(session.into())
    }
}
