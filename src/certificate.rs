//! The gRPC port's certificate: the operator's, read again as it is renewed, or else one of our own.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rmq_gateway::grpc::{Security, Tls};

use crate::config::{Grpc, TlsMode};

/// A new connection is shown what the files held this long ago, at most.
const FRESH: Duration = Duration::from_secs(1);
const FILE_BYTES_MAX: u64 = 1 << 20;

pub struct Certificate {
    security: Security,
    files: Option<Files>,
}

struct Files {
    paths: [PathBuf; 2],
    contents: [Vec<u8>; 2],
    read_at: Instant,
    is_failing: bool,
}

impl Certificate {
    pub fn load(grpc: &Grpc) -> Result<Self> {
        let secure = match grpc.tls_mode {
            TlsMode::Disabled => return Ok(Self { security: Security::Cleartext, files: None }),
            TlsMode::Permissive => Security::Either,
            TlsMode::Enforcing => Security::Tls,
        };
        let Some(paths) = grpc.certificate.clone() else {
            return Ok(Self { security: secure(Tls::self_signed()?), files: None });
        };
        let contents = read(&paths)?;
        let security = secure(parse(&contents)?);
        Ok(Self {
            security,
            files: Some(Files { paths, contents, read_at: Instant::now(), is_failing: false }),
        })
    }

    /// For a new connection. While the files are unusable, as in the middle of a renewal, the last good pair stands.
    pub fn security(&mut self) -> Security {
        if let (Some(files), Security::Either(tls) | Security::Tls(tls)) =
            (&mut self.files, &mut self.security)
            && files.read_at.elapsed() >= FRESH
        {
            let renewed = files.renew(tls);
            if let (Err(error), false) = (&renewed, files.is_failing) {
                tracing::warn!("{error:#}; keeping the certificate that is in use");
            }
            (files.read_at, files.is_failing) = (Instant::now(), renewed.is_err());
        }
        self.security.clone()
    }
}

impl Files {
    fn renew(&mut self, tls: &mut Tls) -> Result<()> {
        let contents = read(&self.paths)?;
        if contents != self.contents {
            *tls = parse(&contents)?;
            self.contents = contents;
            tracing::info!("now using the new certificate in {}", self.paths[0].display());
        }
        Ok(())
    }
}

impl fmt::Display for Certificate {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let modes = match self.security {
            Security::Cleartext => return out.write_str("in cleartext only"),
            Security::Either(_) => "in cleartext or TLS",
            Security::Tls(_) => "in TLS only",
        };
        match &self.files {
            Some(files) => write!(out, "{modes}, with the certificate in {}", files.paths[0].display()),
            None => write!(out, "{modes}, with a self-signed certificate"),
        }
    }
}

fn read([chain, key]: &[PathBuf; 2]) -> Result<[Vec<u8>; 2]> {
    let read = |path: &Path, name| {
        let mut bytes = Vec::new();
        let read = File::open(path).and_then(|file| file.take(FILE_BYTES_MAX).read_to_end(&mut bytes));
        read.map(|_| bytes).with_context(|| format!("cannot read {} ({name})", path.display()))
    };
    Ok([read(chain, "tlsCertPath")?, read(key, "tlsKeyPath")?])
}

fn parse([chain, key]: &[Vec<u8>; 2]) -> Result<Tls> {
    Tls::from_pem(chain, key).context("cannot use tlsCertPath and tlsKeyPath")
}
