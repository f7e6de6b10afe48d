//! From PEM files to rustls's configurations.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore, ServerConfig, SupportedProtocolVersion};
use x509_cert::certificate::{CertificateInner, Raw};
use x509_cert::der::{Decode, Encode};

use super::verify::{AnyClient, ServerOfTrust};
use super::{ClientAuth, Expiry, File, Pair, Settings, TlsError};

const FILE_BYTES_MAX: u64 = 4 << 20;

pub(super) struct Loaded {
    pub server: Arc<ServerConfig>,
    pub http2_server: Arc<ServerConfig>,
    /// Whether a client's certificate has been verified, if it shows one.
    pub knows_clients: bool,
    pub client: Option<Arc<ClientConfig>>,
    pub expiries: Vec<Expiry>,
}

/// Each file's text, without a BOM or spaces around its lines.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Contents(BTreeMap<PathBuf, String>);

impl File {
    fn fault(&self, cause: impl Display) -> TlsError {
        TlsError(format!("{} ({}) {cause}", self.path.display(), self.key))
    }

    fn read(&self) -> Result<String, TlsError> {
        let mut bytes = Vec::new();
        std::fs::File::open(&self.path)
            .and_then(|file| file.take(FILE_BYTES_MAX).read_to_end(&mut bytes))
            .map_err(|error| {
                TlsError(format!("cannot read {} ({}): {error}", self.path.display(), self.key))
            })?;
        let text = String::from_utf8_lossy(&bytes).replace('\u{feff}', "");
        Ok(text.lines().flat_map(|line| [line.trim(), "\n"]).collect())
    }
}

impl Contents {
    pub fn read(settings: &Settings) -> Result<Self, TlsError> {
        let pairs = settings.server.iter().chain(&settings.client).flat_map(|pair| [&pair.chain, &pair.key]);
        let files = pairs.chain(&settings.client_trust).chain(&settings.server_trust);
        files.map(|file| Ok((file.path.clone(), file.read()?))).collect::<Result<_, _>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn load(&self, settings: &Settings) -> Result<Loaded, TlsError> {
        let (provider, versions) = (Arc::new(provider(&settings.ciphers)), versions(&settings.protocols));
        let unusable = |_| {
            TlsError(
                "tls.protocols and tls.ciphers leave nothing; name TLSv1.2 or TLSv1.3, and an AEAD cipher"
                    .into(),
            )
        };
        let own = match &settings.server {
            Some(pair) => self.certified(pair, &provider)?,
            None => self_signed(&provider)?,
        };
        let mut server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&versions)
            .map_err(unusable)?
            .with_client_cert_verifier(self.client_verifier(settings, &provider)?)
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(own)));
        // Connections are long, and a cache of sessions would be a lock between the cores.
        server.session_storage = Arc::new(rustls::server::NoServerSessionStorage {});
        server.send_tls13_tickets = 0;
        let mut http2_server = server.clone();
        http2_server.alpn_protocols = vec![b"h2".to_vec()];

        let roots = settings.server_trust.as_ref().map(|file| self.roots(file)).transpose()?;
        let verifier = ServerOfTrust { roots, algorithms: provider.signature_verification_algorithms };
        let client = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&versions)
            .map_err(unusable)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut client = match &settings.client {
            Some(pair) => client.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(
                self.certified(pair, &provider)?,
            ))),
            None => client.with_no_client_auth(),
        };
        client.resumption = rustls::client::Resumption::disabled();
        Ok(Loaded {
            server: server.into(),
            http2_server: http2_server.into(),
            knows_clients: settings.client_trust.is_some(),
            client: settings.dials.then(|| client.into()),
            expiries: self.expiries(settings),
        })
    }

    fn client_verifier(
        &self,
        settings: &Settings,
        provider: &Arc<CryptoProvider>,
    ) -> Result<Arc<dyn ClientCertVerifier>, TlsError> {
        let is_required = settings.client_auth == ClientAuth::Require;
        match (&settings.client_trust, settings.client_auth) {
            (_, ClientAuth::None) => Ok(WebPkiClientVerifier::no_client_auth()),
            (None, _) => Ok(Arc::new(AnyClient {
                is_required,
                algorithms: provider.signature_verification_algorithms,
            })),
            (Some(file), _) => {
                let builder =
                    WebPkiClientVerifier::builder_with_provider(self.roots(file)?.into(), provider.clone());
                let builder = if is_required { builder } else { builder.allow_unauthenticated() };
                builder.build().map_err(|error| file.fault(format_args!("cannot be trusted: {error}")))
            }
        }
    }

    fn chain(&self, file: &File) -> Result<Vec<CertificateDer<'static>>, TlsError> {
        let chain =
            CertificateDer::pem_slice_iter(self.0[&file.path].as_bytes()).collect::<Result<Vec<_>, _>>();
        let is_whole = |chain: &Vec<_>| !chain.is_empty() && chain.iter().all(|one| parse(one).is_some());
        chain.ok().filter(is_whole).ok_or_else(|| file.fault("holds no whole certificate in PEM form"))
    }

    fn roots(&self, file: &File) -> Result<RootCertStore, TlsError> {
        let mut roots = RootCertStore::empty();
        match roots.add_parsable_certificates(self.chain(file)?) {
            (0, _) => Err(file.fault("holds no certificate of a CA")),
            _ => Ok(roots),
        }
    }

    fn key(&self, Pair { key: file, password, .. }: &Pair) -> Result<PrivateKeyDer<'static>, TlsError> {
        let text = &self.0[&file.path];
        let Some((_, rest)) = text.split_once("-----BEGIN ENCRYPTED PRIVATE KEY-----") else {
            return PrivateKeyDer::from_pem_slice(text.as_bytes()).map_err(|_| {
                file.fault("holds no unencrypted private key in PEM form, and no encrypted PKCS#8 one")
            });
        };
        let decrypt = || {
            let der = BASE64_STANDARD.decode(rest.split_once("-----END")?.0.replace('\n', "")).ok()?;
            let plain =
                pkcs8::EncryptedPrivateKeyInfoRef::from_der(&der).ok()?.decrypt(password.expose()).ok()?;
            Some(PrivatePkcs8KeyDer::from(plain.as_bytes().to_vec()).into())
        };
        decrypt().ok_or_else(|| {
            file.fault("cannot be decrypted; check its keyPassword, or save it with `openssl pkcs8 -topk8 -v2 aes256`")
        })
    }

    /// rustls's own check of a pair refuses X.509 version 1, which RocketMQ's guide makes.
    fn certified(&self, pair: &Pair, provider: &CryptoProvider) -> Result<CertifiedKey, TlsError> {
        let chain = self.chain(&pair.chain)?;
        let key = (provider.key_provider.load_private_key(self.key(pair)?)).map_err(|_| {
            pair.key.fault("is not an RSA key of 2048 to 4096 bits, or an ECDSA or Ed25519 key")
        })?;
        let certified = public_key(&chain[0]);
        if key.public_key().is_some_and(|public| Some(&*public) != certified.as_deref()) {
            let other = pair.chain.path.display();
            return Err(pair
                .key
                .fault(format_args!("and {other} cannot be used together: they are of different keys")));
        }
        Ok(CertifiedKey::new(chain, key))
    }

    /// A bundle of CAs is as good as the last of them, and a chain as the first to end.
    fn expiries(&self, settings: &Settings) -> Vec<Expiry> {
        let ends = |file| {
            let chain = self.chain(file).unwrap_or_default().into_iter();
            chain.filter_map(|one| {
                Some(
                    std::time::UNIX_EPOCH
                        + parse(&one)?.tbs_certificate().validity().not_after.to_unix_duration(),
                )
            })
        };
        let own =
            settings.server.iter().chain(&settings.client).map(|pair| (&pair.chain, ends(&pair.chain).min()));
        let trusted =
            settings.client_trust.iter().chain(&settings.server_trust).map(|file| (file, ends(file).max()));
        let by_path =
            BTreeMap::from_iter(trusted.chain(own).filter_map(|(file, end)| Some((&file.path, end?))));
        by_path.into_iter().map(|(path, at)| Expiry { path: path.clone(), at }).collect()
    }
}

