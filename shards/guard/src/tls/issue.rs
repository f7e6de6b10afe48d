//! A small CA, for trials.

use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, Error, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};

/// It has spaces, so it is no user's name.
const NODE_NAME: &str = "rmq-shard node";
const CA_NAME: &str = "rmq-shard trial CA";
/// So that a machine whose clock is behind accepts a new certificate.
const BACKDATING: Duration = Duration::from_secs(24 * 3600);

/// Both in PEM form.
pub struct Issued {
    pub certificate: String,
    pub key: String,
}

pub struct Issuer(rcgen::Issuer<'static, KeyPair>);

impl Issuer {
    /// With the CA's own certificate and key.
    pub fn create(until: SystemTime) -> Result<(Self, Issued), Error> {
        let (key, params) = (KeyPair::generate()?, authority(until));
        let own = Issued { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem() };
        Ok((Self(rcgen::Issuer::new(params, key)), own))
    }

    /// From the key that [`create`](Self::create) gave.
    pub fn resume(key: &str) -> Result<Self, Error> {
        Ok(Self(rcgen::Issuer::new(authority(SystemTime::now()), KeyPair::from_pem(key)?)))
    }

    /// It serves, and calls other nodes.
    pub fn node(&self, hosts: &[String], until: SystemTime) -> Result<Issued, Error> {
        let mut params = named(NODE_NAME, until);
        params.subject_alt_names = CertificateParams::new(hosts)?.subject_alt_names;
        params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
        self.issue(params)
    }

    /// It cannot pass for a server.
    pub fn user(&self, name: &str, until: SystemTime) -> Result<Issued, Error> {
        self.issue(named(name, until))
    }

    fn issue(&self, mut params: CertificateParams) -> Result<Issued, Error> {
        params.extended_key_usages.push(ExtendedKeyUsagePurpose::ClientAuth);
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        Ok(Issued { certificate: params.signed_by(&key, &self.0)?.pem(), key: key.serialize_pem() })
    }
}

fn authority(until: SystemTime) -> CertificateParams {
    let mut params = named(CA_NAME, until);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}

fn named(name: &str, until: SystemTime) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    (params.not_before, params.not_after) =
        ((SystemTime::now().min(until) - BACKDATING).into(), until.into());
    params
}