pub(super) fn parse(certificate: &CertificateDer) -> Option<CertificateInner<Raw>> {
    CertificateInner::from_der(certificate).ok()
}

pub(super) fn public_key(certificate: &CertificateDer) -> Option<Vec<u8>> {
    parse(certificate)?.tbs_certificate().subject_public_key_info().to_der().ok()
}

fn self_signed(provider: &CryptoProvider) -> Result<CertifiedKey, TlsError> {
    let fault = |error: &dyn Display| TlsError(format!("cannot make a certificate: {error}"));
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).map_err(|error| fault(&error))?;
    CertifiedKey::from_der(vec![made.cert.into()], made.signing_key.into(), provider)
        .map_err(|error| fault(&error))
}

fn provider(ciphers: &[String]) -> CryptoProvider {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but is quick to build")]
    let mut provider = rustls::crypto::ring::default_provider();
    provider.cipher_suites.retain(|suite| {
        let name = suite.suite().as_str().unwrap_or_default().replace("TLS13_", "TLS_");
        ciphers.is_empty() || ciphers.iter().any(|wanted| wanted.eq_ignore_ascii_case(&name))
    });
    provider
}

fn versions(protocols: &[String]) -> Vec<&'static SupportedProtocolVersion> {
    let known = [("TLSv1.3", &rustls::version::TLS13), ("TLSv1.2", &rustls::version::TLS12)];
    let is_wanted =
        |name: &str| protocols.is_empty() || protocols.iter().any(|it| it.eq_ignore_ascii_case(name));
    known.into_iter().filter(|(name, _)| is_wanted(name)).map(|(_, version)| version).collect()
}
